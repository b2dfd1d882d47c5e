"""Arrays stored as `.npy` files, such as codec tokens. Nothing is ever unpickled."""

import functools
import io
import math
import tokenize
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._ops.npy_header import parse_header
from avfeed._storage import open_blob, read_bytes

MAGIC = b"\x93NUMPY"


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]
    start: int  # where the values begin


def header_size(head: bytes) -> int:
    """The size of the whole header, from the file's first 12 bytes."""
    if head[6:7] == b"\x01":
        return 10 + int.from_bytes(head[8:10], "little")
    return 12 + int.from_bytes(head[8:12], "little")


def checked_header(address: str, head: bytes, size: int) -> ArrayHeader:
    """Parse the header at the start of a file of `size` bytes."""
    try:
        shape, _, dtype, start = header = _parse(head[: header_size(head)])
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise MediaError(address, f"not a .npy file of numbers ({str(error)[:100]})") from None
    if size < (needed := start + math.prod(shape) * dtype.itemsize):
        raise MediaError(address, f"cut off: an array of shape {shape} needs {needed} bytes, and there are {size}")
    return header


@functools.lru_cache(maxsize=4096)  # A corpus has few distinct headers.
def _parse(header: bytes) -> ArrayHeader:
    shape, fortran, dtype = parse_header(header)
    if dtype.kind not in "biufc" or min(shape, default=0) < 0:
        raise ValueError(f"it holds {dtype} of shape {shape}")
    return ArrayHeader(shape, fortran, dtype, len(header))


def read_array(address: str) -> NDArray[Any]:
    """The array as stored, as a read-only view of the file's bytes."""
    data = read_bytes(address)
    shape, fortran, dtype, start = checked_header(address, data, len(data))
    return np.ndarray(shape, dtype, data, start, order="F" if fortran else "C")


def array_bytes(array: NDArray[Any]) -> bytes:
    """The `.npy` file of an array, in C order."""
    file = io.BytesIO()
    np.save(file, np.ascontiguousarray(array), allow_pickle=False)
    return file.getvalue()


def codes_shape(address: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, ...]:
    """Check that an array is codec tokens, and return its `(frames, codebooks)`."""
    if len(shape) != 2 or dtype.kind not in "iu" or not 0 < min(shape) <= max(shape) < 1 << 31:
        raise MediaError(address, f"expected integer tokens of shape [frames, codebooks], got {dtype} {list(shape)}")
    return shape


def probe_codes(address: str) -> tuple[int, ...]:
    """The `(frames, codebooks)` of a file of codec tokens, from its header."""
    with open_blob(address) as blob:
        header = checked_header(address, blob.read(0, min(blob.size, 4096)), blob.size)
    return codes_shape(address, header.shape, header.dtype)


def read_codes(address: str, expected: tuple[int, int]) -> NDArray[np.integer]:
    """Codec tokens `[frames, codebooks]`, which must still have the shape that the catalog states."""
    codes = read_array(address)
    if codes_shape(address, codes.shape, codes.dtype) != expected:
        raise MediaError(
            address, f"changed since it was scanned: its shape was {list(expected)} and is {list(codes.shape)}"
        )
    return codes
