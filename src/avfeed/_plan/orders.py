"""The global sequence of an epoch: of items for fixed-size batches, of batches under a token budget."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from avfeed._plan.keys import derive, derive_each
from avfeed._plan.shuffle import permute

Ints = NDArray[np.int64]

_BUCKET_WIDTH = 1.02
_CHUNK = 1 << 18
# Each use of the seed hashes in its own tag, so that no two of them are correlated.
_ITEMS, _BATCHES, _BUCKETS, SAMPLES, MIXING, SOURCES = range(6)


class Entries(NamedTuple):
    """The items at some positions of a sequence."""

    items: Ints  # the items of all the positions, one after the other
    counts: Ints  # how many items each position has
    epochs: Ints  # for each position, the epoch of its own source
    sources: Ints | None = None  # for each position of a mix, the number of its source


class Order(Protocol):
    """A sequence of `length` positions, shuffled anew each epoch."""

    length: int

    def at(self, epochs: Ints, positions: Ints) -> Entries:
        """Look up positions, each in its own epoch."""


class ItemOrder:
    """A plain permutation of items."""

    def __init__(self, length: int, shuffle: bool, seed: int) -> None:
        self.length, self._shuffle, self._seed = length, shuffle, seed

    def at(self, epochs: Ints, positions: Ints) -> Entries:
        if self._shuffle:
            positions = permute(positions, self.length, derive_each(derive(0, self._seed, _ITEMS), epochs))
        return Entries(positions, np.ones(len(positions), np.int64), epochs)


class BucketOrder:
    """Batches of items of similar size, within a token budget.

    The items are sorted once, largest first, and cut into buckets about 2% wide that hold whole batches, at least
    two each. An epoch shuffles the items within each bucket and then the batches, so their number never changes.
    """

    def __init__(
        self, sizes: NDArray[np.integer], max_tokens: int, cap: int | None, multiple: int, shuffle: bool, seed: int
    ) -> None:
        self._shuffle, self._seed = shuffle, seed
        self._bits = bits = max(len(sizes) - 1, 1).bit_length()
        top = min(max_tokens, max(int(sizes.max(initial=1)), 1))
        if top.bit_length() + bits > 62:
            raise ValueError(f"{len(sizes)} items of sizes up to {top} are too many to plan; use a coarser unit")
        # One in-place sort of (top - size, index) keys is far quicker than an argsort, and needs 8 bytes an item.
        keys = np.empty(len(sizes), np.int64)
        for start in range(0, len(sizes), _CHUNK):
            part = sizes[start : start + _CHUNK].astype(np.int64).clip(1, top + 1)
            keys[start : start + _CHUNK] = (top - part) << bits | np.arange(start, start + len(part))
        keys.sort()
        self.too_large = int(np.searchsorted(keys, 0))
        self._keys = keys = keys[self.too_large :]

        starts, capacities, batches = [0], [], [0]
        while (start := starts[-1]) < len(keys):
            largest = top - (int(keys[start]) >> bits)
            capacity = min(max_tokens // largest, cap or len(keys) * multiple)
            if capacity > multiple:
                capacity -= capacity % multiple
            num_similar = int(np.searchsorted(keys, (top - int(largest / _BUCKET_WIDTH)) << bits)) - start
            count = min(max(num_similar // capacity, 2) * capacity, len(keys) - start)
            starts.append(start + count)
            capacities.append(capacity)
            batches.append(batches[-1] + -(-count // capacity))
        self._starts, self._capacities, self._batches = (np.array(x, np.int64) for x in (starts, capacities, batches))
        self.length = batches[-1]

    def at(self, epochs: Ints, positions: Ints) -> Entries:
        if self._shuffle:
            positions = permute(positions, self.length, derive_each(derive(0, self._seed, _BATCHES), epochs))
        bucket = np.searchsorted(self._batches, positions, side="right") - 1
        start = self._starts[bucket]
        bucket_size = self._starts[bucket + 1] - start
        first = (positions - self._batches[bucket]) * self._capacities[bucket]
        counts = np.minimum(self._capacities[bucket], bucket_size - first)
        slots = runs(first, counts)
        if self._shuffle:
            keys = derive_each(derive_each(derive(0, self._seed, _BUCKETS), epochs), bucket)
            slots = permute(slots, bucket_size.repeat(counts), keys.repeat(counts))
        return Entries(self._keys[start.repeat(counts) + slots] & ((1 << self._bits) - 1), counts, epochs)


def runs(starts: Ints, counts: Ints) -> Ints:
    """Concatenate `range(start, start + count)` for each pair."""
    ends = counts.cumsum()
    joined: Ints = (starts - (ends - counts)).repeat(counts) + np.arange(counts.sum())
    return joined
