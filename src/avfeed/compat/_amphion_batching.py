"""Amphion's rules for forming, ordering and collating batches."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import require
from avfeed._plan.keys import derive, derive_each

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

Index = TypeVar("Index")


def batch_by_size(
    indices: Iterable[Index],
    num_tokens_fn: Callable[[Index], float],
    max_tokens: float | None = None,
    max_sentences: int | None = None,
    required_batch_size_multiple: int = 1,
) -> list[list[Index]]:
    """Split indices, in order, into batches that fit a token budget.

    Args:
        indices: The items to batch, usually sorted by length.
        num_tokens_fn: A function that returns an item's size.
        max_tokens: The limit on a batch's number of items times its largest size, or `None` for no limit.
        max_sentences: The limit on a batch's number of items, or `None` for no limit.
        required_batch_size_multiple: Batch sizes are rounded down to a multiple of this. Batches smaller than one
            multiple, and the last batch, are kept as they are.

    Returns:
        The indices of each batch.

    Raises:
        ValueError: A single item is larger than `max_tokens`.
    """
    multiple, budget = required_batch_size_multiple, math.inf if max_tokens is None else max_tokens
    if multiple < 1:
        raise ValueError(f"required_batch_size_multiple must be at least 1, got {multiple}")
    batches: list[list[Index]] = []
    batch: list[Index] = []
    sizes: list[float] = []
    largest: float = 0
    for index in indices:
        if (size := num_tokens_fn(index)) > budget:
            raise ValueError(f"item {index} has {size} tokens, which is more than max_tokens={max_tokens}")
        while batch and (len(batch) == max_sentences or (len(batch) + 1) * max(largest, size) > budget):
            num_emitted = len(batch) // multiple * multiple or len(batch)
            batches.append(batch[:num_emitted])
            batch, sizes = batch[num_emitted:], sizes[num_emitted:]
            largest = max(sizes, default=0)
        batch.append(index)
        sizes.append(size)
        largest = max(largest, size)
    return [*batches, batch] if batch else batches


class VariableSampler(torch.utils.data.BatchSampler):
    """A batch sampler that yields a precomputed list of batches.

    Args:
        sampler: The batches, as returned by `batch_by_size`.
        drop_last: Accepted for compatibility. It has no effect.
        use_random_sampler: Reshuffle the order of the batches in every epoch after the first.
        batches: Another name for `sampler`. Pass exactly one of the two.
        seed: The seed of the reshuffling. Use the same value on every rank.
    """

    def __init__(
        self,
        sampler: Sequence[list[int]] | None = None,
        drop_last: bool = False,
        use_random_sampler: bool = False,
        *,
        batches: Sequence[list[int]] | None = None,
        seed: int = 0,
    ) -> None:
        given = sampler if batches is None else batches
        if given is None or (sampler is not None and batches is not None):
            raise TypeError("give the list of batches once, as `sampler` or as `batches`")
        super().__init__(range(len(given)), 1, bool(drop_last))
        self.data_list = given
        self._seed = seed if use_random_sampler else None
        self._passes = 0
        self._skip = 0

    def __len__(self) -> int:
        return len(self.data_list)

    def __iter__(self) -> Iterator[list[int]]:
        # A generator, so that the iterator which a DataLoader makes and never uses does not count as a pass.
        order = np.arange(len(self))
        if self._seed is not None and self._passes:
            order = np.argsort(derive_each(derive(0, self._seed, self._passes), order), kind="stable")
        first = self._skip % max(len(order), 1)
        self._passes, self._skip = self._passes + 1, 0
        for position in order[first:].tolist():
            yield self.data_list[position]

    def set_epoch(self, epoch: int) -> None:
        """Set the number of the next epoch, as after resuming from a checkpoint.

        Args:
            epoch: The epoch, counted from 0.
        """
        self._passes = epoch

    def skip_steps(self, steps: int) -> None:
        """Skip batches at the start of the next epoch only.

        Args:
            steps: The number of batches to skip. It is taken modulo the epoch's length.
        """
        if not isinstance(steps, int) or steps < 0:
            raise ValueError(f"steps must be a non-negative int, got {steps!r}")
        self._skip = steps


class VALLECollator:
    """Pads the items of a `VALLEDataset` and stacks them into a dict of tensors.

    It adds `mask` for `target_len` and `phn_mask` for `phone_len`, each int64 `[B, longest, 1]`.

    Args:
        cfg: Amphion's configuration. It is stored as `self.cfg` and not otherwise used.
    """

    _MASKS: ClassVar[dict[str, str | None]] = {"target_len": "mask", "phone_len": "phn_mask", "audio_len": None}

    def __init__(self, cfg: Any) -> None:
        self.cfg = cfg

    def __call__(self, batch: Sequence[Mapping[str, Any]]) -> dict[str, torch.Tensor]:
        arrays: dict[str, NDArray[Any]] = {}
        for key in batch[0]:
            values = [item[key] for item in batch]
            if key not in self._MASKS:
                arrays[key] = _padded(values)
                continue
            arrays[key] = lengths = np.array(values, np.int64)
            if mask := self._MASKS[key]:
                arrays[mask] = (np.arange(max(values)) < lengths[:, None]).astype(np.int64)[..., None]
        return {key: torch.from_numpy(array) for key, array in arrays.items()}


class VALLETestCollator(VALLECollator):
    """Collates the items of a `VALLETestDataset` as `VALLECollator` does, and adds `pmt_phone_len_mask`.

    Args:
        cfg: Amphion's configuration. It is stored as `self.cfg` and not otherwise used.
    """

    _MASKS: ClassVar[dict[str, str | None]] = {**VALLECollator._MASKS, "pmt_phone_len": "pmt_phone_len_mask"}


def _padded(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    first = arrays[0]
    if any(array.shape[1:] != first.shape[1:] for array in arrays):
        raise ValueError(f"only the first axis is padded, got shapes {[array.shape for array in arrays]}")
    out = np.zeros((len(arrays), max(map(len, arrays)), *first.shape[1:]), first.dtype)
    for row, array in zip(out, arrays, strict=True):
        row[: len(array)] = array
    return out
