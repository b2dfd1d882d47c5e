"""Lists a video stream's packets, and validates the list against the container's header.

An ordinary MP4 is listed from its header. Every other file is read through once, without decoding.
"""

from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard
from av.video.stream import VideoStream
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._media.containers.demuxing import UNKNOWN, clock_may_jump, container_name, first_video_stream
from avfeed._media.containers.framing import Framing
from avfeed._media.containers.mp4_timing import sample_timing
from avfeed._media.containers.mpegts import lost_between, packet_grid
from avfeed._media.containers.timeline import JUMP_SECONDS, Ticks
from avfeed._media.video.nal import NAL_CODECS, NalReader
from avfeed._storage import Blob

# Side data that applies to all later packets.
SETTINGS: tuple[Literal["new_extradata", "palette"], ...] = ("new_extradata", "palette")

_BLOCK_HEADER = 32  # at most this many bytes lie between a packet's stated position and its data
MAX_HEADERS = 1024  # bytes of a packet that may hold no frame
_MAX_EMPTY = 4  # empty samples in a row; more are taken for a zeroed table
_MPEG4_HEADERS, _MPEG4_PICTURE = (b"\x00\x00\x01\xb0", b"\x00\x00\x01\x00\x00\x00\x01"), b"\x00\x00\x01\xb6"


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
    headers: tuple[int, ...] = ()  # packets with no frame
    empty: int = 0  # samples of no bytes, which are not listed
    ends_corrupt: bool = False  # the demuxer flagged the last packet
    ends_partial: bool = False  # the file stops within the last packet

    def without_last(self) -> "PacketList":
        """The list of all packets but the last."""
        arrays = {name: value[:-1] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays, ends_corrupt=False, ends_partial=False)  # type: ignore[arg-type]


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
    return (stream.duration or 0) if container_name == "mxf" else 0


class PacketLister:
    """Lists a stream's packets. Iterate to get the first few for decoding, and then call `finish` to list them all."""

    def __init__(self, blob: Blob, container: InputContainer, stream: VideoStream, framing: Framing) -> None:
        self._blob, self._container, self._stream, self._framing = blob, container, stream, framing
        self._format = container_name(container)
        self._declared = _declared_packets(self._format, stream)
        self._rows = array("q")
        self._corrupt: list[int] = []
        self._headers: list[int] = []
        context = stream.codec_context
        self._nal = NalReader(context.name, context.extradata or b"") if context.name in NAL_CODECS else None
        self._is_mpeg4 = context.name == "mpeg4"
        self._reconfigures = False
        self._in_place = not clock_may_jump(container)
        # The last fragment of such a file lists samples that never came.
        self._is_cut_mp4 = self._format == "mov" and framing.ending == "cut"
        self._check_tables()
        self._packets = self._demux()

    def __iter__(self) -> Iterator["av.Packet[Any]"]:
        return self._packets

    def holds_no_picture(self, packet: "av.Packet[Any] | bytes") -> bool:
        """Whether a packet has only headers, as some recorders store one before a keyframe."""
        if len(memoryview(packet)) > MAX_HEADERS:
            return False
        data = bytes(packet)
        if self._nal is not None:
            return self._nal.holds_no_picture(data)
        return self._is_mpeg4 and data.startswith(_MPEG4_HEADERS) and _MPEG4_PICTURE not in data

    def finish(self) -> PacketList:
        """List all packets, including those that were already iterated over."""
        listed = self._from_tables() if self._format == "mov" else None
        if listed is None:
            for _ in self._packets:
                pass
            listed = self._demuxed_so_far()
            self._check_tables()  # a fragmented MP4's have grown meanwhile
            self._check_corrupt(listed)
            if self._format == "mpegts":
                self._check_counters(listed)
            listed = replace(listed, empty=self._check_length(listed))
        return listed

    def _demux(self) -> Iterator["av.Packet[Any]"]:
        for packet in self._until_cut() if self._is_cut_mp4 else self._container.demux(self._stream):
            if not packet.size:
                continue
            if packet.is_corrupt:
                self._corrupt.append(len(self._rows) // 8)
            if packet.size <= MAX_HEADERS and self.holds_no_picture(packet):
                self._headers.append(len(self._rows) // 8)
            self._reconfigures = self._reconfigures or any(packet.has_sidedata(kind) for kind in SETTINGS)
            start = self._data_start(packet) if self._in_place else UNKNOWN
            self._in_place = start != UNKNOWN
            stated = (UNKNOWN if value is None else value for value in (packet.pos, packet.pts, packet.dts))
            self._rows.extend(
                (*stated, packet.size, packet.duration or 0, packet.is_keyframe, packet.is_discard, start)
            )
            yield packet

    def _until_cut(self) -> Iterator["av.Packet[Any]"]:
        for other in self._container.streams:
            other.discard = Discard.default if other.index == self._stream.index else Discard.all
        with suppress(av.InvalidDataError):
            yield from self._container.demux(self._stream)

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
        key[self._headers] = 0
        listed = PacketList(position, size, pts, dts, duration, key > 0, hidden > 0, data_start, self._reconfigures)
        return replace(listed, headers=tuple(self._headers), ends_corrupt=len(size) - 1 in self._corrupt[-1:])

    def _from_tables(self) -> PacketList | None:
        """The list according to the header, if it matches the packets demuxed so far."""
        entries = self._stream.index_entries
        timing = sample_timing(self._blob, self._stream.index, len(entries)) if self._in_place else None
        if timing is None or self._headers:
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
        # A sample of headers takes next to no time from its neighbours.
        brief = np.flatnonzero(4 * timing[0] < timing[0].mean())[:8]
        suspects = [number for number in (*brief, *brief + 1) if number < len(size) and size[number] <= MAX_HEADERS]
        if any(self.holds_no_picture(self._blob.read(int(position[each]), int(size[each]))) for each in suspects):
            return None
        return PacketList(position, size, pts, dts, timing[0], key > 0, hidden > 0, position)

    def _check_tables(self) -> None:
        if self._format != "mov" or self._is_cut_mp4:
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
        corrupt = list(self._corrupt)
        if self._framing.ending != "whole":
            # A parser passes the flag of an unfinished last piece to each frame that ends in it.
            tail = len(listed.size) - 1
            while corrupt and corrupt[-1] >= tail - (self._format != "mov"):
                tail = corrupt.pop()
        for number in corrupt:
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

    def _check_length(self, listed: PacketList) -> int:
        """Raise if packets that the header counts are missing. Returns how many of them are merely empty."""
        missing = self._declared - len(listed.size)
        if missing <= 0 or self._framing.ending == "cut":
            return 0
        is_empty = bytes(not entry.size for entry in self._stream.index_entries) if self._format == "mov" else b""
        if sum(is_empty) < missing or b"\x01" * (_MAX_EMPTY + 1) in is_empty:
            raise self._error(f"the file is damaged: {len(listed.size)} of its {self._declared} frames are there")
        return missing

    def _error(self, cause: str) -> MediaError:
        return MediaError(self._blob.address, cause)
