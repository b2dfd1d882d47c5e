"""Interleaves the sequences of several sources into one, by weight."""

from collections.abc import Callable, Sequence

import numpy as np

from avfeed._plan.keys import MIXING, Ints, derive, derive_each
from avfeed._plan.orders import Entries, SourceOrders, runs

BLOCK = 256
_SCALE = 1 << 22

BlockTurns = Callable[[Ints, Ints], tuple[Ints, Ints]]  # `block_turns`, or a kernel that does the same


def whole_shares(weights: Sequence[float]) -> list[int]:
    """Turn positive weights into integers, so that the order does not depend on how floats round."""
    total = sum(weights)
    return [max(round(weight / total * _SCALE), 1) for weight in weights]


def tempered(lengths: Sequence[int], temperature: float) -> list[float]:
    """Weights in proportion to each length to the power 1 / `temperature`."""
    longest = max(lengths)  # Dividing by it keeps a low temperature from overflowing.
    return [(length / longest) ** (1 / temperature) for length in lengths]


def block_turns(blocks: Ints, shares: Ints) -> tuple[Ints, Ints]:
    """[len(blocks), BLOCK] twice: each block's sources, ascending, and their positions in their own sequences.

    How many of the first n positions go to each source is a closed formula: the first source takes its share of them,
    rounded, the next one its share of the rest, and so on.
    """
    taken, left, rest = [], np.stack([blocks, blocks + 1]) * BLOCK, int(shares.sum())
    for share in shares.tolist():
        whole, part = np.divmod(left, rest)
        taken.append(whole * share + (part * share + rest // 2) // rest)
        left, rest = left - taken[-1], rest - share
    before, after = np.stack(taken, axis=2).reshape(2, -1)
    sources = np.tile(np.arange(len(shares)), len(blocks)).repeat(after - before)
    return sources.reshape(-1, BLOCK), runs(before, after - before).reshape(-1, BLOCK)


class MixedOrder:
    """One endless sequence, cut into epochs of `length`, in which each source cycles through its own epochs.

    A source's turn is `group` consecutive positions. Within each block of 256 turns the sources come in random order;
    without that, a regular pattern could hand one rank the same source at every step. Each of several `lanes`
    mixes on its own, and takes from the same lane of each source.
    """

    def __init__(
        self,
        orders: SourceOrders,
        shares: Sequence[int],
        length: int,
        seed: int,
        group: int,
        lanes: int,
        turns: BlockTurns,
    ) -> None:
        self.length, self._orders, self._group, self._block_turns = length, orders, group, turns
        self._shares, self._key = np.array(shares, np.int64), derive(0, seed, MIXING)
        self._lanes = lanes

    def at(self, epochs: Ints, positions: Ints) -> Entries:
        turns, places = np.divmod(epochs * self.length + positions, self._group)
        turns, lanes = np.divmod(turns, self._lanes)
        sources, turns = self._locate(turns, lanes)
        turns = turns * self._lanes + lanes
        cycles, positions = np.divmod(turns * self._group + places, self._orders.lengths[sources])
        return self._orders.at(sources, cycles, positions)._replace(sources=sources)

    def _locate(self, turns: Ints, lanes: Ints) -> tuple[Ints, Ints]:
        """Each turn's source, and its number among that source's own turns in its lane."""
        blocks, block_of = np.unique(turns // BLOCK * self._lanes + lanes, return_inverse=True)
        sources, in_order = self._block_turns(blocks // self._lanes, self._shares)
        noise = derive_each(self._key, blocks[:, None] * BLOCK + np.arange(BLOCK))
        sources = np.take_along_axis(sources, noise.argsort(axis=1, kind="stable"), axis=1)
        own = np.empty_like(sources)
        np.put_along_axis(own, sources.argsort(axis=1, kind="stable"), in_order, axis=1)
        return sources[block_of, turns % BLOCK], own[block_of, turns % BLOCK]
