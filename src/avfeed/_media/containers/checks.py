"""Detects damage that FFmpeg's demuxers skip silently, which would otherwise look like a short or a frozen video.

Most containers are a sequence of length-prefixed boxes, elements or chunks. Each check walks that sequence to the end.
"""

import struct
from collections.abc import Callable

import numpy as np

from avfeed._base.errors import MediaError
from avfeed._media.containers.mpegts import PACKET_SIZE, SYNC, packet_grid
from avfeed._storage import Blob

_SEGMENT, _CLUSTER = 0x18538067, 0x1F43B675
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


def check_framing(blob: Blob, container_name: str) -> None:
    """Raise if the container's structure is damaged or truncated."""
    if check := _CHECKS.get(container_name):
        check(blob)


def _broken(blob: Blob, position: int) -> MediaError:
    return MediaError(blob.address, f"the file is cut off or damaged at byte {position} of {blob.size}")


def _mp4(blob: Blob) -> None:
    """Boxes: a 32-bit size (1: a 64-bit one follows the type; 0: to the end) and a four-letter type."""
    position, fragmented = 0, False
    while position + 8 <= blob.size:
        head = blob.read(position, min(16, blob.size - position))
        size, kind = struct.unpack_from(">I4s", head)
        size = int.from_bytes(head[8:], "big") if size == 1 else size or blob.size - position
        fragmented = fragmented or kind == b"moof"
        if not (kind.isalnum() and 8 <= size <= blob.size - position):
            if fragmented or kind == b"moov":
                raise _broken(blob, position)
            return  # phones append data of their own, and the sample tables are checked elsewhere
        position += size


def _matroska(blob: Blob) -> None:
    """Elements: an id and a size, whose leading zero bits count their further bytes. All ones is an unknown size."""
    file, position, end = blob.file(), 0, blob.size
    while position < end:
        file.seek(position)
        head = file.read(12).ljust(12, b"\xff")
        id_length = 9 - head[0].bit_length()
        size_length = 9 - head[min(id_length, 4)].bit_length()
        element = int.from_bytes(head[:id_length], "big")
        unknown = (1 << 7 * size_length) - 1
        size = int.from_bytes(head[id_length : id_length + size_length], "big") & unknown
        body = position + id_length + size_length
        if id_length > 4 or size_length > 8 or body + (0 if size == unknown else size) > blob.size:
            raise _broken(blob, position)
        if element == _SEGMENT and size != unknown:
            end = body + size
        position = body if element in (_SEGMENT, _CLUSTER) else body + size


def _flv(blob: Blob) -> None:
    """Tags: a type, a 24-bit size, seven more bytes, the body, and the size again."""
    file = blob.file()
    position = int.from_bytes(blob.read(5, 4), "big") + 4
    while position < blob.size:
        file.seek(position)
        head = file.read(4)
        end = position + 11 + int.from_bytes(head[1:], "big")
        if head[0] & 0x1F not in (8, 9, 15, 18) or end > blob.size:
            raise _broken(blob, position)
        position = end + 4


def _transport_stream(blob: Blob) -> None:
    """Fixed-size packets that start with a sync byte."""
    start, step = packet_grid(blob)
    if step:
        last_packet = start + (blob.size - start - 1) // step * step
        _check_sync_bytes(blob, start, last_packet + PACKET_SIZE, step, SYNC)
    elif bytes(PACKET_SIZE) in blob.read(0, min(blob.size, 2048)):  # otherwise a recorder's own header may come first
        raise _broken(blob, 0)


def _avi(blob: Blob) -> None:
    """Chunks: four letters, a 32-bit size and a body padded to even length. RIFF and LIST chunks hold others."""
    file, position, end = blob.file(), 0, 0
    while position + 8 <= blob.size:
        file.seek(position)
        kind, size = struct.unpack("<4sI", file.read(8))
        if kind == b"RIFF":
            end = position + 8 + size if 0 < size < 0xFFFFFFFF else blob.size  # unset when written to a pipe
        elif position >= end:
            return
        holds_others = kind in (b"RIFF", b"LIST")
        if not kind.replace(b" ", b"0").isalnum() or max(end, 0 if holds_others else position + size) > blob.size + 1:
            raise _broken(blob, position)
        position += 12 if holds_others else 8 + size + size % 2


def _asf(blob: Blob) -> None:
    """A header that gives the size and the number of packets, then the packets, which all start with 0x82."""
    header = blob.read(0, min(int.from_bytes(blob.read(16, 8), "little") + 50, blob.size, 1 << 24))
    properties = header.find(_ASF_PROPERTIES)
    if not 0 < properties < len(header) - 104:
        return
    count, flags, step = struct.unpack_from("<Q24xII", header, properties + 56)
    if flags & 1 or not step or blob.read(len(header), 1) != b"\x82":  # a broadcast, or an unusual layout
        return
    _check_sync_bytes(blob, len(header), len(header) + count * step, step, 0x82)


def _check_sync_bytes(blob: Blob, start: int, stop: int, step: int, sync_byte: int) -> None:
    """Check that every `step`-th byte is `sync_byte`."""
    if stop > blob.size:
        raise _broken(blob, blob.size)
    stride = max((1 << 20) // step, 1) * step
    for position in range(start, stop, stride):
        data = np.frombuffer(blob.read(position, min(stride, stop - position)), np.uint8)
        lost = np.flatnonzero(data[::step] != sync_byte)
        if len(lost):
            raise _broken(blob, position + int(lost[0]) * step)


def _gif(blob: Blob) -> None:
    """The last block is closed by a zero, and the file by a semicolon."""
    if b"\x00;" not in blob.read(max(blob.size - 16, 0)):
        raise _broken(blob, blob.size)


_CHECKS: dict[str, Callable[[Blob], None]] = {
    "mov": _mp4,
    "matroska": _matroska,
    "flv": _flv,
    "mpegts": _transport_stream,
    "avi": _avi,
    "asf": _asf,
    "gif": _gif,
}
