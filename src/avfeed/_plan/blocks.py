"""The order for `shuffle="blocks"`, in which items that are stored together are used at about the same time.

A *block* is a run of neighbouring items. The blocks are shuffled and grouped into *windows*, and each batch comes from
one window. The windows are divided among *lanes*, which are interleaved: position p of the sequence is in lane p %
lanes. So if the world size divides the number of lanes, each rank has its own blocks.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from avfeed._plan.keys import Ints, derive, derive_each
from avfeed._plan.orders import Entries, Waste, runs
from avfeed._plan.shuffle import permute

DEFAULT_LANES = 8
WINDOW_BLOCKS = 16

_DEFAULT_BLOCK = 32
_SORTED_BATCHES = 24  # in a window whose items are sorted into batches; fewer would hold more unsimilar sizes each


class Blocks(NamedTuple):
    """How one source is divided."""

    size: int  # items in a block
    window: int  # and about the most in a window
    lanes: int

    @classmethod
    def of(cls, count: int, size: int | None, lanes: int, rows: int, *, is_sorted: bool) -> "Blocks":
        """Divide `count` items, of which about `rows` make a batch.

        A source that cannot give each lane half a window has fewer lanes: a divisor of those asked for.
        """
        if size is None:
            size = max(_DEFAULT_BLOCK, -(-_SORTED_BATCHES * rows // WINDOW_BLOCKS) if is_sorted else 0)
        size = max(min(size, count), 1)
        window = max(size * WINDOW_BLOCKS, rows)
        most = max(min(2 * count // window, count // rows, lanes), 1)
        return cls(size, window, next(fewer for fewer in range(most, 0, -1) if lanes % fewer == 0))


class BlockOrder(Protocol):
    """One source's sequence of `length` batches."""

    length: int
    blocks: Blocks
    waste: Waste

    def at(self, epoch: int, positions: Ints) -> tuple[Ints, Ints, Ints]:
        """The `items`, `counts` and `laps` of `Entries`."""


class BlockOrders:
    """The sequence of each source."""

    def __init__(self, sources: Sequence[BlockOrder]) -> None:
        self._sources = sources
        self.lengths = np.array([source.length for source in sources], np.int64)
        self.blocks, self.waste = [source.blocks for source in sources], [source.waste for source in sources]

    def at(self, sources: Ints, epochs: Ints, positions: Ints) -> Entries:
        pairs = epochs * len(self._sources) + sources
        order = pairs.argsort(kind="stable")
        found = [
            self._sources[sources[own[0]]].at(epochs.item(own[0]), positions[own])
            for own in np.split(order, np.flatnonzero(np.diff(pairs[order])) + 1)
        ]
        items, counts, laps = map(np.concatenate, zip(*found, strict=True))
        back = order.argsort()
        wanted = runs((counts.cumsum() - counts)[back], counts[back])
        return Entries(items[wanted], counts[back], epochs, laps=laps[wanted])


class EvenWindows:
    """The block order for batches of exactly `rows` items.

    The number of batches does not depend on which blocks share a window, so each epoch has new windows and nothing is
    stored. The shuffled blocks are concatenated. Each lane takes one range of them, and cuts it into windows of whole
    batches.
    """

    def __init__(self, count: int, stored: Ints | None, blocks: Blocks, key: int, rows: int, remainder: str) -> None:
        self.length = count // rows if remainder == "drop" else -(-count // rows)
        self.blocks, self.waste = blocks, Waste(0, 0, 0)
        self._count, self._stored, self._key, self._rows, self._fill = count, stored, key, rows, remainder == "fill"

    def at(self, epoch: int, positions: Ints) -> tuple[Ints, Ints, Ints]:
        lanes, rows, key = self.blocks.lanes, self._rows, derive(self._key, epoch)
        turns, lane = np.divmod(positions, lanes)
        shortest, longer = divmod(self.length, lanes)
        lengths = shortest + (lane < longer)
        # The longer lanes take the last stretches, which puts the one short batch at the end of the sequence.
        stretches = (lane - longer) % lanes
        starts = stretches * shortest + (stretches - (lanes - longer)).clip(0)
        num_windows = -(-lengths // (self.blocks.window // rows))
        windows = turns * num_windows // lengths
        first, stop = (starts - edge * lengths // -num_windows for edge in (windows, windows + 1))

        batches = starts + turns
        counts = np.full(len(batches), rows) if self._fill else np.minimum(rows, self._count - batches * rows)
        sizes = (np.where(stop == self.length, self._count, stop * rows) - first * rows).repeat(counts)
        laps, places = np.divmod(runs((batches - first) * rows, counts), sizes)
        first = first.repeat(counts)
        items = self._items(first * rows + permute(places, sizes, derive_each(key, first)), derive(key, -1))
        return items if self._stored is None else self._stored[items], counts, laps

    def _items(self, places: Ints, key: int) -> Ints:
        """The items at some places among the shuffled blocks. The short last block goes in between two others."""
        size = self.blocks.size
        whole, rest = divmod(self._count, size)
        past_short = places - derive(key, -1) % (whole + 1) * size
        is_short = (past_short >= 0) & (past_short < rest)
        blocks, within = np.divmod(np.where(is_short, 0, places - rest * (past_short >= 0)), size)
        return np.where(is_short, whole * size + past_short, permute(blocks, whole, key) * size + within)
