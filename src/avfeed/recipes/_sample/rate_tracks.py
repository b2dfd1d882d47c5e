"""The tracks of an `Audio`, from a video or from audio files, and of an `Array`."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._catalog.listing import channel_counts, channel_reader, is_probed
from avfeed._fill.arrays import ArrayOutput, Arrays, arrays_of, is_list_column
from avfeed._fill.framing import warn_of_other_pack
from avfeed._fill.media import Media
from avfeed._fill.output import Output
from avfeed._fill.part import Part
from avfeed._fill.protocol import Reasons
from avfeed._fill.soundtrack import SoundtrackOutput, channel_reasons, lacks_audio
from avfeed._fill.spans import Spans
from avfeed._fill.stacker import Stacker, Stepping
from avfeed._fill.waves.outputs import MAX_WIDTH, SpanOutput
from avfeed._pack.audio import keeps_all_channels
from avfeed._plan.widths import round_up
from avfeed._scan.probing import probe
from avfeed._waves.decoding import length_at_speed
from avfeed._waves.reader import WaveReader
from avfeed.outputs import Array, Audio
from avfeed.recipes._sample.draws import Cut, FixedWindow, duration_of, fixed_seconds
from avfeed.recipes._sample.track import Shaping, Track, learn_form, most_common, trial_lengths
from avfeed.transforms._chain import Form

_PROBED_SECONDS = 30  # at most, when steps are tried on audio of no fixed length
_PROBED_FILES = 8


class RateTrack(Track):
    """A track with `rate` samples or array entries per second. Any such track can be the clock."""

    rate: float
    fastest = 1.0  # for a clock, the highest speed that any track may be played at

    @abstractmethod
    def counts(self, media: Media) -> NDArray[np.int64]:
        """Each row's number of positions."""

    def seconds(self, media: Media) -> NDArray[np.float64]:
        return self.counts(media) / self.rate

    def too_short(self, media: Media) -> tuple[str, NDArray[np.bool_]] | None:
        """For the clock: the reason to report, and a mask of the rows that are shorter than the window."""
        if (seconds := fixed_seconds(self.window)) is None or self.width is None:
            return None
        return f"shorter than {seconds * self.fastest:g} s", self.counts(media) < self.spanned(self.fastest)

    def spanned(self, speeds: Any) -> Any:
        """How many of the item's positions the window takes at each speed."""
        return np.ceil((self.width or 0) * speeds - 1e-6).astype(np.int64)

    @property
    def width(self) -> int | None:
        """The window's number of positions, if it is the same for all items."""
        seconds = fixed_seconds(self.window) if self.is_timed else None
        return None if seconds is None else round(seconds * self.rate)

    def sizes(self, media: Media, output: Output) -> NDArray[np.integer]:
        assert isinstance(output, SpanOutput | ArrayOutput | SoundtrackOutput)
        counts, stacker = self._longest(self.counts(media)), output.stacker
        if self.width is not None:
            is_cut_short = stacker.ragged and self.window.short == "pad"
            counts = np.minimum(counts, self.width) if is_cut_short else np.full(len(counts), self.width)
        return self._padded(counts, stacker)

    def padded_seconds(self, media: Media, output: Output) -> NDArray[np.float64] | None:
        return self.sizes(media, output) / self.rate if self.is_timed else None

    def _longest(self, counts: NDArray[np.int64]) -> NDArray[np.int64]:
        """The most positions that rows of these lengths can give."""
        return counts

    def _padded(self, counts: NDArray[np.int64], stacker: Stacker) -> NDArray[np.integer]:
        sizes = round_up(counts, stacker.pad_to)
        # Steps may bring all rows to one length, as Whisper's 30 s do.
        return sizes if stacker.time_axis is not None else np.maximum(sizes, max(stacker.shape, default=1))

    def _is_constant(self, shaping: Shaping) -> bool:
        """Whether each row that has the medium fills the window."""
        return self.width is not None and self.window.short != "pad" and not shaping.free_start

    def _is_ragged(self, shaping: Shaping) -> bool:
        return shaping.ragged and (self.optional or not self._is_constant(shaping))

    def _has_known_width(self, shaping: Shaping) -> bool:
        """Whether a batch's width is known before it is read: the window's, or that of its longest item."""
        has_length = self.is_timed and (self.window.seconds or self.window.frames)
        return not has_length or (self.width is not None and not shaping.free_length)


class AudioTrack(RateTrack):
    """The base of the two kinds of `Audio` track: the audio of a video, and audio files."""

    is_timed = True
    rate: int

    def __init__(self, name: str, output: Audio, source: str, window: FixedWindow, sources: Sequence[Media]) -> None:
        super().__init__(name, source, output.optional, window)
        self.rate, self._channels = output.sample_rate, output.channels
        self.chain = output._chain
        self.scan(sources, "audio")  # For a video's own audio, its `Video` has done so.
        self._num_channels = self._usual_channels(sources) if self._channels == "all" else 1

    def unusable(self, media: Media) -> Reasons:
        reasons, channels = super().unusable(media), channel_counts(media.tables[self.source], 0)
        if self._channels == "all":
            reasons[f"{self.name!r} not of {self._num_channels} channels"] = (channels > 0) & (
                channels != self._num_channels
            )
        elif self._channels != "mean" and keeps_all_channels(media.tables[self.source]):
            reasons[f"{self.name!r} has no channel {self._channels}"] = (channels > 0) & (channels <= self._channels)
        return reasons

    def _longest(self, counts: NDArray[np.int64]) -> NDArray[np.int64]:
        return counts if self.chain.speed is None else length_at_speed(counts, min(self.chain.factors))

    def _padded(self, counts: NDArray[np.int64], stacker: Stacker) -> NDArray[np.integer]:
        """Sizes are in samples, but features are padded in frames."""
        if (features := self.chain.features) is None:
            return super()._padded(counts, stacker)
        hop = features._spec.hop
        if features._fixed_frames:
            return np.full(len(counts), features._fixed_frames * hop)
        if stacker.pad_to is None:
            return counts
        frames = round_up(features._num_frames(counts), stacker.pad_to)
        return np.asarray(np.maximum(counts, frames * hop))

    def _usual_channels(self, sources: Sequence[Media]) -> int:
        """The most common channel count. If a manifest spared the files from probing, probe a few of them."""
        found = []
        for media in sources:
            table, rows = media.tables[self.source], self.readable(media)
            if table.has("channels"):
                found.append(channel_counts(table, 0)[rows])
                continue
            path, channel = table.reader("path"), channel_reader(table)
            tried = np.flatnonzero(rows)[:_PROBED_FILES].tolist()
            counts = [probe("audio", path(row)).get("channels", 0) if channel(row) is None else 1 for row in tried]
            found.append(np.array(counts, np.int64))
        return int(most_common([counts[counts > 0] for counts in found], 1))

    def _stacker(self, shaping: Shaping, *, in_place: bool) -> Stacker:
        lengths = [self.counts(media)[rows] for media, rows in shaping.usable]
        length, shortest = trial_lengths(lengths, self.width, _PROBED_SECONDS * self.rate)
        shape = (self._num_channels, length) if self._channels == "all" else (length,)
        form = Form(shape, np.dtype(np.float32), len(shape) - 1)
        is_constant = self._is_constant(shaping)
        if shaping.usable:
            self.chain.prepare()
            form = learn_form(self.chain, form, shortest, is_constant=is_constant)
        steps = Stepping(self.chain, form.dtype, -1, shaping.bounded, length if is_constant else 0)
        if self.chain.speed is not None and not self.chain.is_speed_folded:
            steps = steps._replace(length=0, window=self.width, stretch=max(1 / float(min(self.chain.factors)), 1.0))
        return Stacker(
            self.name,
            tuple(0 if axis == form.time_axis and self.width is None else side for axis, side in enumerate(form.shape)),
            form.dtype,
            form.time_axis,
            in_place=in_place and not self.chain.rest,
            optional=self.optional,
            pad_to=shaping.pad_to,
            steps=steps,
            ragged=self._is_ragged(shaping) and form.time_axis is not None,
        )


class SoundtrackTrack(AudioTrack):
    """The audio of a video that another output reads."""

    @property
    def lacking(self) -> str:
        return "no audio stream (optional=True keeps them)"

    def absent(self, media: Media) -> NDArray[np.bool_]:
        table = media.tables[self.source]
        silent = lacks_audio(table) if table.kind == "video" else table.numbers("sample_rate", 0) == 0
        return silent | table.absent()

    def unusable(self, media: Media) -> Reasons:
        return super().unusable(media) | channel_reasons(media.tables[self.source])

    def warn_about(self, media: Media) -> None:
        warn_of_other_pack(media.tables[self.source], None, self.rate, self._channels)

    def counts(self, media: Media) -> NDArray[np.int64]:
        return np.rint(np.nan_to_num(media.tables[self.source].seconds()) * self.rate).astype(np.int64)

    def build(self, shaping: Shaping) -> Output:
        in_place = self.width is not None and not (shaping.free_length or self._is_ragged(shaping))
        return SoundtrackOutput(
            self.name,
            sample_rate=self.rate,
            stacker=self._stacker(shaping, in_place=in_place),
            channels=self._channels,
            num_channels=self._num_channels,
            source=self.source,
        )

    def read(self, part: Part, cut: Cut | None) -> Spans:
        cut = cut or Cut(np.zeros(1))
        is_absent = part.media.tables[self.source].absent()[part.rows.item(0)]
        if is_absent or not part.video(self.source).has_audio:
            return Spans(cut.starts, np.zeros(1, np.int64))
        if cut.seconds is None:
            cut = cut._replace(seconds=max(duration_of(part.video(self.source)) - cut.starts.item(0), 0.0))
        return cut.spans(self.rate, self.window.short == "loop")


class WaveTrack(AudioTrack):
    """Audio files. One native call reads all files of a batch."""

    def __init__(self, name: str, output: Audio, source: str, window: FixedWindow, sources: Sequence[Media]) -> None:
        super().__init__(name, output, source, window, sources)
        self._reader = WaveReader(sample_rate=self.rate, source=source, channels=self._channels, by_fft=True)
        self.is_shared = False  # whether another track reads the same samples

    @property
    def samples_read(self) -> tuple[Any, ...]:
        """Equal for tracks that read the same samples."""
        return self._reader, self.chain.speed_identity

    def speeds(self, part: Part) -> list[Fraction] | None:
        """Each row's `Speed` factor. With dynamic batching a batch shares one factor, which avoids extra padding."""
        if self.chain.speed is None:
            return None
        if part.batch_key is None:
            return self.chain.speeds(part.keys.tolist())
        return self.chain.speeds([part.batch_key]) * len(part.rows)

    def unusable(self, media: Media) -> Reasons:
        reasons, counts = super().unusable(media), self.counts(media)
        reasons[f"no samples in {self.name!r}"] = self.readable(media) & (counts < 1)
        if self.chain.features is not None and not (self.width and self.window.short != "pad"):
            is_tiny = self.chain.gives_no_frame(length_at_speed(counts, max(self.chain.factors)))
            reasons[f"{self.name!r} too short for one frame"] = self.readable(media) & (counts > 0) & is_tiny
        if self.window.seconds is None and self.window.frames is None:
            reasons[f"{self.name!r} longer than {MAX_WIDTH:,} samples; a Window crops them"] = counts > MAX_WIDTH
        return reasons

    def warn_about(self, media: Media) -> None:
        super().warn_about(media)
        self._reader.warn_about(media.tables[self.source])

    def counts(self, media: Media) -> NDArray[np.int64]:
        return media.tables[self.source].spans(self.rate)[1]

    def found_seconds(self, part: Part, wanted: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Open the `wanted` items whose lengths come only from a manifest, and measure them. Others get NaN."""
        seconds = np.full(len(wanted), np.nan)
        for position in () if is_probed(part.media.tables[self.source]) else np.flatnonzero(wanted).tolist():
            item = part.item(position, self.source)
            with suppress(MediaError), item.open_audio() as reader:  # Reading reports a bad file.
                seconds[position] = item.span_in(reader, self.rate)[1] / self.rate
        return seconds

    def build(self, shaping: Shaping) -> Output:
        is_plain = not (self.window.short == "loop" or self.chain.speed or self.is_shared or shaping.has_views)
        return SpanOutput(
            self.name,
            self._reader,
            stacker=self._stacker(shaping, in_place=is_plain and self._has_known_width(shaping)),
            windowed=self.width is not None,
            num_channels=self._num_channels,
            plays=self.chain.is_speed_folded,
            shared_as=self.samples_read if self.is_shared else None,
        )

    def read(self, part: Part, cut: Cut | None) -> Spans | None:
        loop, speeds = self.window.short == "loop", self.speeds(part)
        if speeds is None:
            return cut and cut.spans(self.rate, loop, cut.lead)
        cut, factors = cut or Cut(np.zeros(len(speeds))), np.array(speeds, np.float64)
        if self.chain.is_speed_folded:
            return cut.played(factors, loop).spans(self.rate, loop)._replace(speeds=speeds)
        counts = None if self.width is None else self.spanned(factors)
        return cut.spans(self.rate, loop, counts=counts)._replace(speeds=speeds)


class ArrayTrack(RateTrack):
    """Arrays. All rows share the shape after the first axis; their types are widened to one."""

    def __init__(self, name: str, output: Array, source: str, window: FixedWindow, sources: Sequence[Media]) -> None:
        super().__init__(name, source, output.optional, window)
        self.is_timed, self.rate = output.rate is not None, float(output.rate or 1)
        self._stated_rate = self.rate if self.is_timed else None
        self.scan(sources, "array")
        counts: dict[tuple[int, ...], int] = {}
        for media in sources:
            arrays = self._arrays(media)
            used = np.bincount(arrays.type_of_row[self.readable(media)], minlength=len(arrays.types))
            for (_, shape), count in zip(arrays.types, used.tolist(), strict=True):
                counts[shape] = counts.get(shape, 0) + count
        self._shape = max(counts, key=counts.__getitem__, default=())

    def absent(self, media: Media) -> NDArray[np.bool_]:
        return self._arrays(media).absent

    def unusable(self, media: Media) -> Reasons:
        reasons, arrays = super().unusable(media), self._arrays(media)
        is_other = np.array([shape != self._shape for _, shape in arrays.types] + [False])
        shape = ", ".join(["n", *map(str, self._shape)])
        reasons[f"a span that starts after {self.name!r} ends"] = arrays.overrun & self.readable(media)
        reasons[f"{self.name!r} not of shape [{shape}]"] = is_other[arrays.type_of_row]
        return reasons

    def counts(self, media: Media) -> NDArray[np.int64]:
        return self._arrays(media).counts

    def build(self, shaping: Shaping) -> Output:
        dtypes: list[Any] = []
        for media, rows in shaping.usable:
            arrays = self._arrays(media)
            dtypes += [arrays.types[number][0] for number in np.unique(arrays.type_of_row[rows]) if number >= 0]
        stacker = Stacker(
            self.name,
            (self.width or 0, *self._shape),
            np.result_type(*dtypes) if dtypes else np.float32,
            0,
            in_place=self._has_known_width(shaping) and not self._is_ragged(shaping),
            optional=self.optional,
            pad_to=shaping.pad_to,
            ragged=self._is_ragged(shaping),
        )
        windowed = self.width is not None
        return ArrayOutput(self.name, source=self.source, rate=self._stated_rate, stacker=stacker, windowed=windowed)

    def read(self, part: Part, cut: Cut | None) -> Spans | None:
        if cut is None or not self.is_timed:
            return None
        lead = cut.lead if cut.lead and not is_list_column(part.media.table, self.source) else 0.0
        return cut.spans(self.rate, self.window.short == "loop", lead)

    def _arrays(self, media: Media) -> Arrays:
        return arrays_of(media, self.source, self._stated_rate)
