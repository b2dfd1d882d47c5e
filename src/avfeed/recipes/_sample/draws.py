"""Where a window falls in an item, and which frames it contains.

A random start among n candidates is `key * n >> 64`, where `key` is the sample's 64-bit key. This must never change,
because a seed has to draw the same windows in every version.
"""

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._fill.spans import Spans
from avfeed._media.video.reader import FrameSource
from avfeed._ops.frame_sampling import FRAME_TOLERANCE
from avfeed._waves.rows import UNLIMITED

TIMELESS = "frames with no times (give the rows an fps)"  # a reason for skipping rows

_MIN_GRID = Fraction(5)  # possible starts per second
_FREE_STARTS = 1 << 20  # the number of possible starts in a video with a variable frame rate


class FixedWindow(NamedTuple):
    """A `Window` resolved for one item, so `frames` is a single number. The default is the whole item."""

    seconds: float | None = None
    frames: int | None = None
    fps: float | None = None
    stride: int = 1
    start: str = "random"
    short: str = "skip"
    views: int | None = None


class _ExactTime(float):
    """A start time that avfeed drew. Unlike a user's, it needs no correction for a rounded timestamp."""


class Cut(NamedTuple):
    """The window that was drawn for each item of a part."""

    starts: NDArray[np.float64]  # seconds
    seconds: float | None = None  # the window's length; None reaches the end of each medium
    ends: NDArray[np.float64] | None = None  # the item's length where the window outlasts it, and otherwise 0
    frames: Sequence[int] | None = None  # of a clock that is a video
    times: NDArray[np.float64] | None = None  # at which other videos are read; None leaves that to the window
    lead: float = 0.0  # the seconds by which a span's first frame follows its offset
    window: FixedWindow | None = None  # of a clock that is a video
    nearest: bool = False  # other videos take the frames nearest to `times`, and not those on display

    def played(self, speeds: NDArray[np.float64], loop: bool) -> "Cut":
        """Adjust the cut for audio that is played at these speeds, which moves the end of the item."""
        if self.ends is None:
            return self
        if loop:  # A row that loops is read whole, and cut once it has been played.
            return self._replace(
                starts=np.where(self.ends > 0, self.starts / speeds, self.starts), ends=self.ends / speeds
            )
        return self._replace(ends=np.where(self.ends > 0, self.starts + (self.ends - self.starts) / speeds, 0.0))

    def spans(self, rate: float, loop: bool, lead: float = 0.0, counts: NDArray[np.int64] | None = None) -> Spans:
        """Convert to the read of an output with `rate` positions per second. `counts` overrides the window's length."""
        if counts is None:
            counts = np.full(len(self.starts), UNLIMITED if self.seconds is None else round(self.seconds * rate))
        if self.ends is None:
            return Spans(self.starts, counts, None, lead)
        if loop:
            return Spans(self.starts, counts, self.ends, lead)
        left = (np.rint(self.ends * rate) - np.rint(self.starts * rate)).astype(np.int64)
        return Spans(self.starts, np.where(self.ends > 0, left.clip(0, counts), counts), None, lead)


def fixed_seconds(window: FixedWindow) -> float | None:
    """The window's length, if it is the same for all items."""
    return window.frames / window.fps if window.frames and window.fps else window.seconds


def fixed_frames(window: FixedWindow) -> int | None:
    """The window's number of frames, if it is the same for all items."""
    return round(window.seconds * window.fps) if window.seconds and window.fps else window.frames


def frames_spanned(window: FixedWindow) -> int | None:
    """How many of the source's frames a window needs, if it counts them by number."""
    return (window.frames - 1) * window.stride + 1 if window.frames and not window.fps else None


def common_rate(rates: Iterable[float | Fraction]) -> Fraction | None:
    """Return the highest rate whose ticks coincide with ticks of all `rates`.

    If that leaves too few possible starts, return the first of the rates.
    """
    fractions = [Fraction(rate).limit_denominator(100_000) for rate in rates]
    if not fractions:
        return None
    common = Fraction(math.gcd(*(f.numerator for f in fractions)), math.lcm(*(f.denominator for f in fractions)))
    return common if common >= min(_MIN_GRID, *fractions) else fractions[0]


def choose(window: FixedWindow, keys: Iterable[int], counts: Iterable[int], view: int) -> list[int]:
    """For each key, choose one of `count` possible starts.

    Views are spaced evenly from the first start to the last. A single view is in the center.
    """
    if window.views is not None:
        gaps = window.views - 1
        return [(2 * view * (count - 1) + gaps) // (2 * gaps) if gaps else (count - 1) // 2 for count in counts]
    if window.start in ("random", "keyframe"):
        return [key * count >> 64 for key, count in zip(keys, counts, strict=True)]
    return [(count - 1) // 2 if window.start == "center" else 0 for count in counts]


def draw_starts(
    window: FixedWindow, counts: NDArray[np.int64], rate: float, grid: Fraction, keys: NDArray[np.uint64], view: int
) -> NDArray[np.float64]:
    """Draw a start on the `grid` in each of some media, which have `counts` positions at `rate`."""
    seconds = fixed_seconds(window)
    if seconds is None:
        return np.zeros(len(counts))
    room = np.maximum(counts - round(seconds * rate), 0)
    if grid != rate:
        room = (room * (float(grid) / rate) + 1e-6).astype(np.int64)
    ticks = np.array(choose(window, keys.tolist(), (room + 1).tolist(), view), np.float64)
    return ticks / float(grid)


def draw_in_video(
    window: FixedWindow, video: FrameSource, grid: Fraction | None, key: int, view: int
) -> dict[str, Any]:
    """Draw a start on a frame's timestamp, so that frames and audio align exactly, and on the `grid` if given."""

    def one_of(count: int) -> int:
        return choose(window, [key], [count], view)[0]

    spanned, seconds = frames_spanned(window), fixed_seconds(window)
    if not fits(window, video, 0.0):
        if window.short == "skip":
            has = f"it has {len(video)} frames" if spanned else f"it lasts {duration_of(video):g} s"
            raise MediaError(video.address, f"{has}, and the window needs {spanned or seconds:g}")
        return {"start": 0.0}
    if spanned is not None:
        count = len(video) - spanned + 1
        if math.isnan(video.fps):
            first = one_of(count)
            return {"frames": range(first, first + spanned, window.stride)}
        latest = float(video.times[count - 1])
    elif seconds is not None:
        latest = max(video.duration - seconds, 0.0)
        count = int(video.indices_at(latest)) + 1
    else:
        return {"start": 0.0}
    rate = None if grid is None else float(grid if video.variable_rate else common_rate([grid, video.fps]) or grid)
    if window.start == "keyframe":
        keyframes = video.keyframes
        starts = video.times[keyframes[keyframes < count]]
        if rate is not None:  # The first tick of the grid from each keyframe on.
            starts = np.ceil((starts - video.slack) * rate).clip(0) / rate
            starts = starts[starts <= latest + video.slack]
        return {"start": _ExactTime(starts[one_of(len(starts))] if len(starts) else 0.0)}
    if rate is not None:
        return {"start": _ExactTime(one_of(int(latest * rate + 1e-6) + 1) / rate)}
    if video.variable_rate and spanned is None:
        return {"start": _ExactTime(latest * one_of(_FREE_STARTS + 1) / _FREE_STARTS)}
    return {"start": _ExactTime(video.times[one_of(count)])}


def duration_of(video: FrameSource) -> float:
    """A video's duration in seconds, or 0 if its frames have no timestamps."""
    return 0.0 if math.isnan(video.duration) else video.duration


def fits(window: FixedWindow, video: FrameSource, start: float) -> bool:
    """Whether the window from `start` on lies within the video."""
    if (spanned := frames_spanned(window)) is not None:
        return int(video.indices_at(start)) + spanned <= len(video)
    if (seconds := fixed_seconds(window)) is None:
        return True
    if math.isnan(video.fps):
        return False
    # A span holds whole frames, so it may come out up to one of them shorter than it was listed.
    slack = video.is_span / video.fps + FRAME_TOLERANCE / (window.fps or video.fps)
    return start + seconds <= video.duration + slack


def window_frames(window: FixedWindow, video: FrameSource, start: float, end: float | None) -> Sequence[int]:
    """The numbers of the window's frames from `start` on.

    `end` is the item's length, if the window outlasts it: the frames stop there, or loop. The video may be another
    than the clock, and end sooner or later.
    """
    loops, duration, count = end is not None and window.short == "loop", duration_of(video), fixed_frames(window)
    if window.fps is not None:
        if count is None or not (loops or (end is None and fits(window, video, start))):
            left = (duration if end is None else min(end, duration)) - start
            within = max(math.ceil(left * window.fps - FRAME_TOLERANCE), 1)
            count = min(count or within, within)
        times = start + np.arange(count) / window.fps
        indices: list[int] = video.indices_at((times + 1e-7) % end if loops and end else times).tolist()
        return indices
    first = int(video.indices_at(start))
    total = len(video) if end is None or end >= duration else int(video.indices_at(end - 2 * video.slack)) + 1
    stop = total if count is None else first + count * window.stride
    if window.seconds is not None and video.variable_rate and not loops:
        stop = max(int(video.indices_at(start + window.seconds - 2 * video.slack)), first) + 1
    elif window.seconds is not None and duration:
        stop = first + max(round(window.seconds * video.fps / window.stride), 1) * window.stride
    if loops:
        return [number % total for number in range(first, stop, window.stride)]
    return range(first, min(stop, total), window.stride)


def cut_video(window: FixedWindow, video: FrameSource, drawn: Mapping[str, Any]) -> Cut:
    """Convert the result of `Sample.draw` for a video into a cut."""
    start = start_of(drawn, video.address, duration_of(video))
    if start and not isinstance(drawn["start"], _ExactTime):
        start = video.unrounded(np.array([start])).item()
    frames, times = _listed_frames(drawn, video)
    if frames is not None and "start" not in drawn:
        return Cut(np.zeros(1), frames=frames, times=times, window=window)
    end = None if fits(window, video, start) else duration_of(video)
    if frames is None:
        frames = window_frames(window, video, start, end)
        by_number = window.fps is None and (window.frames or window.seconds)
        times = video.times[list(frames)] if by_number else None
    seconds = fixed_seconds(window)
    if seconds is None and window.frames and duration_of(video):
        seconds = _seconds_of_frames(video, start, window.frames * window.stride)
    return Cut(np.array([start]), seconds, None if end is None else np.array([end]), frames, times, window=window)


def _seconds_of_frames(video: FrameSource, start: float, count: int) -> float:
    """How long `count` frames from `start` on are shown. Those past the video's end count at its mean rate."""
    if not video.variable_rate:
        return count / video.fps
    stop = int(video.indices_at(start)) + count
    if stop < len(video):
        return float(video.times[stop]) - start
    return video.duration - start + (stop - len(video)) / video.fps


def joined_views(window: FixedWindow, drawn: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Combine the draws of all views as `Sample.draw` returns them: with `views`, each value is a list."""
    return drawn[0] if window.views is None else {key: [view[key] for view in drawn] for key in drawn[0]}


def check_draw(window: FixedWindow, drawn: object, *, of_video: bool) -> list[Mapping[str, Any]]:
    """Validate the result of a user's `draw`, and split it into one draw per view."""
    allowed = [{"start"}, {"times"}, {"frames"}, {"start", "times"}, {"start", "frames"}]
    if not isinstance(drawn, Mapping) or set(drawn) not in allowed:
        raise ValueError(f'draw must return {{"start": ...}}, {{"times": ...}} or {{"frames": ...}}, got {drawn!r}')
    if not of_video and set(drawn) != {"start"}:
        raise ValueError(f'times and frames need a Video as the clock; return {{"start": seconds}}, not {list(drawn)}')
    if window.views is None:
        return [drawn]
    for key, value in drawn.items():
        if not isinstance(value, Sized) or len(value) != window.views:
            raise ValueError(f"with views={window.views}, draw must give {key} for each view, got {value!r}")
    return [{key: value[view] for key, value in drawn.items()} for view in range(window.views)]


def start_of(drawn: Mapping[str, Any], address: str, seconds: float) -> float:
    """Validate and return the drawn start, for a file that lasts `seconds`."""
    start = drawn.get("start", 0.0)
    if not isinstance(start, Real) or not 0 <= float(start) < math.inf:
        raise ValueError(f"{address}: draw must give a start of 0 seconds or more, got {start!r}")
    if start and float(start) >= seconds:
        raise MediaError(address, f"it lasts {seconds:g} s, but draw gave a start of {float(start):g} s")
    return float(start)


def _listed_frames(
    drawn: Mapping[str, Any], video: FrameSource
) -> tuple[Sequence[int] | None, NDArray[np.float64] | None]:
    """The frames that `draw` listed by number or by time, and those times."""
    key = next((key for key in ("frames", "times") if key in drawn), None)
    if key is None:
        return None, None
    values = np.asarray(drawn[key])
    if values.ndim != 1 or not values.size or values.dtype.kind not in ("iu" if key == "frames" else "iuf"):
        kind = "integers" if key == "frames" else "seconds"
        raise ValueError(f"{video.address}: draw must give {key} as a sequence of {kind}, got {drawn[key]!r}")
    if key == "frames":
        if len(outside := values[(values < -len(video)) | (values >= len(video))]):
            raise MediaError(video.address, f"it has {len(video)} frames, but draw asked for frame {outside[0]}")
        numbers = values % len(video)
        return numbers.tolist(), video.times[numbers]
    if len(outside := values[~((values >= -video.slack) & (values <= duration_of(video) + video.slack))]):
        lasts = "its frames have no times" if math.isnan(video.fps) else f"it lasts {video.duration:g} s"
        raise MediaError(video.address, f"{lasts}, but draw asked for the frame at {outside[0]:g} s")
    times = video.unrounded(values.astype(np.float64))
    return video.indices_at(times).tolist(), times
