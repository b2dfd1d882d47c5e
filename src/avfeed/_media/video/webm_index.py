"""Indexes VP8, VP9 or AV1 in an ordinary WebM or Matroska file from its blocks' headers. Nothing is decoded.

An element is an id, a size and a body, which may be further elements. The leading zero bits of an id or a size count
its further bytes. A block has its track's number, 16 bits of time from its cluster's, flags, and a packet.
"""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from avfeed._media.containers.read_ahead import ReadAhead
from avfeed._media.containers.timeline import is_rising
from avfeed._media.containers.unusual import require
from avfeed._media.video.codec_headers import Colours
from avfeed._media.video.from_headers import Listing, Stream, frame_times, index_from_headers, picture_format
from avfeed._media.video.tables import Packets
from avfeed._storage import Blob

Elements = dict[int, bytes]  # bodies, by id

SIGNATURE = b"\x1a\x45\xdf\xa3"

_SEGMENT, _INFO, _TRACKS, _CLUSTER = 0x18538067, 0x1549A966, 0x1654AE6B, 0x1F43B675
_TIME_SCALE, _TRACK, _NUMBER, _TYPE, _CODEC, _EXTRADATA, _FRAME_TIME = (
    0x2AD7B1,
    0xAE,
    0xD7,
    0x83,
    0x86,
    0x63A2,
    0x23E383,
)
_VIDEO, _WIDTH, _HEIGHT, _SHOWN_WIDTH, _SHOWN_HEIGHT, _SHOWN_UNIT = 0xE0, 0xB0, 0xBA, 0x54B0, 0x54BA, 0x54B2
_INTERLACED, _COLOUR, _MATRIX, _RANGE, _TRANSFER = 0x9A, 0x55B0, 0x55B1, 0x55B9, 0x55BA
_CLUSTER_TIME, _SIMPLE_BLOCK, _GROUP, _BLOCK, _BLOCK_DURATION, _REFERENCE = 0xE7, 0xA3, 0xA0, 0xA1, 0x9B, 0xFB
_FILLERS = {0xEC, 0xBF}  # void, and a checksum
# Other elements than these may change what is shown, and are declined. The unnamed ones are indexes, names and flags.
_IN_SEGMENT = {0x114D9B74, 0x1C53BB6B, 0x1254C367, 0x1043A770, *_FILLERS}
_IN_TRACK = {_NUMBER, _TYPE, _CODEC, _EXTRADATA, _FRAME_TIME, _VIDEO, *_FILLERS}
_IN_TRACK |= {0x73C5, 0xB9, 0x88, 0x55AA, 0x9C, 0x536E, 0x22B59C, 0x22B59D, 0x258688, 0x55EE, 0x6DE7}
_IN_VIDEO = {_WIDTH, _HEIGHT, _SHOWN_WIDTH, _SHOWN_HEIGHT, _SHOWN_UNIT, _INTERLACED, _COLOUR, *_FILLERS}
_IN_GROUP = {_BLOCK, _BLOCK_DURATION, _REFERENCE, *_FILLERS}
_CODECS = {b"V_VP8": "vp8", b"V_VP9": "vp9", b"V_AV1": "av1"}
_VIDEO_TRACK, _AUDIO_TRACK = 1, 2
_NANOSECONDS = 10**9
_MAX_RATE_TERM = 30000  # FFmpeg rounds a frame rate to a ratio of such numbers.
_MAX_CLUSTER = 1 << 28


class _Block(NamedTuple):
    start: int  # of its packet
    size: int
    time: int
    duration: int  # 0 if it states none
    is_key: int
    first_byte: int


def index_webm(blob: Blob) -> Listing:
    """Call it within `unless_unusual`."""
    parts = _segment(ReadAhead(blob), blob.size)
    (info_id, _, info), (tracks_id, _, tracks) = next(parts, (0, 0, b"")), next(parts, (0, 0, b""))
    require((info_id, tracks_id) == (_INFO, _TRACKS))
    scale = _number(_split(info), _TIME_SCALE, 10**6)
    entries = [_split(tracks[start:stop]) for id, start, stop in _elements(tracks) if id == _TRACK]
    videos = [entry for entry in entries if _number(entry, _TYPE) == _VIDEO_TRACK]
    track = videos[0]
    codec, picture, frame_time = _CODECS[track[_CODEC]], _split(track[_VIDEO]), _number(track, _FRAME_TIME)
    require(len(videos) == 1 and track.keys() <= _IN_TRACK and picture.keys() <= _IN_VIDEO)
    require(scale and 10**6 < frame_time < _NANOSECONDS and _number(picture, _INTERLACED) != 1)
    require(0 < (number := _number(track, _NUMBER)) < 127)
    blocks: list[_Block] = []
    for id, position, cluster in parts:
        require(id == _CLUSTER)
        blocks += _blocks(cluster, position, number)
    require(len(blocks) > 1)
    start, size, pts, duration, key, first_byte = np.array(blocks, np.int64).T

    order = np.arange(len(blocks))
    if codec == "vp8":  # A frame that only serves as a reference has a packet of its own.
        order, key = order[first_byte & 0x10 > 0], ~first_byte & 1
    stamps = pts[order]
    require(len(stamps) > 1 and key[0] and stamps[0] >= 0 and is_rising(stamps))
    tick, rate = Fraction(scale, _NANOSECONDS), 1 / Fraction(frame_time, _NANOSECONDS).limit_denominator(_MAX_RATE_TERM)
    last = duration.item(order[-1]) or frame_time // scale
    timing = frame_times(stamps - stamps[0], tick, rate, rate if rate > 5 else None, last)

    extradata, stated = track.get(_EXTRADATA, b"") if codec == "av1" else b"", _stated_colours(picture)
    format = picture_format(blob, codec, extradata, stated, start.item(0), size.item(0))
    require(format.size == (_number(picture, _HEIGHT), _number(picture, _WIDTH)))
    format = format._replace(pixel_aspect=_pixel_aspect(picture, *format.size))
    stream = Stream(codec, "\0\0\0\0", extradata, format, stated, stamps.item(0) * float(tick), {})
    index = index_from_headers(blob, stream, Packets(start, size, pts, key > 0), order, order, timing)
    has_audio = any(_number(entry, _TYPE) == _AUDIO_TRACK for entry in entries)
    return Listing(index, reads_all=True, lacks_soundtrack=has_audio)


def _segment(file: ReadAhead, file_size: int) -> Iterator[tuple[int, int, bytes]]:
    """The id, the position and the body of each part that matters. The segment must end where the file does."""
    _, _, position = _header(file.read(0, 12), 0)
    id, start, stop = _header(file.read(position, 12), 0)
    require(id == _SEGMENT and position + stop == file_size)
    position += start
    while position < file_size:
        id, start, stop = _header(file.read(position, 12), 0)
        require(position + stop <= file_size and stop <= _MAX_CLUSTER)
        if id not in _IN_SEGMENT:
            yield id, position + start, file.read(position + start, stop - start)
        position += stop


def _blocks(cluster: bytes, position: int, track: int) -> Iterator[_Block]:
    """The blocks of one track in a cluster, whose body is at `position` in the file."""
    cluster_time, marker = -1, 0x80 | track
    for id, start, stop in _elements(cluster):
        duration, group = 0, None
        if id == _GROUP:
            group = {id: (low, high) for id, low, high in _elements(cluster, start, stop)}
            duration = int.from_bytes(cluster[slice(*group.get(_BLOCK_DURATION, (0, 0)))], "big")
            start, stop = group[_BLOCK]
        elif id != _SIMPLE_BLOCK:
            require(id in (_CLUSTER_TIME, 0xA7, 0xAB, *_FILLERS))  # with its position, and the previous one's size
            cluster_time = int.from_bytes(cluster[start:stop], "big") if id == _CLUSTER_TIME else cluster_time
            continue
        require(cluster[start] & 0x80)
        if cluster[start] == marker:
            flags = cluster[start + 3]
            require(stop > start + 4 and not flags & 0x0E)  # It is neither laced nor invisible.
            require(0 <= cluster_time < 1 << 48 and duration < 1 << 31 and (not group or group.keys() <= _IN_GROUP))
            time = cluster_time + int.from_bytes(cluster[start + 1 : start + 3], "big", signed=True)
            is_key = _REFERENCE not in group if group else flags >> 7
            yield _Block(position + start + 4, stop - start - 4, time, duration, is_key, cluster[start + 4])


def _stated_colours(picture: Elements) -> Colours:
    colour, unstated = _split(picture.get(_COLOUR, b"")), Colours()
    color_range = _number(colour, _RANGE)
    transfer, matrix = _number(colour, _TRANSFER, unstated.transfer), _number(colour, _MATRIX, unstated.matrix)
    return Colours(color_range if color_range <= 2 else unstated.range, transfer, matrix).checked()


def _pixel_aspect(picture: Elements, height: int, width: int) -> Fraction | None:
    if _SHOWN_WIDTH not in picture and _SHOWN_HEIGHT not in picture:
        return None
    across, down = _number(picture, _SHOWN_WIDTH), _number(picture, _SHOWN_HEIGHT)
    require(0 < min(across, down) <= max(across, down) < 1 << 16 and _number(picture, _SHOWN_UNIT) < 4)
    return Fraction(across * height, down * width)


def _header(data: bytes, position: int) -> tuple[int, int, int]:
    """An element's id, and where its body starts and stops. One of unknown size is declined."""
    middle = position + 9 - data[position].bit_length()
    length = 9 - data[middle].bit_length()
    mask = (1 << 7 * length) - 1
    size = int.from_bytes(data[middle : middle + length], "big") & mask
    require(middle - position <= 4 and length <= 8 and size != mask)
    return int.from_bytes(data[position:middle], "big"), middle + length, middle + length + size


def _elements(data: bytes, position: int = 0, end: int | None = None) -> Iterator[tuple[int, int, int]]:
    end = len(data) if end is None else end
    while position < end:
        id, start, position = _header(data, position)
        require(position <= end)
        yield id, start, position


def _split(data: bytes) -> Elements:
    return {id: data[start:stop] for id, start, stop in _elements(data)}


def _number(elements: Elements, id: int, default: int = 0) -> int:
    return int.from_bytes(elements[id], "big") if elements.get(id) else default
