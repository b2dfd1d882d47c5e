"""Reads what FFmpeg's sample index leaves out from an MP4's header: each sample's duration and PTS offset.

A track's `stts` box holds runs of (count, duration), and its `ctts` box runs of (count, PTS minus DTS). This module
serves files that FFmpeg has opened, so it skips unknown boxes. `mp4_movie` replaces FFmpeg, and so must decline them.
"""

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._media.containers.mp4_boxes import ByteRange, child_boxes, find_box
from avfeed._media.containers.unusual import Unusual
from avfeed._storage import Blob


class Edit(NamedTuple):
    """A part of a track that the movie shows."""

    time: float  # in the movie, in seconds
    duration: float
    start: int  # in the track, in its time base


def sample_timing(blob: Blob, track: int, count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]] | None:
    """The duration and the PTS - DTS offset of each of a track's `count` samples, in its time base.

    None unless one table describes all samples, with one codec configuration and at most one edit-list segment.
    """
    try:
        movie = list(child_boxes(blob, find_box(blob, (0, blob.size), b"moov")))
        tracks = [body for kind, body in movie if kind == b"trak"]
        if any(kind == b"mvex" for kind, _ in movie) or track >= len(tracks):
            raise Unusual
        parts = dict(child_boxes(blob, tracks[track]))
        if b"edts" in parts and _count_edits(blob, find_box(blob, parts[b"edts"], b"elst")) > 1:
            raise Unusual
        tables = dict(child_boxes(blob, find_box(blob, tracks[track], b"mdia", b"minf", b"stbl")))
        if b"stts" not in tables or b"stsd" not in tables or _entries(blob, tables[b"stsd"], 0)[0] != 1:
            raise Unusual
        offsets = _runs(blob, tables[b"ctts"], count) if b"ctts" in tables else np.zeros(count, np.int64)
        return _runs(blob, tables[b"stts"], count), offsets
    except Unusual:
        return None


def edit_lead(blob: Blob, track: int) -> int:
    """The ticks by which a track's first displayed frame follows the start of its edit, if that cuts into a frame."""
    try:
        body = _track(blob, find_box(blob, (0, blob.size), b"moov"), track)
        starts = [start for _, start in _edits(blob, find_box(blob, body, b"edts", b"elst")) if start >= 0]
        tables = dict(child_boxes(blob, find_box(blob, body, b"mdia", b"minf", b"stbl")))
        if not starts or b"stts" not in tables:
            raise Unusual
        count = int(np.frombuffer(_entries(blob, tables[b"stts"], 8)[1], ">u4")[::2].sum(dtype=np.int64))
        if count > blob.size:
            raise Unusual
        durations = _runs(blob, tables[b"stts"], count)
        times = np.cumsum(durations) - durations + (_runs(blob, tables[b"ctts"], count) if b"ctts" in tables else 0)
    except Unusual:
        return 0
    shown = times[times >= starts[0]]
    return int(shown.min()) - starts[0] if 0 < len(shown) < count else 0


def shown_edits(blob: Blob, track: int) -> list[Edit]:
    """A track's edits, but for the empty ones."""
    try:
        movie = find_box(blob, (0, blob.size), b"moov")
        entries = _edits(blob, find_box(blob, _track(blob, movie, track), b"edts", b"elst"))
        begin, end = find_box(blob, movie, b"mvhd")
    except Unusual:
        return []
    header = blob.read(begin, min(end - begin, 24))
    timescale = int.from_bytes(header[20:24] if header[:1] == b"\x01" else header[12:16], "big") or 1
    edits, time = [], 0
    for duration, start in entries:
        if start >= 0:
            edits.append(Edit(time / timescale, duration / timescale, start))
        time += duration
    return edits


def _track(blob: Blob, movie: ByteRange, track: int) -> ByteRange:
    tracks = [body for kind, body in child_boxes(blob, movie) if kind == b"trak"]
    if track >= len(tracks):
        raise Unusual
    return tracks[track]


def _entries(blob: Blob, body: ByteRange, *sizes: int) -> tuple[int, bytes]:
    """The number and the bytes of a table's entries, given the size of one in each version of the table."""
    start, stop = body
    if stop - start < 8:
        raise Unusual
    version, count = struct.unpack(">B3xI", blob.read(start, 8))
    length = count * sizes[min(version, len(sizes) - 1)]
    if not count or length > stop - start - 8:
        raise Unusual
    return count, blob.read(start + 8, length)


def _edits(blob: Blob, body: ByteRange) -> list[tuple[int, int]]:
    """Each edit's duration, and its start in the track: -1 for an empty edit."""
    count, data = _entries(blob, body, 12, 20)
    return list(struct.iter_unpack(">Ii4x" if len(data) == 12 * count else ">Qq4x", data))


def _count_edits(blob: Blob, body: ByteRange) -> int:
    edits = _edits(blob, body)
    return len(edits) - (edits[0][1] == -1)  # a leading empty edit only delays the track


def _runs(blob: Blob, body: ByteRange, count: int) -> NDArray[np.int64]:
    lengths, values = np.frombuffer(_entries(blob, body, 8)[1], ">i4").astype(np.int64).reshape(-1, 2).T
    if lengths.min() < 0 or lengths.sum() != count:
        raise Unusual
    return np.repeat(values, lengths)
