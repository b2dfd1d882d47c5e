"""Interleaving several sources' sequences into one, by weight."""

from collections.abc import Sequence

import numpy as np

from avfeed._plan.keys import derive, derive_each
from avfeed._plan.orders import MIXING, Entries, Ints, Order, runs

_BLOCK = 256
_SCALE = 1 << 22


def whole_shares(weights: Sequence[float]) -> list[int]:
    """Turn positive weights into integers, so that the order does not depend on how floats round."""
    total = sum(weights)
    return [max(round(weight / total * _SCALE), 1) for weight in weights]


class MixedOrder:
    """One endless sequence, cut into epochs of `length`, in which each source cycles through its own epochs.

    How many of the first n positions go to each source is a closed formula, so any position can be looked up
    directly. Within each block of 256 the sources take their turns in random order; without that, a regular
    pattern could hand one rank the same source at every step.
    """

    def __init__(self, orders: Sequence[Order], shares: Sequence[int], length: int, seed: int) -> None:
        self.length, self._orders, self._shares, self._seed = length, orders, shares, seed

    def at(self, epochs: Ints, positions: Ints) -> Entries:
        sources, turns = self._locate(epochs * self.length + positions)
        counts, cycles = np.empty_like(positions), np.empty_like(positions)
        found = []
        for source in np.unique(sources):
            own, order = np.flatnonzero(sources == source), self._orders[source]
            entries = order.at(*np.divmod(turns[own], order.length))
            counts[own], cycles[own] = entries.counts, entries.epochs
            found.append((own, entries))
        starts, items = counts.cumsum() - counts, np.empty(counts.sum(), np.int64)
        for own, entries in found:
            items[runs(starts[own], entries.counts)] = entries.items
        return Entries(items, counts, cycles, sources)

    def _counts_before(self, positions: Ints) -> Ints:
        """[len(positions), sources]: how many earlier positions belong to each source."""
        taken, left, rest = [], positions, sum(self._shares)
        for share in self._shares:
            whole, part = np.divmod(left, rest)
            taken.append(whole * share + (part * share + rest // 2) // rest)
            left, rest = left - taken[-1], rest - share
        return np.stack(taken, axis=1)

    def _locate(self, positions: Ints) -> tuple[Ints, Ints]:
        """Each position's source, and its index in that source's own sequence."""
        blocks, block_of = np.unique(positions // _BLOCK, return_inverse=True)
        before = self._counts_before(blocks * _BLOCK)
        counts = (self._counts_before((blocks + 1) * _BLOCK) - before).ravel()
        sources = np.tile(np.arange(len(self._shares)), len(blocks)).repeat(counts).reshape(-1, _BLOCK)
        noise = derive_each(derive(0, self._seed, MIXING), blocks[:, None] * _BLOCK + np.arange(_BLOCK))
        sources = np.take_along_axis(sources, noise.argsort(axis=1, kind="stable"), axis=1)
        turns = np.empty_like(sources)
        in_order = runs(before.ravel(), counts).reshape(-1, _BLOCK)
        np.put_along_axis(turns, sources.argsort(axis=1, kind="stable"), in_order, axis=1)
        return sources[block_of, positions % _BLOCK], turns[block_of, positions % _BLOCK]
