"""Indexes MPEG-4 video (XviD, DivX) in an ordinary AVI from its chunks and its pictures' headers. Nothing is decoded.

A chunk is four letters, a 32-bit size and a body padded to even length; a RIFF or LIST chunk has four more letters and
holds others. Each stream has a `strh` and a `strf`. Its chunks begin with its number; an empty one skips a tick.
"""

from fractions import Fraction
from struct import Struct, unpack_from
from typing import Any, NamedTuple

import numpy as np

from avfeed._media.audio.mp3 import MPEG_AUDIO
from avfeed._media.containers.read_ahead import ReadAhead
from avfeed._media.containers.unusual import Unusual, require
from avfeed._media.video.codec_headers import Colours
from avfeed._media.video.from_headers import Listing, Stream, frame_times, index_from_headers
from avfeed._media.video.mpeg4 import Mpeg4Stream
from avfeed._storage import Blob

_CHUNK = Struct("<4sI")
_MPEG4_TAGS = (b"XVID", b"DIVX", b"DX50", b"FMP4", b"MP4V")
_BITMAP_HEADER = 40
_PCM, _MP3 = 1, 0x55
_MP3_RATES = (44100, 48000, 32000)  # of MPEG-1; each later version halves them
_MAX_DELAY = 60  # seconds before a stream starts
_GUESSED_FROM = 20  # packets by which FFmpeg guesses a frame rate


class _Header(NamedTuple):
    """A stream's `strh`, with its `strf` as `format`."""

    kind: bytes
    tick: Fraction  # seconds
    start: int  # in ticks; MEncoder delays MP3 by a frame or two
    length: int  # in ticks
    sample_size: int  # the bytes in a tick; 0 if each chunk is one
    format: bytes = b""
    pixel_aspect: Fraction | None = None  # by its `vprp`


def index_avi(blob: Blob) -> Listing:
    """Call it within `unless_unusual`."""
    file = ReadAhead(blob)
    streams, position = _read_headers(file)
    number = int(streams[0].kind != b"vids")
    video, audio = streams.pop(number), streams
    require(video.kind == b"vids" and not video.sample_size and [each.kind for each in audio] in ([], [b"auds"]))
    length, width, height, tag = unpack_from("<Iii4x4s", video.format)
    require(tag.upper() in _MPEG4_TAGS and not video.start)
    is_padded = length % 2 and length == len(video.format) - 1
    extradata = video.format[_BITMAP_HEADER : length if is_padded else None]
    pictures, stamps_by_packet, sound, ticks = _walk(file, blob.size, position, number, extradata)
    require(ticks == video.length and pictures.format.size == (height, width))
    dts = np.array(stamps_by_packet, np.int64)
    packets, order = pictures.finish(dts)
    require(len(order) > 1)
    stamps = np.sort(dts[order])  # The k-th chunk's time is the k-th frame's, whichever frame the chunk holds.
    is_dense = np.count_nonzero(np.diff(dts[:_GUESSED_FROM]) == 1)
    timing = frame_times(stamps - stamps[0], video.tick, 1 / video.tick, 1 / video.tick if is_dense else None, 1)
    origin = stamps.item(0) * float(video.tick)
    soundtrack = _soundtrack(audio[0], sound, origin) if audio else {}
    format = pictures.format._replace(pixel_aspect=video.pixel_aspect or pictures.format.pixel_aspect)
    stream = Stream("mpeg4", tag.decode(), pictures.extradata, format, Colours(), origin, soundtrack or {})
    index = index_from_headers(blob, stream, packets, order, order, timing)
    return Listing(index, reads_all=True, lacks_soundtrack=soundtrack is None)


def _read_headers(file: ReadAhead) -> tuple[list[_Header], int]:
    """The streams' headers, and where the chunks of `movi` begin."""
    streams: list[_Header] = []
    position = 12
    while True:
        kind, size = _CHUNK.unpack(file.read(position, 8))
        body = file.read(position + 8, 4 if kind == b"LIST" else min(size, 1 << 12))
        if kind == b"LIST" and body == b"movi":
            require(streams)
            return streams, position + 12
        if kind == b"strh":
            stream_kind, scale, rate, start, length, sample_size = unpack_from("<4s16xIIII8xI", body)
            require(scale and rate and start * scale < _MAX_DELAY * rate)
            streams.append(_Header(stream_kind, Fraction(scale, rate), start, length, sample_size))
        elif kind == b"strf":
            require(len(body) == size)
            streams[-1] = streams[-1]._replace(format=body)
        elif kind == b"vprp":
            down, across, width, height = unpack_from("<20xHHII", body)
            require(down and across and width and height)
            streams[-1] = streams[-1]._replace(pixel_aspect=Fraction(across * height, down * width))
        elif kind != b"LIST":
            require(kind in (b"avih", b"JUNK", b"indx", b"dmlh", b"strn"))
        position += 12 if kind == b"LIST" and body != b"INFO" else 8 + size + size % 2


def _walk(
    file: ReadAhead, file_size: int, position: int, video_number: int, extradata: bytes
) -> tuple[Mpeg4Stream, list[int], list[tuple[bytes, int]], int]:
    """The video; the tick of each of its packets; each audio chunk's first bytes and size; all ticks."""
    end = 8 + int.from_bytes(file.read(4, 4), "little")
    data, low, high = file.move(position, 8)
    pictures, tick, has_index = None, 0, False
    stamps: list[int] = []
    sound: list[tuple[bytes, int]] = []
    unpack = _CHUNK.unpack_from
    video_kinds, audio_kind = (b"%02ddc" % video_number, b"%02ddb" % video_number), b"%02dwb" % (1 - video_number)
    while position < file_size:
        if position + 12 > high:
            data, low, high = file.move(position, 12)
        kind, size = unpack(data, position - low)
        body = position + 8
        position = body + size + (size & 1)
        if kind in video_kinds:
            if size:
                if position > high:
                    require(position <= file_size)
                    data, low, high = file.move(body, size)
                at = body - low
                pictures = pictures or Mpeg4Stream(extradata, data[at : at + size])
                pictures.add(data, at, at + size, body)
                stamps.append(tick)
            tick += 1
        elif kind == audio_kind:
            sound.append((data[body - low : body - low + 4], size))
        elif kind in (b"LIST", b"RIFF"):
            if kind == b"RIFF":  # Each gigabyte of a large file is one.
                require(body - 8 == end)
                end = body + size
            if data[body - low : body - low + 4] != b"INFO":
                position = body + 4
        else:
            require(kind in (b"idx1", b"JUNK", b"ix00", b"ix01"))
            has_index |= kind == b"idx1"
    if pictures is None or not has_index or not position == end == file_size:
        raise Unusual
    return pictures, stamps, sound, tick


def _soundtrack(header: _Header, chunks: list[tuple[bytes, int]], origin: float) -> dict[str, Any] | None:
    """What `probe_soundtrack` gives for 16-bit PCM, and for MP3 with a frame in each chunk. None for other audio."""
    tag, channels, rate, block, bits = unpack_from("<HHI4xHH", header.format)
    if not chunks or not rate or channels not in (1, 2):
        return None
    if (tag, bits) == (_PCM, 16) and header.sample_size == block == 2 * channels and header.tick == Fraction(1, rate):
        codec, ticks = "pcm_s16le", sum(size for _, size in chunks) // block
        is_plain = not any(size % block for _, size in chunks)
    elif tag == _MP3 and not header.sample_size and header.tick == Fraction(1152 if rate >= 32000 else 576, rate):
        codec, ticks = "mp3", len(chunks)
        is_plain = all(size <= block and _is_mp3_frame(head, size, rate, channels) for head, size in set(chunks))
    else:
        return None
    columns = {"sample_rate": rate, "channels": channels, "audio_codec": codec, "audio_start": 0.0 - origin}
    # FFmpeg counts a delay as part of the stream.
    return {**columns, "audio_duration": (header.start + ticks) * float(header.tick)} if is_plain else None


def _is_mp3_frame(head: bytes, size: int, rate: int, channels: int) -> bool:
    if size < 4 or MPEG_AUDIO.frame_size(head[:3]) != size or head[1] >> 1 & 3 != 1:
        return False
    halvings = (2, 0, 1, 0)[head[1] >> 3 & 3]
    return _MP3_RATES[head[2] >> 2 & 3] >> halvings == rate and (head[3] >> 6 == 3) == (channels == 1)
