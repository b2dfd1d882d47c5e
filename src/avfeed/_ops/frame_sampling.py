"""StyleGAN-V's rules for sampling frames and subsets of videos, and the test for videos that are too short."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

MODES = ("consecutive", "random", "uniform")
FRAME_TOLERANCE = 0.1  # in frames: the error that rounded timestamps may cause in a duration


@dataclass(frozen=True)
class FrameSampling:
    """A rule for drawing `count` ascending frame numbers.

    A "distance" is from the first frame to the last in the "random" mode, and between neighbours in the "uniform" one.
    """

    mode: str
    count: int
    stride: int = 1  # "consecutive" only
    random_start: bool = True
    distances: tuple[int, ...] | None = None  # draw from these, weighted by repeats; None draws from a range
    max_distance: int | None = None

    def shortest(self) -> int | None:
        """The fewest frames that a video must have. None if no video will do."""
        if self.mode == "consecutive":
            return self.count * self.stride  # more than the frames span, but it decides which videos FVD sees
        min_distance = self.count - 1 if self.mode == "random" else 1
        choices = [each for each in self._allowed((min_distance,)) if each >= min_distance]
        return self._span(min(choices)) + 1 if choices else None

    def draw(self, length: int, rng: np.random.Generator, *, fractional: bool = False) -> NDArray[Any]:
        """Draw from a video of `length` frames: int64, or float64 with a `fractional` first frame."""
        if self.mode == "consecutive":
            choices: list[int] | range = [self.stride] if length >= self.count * self.stride else []
        else:
            choices = self._fitting(length)
        if not choices:
            shortest = self.shortest()
            needs = f"at least {shortest} frames" if shortest else "a distance within its limits"
            raise ValueError(f"{self.mode} sampling of {self.count} frames needs {needs}, and the video has {length}")
        distance = choices[int(rng.integers(len(choices)))] if len(choices) > 1 else choices[0]
        span = self._span(distance)
        if self.mode != "random":
            offsets = np.arange(0, span + 1, distance)
        elif self.count < 3:
            offsets = np.array([0, span][: self.count])
        else:
            offsets = np.sort(np.concatenate(([0, span], 1 + rng.permutation(span - 1)[: self.count - 2])))
        if fractional:
            return offsets + rng.random() * (length - span - 1)
        return offsets + rng.integers(length - span) if self.random_start else offsets

    def _span(self, distance: int) -> int:
        return distance if self.mode == "random" else distance * (self.count - 1)

    def _allowed(self, default: tuple[int, ...] = ()) -> list[int]:
        distances = default if self.distances is None else self.distances
        return [each for each in distances if self.max_distance is None or each <= self.max_distance]

    def _fitting(self, length: int) -> list[int] | range:
        min_distance = self.count - 1 if self.mode == "random" else 1
        if self.distances is not None:
            return [each for each in self._allowed() if each >= min_distance and self._span(each) < length]
        limit = length - 1 if self.mode == "random" else length // self.count
        limit = limit if self.max_distance is None else min(limit, self.max_distance)
        # "random" leaves out the largest distance, unless there is no other.
        return range(min_distance, limit if self.mode == "random" and limit > min_distance else limit + 1)


def draw_window(length: int, max_frames: int | None, rng: np.random.Generator) -> tuple[int, int]:
    """Draw a random window of at most `max_frames` frames. Returns its first frame and its length."""
    if max_frames is None or length <= max_frames:
        return 0, length
    return int(rng.integers(length - max_frames + 1)), max_frames


def subset(count: int, max_size: int | None, seed: int | None) -> NDArray[np.int64]:
    """Choose at most `max_size` of `count` items, ascending. NumPy promises never to change this generator."""
    chosen = np.arange(count, dtype=np.int64)
    if max_size is not None and max_size < count:
        np.random.RandomState(seed).shuffle(chosen)
        chosen = np.sort(chosen[:max_size])
    return chosen


def too_short(seconds: NDArray[np.float64], fps: float, frames: int) -> NDArray[np.bool_]:
    """Mark the durations, of videos or of spans, that may hold fewer than `frames` frames at `fps`."""
    return seconds * fps < frames - FRAME_TOLERANCE
