"""The order for `shuffle="blocks"` with a budget or buckets.

The number of batches in a window then depends on its items, but must be the same in every epoch. So the seed fixes the
windows, and each is cut into batches once. An epoch shuffles each lane's windows, each window's batches, and the items
among those batches.

A *class* is one bucket's items in one window, sorted largest first. A batch is a run of a class's *slots*. An epoch
moves each item by fewer places than the class's *reach*, so the item that many places earlier bounds a slot's size in
all epochs.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from avfeed._plan.blocks import Blocks
from avfeed._plan.keys import Ints, derive, derive_each
from avfeed._plan.orders import Waste, runs
from avfeed._plan.population import CHUNK, Population
from avfeed._plan.shuffle import permute

_RAGGED_REACH = 3


class SortedWindows:
    """One source's batches. `caps` is each bucket's maximum batch size, or its exact size without a `budget`."""

    def __init__(
        self,
        population: Population,
        blocks: Blocks,
        key: int,
        caps: Sequence[int],
        budget: int | None,
        multiple: int,
        remainder: str,
        *,
        ragged: bool,
    ) -> None:
        self.blocks, self._key = blocks, key
        num_windows = blocks.lanes * -(-population.length // (blocks.lanes * blocks.window))
        self._items = _shuffled_blocks(population, blocks.size, derive(key, -1))
        windows, buckets = self._make_classes(population, num_windows, [multiple] * len(caps) if budget else caps)
        rows, dropped = np.array(caps, np.int64)[buckets], 0
        self._reaches, self._strides = self._lengths.copy(), np.ones_like(rows)
        if budget is None or population.sizes is None:
            batches = _cut_fixed(self._lengths, rows, remainder)
            dropped = int(self._lengths[self._lengths < rows].sum()) if remainder == "drop" else 0
        else:
            sizes = population.sizes
            parts = [self._cut(own, sizes, rows[own], budget, multiple, ragged) for own in _chunks(self._starts)]
            batches = np.concatenate([np.empty((0, 3), np.int64), *parts])
        self.length, self.waste = len(batches), Waste(0, dropped, 0)

        windows = windows[batches[:, 0]]
        self._batches = batches[windows.argsort(kind="stable")]  # each one's class, first slot and rows
        self._counts = np.bincount(windows, minlength=num_windows)  # of each window's batches
        self._firsts = self._counts.cumsum() - self._counts
        self._lanes = _balanced_lanes(self._counts, blocks.lanes)
        lengths = self._counts[self._lanes].sum(axis=1)
        self._lane_starts, self._shortest = lengths.cumsum() - lengths, int(lengths.min())
        # Once the shortest lane has ended, the others take turns without it.
        turns, lanes = np.nonzero(np.arange(self._shortest, lengths.max())[:, None] < lengths)
        self._tail = self._lane_starts[lanes] + self._shortest + turns
        self._latest: tuple[int, Ints, Ints] | None = None

    def _make_classes(self, population: Population, num_windows: int, units: Sequence[int]) -> tuple[Ints, Ints]:
        """Group the items by bucket and then by window. Returns each class's window and bucket.

        A class is whole `units` of its bucket: it takes what it lacks from the next, and only the last has a rest.
        """
        count, places, bounds = population.length, None, [0, population.length]
        if population.buckets is not None:
            places = population.buckets.numbers[self._items].argsort(kind="stable")
            self._items, bounds = self._items[places], [0, *population.buckets.counts().cumsum().tolist()]
        starts, windows = [], []
        for (start, stop), unit in zip(pairwise(bounds), units, strict=True):
            firsts = np.arange(start, min(max(stop - unit, start) + 1, stop), unit)
            own = (firsts if places is None else places[firsts]) * num_windows // max(count, 1)
            is_new = np.diff(own, prepend=-1) > 0
            starts.append(firsts[is_new])
            windows.append(own[is_new])
        self._starts = np.concatenate([*starts, [count]])
        self._lengths = np.diff(self._starts)
        return np.concatenate(windows), np.arange(len(units)).repeat(list(map(len, starts)))

    def _cut(
        self, classes: slice, all_sizes: NDArray[np.integer], caps: Ints, budget: int, multiple: int, ragged: bool
    ) -> Ints:
        """Sort some classes, set how they are shuffled, and cut them into batches within the budget."""
        lengths = self._lengths[classes]
        items = self._items[self._starts[classes.start] : self._starts[classes.stop]]
        starts, owners = lengths.cumsum() - lengths, np.arange(len(lengths)).repeat(lengths)
        sizes = all_sizes[items].astype(np.int64).clip(1)
        order = _largest_first(owners, sizes)
        items[:], sizes = items[order], sizes[order]
        slots = np.arange(len(items)) - starts[owners]
        if ragged:
            self._reaches[classes], self._strides[classes] = _RAGGED_REACH, _golden_strides(lengths)
            slots = slots * self._strides[classes][owners] % lengths[owners]
        else:
            usual_rows = np.minimum(budget // (np.add.reduceat(sizes, starts) // lengths), caps)
            self._reaches[classes] = np.maximum(usual_rows // 2 + 1, 2)
        bounds = sizes[starts[owners] + (slots - self._reaches[classes][owners] + 1).clip(0)]
        ends = bounds.cumsum()

        def rows_from(firsts: Ints) -> Ints:
            if ragged:
                fitting = ends.searchsorted(ends[firsts] - bounds[firsts] + budget, "right") - firsts
            else:
                fitting = budget // bounds[firsts]
            rows = np.minimum(fitting, caps[owners[firsts]])
            return np.asarray(np.where(rows > multiple, rows - rows % multiple, rows))

        firsts = _first_slots(starts, starts + lengths, rows_from)
        rows = np.diff(firsts, append=len(items))
        return np.stack([classes.start + owners[firsts], firsts - starts[owners[firsts]], rows], axis=1)

    def at(self, epoch: int, positions: Ints) -> tuple[Ints, Ints, Ints]:
        key = derive(self._key, epoch)
        classes, firsts, counts = self._batches[self._batches_at(epoch, positions)].T
        classes = classes.repeat(counts)
        lengths, reaches, keys = self._lengths[classes], self._reaches[classes], derive_each(key, classes)
        laps, slots = np.divmod(runs(firsts, counts), lengths)
        slots = slots * self._strides[classes] % lengths
        # The class is cut into runs of `reach` slots, at other places in each epoch, and each run is shuffled.
        shifts = np.where(reaches < lengths, (keys >> np.uint64(1)).astype(np.int64) % reaches, 0)
        edges = slots - (slots + shifts) % reaches
        low, high = edges.clip(0), np.minimum(edges + reaches, lengths)
        places = low + permute(slots - low, high - low, derive_each(keys, low))
        return self._items[self._starts[classes] + places], counts, laps

    def _batches_at(self, epoch: int, positions: Ints) -> Ints:
        key, latest = derive(self._key, epoch, -1), self._latest
        if latest is None or latest[0] != epoch:
            order = derive_each(key, self._lanes).argsort(axis=1, kind="stable")
            windows = np.take_along_axis(self._lanes, order, axis=1).ravel()
            self._latest = latest = epoch, windows, self._counts[windows].cumsum()
        _, windows, ends = latest  # of all lanes, end to end
        turns, lanes = np.divmod(positions, len(self._lanes))
        places, in_tail = self._lane_starts[lanes] + turns, turns >= self._shortest
        places[in_tail] = self._tail[positions[in_tail] - self._shortest * len(self._lanes)]
        found = ends.searchsorted(places, "right")
        windows = windows[found]
        counts = self._counts[windows]
        within = permute(ends[found] - 1 - places, counts, derive_each(derive(key, -1), windows))
        return np.asarray(self._firsts[windows] + within)


def _shuffled_blocks(population: Population, size: int, key: int) -> Ints:
    """All items, block by block."""
    count = population.length
    starts = derive_each(key, np.arange(-(-count // size))).argsort(kind="stable") * size
    items = runs(starts, np.minimum(size, count - starts))
    return items if population.stored is None else population.stored[items]


def _chunks(starts: Ints) -> Iterator[slice]:
    """Runs of classes with about `CHUNK` items each."""
    edges = np.unique([*starts.searchsorted(np.arange(0, starts[-1], CHUNK)), len(starts) - 1]).tolist()
    return map(slice, edges, edges[1:])


def _largest_first(owners: Ints, sizes: Ints) -> Ints:
    """Sort by owner, and then by descending size. One sort of keys is several times quicker than `lexsort`."""
    top, bits = int(sizes.max()), len(sizes).bit_length()
    if (len(sizes) * top).bit_length() + bits > 62:
        return np.lexsort((-sizes, owners))
    keys = (owners * top + top - sizes) << bits | np.arange(len(sizes))
    keys.sort()
    return keys & ((1 << bits) - 1)


def _golden_strides(lengths: Ints) -> Ints:
    """Steps that visit each place of a class once, and mix its large and small items evenly."""
    strides = lengths * 618 // 1000
    while (shares_factor := np.gcd(strides, lengths) > 1).any():
        strides += shares_factor
    return strides


def _first_slots(starts: Ints, stops: Ints, rows_from: Callable[[Ints], Ints]) -> Ints:
    """Where the batches begin. Each pass cuts one more batch from every class that has slots left."""
    found = []
    while len(starts):
        found.append(starts)
        starts = starts + rows_from(starts)
        starts, stops = starts[starts < stops], stops[starts < stops]
    return np.sort(np.concatenate(found))


def _cut_fixed(lengths: Ints, rows: Ints, remainder: str) -> Ints:
    counts = lengths // rows if remainder == "drop" else -(-lengths // rows)
    classes = np.arange(len(lengths)).repeat(counts)
    rows = rows[classes]
    firsts = runs(np.zeros_like(counts), counts) * rows
    return np.stack([classes, firsts, rows if remainder == "fill" else rows.clip(max=lengths[classes] - firsts)], 1)


def _balanced_lanes(counts: Ints, lanes: int) -> Ints:
    """[lanes, windows of each]: windows dealt back and forth by their number of batches. Longer lanes come first."""
    dealt = counts.argsort(kind="stable").reshape(-1, lanes)
    dealt[1::2] = dealt[1::2, ::-1].copy()
    return np.asarray(dealt.T[(-counts[dealt].sum(axis=0)).argsort(kind="stable")])
