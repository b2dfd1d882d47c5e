"""Detects lost packets in an MPEG transport stream from its continuity counters, which FFmpeg does not expose."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from avfeed._storage import Blob

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

PACKET_SIZE, SYNC = 188, 0x47

_NULL_PID = 0x1FFF
_MPEG_AUDIO = re.compile(rb"\xff[\xe2-\xe5\xf2-\xf5\xfa-\xfd]")
_BATCH = 1 << 15  # packets in memory at a time
_TAIL = 1 << 11  # packets among which a stream's last is looked for


def packet_grid(blob: Blob) -> tuple[int, int]:
    """The first packet's offset and the packet stride (188, 192 or 204 bytes). Both are 0 if none fits."""
    head = blob.read(0, min(blob.size, 2048))
    grids = ((start, step) for step in (PACKET_SIZE, 192, 204) for start in range(step))
    return next((grid for grid in grids if set(head[grid[0] :: grid[1]]) == {SYNC}), (0, 0))


def lost_between(blob: Blob, stream_id: int, starts: Integers, stops: Integers, *, torn: bool = False) -> Mask:
    """For each range of bytes, whether packets were lost in it. With `torn`, only inside this stream's PES packets.

    Each PID has a continuity counter modulo 16, so one can hide a loss that another shows. A counter that restarts at 0
    with a new PES packet, or that has the discontinuity indicator set, marks a splice and not a loss.
    """
    if not len(starts):
        return np.zeros(0, np.bool_)
    begins, ends = [], []
    for positions, pids, counters, unit_start, discontinuity in _headers(blob):
        steps, own = np.diff(counters) % 16, pids[1:] == stream_id
        joins = ((counters == 0) & (unit_start > 0)) | (discontinuity > 0)
        # A packet may be sent twice, and some muxers never increment the counters of their tables.
        skips = (pids[:-1] == pids[1:]) & ((steps > 1) | ((steps == 0) & own)) & ~joins[1:]
        if torn:
            skips &= own & (unit_start[1:] == 0) & (steps > 1)
        begins += positions[:-1][skips].tolist()
        ends += positions[1:][skips].tolist()
    # Of the skips that begin before a range ends, all overlap it but those that end before it begins.
    return np.searchsorted(sorted(begins), stops, "left") > np.searchsorted(sorted(ends), starts, "right")


def ends_whole(blob: Blob, stream_id: int, end: int) -> bool:
    """Whether a stream's last packet before `end` is filled up with stuffing, as only the last one of a frame is."""
    for pid, packet in _last_packets(blob, end):
        if pid == stream_id:
            flags, extra, extra_flags = packet[3:6]
            # An adaptation field that announces nothing is stuffing. One with a clock reference has 7 bytes of its own.
            is_stuffed = extra == 0 or extra_flags == 0 or (7 < extra < 184 and packet[4 + extra] == 0xFF)
            return bool(flags & 0x20) and is_stuffed
    return False


def ends_within_pes(blob: Blob) -> bool:
    """Whether the file's last packet belongs to a PES packet that states a greater length than it has."""
    return _is_unfinished(_last_pes(blob, blob.size))


def ends_with_mpeg_audio(blob: Blob, end: int) -> bool:
    """Whether the last packet before `end` completes a PES packet of MP2 or MP3 frames."""
    pes = _last_pes(blob, end)
    return len(pes) > 8 and _MPEG_AUDIO.match(pes, 9 + pes[8]) is not None and not _is_unfinished(pes)


def _is_unfinished(pes: bytes) -> bool:
    return pes.startswith(b"\x00\x00\x01") and 6 + int.from_bytes(pes[4:6], "big") > len(pes)


def _last_pes(blob: Blob, end: int) -> bytes:
    """The PES packet to which the last packet before `end` belongs. Empty if its start is not near."""
    last_pid, payloads = None, []
    for pid, packet in _last_packets(blob, end):
        last_pid = pid if last_pid is None else last_pid
        if pid == last_pid:
            payloads.append(packet[5 + packet[4] :] if packet[3] & 0x20 else packet[4:])
            if packet[1] & 0x40:
                return b"".join(reversed(payloads))
    return b""


def _last_packets(blob: Blob, end: int) -> Iterator[tuple[int, bytes]]:
    """The PID and the bytes of the last packets before `end` that have a payload, from the last one back."""
    start, step = packet_grid(blob)
    if not step:
        return
    start += max((end - start) // step - _TAIL, 0) * step
    data = blob.read(start, end - start)
    for at in reversed(range(0, len(data) - PACKET_SIZE + 1, step)):
        pid = (data[at + 1] & 0x1F) << 8 | data[at + 2]
        if data[at + 3] & 0x10 and pid != _NULL_PID:
            yield pid, data[at : at + PACKET_SIZE]


def _headers(blob: Blob) -> Iterator[Integers]:
    """For each packet with a payload: position, PID, continuity counter, unit start and discontinuity indicator.

    They come in batches, sorted by PID. Each PID's last packet is repeated in the next batch.
    """
    start, step = packet_grid(blob)
    last = np.zeros((5, 0), np.int64)
    for at in range(start, blob.size - PACKET_SIZE + 1, step * _BATCH) if step else ():
        data = np.frombuffer(blob.read(at, min(step * _BATCH, blob.size - at)), np.uint8)
        rows = np.arange(0, len(data) - PACKET_SIZE + 1, step)
        high, low, flags, extra, extra_flags = (data[rows + i].astype(np.int64) for i in range(1, 6))
        pids = (high & 0x1F) << 8 | low
        discontinuity = (flags & 0x20 > 0) & (extra > 0) & (extra_flags & 0x80 > 0)
        columns = np.stack([at + rows, pids, flags & 15, high & 0x40, discontinuity])
        batch = np.concatenate([last, columns[:, (flags & 0x10 > 0) & (pids != _NULL_PID)]], 1)
        batch = batch[:, np.argsort(batch[1], kind="stable")]
        last = batch[:, np.diff(batch[1], append=_NULL_PID) != 0]
        yield batch
