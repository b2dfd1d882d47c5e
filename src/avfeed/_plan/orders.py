"""Each source's sequence for an epoch. It is a sequence of items for a fixed batch size, and otherwise of batches."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from typing_extensions import Buffer

from avfeed._plan.draws import Draws
from avfeed._plan.keys import BATCHES, CLASSES, ITEMS, Ints, derive_each, seed_keys
from avfeed._plan.shuffle import permute
from avfeed._plan.templates import Templates


class Entries(NamedTuple):
    """The items at some positions of a sequence."""

    items: Ints  # the items of all the positions, one after the other
    counts: Ints  # how many items each position has
    epochs: Ints  # for each position, the epoch of its own source
    sources: Ints | None = None  # for each position of a mix, the number of its source
    copies: Ints | None = None  # for each weighted item, its number among that item's draws of the epoch
    laps: Ints | None = None  # for each item; above 0 for filler, which goes round its class once more


class Waste(NamedTuple):
    """The items that are lost, and the filler that is added, in every epoch. `Templates` describes the fields."""

    undrawn: int
    dropped: int
    filler_batches: int


class Order(Protocol):
    """A sequence of `length` positions, shuffled anew each epoch."""

    length: int

    def at(self, epochs: Ints, positions: Ints) -> Entries:
        """Look up positions, each in its own epoch."""


class SourceOrders(Protocol):
    """A sequence for each source. They share their arrays, so a lookup costs the same for any number of sources."""

    lengths: Ints

    def at(self, sources: Ints, epochs: Ints, positions: Ints) -> Entries:
        """Look up positions, each in its own source and epoch."""


class SingleOrder:
    """The sequence of the only source."""

    def __init__(self, orders: SourceOrders) -> None:
        self.length, self._orders = orders.lengths.item(0), orders

    def at(self, epochs: Ints, positions: Ints) -> Entries:
        return self._orders.at(np.zeros_like(positions), epochs, positions)


class ItemOrders:
    """Permutations of the items, or with weights of their `draws`."""

    def __init__(self, lengths: Sequence[int], draws: Draws | None, seeds: Sequence[int], *, shuffle: bool) -> None:
        self.lengths, self._draws, self._shuffle = np.array(lengths, np.int64), draws, shuffle
        self._keys = seed_keys(seeds, ITEMS)

    def at(self, sources: Ints, epochs: Ints, positions: Ints) -> Entries:
        if self._shuffle:
            positions = permute(positions, self.lengths[sources], derive_each(self._keys[sources], epochs))
        items, copies = (positions, None) if self._draws is None else self._draws.at(sources, epochs, positions)
        return Entries(items, np.ones(len(positions), np.int64), epochs, copies=copies)


class BatchOrders:
    """Batches made from templates. Each `group` consecutive ones have the same template.

    With `fill`, a class's last batch is topped up with filler.
    """

    def __init__(
        self, sources: Sequence[Templates], draws: Draws, seeds: Sequence[int], group: int, *, shuffle: bool, fill: bool
    ) -> None:
        self._draws, self._group, self._shuffle, self._fill = draws, group, shuffle, fill
        self._batch_keys, self._class_keys = seed_keys(seeds, BATCHES), seed_keys(seeds, CLASSES)
        self.lengths = np.array([source.num_batches for source in sources], np.int64)
        self.waste = [Waste(source.undrawn, source.dropped, source.filler_batches) for source in sources]
        self._classes = _table((source.classes for source in sources), 2)
        self._shares = _table((source.shares for source in sources), 3)
        # Where each source starts among all batches and all classes, and each template among all batches and shares.
        self._source_batches = _starts(self.lengths)
        self._source_classes = _starts(np.array([source.num_classes for source in sources], np.int64))
        self._template_batches, self._template_shares = map(_starts, _table((one.templates for one in sources), 2).T)

    def at(self, sources: Ints, epochs: Ints, positions: Ints) -> Entries:
        if self._shuffle:
            groups, places = np.divmod(positions, self._group)
            keys = derive_each(self._batch_keys[sources], epochs)
            positions = permute(groups, self.lengths[sources] // self._group, keys) * self._group + places
        batches = self._source_batches[sources] + positions
        templates = self._template_batches.searchsorted(batches, "right") - 1
        first_shares = self._template_shares[templates]
        num_shares = self._template_shares[templates + 1] - first_shares

        # From here on, there is an entry for each share of each batch.
        owners = np.arange(len(positions)).repeat(num_shares)
        class_numbers, rows, firsts = self._shares[runs(first_shares, num_shares)].T
        starts, lengths = self._classes[self._source_classes[sources][owners] + class_numbers].T
        firsts = firsts + (batches - self._template_batches[templates])[owners] * rows
        if not self._fill:
            rows = np.where(firsts < lengths, np.minimum(rows, lengths - firsts), rows)

        # And from here on, one for each item.
        owners, lengths = owners.repeat(rows), lengths.repeat(rows)
        laps, places = np.divmod(runs(firsts, rows), lengths)
        if self._shuffle:
            keys = derive_each(derive_each(self._class_keys[sources], epochs)[owners], class_numbers.repeat(rows))
            places = permute(places, lengths, keys)
        items, copies = self._draws.at(sources[owners], epochs[owners], starts.repeat(rows) + places)
        return Entries(items, np.bincount(owners), epochs, copies=copies, laps=laps)


def runs(starts: Ints, counts: Ints) -> Ints:
    """Concatenate `range(start, start + count)` for each pair."""
    ends = counts.cumsum()
    joined: Ints = (starts - (ends - counts)).repeat(counts) + np.arange(counts.sum())
    return joined


def _starts(counts: Ints) -> Ints:
    """Where each of some consecutive runs starts, and where the last ends."""
    return np.concatenate([np.zeros(1, np.int64), counts.cumsum()])


def _table(parts: Iterable[Buffer], width: int) -> Ints:
    return np.frombuffer(b"".join(parts), np.int64).reshape(-1, width)
