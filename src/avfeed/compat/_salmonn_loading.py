"""SALMONN's loaders: an endless one for training, and a plain one for evaluation."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from typing_extensions import Self

from avfeed._base.errors import StateError, require
from avfeed._plan.keys import derive
from avfeed.compat._random import fresh_key

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

_END = object()


def rank_and_world_size() -> tuple[int, int]:
    """The rank and world size of torch's process group, or (0, 1) without one."""
    group = torch.distributed
    return (group.get_rank(), group.get_world_size()) if group.is_available() and group.is_initialized() else (0, 1)


def get_dataloader(
    dataset: Any, config: Any, is_train: bool = True, use_distributed: bool = True, *, seed: int | None = None
) -> Any:
    """Build the loader for training or for evaluation.

    If the training set is too small for one batch, the first `next()` raises a `ValueError`. This function does not,
    because SALMONN's runner builds the training loader even when it only evaluates.

    Args:
        dataset: A dataset with a `collater` method, such as `SALMONNDataset`.
        config: An object with the attributes `batch_size_train`, `batch_size_eval` and `num_workers`.
        is_train: Whether the loader is for training.
        use_distributed: Divide the items among the ranks of torch's process group.
        seed: The seed of the training order, which must be the same on every rank. With `None`, the order is
            SALMONN's: the same in every run with `use_distributed`, and otherwise drawn from torch's global generator.

    Returns:
        For training, an endless, shuffled `IterLoader`. For evaluation, a `DataLoader` that yields each item once.
    """
    rank, world_size = rank_and_world_size() if use_distributed else (0, 1)
    count = len(dataset)
    sampler: Any
    if is_train:
        sampler = _Shuffled(count, rank, world_size, None if seed is None else int(seed), use_distributed)
    else:  # A rank that would get nothing repeats an item, since the runner divides by the loader's length.
        sampler = [rank % count] if 0 < count <= rank else range(rank, count, world_size)
    loader = torch.utils.data.DataLoader(
        dataset,
        config.batch_size_train if is_train else config.batch_size_eval,
        sampler=sampler,
        num_workers=config.num_workers,
        collate_fn=dataset.collater,
        pin_memory=getattr(torch, "accelerator", torch.cuda).is_available(),
        drop_last=is_train,
    )
    return IterLoader(loader, use_distributed) if is_train else loader


def _too_few(loader: Any, world_size: int) -> ValueError:
    items = f"{len(loader.dataset)} items" if hasattr(loader.dataset, "__len__") else "the items"
    return ValueError(
        f"{items} give no batch at batch size {loader.batch_size} and world size {world_size}; "
        "lower the batch size, or add data"
    )


@dataclass
class _Shuffled:
    """One rank's share of a pass, sharded as by torch's DistributedSampler, after `skipped` items."""

    count: int
    rank: int
    world_size: int
    seed: int | None
    distributed: bool
    epoch: int = 0
    skipped: int = 0

    def __len__(self) -> int:
        return -(-self.count // self.world_size)

    def __iter__(self) -> Iterator[int]:
        seed = self.resolve_seed()
        generator = torch.Generator().manual_seed(self.epoch if seed is None else derive(0, seed, self.epoch))
        order = np.resize(torch.randperm(self.count, generator=generator).numpy(), len(self) * self.world_size)
        own: list[int] = order[self.rank :: self.world_size][self.skipped :].tolist()
        return iter(own)

    def resolve_seed(self) -> int | None:
        if self.seed is None and not self.distributed:
            self.seed = fresh_key() >> 11  # JSON readers keep 53 bits.
        return self.seed


class IterLoader:
    """Yields a `DataLoader`'s batches endlessly, epoch after epoch, and can resume from a checkpoint.

    Args:
        dataloader: The `DataLoader` to repeat.
        use_distributed: Call the sampler's `set_epoch`, if it has one, before each epoch after the first.
    """

    def __init__(self, dataloader: Any, use_distributed: bool = False) -> None:
        self._loader: torch.utils.data.DataLoader[Any] = dataloader
        self._use_distributed = use_distributed
        sampler = getattr(dataloader, "sampler", None)
        self._order = sampler if isinstance(sampler, _Shuffled) else None
        self._epoch = self._taken = 0
        self._at_first_pass = True
        self._batches: Iterator[Any] | None = None

    @property
    def epoch(self) -> int:
        """The epoch of the latest batch, counted from 0."""
        return self._epoch

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while True:
            if self._batches is None:
                self._batches = self._open_pass()
            try:
                batch = next(self._batches, _END)
            except Exception:
                self._taken += 1  # A DataLoader goes on with the batch after one that failed.
                raise
            if batch is not _END:
                self._taken += 1
                return batch
            self._batches = None
            if not self._taken:
                raise _too_few(self._loader, rank_and_world_size()[1] if self._use_distributed else 1)
            self._epoch, self._taken, self._at_first_pass = self._epoch + 1, 0, False

    def _open_pass(self) -> Iterator[Any]:
        if self._order is not None:
            self._order.epoch, self._order.skipped = self._epoch, self._taken * (self._loader.batch_size or 1)
            return iter(self._loader)
        sampler: Any = getattr(self._loader, "sampler", None)
        if self._use_distributed and not self._at_first_pass and hasattr(sampler, "set_epoch"):
            sampler.set_epoch(self._epoch)
        batches = iter(self._loader)
        next(islice(batches, self._taken, self._taken), None)  # A user's own sampler can only be skipped by reading.
        return batches

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_batches": None}

    def _fingerprint(self) -> dict[str, int | None]:
        """What must stay the same for a position to keep its meaning."""
        if self._order is None:
            return {}
        return {"items": self._order.count, "batch_size": self._loader.batch_size, "world_size": self._order.world_size}

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the batches yielded so far. It is the same on every rank."""
        seed = None if self._order is None else self._order.resolve_seed()
        return {"epoch": self._epoch, "batches": self._taken, "seed": seed, **self._fingerprint()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a saved position, with the saved seed.

        Args:
            state: A dict from `state_dict`.

        Raises:
            StateError: The number of items, the batch size or the world size has changed.
        """
        if missing := {"epoch", "batches", "seed"} - set(state):
            raise StateError(f"this is not the state of an IterLoader: it lacks {', '.join(sorted(missing))}")
        for name, value in self._fingerprint().items():
            if state.get(name) != value:
                raise StateError(f"the state was saved with {name}={state.get(name)}, but this loader has {value}")
        self._epoch, self._taken = int(state["epoch"]), int(state["batches"])
        self._batches, self._at_first_pass = None, False
        if self._order is not None:
            self._order.seed = state["seed"]
