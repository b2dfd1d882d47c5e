"""Shared by the MP4, AVI and WebM header indexers: the stream's format, the frame timestamps and the final index."""

import functools
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np

from avfeed._media.containers.timeline import Ticks, may_have_rate, rate_fits
from avfeed._media.containers.unusual import require
from avfeed._media.limits import MAX_PIXELS
from avfeed._media.video.appearance import HDR_TRANSFERS
from avfeed._media.video.codec_headers import UNSPECIFIED, ColorTags, PictureFormat, av1_format, vp8_format, vp9_format
from avfeed._media.video.index import StreamInfo, VideoIndex
from avfeed._media.video.parameter_sets import h264_format, hevc_format
from avfeed._media.video.tables import Packets, Timing, build_tables, timing_of
from avfeed._storage import Blob

_HEAD = 1 << 12  # bytes of the first packet that are read at once
_MAX_ASPECT = 16
_MAX_TERM = (1 << 31) - 1  # of a ratio that FFmpeg holds without rounding it


class Stream(NamedTuple):
    """A video stream as the headers describe it."""

    codec: str
    codec_tag: str
    extradata: bytes
    format: PictureFormat
    stated: ColorTags  # by the container
    origin: float  # the container's time at the first frame, seconds
    soundtrack: dict[str, Any]
    turn: tuple[bool, bool, bool] = (False, False, False)


@dataclass(frozen=True)
class HeaderIndex:
    """An index that was read from headers."""

    index: VideoIndex
    reads_all: bool = False  # whether those are spread over the whole file
    lacks_soundtrack: bool = False  # whether the file has audio that only FFmpeg can describe


def picture_format(blob: Blob, codec: str, extradata: bytes, stated: ColorTags, start: int, size: int) -> PictureFormat:
    """The format of the stream whose first packet has `size` bytes from `start`. `stated` are the container's tags."""
    head = blob.read(start, min(size, _HEAD))

    def read(offset: int, length: int) -> bytes:
        stop = min(offset + length, size)
        return head[offset:stop] if stop <= len(head) or stop <= offset else blob.read(start + offset, stop - offset)

    if codec == "h264":
        return h264_format(extradata, stated, read)
    if codec == "hevc":
        return hevc_format(extradata, stated, read)
    if codec == "av1":
        return av1_format(head, stated)
    return vp9_format(head, stated) if codec == "vp9" else vp8_format(head, stated)


def frame_times(stamps: Ticks, tick: Fraction, average: Fraction, base: Fraction | None, last: int) -> Timing:
    """The timing of frames whose timestamps rise from 0, and of which the last one lasts `last` ticks.

    `average` and `base` are the rates that the container states. FFmpeg guesses a missing base rate from the first
    packets, so a file is declined if that guess could matter.
    """
    seconds = float(tick)
    times = (stamps * seconds).astype(np.float64, copy=False)
    require(max(average.numerator, average.denominator) <= _MAX_TERM)
    require(base or rate_fits(times, float(average), seconds) or not may_have_rate(stamps))
    return timing_of(times, (average, base), seconds, last * seconds)


def index_from_headers(
    blob: Blob, stream: Stream, packets: Packets, order: Ticks, shown: Ticks, timing: Timing
) -> VideoIndex:
    """Build the index. `order` lists the frames' packets in display order, and `shown` those that no edit hides."""
    (height, width), colors, aspect, depth = stream.format
    stated = stream.stated
    oddities: dict[str, Any] = {}
    if hdr := HDR_TRANSFERS.get(colors.transfer) or HDR_TRANSFERS.get(stated.transfer):
        oddities["_hdr"] = hdr
    shown_width = width
    if aspect and aspect != 1:
        require(1 / _MAX_ASPECT < aspect < _MAX_ASPECT)
        shown_width = round(width * aspect)
        if shown_width != width:
            oddities["_pixel_aspect"] = float(aspect)
    require(min(height, width, shown_width) > 0 and height * max(width, shown_width) <= MAX_PIXELS)
    info = StreamInfo(
        codec=_decoder_name(stream.codec),
        codec_tag=stream.codec_tag,
        extradata=stream.extradata.hex(),
        stored=(height, width),
        color_range=stated.range or colors.range,
        colorspace=colors.matrix if stated.matrix == UNSPECIFIED else stated.matrix,
        reorder_depth=depth or 0,
        direct=True,
        seek="time",
        shown=(shown_width, height) if stream.turn[0] else (height, shown_width),
        turn=stream.turn,
        origin=stream.origin,
        duration=timing.duration,
        slack=timing.slack,
        fps=timing.fps,
        variable_rate=timing.variable_rate,
        soundtrack=stream.soundtrack,
        oddities=oddities,
        end=blob.size,
        from_headers=True,
    )
    return build_tables(info, packets, order, shown, timing.times)


@functools.cache
def _decoder_name(codec: str) -> str:
    if codec != "av1":
        return codec
    require("libdav1d" in av.codecs_available)  # FFmpeg's own decoder works only with a GPU.
    return "libdav1d"
