"""Detects corruption that FFmpeg's demuxers skip silently, and that would look like a short or a frozen video.

Most containers are a sequence of length-prefixed boxes, elements or chunks. Each check walks that sequence to the end.
"""

import struct
from collections.abc import Callable

import numpy as np

from avfeed._media.containers.framing import (
    MISCOUNTED,
    REPEATED,
    ZEROS,
    Framing,
    broken,
    cut_at,
    occurs_after,
    padded_from,
    spare_bytes,
)
from avfeed._media.containers.mp4_framing import check_mp4
from avfeed._media.containers.mpegts import PACKET_SIZE, SYNC, ends_with_mpeg_audio, ends_within_pes, packet_grid
from avfeed._media.containers.small_formats import (
    check_dv,
    check_gif,
    check_ivf,
    check_nut,
    check_obu,
    check_ogg_end,
    check_program_stream,
    check_y4m,
)
from avfeed._storage import Blob

_BARE_VIDEO = ("h264", "hevc", "vvc", "m4v", "h263", "mpegvideo", "vc1", "av1")
_EBML, _SEGMENT, _CLUSTER, _BLOCKS = 0x1A45DFA3, 0x18538067, 0x1F43B675, (0xA3, 0xA0)
_CLUSTER_MARKER = _CLUSTER.to_bytes(4, "big")
_FLV_TAGS = (8, 9, 15, 18)
_FLV_MARKER = rb"\x00...[\x08\x09]......\x00\x00\x00\x00"  # a tag's size, then the next tag's header
_AVI_PLACEHOLDERS = (0, 0x7FFFFFFF, 0xFFFFFFFF)
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_SYNC = 0x82


def check_framing(blob: Blob, container_name: str) -> Framing:
    """Raise if the container's structure is damaged, or is shorter than it promises. Otherwise say how it ends."""
    if check := _CHECKS.get(container_name):
        return check(blob)
    return Framing(blob.size, None, "unknown" if container_name in _BARE_VIDEO else "whole")


def _matroska(blob: Blob) -> Framing:
    """Elements: an id and a size, whose leading zero bits count their further bytes. All ones is an unknown size."""
    file, position, end = blob.file(), 0, blob.size
    is_live, cluster_end, flaw = False, 0, None
    while position < end:
        file.seek(position)
        head = file.read(12).ljust(12, b"\x80")
        id_length = 9 - head[0].bit_length()
        size_length = 9 - head[min(id_length, 4)].bit_length()
        element = int.from_bytes(head[:id_length], "big")
        unknown = (1 << 7 * size_length) - 1
        size = int.from_bytes(head[id_length : id_length + size_length], "big") & unknown
        body = position + id_length + size_length
        is_open = size == unknown or (element == _SEGMENT and size == 0)
        excess = body + (0 if is_open else size) - blob.size
        if element == _SEGMENT and body <= blob.size and excess in (1, body - position, body):
            flaw = MISCOUNTED
        elif id_length > 4 or size_length > 8 or (excess > 0 and not (element == _CLUSTER and body <= blob.size)):
            if not is_live or position < cluster_end <= blob.size:
                raise broken(blob, position)
            is_cut = element in _BLOCKS or (body > blob.size and head[0] > 0) or cluster_end > blob.size
            padded = padded_from(blob, position, rb"." + _CLUSTER_MARKER)
            return cut_at(position) if is_cut else padded
        elif element == _SEGMENT:
            flaw = MISCOUNTED if size == 0 else flaw
            is_live, end = is_open, blob.size if is_open else body + size
        elif element == _EBML and position:
            flaw = REPEATED
        elif element == _CLUSTER:
            cluster_end = 0 if is_open else body + size
        position = body if element in (_SEGMENT, _CLUSTER) else body + size
    if cluster_end <= blob.size:
        return Framing(blob.size, flaw or spare_bytes(blob.size - position))
    if not is_live:
        raise broken(blob, blob.size)
    return cut_at(blob.size)


def _flv(blob: Blob) -> Framing:
    """Tags: a type, a 24-bit size, seven more bytes, the body, and the size again."""
    file = blob.file()
    position = int.from_bytes(blob.read(5, 4), "big") + 4
    while position < blob.size:
        file.seek(position)
        head = file.read(4)
        end = position + 11 + int.from_bytes(head[1:], "big")
        if head[0] & 0x1F in _FLV_TAGS and end <= blob.size:
            position = end + 4
        elif _flv_promises_more(blob, position):
            raise broken(blob, position)
        elif head[0] in _FLV_TAGS and not _ends_with_flv_tag(blob):
            return cut_at(position)
        else:
            return padded_from(blob, position, _FLV_MARKER)
    return Framing(blob.size)


def _flv_promises_more(blob: Blob, end: int) -> bool:
    """Whether the metadata states a size beyond `end`, or a duration and no size. A live stream's are 0."""
    head = blob.read(0, min(blob.size, 4096))
    for name, most in (b"\x00\x08filesize\x00", end), (b"\x00\x08duration\x00", 0):
        value = head.partition(name)[2][:8]
        if len(value) == 8:
            return bool(struct.unpack(">d", value)[0] > most)
    return False


def _ends_with_flv_tag(blob: Blob) -> bool:
    size = int.from_bytes(blob.read(blob.size - 4), "big")
    return 11 < size < blob.size - 4 and int.from_bytes(blob.read(blob.size - size - 3, 3), "big") == size - 11


def _transport_stream(blob: Blob) -> Framing:
    """Fixed-size packets that start with a sync byte. A frame's last packet need not be marked as that."""
    start, step = packet_grid(blob)
    if not step:
        if bytes(PACKET_SIZE) in blob.read(0, min(blob.size, 2048)):  # otherwise a recorder's own header may come first
            raise broken(blob, 0)
        return Framing(blob.size, None, "unknown")
    count = _count_synced(blob, start, blob.size - PACKET_SIZE + 1, step, SYNC)
    following = start + count * step
    end = min(following - 4 * (step == 192), blob.size)  # those have a timestamp before the sync byte
    if end == blob.size:
        return cut_at(end) if ends_within_pes(blob) else Framing(end, None, "unknown")
    if blob.read(following, 1)[0] == SYNC if following < blob.size else any(blob.read(end)):
        return cut_at(end)
    if ends_with_mpeg_audio(blob, end) and not occurs_after(blob, end, rb"[^\x00]"):
        return Framing(end, spare_bytes(blob.size - end), "unknown")  # Its frames end in zeros of their own.
    return padded_from(blob, end, b"G.{%d}G.{%d}G" % (step - 1, step - 1))._replace(ending="unknown")


def _avi(blob: Blob) -> Framing:
    """Chunks: four letters, a 32-bit size and a body padded to even length. RIFF and LIST chunks hold others."""
    file, position, end = blob.file(), 0, 0
    is_open = has_index = False
    flaw, stated_frames, frames = None, None, 0
    while position < blob.size:
        file.seek(position)
        head = file.read(44)
        kind, size = struct.unpack_from("<4sI", head.ljust(8, b"0"))
        if kind == b"RIFF":
            is_open = size in _AVI_PLACEHOLDERS  # when written to a pipe, or never finished
            end = blob.size if is_open else position + 8 + size
            if end > blob.size and end - blob.size not in (1, 8):
                raise broken(blob, position)
            flaw = "its header states no size" if is_open else MISCOUNTED if end > blob.size else flaw
        elif position >= end:
            return Framing(blob.size, flaw or spare_bytes(blob.size - position))
        holds_others = kind in (b"RIFF", b"LIST")
        is_chunk = kind.replace(b" ", b"0").isalnum()
        if not is_chunk or position + (12 if holds_others else 8 + size) > blob.size:
            if not is_open:
                raise broken(blob, position)
            padded = padded_from(blob, position, rb".\d\d(d[bc]|wb)..\x00\x00")
            return cut_at(position) if kind[:2].isdigit() or holds_others else padded
        if kind == b"strh" and head[8:12] == b"vids" and stated_frames is None:
            stated_frames = int.from_bytes(head[40:], "little")
        has_index = has_index or kind in (b"idx1", b"indx")
        frames += kind[2:] in (b"dc", b"db")
        position += 12 if holds_others else 8 + size + size % 2
    if flaw is None and frames and stated_frames not in (None, frames):
        flaw = f"its header counts {stated_frames} frames, and it has {frames}"
    return Framing(blob.size, flaw if flaw or has_index else "it has no index")


def _asf(blob: Blob) -> Framing:
    """A header that gives the size and the number of packets, then the packets, which all start with 0x82."""
    header = blob.read(0, min(int.from_bytes(blob.read(16, 8), "little") + 50, blob.size, 1 << 24))
    start, properties = len(header), header.find(_ASF_PROPERTIES)
    if not 0 < properties < start - 104:
        return Framing(blob.size)
    size, count, flags, step = struct.unpack_from("<Q8xQ24xII", header, properties + 40)
    if not step or start == blob.size or blob.read(start, 1)[0] != _ASF_SYNC:  # an unusual layout
        return Framing(blob.size)
    end = start + step * _count_synced(blob, start, blob.size - step + 1, step, _ASF_SYNC)
    if flags & 1:  # a broadcast, which states no length
        is_cut = 0 < blob.size - end < step and blob.read(end, 1)[0] == _ASF_SYNC
        if is_cut:
            return cut_at(end)
        if blob.read(end, min(len(ZEROS), blob.size - end)) == ZEROS:  # Its own packets end in zeros, as padding.
            raise broken(blob, end)
        return Framing(blob.size)
    if end < start + count * step:
        raise broken(blob, end)
    return Framing(blob.size, spare_bytes(blob.size - size) if size >= end else None)


def _count_synced(blob: Blob, start: int, stop: int, step: int, sync_byte: int) -> int:
    """Of every `step`-th byte from `start` to `stop`, how many in a row are `sync_byte`."""
    stride = max((1 << 20) // step, 1) * step
    for position in range(start, stop, stride):
        data = np.frombuffer(blob.read(position, min(stride, stop - position)), np.uint8)
        lost = np.flatnonzero(data[::step] != sync_byte)
        if len(lost):
            return (position - start) // step + int(lost[0])
    return len(range(start, stop, step))


_CHECKS: dict[str, Callable[[Blob], Framing]] = {
    "mov": check_mp4,
    "matroska": _matroska,
    "flv": _flv,
    "mpegts": _transport_stream,
    "mpeg": check_program_stream,
    "avi": _avi,
    "asf": _asf,
    "dv": check_dv,
    "gif": check_gif,
    "ivf": check_ivf,
    "nut": check_nut,
    "obu": check_obu,
    "ogg": check_ogg_end,
    "yuv4mpegpipe": check_y4m,
}
