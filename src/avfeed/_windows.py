"""Which part of an item the outputs of a `Sample` share: a stretch of it, or frames from all over it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from avfeed._base.arguments import check_choice, check_count, check_flag, check_positive


@dataclass(frozen=True)
class Window:
    """A stretch of each item, given in `seconds` or in `frames`. With neither, it is the whole item."""

    seconds: float | None = None
    _: KW_ONLY
    frames: int | Sequence[int] | None = None
    """The number of frames. Audio then covers `frames / fps` seconds, or `frames * stride` of the source's frames.

    Of a list of numbers, each item takes the largest that fits, and a batch holds items of one number.
    """
    fps: float | None = None
    """Choose frames by time: frame k is the one on display `k / fps` seconds after the start."""
    stride: int = 1
    """Choose frames by number: every `stride`th one."""
    start: Literal["random", "center", "first", "keyframe"] = "random"
    """With "keyframe" it is a random keyframe: cheaper to decode, but frames far from a keyframe are never seen."""
    short: Literal["skip", "pad", "loop"] = "skip"
    """A shorter item is left out; or ends in its last frame and silence, past `NAME_lengths`; or repeats."""
    views: int | None = None
    """Take so many evenly spaced windows of each item, on an axis after the batch's."""

    def __post_init__(self) -> None:
        for name in "seconds", "fps":
            if getattr(self, name) is not None:
                check_positive(name, getattr(self, name))
                object.__setattr__(self, name, float(getattr(self, name)))
        if self.frames is not None:
            object.__setattr__(self, "frames", _frame_counts(self.frames))
        object.__setattr__(self, "stride", check_count("stride", self.stride))
        check_choice("start", self.start, ("random", "center", "first", "keyframe"))
        check_choice("short", self.short, ("skip", "pad", "loop"))
        if self.seconds is not None and self.frames is not None:
            raise ValueError(f"give a window seconds or frames, not both; got {self.seconds:g} and {self.frames}")
        if self.fps is not None and self.stride != 1:
            raise ValueError(f"fps chooses frames by time and stride by number; got {self.fps:g} and {self.stride}")
        if self.seconds is not None and self.fps is not None and not round(self.seconds * self.fps):
            raise ValueError(f"{self.seconds:g} s at {self.fps:g} fps holds no frame")
        if self.views is not None:
            object.__setattr__(self, "views", check_count("views", self.views))
            if self.seconds is None and self.frames is None:
                raise ValueError(f"views={self.views} needs a window's length; give seconds or frames")
            if self.start == "first":
                raise ValueError(f"views={self.views} spaces windows evenly, so it cannot go with start='first'")


@dataclass(frozen=True)
class Spread:
    """Frames from the whole item: the centre of each of n equal segments. Audio and arrays are the whole item's."""

    frames: int | None = None
    """The number of frames. An item that has fewer repeats some."""
    _: KW_ONLY
    fps: float | None = None
    """Take so many frames for each second of the item, but no more than it has."""
    max_frames: int | None = None
    """Take no more than this. Without `fps`, an item gives all its frames up to that number."""
    multiple: int = 1
    """Round the number of frames down to a multiple of this, but not to 0."""
    jitter: bool = False
    """Take a random frame of each segment, as TSN does."""
    keyframes: bool = False
    """Take a keyframe from each segment that has one. That is far cheaper to decode, but the spacing is uneven."""

    def __post_init__(self) -> None:
        for name in "frames", "max_frames":
            if getattr(self, name) is not None:
                object.__setattr__(self, name, check_count(name, getattr(self, name)))
        object.__setattr__(self, "multiple", check_count("multiple", self.multiple))
        if self.fps is not None:
            check_positive("fps", self.fps)
            object.__setattr__(self, "fps", float(self.fps))
        check_flag("jitter", self.jitter)
        check_flag("keyframes", self.keyframes)
        if (self.frames is None) == (self.fps is None and self.max_frames is None):
            raise ValueError("Spread takes either a number of frames, or at least one of fps and max_frames")
        if self.frames is not None and self.frames % self.multiple:
            raise ValueError(f"frames={self.frames} is not a multiple of {self.multiple}")
        if self.max_frames is not None and self.max_frames < self.multiple:
            raise ValueError(f"max_frames={self.max_frames} is less than multiple={self.multiple}")


@dataclass(frozen=True)
class At:
    """The frames nearest to the times that a row lists, in that order. Audio and arrays are the whole item's."""

    column: str
    """It holds a list of seconds from the item's start, or one such number."""

    def __post_init__(self) -> None:
        if not isinstance(self.column, str) or not self.column:
            raise ValueError(f"At takes the name of a column of times, got {self.column!r}")


AnyWindow = Window | Spread | At


def _frame_counts(frames: int | Sequence[int]) -> int | tuple[int, ...]:
    frames = frames.tolist() if isinstance(frames, np.ndarray) else frames
    if not isinstance(frames, Sequence) or isinstance(frames, str):
        return check_count("frames", frames)
    if not frames:
        raise ValueError("frames must be a number or a list of numbers, got an empty list")
    return tuple(sorted({check_count("frames", count) for count in frames}))
