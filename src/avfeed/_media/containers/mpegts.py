"""Detects lost packets in an MPEG transport stream from its continuity counters, which FFmpeg does not expose."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from avfeed._storage import Blob

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

PACKET_SIZE, SYNC = 188, 0x47

_NULL_PID = 0x1FFF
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
    start, step = packet_grid(blob)
    if not step:
        return False
    start += max((end - start) // step - _TAIL, 0) * step
    data = blob.read(start, end - start)
    for at in reversed(range(0, len(data) - PACKET_SIZE + 1, step)):
        high, low, flags, extra, extra_flags = data[at + 1 : at + 6]
        if (high & 0x1F) << 8 | low == stream_id and flags & 0x10:
            # An adaptation field that announces nothing is stuffing. One with a clock reference has 7 bytes of its own.
            is_stuffed = extra == 0 or extra_flags == 0 or (extra > 7 and data[at + 4 + extra] == 0xFF)
            return bool(flags & 0x20) and is_stuffed
    return False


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
