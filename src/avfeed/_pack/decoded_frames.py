"""Frame folders and images in the decoded form.

A row's first part is a `.npy` file of uint8 [frames, channels, height, width]. The columns `channels`, `height` and
`width` give the shape of a frame, so no header is read. With the part `held` (see `frames.py`), only those frames are
stored.
"""

import io
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avfeed._base.errors import MediaError
from avfeed._catalog.table import Table
from avfeed._media.image.files import with_channels
from avfeed._media.video.image_sequence import distinct_numbers
from avfeed._media.video.reader import WHOLE, Frame, in_pixels
from avfeed._ops.pixels import Levels, Mask, rgb_to_planes
from avfeed._ops.resize import Box, resize_bicubic
from avfeed._pack.format import Pack
from avfeed._pack.frames import PackedImageSequence, adjacent_runs, held_frames
from avfeed._storage import prefetch

_HEADER_BYTES = 128  # of a .npy file of any such shape


def new_array(shape: tuple[int, ...]) -> tuple[bytearray, Levels]:
    """The bytes of a part, and a view through which to fill its frames."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
    assert header.tell() == _HEADER_BYTES
    data = bytearray(_HEADER_BYTES + math.prod(shape))
    data[:_HEADER_BYTES] = header.getvalue()
    return data, np.ndarray(shape, np.uint8, data, _HEADER_BYTES)


class RawFiles:
    """The frames of one row, each as the bytes of its planes."""

    def __init__(self, pack: Pack, table: Table, row: int) -> None:
        if cause := table.reader("error")(row):
            raise MediaError(table.reader("source_path")(row), f"it was left out of the pack: {cause}")
        self._pack, self._table, self._row = pack, table, row
        self._part, self._address = "image" if table.kind == "image" else "frames", table.reader("path")(row)
        self.shape = tuple(table.reader(name)(row) for name in ("channels", "height", "width"))
        self._size = math.prod(self.shape)
        self.held = held_frames(pack, table, row)
        self._count = 1 if table.kind == "image" else int(table.reader("num_frames")(row))

    def __len__(self) -> int:
        return self._count

    def read(self, indices: Sequence[int]) -> Iterator[tuple[Any, str]]:
        for run in self.read_runs(indices):
            for planes in run:
                yield planes.reshape(-1).data, self._address

    def read_runs(self, indices: Sequence[int]) -> Iterator[Levels]:
        """[T, C, H, W] for each run of these frames that lie next to each other."""
        size = self._size
        for first, count in self._runs(indices):
            data = self._pack.read(self._table, self._row, self._part, _HEADER_BYTES + first * size, count * size)
            yield np.ndarray((count, *self.shape), np.uint8, data)

    def read_run_into(self, indices: Sequence[int], out: NDArray[Any]) -> None:
        """Read frames that lie next to each other straight into a contiguous uint8 [T, C, H, W]."""
        [(first, _)] = self._runs(indices)
        self._pack.read_into(self._table, self._row, self._part, _HEADER_BYTES + first * self._size, out.data)

    def prefetch(self, indices: Sequence[int]) -> None:
        for first, count in self._runs(indices):
            prefetch(self._address, _HEADER_BYTES + first * self._size, count * self._size)

    def _runs(self, indices: Sequence[int]) -> Iterator[tuple[int, int]]:
        return adjacent_runs(indices if self.held is None else self.held.positions(indices))


class DecodedStills(PackedImageSequence):
    """A row of raw frames."""

    files: RawFiles

    def decode(self, indices: ArrayLike, channels: int = 3) -> Iterator[tuple[int, Any]]:
        numbers = distinct_numbers(indices)
        for number, (data, address) in zip(numbers, self.files.read(numbers), strict=True):
            planes = np.ndarray(self.files.shape, np.uint8, data)
            yield number, _Planes(planes if len(planes) == channels else with_channels(planes, channels), address)

    def decode_to_shrink(self, indices: ArrayLike, channels: int = 3) -> Iterator[tuple[int, Any]]:
        return self.decode(indices, channels)

    def holds_raw(self, shape: tuple[int, ...]) -> bool:
        return shape == self.files.shape

    def write_raw(self, start: int, out: NDArray[Any], masked: NDArray[Any] | None, mask: Mask | None) -> None:
        indices, is_copy = range(start, start + len(out)), masked is None and out.dtype == np.uint8
        if is_copy and out.flags.c_contiguous:
            self.files.read_run_into(indices, out)
            return
        [frames] = self.files.read_runs(indices)
        if is_copy:
            out[...] = frames
        else:
            rgb_to_planes(frames, out, masked=masked, mask=mask)


class _Planes(Frame):
    __slots__ = ("_planes", "address")

    def __init__(self, planes: Levels, address: str) -> None:
        self._planes, self.address = planes, address

    @property
    def size(self) -> tuple[int, int]:
        return self._planes.shape[1], self._planes.shape[2]

    def write(self, out: NDArray[Any], *, masked: NDArray[Any] | None = None, mask: Mask | None = None) -> None:
        if masked is None and out.dtype == np.uint8:
            self.write_part(out, WHOLE)
            return
        planes = self._planes if self._planes.shape == out.shape else resize_bicubic(self._planes, out.shape[1:])
        rgb_to_planes(planes, out, masked=masked, mask=mask)

    def write_part(self, out: NDArray[Any], part: Box, *, flip: bool = False) -> None:
        top, left, height, width = box = in_pixels(part, self.size)
        if (height, width) == out.shape[1:] and top % 1 == left % 1 == 0:
            _copy(self._planes[:, int(top) : int(top + height), int(left) : int(left + width)], out, flip)
        else:
            resize_bicubic(self._planes, out.shape[1:], out, box=box, flip=flip)

    def write_centre(self, out: NDArray[Any], *, flip: bool = False) -> None:
        if self._planes.shape == out.shape:
            _copy(self._planes, out, flip)
        else:
            super().write_centre(out, flip=flip)


def _copy(planes: Levels, out: NDArray[Any], flip: bool) -> None:
    if flip and planes.shape[2] % 8 == 0 and out.dtype == np.uint8 and out.strides[2] == 1:
        # NumPy reverses single bytes slowly, so reverse words, and the bytes of each by a change of byte order.
        out.view("<u8")[...] = planes.view(">u8")[:, :, ::-1]
    else:
        out[...] = planes[:, :, ::-1] if flip else planes
