"""Indexes VP8, VP9 or AV1 in an ordinary WebM or Matroska file from its blocks' headers. Nothing is decoded.

A block has its track's number, 16 bits of time from its cluster's, flags, and a packet; or several, if it is laced.
"""

import struct
from array import array
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from avfeed._media.audio.decoders import opus_samples
from avfeed._media.containers.ebml import Elements, element_header, number_in, split_elements, walk_elements
from avfeed._media.containers.read_ahead import ReadAhead
from avfeed._media.containers.timeline import Ticks, is_rising
from avfeed._media.containers.unusual import require, unless_unusual
from avfeed._media.video.codec_headers import Colours
from avfeed._media.video.from_headers import Listing, Stream, frame_times, index_from_headers, picture_format
from avfeed._media.video.tables import Packets
from avfeed._storage import Blob

SIGNATURE = b"\x1a\x45\xdf\xa3"

_SEGMENT, _INFO, _TRACKS, _CLUSTER = 0x18538067, 0x1549A966, 0x1654AE6B, 0x1F43B675
_TIME_SCALE, _TRACK, _NUMBER, _TYPE = 0x2AD7B1, 0xAE, 0xD7, 0x83
_CODEC, _EXTRADATA, _FRAME_TIME = 0x86, 0x63A2, 0x23E383
_AUDIO, _SAMPLE_RATE, _CHANNELS, _CODEC_DELAY, _PREROLL = 0xE1, 0xB5, 0x9F, 0x56AA, 0x56BB
_VIDEO, _WIDTH, _HEIGHT, _SHOWN_WIDTH, _SHOWN_HEIGHT, _SHOWN_UNIT = 0xE0, 0xB0, 0xBA, 0x54B0, 0x54BA, 0x54B2
_INTERLACED, _COLOUR, _MATRIX, _RANGE, _TRANSFER = 0x9A, 0x55B0, 0x55B1, 0x55B9, 0x55BA
_CLUSTER_TIME, _SIMPLE_BLOCK, _GROUP, _BLOCK, _BLOCK_DURATION, _REFERENCE = 0xE7, 0xA3, 0xA0, 0xA1, 0x9B, 0xFB
_PADDING = 0x75A2  # of audio, to be dropped
_FILLERS = {0xEC, 0xBF}  # void, and a checksum
# Other elements than these may change what is shown, and are declined. The unnamed ones are indexes, names and flags.
_IN_SEGMENT = {0x114D9B74, 0x1C53BB6B, 0x1254C367, 0x1043A770, *_FILLERS}
_IN_TRACK = {_NUMBER, _TYPE, _CODEC, _EXTRADATA, _FRAME_TIME, *_FILLERS}
_IN_TRACK |= {0x73C5, 0xB9, 0x88, 0x55AA, 0x9C, 0x536E, 0x22B59C, 0x22B59D, 0x258688, 0x55EE, 0x6DE7}
_IN_VIDEO_TRACK, _IN_AUDIO_TRACK = {_VIDEO, *_IN_TRACK}, {_AUDIO, _CODEC_DELAY, _PREROLL, *_IN_TRACK}
_IN_VIDEO = {_WIDTH, _HEIGHT, _SHOWN_WIDTH, _SHOWN_HEIGHT, _SHOWN_UNIT, _INTERLACED, _COLOUR, *_FILLERS}
_BLOCK_HEADER = struct.Struct(">xhBH")
_IN_GROUP = {_BLOCK, _BLOCK_DURATION, _REFERENCE, _PADDING, *_FILLERS}
_CODECS = {b"V_VP8": "vp8", b"V_VP9": "vp9", b"V_AV1": "av1"}
_VIDEO_TRACK, _AUDIO_TRACK = 1, 2
_NANOSECONDS = 10**9
_MAX_RATE_TERM = 30000  # FFmpeg rounds a frame rate to a ratio of such numbers.
_MAX_CLUSTER = 1 << 28
_LACED, _INVISIBLE = 0x06, 0x08  # a block's flags
_OPUS_RATE = 48000
_PROBED = 1 << 20  # bytes; FFmpeg may not look for the start of audio that lies further in


class _Blocks(NamedTuple):
    """A track's blocks, in the file's order."""

    start: Ticks  # of its packet
    size: Ticks
    time: Ticks
    duration: Ticks  # 0 if it states none
    is_key: Ticks
    flags: Ticks
    head: Ticks  # the first two bytes of its packet


def index_webm(blob: Blob) -> Listing:
    """Call it within `unless_unusual`."""
    parts = _segment(ReadAhead(blob), blob.size)
    (info_id, _, info), (tracks_id, _, tracks) = next(parts, (0, 0, b"")), next(parts, (0, 0, b""))
    require((info_id, tracks_id) == (_INFO, _TRACKS))
    scale = number_in(split_elements(info), _TIME_SCALE, 10**6)
    entries = [split_elements(tracks[start:stop]) for id, start, stop in walk_elements(tracks) if id == _TRACK]
    videos = [entry for entry in entries if number_in(entry, _TYPE) == _VIDEO_TRACK]
    track = videos[0]
    codec, picture, frame_time = _CODECS[track[_CODEC]], split_elements(track[_VIDEO]), number_in(track, _FRAME_TIME)
    require(len(videos) == 1 and track.keys() <= _IN_VIDEO_TRACK and picture.keys() <= _IN_VIDEO)
    require(scale and 10**6 < frame_time < _NANOSECONDS and number_in(picture, _INTERLACED) != 1)
    require(0 < (number := number_in(track, _NUMBER)) < 127)
    audio = next((entry for entry in entries if number_in(entry, _TYPE) == _AUDIO_TRACK), None)
    audio_number = 0 if audio is None else number_in(audio, _NUMBER)
    require(audio_number != number)
    rows = {number: array("q"), audio_number: array("q")}
    for id, position, cluster in parts:
        require(id == _CLUSTER)
        _add_blocks(rows, cluster, position)
    blocks = {each: _Blocks(*np.asarray(row).reshape(-1, len(_Blocks._fields)).T) for each, row in rows.items()}
    start, size, pts, duration, key, flags, head = blocks[number]
    require(len(size) > 1 and size.min() > 0 and not (flags & (_LACED | _INVISIBLE)).any())

    order, first_byte = np.arange(len(start)), head >> 8
    if codec == "vp8":  # A frame that only serves as a reference has a packet of its own.
        order, key = order[first_byte & 0x10 > 0], ~first_byte & 1
        require((first_byte & 0x11).all())  # A keyframe that is not shown is a destroyed header.
    stamps = pts[order]
    require(len(stamps) > 1 and key[0] and stamps[0] >= 0 and is_rising(stamps))
    tick, rate = Fraction(scale, _NANOSECONDS), 1 / Fraction(frame_time, _NANOSECONDS).limit_denominator(_MAX_RATE_TERM)
    last = duration.item(order[-1]) or frame_time // scale
    timing = frame_times(stamps - stamps[0], tick, rate, rate if rate > 5 else None, last)

    extradata, stated = track.get(_EXTRADATA, b"") if codec == "av1" else b"", _stated_colours(picture)
    format = picture_format(blob, codec, extradata, stated, start.item(0), size.item(0))
    require(format.size == (number_in(picture, _HEIGHT), number_in(picture, _WIDTH)))
    format = format._replace(pixel_aspect=_pixel_aspect(picture, *format.size))
    origin = stamps.item(0) * float(tick)
    soundtrack = {} if audio is None else unless_unusual(_opus_columns, audio, blocks[audio_number], scale, origin)
    stream = Stream(codec, "\0\0\0\0", extradata, format, stated, origin, soundtrack or {})
    index = index_from_headers(blob, stream, Packets(start, size, pts, key > 0), order, order, timing)
    return Listing(index, reads_all=True, lacks_soundtrack=soundtrack is None)


def _segment(file: ReadAhead, file_size: int) -> Iterator[tuple[int, int, bytes]]:
    """The id, the position and the body of each part that matters. The segment must end where the file does."""
    _, _, position = element_header(file.read(0, 12), 0)
    id, start, stop = element_header(file.read(position, 12), 0)
    require(id == _SEGMENT and position + stop == file_size)
    position += start
    while position < file_size:
        id, start, stop = element_header(file.read(position, 12), 0)
        require(position + stop <= file_size and stop <= _MAX_CLUSTER)
        if id not in _IN_SEGMENT:
            yield id, position + start, file.read(position + start, stop - start)
        position += stop


def _add_blocks(rows: dict[int, "array[int]"], cluster: bytes, position: int) -> None:
    """Add the fields of `_Blocks` for a cluster's blocks of these tracks. Its body is at `position` in the file."""
    cluster_time = -1
    for id, start, stop in walk_elements(cluster):
        duration, group = 0, None
        if id == _GROUP:
            group = {id: (low, high) for id, low, high in walk_elements(cluster, start, stop)}
            duration = int.from_bytes(cluster[slice(*group.get(_BLOCK_DURATION, (0, 0)))], "big")
            start, stop = group[_BLOCK]
        elif id != _SIMPLE_BLOCK:
            require(id in (_CLUSTER_TIME, 0xA7, 0xAB, *_FILLERS))  # with its position, and the previous one's size
            cluster_time = int.from_bytes(cluster[start:stop], "big") if id == _CLUSTER_TIME else cluster_time
            continue
        require(cluster[start] & 0x80)
        if (listed := rows.get(cluster[start] & 0x7F)) is not None:
            require(0 <= cluster_time < 1 << 48 and duration < 1 << 31 and (not group or group.keys() <= _IN_GROUP))
            time, flags, head = _BLOCK_HEADER.unpack(cluster[start : start + 6].ljust(6, b"\0"))
            is_key = _REFERENCE not in group if group else flags >> 7
            packet, size = position + start + 4, stop - start - 4
            listed.extend((packet, size, cluster_time + time, duration, is_key, flags, head))


def _opus_columns(track: Elements, blocks: _Blocks, scale: int, origin: float) -> dict[str, Any]:
    """What `probe_soundtrack` gives for mono or stereo Opus with a packet in each block. A tick is `scale` ns."""
    audio, opus_head = split_elements(track[_AUDIO]), track[_EXTRADATA]
    require(track[_CODEC] == b"A_OPUS" and track.keys() <= _IN_AUDIO_TRACK and scale == 10**6)
    channels, priming, mapping = struct.unpack("<9xBH6xB", opus_head)
    require(channels == number_in(audio, _CHANNELS, 1) <= 2 and not mapping)
    require(audio[_SAMPLE_RATE] in (struct.pack(">d", _OPUS_RATE), struct.pack(">f", _OPUS_RATE)))
    delay = number_in(track, _CODEC_DELAY)
    require(delay * _OPUS_RATE == priming * _NANOSECONDS)
    first, last, tick = blocks.time.item(0), blocks.time.item(-1), scale / _NANOSECONDS
    require(0 <= first * tick < origin + 1 and blocks.start[0] < _PROBED and is_rising(blocks.time))
    require(blocks.size.min() > 1 and not (blocks.flags & _LACED).any() and not blocks.duration[:-1].any())
    samples = opus_samples(blocks.head.item(-1).to_bytes(2, "big"))
    frame_time = number_in(track, _FRAME_TIME) or samples * _NANOSECONDS // _OPUS_RATE
    # FFmpeg moves every packet back by the priming, and starts the stream after that.
    end = last + (blocks.duration.item(-1) or frame_time // scale) - (delay + scale // 2) // scale
    return {
        "sample_rate": _OPUS_RATE,
        "channels": channels,
        "audio_codec": "opus",
        "audio_start": first * tick - origin,
        "audio_duration": (end - first) * tick,
    }


def _stated_colours(picture: Elements) -> Colours:
    colour, unstated = split_elements(picture.get(_COLOUR, b"")), Colours()
    color_range = number_in(colour, _RANGE)
    transfer, matrix = number_in(colour, _TRANSFER, unstated.transfer), number_in(colour, _MATRIX, unstated.matrix)
    return Colours(color_range if color_range <= 2 else unstated.range, transfer, matrix).checked()


def _pixel_aspect(picture: Elements, height: int, width: int) -> Fraction | None:
    if _SHOWN_WIDTH not in picture and _SHOWN_HEIGHT not in picture:
        return None
    across, down = number_in(picture, _SHOWN_WIDTH), number_in(picture, _SHOWN_HEIGHT)
    require(0 < min(across, down) <= max(across, down) < 1 << 16 and number_in(picture, _SHOWN_UNIT) < 4)
    return Fraction(across * height, down * width)
