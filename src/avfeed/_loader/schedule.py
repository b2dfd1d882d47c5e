"""Turns a position in training into the endless stream of this rank's batches, as rows and sample keys."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import warn
from avfeed._base.wording import counted
from avfeed._loader.mix import MixOptions
from avfeed._loader.sources import Source
from avfeed._ops.mix_turns import block_turns
from avfeed._plan.batching import Batching, RankBatches
from avfeed._plan.blocks import BlockOrders
from avfeed._plan.keys import BATCH_KEYS, SAMPLES, SOURCES, Ints, derive, derive_each, seed_keys
from avfeed._plan.mixing import MixedOrder, tempered, whole_shares
from avfeed._plan.orders import BatchOrders, Order, SingleOrder

_MAX_FILLER_SHARE = 0.25  # of the batches, before a warning


class Position(NamedTuple):
    """A position in training. It is the same on every rank."""

    epoch: int
    cursor: int  # positions of the epoch's sequence handed out, over all ranks
    step: int  # steps taken in this epoch, at whatever world sizes
    draw: int  # the epoch whose order and sample keys are used: without shuffling, only `set_epoch` moves it


class Notice(NamedTuple):
    """The information that the block prefetcher gets with each batch."""

    stream: int  # differs after each seek
    offset: int  # the items before this batch, in the rank's stream
    horizon: int  # the most items between the first and the last use of a block
    limit: int  # on the bytes that a process holds
    block_size: int  # of the batch's source


class BatchPlan(NamedTuple):
    """The rows and sample keys of one batch."""

    rows: NDArray[np.int64]
    keys: NDArray[np.uint64]
    valid: NDArray[np.bool_]
    groups: tuple[tuple[int, int, int], ...]  # (source, start, stop): the rows of one source are contiguous
    after: Position  # the position once this batch has been handed out
    key: int | None = None  # under a budget, it is made of seed, epoch and the batch's place in the global sequence
    notice: Notice | None = None


class Schedule:
    """The plan of one or several sources, for one rank."""

    def __init__(
        self, sources: Sequence[Source], mix: MixOptions | None, batching: Batching, rank: int, world: int
    ) -> None:
        self.batching, self.rank, self.world_size = batching, rank, world
        self._sources = sources
        seeds = [derive(0, batching.seed, SOURCES, n) for n in range(len(sources))] if mix else [batching.seed]
        self._sample_keys = seed_keys(seeds, SAMPLES)
        orders = batching.orders([source.population() for source in sources], seeds)
        if isinstance(orders, BatchOrders | BlockOrders):
            _report_waste(sources, orders, batching)
        self.order: Order = SingleOrder(orders)
        self.blocks = orders.blocks if isinstance(orders, BlockOrders) else []  # of each source
        self.shares: list[int] = []
        if mix:
            lengths = orders.lengths.tolist()
            weights = [*mix.weights.values()] if mix.temperature is None else tempered(lengths, mix.temperature)
            self.shares = whole_shares(weights)
            length = (mix.batches_per_epoch or 0) * batching.stride or sum(lengths)
            if length % batching.shape_group:
                raise ValueError(f"batches_per_epoch {length} does not divide by shape_group {batching.shape_group}")
            group, lanes = batching.shape_group, batching.num_lanes
            self.order = MixedOrder(orders, self.shares, length, batching.seed, group, lanes, block_turns)
        self.per_step = batching.stride * world
        if not self.steps():
            unit = "batches" if batching.counts_batches else "items"
            raise ValueError(
                f'remainder="drop" leaves nothing: there are {self.order.length} {unit}, and {world} rank(s) need '
                f'{self.per_step * batching.step_multiple}; use remainder="pad" or smaller batches'
            )

    @property
    def own_lanes(self) -> int:
        """How many lanes of blocks this rank takes batches from; 0 in any other order."""
        lanes = self.batching.num_lanes
        return lanes // math.gcd(lanes, self.world_size) if self.blocks else 0

    def steps(self, cursor: int = 0, step: int = 0) -> int:
        """The steps left in an epoch from this position."""
        return self.batching.steps_left(self.order.length, self.world_size, cursor, step)

    def misfit(self, length: int) -> str:
        """Return why an epoch of a saved length cannot be split among these ranks, or "" if it can."""
        if self.batching.steps_left(length, self.world_size):
            return ""
        return f'the size of a step, for which remainder="drop" leaves nothing of the saved epoch length, {length}'

    def next_epoch(self, position: Position) -> Position:
        return Position(position.epoch + 1, 0, 0, position.epoch + 1 if self.batching.shuffle else position.draw)

    def stream(self, position: Position) -> Iterator[BatchPlan]:
        """Every batch from `position` on, epoch after epoch."""
        shape_group = self.batching.shape_group
        while True:
            epoch, cursor, step, draw = position
            left = self.steps(cursor, step)
            position = self.next_epoch(position)
            epoch_key = derive(0, self.batching.seed, BATCH_KEYS, draw) if self.batching.budgeted else None
            for dealt in self.batching.deal(self.order, draw, cursor, left, self.rank, self.world_size):
                dealt = _sorted_by_source(dealt)
                rows, keys = self._rows_and_keys(dealt)
                valid, sources = dealt.repeats == 0, dealt.sources
                for start, stop in pairwise(dealt.bounds):
                    # The batches of a shape group share a key, so that what is drawn from it keeps their shapes alike.
                    key = None if epoch_key is None else epoch_key ^ (cursor + self.rank) // shape_group
                    cursor += self.per_step
                    step += 1
                    left -= 1
                    groups = ((0, 0, stop - start),) if sources is None else _source_ranges(sources[start:stop])
                    after = Position(epoch, cursor, step, draw) if left else position
                    yield BatchPlan(rows[start:stop], keys[start:stop], valid[start:stop], groups, after, key)

    def _rows_and_keys(self, dealt: RankBatches) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        """Each item's row in its source, and its key: a hash of seed, epoch, row id, repeat and copy."""
        if dealt.sources is None:
            rows = self._sources[0].rows(dealt.items)
            row_ids, keys = self._sources[0].row_ids(rows), self._sample_keys
        else:
            rows, row_ids = self._mixed_rows(dealt.sources, dealt.items)
            keys = self._sample_keys[dealt.sources]
        keys = derive_each(derive_each(derive_each(keys, dealt.epochs), row_ids), dealt.repeats)
        if dealt.copies is not None:
            keys = np.where(dealt.copies > 0, derive_each(keys, dealt.copies), keys)
        return rows, keys

    def _mixed_rows(self, sources: Ints, items: Ints) -> tuple[Ints, Ints]:
        """The rows and row ids of items from any sources. Only the sources that occur are visited."""
        order = sources.argsort(kind="stable")
        items, ranges = items[order], _source_ranges(sources[order])
        rows = [self._sources[number].rows(items[start:stop]) for number, start, stop in ranges]
        row_ids = [self._sources[number].row_ids(own) for (number, _, _), own in zip(ranges, rows, strict=True)]
        back = order.argsort()
        return np.concatenate(rows)[back], np.concatenate(row_ids, dtype=np.int64, casting="unsafe")[back]


def _report_waste(sources: Sequence[Source], orders: BatchOrders | BlockOrders, batching: Batching) -> None:
    """Warn about items that no epoch would include, and about epochs that are largely filler."""
    whole = "one batch" if batching.shape_group == 1 else f"shape_group={batching.shape_group} batches"
    for source, length, waste in zip(sources, orders.lengths.tolist(), orders.waste, strict=True):
        where, way_out = f"{source.name}: " if source.name else "", 'use remainder="pad" or smaller batches'
        if not length:
            raise ValueError(
                f'{where}remainder="drop" leaves nothing: no bucket or size class fills {whole}; {way_out}'
            )
        if waste.dropped:
            warn(
                f'{where}remainder="drop" leaves out {counted(waste.dropped, "item")} in every epoch, in buckets that '
                f"do not fill {whole}; {way_out}"
            )
        if waste.undrawn:
            warn(
                f"{where}no epoch draws {counted(waste.undrawn, 'item')}, whose buckets have too little weight for one "
                "draw each; raise those weights, or use fewer buckets"
            )
    filler, length = sum(waste.filler_batches for waste in orders.waste), int(orders.lengths.sum())
    if filler > _MAX_FILLER_SHARE * length:
        warn(
            f"{filler:,} of {length:,} batches are filler that completes a group of {whole}; use a smaller "
            "shape_group, smaller batches or fewer buckets"
        )


def _sorted_by_source(dealt: RankBatches) -> RankBatches:
    if dealt.sources is None:
        return dealt
    order = np.lexsort((dealt.sources, np.arange(len(dealt.bounds) - 1).repeat(np.diff(dealt.bounds))))
    copies = None if dealt.copies is None else dealt.copies[order]
    return RankBatches(
        dealt.bounds, dealt.items[order], dealt.epochs[order], dealt.repeats[order], dealt.sources[order], copies
    )


def _source_ranges(sources: NDArray[np.int64]) -> tuple[tuple[int, int, int], ...]:
    numbers = sources.tolist()
    starts = [at for at, number in enumerate(numbers) if not at or number != numbers[at - 1]]
    return tuple((numbers[start], start, stop) for start, stop in pairwise([*starts, len(numbers)]))
