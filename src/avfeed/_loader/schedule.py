"""Turns a position in training into the endless stream of this rank's batches, as rows and sample keys."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._loader.mix import Mix
from avfeed._loader.sources import Source
from avfeed._plan.batching import Batching, RankBatches
from avfeed._plan.keys import derive, derive_each
from avfeed._plan.mixing import MixedOrder, whole_shares
from avfeed._plan.orders import SAMPLES, SOURCES, Order


class Position(NamedTuple):
    """A position in training. It is the same on every rank."""

    epoch: int
    cursor: int  # positions of the epoch's sequence handed out, over all ranks
    step: int  # steps taken in this epoch, at whatever world sizes
    draw: int  # the epoch whose order and sample keys are used: without shuffling, only `set_epoch` moves it


class BatchPlan(NamedTuple):
    """The rows and sample keys of one batch."""

    rows: NDArray[np.int64]
    keys: NDArray[np.uint64]
    valid: NDArray[np.bool_]
    groups: tuple[tuple[int, int, int], ...]  # (source, start, stop): the rows of one source are contiguous
    after: Position  # the position once this batch has been handed out


class Schedule:
    """The plan of one or several sources, for one rank."""

    def __init__(self, sources: Sequence[Source], mix: Mix | None, batching: Batching, rank: int, world: int) -> None:
        self.batching, self.rank, self.world_size = batching, rank, world
        self._sources = sources
        self._seeds = [derive(0, batching.seed, SOURCES, n) for n in range(len(sources))] if mix else [batching.seed]
        orders = [
            batching.order(len(source), source.planned_sizes() if batching.max_tokens else None, seed)
            for source, seed in zip(sources, self._seeds, strict=True)
        ]
        self.order: Order = orders[0]
        self.shares = whole_shares(list(mix.weights.values())) if mix else []
        if mix:
            length = (mix.batches_per_epoch or 0) * batching.stride or sum(order.length for order in orders)
            self.order = MixedOrder(orders, self.shares, length, batching.seed)
        self.per_step = batching.stride * world
        if not self.steps():
            unit = "items" if batching.max_tokens is None else "batches"
            raise ValueError(
                f'remainder="drop" leaves nothing: there are {self.order.length} {unit}, and {world} rank(s) need '
                f'{self.per_step * batching.step_multiple}; use remainder="pad" or smaller batches'
            )

    def steps(self, cursor: int = 0, step: int = 0) -> int:
        """The steps left in an epoch from this position."""
        return self.batching.steps_left(self.order.length, self.world_size, cursor, step)

    def misfit(self, length: int) -> str:
        """Why an epoch of a saved length cannot be split among these ranks; "" if it can."""
        if self.batching.steps_left(length, self.world_size):
            return ""
        return f'the size of a step, for which remainder="drop" leaves nothing of the saved epoch length, {length}'

    def next_epoch(self, position: Position) -> Position:
        return Position(position.epoch + 1, 0, 0, position.epoch + 1 if self.batching.shuffle else position.draw)

    def stream(self, position: Position) -> Iterator[BatchPlan]:
        """Every batch from `position` on, epoch after epoch."""
        while True:
            epoch, cursor, step, draw = position
            left = self.steps(cursor, step)
            position = self.next_epoch(position)
            for dealt in self.batching.deal(self.order, draw, cursor, left, self.rank, self.world_size):
                dealt = _sorted_by_source(dealt)
                rows, keys = self._rows_and_keys(dealt)
                valid, sources = dealt.repeats == 0, dealt.sources
                for start, stop in pairwise(dealt.bounds):
                    cursor += self.per_step
                    step += 1
                    left -= 1
                    groups = ((0, 0, stop - start),) if sources is None else _source_ranges(sources[start:stop])
                    after = Position(epoch, cursor, step, draw) if left else position
                    yield BatchPlan(rows[start:stop], keys[start:stop], valid[start:stop], groups, after)

    def _rows_and_keys(self, dealt: RankBatches) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        """Each item's row in its source, and its key: a hash of seed, epoch, row id and repeat."""
        rows, keys = np.empty_like(dealt.items), np.empty(len(dealt.items), np.uint64)
        for number, (source, seed) in enumerate(zip(self._sources, self._seeds, strict=True)):
            own = slice(None) if dealt.sources is None else dealt.sources == number
            rows[own] = source.rows(dealt.items[own])
            of_epoch = derive_each(derive(0, seed, SAMPLES), dealt.epochs[own])
            keys[own] = derive_each(derive_each(of_epoch, source.row_ids(rows[own])), dealt.repeats[own])
        return rows, keys


def _sorted_by_source(dealt: RankBatches) -> RankBatches:
    if dealt.sources is None:
        return dealt
    order = np.lexsort((dealt.sources, np.arange(len(dealt.bounds) - 1).repeat(np.diff(dealt.bounds))))
    return RankBatches(
        dealt.bounds, dealt.items[order], dealt.epochs[order], dealt.repeats[order], dealt.sources[order]
    )


def _source_ranges(sources: NDArray[np.int64]) -> tuple[tuple[int, int, int], ...]:
    numbers = sources.tolist()
    starts = [at for at, number in enumerate(numbers) if not at or number != numbers[at - 1]]
    return tuple((numbers[start], start, stop) for start, stop in pairwise([*starts, len(numbers)]))
