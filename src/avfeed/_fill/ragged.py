"""The rows of a ragged output: a list of unpadded arrays that lie end to end in one block of memory."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from numpy.typing import DTypeLike, NDArray

from avfeed._fill.protocol import Allocate


def is_ragged(value: Any) -> bool:
    """Whether a value of a batch is a list of arrays or tensors, one for each row."""
    return isinstance(value, list) and bool(value) and all(getattr(row, "ndim", 0) for row in value)


def empty_rows(allocate: Allocate, shapes: Sequence[tuple[int, ...]], dtype: DTypeLike) -> list[NDArray[Any]]:
    """Contiguous arrays of these shapes, with undefined contents."""
    bounds = [0, *accumulate(map(math.prod, shapes))]
    block = allocate((bounds[-1],), dtype)
    return [block[start:stop].reshape(shape) for shape, (start, stop) in zip(shapes, pairwise(bounds), strict=True)]


def copied_rows(allocate: Allocate, arrays: Sequence[NDArray[Any]], dtype: DTypeLike) -> list[NDArray[Any]]:
    """Contiguous copies of these arrays."""
    rows = empty_rows(allocate, [array.shape for array in arrays], dtype)
    for row, array in zip(rows, arrays, strict=True):
        row[...] = array
    return rows
