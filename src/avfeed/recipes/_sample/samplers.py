"""How a `Window`, a `Spread` or an `At` picks the frames of a video, and how many that gives for each row."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._catalog.item import DURATION_TOLERANCE
from avfeed._catalog.table import Table
from avfeed._fill.media import Media
from avfeed._fill.part import Part
from avfeed._fill.protocol import Reasons
from avfeed._media.video.reader import FrameSource
from avfeed._plan.keys import derive, uniforms
from avfeed._windows import AnyWindow, At, Spread, Window
from avfeed.recipes._sample import draws, video_rows
from avfeed.recipes._sample.draws import Cut, FixedWindow
from avfeed.recipes._sample.number_lists import number_lists

_JITTER = -6  # sets these draws apart from all others that derive from a sample's key


class Sampler:
    """Samples a window of the same length from every item. Subclasses implement the other ways to pick frames."""

    source = "path"  # of the clock, once that is chosen
    fallback_sources: Sequence[str] = ()  # the sources of the other videos, for rows that lack the clock
    is_scattered = False  # whether frames come from all over the item, and not from one stretch
    counts_rows = False  # whether `counts` gives an array
    gives_buckets = False  # whether a batch holds rows of one number of frames, and those numbers differ

    def __init__(self, window: FixedWindow) -> None:
        self.window = window  # as videos are judged by it
        self.audio_window = window  # as audio and arrays are laid out by it
        self.count = draws.fixed_frames(window)  # of every row, if they all have one
        # Whether only a video can be the clock.
        self.needs_video = draws.frames_spanned(window) is not None or window.start == "keyframe"

    @property
    def takes_all(self) -> bool:
        """Whether a sample is all of its item."""
        return self.window == FixedWindow() and not self.is_scattered

    @property
    def is_random(self) -> bool:
        """Whether an item's frames depend on the sample's key."""
        window = self.window
        return window.start in ("random", "keyframe") and not window.views and bool(window.seconds or window.frames)

    def counts(self, media: Media) -> NDArray[np.int64] | None:
        """Each row's number of frames, if that differs between rows and follows from the catalog."""
        return None

    def too_short(self, media: Media) -> tuple[str, NDArray[np.bool_]] | None:
        """For a video clock: the reason to report, and a mask of the rows that are shorter than the window."""
        return video_rows.too_short(self.window, media.tables[self.source])

    def unusable(self, media: Media) -> Reasons:
        """The rows whose frames cannot be picked, for another reason than their length."""
        return {}

    def draw(self, part: Part, video: FrameSource, grid: Fraction | None, view: int) -> dict[str, Any]:
        """The default result of `Sample.draw` for one view of a part's item."""
        return draws.draw_in_video(self._window_of(part, video), video, grid, part.keys.item(0), view)

    def cut(self, part: Part, video: FrameSource, drawn: Mapping[str, Any]) -> Cut:
        """Convert the result of `draw`, or of a user's override, into a cut."""
        return draws.cut_video(self._window_of(part, video), video, drawn)

    def _window_of(self, part: Part, video: FrameSource) -> FixedWindow:
        return self.window

    def _count_of(self, part: Part) -> int:
        counts = self.counts(part.media)
        assert counts is not None
        return int(counts[part.rows.item(0)])


class _FrameCountChoices(Sampler):
    """A window with a list of frames. An item takes the largest number that fits, or else the smallest."""

    counts_rows = gives_buckets = True

    def __init__(self, window: FixedWindow, choices: tuple[int, ...]) -> None:
        super().__init__(window._replace(frames=choices[0]))
        self._choices, self.count, self.needs_video = choices, None, True
        self.audio_window = self.window._replace(fps=None)  # Its seconds differ between items.

    def counts(self, media: Media) -> NDArray[np.int64]:
        def compute() -> NDArray[np.int64]:
            counts = np.full(len(media.table), self._choices[0])
            for count in self._choices[1:]:
                short = video_rows.too_short(self.window._replace(frames=count), table)
                assert short is not None
                counts[~(short[1] | table.errors())] = count
            return counts

        table = media.tables[self.source]
        return media.memo("sampled frames", compute)

    def too_short(self, media: Media) -> tuple[str, NDArray[np.bool_]] | None:
        return None if self._choices[0] == 1 else super().too_short(media)

    def _window_of(self, part: Part, video: FrameSource) -> FixedWindow:
        window = self.window._replace(frames=self._count_of(part))
        # One frame fits any item, even an image, which has no duration.
        return window._replace(fps=None) if window.frames == 1 and not draws.fits(window, video, 0.0) else window


class _WholeItem(Sampler):
    """Picks frames from anywhere in the item. Audio and arrays cover the whole item."""

    is_scattered = True

    def __init__(self) -> None:
        super().__init__(FixedWindow())
        self.needs_video = True


class _Spread(_WholeItem):
    def __init__(self, spread: Spread) -> None:
        super().__init__()
        self._spread, self.count, self.counts_rows = spread, spread.frames, spread.frames is None

    @property
    def is_random(self) -> bool:
        return self._spread.jitter

    def counts(self, media: Media) -> NDArray[np.int64] | None:
        def compute() -> NDArray[np.int64]:
            counts = self._counts_in(clock)
            for source in self.fallback_sources:
                counts = np.where(clock.absent(), np.maximum(counts, self._counts_in(media.tables[source])), counts)
            return counts

        clock = media.tables[self.source]
        return None if self.count else media.memo("sampled frames", compute)

    def _counts_in(self, table: Table) -> NDArray[np.int64]:
        spread, counts = self._spread, video_rows.frame_counts(table)
        if spread.fps is not None:
            wanted = np.floor(np.nan_to_num(video_rows.video_seconds(table)) * spread.fps + 0.5)
            counts = np.minimum(counts, wanted.astype(np.int64))
        groups: NDArray[np.int64] = np.maximum(counts.clip(0, spread.max_frames) // spread.multiple, 1)
        return groups * spread.multiple

    def unusable(self, media: Media) -> Reasons:
        table = media.tables[self.source]
        reasons = {"no frames": video_rows.frame_counts(table) < 1}
        if self._spread.fps is not None:
            reasons = {draws.TIMELESS: np.isnan(video_rows.video_seconds(table)), **reasons}
        return reasons

    def draw(self, part: Part, video: FrameSource, grid: Fraction | None, view: int) -> dict[str, Any]:
        count = self.count or self._count_of(part)
        bounds, frames = _segments(video, count)
        chances = uniforms([derive(part.keys.item(0), _JITTER)], count)[0] if self._spread.jitter else None
        if chances is not None:
            sizes = np.diff(bounds)
            frames = np.where(sizes > 0, bounds[:-1] + (chances * sizes).astype(np.int64), frames)
        if self._spread.keyframes:
            frames = _to_keyframes(video.keyframes, bounds, frames, chances)
        return {"frames": frames.tolist()}


def _segments(video: FrameSource, count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Split a video's time evenly. Gives the bounds of the frames that start in each segment, and its central frame."""
    halves, total = np.arange(2 * count + 1), len(video)
    if not video.variable_rate:
        return -(-halves[::2] * total // (2 * count)), halves[1::2] * total // (2 * count)
    times = halves * video.duration / (2 * count)
    return np.searchsorted(video.times, times[::2] - video.slack), video.indices_at(times[1::2])


def _to_keyframes(
    keyframes: NDArray[np.int64],
    bounds: NDArray[np.int64],
    frames: NDArray[np.int64],
    chances: NDArray[np.float64] | None,
) -> NDArray[np.int64]:
    """Replace each frame by the nearest keyframe of its segment, or with `chances` by a random one, if there is any."""
    if not len(keyframes):
        return frames
    edges = np.searchsorted(keyframes, bounds)
    firsts, stops = edges[:-1], edges[1:]
    if chances is None:
        midpoints = (keyframes[:-1] + keyframes[1:]) / 2
        chosen = np.clip(np.searchsorted(midpoints, frames), firsts, stops - 1)
    else:
        chosen = firsts + (chances * (stops - firsts)).astype(np.int64)
    return np.where(stops > firsts, keyframes.take(chosen, mode="clip"), frames)


class _At(_WholeItem):
    counts_rows = True

    def __init__(self, at: At) -> None:
        super().__init__()
        self._column = at.column

    def counts(self, media: Media) -> NDArray[np.int64]:
        return media.memo("sampled frames", lambda: number_lists(media.table, self._column).counts)

    def unusable(self, media: Media) -> Reasons:
        times, seconds = number_lists(media.table, self._column), video_rows.video_seconds(media.tables[self.source])
        is_outside = ~_are_within(times.values, seconds.repeat(times.counts))
        return {
            draws.TIMELESS: np.isnan(seconds),
            f"no times in {self._column!r}": times.counts == 0,
            f"a time in {self._column!r} outside the video": times.rows_with(is_outside),
        }

    def draw(self, part: Part, video: FrameSource, grid: Fraction | None, view: int) -> dict[str, Any]:
        times, seconds = self._times(part), draws.duration_of(video)
        if len(outside := times[~_are_within(times, seconds)]):  # A manifest may have overstated the length.
            raise MediaError(video.address, f"it lasts {seconds:g} s, but {self._column!r} lists {outside[0]:g} s")
        return {"frames": video.indices_near(times).tolist()}

    def cut(self, part: Part, video: FrameSource, drawn: Mapping[str, Any]) -> Cut:
        """Other videos take their own nearest frames, unless a user's `draw` has chosen others."""
        cut, times = super().cut(part, video, drawn), self._times(part)
        is_as_listed = cut.frames is not None and list(cut.frames) == video.indices_near(times).tolist()
        return cut._replace(times=times, nearest=True) if is_as_listed else cut

    def _times(self, part: Part) -> NDArray[np.float64]:
        return number_lists(part.media.table, self._column).of_row(part.rows.item(0))


def _are_within(times: NDArray[np.float64], seconds: Any) -> NDArray[np.bool_]:
    return np.asarray((times >= -DURATION_TOLERANCE) & (times <= seconds + DURATION_TOLERANCE))


def sampler_of(window: AnyWindow | None) -> Sampler:
    if isinstance(window, Spread):
        return _Spread(window)
    if isinstance(window, At):
        return _At(window)
    window = window or Window()
    fixed = FixedWindow(window.seconds, None, window.fps, window.stride, window.start, window.short, window.views)
    if window.frames is None or isinstance(window.frames, int):
        return Sampler(fixed._replace(frames=window.frames))
    return _FrameCountChoices(fixed, tuple(window.frames))
