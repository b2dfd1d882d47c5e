"""Lists a video stream's packets, and validates the list against the container's header.

An ordinary MP4 is listed from its header. Every other file is read through once, without decoding.
"""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._media.containers.checks import check_framing
from avfeed._media.containers.demuxing import UNKNOWN, clock_may_jump, container_name, first_video_stream
from avfeed._media.containers.mp4 import sample_timing
from avfeed._media.containers.mpegts import lost_between, packet_grid
from avfeed._media.containers.timeline import JUMP_SECONDS, Ticks
from avfeed._storage import Blob

# Side data that applies to all later packets.
SETTINGS: tuple[Literal["new_extradata", "palette"], ...] = ("new_extradata", "palette")

_BLOCK_HEADER = 32  # at most this many bytes lie between a packet's stated position and its data


@dataclass(frozen=True)
class PacketList:
    """A stream's packets in decode order."""

    position: Ticks  # as the demuxer states it
    size: Ticks
    pts: Ticks
    dts: Ticks
    duration: Ticks
    key: NDArray[np.bool_]
    hidden: NDArray[np.bool_]  # left out by an edit list
    data_start: Ticks | None  # None unless each packet's bytes are contiguous and are all that a decoder needs
    reconfigures: bool = False  # some packets bring the decoder new settings, which seeking would miss


def video_stream(container: InputContainer, address: str) -> VideoStream:
    """The container's first video stream. Raises if there is none that can be decoded."""
    stream = first_video_stream(container)
    if stream is None:
        raise MediaError(address, "no video stream")
    if stream.codec_context is None or not stream.time_base:
        raise MediaError(address, "its video codec is not one that FFmpeg can decode")
    return stream


def _declared_packets(container_name: str, stream: VideoStream) -> int:
    if container_name in ("mov", "avi"):  # their headers also count frames that are empty or never shown
        return len(stream.index_entries)
    return stream.duration or 0 if container_name == "mxf" else 0


class PacketLister:
    """Iterating gives the stream's next packets, so that the caller can decode the first few; `finish` lists all."""

    def __init__(self, blob: Blob, container: InputContainer, stream: VideoStream) -> None:
        self._blob, self._container, self._stream = blob, container, stream
        self._format = container_name(container)
        self._declared = _declared_packets(self._format, stream)
        self._rows = array("q")
        self._corrupt: list[int] = []
        self._reconfigures = False
        self._in_place = not clock_may_jump(container)
        self._check_tables()
        self._packets = self._demux()

    def __iter__(self) -> Iterator["av.Packet[Any]"]:
        return self._packets

    def finish(self) -> PacketList:
        """List the packets that iterating has given, and all that follow."""
        listed = self._from_tables() if self._format == "mov" else None
        if listed is None:
            for _ in self._packets:
                pass
            listed = self._demuxed_so_far()
            self._check_tables()  # a fragmented MP4's have grown meanwhile
            self._check_corrupt(listed)
            if self._format == "mpegts":
                self._check_counters(listed)
            self._check_length(listed)
        # Some AVI writers are careless with their chunks, which does no harm if every frame is found.
        if not (self._format == "avi" and len(listed.size) == self._stream.frames):
            check_framing(self._blob, self._format)
        return listed

    def _demux(self) -> Iterator["av.Packet[Any]"]:
        for packet in self._container.demux(self._stream):
            if not packet.size:
                continue
            if packet.is_corrupt:
                self._corrupt.append(len(self._rows) // 8)
            self._reconfigures = self._reconfigures or any(packet.has_sidedata(kind) for kind in SETTINGS)
            start = self._data_start(packet) if self._in_place else UNKNOWN
            self._in_place = start != UNKNOWN
            stated = (UNKNOWN if value is None else value for value in (packet.pos, packet.pts, packet.dts))
            self._rows.extend(
                (*stated, packet.size, packet.duration or 0, packet.is_keyframe, packet.is_discard, start)
            )
            yield packet

    def _data_start(self, packet: "av.Packet[Any]") -> int:
        position = packet.pos
        if position is None or not 0 <= position < self._blob.size or self._reconfigures:
            return UNKNOWN
        around = self._blob.read(position, min(packet.size + _BLOCK_HEADER, self._blob.size - position))
        found = around.find(memoryview(packet))
        return UNKNOWN if found < 0 else position + found

    def _demuxed_so_far(self) -> PacketList:
        position, pts, dts, size, duration, key, hidden, start = np.array(self._rows, np.int64).reshape(-1, 8).T
        data_start = start if self._in_place else None
        return PacketList(position, size, pts, dts, duration, key > 0, hidden > 0, data_start, self._reconfigures)

    def _from_tables(self) -> PacketList | None:
        """The list according to the header, if it matches the packets demuxed so far."""
        entries = self._stream.index_entries
        timing = sample_timing(self._blob, self._stream.index, len(entries)) if self._in_place else None
        if timing is None:
            return None
        rows = ((entry.pos, entry.size, entry.timestamp, entry.is_keyframe, entry.is_discard) for entry in entries)
        position, size, dts, key, hidden = np.fromiter(rows, (np.int64, 5), len(entries)).T
        seen = self._demuxed_so_far()
        count = len(seen.size)
        pts = dts + timing[1]
        pts += seen.pts[0] - pts[0]
        agreed = (position, seen.data_start), (size, seen.size), (pts, seen.pts), (hidden, seen.hidden)
        if size.min() <= 0 or not all(np.array_equal(ours[:count], np.asarray(theirs)) for ours, theirs in agreed):
            return None
        return PacketList(position, size, pts, dts, timing[0], key > 0, hidden > 0, position)

    def _check_tables(self) -> None:
        if self._format != "mov":
            return
        for stream in self._container.streams:
            entries = stream.index_entries if stream.type in ("video", "audio") else ()
            if len(entries):
                last = entries[len(entries) - 1]
                end = last.pos + last.size
                if end > self._blob.size:
                    raise self._error(f"the file is cut off: it has {self._blob.size} bytes of at least {end}")

    def _check_corrupt(self, listed: PacketList) -> None:
        """Raise for a packet flagged as corrupt, unless it marks a splice between two broadcast streams."""
        tick = float(self._stream.time_base or 0)
        counted = self._format == "mpegts" and packet_grid(self._blob)[1]  # then its counters tell a pause from a loss
        for number in self._corrupt:
            near = slice(max(number - 1, 0), number + 3)
            steps = np.diff(listed.dts[near])
            lost = (steps > 1.5 * listed.duration[number]) & (steps * tick <= JUMP_SECONDS)
            if not clock_may_jump(self._container) or (lost.any() and not counted) or not listed.key[near].any():
                raise self._error(f"the file is cut off or damaged at video packet {number}")

    def _check_counters(self, listed: PacketList) -> None:
        """Check MPEG-TS continuity counters, since the demuxer misses some losses and flags others like a splice.

        A timestamp discontinuity marks a real splice, so those places are not checked.
        """
        places = np.maximum.accumulate(listed.position)
        steps = np.diff(np.where(listed.dts == UNKNOWN, listed.pts, listed.dts))
        steady = (steps > 0) & (steps * float(self._stream.time_base or 0) <= JUMP_SECONDS)
        if not steady.any():
            return
        pauses = np.flatnonzero(steady & (steps > 1.5 * np.median(steps[steady])))
        maybe_torn = np.flatnonzero(steady) if self._corrupt else pauses[:0]
        for suspects, torn in ((pauses, False), (maybe_torn, True)):
            lost = lost_between(self._blob, self._stream.id, places[suspects], places[suspects + 1], torn=torn)
            if lost.any():
                raise self._error(f"the file is cut off or damaged at video packet {suspects[lost][0]}")

    def _check_length(self, listed: PacketList) -> None:
        if len(listed.size) < self._declared:
            raise self._error(f"the file is damaged: {len(listed.size)} of its {self._declared} frames are there")
        if self._format == "yuv4mpegpipe" and listed.position[-1] + listed.size[-1] + _BLOCK_HEADER < self._blob.size:
            raise self._error(f"the file is cut off or damaged after frame {len(listed.size) - 1}")

    def _error(self, cause: str) -> MediaError:
        return MediaError(self._blob.address, cause)
