"""Conversions between Arrow arrays and NumPy or Python values, through their buffers.

Arrow's own `array`, `scalar` and `to_numpy` import pandas wherever it is installed, which costs each rank about a
quarter of a second and 45 MB. Scanning a folder or a tsv, and reopening any catalog, use these instead.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def from_numbers(values: NDArray[Any]) -> pa.Array:
    """Integers or floats as an Arrow array, sharing their memory if it is contiguous."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def from_strings(values: Iterable[str]) -> pa.Array:
    encoded = [value.encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


def from_values(values: Sequence[Any]) -> pa.Array:
    """Strings, or numbers, or booleans, any of which may be None."""
    present = [value for value in values if value is not None]
    if not present:
        return pa.nulls(len(values))
    if isinstance(present[0], str):
        dense = from_strings(present).cast(pa.string())
    else:
        numbers = np.array(present)
        dense = (
            from_numbers(numbers.view(np.uint8)).cast(pa.bool_()) if numbers.dtype == bool else from_numbers(numbers)
        )
    valid = np.array([value is not None for value in values])
    places = np.where(valid, np.cumsum(valid) - 1, len(present))
    return pa.concat_arrays([dense, pa.nulls(1, dense.type)]).take(from_numbers(places))


def to_numbers(array: pa.Array) -> NDArray[Any]:
    """The values of an array of numbers (not copied) or booleans. Where it is null they are arbitrary."""
    if array.type == pa.bool_():
        return _bits(array, 1)
    if not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
        raise TypeError(f"expected a column of numbers, got one of {array.type}")
    letter = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    dtype = np.dtype(f"{letter}{array.type.byte_width}")
    if not len(array):
        return np.zeros(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def to_floats(array: pa.Array) -> NDArray[np.float64]:
    """The values of an array of numbers, with NaN for nulls."""
    return np.where(is_valid(array), to_numbers(array), np.nan)


def text_buffers(array: pa.Array) -> tuple[NDArray[np.integer], memoryview]:
    """The n + 1 offsets of a text array, and the bytes that they point into."""
    _, offsets, data = array.buffers()
    if not len(array):
        return np.zeros(1, np.int64), memoryview(b"")
    dtype: type[np.integer] = np.int64 if pa.types.is_large_string(array.type) else np.int32
    bounds = np.frombuffer(offsets, dtype, array.offset + len(array) + 1)[array.offset :]
    return bounds, memoryview(data or b"").cast("B")


def text_array(offsets: NDArray[np.integer], text: pa.Buffer) -> pa.Array:
    """The reverse of `text_buffers`."""
    kind = pa.string() if offsets.itemsize == 4 else pa.large_string()
    return pa.Array.from_buffers(kind, len(offsets) - 1, [None, pa.py_buffer(offsets), text])


def is_valid(array: pa.Array) -> NDArray[np.bool_]:
    """Which values are not null."""
    if array.null_count in (0, len(array)):
        return (np.zeros if array.null_count else np.ones)(len(array), bool)
    return _bits(array, 0)


def _bits(array: pa.Array, buffer: int) -> NDArray[np.bool_]:
    packed = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)
    return np.unpackbits(packed, count=array.offset + len(array), bitorder="little")[array.offset :].view(bool)
