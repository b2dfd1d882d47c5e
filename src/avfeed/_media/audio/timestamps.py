"""Computes the sample position of each audio packet in a container.

Timestamps are too coarse to place samples by (Matroska's are in milliseconds). So samples are counted, and `drift`
decides where a timestamp overrides the count. Before that, resets and splices are removed from the timestamps. They
are removed from the video's too, so the audio must shift by the same amount to stay in sync.
"""

from typing import NamedTuple

import numpy as np

from avfeed._media.audio.drift import TOLERANCE, Clock, place_packets
from avfeed._media.audio.missing_packets import check_joins, check_pauses
from avfeed._media.audio.packets import Packets
from avfeed._media.audio.sample_counts import Counts
from avfeed._media.containers.demuxing import UNKNOWN, first_video_stream, frame_seconds, open_container
from avfeed._media.containers.timeline import JUMP_SECONDS, Ticks, splice
from avfeed._storage import Blob

_RESET = 0.1  # seconds; a smaller step back is jitter
_INTERLEAVING = 1.0  # seconds by which the video's reset may be apart from the audio's
_MAX_POSITION = 1 << 48


class ContainerInfo(NamedTuple):
    """The container of an audio stream."""

    name: str
    stream_id: int
    tick: float  # seconds
    may_be_spliced: bool  # whether it may consist of spliced segments, as a broadcast does
    has_video: bool


class Timing(NamedTuple):
    positions: Ticks  # of each packet's first sample
    start: float = 0.0  # the container's time at position 0, in seconds
    flaw: str | None = None
    is_out_of_sync: bool = False


def time_packets(blob: Blob, source: ContainerInfo, packets: Packets, counts: Counts) -> Timing:
    """Return each packet's position. Raises if a transport stream has lost packets."""
    samples, rate, tick = counts.samples, counts.format.sample_rate, source.tick
    positions = np.cumsum(samples) - samples
    stamped = np.flatnonzero((np.asarray(packets.pts) != UNKNOWN) & (samples > 0))
    stamped = stamped[~np.isin(stamped, list(packets.broken))]
    pts = np.asarray(packets.pts)[stamped]
    if not len(stamped):
        return Timing(positions)
    # A run of packets may share one time: the first one's, or that at which they all arrived.
    firsts = np.flatnonzero(np.diff(pts, prepend=pts[0] - 1))
    run_seconds = (positions[stamped[np.append(firsts[1:], len(pts)) - 1]] - positions[stamped[firsts]]) / rate
    stamped, pts = stamped[firsts], pts[firsts]
    counted = positions[stamped] / rate
    durations = np.diff(counted, append=samples.sum() / rate)
    if source.may_be_spliced:
        lost = np.zeros(len(samples))
        lost[stamped[1:]] = np.diff(pts) * tick - durations[:-1]
        check_joins(blob, packets, lost)
        if source.name == "mpegts":
            frames = np.where(lost <= JUMP_SECONDS, lost, 0) * rate / samples.max()
            check_pauses(blob, source.stream_id, packets, frames)
        pts = pts + _splice(pts, np.rint(durations / tick).astype(np.int64), packets, tick)
    elif source.has_video:
        pts = pts + _undo_resets(blob, pts, tick)
    start = float(pts[0] * tick - counted[0])
    # Muxers differ on which part of a Vorbis packet's overlap its timestamp means.
    tolerance = max(TOLERANCE, int(samples.max()) / rate if counts.format.codec == "vorbis" else 0)
    stored_stamps = len(set(packets.byte_positions)) or len(stamped)
    clock = Clock(tick, int(samples.sum()) / rate / stored_stamps, tolerance)
    drift = pts * tick - start - counted
    drift[(drift > tolerance) & (drift - run_seconds <= tolerance)] = 0  # The run's last packet is on time.
    placed = place_packets(counted - counted[0], drift, clock, has_video=source.has_video)
    steps = np.zeros(len(samples), np.int64)
    steps[stamped] = np.diff(np.rint(placed.shifts * rate).clip(-_MAX_POSITION, _MAX_POSITION), prepend=0)
    is_wrong, flaw = abs(placed.ignored) > tolerance, None
    if is_wrong:
        flaw = f"its audio's timestamps stray {abs(placed.ignored):.2f} s from its samples, and are not followed"
    elif abs(placed.slipped) > tolerance:
        flaw = f"its audio drifts by {abs(placed.slipped):.2f} s, and is moved in steps to stay in sync"
    return Timing(positions + np.cumsum(steps), start - placed.lead, flaw, is_wrong and source.has_video)


def follow_edits(
    timing: Timing, packets: Packets, corrections: list[tuple[float, float]], tick: float, rate: int
) -> Timing:
    """Move each later edit of an MP4 to its correct time. `corrections` come from `audio_corrections`."""
    positions, times = timing.positions.copy(), np.asarray(packets.pts) * tick
    for stated, right in corrections:
        first = int(np.abs(times - stated).argmin())
        positions[first:] += round((right - timing.start) * rate) - positions[first]
    return timing._replace(positions=positions)


def _splice(pts: Ticks, durations: Ticks, packets: Packets, tick: float) -> Ticks:
    """Offsets that remove timestamp discontinuities: the video's if possible, or each splice would shift A/V sync."""
    own = splice(pts, durations, tick)
    video_dts = np.asarray(packets.video_dts)
    if len(video_dts) < 2:  # A step back moves nothing in audio alone, and may be jitter, so only those forward count.
        return np.cumsum(np.diff(own, prepend=0).clip(max=0))
    video_offsets = splice(video_dts, np.full(len(video_dts), int(np.median(np.diff(video_dts)))), tick)
    offsets = np.concatenate([[0], video_offsets[1:][np.diff(video_offsets) != 0]])
    segment = np.concatenate([[0], np.cumsum(np.diff(own) != 0)])
    if len(offsets) == 1:  # The video is continuous, so a jump is a gap in the audio.
        return np.zeros_like(own)
    return offsets[segment] if len(offsets) == segment[-1] + 1 else own


def _undo_resets(blob: Blob, pts: Ticks, tick: float) -> Ticks:
    """The offset to add to each audio timestamp, in a container that is not a broadcast stream."""
    steps = np.diff(pts)
    resets = np.flatnonzero(steps * tick < -_RESET)
    shifts = np.zeros(len(pts), np.int64)
    if not len(resets):
        return shifts
    video_resets = _video_resets(blob)
    for i in resets.tolist():
        if near := [each for each in video_resets if abs(each[0] - pts[i] * tick) <= _INTERLEAVING]:
            video_resets.remove(near[0])
            shifts[i + 1] = round(near[0][1] / tick)
    return np.cumsum(shifts)


def _video_resets(blob: Blob) -> list[tuple[float, float]]:
    """Each reset of the video's PTS: the time before it, and the shift that undoes it."""
    with open_container(blob) as container:
        stream = first_video_stream(container)
        assert stream is not None
        tick, step = float(stream.time_base or 0), frame_seconds(stream)
        resets, latest = [], -np.inf
        for packet in container.demux(stream):
            if packet.pts is None or packet.is_discard:
                continue
            time = packet.pts * tick
            if packet.is_keyframe and time <= latest:  # Other frames are out of order anyway.
                resets.append((latest, latest + step - time))
                latest = time
            latest = max(latest, time)
    return resets
