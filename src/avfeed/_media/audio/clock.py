"""Removes timestamp resets from audio, such as a live recording has when its source reconnects.

Video timestamps are made continuous too, so the audio must shift by the same amount to stay in sync.
"""

import numpy as np

from avfeed._media.containers.demuxing import first_video_stream, frame_seconds, open_container
from avfeed._media.containers.timeline import Ticks
from avfeed._storage import Blob

_RESET = 0.1  # seconds; a smaller step back is jitter
_INTERLEAVING = 1.0  # seconds by which the video's reset may be apart from the audio's


def undo_resets(blob: Blob, stamps: Ticks, durations: Ticks, tick: float) -> Ticks:
    """The offset to add to each audio timestamp, in a container that is not a broadcast stream."""
    steps = np.diff(stamps)
    resets = np.flatnonzero(steps * tick < -_RESET)
    shifts = np.zeros(len(stamps), np.int64)
    if not len(resets):
        return shifts
    video_resets = _video_resets(blob)
    for i in resets.tolist():
        own = int(durations[i] - steps[i])
        if video_resets is None:
            # One stray timestamp, too early or too late, is no reset: those around it agree.
            around = stamps[max(i - 1, 0) : i + 3]
            stray = (i > 0 and around[2] > around[0]) or (i + 2 < len(stamps) and around[-1] > stamps[i])
            shifts[i + 1] = 0 if stray else own
        elif near := [each for each in video_resets if abs(each[0] - stamps[i] * tick) <= _INTERLEAVING]:
            video_resets.remove(near[0])
            shifts[i + 1] = round(near[0][1] / tick)
    return np.cumsum(shifts)


def _video_resets(blob: Blob) -> list[tuple[float, float]] | None:
    """Each reset of the video's PTS: the time before it, and the shift that undoes it. None if there is no video."""
    with open_container(blob) as container:
        stream = first_video_stream(container)
        if stream is None:
            return None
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
