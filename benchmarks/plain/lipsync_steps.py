"""What every lip-sync contender but avfeed shares: the choice of windows, and the mel of a whole file."""

import random
from pathlib import Path

import av
import numpy as np

from avfeed._ops.lipsync_mel import lipsync_mel

FRAMES, MEL_COLUMNS = 16, 52


def draw_starts(num_frames: int) -> tuple[int, int]:
    """The first frames of a window whose sound is surely there, and of a reference that does not overlap it."""
    start = random.randint(0, num_frames - FRAMES - 1)
    while abs((reference := random.randint(0, num_frames - FRAMES)) - start) < FRAMES:
        pass
    return start, reference


def decode_mel(path: Path) -> np.ndarray:
    """The mel [T, 80] of a plain, sequential decode."""
    resampler = av.AudioResampler("fltp", "mono", 16000)
    with av.open(path) as container:
        frames = [part for frame in (*container.decode(audio=0), None) for part in resampler.resample(frame)]
    return lipsync_mel(np.concatenate([frame.to_ndarray()[0] for frame in frames]))
