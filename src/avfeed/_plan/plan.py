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
    """The batch order of `Loader` as plain indices, for use with another data loader.

    A plan says which items go in which batch, on which rank. It reads no files, and depends only on its arguments and
    the epoch. The options mean the same as in [`Loader`][avfeed.Loader], which describes them in more detail.

    Args:
        sizes: The length of each item, as integers in the unit of `max_tokens`.
        batch_size: The number of items in a batch, or an upper limit with `max_tokens`. With `buckets`, it may be a
            dict by label. With neither `batch_size` nor `max_tokens`, a batch holds one item.
        max_tokens: A hard limit on the number of items in a batch times the largest size among them. Items that exceed
            it on their own are skipped.
        batch_multiple: Make the number of items in a batch a multiple of this, except in a short last batch or where
            `max_tokens` allows fewer.
        shuffle: True shuffles anew in every epoch. False keeps the given order (largest first with `max_tokens`),
            bucket by bucket. `"blocks"` shuffles blocks of neighboring items, and then the items of 16 blocks at a
            time.
        seed: The seed for the order.
        remainder: `"pad"` gives a batch of repeated items to the ranks that run out at the end of an epoch. `"fill"`
            also tops up a short batch with repeated items. `"drop"` drops the remainder.
        step_multiple: Make the number of steps in an epoch a multiple of this, by padding or dropping as `remainder`
            says.
        weights: One sampling weight per item. An epoch keeps its length, and samples each item in proportion to its
            weight.
        buckets: One label per item: a number, a string or a tuple. Each batch holds items of one bucket.
        ragged: If True, `max_tokens` limits the sum of the sizes in a batch, and items of any size share a batch.
        shape_group: Make each run of this many consecutive batches, counted over all ranks, share a length class or a
            bucket.
        block_size: With `shuffle="blocks"`, the number of items in a block. The default is 32. With `max_tokens` or
            `buckets`, it is one and a half batches if that is more.
        lanes: With `shuffle="blocks"`, the number of streams of blocks that the epoch interleaves. The default is 8.
            Use a multiple of the world size.

    Examples:
        >>> plan = avfeed.Plan([30, 100, 40, 90], max_tokens=200, shuffle=False)
        >>> [batch.tolist() for batch in plan.batches()]
        [[1, 3], [2, 0]]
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
        """The number of batches in an epoch, over all ranks.

        A rank's batch is filler once `step * world_size + rank` reaches this number.
        """
        return -(-self._order.length // self._batching.stride)

    @property
    def num_too_large(self) -> int:
        """The number of items that are skipped because they exceed `max_tokens` on their own."""
        return 0 if self._rows is None else self._count - len(self._rows)

    def num_steps(self, world_size: int = 1) -> int:
        """Return the number of batches that each rank gets in each epoch.

        Args:
            world_size: The number of data-parallel ranks.
        """
        return self._batching.steps_left(self._order.length, check_count("world_size", world_size))

    def batches(self, epoch: int = 0, rank: int = 0, world_size: int = 1) -> Iterator[NDArray[np.int64]]:
        """Iterate over one rank's batches for one epoch.

        Args:
            epoch: The epoch, counted from 0.
            rank: The data-parallel rank, from 0 to `world_size - 1`.
            world_size: The number of data-parallel ranks.

        Returns:
            An iterator of int64 arrays, each of which holds one batch's indices into `sizes`.
        """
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
