"""How a sequence is cut into batches and dealt to ranks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._base.arguments import check_count
from avfeed._plan.orders import BucketOrder, Ints, ItemOrder, Order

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
    repeats: Ints  # 0 for the item's first use in the epoch, above 0 where it is repeated as padding
    sources: Ints | None


@dataclass(frozen=True)
class Batching:
    """The options that shape a plan; `Plan` describes them."""

    batch_size: int | None
    max_tokens: int | None
    batch_multiple: int
    shuffle: bool
    seed: int
    remainder: str
    step_multiple: int

    def __post_init__(self) -> None:
        for name in ("batch_size", "max_tokens", "batch_multiple", "step_multiple", "seed"):
            if getattr(self, name) is not None or name not in ("batch_size", "max_tokens"):
                value = check_count(name, getattr(self, name), None if name == "seed" else 1)
                object.__setattr__(self, name, value)
        if isinstance(self.shuffle, str):  # a configuration's "false" would shuffle
            raise TypeError(f"shuffle must be True or False, got {self.shuffle!r}")
        if self.remainder not in ("pad", "drop", "fill"):
            raise ValueError(f'remainder must be "pad", "drop" or "fill", got {self.remainder!r}')
        if self.max_tokens is None and self.stride % self.batch_multiple:
            raise ValueError(f"batch_size {self.stride} does not divide by batch_multiple {self.batch_multiple}")
        if self.max_tokens is not None and self.remainder == "fill":
            raise ValueError('remainder="fill" tops batches up to batch_size, so it cannot go with max_tokens')

    @property
    def stride(self) -> int:
        """How many positions of the sequence one batch covers: `batch_size`, or 1 under a token budget."""
        return 1 if self.max_tokens is not None else self.batch_size or 1

    def order(self, count: int, sizes: NDArray[np.integer] | None, seed: int) -> ItemOrder | BucketOrder:
        """The sequence for `count` items of these sizes."""
        if self.max_tokens is None:
            return ItemOrder(count, self.shuffle, seed)
        if sizes is None:
            raise ValueError("max_tokens needs items that have sizes; these are all alike, so use batch_size")
        return BucketOrder(sizes, self.max_tokens, self.batch_size, self.batch_multiple, self.shuffle, seed)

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
        size = max(_CHUNK_ITEMS // 64 // stride, 1)  # steps per chunk
        while done < steps:
            starts = cursor + (np.arange(done, min(done + size, steps)) * world_size + rank) * stride
            positions = starts[:, None] + np.arange(stride)
            # The last, partial batch stays short; batches wholly past the end wrap around as padding.
            kept = (positions < order.length) | (starts[:, None] >= order.length) | (self.remainder == "fill")
            repeats, places = np.divmod(positions[kept], order.length)
            items, counts, epochs, sources = order.at(np.full(len(places), epoch), places)
            bounds = [0, *counts.cumsum()[kept.sum(axis=1).cumsum() - 1].tolist()]
            sources = None if sources is None else sources.repeat(counts)
            yield RankBatches(bounds, items, epochs.repeat(counts), repeats.repeat(counts), sources)
            done += len(starts)
            size = max(_CHUNK_ITEMS * len(starts) // len(items), 1)
