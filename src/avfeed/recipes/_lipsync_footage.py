"""A video counted at the frame rate of a lip-sync model, and its windows written into arrays."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._media.video.files import VideoFile
from avfeed._ops.frame_sampling import FRAME_TOLERANCE
from avfeed._ops.pixels import Mask, rgb_to_planes
from avfeed._pack.video_reader import PackedVideo

_DRIFT = 0.25  # frames by which a video's own rate may stray from the wanted one before frames are chosen by time


class Target(NamedTuple):
    """A window and where it goes: `out` [T, 3, H, W], and `masked` likewise."""

    start: int
    out: NDArray[Any]
    masked: NDArray[Any] | None = None


def on_the_beat(own_fps: Any, seconds: Any, fps: float) -> Any:
    """Whether a steady `own_fps` is as good as `fps` for this long. Takes numbers or arrays."""
    return abs(own_fps - fps) * seconds < _DRIFT


class Footage:
    """Frame i is the one on display at i / fps; with `as_stored`, it is the video's frame i in any case."""

    def __init__(self, video: VideoFile, fps: float, *, as_stored: bool = False) -> None:
        self._video, self._fps = video, fps
        self._as_stored = as_stored or (not video.info.variable_rate and on_the_beat(video.fps, video.duration, fps))
        self.length = len(video) if self._as_stored else math.ceil(video.duration * fps - FRAME_TOLERANCE)

    def numbers(self, start: int, count: int) -> Sequence[int]:
        """The video's own numbers for a window's frames."""
        if self._as_stored:
            return range(start, start + count)
        numbers: list[int] = self._video.indices_at(np.arange(start, start + count) / self._fps).tolist()
        return numbers

    def write(self, targets: Sequence[Target], mask: Mask | None) -> None:
        """Fill all targets from one pass over the video."""
        video = self._video
        if self._as_stored and isinstance(video, PackedVideo) and video.holds_raw(targets[0].out.shape[-2:]):
            for start, out, masked in targets:
                video.write_raw(start, out, masked, mask)
            return
        places: dict[int, list[tuple[NDArray[Any], NDArray[Any] | None]]] = {}
        for start, out, masked in targets:
            for step, number in enumerate(self.numbers(start, len(out))):
                places.setdefault(number, []).append((out[step], None if masked is None else masked[step]))
        levels = np.empty(targets[0].out.shape[1:], np.uint8)
        for number, picture in video.decode(list(places)):
            if len(wanted := places[number]) == 1:
                picture.write(wanted[0][0], masked=wanted[0][1], mask=mask)
                continue
            picture.write(levels)
            for out, masked in wanted:
                rgb_to_planes(levels, out, masked=masked, mask=mask)
