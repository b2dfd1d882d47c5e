"""Reads an ordinary MP4 or QuickTime movie from its header alone, without FFmpeg.

The samples are in the `mdat` box, and `moov` has a `trak` for each stream. In a track's sample table, `stsd` holds the
decoder configuration, `stts` runs of (count, duration), `ctts` runs of (count, PTS minus DTS), `stss` the keyframes,
`stsz` each sample's size, `stco` or `co64` each chunk's offset, and `stsc` runs of (first chunk, samples per chunk).

FFmpeg interprets over a hundred box types and repairs many faults, so a file with any unknown box is declined. Unlike
`mp4_boxes`, this parser reads the whole header at once and splits it in memory, because a scan runs it on every file.
"""

from struct import Struct, unpack_from
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._media.containers.timeline import Ticks, is_rising
from avfeed._media.containers.unusual import Unusual, require
from avfeed._storage import Blob

Boxes = dict[bytes, bytes]  # bodies, by type

_HEAD = 1 << 14  # bytes that are read at once; a remote file brings as many when it is opened
_TAIL = 1 << 16  # so many bytes after `mdat` are read at once, as they are most likely `moov`
_MAX_TOP_BOXES = 16
_MAX_HEADER = 1 << 28
_MAX_SAMPLES = 1 << 24
_BOX = Struct(">I4s")
_MATRIX = Struct(">9i")
_ONE = 1 << 16
_IDENTITY = _MATRIX.pack(_ONE, 0, 0, 0, _ONE, 0, 0, 0, 1 << 30)
_STREAM, _DECODER, _EXTRADATA = 3, 4, 5  # descriptors, each within the one before
_PADDING = (b"free", b"skip", b"wide")


def box_types(names: str) -> frozenset[bytes]:
    """These types of box, and those that only fill space."""
    return frozenset([*names.encode().split(), *_PADDING])


_IN_FILE = box_types("ftyp moov mdat uuid beam")
_IN_MOVIE = box_types("mvhd trak udta meta iods uuid")
_IN_TRACK = box_types("tkhd edts mdia tref tapt udta meta uuid")
_IN_EDITS = box_types("elst")
_IN_MEDIA = box_types("mdhd hdlr minf elng")
_IN_INFORMATION = box_types("vmhd smhd hdlr dinf stbl")
_IN_TABLE = box_types("stsd stts ctts cslg stss sdtp stsz stsc stco co64 sgpd sbgp")


class Edit(NamedTuple):
    """The one part of a track that the movie shows, in the track's ticks."""

    delay: int  # before it, in the movie
    start: int
    duration: int


class Samples(NamedTuple):
    """A track's samples in decode order."""

    offset: Ticks
    size: Ticks
    dts: Ticks  # from 0, before any edit
    duration: Ticks


class Track:
    """A video or audio track. Its tables are unpacked only on demand."""

    def __init__(self, track: Boxes, media: Boxes, movie_rate: int, file_size: int) -> None:
        information = split_boxes(media[b"minf"], _IN_INFORMATION)
        self._tables = split_boxes(information[b"stbl"], _IN_TABLE)
        self._header, self._file_size = track[b"tkhd"], file_size
        self.timescale, self.stated_duration = _clock(media[b"mdhd"])
        self.edit = _edit(track[b"edts"], movie_rate, self.timescale) if b"edts" in track else None
        references, descriptions = information[b"dinf"], self._tables[b"stsd"]
        require(len(references) == 28 and references[-1] == 1)  # one, which says that the samples are in this file
        count, size, self.codec_tag = unpack_from(">4xII4s", descriptions)
        require(count == 1 and size == len(descriptions) - 8)
        self.description = descriptions[16:]
        self.duration_runs: list[tuple[int, int]] = list(Struct(">II").iter_unpack(self._entries(b"stts", 8)))
        self.count = self.duration = 0
        for count, duration in self.duration_runs:
            self.count += count
            self.duration += count * duration
        require(1 < self.count <= min(_MAX_SAMPLES, file_size) and 0 < self.duration < self.count << 31)

    def matrix(self) -> tuple[int, int, int, int]:
        """The a, b, c and d by which a stored point (x, y) is shown at (a x + c y, b x + d y): each is -1, 0 or 1."""
        a, b, u, c, d, v, _, _, w = _MATRIX.unpack_from(self._header, len(self._header) - 44)
        require((abs(a), abs(b), abs(c), abs(d)) in ((_ONE, 0, 0, _ONE), (0, _ONE, _ONE, 0)))
        require(len(self._header) == (96 if self._header[0] else 84) and (u, v, w) == (0, 0, 1 << 30))
        return a // _ONE, b // _ONE, c // _ONE, d // _ONE

    def stated_size(self) -> tuple[int, int]:
        """The height and width at which the track is to be shown, before the matrix."""
        width, height = unpack_from(">H2xH", self._header, len(self._header) - 8)
        return height, width

    def samples(self) -> Samples:
        """Where each sample lies, and when it is decoded."""
        sizes = self._tables[b"stsz"]
        require(unpack_from(">4xII", sizes) == (0, self.count) and len(sizes) == 12 + 4 * self.count)
        size = np.frombuffer(sizes, ">u4", offset=12).astype(np.int64)
        before = size.cumsum() - size
        chunk_starts, in_chunk = self._chunks()
        offset = before + (chunk_starts - before[in_chunk.cumsum() - in_chunk]).repeat(in_chunk)
        require(np.count_nonzero(size) == self.count and (offset + size).max() <= self._file_size)
        if len(self.duration_runs) == 1:
            duration = np.full(self.count, self.duration // self.count)
        else:
            duration = self._runs(b"stts")
            require(duration[:-1].min() > 0 and duration[-1] >= 0)
        return Samples(offset, size, duration.cumsum() - duration, duration)

    def display_offsets(self) -> Ticks | None:
        """Each sample's PTS less its DTS, if the track states that."""
        return self._runs(b"ctts") if b"ctts" in self._tables else None

    def keyframes(self) -> NDArray[np.bool_]:
        """Whether each sample is marked as one."""
        if b"stss" not in self._tables:
            return np.ones(self.count, np.bool_)
        numbers = np.frombuffer(self._entries(b"stss", 4), ">u4").astype(np.int64)
        require(numbers[0] > 0 and numbers[-1] <= self.count and is_rising(numbers))
        is_key = np.zeros(self.count + 1, np.bool_)
        is_key[numbers] = True
        return is_key[1:]

    def _chunks(self) -> tuple[Ticks, Ticks]:
        """Where each chunk begins, and how many samples it has."""
        kind, size = (b"co64", 8) if b"co64" in self._tables else (b"stco", 4)
        starts = np.frombuffer(self._entries(kind, size), f">u{size}").astype(np.int64)
        require(size == 4 or (b"stco" not in self._tables and 0 <= starts.min() <= starts.max() < self._file_size))
        firsts, counts, descriptions = (
            np.frombuffer(self._entries(b"stsc", 12), ">u4").astype(np.int64).reshape(-1, 3).T
        )
        lengths = np.concatenate([firsts[1:], [len(starts) + 1]]) - firsts
        require(firsts[0] == 1 and min(lengths.min(), counts.min()) > 0 and not np.count_nonzero(descriptions - 1))
        require(lengths.dot(counts) == self.count)
        return starts, counts.repeat(lengths)

    def _runs(self, kind: bytes) -> Ticks:
        lengths, values = np.frombuffer(self._entries(kind, 8), ">i4").astype(np.int64).reshape(-1, 2).T
        require(lengths.min() > 0 and lengths.sum() == self.count)
        expanded: Ticks = values.repeat(lengths)
        return expanded

    def _entries(self, kind: bytes, size: int) -> bytes:
        table = self._tables[kind]
        require(len(table) == 8 + size * int.from_bytes(table[4:8], "big") > 8)
        return table[8:]


class Movie(NamedTuple):
    """The tracks that avfeed reads: the only one of video, and the first of audio."""

    video: Track
    audio: Track | None


def read_movie(blob: Blob) -> Movie:
    """The tracks of a whole, unfragmented file with one video track. Call it within `unless_unusual`."""
    header = _read_header(blob)
    require(b"iTunSMPB" not in header and b"sbgp\0\0\0\0rap " not in header)  # priming and keyframes, stated elsewhere
    tracks: list[bytes] = []
    movie_header = split_boxes(header, _IN_MOVIE, tracks)[b"mvhd"]
    require(header[4:8] == b"mvhd" and movie_header[-64:-28] == _IDENTITY)
    movie_rate, _ = _clock(movie_header)
    found: dict[bytes, Track] = {}
    for body in tracks:
        track = split_boxes(body, _IN_TRACK)
        media = split_boxes(track[b"mdia"], _IN_MEDIA)
        handler = media[b"hdlr"][8:12]
        require(b"chap" not in track.get(b"tref", b""))  # The chapters' thumbnails would look like a video.
        if handler == b"vide" or (handler == b"soun" and handler not in found):
            require(handler not in found)
            found[handler] = Track(track, media, movie_rate, blob.size)
        else:
            require(handler in (b"soun", b"tmcd", b"meta", b"text", b"sbtl", b"hint"))
    return Movie(found[b"vide"], found.get(b"soun"))


def split_boxes(data: bytes, known: frozenset[bytes], tracks: list[bytes] | None = None) -> Boxes:
    """The boxes that fill `data`, each of a `known` type. Those of type `trak` are added to `tracks`."""
    boxes: Boxes = {}
    position, end = 0, len(data)
    while position + 8 <= end:
        size, kind = _BOX.unpack_from(data, position)
        if size < 8 or kind not in known:
            raise Unusual
        body = data[position + 8 : position + size]
        position += size
        if kind == b"trak" and tracks is not None:
            tracks.append(body)
        elif kind not in boxes or kind in (b"sgpd", b"sbgp", b"uuid", *_PADDING):
            boxes[kind] = body
        else:
            raise Unusual
    if position != end and data[position:] != bytes(4):  # QuickTime may end a list with zeros.
        raise Unusual
    return boxes


def esds_extradata(esds: bytes, object_type: int) -> bytes:
    """The extradata of MPEG-4 audio or video, from the body of an `esds` box."""
    stream = _descriptor(esds[4:], _STREAM)
    decoder = _descriptor(stream[3:], _DECODER)
    require(stream[2] < 32 and decoder[0] == object_type)
    return _descriptor(decoder[13:], _EXTRADATA)


def _descriptor(data: bytes, tag: int) -> bytes:
    """The body of a descriptor: it follows a tag, and a size in groups of 7 bits."""
    size, position = data[1] & 127, 2
    while data[position - 1] & 128:
        size, position = size << 7 | data[position] & 127, position + 1
    require(data[0] == tag and position <= 5 and position + size <= len(data))
    return data[position : position + size]


def _read_header(blob: Blob) -> bytes:
    """The body of `moov`. The top-level boxes must end exactly where the file does, which shows that it is whole."""
    start, data = 0, blob.read(0, min(blob.size, _HEAD))
    require(data[4:8] == b"ftyp")
    position, header = 0, None
    for _ in range(_MAX_TOP_BOXES):
        rest = blob.size - position
        if position + min(16, rest) > start + len(data):
            start, data = position, blob.read(position, min(rest, 16 if header else _TAIL))
        size, kind = _BOX.unpack_from(data, position - start)
        body = position + 8
        if size == 1:
            (size,), body = unpack_from(">Q", data, body - start), body + 8
        require(kind in _IN_FILE and body - position <= size <= rest and (kind == b"ftyp") == (position == 0))
        position += size
        if kind == b"moov":
            require(header is None and size <= _MAX_HEADER)
            if position > start + len(data):  # The next box's header comes along, to spare a request.
                end = start + len(data)
                data += blob.read(end, min(position + 64, blob.size) - end)
            header = data[body - start : position - start]
        if position == blob.size and header:
            return header
    raise Unusual


def _clock(header: bytes) -> tuple[int, int]:
    """Return the timescale and the duration from an `mvhd` or `mdhd` box."""
    rate, duration = unpack_from(">20xiQ" if header[0] else ">12xiI", header)
    require(header[0] <= 1 and rate > 0)
    return rate, duration


def _edit(edits: bytes, movie_rate: int, track_rate: int) -> Edit:
    """An edit is a duration in the movie's ticks, a start in the track's, and a speed. A start of -1 is a delay."""
    table = split_boxes(edits, _IN_EDITS)[b"elst"]
    entries = list(Struct(">Qqi" if table[0] else ">Iii").iter_unpack(table[8:]))
    require(table[0] <= 1 and len(entries) == int.from_bytes(table[4:8], "big"))
    delay = entries.pop(0)[0] if len(entries) == 2 and entries[0][1] == -1 else 0
    duration, start, speed = entries[0]
    require(len(entries) == 1 and speed == _ONE and start >= 0 and max(delay, duration, start) < 1 << 31)
    delay, duration = ((ticks * track_rate + movie_rate // 2) // movie_rate for ticks in (delay, duration))
    require(duration > 0)
    return Edit(delay, start, duration)
