"""A `Sample`'s declaration to the engine. It has one track per output, and one of them is the clock."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import warn
from avfeed._base.wording import as_written
from avfeed._catalog.item import DURATION_TOLERANCE
from avfeed._catalog.kinds import PICTURE_KINDS, VIDEO_OR_FRAMES
from avfeed._catalog.second_media import names_own_file
from avfeed._fill.arrays import ArrayOutput
from avfeed._fill.columns import ValueOutput
from avfeed._fill.declaration import Context, Declaration, Reads
from avfeed._fill.frames import SteppedFrameOutput
from avfeed._fill.media import Media, usable_rows
from avfeed._fill.output import Output
from avfeed._fill.part import Part
from avfeed._fill.protocol import Reasons
from avfeed._fill.soundtrack import SoundtrackOutput
from avfeed._fill.views import Views
from avfeed._fill.waves.outputs import SpanOutput
from avfeed._plan.widths import PadTo
from avfeed._windows import AnyWindow
from avfeed.outputs import Array, Audio, Column, Image, Text, Video
from avfeed.recipes._sample import draws
from avfeed.recipes._sample.cutter import Cutter, Draw, first_of_path
from avfeed.recipes._sample.draws import FixedWindow
from avfeed.recipes._sample.picture_tracks import PictureTrack
from avfeed.recipes._sample.rate_tracks import ArrayTrack, RateTrack, SoundtrackTrack, WaveTrack
from avfeed.recipes._sample.samplers import Sampler, sampler_of
from avfeed.recipes._sample.text_tracks import ColumnTrack, TextTrack
from avfeed.recipes._sample.track import Shaping, Track
from avfeed.recipes._sample.validation import AnyOutput, path_kind


class SampleDeclaration(Declaration):
    takes_pad_to = judges_absence = True

    def __init__(
        self, window: AnyWindow | None, outputs: Mapping[str, AnyOutput], own_draw: Draw | None, context: Context
    ) -> None:
        self._sampler, self._sources = sampler_of(window), context.sources
        self._window = self._sampler.window
        self.scan_kind = VIDEO_OR_FRAMES if path_kind(outputs) == "video" else None
        self._is_ragged = context.ragged
        self._tracks = _tracks(outputs, self._sampler, context.sources)
        self.cutter = Cutter(self._sampler, self._tracks, own_draw)
        self._clock = self.cutter.clock
        if own_draw is None and not (self._sampler.is_random or self._sampler.takes_all):
            grid = self.cutter.array_grid
            self.frame_rule = as_written(window) + (f" on a grid of {grid} a second" if grid else "")
        self._counted = first_of_path(self._tracks) or self._clock or self._tracks[0]
        if isinstance(self._counted, RateTrack) and self._counted.is_timed:
            self.size_rate = self._counted.rate
        self.views = self._choose_views()
        self._reasons = {media: self._skip_reasons(media) for media in context.sources}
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
                    unseen=context.unseen,
                    has_views=self._has_views(track),
                    free_start=own_draw is not None,
                    free_length=own_draw is not None and isinstance(self._clock, PictureTrack),
                )
            )
            for track in self._tracks
        }
        self._refuse_ragged_views()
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
        return self._of_all_views(self._counted, self._counted.sizes(media, self.counted))

    def seconds(self, media: Media) -> NDArray[np.float64] | None:
        track = self._counted if self._counted.is_timed else self._clock
        if track is None:
            return None
        return self._of_all_views(track, track.padded_seconds(media, self._built[track.name]))

    def shape_buckets(self, media: Media) -> NDArray[np.int64] | None:
        shapes = [shapes for track in self._tracks if (shapes := track.shapes(media)) is not None]
        if self._sampler.gives_buckets and not self._is_ragged:
            counts = self._sampler.counts(media)
            assert counts is not None
            return np.concatenate([counts[:, None], *shapes], axis=1) if shapes else counts
        return np.concatenate(shapes, axis=1) if shapes else None

    def draw(self, part: Part) -> Reads:
        if self.views is None:
            [cut] = self.cutter.cuts([part])
            reads = {track.name: track.read(part, cut) for track in self._tracks}
            return {**reads, "start_seconds": 0.0 if cut is None else cut.starts}
        parts, crops = self.views.split(part), self.views.crops
        cuts = [cut for cut in self.cutter.cuts(parts[::crops]) for _ in range(crops)]
        reads = {
            track.name: list(map(track.read, parts, cuts)) if self._has_views(track) else track.read(part, None)
            for track in self._tracks
        }
        return {**reads, "start_seconds": [0.0 if cut is None else cut.starts for cut in cuts]}

    def _choose_views(self) -> Views | None:
        """Give the same views to all outputs that the window applies to, so that they stay paired."""
        cropped = [track for track in self._tracks if isinstance(track, PictureTrack) and track.crops > 1]
        if not cropped and self._window.views is None:
            return None
        names = {track.name for track in self._tracks if track.is_timed or track in cropped}
        return Views(self._window.views or 1, cropped[0].crops if cropped else 1, {*names, "start_seconds"})

    def _has_views(self, track: Track) -> bool:
        return self.views is not None and track.name in self.views.names

    def _refuse_ragged_views(self) -> None:
        for track in filter(self._has_views, self._tracks):
            output = self._built[track.name]
            assert isinstance(output, SteppedFrameOutput | SoundtrackOutput | SpanOutput | ArrayOutput)
            if output.stacker.ragged:
                raise ValueError(
                    f"the rows of {track.name!r} differ in shape, and views must be stacked; leave ragged=True out"
                )

    def _of_all_views(self, track: Track, sizes: NDArray[Any] | None) -> NDArray[Any] | None:
        return sizes * self.views.total if sizes is not None and self.views and self._has_views(track) else sizes

    def _skip_reasons(self, media: Media) -> Reasons:
        """Collect the reasons to skip rows. Tracks that read the same file may report the same reason."""
        reasons: Reasons = {}
        for track in self._tracks:
            for reason, rows in track.unusable(media).items():
                reasons[reason] = reasons.get(reason, False) | rows
        clock, window = self._clock, self._window
        if clock is None:
            return reasons
        reasons |= {reason: rows & clock.readable(media) for reason, rows in self._sampler.unusable(media).items()}
        if window == FixedWindow():
            return reasons
        others = [track for track in self._tracks if track.is_timed and track.source != clock.source]
        if window.seconds or window.fps or not all(isinstance(track, PictureTrack) for track in others):
            timeless = [np.isnan(track.seconds(media)) & track.readable(media) for track in (clock, *others)]
            reasons[draws.TIMELESS] = np.logical_or.reduce(timeless)
        if window.short == "skip" and (window.seconds or window.frames):
            too_short = clock.too_short(media) if isinstance(clock, RateTrack) else self._sampler.too_short(media)
            if too_short is not None:
                reason, rows = too_short
                reasons[f"{reason} (short='pad' keeps them)"] = rows & clock.readable(media)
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


def _tracks(outputs: Mapping[str, AnyOutput], sampler: Sampler, sources: Sequence[Media]) -> list[Track]:
    def source_of(output: Video | Image | Audio | Array, *kinds: str) -> str:
        """`path`, also under the name that the manifest gives it."""
        tables = [media.table for media in sources]
        is_own = tables and all(names_own_file(table, output.source) and table.kind in kinds for table in tables)
        return "path" if is_own else output.source

    tracks: dict[str, Track] = {}
    window = sampler.audio_window
    for name, output in outputs.items():  # Videos go first, since they scan the files that their audio is read from.
        if isinstance(output, Video):
            tracks[name] = PictureTrack(name, output, source_of(output, *PICTURE_KINDS), sampler, sources)
    videos = {track.source for track in tracks.values()}
    for name, output in outputs.items():
        match output:
            case Image():
                tracks[name] = PictureTrack(name, output, source_of(output, "image"), sampler, sources)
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
