"""Chooses the clock of a `Sample`, and draws each item's window on it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._catalog.item import Item
from avfeed._fill.part import Part
from avfeed._plan.keys import generator
from avfeed._waves.rows import NORMAL_SPEED
from avfeed.recipes._sample import draws
from avfeed.recipes._sample.draws import Cut
from avfeed.recipes._sample.picture_tracks import PictureTrack
from avfeed.recipes._sample.rate_tracks import ArrayTrack, AudioTrack, RateTrack, SoundtrackTrack, WaveTrack
from avfeed.recipes._sample.samplers import Sampler
from avfeed.recipes._sample.track import Track

Draw = Callable[[Item, np.random.Generator], Any]


class Cutter:
    """Draws the `Cut` of each item. `own_draw` is the user's override of `Sample.draw`, if there is one."""

    def __init__(self, sampler: Sampler, tracks: Sequence[Track], own_draw: Draw | None) -> None:
        self._sampler, self._window, self._tracks, self._own_draw = sampler, sampler.window, tracks, own_draw
        self._is_whole = sampler.takes_all and own_draw is None
        self.clock = self._choose_clock()
        self._waves = [track for track in tracks if isinstance(track, WaveTrack)]
        self._relate_waves()
        self.array_grid = draws.common_rate(t.rate for t in tracks if isinstance(t, ArrayTrack) and t.is_timed)
        self._grid = self.array_grid or draws.common_rate(t.rate for t in tracks if isinstance(t, AudioTrack))

    def default_draw(self, part: Part) -> dict[str, Any]:
        """The default result of `Sample.draw`, for a part that has one item."""
        return draws.joined_views(self._window, [self._draw_view(part, n) for n in range(self._window.views or 1)])

    def _draw_view(self, part: Part, view: int) -> dict[str, Any]:
        clock = self.clock
        if clock is None or (clock.optional and clock.absent(part.media)[part.rows.item(0)]):
            return {"start": 0.0}
        if isinstance(clock, RateTrack):
            return {"start": self._starts(clock, part, clock.fastest, view).item(0)}
        return self._sampler.draw(part, part.video(clock.source), self.array_grid, view)

    def cuts(self, windows: Sequence[Part]) -> Sequence[Cut | None]:
        """Draw one cut for each window of the same items. None means the whole item."""
        clock, part = self.clock, windows[0]
        has_other_files = isinstance(clock, PictureTrack) and clock.source == "path" and len(part.media.tables) > 1
        lead = part.item().lead() if has_other_files else 0.0
        if clock is None or (self._is_whole and not lead):
            return [None]
        if isinstance(clock, RateTrack):
            own = self._own_draw and self._own_starts(self._own_draw, clock, part)
            return [self._cut_by_rate(clock, window, view, own) for view, window in enumerate(windows)]
        if clock.optional and clock.absent(part.media)[part.rows.item(0)]:
            return [Cut(np.zeros(1), draws.fixed_seconds(self._window))] * len(windows)
        drawn: Sequence[Mapping[str, Any]]
        if self._own_draw is None:
            drawn = [self._draw_view(part, view) for view in range(len(windows))]
        else:
            own_draw = self._own_draw(part.item(), generator(part.keys.item(0)))
            drawn = draws.check_draw(self._window, own_draw, of_video=True)
        return [self._sampler.cut(part, part.video(clock.source), each)._replace(lead=lead) for each in drawn]

    def _starts(self, clock: RateTrack, part: Part, speeds: Any, view: int) -> NDArray[np.float64]:
        assert self._grid is not None
        counts = clock.counts(part.media)[part.rows]
        if self._has_speed:  # A window counts seconds of output, so it takes more or less of the item.
            counts = counts - clock.spanned(speeds) + (clock.width or 0)
        return draws.draw_starts(self._window, counts, clock.rate, self._grid, part.keys, view)

    def _speeds(self, part: Part) -> Any:
        """For each row, the highest speed that a track plays it at."""
        if not self._has_speed:
            return 1.0
        normal = [NORMAL_SPEED] * len(part.rows)
        return np.array([track.speeds(part) or normal for track in self._waves], np.float64).max(axis=0)

    def _relate_waves(self) -> None:
        """Find the audio tracks that read the same samples, and the highest speed of any track."""
        reads = Counter(track.samples_read for track in self._waves)
        for track in self._waves:
            track.is_shared = reads[track.samples_read] > 1
        self._has_speed = any(track.chain.speed is not None for track in self._waves)
        if self._has_speed and isinstance(self.clock, RateTrack):
            self.clock.fastest = float(max(factor for track in self._waves for factor in track.chain.factors))

    def _cut_by_rate(self, clock: RateTrack, part: Part, view: int, own_starts: NDArray[np.float64] | None) -> Cut:
        seconds, speeds = draws.fixed_seconds(self._window), self._speeds(part)
        starts = self._starts(clock, part, speeds, view) if own_starts is None else own_starts[view]
        if own_starts is None and self._window.short == "skip":
            return Cut(starts, seconds)
        counts = clock.counts(part.media)[part.rows]
        lengths = counts / clock.rate
        is_short = np.rint(starts * clock.rate) + clock.spanned(speeds) > counts
        if self._window.short == "loop" and isinstance(clock, WaveTrack):
            # A listed length may be too long, and the difference would be silence in each turn.
            found = clock.found_seconds(part, is_short)
            lengths = np.where(found > starts, np.fmin(found, lengths), lengths)
        return Cut(starts, seconds, np.where(is_short, lengths, 0.0) if is_short.any() else None)

    def _own_starts(self, draw: Draw, clock: RateTrack, part: Part) -> NDArray[np.float64]:
        """Call the user's `draw` for all items first, so that one call can read their audio. Returns [views, items]."""
        lengths = clock.counts(part.media)[part.rows] / clock.rate
        starts = np.zeros((self._window.views or 1, len(lengths)))
        for position, key in enumerate(part.keys.tolist()):
            item = part.item(position)
            try:
                drawn = draws.check_draw(self._window, draw(item, generator(key)), of_video=False)
                starts[:, position] = [
                    draws.start_of(one, item.path, lengths.item(position) or np.inf) for one in drawn
                ]
            except MediaError as error:
                part.errors[position] = error
        return starts

    def _choose_clock(self) -> PictureTrack | RateTrack | None:
        """Choose the track of `path` if it has a time axis. Otherwise take the first that has, required ones first."""
        timed = [track for track in self._tracks if track.is_timed and not isinstance(track, SoundtrackTrack)]
        able = [track for track in timed if isinstance(track, PictureTrack) or not self._sampler.needs_video]
        clock = first_of_path(able) or min(able, key=lambda track: track.optional, default=None)
        if clock is None and self._own_draw is not None:
            raise ValueError("draw needs an output to cut: a Video, an Audio, or an Array with a rate")
        for track in timed:
            if isinstance(track, PictureTrack) and clock is not None:
                track.is_clock = track.source == clock.source
        assert clock is None or isinstance(clock, PictureTrack | RateTrack)
        self._sampler.source = clock.source if clock else "path"
        self._sampler.fallback_sources = [t.source for t in timed if isinstance(t, PictureTrack) and not t.is_clock]
        return clock


def first_of_path(tracks: Sequence[Track]) -> Track | None:
    """The track that reads the medium in `path`, a video first."""
    readers = [track for track in tracks if track.source == "path" and isinstance(track, PictureTrack | RateTrack)]
    return min(readers, key=lambda track: not isinstance(track, PictureTrack), default=None)
