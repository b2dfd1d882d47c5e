"""How `LipSync` numbers frames at its own frame rate, and how it draws the windows of a sample."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from avfeed._media.video.reader import FrameSource
from avfeed._ops.frame_sampling import FRAME_TOLERANCE

_MAX_DRIFT = 0.25  # frames by which a video's own rate may stray from the wanted one before frames are chosen by time
# Seconds. Audio that starts sooner counts as starting with the video: many recorders open the microphone that late.
_LATE = 0.199


def matches_fps(own_fps: Any, seconds: Any, fps: float) -> Any:
    """Whether a video at a constant `own_fps` can be treated as `fps` for this long. Takes numbers or arrays."""
    return abs(own_fps - fps) * seconds < _MAX_DRIFT


class ConstantRateView:
    """A video as it looks at a constant frame rate: frame i is the frame on display at `i / fps`.

    With `as_stored`, frame i is always the video's own frame i.
    """

    def __init__(self, video: FrameSource, fps: float, *, as_stored: bool = False) -> None:
        self.video, self._fps = video, fps
        self._as_stored = as_stored or (not video.variable_rate and matches_fps(video.fps, video.duration, fps))
        self.length = len(video) if self._as_stored else math.ceil(video.duration * fps - FRAME_TOLERANCE)

    def indices(self, start: int, count: int) -> Sequence[int]:
        """Convert a window's frame numbers to the video's own."""
        if self._as_stored:
            return range(start, start + count)
        indices: list[int] = self.video.indices_at(np.arange(start, start + count) / self._fps).tolist()
        return indices


class Windows(NamedTuple):
    """The first frames of a sample's windows."""

    mel: int
    video: int  # the same as `mel`, unless the pair is mismatched
    reference: int | None


def frames_needed(num_frames: int, *, reference: bool, mismatched: float) -> int:
    """The fewest frames that leave room for a second window, if one is needed, wherever the first falls."""
    return num_frames * (3 if reference else 2 if mismatched else 1)


def first_frame_with_audio(audio_start: Any, fps: float) -> Any:
    """The first frame that has audio, if that starts `audio_start` seconds after frame 0. Takes numbers or arrays."""
    return np.ceil(audio_start * fps - FRAME_TOLERANCE) * (audio_start >= _LATE)


def draw_windows(
    rng: np.random.Generator,
    starts: int,
    audio_stop: int,
    num_frames: int,
    *,
    reference: bool,
    mismatched: float,
    audio_first: int = 0,
) -> Windows:
    """Draw a sample's windows among `starts` positions. Those in `range(audio_first, audio_stop)` have audio.

    With probability `mismatched`, the video is any window but the mel's. The reference shares no frame with the video.
    """
    mel = video = audio_first + int(rng.integers(audio_stop - audio_first))
    if mismatched and rng.random() < mismatched:
        video = int(rng.integers(starts - 1))
        video += video >= mel
    if not reference:
        return Windows(mel, video, None)
    before, after = max(video - num_frames + 1, 0), max(starts - video - num_frames, 0)
    choice = int(rng.integers(before + after))
    return Windows(mel, video, choice if choice < before else choice - before + video + num_frames)
