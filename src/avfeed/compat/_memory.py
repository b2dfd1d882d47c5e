"""Memory for the drop-ins' items and batches. Fresh pages cost more to fill than most decoding does."""

import math
import os
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avfeed._base.errors import require
from avfeed._loader.buffers import SMALL, Pool, PrivateMemory

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

_pool = Pool(PrivateMemory())


def _reset_pool() -> None:
    """A forked child would have to copy each of its parent's blocks, and may have inherited a held lock."""
    global _pool
    _pool = Pool(PrivateMemory())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_pool)


def empty_array(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array with undefined contents, whose memory is reused once nothing refers to it."""
    return _pool.empty(shape, dtype)


def empty_batch(shape: tuple[int, ...], dtype: DTypeLike) -> torch.Tensor:
    """A tensor for a collater to fill. In a DataLoader's worker it lies in shared memory, to be sent with no copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < SMALL or torch.utils.data.get_worker_info() is None:
        return torch.from_numpy(empty_array(shape, dtype))
    return torch.from_numpy(np.empty(0, dtype)).set_(torch.UntypedStorage._new_shared(size)).view(shape)


def padding_mask(lengths: list[int], width: int) -> torch.Tensor:
    """Return bool `[B, width]`, True from each row's length on."""
    mask = empty_batch((len(lengths), width), np.bool_)
    for row, length in zip(mask.numpy(), lengths, strict=True):
        row[:length], row[length:] = False, True
    return mask


def padded_rows(rows: list[NDArray[Any]], width: int, dtype: DTypeLike) -> torch.Tensor:
    """Stack 1-D arrays as `[B, width]`, with zeros on the right."""
    batch = empty_batch((len(rows), width), dtype)
    for out, row in zip(batch.numpy(), rows, strict=True):
        out[: len(row)], out[len(row) :] = row, 0
    return batch
