"""The samplers of a `Sample`, which choose the part of an item that all outputs share."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from avfeed._base.arguments import check_choice, check_count, check_flag, check_positive


@dataclass(frozen=True)
class Window:
    """Sample a contiguous clip from each item. All outputs of the `Sample` cover the same time range.

    Set the length with `seconds` or with `frames`. With neither, the window is the whole item.

    Args:
        seconds: The length in seconds. Without `fps`, a video keeps its own frame rate, so the number of frames can
            differ between items.
        frames: The length in video frames, which requires a `Video` output. Audio then covers `frames / fps` seconds,
            or the duration of `frames * stride` source frames. Given a list, each item uses the largest number that
            fits, and each batch holds items of one length.
        fps: Resample video to this frame rate. Frame k is the one on display `k / fps` seconds after the start. It
            cannot be combined with `stride`.
        stride: Take every `stride`-th frame of the source.
        start: Where the window starts: `"random"`, `"center"`, `"first"` or `"keyframe"`. `"keyframe"` starts at a
            random keyframe, which is cheaper to decode, but frames far from a keyframe are never sampled.
        short: What to do with an item that is shorter than the window. `"skip"` skips it and counts it. `"pad"` repeats
            the last frame and appends silence; `NAME_lengths` has the unpadded length. `"loop"` repeats the item.
        views: Take this many evenly spaced windows from each item, for multi-view evaluation. Outputs then have the
            shape `[B, views, ...]`. A single view is centered. It requires `seconds` or `frames`, and cannot be
            combined with `start="first"`.

    Examples:
        >>> from avfeed.outputs import Audio, Video
        >>> recipe = avfeed.Sample(avfeed.Window(frames=8, fps=8), video=Video(), audio=Audio(16000))
        >>> batch = next(iter(avfeed.Loader("clips/", recipe, batch_size=2)))
        >>> tuple(batch["video"].shape[:3]), tuple(batch["audio"].shape)
        ((2, 8, 3), (2, 16000))
    """

    seconds: float | None = None
    _: KW_ONLY
    frames: int | Sequence[int] | None = None
    fps: float | None = None
    stride: int = 1
    start: Literal["random", "center", "first", "keyframe"] = "random"
    short: Literal["skip", "pad", "loop"] = "skip"
    views: int | None = None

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
    """Sample frames uniformly from the whole item.

    The video is split into n segments of equal duration, and the center frame of each is taken. Pass `frames` for a
    fixed n. Pass `fps`, `max_frames` or both for an n that depends on the item; shorter rows of a batch are then
    padded. `Audio` and `Array` outputs cover the whole item.

    Args:
        frames: The number of frames for every item. An item with fewer frames repeats some.
        fps: Take this many frames per second of the item, rounded to a whole number, but no more than the item has.
        max_frames: An upper limit on the number of frames. Without `fps`, every frame is taken, up to this limit.
        multiple: Round the number of frames down to a multiple of this, but never to 0. An image is repeated this many
            times.
        jitter: Take a random frame from each segment, as in Temporal Segment Networks (TSN).
        keyframes: Take a keyframe from each segment that has one. This is much cheaper to decode, but the frames are
            unevenly spaced.

    Examples:
        >>> from avfeed.outputs import Video
        >>> recipe = avfeed.Sample(avfeed.Spread(8, jitter=True), video=Video())
        >>> batch = next(iter(avfeed.Loader("clips/", recipe, batch_size=2)))
        >>> tuple(batch["video_times"].shape)
        (2, 8)
    """

    frames: int | None = None
    _: KW_ONLY
    fps: float | None = None
    max_frames: int | None = None
    multiple: int = 1
    jitter: bool = False
    keyframes: bool = False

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
    """Sample the frames nearest to the timestamps that each row lists, in the listed order.

    `Audio` and `Array` outputs cover the whole item. A row is skipped and counted if it lists no timestamp, or one that
    is more than 0.1 s outside the video.

    Args:
        column: The catalog column with the timestamps, in seconds from the start of the item. A cell can be a list, a
            single number, or text such as `[0.5, 1.0]` in a CSV file.
    """

    column: str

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
