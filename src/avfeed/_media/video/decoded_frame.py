"""Converts one decoded frame into an output array: upright, RGB and at the output's size."""

import threading
from functools import lru_cache
from typing import Any, NamedTuple, cast

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from avfeed._base import timing
from avfeed._base.errors import MediaError
from avfeed._media.pyav_faults import forget_transfer
from avfeed._media.video.codec_headers import FULL_RANGE
from avfeed._media.video.index import StreamInfo
from avfeed._media.video.reader import Frame, in_pixels
from avfeed._ops.pixels import (
    Levels,
    Mask,
    crop_yuv420_to_planes,
    resize_yuv420_to_planes,
    rgb_to_planes,
    yuv420_to_planes,
)
from avfeed._ops.resize import Box, resize_bicubic

# By FFmpeg's number for the colour space. Video without a tag (2) is BT.601.
MATRIX_OF_TAG = {1: "bt709", 2: "bt601", 5: "bt601", 6: "bt601", 9: "bt2020"}
_UPRIGHT = (False, False, False)


class _Converter(threading.local):
    def __init__(self) -> None:
        self.swscale = VideoReformatter()


_converter = _Converter()


class Yuv420(NamedTuple):
    """The planes of an 8-bit 4:2:0 frame, in a color space that the kernels support."""

    y: Levels
    u: Levels
    v: Levels
    matrix: str
    full_range: bool


class DecodedFrame(Frame):
    """A frame of a video. It stays valid for as long as it is held."""

    __slots__ = ("_info", "_source", "address")

    def __init__(self, source: av.VideoFrame | bytes, info: StreamInfo, address: str) -> None:
        """`source` is a decoded frame, or the bytes of a raw 4:2:0 one."""
        self._source, self._info, self.address = source, info, address

    @property
    def size(self) -> tuple[int, int]:
        return self._info.shown

    @property
    def plain(self) -> bool:
        """Whether `planes` gives the frame as displayed, with no rotation, flip or resize left to do."""
        yuv = self.planes()
        return yuv is not None and self._info.turn == _UPRIGHT and yuv.y.shape == self._info.shown

    @property
    def frame(self) -> av.VideoFrame:
        """The PyAV frame, before any rotation or flip."""
        if not isinstance(self._source, bytes):
            return self._source
        stacked = np.frombuffer(self._source, np.uint8).reshape(-1, self._info.stored[1])
        frame = av.VideoFrame.from_ndarray(stacked, "yuv420p")
        frame.colorspace, frame.color_range = self._info.colorspace, self._info.color_range
        return frame

    def planes(self) -> Yuv420 | None:
        """Views of the stored planes; None if the frame needs swscale to match FFmpeg's conversion."""
        source = self._source
        if isinstance(source, bytes):
            matrix, full_range = MATRIX_OF_TAG.get(self._info.colorspace), self._info.color_range == FULL_RANGE
            height, width = self._info.stored
            u, v = np.ndarray((2, height // 2, width // 2), np.uint8, source, height * width)
            return Yuv420(np.ndarray((height, width), np.uint8, source), u, v, matrix, full_range) if matrix else None
        name, matrix = source.format.name, MATRIX_OF_TAG.get(source.colorspace)
        height, width = source.height, source.width
        if name not in ("yuv420p", "yuvj420p") or not matrix or (height | width) & 1 or source.interlaced_frame:
            return None
        y, u, v = cast("tuple[Any, ...]", source.planes)  # their stubs do not say that they are buffers
        if y.line_size < 0:  # stored bottom up
            return None
        half = height // 2, width // 2
        return Yuv420(
            np.ndarray((height, width), np.uint8, y, 0, (y.line_size, 1)),
            np.ndarray(half, np.uint8, u, 0, (u.line_size, 1)),
            np.ndarray(half, np.uint8, v, 0, (v.line_size, 1)),
            matrix,
            name == "yuvj420p" or source.color_range == FULL_RANGE,
        )

    def write(self, out: NDArray[Any], *, masked: NDArray[Any] | None = None, mask: Mask | None = None) -> None:
        with timing.stage("convert"):
            yuv = self.planes()
            if yuv is not None and self._info.turn == _UPRIGHT and yuv.y.shape == out.shape[1:]:
                y, u, v, matrix, full_range = yuv
                yuv420_to_planes(y, u, v, out, matrix=matrix, full_range=full_range, masked=masked, mask=mask)
                return
            rgb = upright(self._rgb(yuv), self._info.turn)
            if rgb.shape != out.shape:
                rgb = resize_bicubic(rgb, out.shape[1:])
            rgb_to_planes(rgb, out, masked=masked, mask=mask)

    def write_part(self, out: NDArray[Any], part: Box, *, flip: bool = False) -> None:
        """Crop and resize to `part` first, then convert to RGB, so that fewer pixels are converted.

        A part that needs no resizing has exactly the pixels that `write` gives.
        """
        if part == (0, 0, 1, 1) and not flip and out.shape[1:] == self._info.shown:
            self.write(out)
            return
        with timing.stage("convert"):
            turn, yuv = self._info.turn, self.planes()
            stored = (self.frame.height, self.frame.width) if yuv is None else yuv.y.shape
            box, size, corner = _stored_box(part, out.shape[1:], stored, turn)
            if yuv is not None and turn == _UPRIGHT:
                _write_box(yuv, out, box, corner, flip)
                return
            if yuv is not None:
                small = np.empty((3, *size), np.uint8)
                _write_box(yuv, small, box, corner, False)
            elif corner is None:
                small = resize_bicubic(self._rgb(None), size, box=box)
            else:
                small = self._rgb(None)[:, corner[0] :, corner[1] :][:, : size[0], : size[1]]
            transpose, flip_rows, flip_columns = turn
            rgb_to_planes(upright(small, (transpose, flip_rows, flip_columns != flip)), out)

    def _rgb(self, yuv: Yuv420 | None) -> Levels:
        """Convert to uint8 RGB [3, H, W], in the stored orientation and size."""
        if yuv is not None:
            rgb = np.empty((3, *yuv.y.shape), np.uint8)
            yuv420_to_planes(yuv.y, yuv.u, yuv.v, rgb, matrix=yuv.matrix, full_range=yuv.full_range)
            return rgb
        try:
            frame = _converter.swscale.reformat(forget_transfer(self.frame), format="rgb24", threads=1)
        except av.FFmpegError as error:
            raise MediaError(self.address, f"its colours cannot be converted to RGB ({error.strerror})") from error
        interleaved: NDArray[Any] = frame.to_ndarray()
        return interleaved.transpose(2, 0, 1)


@lru_cache(maxsize=64)  # All frames of a clip have the same arguments.
def _stored_box(
    part: Box, size: tuple[int, ...], stored: tuple[int, ...], turn: tuple[bool, bool, bool]
) -> tuple[Box, tuple[int, ...], tuple[int, int] | None]:
    """An upright part and its output's size, in stored pixels; and its top and left, if it needs no resizing."""
    transpose, flip_rows, flip_columns = turn
    top, left, height, width = part
    if flip_rows:
        top = 1 - top - height
    if flip_columns:
        left = 1 - left - width
    box = in_pixels((left, top, width, height) if transpose else (top, left, height, width), stored)
    size = size[::-1] if transpose else size
    is_crop = box[2:] == size and box[0] % 1 == box[1] % 1 == 0
    return box, size, (int(box[0]), int(box[1])) if is_crop else None


def _write_box(yuv: Yuv420, out: NDArray[Any], box: Box, corner: tuple[int, int] | None, flip: bool) -> None:
    y, u, v, matrix, full_range = yuv
    if corner is None:
        resize_yuv420_to_planes(y, u, v, out, matrix=matrix, full_range=full_range, box=box, flip=flip)
    else:
        crop_yuv420_to_planes(y, u, v, out, *corner, matrix=matrix, full_range=full_range, flip=flip)


def upright(planes: Levels, turn: tuple[bool, bool, bool]) -> Levels:
    transpose, flip_rows, flip_columns = turn
    turned = planes.transpose(0, 2, 1) if transpose else planes
    return turned[:, :: -1 if flip_rows else 1, :: -1 if flip_columns else 1]
