"""Allocates the drop-ins' batches. Page faults on fresh memory can cost more than the decoding."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avfeed._base.buffers import SMALL, empty_array
from avfeed._base.errors import require

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")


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
