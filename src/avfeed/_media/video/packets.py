"""Reads a range of video packets: by byte range if the index allows it, and otherwise through the demuxer."""

from collections.abc import Generator, Iterator
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.packet import PacketSideData
from av.video.stream import VideoStream

from avfeed._base.errors import MediaError
from avfeed._base.shortage import raise_if_short
from avfeed._media.containers.demuxing import UNKNOWN
from avfeed._media.containers.framing import ZEROS
from avfeed._media.video.index import VideoIndex
from avfeed._media.video.packet_list import SETTINGS
from avfeed._storage import Blob

_MAX_READ = 1 << 20
_MAX_GAP = 1 << 18  # of other streams' bytes within one read
_MAX_TAIL = 1 << 16  # a demuxer reads beyond the last packet wanted


def byte_ranges(index: VideoIndex, first: int, last: int) -> Iterator[tuple[int, int, list[tuple[int, int]]]]:
    """Group a direct stream's packets `first` to `last` into reads: start, length, and each packet's start and size."""
    table = index.packets[first : last + 1]
    group: list[tuple[int, int]] = []
    low = high = 0
    for start, size in zip(table["start"].tolist(), table["size"].tolist(), strict=True):
        if group and not (high <= start <= high + _MAX_GAP and start - low < _MAX_READ):
            yield low, high - low, group
            group = []
        if not group:
            low = start
        group.append((start, size))
        high = start + size
    yield low, high - low, group


def read_packets(blob: Blob, index: VideoIndex, first: int, last: int) -> Iterator[bytes]:
    """The bytes of a direct stream's packets `first` to `last`."""
    for low, length, group in byte_ranges(index, first, last):
        data = blob.read(low, length)
        for start, size in group:
            yield data[start - low : start - low + size]


def runs_into_zeros(blob: Blob, index: VideoIndex, number: int) -> bool:
    """Whether zeros follow a direct stream's packet. Always False with PCM audio, whose silence is zeros too."""
    end = int(index.packets["start"][number]) + int(index.packets["size"][number])
    pcm = index.info.soundtrack.get("audio_codec", "").startswith("pcm")
    return not pcm and blob.read(end, min(len(ZEROS), blob.size - end)) == ZEROS


def prefetch_packets(blob: Blob, index: VideoIndex, first: int, last: int) -> None:
    """Prefetch packets `first` to `last` from remote storage."""
    if index.info.direct:
        for low, length, _ in byte_ranges(index, first, last):
            blob.prefetch(low, length)
        return
    table = index.packets[first : last + 2]
    known = table[table["start"] >= 0]
    if len(known):
        low, high = int(known["start"].min()), int((known["start"] + known["size"]).max())
        blob.prefetch(low, min(high + _MAX_TAIL, blob.size) - low)


def demux_packets(
    blob: Blob,
    container: InputContainer,
    stream: VideoStream,
    index: VideoIndex,
    first: int,
    last: int,
    *,
    seek: int | None,
) -> Generator["av.Packet[Any]", None, None]:
    """Yield packets `first` to `last`. `SeekMissed` can only be raised before the first is yielded.

    `seek` is the packet to seek to, `first` or an earlier one. Without one, the container must be newly opened.
    """
    packets = (packet for packet in container.demux(stream) if packet.size)
    number, packet = _seek(container, stream, packets, index, seek) if seek else (0, next(packets, None))
    settings: dict[str, PacketSideData] = {}
    for size in index.packets["size"][number : last + 1].tolist():
        if packet is None or packet.size != size:
            if seek and number <= first:
                raise SeekMissed
            raise MediaError(blob.address, f"video packet {number} is damaged, or the file has changed")
        if number <= first:
            settings.update({kind: packet.get_sidedata(kind) for kind in SETTINGS if packet.has_sidedata(kind)})
        if number == first:
            for setting in settings.values():
                packet.set_sidedata(setting)
        if number >= first:
            yield packet
        number += 1
        if number <= last:
            packet = next(packets, None)


class SeekMissed(Exception):
    """The demuxer's seek did not land at or before the wanted packet."""


def _seek(
    container: InputContainer, stream: VideoStream, packets: Iterator["av.Packet[Any]"], index: VideoIndex, first: int
) -> tuple[int, "av.Packet[Any]"]:
    """Seek to `first`, or to the nearest earlier packet with its own byte position. Returns (number, packet)."""
    table = index.packets
    # Packets that share a block of the container have one position between them, or none.
    while first and (table["start"][first] == UNKNOWN or table["start"][first] == table["start"][first - 1]):
        first -= 1
    start, size = int(table["start"][first]), int(table["size"][first])
    gop = int(np.searchsorted(index.keys, np.int32(first), "right")) - 1
    try:
        if index.info.seek == "bytes":
            container.seek(max(start, 0), unsupported_byte_offset=True)
        else:
            container.seek(int(table["stamp"][index.keys[max(gop, 0)]]), stream=stream)
    except av.FFmpegError as error:
        raise_if_short(error)
        raise SeekMissed from error
    for packet in packets:
        if packet.pos is not None and packet.pos >= start:
            if (packet.pos, packet.size) == (start, size):
                return first, packet
            break
    raise SeekMissed
