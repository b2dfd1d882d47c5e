"""Carries the sound on where a file's clock goes back, as a live recording's does when its source reconnects.

The picture carries on there too, so the sound must move by as much as the picture does, or it would lose its sync.
"""

import numpy as np

from avfeed._media.containers.demuxing import frame_seconds, moving_picture, open_container
from avfeed._media.containers.timeline import Ticks
from avfeed._storage import Blob

_RESET = 0.1  # seconds; a smaller step back is jitter
_INTERLEAVING = 1.0  # seconds by which the picture's step may differ from the sound's


def undo_resets(blob: Blob, stamps: Ticks, durations: Ticks, tick: float) -> Ticks:
    """What to add to each timestamp of the sound, in a container that is no broadcast stream."""
    steps = np.diff(stamps)
    resets = np.flatnonzero(steps * tick < -_RESET)
    moves = np.zeros(len(stamps), np.int64)
    if not len(resets):
        return moves
    pictures = _picture_resets(blob)
    for i in resets.tolist():
        own = int(durations[i] - steps[i])
        if pictures is None:
            # One stray timestamp, too early or too late, is no reset: those around it agree.
            around = stamps[max(i - 1, 0) : i + 3]
            stray = (i > 0 and around[2] > around[0]) or (i + 2 < len(stamps) and around[-1] > stamps[i])
            moves[i + 1] = 0 if stray else own
        elif near := [each for each in pictures if abs(each[0] - stamps[i] * tick) <= _INTERLEAVING]:
            pictures.remove(near[0])
            moves[i + 1] = round(near[0][1] / tick)
    return np.cumsum(moves)


def _picture_resets(blob: Blob) -> list[tuple[float, float]] | None:
    """The time from which the picture's clock goes back, and how far that delays the rest. None without a picture."""
    with open_container(blob) as container:
        stream = moving_picture(container)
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
