"""`Plan`, the public interface to batch planning."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avfeed._base.arguments import check_count
from avfeed._plan.batching import Batching, check_rank
from avfeed._plan.orders import BucketOrder

Remainder = Literal["pad", "drop", "fill"]


def check_sizes(sizes: ArrayLike) -> NDArray[np.integer]:
    """Return sizes as a 1-D integer array, without a copy where they already are one."""
    array: NDArray[Any] = np.asarray(sizes)
    if array.ndim != 1 or (len(array) and array.dtype.kind not in "iu"):
        raise ValueError(f"sizes must be one integer per item, got {array.dtype} of shape {array.shape}")
    if not len(array):
        return array.astype(np.int64)
    if array.min() < 0:
        raise ValueError(f"sizes must not be negative, got {array.min()} for item {array.argmin()}")
    return array


class Plan:
    """Which items go in which batch, on which rank: a pure function of the arguments and the epoch.

    Args:
        sizes: each item's size, in the unit of `max_tokens`.
        batch_size: items per batch; under `max_tokens`, a cap on them. With neither, a batch is one item.
        max_tokens: a hard bound on a batch's item count times its largest size. Larger items are left out.
        batch_multiple: item counts are multiples of this, except in one short batch or if the budget is too small.
        shuffle: without it, items come in their own order, or largest first under `max_tokens`.
        seed: selects the order.
        remainder: "pad" gives ranks that run out a batch of repeats, "fill" also tops a short batch up with
            repeats, and "drop" drops the tail.
        step_multiple: an epoch has a multiple of this many steps, by padding or dropping as `remainder` says.
    """

    def __init__(
        self,
        sizes: ArrayLike,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        batch_multiple: int = 1,
        shuffle: bool = True,
        seed: int = 0,
        remainder: Remainder = "pad",
        *,
        step_multiple: int = 1,
    ) -> None:
        checked = check_sizes(sizes)
        self._batching = Batching(batch_size, max_tokens, batch_multiple, shuffle, seed, remainder, step_multiple)
        self._count = len(checked)
        self._order = self._batching.order(self._count, checked, self._batching.seed)

    @property
    def num_batches(self) -> int:
        """Batches in the global sequence. A rank's step is padding once `step * world_size + rank` reaches this."""
        return -(-self._order.length // self._batching.stride)

    @property
    def num_too_large(self) -> int:
        """Items left out because they exceed `max_tokens` on their own."""
        return self._order.too_large if isinstance(self._order, BucketOrder) else 0

    def num_steps(self, world_size: int = 1) -> int:
        """Batches that each rank gets in each epoch."""
        return self._batching.steps_left(self._order.length, check_count("world_size", world_size))

    def batches(self, epoch: int = 0, rank: int = 0, world_size: int = 1) -> Iterator[NDArray[np.int64]]:
        """One rank's batches for an epoch, as indices into `sizes`."""
        rank, world_size = check_rank(rank, world_size)
        epoch = check_count("epoch", epoch, 0)
        chunks = self._batching.deal(self._order, epoch, 0, self.num_steps(world_size), rank, world_size)
        return (chunk.items[start:stop] for chunk in chunks for start, stop in pairwise(chunk.bounds))

    def __repr__(self) -> str:
        batching = self._batching
        limit = f"{batching.stride:,} items" if batching.max_tokens is None else f"{batching.max_tokens:,} tokens"
        left_out = f", {self.num_too_large:,} too large" if self.num_too_large else ""
        return f"Plan({self._count:,} items{left_out}, {self.num_batches:,} batches of up to {limit})"
