"""Arrays in `.npy` and `.safetensors` files, told apart by their first bytes. Nothing is ever unpickled.

A safetensors file is a little-endian u64 length, a JSON header of that length, and then the values in C order. The
header maps each tensor's name to its `dtype`, `shape` and `data_offsets`, and may have a `__metadata__` entry.

A row is one step along the first axis. An array with no axes has one row.
"""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._media import npy
from avfeed._media.limits import check_decoded_size
from avfeed._storage import Blob, is_remote, open_blob, prefetch

ARRAY_SUFFIXES = (".npy", ".safetensors")

_HEAD_BYTES = 4096
_MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit
_MAX_AXES = 32  # NumPy 1's limit
_SAFETENSORS_TYPES = {
    "BOOL": "?",
    "BF16": "<u2",
    "C64": "<c8",
    **{f"U{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"I{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}


@dataclass(frozen=True)
class _Layout:
    shape: tuple[int, ...]  # with at least one axis
    stored: np.dtype[Any]
    start: int  # where the values begin
    fortran: bool = False  # if so, a row's values are spread over the whole file
    bfloat16: bool = False  # stored as uint16

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32) if self.bfloat16 else self.stored.newbyteorder("=")

    def stored_rows(self, first: int, count: int) -> range:
        """The rows whose bytes must be read to get these."""
        return range(self.shape[0]) if self.fortran else range(self.shape[0])[first : first + count]

    def byte_range(self, rows: range) -> tuple[int, int]:
        row_bytes = math.prod(self.shape[1:]) * self.stored.itemsize
        return self.start + rows.start * row_bytes, len(rows) * row_bytes


def probe_array(address: str) -> dict[str, Any]:
    """The catalog's columns for an array: its number of rows, and a row's type, such as "float32[80]"."""
    with open_blob(address) as blob:
        layout = _read_layout(blob)
    axes = ",".join(map(str, layout.shape[1:]))
    return {"num_frames": layout.shape[0], "array_type": f"{layout.dtype.name}[{axes}]"}


def parse_array_type(text: str) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """The dtype and the shape of one row, from an `array_type`."""
    match = re.fullmatch(r"(bool|(?:u?int|float|complex)\d+)\[((?:\d+(?:,\d+)*)?)\]", text)
    if match is None:
        raise ValueError(f"expected an array type such as 'float32[80]', got {text!r}")
    return np.dtype(match[1]), tuple(int(size) for size in match[2].split(",") if size)


def read_rows(address: str, first: int, count: int) -> NDArray[Any]:
    """Read `count` rows from row `first`, or fewer if the array ends, as a new C-contiguous, native-endian array."""
    _check_rows(first, count)
    with open_blob(address) as blob:
        layout = _read_layout(blob)
        rows = layout.stored_rows(first, count)
        offset, length = layout.byte_range(rows)
        check_decoded_size(address, length)
        data = np.empty(length, np.uint8)
        blob.read_into(offset, data)
    values = data.view(layout.stored)
    if layout.fortran:
        return values.reshape(layout.shape, order="F")[first : first + count].astype(layout.dtype, order="C")
    values = values.reshape(len(rows), *layout.shape[1:])
    if layout.bfloat16:  # These are the upper 16 bits of a float32.
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(layout.dtype, copy=False)


def prefetch_rows(address: str, first: int, count: int) -> None:
    """Prefetch the bytes that `read_rows` needs, if they are remote."""
    _check_rows(first, count)
    if is_remote(address):
        with open_blob(address) as blob:
            layout = _read_layout(blob)
        offset, length = layout.byte_range(layout.stored_rows(first, count))
        if length:
            prefetch(address, offset, length)


def _check_rows(first: int, count: int) -> None:
    if first < 0 or count < 0:
        raise ValueError(f"the first row and the count must not be negative, got {first} and {count}")


def _read_layout(blob: Blob) -> _Layout:
    head = blob.read(0, min(blob.size, _HEAD_BYTES))
    if head.startswith(npy.MAGIC):
        header = _read_header(blob, head, npy.header_size(head))
        shape, fortran, dtype, start = npy.checked_header(blob.address, header, blob.size)
        layout = _Layout(shape or (1,), dtype, start, fortran=fortran and len(shape) > 1)
    elif head[8:9] == b"{":
        layout = _safetensors_layout(blob, _read_header(blob, head, 8 + int.from_bytes(head[:8], "little")))
    else:
        raise MediaError(blob.address, "not a .npy or .safetensors file" if head else "the file is empty")
    # The file's size does not bound the shape of an empty array.
    if len(layout.shape) > _MAX_AXES or math.prod(filter(None, layout.shape)) >= 1 << 56:
        raise MediaError(blob.address, f"its header is damaged: it states a shape of {str(layout.shape)[:100]}")
    return layout


def _read_header(blob: Blob, head: bytes, size: int) -> bytes:
    if size > min(blob.size, _MAX_HEADER_BYTES):
        raise MediaError(blob.address, f"cut off or damaged: its header claims {size} of its {blob.size} bytes")
    return head[:size] if size <= len(head) else blob.read(0, size)


def _safetensors_layout(blob: Blob, header: bytes) -> _Layout:
    address = blob.address
    try:
        tensors = json.loads(header[8:])
        tensors.pop("__metadata__", None)
        if len(tensors) != 1:
            names = f" ({', '.join(map(repr, list(tensors)[:5]))[:200]})" if tensors else ""
            raise MediaError(address, f"it holds {len(tensors)} tensors{names}; save one tensor in each file")
        (tensor,) = tensors.values()
        type_name, shape = str(tensor["dtype"]), tuple(tensor["shape"])
        begin, end = tensor["data_offsets"]
        if not all(type(number) is int and number >= 0 for number in (*shape, begin, end)):
            raise ValueError("a size or an offset is not a whole number")
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise MediaError(address, f"its safetensors header is damaged ({str(error)[:100]})") from None
    if type_name not in _SAFETENSORS_TYPES:
        raise MediaError(address, f"NumPy has no type for {type_name[:20]}; save the tensor as float16 or bfloat16")
    stored = np.dtype(_SAFETENSORS_TYPES[type_name])
    if end - begin != math.prod(shape) * stored.itemsize:
        raise MediaError(address, "its safetensors header is damaged (the offsets do not fit the shape)")
    needed = len(header) + end
    if blob.size < needed:
        raise MediaError(address, f"cut off: an array of shape {shape} needs {needed} bytes, and there are {blob.size}")
    return _Layout(shape or (1,), stored, len(header) + begin, bfloat16=type_name == "BF16")
