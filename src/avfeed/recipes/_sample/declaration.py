"""A `Sample` bound to its sources: a track for each output, one of which is the clock."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError, warn
from avfeed._catalog.item import DURATION_TOLERANCE, Item
from avfeed._catalog.kinds import PICTURE_KINDS, VIDEO_OR_FRAMES
from avfeed._catalog.second_media import names_own_file
from avfeed._fill.columns import ValueOutput
from avfeed._fill.declaration import Context, Declaration, Reads
from avfeed._fill.media import Media, usable_rows
from avfeed._fill.output import Output
from avfeed._fill.part import Part
from avfeed._fill.protocol import Reasons
from avfeed._plan.keys import generator
from avfeed._plan.widths import PadTo
from avfeed._waves.rows import NORMAL_SPEED
from avfeed._windows import Window
from avfeed.outputs import Array, Audio, Column, Image, Text, Video
from avfeed.recipes._sample import draws
from avfeed.recipes._sample.draws import Cut
from avfeed.recipes._sample.picture_tracks import PictureTrack
from avfeed.recipes._sample.rate_tracks import ArrayTrack, AudioTrack, RateTrack, SoundtrackTrack, WaveTrack
from avfeed.recipes._sample.text_tracks import ColumnTrack, TextTrack
from avfeed.recipes._sample.track import Shaping, Track
from avfeed.recipes._sample.validation import AnyOutput, path_kind

Draw = Callable[[Item, np.random.Generator], Any]


class SampleDeclaration(Declaration):
    takes_pad_to = judges_absence = True

    def __init__(
        self, window: Window | None, outputs: Mapping[str, AnyOutput], own_draw: Draw | None, context: Context
    ) -> None:
        self._window, self._own_draw, self._sources = window or Window(), own_draw, context.sources
        self._is_whole = self._window == Window() and own_draw is None
        has_one_start = self._window.start != "random" or not (self._window.seconds or self._window.frames)
        self.same_frames_each_epoch = own_draw is None and has_one_start
        self.scan_kind = VIDEO_OR_FRAMES if path_kind(outputs) == "video" else None
        self._tracks = _tracks(outputs, self._window, context.sources)
        self._clock = self._choose_clock()
        self._waves = [track for track in self._tracks if isinstance(track, WaveTrack)]
        self._relate_waves()
        self._counted = _first_of_path(self._tracks) or self._clock or self._tracks[0]
        if isinstance(self._counted, RateTrack) and self._counted.is_timed:
            self.size_rate = self._counted.rate
        self._array_grid = draws.common_rate(t.rate for t in self._tracks if isinstance(t, ArrayTrack) and t.is_timed)
        self._grid = self._array_grid or draws.common_rate(t.rate for t in self._tracks if isinstance(t, AudioTrack))
        self._reasons = {media: self._judge(media) for media in context.sources}
        usable = [(media, usable_rows(media.table, reasons)) for media, reasons in self._reasons.items()]
        pad_to = self._pad_to_by_name(context)
        self._built = {
            track.name: track.build(
                Shaping(
                    usable,
                    pad_to.get(track.name),
                    bounded=context.budgeted and track is self._counted,
                    stacked=context.stacked,
                    may_bucket=context.may_bucket,
                    ragged=context.ragged,
                    free_start=own_draw is not None,
                    free_length=own_draw is not None and isinstance(self._clock, PictureTrack),
                )
            )
            for track in self._tracks
        }
        self.outputs = [*self._built.values(), ValueOutput("start_seconds", np.float64)]

    @property
    def counted(self) -> Output:
        return self._built[self._counted.name]

    def unusable(self, media: Media) -> Reasons:
        for track in self._tracks:
            track.warn_about(media)
        texts = [track.name for track in self._tracks if isinstance(track, TextTrack)]
        if texts and self._window.seconds and isinstance(self._clock, WaveTrack) and media is self._sources[0]:
            warn(
                f"{texts[0]!r} is the text of the whole item, but the audio is cut to {self._window.seconds:g} s; "
                "leave the window out and filter by length, or list spans with offset and duration"
            )
        return self._reasons[media]

    def sizes(self, media: Media) -> NDArray[np.integer] | None:
        return self._counted.sizes(media, self.counted)

    def seconds(self, media: Media) -> NDArray[np.float64] | None:
        track = self._counted if self._counted.is_timed else self._clock
        return None if track is None else track.padded_seconds(media, self._built[track.name])

    def shape_buckets(self, media: Media) -> NDArray[np.int64] | None:
        shapes = [shapes for track in self._tracks if (shapes := track.shapes(media)) is not None]
        return np.concatenate(shapes, axis=1) if shapes else None

    def draw(self, part: Part) -> Reads:
        cut = self._cut(part)
        reads = {track.name: track.read(part, cut) for track in self._tracks}
        reads["start_seconds"] = 0.0 if cut is None else cut.starts
        return reads

    def default_draw(self, part: Part) -> dict[str, Any]:
        """What `Sample.draw` gives for a part of one item."""
        clock = self._clock
        if clock is None or (clock.optional and clock.absent(part.media)[part.rows.item(0)]):
            return {"start": 0.0}
        if isinstance(clock, RateTrack):
            return {"start": self._starts(clock, part, clock.fastest).item(0)}
        return draws.draw_in_video(self._window, part.video(clock.source), self._array_grid, part.keys.item(0))

    def _cut(self, part: Part) -> Cut | None:
        """None stands for whole items."""
        clock = self._clock
        has_other_files = isinstance(clock, PictureTrack) and clock.source == "path" and len(part.media.tables) > 1
        lead = part.item().lead() if has_other_files else 0.0
        if clock is None or (self._is_whole and not lead):
            return None
        if isinstance(clock, RateTrack):
            return self._cut_by_rate(clock, part)
        if clock.optional and clock.absent(part.media)[part.rows.item(0)]:
            return Cut(np.zeros(1), draws.fixed_seconds(self._window))
        if self._own_draw is None:
            drawn: Mapping[str, Any] = self.default_draw(part)
        else:
            drawn = draws.check_draw(self._own_draw(part.item(), generator(part.keys.item(0))), of_video=True)
        return draws.cut_video(self._window, part.video(clock.source), drawn)._replace(lead=lead)

    def _starts(self, clock: RateTrack, part: Part, speeds: Any) -> NDArray[np.float64]:
        assert self._grid is not None
        counts = clock.counts(part.media)[part.rows]
        if self._has_speed:  # A window counts seconds of output, so it takes more or less of the item.
            counts = counts - clock.spanned(speeds) + (clock.width or 0)
        return draws.draw_starts(self._window, counts, clock.rate, self._grid, part.keys)

    def _speeds(self, part: Part) -> Any:
        """For each row, the highest speed that a track plays it at."""
        if not self._has_speed:
            return 1.0
        normal = [NORMAL_SPEED] * len(part.rows)
        return np.array([track.speeds(part) or normal for track in self._waves], np.float64).max(axis=0)

    def _relate_waves(self) -> None:
        """Tell the tracks of audio files what depends on the others."""
        reads = Counter(track.samples_read for track in self._waves)
        for track in self._waves:
            track.is_shared = reads[track.samples_read] > 1
        self._has_speed = any(track.chain.speed is not None for track in self._waves)
        if self._has_speed and isinstance(self._clock, RateTrack):
            self._clock.fastest = float(max(factor for track in self._waves for factor in track.chain.factors))

    def _cut_by_rate(self, clock: RateTrack, part: Part) -> Cut:
        seconds, speeds = draws.fixed_seconds(self._window), self._speeds(part)
        if self._own_draw is None and self._window.short == "skip":
            return Cut(self._starts(clock, part, speeds), seconds)
        counts = clock.counts(part.media)[part.rows]
        lengths = counts / clock.rate
        if self._own_draw is None:
            starts = self._starts(clock, part, speeds)
        else:
            starts = self._own_starts(self._own_draw, part, lengths)
        is_short = np.rint(starts * clock.rate) + clock.spanned(speeds) > counts
        if self._window.short == "loop" and isinstance(clock, WaveTrack):
            # A listed length may be too long, and the difference would be silence in each turn.
            found = clock.found_seconds(part, is_short)
            lengths = np.where(found > starts, np.fmin(found, lengths), lengths)
        return Cut(starts, seconds, np.where(is_short, lengths, 0.0) if is_short.any() else None)

    def _own_starts(self, draw: Draw, part: Part, lengths: NDArray[np.float64]) -> NDArray[np.float64]:
        """A user's draws for all items, so that their audio is still read in one call."""
        starts = np.zeros(len(lengths))
        for position, key in enumerate(part.keys.tolist()):
            item = part.item(position)
            try:
                drawn = draws.check_draw(draw(item, generator(key)), of_video=False)
                starts[position] = draws.start_of(drawn, item.path, lengths.item(position) or np.inf)
            except MediaError as error:
                part.errors[position] = error
        return starts

    def _choose_clock(self) -> PictureTrack | RateTrack | None:
        """The medium in `path`, if it has a time axis; otherwise the first that does, and that all rows have."""
        timed = [track for track in self._tracks if track.is_timed and not isinstance(track, SoundtrackTrack)]
        needs_video = draws.frames_spanned(self._window) is not None
        timed.sort(key=lambda track: (needs_video and not isinstance(track, PictureTrack), track.optional))
        clock = _first_of_path(timed) or next(iter(timed), None)
        if clock is None and self._own_draw is not None:
            raise ValueError("draw needs an output to cut: a Video, an Audio, or an Array with a rate")
        for track in timed:
            if isinstance(track, PictureTrack) and clock is not None:
                track.leads = track.source == clock.source
        assert clock is None or isinstance(clock, PictureTrack | RateTrack)
        return clock

    def _judge(self, media: Media) -> Reasons:
        """Why rows are left out. Tracks of one source may give the same reason."""
        reasons: Reasons = {}
        for track in self._tracks:
            for reason, rows in track.unusable(media).items():
                reasons[reason] = reasons.get(reason, False) | rows
        clock, window = self._clock, self._window
        if clock is None or window == Window():
            return reasons
        others = [track for track in self._tracks if track.is_timed and track.source != clock.source]
        if window.seconds or window.fps or not all(isinstance(track, PictureTrack) for track in others):
            timeless = [np.isnan(track.seconds(media)) & track.readable(media) for track in (clock, *others)]
            reasons["frames with no times (give the rows an fps)"] = np.logical_or.reduce(timeless)
        if window.short == "skip" and (short := clock.too_short(media)) is not None:
            reasons[f"{short[0]} (short='pad' keeps them)"] = short[1] & clock.readable(media)
            for track in others:
                slack = max(DURATION_TOLERANCE, 2 / track.rate if isinstance(track, RateTrack) else 0)
                is_shorter = track.seconds(media) + slack < clock.seconds(media)
                reasons[f"{track.name!r} ends before {clock.name!r}"] = is_shorter & track.readable(media)
        return reasons

    def _pad_to_by_name(self, context: Context) -> Mapping[str, PadTo]:
        if not isinstance(context.pad_to, Mapping):
            return {self._counted.name: context.pad_to}
        names = [track.name for track in self._tracks if not isinstance(track, ColumnTrack)]
        if unknown := [name for name in context.pad_to if name not in names]:
            raise ValueError(f"pad_to names {unknown[0]!r}, but the outputs that can be padded are {names}")
        return context.pad_to


def _tracks(outputs: Mapping[str, AnyOutput], window: Window, sources: Sequence[Media]) -> list[Track]:
    def source_of(output: Video | Image | Audio | Array, *kinds: str) -> str:
        """`path`, also under the name that the manifest gives it."""
        tables = [media.table for media in sources]
        is_own = tables and all(names_own_file(table, output.source) and table.kind in kinds for table in tables)
        return "path" if is_own else output.source

    tracks: dict[str, Track] = {}
    for name, output in outputs.items():  # Videos go first, since they scan the files that their audio is read from.
        if isinstance(output, Video):
            tracks[name] = PictureTrack(name, output, source_of(output, *PICTURE_KINDS), window, sources)
    videos = {track.source for track in tracks.values()}
    for name, output in outputs.items():
        match output:
            case Image():
                tracks[name] = PictureTrack(name, output, source_of(output, "image"), window, sources)
            case Audio() if source_of(output, *PICTURE_KINDS) in videos:
                tracks[name] = SoundtrackTrack(name, output, source_of(output, *PICTURE_KINDS), window, sources)
            case Audio():
                tracks[name] = WaveTrack(name, output, source_of(output, "audio"), window, sources)
            case Array():
                tracks[name] = ArrayTrack(name, output, source_of(output, "array"), window, sources)
            case Text():
                tracks[name] = TextTrack(name, output, window, sources)
            case Column():
                tracks[name] = ColumnTrack(name, output, window)
    return [tracks[name] for name in outputs]


def _first_of_path(tracks: Sequence[Track]) -> Track | None:
    """The track that reads the medium in `path`, a video first."""
    readers = [track for track in tracks if track.source == "path" and isinstance(track, PictureTrack | RateTrack)]
    return min(readers, key=lambda track: not isinstance(track, PictureTrack), default=None)
