"""Allocates and copies rows of different lengths. A copy releases the GIL once for all rows."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avfeed._ops import native

Allocate = Callable[[tuple[int, ...], DTypeLike], NDArray[Any]]


def empty_rows(allocate: Allocate, shapes: Sequence[tuple[int, ...]], dtype: DTypeLike) -> list[NDArray[Any]]:
    """Contiguous arrays of these shapes, with undefined contents."""
    bounds = [0, *accumulate(map(math.prod, shapes))]
    block = allocate((bounds[-1],), dtype)
    return [block[start:stop].reshape(shape) for shape, (start, stop) in zip(shapes, pairwise(bounds), strict=True)]


def copy_rows(rows: Sequence[NDArray[Any]], outs: Sequence[NDArray[Any]], padding: float = 0.0) -> None:
    """Copy each row to the start of its contiguous `out`, which may be longer on the first axis, and pad the rest."""
    is_plain = all(array.dtype == np.float32 and array.flags.c_contiguous for array in (*rows, *outs[:1]))
    if native.lib is not None and is_plain:
        native.lib.copy_padded([row.reshape(-1) for row in rows], [out.reshape(-1) for out in outs], padding)
        return
    for row, out in zip(rows, outs, strict=True):
        out[: len(row)] = row
        out[len(row) :] = padding
