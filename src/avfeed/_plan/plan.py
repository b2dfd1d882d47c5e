"""`Plan`, the public interface to batch planning."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avfeed._base.arguments import check_count
from avfeed._plan.batching import Batching, BatchSize, Shuffle, check_rank
from avfeed._plan.orders import SingleOrder
from avfeed._plan.population import Buckets, Population, check_sizes, check_weights

Remainder = Literal["pad", "drop", "fill"]


class Plan:
    """Which items go in which batch, on which rank: a pure function of the arguments and the epoch.

    Args:
        sizes: each item's size, in the unit of `max_tokens`.
        batch_size: items per batch; under `max_tokens`, a cap on them. With neither, a batch is one item. A dict gives
            it for each bucket.
        max_tokens: a hard bound on a batch's item count times its largest size. Larger items are left out.
        batch_multiple: item counts are multiples of this, except in a short last batch or if the budget is too small.
        shuffle: without it, items come in their own order, or largest first under `max_tokens`; bucket by bucket.
            "blocks" shuffles blocks of neighbouring items, and then the items of 16 blocks at a time.
        seed: selects the order.
        remainder: "pad" gives ranks that run out a batch of repeats, "fill" also tops a short batch up with
            repeats, and "drop" drops the tail.
        step_multiple: an epoch has a multiple of this many steps, by padding or dropping as `remainder` says.
        weights: a number for each item. An epoch keeps its number of items, and holds each in proportion to its weight.
        buckets: a label for each item: a number, a string or a tuple. A batch holds one bucket.
        ragged: `max_tokens` bounds the sum of a batch's sizes, and any sizes share a batch.
        shape_group: each so many consecutive batches, counted over all ranks, share a size class or a bucket.
        block_size: the items in a block; by default 32, or one and a half batches under a budget or with buckets.
        lanes: how many runs of blocks take turns in the sequence (8). Give a multiple of the world size.
    """

    def __init__(
        self,
        sizes: ArrayLike,
        batch_size: BatchSize = None,
        max_tokens: int | None = None,
        batch_multiple: int = 1,
        shuffle: Shuffle = True,
        seed: int = 0,
        remainder: Remainder = "pad",
        *,
        step_multiple: int = 1,
        weights: ArrayLike | None = None,
        buckets: ArrayLike | None = None,
        ragged: bool = False,
        shape_group: int | None = None,
        block_size: int | None = None,
        lanes: int | None = None,
    ) -> None:
        checked = check_sizes(sizes)
        self._batching = batching = Batching(
            *(batch_size, max_tokens, batch_multiple, shuffle, seed, remainder, step_multiple),
            ragged=ragged,
            shape_group=1 if shape_group is None else shape_group,
            block_size=block_size,
            lanes=lanes,
            bucketed=buckets is not None,
        )
        self._count = count = len(checked)
        rows, budget = None, batching.budget
        if budget is not None and int(checked.max(initial=0)) > budget:
            rows = np.flatnonzero(checked <= budget)
            checked = checked[rows]
        self._rows = rows
        population = Population(
            len(checked),
            None if budget is None else checked,
            None if weights is None else check_weights(weights, count, rows, "item {}".format),
            None if buckets is None else Buckets.of(buckets, count).of_rows(rows, "item {}".format),
        )
        self._order = SingleOrder(batching.orders([population], [batching.seed]))

    @property
    def num_batches(self) -> int:
        """Batches in the global sequence. A rank's step is padding once `step * world_size + rank` reaches this."""
        return -(-self._order.length // self._batching.stride)

    @property
    def num_too_large(self) -> int:
        """Items left out because they exceed `max_tokens` on their own."""
        return 0 if self._rows is None else self._count - len(self._rows)

    def num_steps(self, world_size: int = 1) -> int:
        """Batches that each rank gets in each epoch."""
        return self._batching.steps_left(self._order.length, check_count("world_size", world_size))

    def batches(self, epoch: int = 0, rank: int = 0, world_size: int = 1) -> Iterator[NDArray[np.int64]]:
        """One rank's batches for an epoch, as indices into `sizes`."""
        rank, world_size = check_rank(rank, world_size)
        epoch = check_count("epoch", epoch, 0)
        chunks = self._batching.deal(self._order, epoch, 0, self.num_steps(world_size), rank, world_size)
        batches = (chunk.items[start:stop] for chunk in chunks for start, stop in pairwise(chunk.bounds))
        return batches if self._rows is None else map(self._rows.__getitem__, batches)

    def __repr__(self) -> str:
        batching = self._batching
        limit = f"{max(batching.batch_sizes()):,} items" if batching.budget is None else f"{batching.budget:,} tokens"
        left_out = f", {self.num_too_large:,} too large" if self.num_too_large else ""
        return f"Plan({self._count:,} items{left_out}, {self.num_batches:,} batches of up to {limit})"
