"""An epoch's *draws*, from which batches are cut. There is one per item, sorted by bucket and then largest first.

Without weights, each draw is one item. With weights, this is systematic sampling. The sorted items are laid end to end
on a line, each with a length equal to its expected count. Draw j takes the item at j + u, where u in [0, 1) depends
only on the seed and the epoch. So an item's count is its expected count rounded up or down, and any draw can be looked
up directly. The item at j + u is never larger than the item at j, which bounds each draw's size in all epochs.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._plan.keys import OFFSETS, TIES, Ints, derive, seed_keys
from avfeed._plan.population import CHUNK, Population, relative_weights

_OFFSET_BITS = 20  # few enough that j + u is exact in a float64
_LEAST_WEIGHT = 1e-45  # beside the largest, so that no bucket's total is 0


class BucketDraws(NamedTuple):
    """The draws from `start` to `stop`, which are those of one bucket."""

    number: int
    start: int
    stop: int
    keys: Ints  # of its items: `(top - size) << bits | item`, ascending
    ends: NDArray[np.float64] | None  # where each of them ends on the line
    top: int
    bits: int

    def size_of(self, draw: int) -> int:
        """The largest size that a draw has in any epoch."""
        at = draw - self.start if self.ends is None else int(self.ends.searchsorted(float(draw), "right"))
        return self.top - (self.keys.item(at) >> self.bits)

    def first_within(self, size: int) -> int:
        """The first draw that is never larger than `size`; `stop` if there is none."""
        larger = int(self.keys.searchsorted((self.top - size) << self.bits))
        return self.start + larger if self.ends is None or not larger else math.ceil(self.ends.item(larger - 1))


class SourceDraws:
    """The draws of one source."""

    def __init__(self, population: Population, seed: int, *, shuffle: bool) -> None:
        count, sizes, weights, buckets, _ = population
        self.length, self.seed = count, seed
        bits = max(count - 1, 1).bit_length()
        top = 1 if sizes is None else max(int(sizes.max(initial=1)), 1)
        if top.bit_length() + bits > 62:
            raise ValueError(f"{count} items of sizes up to {top} are too many to plan; use a coarser unit")
        # Evenly spaced draws from the catalog's own order would pick out a pattern in it, such as every left camera.
        self._names = _Scrambler(bits, derive(0, seed, TIES) if shuffle and weights is not None else None)

        # One in-place sort of keys is far quicker than an argsort, and needs 8 bytes an item.
        keys = np.empty(count, np.int64)
        for start in range(0, count, CHUNK):
            chunk = keys[start : start + CHUNK]
            chunk[:] = self._names.scramble(np.arange(start, start + len(chunk)))
            if sizes is not None:
                chunk |= (top - sizes[start : start + CHUNK].astype(np.int64).clip(1)) << bits
        if weights is not None and not weights.all():
            drawn = weights > 0
            keys, buckets = keys[drawn], buckets and buckets._replace(numbers=buckets.numbers[drawn])
        if buckets is not None:
            keys = keys[buckets.numbers.argsort(kind="stable")]
        counts = np.array([len(keys)]) if buckets is None else buckets.counts()
        numbers = np.flatnonzero(counts).tolist()
        bounds = [0, *counts[numbers].cumsum().tolist()]
        for start, stop in pairwise(bounds):
            keys[start:stop].sort()

        self._keys, self.ends, firsts = keys, None, bounds
        if weights is not None and count:
            self.ends, firsts = self._lay_out(weights, bounds)
        parts = [
            BucketDraws(number, *draws, keys[items], None if self.ends is None else self.ends[items], top, bits)
            for number, draws, items in zip(numbers, pairwise(firsts), map(slice, bounds, bounds[1:]), strict=True)
        ]
        self.buckets = [bucket for bucket in parts if bucket.stop > bucket.start]
        # The items of the other buckets have a weight, but all together too little for one draw.
        self.undrawn = sum(len(bucket.keys) for bucket in parts if bucket.stop == bucket.start)

    def _lay_out(self, weights: NDArray[Any], bounds: list[int]) -> tuple[NDArray[np.float64], list[int]]:
        """Where each item ends on the line, and each bucket's first draw.

        Only `cumsum` adds floats here: unlike `sum`, it adds in one order on every processor.
        """
        ends, largest = np.empty(len(self._keys)), float(weights.max())
        for start in range(0, len(ends), CHUNK):
            items = self._names.restore(self._keys[start : start + CHUNK])
            ends[start : start + CHUNK] = relative_weights(weights[items], largest)
        ends.clip(_LEAST_WEIGHT, out=ends)
        lines = [ends[start:stop] for start, stop in pairwise(bounds)]
        totals = [line.cumsum(out=line).item(-1) for line in lines]
        firsts = [0, *_apportion(np.array(totals), self.length).cumsum().tolist()]
        for line, total, (first, stop) in zip(lines, totals, pairwise(firsts), strict=True):
            line *= (stop - first) / total
            line += first
            line.clip(max=stop, out=line)
            line[-1] = stop
        return ends, firsts

    def into_items(self) -> Ints:
        """The sorted items. They take the place of the keys, so `buckets` is of no use afterwards."""
        for start in range(0, len(self._keys), CHUNK):
            self._keys[start : start + CHUNK] = self._names.restore(self._keys[start : start + CHUNK])
        return self._keys


class Draws:
    """The draws of all sources, one source after the other, so that one lookup serves a whole mix."""

    def __init__(self, sources: Sequence[SourceDraws]) -> None:
        lengths = np.array([source.length for source in sources], np.int64)
        self._firsts = lengths.cumsum() - lengths
        self._shifts = seed_keys([source.seed for source in sources], OFFSETS)
        self._items = _joined([source.into_items() for source in sources])
        lines = [source.ends for source in sources if source.ends is not None]
        for line, first in zip(lines, self._firsts.tolist(), strict=False):
            line += first
        self._ends = _joined(lines) if lines else None

    def at(self, sources: Ints, epochs: Ints, draws: Ints) -> tuple[Ints, Ints | None]:
        """Each draw's item; and with weights, how many earlier draws of its epoch have that item."""
        draws = self._firsts[sources] + draws
        if self._ends is None:
            return self._items[draws], None
        points = draws + _offsets(epochs, self._shifts[sources])
        found = self._ends.searchsorted(points, "right")
        starts = np.where(found > 0, self._ends[found - 1], 0.0)
        return self._items[found], (points - starts).astype(np.int64)


def _joined(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _offsets(epochs: Ints, shifts: NDArray[np.uint64]) -> NDArray[np.float64]:
    """Each epoch's u: its number with the bits reversed (van der Corput's sequence), shifted by the seed.

    Successive values fill [0, 1) evenly, so an item with an expected count of 1/4 comes once in each 4 epochs.
    """
    reversed_bits = np.packbits(np.unpackbits(epochs.astype("<u4").view(np.uint8)), bitorder="little").view(">u4")
    cells = (reversed_bits.astype(np.uint32) + shifts.astype(np.uint32)) >> np.uint32(32 - _OFFSET_BITS)
    return (cells + 0.5) / (1 << _OFFSET_BITS)


def _apportion(weights: NDArray[np.float64], total: int) -> Ints:
    """Share `total` out in proportion to the weights, each share rounded up or down.

    The first to be rounded up are those that would otherwise be 0, and then those with the largest fractions.
    """
    fractions, wholes = np.modf((weights / weights.cumsum()[-1] * total).round(6))
    counts: Ints = wholes.astype(np.int64)
    counts[np.lexsort((-fractions, counts > 0))[: total - counts.sum()]] += 1
    return counts


class _Scrambler:
    """An invertible hash of numbers of `bits` bits; without a key, it leaves them as they are."""

    def __init__(self, bits: int, key: int | None) -> None:
        self._mask, self._shift = (1 << bits) - 1, -(-bits // 2)
        hashes = [] if key is None else [derive(key, number) for number in range(3)]
        self._rounds = [(value & self._mask | 1, value >> 32 & self._mask) for value in hashes]

    def scramble(self, numbers: Ints) -> Ints:
        for factor, term in self._rounds:
            numbers = (numbers * factor + term) & self._mask
            numbers ^= numbers >> self._shift
        return numbers

    def restore(self, keys: Ints) -> Ints:
        """The numbers whose hashes are the low bits of these keys."""
        numbers = keys & self._mask
        for factor, term in reversed(self._rounds):
            numbers ^= numbers >> self._shift
            numbers = (numbers - term) * pow(factor, -1, self._mask + 1) & self._mask
        return numbers
