"""The batching options: their validation, the order that they select, and how that order is dealt to ranks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from avfeed._base.arguments import check_count, check_flag, check_positive
from avfeed._plan.blocks import DEFAULT_LANES, BlockOrder, BlockOrders, Blocks, EvenWindows
from avfeed._plan.draws import Draws, SourceDraws
from avfeed._plan.keys import BLOCKS, Ints, derive
from avfeed._plan.orders import BatchOrders, ItemOrders, Order
from avfeed._plan.population import Population
from avfeed._plan.ragged import cut_ragged
from avfeed._plan.sorted_windows import SortedWindows
from avfeed._plan.templates import Templates, cut_by_size, cut_fixed

BatchSize = int | Mapping[Any, int] | None  # a mapping goes by the buckets' labels
Shuffle = bool | Literal["blocks"]

_CHUNK_ITEMS = 4096  # looked up at a time, which spreads NumPy's cost per call


def check_rank(rank: int, world_size: int) -> tuple[int, int]:
    """Validate that `0 <= rank < world_size`."""
    rank, world_size = check_count("rank", rank, 0), check_count("world_size", world_size)
    if rank >= world_size:
        raise ValueError(f"rank must be below world_size ({world_size}), got {rank}")
    return rank, world_size


class RankBatches(NamedTuple):
    """Some consecutive batches of one rank. All but `bounds` have one entry per item."""

    bounds: list[int]  # batch i is bounds[i]:bounds[i + 1]
    items: Ints
    epochs: Ints  # the epoch of the item's own source
    repeats: Ints  # 0 for an item that counts; for filler, a number that differs between its uses in the epoch
    sources: Ints | None
    copies: Ints | None  # as in `Entries`


@dataclass(frozen=True)
class Batching:
    """The options that shape a plan; `Plan` and `Loader` describe them."""

    batch_size: BatchSize
    max_tokens: int | None
    batch_multiple: int
    shuffle: Shuffle
    seed: int
    remainder: str
    step_multiple: int
    ragged: bool = False
    shape_group: int = 1
    max_seconds: float | None = None
    block_size: int | None = None
    lanes: int | None = None
    # These two are known only once a recipe has met its sources.
    size_rate: float = 1.0  # the size of one second, for `max_seconds`
    bucketed: bool = False

    def __post_init__(self) -> None:
        optional = "max_tokens", "block_size", "lanes"
        for name in (*optional, "batch_multiple", "step_multiple", "seed", "shape_group"):
            if getattr(self, name) is not None or name not in optional:
                value = check_count(name, getattr(self, name), None if name == "seed" else 1)
                object.__setattr__(self, name, value)
        object.__setattr__(self, "batch_size", _check_batch_size(self.batch_size))
        if self.max_seconds is not None:
            check_positive("max_seconds", self.max_seconds)
            object.__setattr__(self, "max_seconds", float(self.max_seconds))
        if isinstance(self.shuffle, str) and not self.in_blocks:  # a configuration's "false" would shuffle
            raise TypeError(f'shuffle must be True or False, or "blocks", got {self.shuffle!r}')
        check_flag("ragged", self.ragged)
        if self.remainder not in ("pad", "drop", "fill"):
            raise ValueError(f'remainder must be "pad", "drop" or "fill", got {self.remainder!r}')
        self._check_combination()

    def _check_combination(self) -> None:
        if self.max_tokens is not None and self.max_seconds is not None:
            raise ValueError("max_tokens and max_seconds are one budget in two units; give only one of them")
        if self.ragged and self.shape_group > 1:
            raise ValueError("shape_group gives batches similar padded shapes, so it cannot go with ragged=True")
        if self.in_blocks and self.shape_group > 1:
            raise ValueError('shuffle="blocks" gives each rank its own items to sort, so it cannot go with shape_group')
        if not self.in_blocks and (self.block_size or self.lanes):
            raise ValueError(f'{"block_size" if self.block_size else "lanes"} is an option of shuffle="blocks"')
        if not self.budgeted:
            for size in self.batch_sizes():
                if size % self.batch_multiple:
                    raise ValueError(f"batch_size {size} does not divide by batch_multiple {self.batch_multiple}")
        elif self.remainder == "fill":
            raise ValueError(f'remainder="fill" tops batches up to batch_size, so it cannot go with {self.budget_name}')
        elif self.ragged and self.batch_multiple > 1:
            raise ValueError(
                f"ragged=True takes as many rows as fill {self.budget_name}, so it cannot go with batch_multiple"
            )

    @property
    def in_blocks(self) -> bool:
        return isinstance(self.shuffle, str) and self.shuffle == "blocks"

    @property
    def num_lanes(self) -> int:
        return self.lanes or (DEFAULT_LANES if self.in_blocks else 1)

    @property
    def budgeted(self) -> bool:
        return self.max_tokens is not None or self.max_seconds is not None

    @property
    def budget(self) -> int | None:
        """The bound on a batch, in the unit of the sizes."""
        return self.max_tokens if self.max_seconds is None else math.floor(self.max_seconds * self.size_rate + 1e-6)

    @property
    def budget_name(self) -> str:
        return "max_tokens" if self.max_seconds is None else "max_seconds"

    @property
    def too_large(self) -> str:
        """The reason that is reported for skipping an item that exceeds the budget."""
        if self.max_seconds is None:
            return f"larger than max_tokens={self.max_tokens}"
        return f"longer than max_seconds={self.max_seconds:g}"

    @property
    def counts_batches(self) -> bool:
        """Whether a position of the sequence is a batch. Otherwise it is an item, and `batch_size` may change."""
        return self.budgeted or self.bucketed or self.in_blocks

    @property
    def stride(self) -> int:
        """How many positions of the sequence one batch covers."""
        return self.batch_size if isinstance(self.batch_size, int) and not self.counts_batches else 1

    def batch_sizes(self) -> list[int]:
        """Every `batch_size` that was given, or the default of 1."""
        return [*self.batch_size.values()] if isinstance(self.batch_size, Mapping) else [self.batch_size or 1]

    def max_rows(self, label: Any) -> int | None:
        """The most items in a batch of the bucket with this label; None if the budget alone decides."""
        if not isinstance(self.batch_size, Mapping):
            return self.batch_size or (None if self.budgeted else 1)
        if label not in self.batch_size:
            raise ValueError(f"batch_size has no entry for the bucket {label!r}; it has {list(self.batch_size)}")
        return self.batch_size[label]

    def orders(self, populations: Sequence[Population], seeds: Sequence[int]) -> ItemOrders | BatchOrders | BlockOrders:
        """The sequence of each source. No item may be larger than the budget."""
        if isinstance(self.batch_size, Mapping) and not all(population.buckets for population in populations):
            raise ValueError("a dict as batch_size gives each bucket's size, so it needs buckets=")
        if self.shape_group > 1 and not self.counts_batches:
            raise ValueError(
                "shape_group makes batches share a size class or a bucket, so it needs max_tokens, max_seconds or "
                "buckets; batch_size alone has neither"
            )
        if self.budgeted and any(population.sizes is None for population in populations):
            raise ValueError("max_tokens needs items that have sizes; these all have the same shape, so use batch_size")
        if self.in_blocks:
            return BlockOrders(list(map(self._block_order, populations, seeds)))
        lengths, shuffle = [population.length for population in populations], bool(self.shuffle)
        if not self.counts_batches and all(population.weights is None for population in populations):
            return ItemOrders(lengths, None, seeds, shuffle=shuffle)
        draws = [
            SourceDraws(population, seed, shuffle=shuffle) for population, seed in zip(populations, seeds, strict=True)
        ]
        if not self.counts_batches:
            return ItemOrders(lengths, Draws(draws), seeds, shuffle=shuffle)
        templates = list(map(self._cut, populations, draws))
        fill = self.remainder == "fill"
        return BatchOrders(templates, Draws(draws), seeds, self.shape_group, shuffle=shuffle, fill=fill)

    def _block_order(self, population: Population, seed: int) -> BlockOrder:
        if population.weights is not None:
            raise ValueError(
                'shuffle="blocks" uses each item of a block once, so it cannot go with weights; to weight groups of '
                "items, make each a source of a mix"
            )
        count, key, budget = population.length, derive(0, seed, BLOCKS), self.budget
        labels = population.buckets.labels if population.buckets else [None]
        caps = [self.max_rows(label) or max(count, 1) * self.batch_multiple for label in labels]
        rows, is_sorted = max(caps, default=1), count > 0 and (self.budgeted or population.buckets is not None)
        if budget is not None and population.sizes is not None and count:
            rows = min(budget // max(int(population.sizes.sum(dtype=np.int64)) // count, 1), rows) or 1
        blocks = Blocks.of(count, self.block_size, self.num_lanes, rows, is_sorted=is_sorted)
        if not is_sorted:
            return EvenWindows(count, population.stored, blocks, key, rows, self.remainder)
        cutting = caps, budget, self.batch_multiple, self.remainder
        return SortedWindows(population, blocks, key, *cutting, ragged=self.ragged)

    def _cut(self, population: Population, draws: SourceDraws) -> Templates:
        templates, budget, drop = Templates(draws.undrawn), self.budget, self.remainder == "drop"
        for bucket in draws.buckets:
            rows = self.max_rows(population.buckets and population.buckets.labels[bucket.number])
            if budget is None:
                cut_fixed(templates, bucket, rows or 1, self.shape_group, drop=drop)
            elif self.ragged:
                cut_ragged(templates, bucket, budget, rows, len(draws.buckets))
            else:
                cut_by_size(templates, bucket, budget, rows, self.batch_multiple, self.shape_group, drop=drop)
        return templates

    def steps_left(self, length: int, world_size: int, cursor: int = 0, step: int = 0) -> int:
        """The steps that each rank still takes, once `step` steps have used up `cursor` positions."""
        left, per_step = max(length - cursor, 0), self.stride * world_size
        if self.remainder == "drop":
            steps = left // per_step
            return max(steps - (step + steps) % self.step_multiple, 0)
        steps = -(-left // per_step)
        return steps + -(step + steps) % self.step_multiple

    def deal(
        self, order: Order, epoch: int, cursor: int, steps: int, rank: int, world_size: int
    ) -> Iterator[RankBatches]:
        """One rank's next `steps` batches from `cursor` on, many at a time."""
        stride, done = self.stride, 0
        size = 4 if self.counts_batches else max(64 // stride, 1)  # steps per chunk; few at first, for a quick start
        while done < steps:
            starts = cursor + (np.arange(done, min(done + size, steps)) * world_size + rank) * stride
            positions = starts[:, None] + np.arange(stride)
            # The last, partial batch stays short; batches wholly past the end wrap around as filler.
            kept = (positions < order.length) | (starts[:, None] >= order.length) | (self.remainder == "fill")
            repeats, places = np.divmod(positions[kept], order.length)
            items, counts, epochs, sources, copies, laps = order.at(np.full(len(places), epoch), places)
            bounds = [0, *counts.cumsum()[kept.sum(axis=1).cumsum() - 1].tolist()]
            sources = None if sources is None else sources.repeat(counts)
            repeats = repeats.repeat(counts) if laps is None else repeats.repeat(counts) | laps << 32
            yield RankBatches(bounds, items, epochs.repeat(counts), repeats, sources, copies)
            done += len(starts)
            size = max(_CHUNK_ITEMS * len(starts) // len(items), 1)


def _check_batch_size(batch_size: BatchSize) -> BatchSize:
    if isinstance(batch_size, Mapping):
        return {label: check_count(f"batch_size[{label!r}]", size) for label, size in batch_size.items()}
    if isinstance(batch_size, list | tuple):
        raise TypeError(f"batch_size must be an integer, or a dict from each bucket to one, got {batch_size!r}")
    return None if batch_size is None else check_count("batch_size", batch_size)
