"""Reads the headers and chunks of an ordinary AVI, without FFmpeg. Use it within `unless_unusual`.

A chunk is four letters, a 32-bit size and a body padded to even length; a RIFF or LIST chunk has four more letters and
holds others. Each stream has a `strh` and a `strf`. Its chunks begin with its number; an empty one skips a tick.
"""

from collections.abc import Iterator
from fractions import Fraction
from struct import Struct, unpack_from
from typing import NamedTuple

from avfeed._media.containers.read_ahead import ReadAhead
from avfeed._media.containers.unusual import require
from avfeed._storage import Blob

_CHUNK = Struct("<4sI")
_MAX_DELAY = 60  # seconds before a stream starts


class Header(NamedTuple):
    """A stream's `strh`, with its `strf` as `format`."""

    kind: bytes
    tick: Fraction  # seconds
    start: int  # in ticks; MEncoder delays MP3 by a frame or two
    length: int  # in ticks
    sample_size: int  # the bytes in a tick; 0 if each chunk is one
    format: bytes = b""
    pixel_aspect: Fraction | None = None  # by its `vprp`


class AudioChunk(NamedTuple):
    position: int  # of its body
    size: int
    head: bytes  # its first four bytes


def is_avi(head: bytes) -> bool:
    """Whether a file that starts with these bytes, at least 12, is an AVI."""
    return head[:4] == b"RIFF" and head[8:12] == b"AVI "


class Avi:
    """A whole file with one `video` stream and at most one of `audio`."""

    def __init__(self, blob: Blob) -> None:
        self._file, self._size = ReadAhead(blob), blob.size
        streams, self._first_chunk = _read_headers(self._file)
        self._video_number = int(streams[0].kind != b"vids")
        self.video = streams.pop(self._video_number)
        require(self.video.kind == b"vids" and [each.kind for each in streams] in ([], [b"auds"]))
        self.audio = streams[0] if streams else None

    def walk(self, audio_chunks: list[AudioChunk]) -> Iterator[tuple[bytes, int, int, int]]:
        """Yield each video chunk as a buffer, its start and stop there, and its position. Collect the audio's."""
        file, file_size, position, number = self._file, self._size, self._first_chunk, self._video_number
        end, has_index = 8 + int.from_bytes(file.read(4, 4), "little"), False
        data, low, high = file.move(position, 8)
        unpack = _CHUNK.unpack_from
        video_kinds, audio_kind = (b"%02ddc" % number, b"%02ddb" % number), b"%02dwb" % (1 - number)
        while position < file_size:
            if position + 12 > high:
                data, low, high = file.move(position, 12)
            kind, size = unpack(data, position - low)
            body = position + 8
            position = body + size + (size & 1)
            if kind in video_kinds:
                if position > high:
                    require(position <= file_size)
                    data, low, high = file.move(body, size)
                yield data, body - low, body - low + size, body
            elif kind == audio_kind:
                audio_chunks.append(AudioChunk(body, size, data[body - low : body - low + 4]))
            elif kind in (b"LIST", b"RIFF"):
                if kind == b"RIFF":  # Each gigabyte of a large file is one.
                    require(body - 8 == end)
                    end = body + size
                if data[body - low : body - low + 4] != b"INFO":
                    position = body + 4
            else:
                require(kind in (b"idx1", b"JUNK", b"ix00", b"ix01"))
                has_index |= kind == b"idx1"
        require(has_index and position == end == file_size)


def _read_headers(file: ReadAhead) -> tuple[list[Header], int]:
    """The streams' headers, and where the chunks of `movi` begin."""
    streams: list[Header] = []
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
            streams.append(Header(stream_kind, Fraction(scale, rate), start, length, sample_size))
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
