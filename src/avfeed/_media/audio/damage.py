"""Detects audio that is missing from a container. Demuxers skip such gaps, so all later audio would play early."""

import struct
import zlib

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._media.audio.packets import Packets
from avfeed._media.containers.checks import check_framing
from avfeed._media.containers.mpegts import lost_between
from avfeed._media.containers.timeline import JUMP_SECONDS
from avfeed._storage import Blob

_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_FIRST_PAGE, _LAST_PAGE = 2, 4
_NEARBY = 64  # packets: a transport stream flags only the first of those in one PES packet
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


def check_container(blob: Blob, name: str) -> None:
    """Raise if the container's own structure is broken or unfinished."""
    check_framing(blob, name)
    if name == "ogg":
        _check_ogg(blob)
    elif name == "asf":
        _check_asf(blob)


def check_packets(blob: Blob, name: str, packets: Packets, *, joinable: bool) -> None:
    """Raise if packets are incomplete or missing. A `joinable` stream may consist of spliced segments."""
    if packets.flawed and not joinable:
        raise _missing(blob, packets.flawed[0])
    sizes = np.asarray(packets.sizes)
    if name == "aac":  # ADTS frames are contiguous, except for ID3 tags.
        offsets = np.asarray(packets.offsets)
        for i in np.flatnonzero(offsets[1:] != (offsets + sizes)[:-1]):
            if offsets[i] < 0 or blob.read(int(offsets[i] + sizes[i]), 3) not in (b"ID3", b"TAG"):
                raise _missing(blob, int(i) + 1)
    elif name in ("ac3", "eac3"):
        # Their parser adds what it cannot read to the frame before, and their decoder hides a frame that is cut short.
        oversized = np.flatnonzero(sizes[:-1] > 1.5 * np.median(sizes))
        if len(oversized):
            raise _missing(blob, int(oversized[0]))
        if len(sizes) > 1 and sizes[-1] < sizes[:-1].min() - 2:
            raise _missing(blob, len(sizes) - 1)


def check_joins(blob: Blob, packets: Packets, lost_seconds: NDArray[np.float64]) -> None:
    """Raise if a packet flagged as corrupt is next to a timestamp gap. Without a gap it only marks a splice."""
    for i in packets.flawed:
        near = lost_seconds[max(i - _NEARBY, 0) : i + _NEARBY]
        if ((near > 0.005) & (near <= JUMP_SECONDS)).any():
            raise _missing(blob, i)


def check_pauses(blob: Blob, stream_id: int, packets: Packets, lost_frames: NDArray[np.float64]) -> None:
    """Raise if a transport stream lost packets in a timestamp gap. The demuxer flags only partial PES packets."""
    places = np.asarray(packets.places)
    pauses = 1 + np.flatnonzero(lost_frames[1 : len(places)] > 0.9)
    # A frame that straddles two PES packets may be listed with either.
    stops = places[np.minimum(pauses + 1, len(places) - 1)]
    holes = pauses[lost_between(blob, stream_id, places[pauses - 1], stops)]
    if len(holes):
        raise _missing(blob, int(holes[0]))


def _missing(blob: Blob, packet: int) -> MediaError:
    return MediaError(blob.address, f"cut off or damaged: sound is missing at packet {packet}")


def _check_ogg(blob: Blob) -> None:
    """Pages: "OggS", flags, a position, the stream's number, the page's, a CRC, and a table of the body's size."""
    file, position, flags = blob.file(), 0, _FIRST_PAGE
    expected: dict[int, int] = {}
    while position < blob.size:
        head = file.read(27)
        if not head.startswith(b"OggS") and flags & _LAST_PAGE:
            return  # A tag follows the last page.
        began = not flags & _FIRST_PAGE
        flags, stream, number, crc, segments = struct.unpack("<5xB8xII4sB", head.ljust(27))
        table = file.read(segments)
        page = head[:22] + bytes(4) + head[26:] + table + file.read(sum(table))
        if flags & _FIRST_PAGE and began and _ogg_crc(page) == crc:
            raise MediaError(blob.address, "it is several Ogg files joined together; convert it to one stream")
        if _ogg_crc(page) != crc or number != expected.get(stream, number):
            raise MediaError(blob.address, f"cut off or damaged at byte {position} of {blob.size}")
        expected[stream] = number + 1
        position += len(page)


def _ogg_crc(page: bytes) -> bytes:
    """Ogg's CRC-32: zlib's polynomial, but with the opposite bit order and no inversion."""
    return (zlib.crc32(page.translate(_REVERSED), 0xFFFFFFFF) ^ 0xFFFFFFFF).to_bytes(4, "big").translate(_REVERSED)


def _check_asf(blob: Blob) -> None:
    """Its header states the file's size, unless a flag says that it was a broadcast."""
    head = blob.read(0, min(blob.size, 1 << 16))
    at = head.find(_ASF_FILE_PROPERTIES)
    if 0 <= at <= len(head) - 92:
        size, flags = struct.unpack_from("<Q40xI", head, at + 40)
        if size > blob.size and not flags & 1:
            raise MediaError(blob.address, f"cut off: its header promises {size} bytes, and there are {blob.size}")
