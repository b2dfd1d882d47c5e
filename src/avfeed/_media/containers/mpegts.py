"""What the packet headers of an MPEG transport stream tell, and FFmpeg's demuxer does not pass on."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from avfeed._storage import Blob

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

PACKET_SIZE, SYNC = 188, 0x47

_FILLER = 0x1FFF
_BATCH = 1 << 15  # packets in memory at a time


def packet_grid(blob: Blob) -> tuple[int, int]:
    """Where the first packet starts, and the step to the next, which some files make longer. Zeros if unclear."""
    head = blob.read(0, min(blob.size, 2048))
    grids = ((start, step) for step in (PACKET_SIZE, 192, 204) for start in range(step))
    return next((grid for grid in grids if set(head[grid[0] :: grid[1]]) == {SYNC}), (0, 0))


def lost_between(blob: Blob, stream_id: int, starts: Integers, stops: Integers, *, torn: bool = False) -> Mask:
    """For each range of bytes, whether packets were lost in it. With `torn`, from within a piece of this stream.

    Each stream counts its packets modulo 16, so one stream's count can hide a loss that another's shows. A count that
    starts again at 0 with a new piece, or whose break is announced, marks a join.
    """
    if not len(starts):
        return np.zeros(0, np.bool_)
    begins, ends = [], []
    for positions, ids, counts, opens, announced in _headers(blob):
        steps, own = np.diff(counts) % 16, ids[1:] == stream_id
        joins = ((counts == 0) & (opens > 0)) | (announced > 0)
        # A packet may be sent twice, and some muxers never count their tables.
        skips = (ids[:-1] == ids[1:]) & ((steps > 1) | ((steps == 0) & own)) & ~joins[1:]
        if torn:
            skips &= own & (opens[1:] == 0) & (steps > 1)
        begins += positions[:-1][skips].tolist()
        ends += positions[1:][skips].tolist()
    # Of the skips that begin before a range ends, all overlap it but those that end before it begins.
    return np.searchsorted(sorted(begins), stops, "left") > np.searchsorted(sorted(ends), starts, "right")


def _headers(blob: Blob) -> Iterator[Integers]:
    """Of each packet with a payload: its position, stream and count, and whether it opens a piece or a break.

    They come in batches, sorted by stream. Each stream's last packet is repeated in the next batch.
    """
    start, step = packet_grid(blob)
    last = np.zeros((5, 0), np.int64)
    for at in range(start, blob.size - PACKET_SIZE + 1, step * _BATCH) if step else ():
        data = np.frombuffer(blob.read(at, min(step * _BATCH, blob.size - at)), np.uint8)
        rows = np.arange(0, len(data) - PACKET_SIZE + 1, step)
        high, low, flags, extra, extra_flags = (data[rows + i].astype(np.int64) for i in range(1, 6))
        ids = (high & 0x1F) << 8 | low
        announced = (flags & 0x20 > 0) & (extra > 0) & (extra_flags & 0x80 > 0)
        columns = np.stack([at + rows, ids, flags & 15, high & 0x40, announced])
        batch = np.concatenate([last, columns[:, (flags & 0x10 > 0) & (ids != _FILLER)]], 1)
        batch = batch[:, np.argsort(batch[1], kind="stable")]
        last = batch[:, np.diff(batch[1], append=_FILLER) != 0]
        yield batch
