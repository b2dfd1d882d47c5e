"""Lists the packets of a container's first audio stream, and finds their bytes in the file."""

import array
import dataclasses
import struct
from typing import Any

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Discard

from avfeed._base.errors import MediaError
from avfeed._media.audio.decoders import opus_samples
from avfeed._media.audio.elementary_stream import Frames, Syntax, walk_frames
from avfeed._media.containers.demuxing import UNKNOWN, clock_may_jump, container_name
from avfeed._media.containers.framing import CUT, broken
from avfeed._storage import Blob

MAX_SPILL = 1 << 31

_MAX_FRAMING = 600  # bytes that a container may put before a packet: a page or block header and its lacing


def _integers() -> "array.array[int]":
    return array.array("q")


@dataclasses.dataclass
class Packets:
    """A row for each packet, in decoding order. `offsets` and `spill` are as in `AudioIndex`."""

    offsets: "array.array[int]" = dataclasses.field(default_factory=_integers)
    sizes: "array.array[int]" = dataclasses.field(default_factory=_integers)
    pts: "array.array[int]" = dataclasses.field(default_factory=_integers)  # in the stream's time base
    counts: "array.array[int]" = dataclasses.field(default_factory=_integers)  # samples, if the packets say: Opus
    flagged: list[int] = dataclasses.field(default_factory=list)  # packets that the demuxer flagged as corrupt
    broken: set[int] = dataclasses.field(default_factory=set)  # packets that must not be decoded
    video_dts: "array.array[int]" = dataclasses.field(default_factory=_integers)  # DTS, in broadcast streams
    byte_positions: "array.array[int]" = dataclasses.field(default_factory=_integers)  # demuxer's byte position
    spill: bytearray = dataclasses.field(default_factory=bytearray)
    priming: int | None = None  # samples to drop at the start
    padding: int = 0  # and at the end

    def read(self, blob: Blob, i: int) -> bytes:
        offset, size = self.offsets[i], self.sizes[i]
        return blob.read(offset, size) if offset >= 0 else bytes(self.spill[~offset : ~offset + size])

    def drop_last(self) -> None:
        count = len(self.sizes) - 1
        del self.offsets[count:], self.sizes[count:], self.pts[count:], self.counts[count:], self.byte_positions[count:]
        self.flagged = [i for i in self.flagged if i < count]
        self.padding = 0


def list_frames(blob: Blob, syntax: Syntax) -> tuple[Packets, str | None]:
    """Return the packets of an elementary stream, and its flaw. There are no packets if `syntax` does not match."""
    frames = walk_frames(blob, syntax)
    if not frames.offsets:
        return Packets(), None
    end = frames.offsets[-1] + frames.sizes[-1]
    if len(frames.offsets) > 1 and end < blob.size and blob.read(end - 4, 5) == bytes(5):
        del frames.offsets[-1], frames.sizes[-1]  # Zeros overwrite its end, as in a preallocated file.
        frames.flaw = CUT
    if any(map(_continues_packet, frames.headers)):
        if frames.breaks:
            raise broken(blob, frames.breaks[0][1].start)
        _join_substreams(blob, frames)
    numbers = frames.restore_broken(blob)
    pts = array.array("q", [UNKNOWN]) * len(frames.sizes)
    return Packets(frames.offsets, frames.sizes, pts, broken=set(numbers)), frames.flaw


def _continues_packet(header: bytes) -> bool:
    """Whether this is a frame of E-AC-3 that adds channels, or another programme, to the frame before it."""
    is_eac3 = header.startswith(b"\x0b\x77") and header[5] >> 3 > 10
    return is_eac3 and (header[2] >> 6 == 1 or header[2] >> 3 & 7 > 0)


def _join_substreams(blob: Blob, frames: Frames) -> None:
    offsets, sizes, file = _integers(), _integers(), blob.file()
    for offset, size in zip(frames.offsets, frames.sizes, strict=True):
        file.seek(offset)
        if not _continues_packet(file.read(6)):
            offsets.append(offset)
            sizes.append(size)
        elif sizes:
            sizes[-1] += size
    if frames.is_cut and len(sizes) > 1:  # The last packet may lack a substream.
        del offsets[-1], sizes[-1]
    frames.offsets, frames.sizes = offsets, sizes


def list_packets(blob: Blob, container: InputContainer, stream: AudioStream, *, is_cut_mp4: bool = False) -> Packets:
    """List the packets of a newly opened container. The tables of a truncated MP4 list packets that it lacks."""
    videos = container.streams.video[:1] if clock_may_jump(container) else ()
    for other in container.streams:
        if other not in (stream, *videos):
            other.discard = Discard.all
    has_tables = container_name(container) == "mov" and stream.frames and not is_cut_mp4
    if has_tables and stream.codec_context.codec.canonical_name != "opus":
        if packets := _from_tables(blob, container, stream):
            return packets
        container.seek(stream.index_entries[0].timestamp, stream=stream)
    return _by_demuxing(blob, container, stream)


def _from_tables(blob: Blob, container: InputContainer, stream: AudioStream) -> Packets | None:
    """List packets from an MP4's sample tables, reading only the first and last. None if fragments follow."""
    packets = Packets()
    begun = False
    for entry in stream.index_entries:
        # What an edit list leaves out at the start is priming. Further on, it is not part of the audio.
        if entry.size and not (begun and entry.is_discard):
            begun = not entry.is_discard
            packets.offsets.append(entry.pos)
            packets.sizes.append(entry.size)
            packets.pts.append(entry.timestamp)
    if not packets.sizes:
        return packets
    offsets = np.asarray(packets.offsets)
    needed = int((offsets + np.asarray(packets.sizes)).max())
    if needed > blob.size or offsets.min() < 0:
        raise MediaError(blob.address, f"cut off: its index needs {needed} bytes, and there are {blob.size}")
    packets.priming = _trims(next(container.demux(stream)))[0]
    container.seek(packets.pts[-1], stream=stream)
    for packet in container.demux(stream):
        if packet.size and not packet.is_discard:
            if packet.pos not in packets.offsets[-64:]:
                return None
            packets.padding += _trims(packet)[1]
    return packets


def _by_demuxing(blob: Blob, container: InputContainer, stream: AudioStream) -> Packets:
    packets, file, end = Packets(), blob.file(), 0
    is_opus = stream.codec_context.codec.canonical_name == "opus"
    has_edits, begun = container_name(container) == "mov", False
    for packet in container.demux():
        if not packet.size:
            continue
        if packet.stream_index != stream.index:
            if packet.dts is not None and packet.stream.discard != Discard.all:
                packets.video_dts.append(packet.dts)
            continue
        if has_edits and begun and packet.is_discard:  # as in `_from_tables`
            continue
        begun = not packet.is_discard
        if packet.is_corrupt:
            packets.flagged.append(len(packets.sizes))
        data = bytes(packet)
        begin = max(packet.pos or 0, end)
        file.seek(begin)
        found = file.read(len(data) + _MAX_FRAMING).find(data)
        if found >= 0:
            packets.offsets.append(begin + found)
            end = begin + found + len(data)
        else:
            packets.offsets.append(~len(packets.spill))
            packets.spill += data
            end = begin + len(data)
            if len(packets.spill) > MAX_SPILL:
                raise MediaError(
                    blob.address, "its audio is over the limit of 2 GiB for this container; remux it to MKV"
                )
        priming, padding = _trims(packet)
        if not packets.sizes:
            packets.priming = priming
        packets.padding = packets.padding + padding if padding else 0
        packets.sizes.append(len(data))
        packets.byte_positions.append(max(packet.pos or 0, packets.byte_positions[-1] if packets.byte_positions else 0))
        packets.pts.append(UNKNOWN if packet.pts is None else packet.pts)
        if is_opus:
            packets.counts.append(opus_samples(data[:2]))
    return packets


def _trims(packet: "av.Packet[Any]") -> tuple[int | None, int]:
    """The samples that the container wants dropped from the start of the stream, and from the end of this packet."""
    if not packet.has_sidedata("skip_samples"):
        return None, 0
    priming, padding = struct.unpack_from("<II", bytes(packet.get_sidedata("skip_samples")))
    return priming, padding
