"""Helpers for Arrow columns: merging chunks, reading single cells fast, and hashing."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import from_strings, text_buffers, to_numbers
from avfeed._base.parallel import map_chunks

_MAX_STRING_BYTES = 2**31 - 1
_PIECE = 4 << 20


def is_text(array: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(array.type) or pa.types.is_large_string(array.type))


def is_number(array: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pa.types.is_integer(array.type) or pa.types.is_floating(array.type))


def is_list(array: pa.Array | None) -> bool:
    checks = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return array is not None and any(check(array.type) for check in checks)


def flat(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column as one array, copied only if it is in pieces."""
    if isinstance(column, pa.Array):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    if column.type == pa.string() and column.nbytes > _MAX_STRING_BYTES:
        column = column.cast(pa.large_string())
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)


def one_chunk(table: pa.Table) -> pa.Table:
    return pa.Table.from_arrays([flat(column) for column in table.columns], table.column_names)


def with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    """Replace a column where it stands, or add it at the end."""
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, values)
    return table.append_column(name, values)


def prefixed(prefix: str, array: pa.Array) -> pa.Array:
    """Put `prefix` before each string."""
    if not prefix:
        return array
    if array.nbytes + len(array) * len(prefix.encode()) > _MAX_STRING_BYTES:
        array = array.cast(pa.large_string())
    before, between = from_strings([prefix, ""]).cast(array.type)
    return pc.binary_join_element_wise(before, array, between)


def cell_reader(array: pa.Array, prefix: str = "") -> Callable[[int], Any]:
    """A function from a row number to that cell's Python value. `array[row].as_py()` costs several times more."""
    read: Callable[[int], Any]
    if is_text(array):
        offsets, data = text_buffers(array)
        bounds = offsets.data

        def read(row: int) -> str:
            return prefix + str(data[bounds[row] : bounds[row + 1]], "utf-8")

    elif is_number(array):
        read = to_numbers(array).item
    else:
        return lambda row: array[row].as_py()
    if not array.null_count:
        return read
    valid, shift = memoryview(array.buffers()[0]).cast("B"), array.offset
    return lambda row: read(row) if valid[(row + shift) >> 3] >> ((row + shift) & 7) & 1 else None


def digest(column: pa.Array | pa.ChunkedArray) -> str:
    """A digest of the values of a column of text or numbers, whatever its offsets' width or its chunks.

    Saved states and packs hold such digests, so the method is part of their formats.
    """
    array = flat(column)
    if not is_text(array):
        return _hashed(to_numbers(array.fill_null(-1) if array.null_count else array).view(np.uint8).data).hexdigest()
    offsets, data = text_buffers(array.fill_null("") if array.null_count else array)
    result = _hashed(data[int(offsets[0]) : int(offsets[-1])])
    result.update(np.subtract(offsets[1:], offsets[:-1], dtype=np.uint8, casting="unsafe").data)
    return result.hexdigest()


def _hashed(data: memoryview) -> "hashlib._Hash":
    """SHA-256 of the bytes. Large data is hashed in pieces on all cores, and the result is the hash of their hashes."""
    if len(data) <= _PIECE:
        return hashlib.sha256(data)
    starts = range(0, len(data), _PIECE)
    return hashlib.sha256(b"".join(map_chunks(lambda at: hashlib.sha256(data[at : at + _PIECE]).digest(), starts)))
