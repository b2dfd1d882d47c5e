"""Indexes VP8, VP9 or AV1 in an ordinary WebM or Matroska file from its blocks' headers. Nothing is decoded."""

from fractions import Fraction

import numpy as np

from avfeed._media.audio.webm_track import soundtrack_columns
from avfeed._media.containers.ebml import Elements, number_in, split_elements
from avfeed._media.containers.timeline import is_rising
from avfeed._media.containers.unusual import require, unless_unusual
from avfeed._media.containers.webm import (
    CODEC,
    EXTRADATA,
    FILLERS,
    FRAME_TIME,
    IN_TRACK,
    INVISIBLE,
    LACED,
    NANOSECONDS,
    Webm,
)
from avfeed._media.video.codec_headers import ColorTags
from avfeed._media.video.from_headers import HeaderIndex, Stream, frame_times, index_from_headers, picture_format
from avfeed._media.video.tables import Packets
from avfeed._storage import Blob

_VIDEO, _WIDTH, _HEIGHT, _SHOWN_WIDTH, _SHOWN_HEIGHT, _SHOWN_UNIT = 0xE0, 0xB0, 0xBA, 0x54B0, 0x54BA, 0x54B2
_INTERLACED, _COLOUR, _MATRIX, _RANGE, _TRANSFER = 0x9A, 0x55B0, 0x55B1, 0x55B9, 0x55BA
_IN_VIDEO_TRACK = {_VIDEO, *IN_TRACK}
_IN_VIDEO = {_WIDTH, _HEIGHT, _SHOWN_WIDTH, _SHOWN_HEIGHT, _SHOWN_UNIT, _INTERLACED, _COLOUR, *FILLERS}
_CODECS = {b"V_VP8": "vp8", b"V_VP9": "vp9", b"V_AV1": "av1"}
_MAX_RATE_TERM = 30000  # FFmpeg rounds a frame rate to a ratio of such numbers.


def index_webm(blob: Blob) -> HeaderIndex:
    """Index a WebM or Matroska file. Call it within `unless_unusual`."""
    file = Webm(blob)
    track, audio, scale = file.video, file.audio, file.scale
    codec, picture = _CODECS[track[CODEC]], split_elements(track[_VIDEO])
    frame_time = number_in(track, FRAME_TIME)
    require(track.keys() <= _IN_VIDEO_TRACK and picture.keys() <= _IN_VIDEO)
    require(10**6 < frame_time < NANOSECONDS and number_in(picture, _INTERLACED) != 1)
    blocks, *audio_blocks = file.blocks(track) if audio is None else file.blocks(track, audio)
    start, size, pts, duration, _, key, flags, head = blocks
    require(len(size) > 1 and size.min() > 0 and not (flags & (LACED | INVISIBLE)).any())

    order, first_byte = np.arange(len(start)), head >> 8
    if codec == "vp8":  # A frame that only serves as a reference has a packet of its own.
        order, key = order[first_byte & 0x10 > 0], ~first_byte & 1
        require((first_byte & 0x11).all())  # A keyframe that is not shown is a destroyed header.
    stamps = pts[order]
    require(len(stamps) > 1 and key[0] and stamps[0] >= 0 and is_rising(stamps))
    tick = Fraction(scale, NANOSECONDS)
    rate = 1 / Fraction(frame_time, NANOSECONDS).limit_denominator(_MAX_RATE_TERM)
    last = duration.item(order[-1]) or frame_time // scale
    timing = frame_times(stamps - stamps[0], tick, rate, rate if rate > 5 else None, last)

    extradata = track.get(EXTRADATA, b"") if codec == "av1" else b""
    stated = _stated_colors(picture)
    format = picture_format(blob, codec, extradata, stated, start.item(0), size.item(0))
    require(format.size == (number_in(picture, _HEIGHT), number_in(picture, _WIDTH)))
    format = format._replace(pixel_aspect=_pixel_aspect(picture, *format.size))
    origin = stamps.item(0) * float(tick)
    soundtrack = {} if audio is None else unless_unusual(soundtrack_columns, audio, scale, audio_blocks[0], origin)
    stream = Stream(codec, "\0\0\0\0", extradata, format, stated, origin, soundtrack or {})
    index = index_from_headers(blob, stream, Packets(start, size, pts, key > 0), order, order, timing)
    return HeaderIndex(index, reads_all=True, lacks_soundtrack=soundtrack is None)


def _stated_colors(picture: Elements) -> ColorTags:
    colour, unstated = split_elements(picture.get(_COLOUR, b"")), ColorTags()
    color_range = number_in(colour, _RANGE)
    transfer, matrix = number_in(colour, _TRANSFER, unstated.transfer), number_in(colour, _MATRIX, unstated.matrix)
    return ColorTags(color_range if color_range <= 2 else unstated.range, transfer, matrix).checked()


def _pixel_aspect(picture: Elements, height: int, width: int) -> Fraction | None:
    if _SHOWN_WIDTH not in picture and _SHOWN_HEIGHT not in picture:
        return None
    across, down = number_in(picture, _SHOWN_WIDTH), number_in(picture, _SHOWN_HEIGHT)
    require(0 < min(across, down) <= max(across, down) < 1 << 16 and number_in(picture, _SHOWN_UNIT) < 4)
    return Fraction(across * height, down * width)
