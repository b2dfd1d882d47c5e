"""The rows of a ragged output: a list of unpadded arrays that lie end to end in one block of memory."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike, NDArray

from avfeed._ops.rows import Allocate, copy_rows, empty_rows


def is_ragged(value: Any) -> bool:
    """Whether a value of a batch is a list of arrays or tensors, one for each row."""
    return isinstance(value, list) and bool(value) and all(getattr(row, "ndim", 0) for row in value)


def copied_rows(allocate: Allocate, arrays: Sequence[NDArray[Any]], dtype: DTypeLike) -> list[NDArray[Any]]:
    """Contiguous copies of these arrays."""
    rows = empty_rows(allocate, [array.shape for array in arrays], dtype)
    copy_rows(arrays, rows)
    return rows
