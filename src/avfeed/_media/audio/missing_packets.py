"""Detects audio that is missing from a container. Demuxers skip such gaps, so all later audio would play early."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._media.audio.flac_stream import STREAMINFO_END, last_frame_stop
from avfeed._media.audio.packets import Packets
from avfeed._media.containers.demuxing import UNKNOWN
from avfeed._media.containers.mpegts import lost_between
from avfeed._media.containers.timeline import JUMP_SECONDS
from avfeed._storage import Blob

_LARGEST_MP3_FRAME = 2881  # bytes
_NEARBY = 64  # packets: a transport stream flags only the first of those in one PES packet


def check_packets(blob: Blob, packets: Packets) -> None:
    """Raise if the demuxer flagged a packet as corrupt. Not for streams that may be spliced; see `check_joins`."""
    if packets.flagged:
        raise _missing(blob, packets.flagged[0])


def check_unstamped(blob: Blob, packets: Packets, *, is_contiguous: bool) -> None:
    """Raise if a parser has added junk to a frame, or skipped it, in a stream with no timestamps to show the loss."""
    offsets, sizes = np.asarray(packets.offsets), np.asarray(packets.sizes)
    is_lost = sizes[:-1] > max(3 * np.quantile(sizes, 0.99, method="lower"), _LARGEST_MP3_FRAME)
    if is_contiguous:
        is_lost |= (offsets[:-1] >= 0) & (offsets[1:] != (offsets + sizes)[:-1])
    if is_lost.any():
        raise _missing(blob, int(is_lost.argmax()))


def mark_missing_frames(blob: Blob, packets: Packets, samples: NDArray[np.int64]) -> None:
    """Mark as broken each FLAC packet after which the numbering jumps, and add the missing samples to its own.

    FFmpeg's parser makes one packet of a damaged frame and its neighbours, and its decoder skips that frame.
    """
    stop = last_frame_stop(blob, blob.read(0, STREAMINFO_END))
    pts = np.append(packets.pts, UNKNOWN if stop is None else stop)
    stamped = np.flatnonzero(pts != UNKNOWN)
    positions = np.concatenate([[0], np.cumsum(samples)])
    jumps = np.diff(pts[stamped] - positions[stamped])
    for following, missing in zip(stamped[1:][jumps > 0].tolist(), jumps[jumps > 0].tolist(), strict=True):
        is_unfinished_frame = following == len(samples) and pts[following - 1] != UNKNOWN
        if not is_unfinished_frame:
            packets.broken.add(following - 1)
            samples[following - 1] += missing


def mark_damaged(packets: Packets, pages: Sequence[range]) -> None:
    """Mark as broken each packet that may overlap these Ogg pages. A packet has its first page's byte position."""
    byte_positions = np.asarray(packets.byte_positions)
    for page in pages:
        first, stop = np.searchsorted(byte_positions, [page.start, page.stop]).tolist()
        packets.broken.update(range(max(first - 1, 0), stop))


def check_joins(blob: Blob, packets: Packets, lost_seconds: NDArray[np.float64]) -> None:
    """Raise if a packet flagged as corrupt is next to a timestamp gap. Without a gap it only marks a splice."""
    for i in packets.flagged:
        near = lost_seconds[max(i - _NEARBY, 0) : i + _NEARBY]
        if ((near > 0.005) & (near <= JUMP_SECONDS)).any():
            raise _missing(blob, i)


def check_pauses(blob: Blob, stream_id: int, packets: Packets, lost_frames: NDArray[np.float64]) -> None:
    """Raise if a transport stream lost packets in a timestamp gap. The demuxer flags only partial PES packets."""
    byte_positions = np.asarray(packets.byte_positions)
    pauses = 1 + np.flatnonzero(lost_frames[1 : len(byte_positions)] > 0.9)
    # A frame that straddles two PES packets may be listed with either.
    stops = byte_positions[np.minimum(pauses + 1, len(byte_positions) - 1)]
    holes = pauses[lost_between(blob, stream_id, byte_positions[pauses - 1], stops)]
    if len(holes):
        raise _missing(blob, int(holes[0]))


def _missing(blob: Blob, packet: int) -> MediaError:
    return MediaError(blob.address, f"cut off or damaged: audio is missing at packet {packet}")
