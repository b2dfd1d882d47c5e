"""Builds the views of a declared recipe's row. Each value's type, rate and position come from its output and reads."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from avfeed._base.errors import MediaError
from avfeed._base.wording import counted
from avfeed._fill.arrays import ArrayOutput, arrays_of
from avfeed._fill.binding import BoundRecipe
from avfeed._fill.columns import TextOutput, ValueOutput
from avfeed._fill.declaration import Reads
from avfeed._fill.frames import FrameOutput, PictureOutput, SteppedFrameOutput
from avfeed._fill.labels import LabelOutput
from avfeed._fill.lipsync_mel import LipSyncMelOutput, MelRead
from avfeed._fill.output import Output
from avfeed._fill.part import Part
from avfeed._fill.soundtrack import SoundtrackOutput
from avfeed._fill.spans import Spans
from avfeed._fill.stacker import Stacker
from avfeed._fill.tokens import TokenOutput, token_corpus
from avfeed._fill.views import Views, keys_of
from avfeed._fill.waves.outputs import CROP_KEYS, CropOutput, SpanOutput
from avfeed._loader.inspection import part_of
from avfeed._ops import lipsync_mel, log_mel
from avfeed._ops.block_masks import field_and_hop
from avfeed._ops.waveform import crop_start
from avfeed._report.outputs import sample_rate_of
from avfeed._report.preview.batches import Row, is_same
from avfeed._report.preview.guessing import recognise
from avfeed._report.preview.media import Audio
from avfeed._report.preview.positions import (
    Stretch,
    frame_timing,
    frames_text,
    stretch_text,
    vague_position,
    whole_item,
)
from avfeed._report.preview.steps import black_and_white, features_view, is_still_a_wave
from avfeed._report.preview.views import FEW, RowViews, View, as_text, audio_of

_SHOWN_TIMES = 8


def declared_views(bound: BoundRecipe, row: Row) -> tuple[RowViews, list[View]]:
    """Repeat the draw of a row's reads, and build a view of each output.

    The second result has the views of outputs that user code dropped or reshaped. They are not shown, but they tell the
    rates of similar keys.
    """
    part = part_of(bound, row.traced, {}, slice(0, 0))
    try:
        with bound.active():
            reads = bound.declaration.draw(part)
        if (views := bound.declaration.views) is not None:
            row, reads = _first_view(bound, views, row, reads)
        viewer = _Viewer(bound, row, part, reads)
    except MediaError:  # A subclass's `fill` may load an item that the engine cannot.
        return RowViews(position=vague_position(row.loaded.item)), []
    finally:
        part.close()
    if views is not None and views.total > 1:
        viewer.result.notes.append(f"This is the first of {views.total} views.")
    lost = [viewer.result.views.pop(name) for name in viewer.reshaped if name in viewer.result.views]
    return viewer.result, lost


def _first_view(bound: BoundRecipe, views: Views, row: Row, reads: Reads) -> tuple[Row, Reads]:
    """A row and its reads without the axis of views. Numbers that the recipe drew, such as the starts, stay whole."""
    outputs = [output for output in bound.outputs if output.name in views.names and output.decodes]
    shapes = {key: row.unchanged[key].shape for output in outputs for key in keys_of(output, False)}

    def first(values: dict[str, Any]) -> dict[str, Any]:
        return {key: values[key][0] for key in shapes if getattr(values.get(key), "shape", None) == shapes[key]}

    row = replace(row, values=row.values | first(row.values), unchanged=row.unchanged | first(row.unchanged))
    return row, {name: read[0] if name in views.names else read for name, read in reads.items()}


class _Viewer:
    """Makes `result`, with one method for each kind of output."""

    def __init__(self, bound: BoundRecipe, row: Row, part: Part, reads: Reads) -> None:
        self._outputs, self._row, self._part, self._reads = bound.outputs, row, part, reads
        self.result = RowViews()
        self.reshaped: set[str] = set()  # keys that the row lacks, or has in another shape
        self._views = self.result.views
        self._positions: dict[str, str] = {}
        for output in self._outputs:
            self._add(output)
        self._choose_players()
        self.result.position = self._position(bound.declaration.counted)

    def _add(self, output: Output) -> None:
        match output:
            case FrameOutput():
                self._add_frames(output)
            case SteppedFrameOutput():
                self._add_stepped_frames(output)
            case LipSyncMelOutput():
                self._add_lipsync_mel(output)
            case CropOutput():
                self._add_crop(output)
            case SpanOutput() | SoundtrackOutput():
                self._add_audio(output)
            case ArrayOutput():
                self._add_array(output)
            case TokenOutput():
                self._add_tokens(output)
            case TextOutput():
                self._add_text(output)
            case LabelOutput():
                self._add_label(output)
            case ValueOutput():
                self._views[output.name] = View("fact", self._value(output.name))
            case _:
                value = self._value(output.name)
                self._views[output.name] = recognise(output.name, value) if type(value) is str else View("fact", value)

    def _value(self, name: str) -> Any:
        """The row's value, or the engine's own if users' code has dropped or reshaped it."""
        value, unchanged = self._row.values.get(name), self._row.unchanged[name]
        if isinstance(unchanged, np.ndarray):
            fits = isinstance(value, np.ndarray) and value.shape == unchanged.shape and value.dtype.kind in "biufc"
        else:
            fits = name in self._row.values and not isinstance(value, np.ndarray)
        if not fits:
            self.reshaped.add(name)
        return value if fits else unchanged

    def _is_as_drawn(self, name: str) -> bool:
        """Whether a key is known to hold what the reads say."""
        row = self._row
        return name not in self.reshaped and (row.follows_draw or is_same(row.values.get(name), row.unchanged[name]))

    def _length(self, name: str | None) -> int | None:
        return None if name is None else int(self._row.unchanged[name])

    def _start(self) -> float | None:
        """The time in the item at which the row's outputs start, if the recipe says."""
        starts = self._reads.get("start_seconds")
        return None if starts is None else float(np.atleast_1d(starts)[self._row.sample])

    def _position(self, counted_output: Output) -> str:
        """The position of the output that sizes count, or else of the first that has one."""
        name = counted_output.name if counted_output.name in self._positions else next(iter(self._positions), None)
        if name is None:
            return ""
        if not (self._is_as_drawn(name) or self._row.follows_draw):
            return vague_position(self._row.loaded.item)
        source = next(output.source for output in self._outputs if output.name == name)
        position = self._positions[name] if source == "path" else f"{self._positions[name]} in {source!r}"
        return position if self._is_as_drawn(name) else f"within {position}"

    def _set_position(self, output: Output, stretch: Stretch | None) -> None:
        if stretch is not None:
            self._positions[output.name] = stretch_text(self._part.item(), stretch)

    def _add_if_empty(self, output: Output, stacker: Stacker) -> bool:
        """Say so if a row holds nothing of an output."""
        if self._length(stacker.lengths) != 0:
            return False
        media, source, index = self._part.media, output.source, self._row.loaded.index
        if isinstance(output, ArrayOutput):
            is_absent = arrays_of(media, source, output.rate).absent[index]
        else:
            is_absent = media.tables[source].absent()[index]
        if is_absent:
            remark = f"absent: this row has no {source!r}"
        elif isinstance(output, SoundtrackOutput) and not self._part.video(source).has_audio:
            remark = "absent: the video has no audio stream"
        else:
            remark = "empty: nothing of it lies in this window"
        self._value(output.name)
        self._views[output.name] = View("remark", remark)
        return True

    # Images

    def _add_frames(self, output: FrameOutput) -> None:
        indices = self._reads[output.name][self._row.sample].indices
        for name in [output.name] if output.mask is None else [output.name, f"masked_{output.name}"]:
            levels = ((0, 255) if output.dtype == "uint8" else (-1, 1)) if self._has_own_dtype(name) else None
            view = self._views[name] = View("picture" if output.still else "clip", self._value(name), levels=levels)
            if not output.still:
                self._time_clip(output, view, indices, by_number=output.fps is None)
        if output.mask is not None:
            self._views["visible"] = View("picture", self._value("visible")[0], levels=(0, 1), small=True)

    def _add_stepped_frames(self, output: SteppedFrameOutput) -> None:
        name, stacker = output.name, output.stacker
        used = self._length(stacker.lengths)
        if output.times is not None:
            times = self._value(output.times.name)[:used]
            more = " …" if len(times) > _SHOWN_TIMES else ""
            self._views[output.times.name] = View("fact", as_text(times[:_SHOWN_TIMES].round(3).tolist()) + more)
        if self._add_if_empty(output, stacker):
            return
        value = self._value(name)
        if stacker.order is not None:
            value = value.transpose(np.argsort(stacker.order))
        has_picture_axes = value.ndim == (3 if output.still else 4) and value.shape[-3] <= 4
        if has_picture_axes and stacker.time_axis in (0, None):
            view = View("picture" if output.still else "clip", value, used=None if stacker.time_axis is None else used)
        else:
            view = features_view(name, value, stacker.time_axis, used)
        self._views[name] = view
        if view.form in ("clip", "picture") and self._has_own_dtype(name):
            view.levels = black_and_white(stacker, view.value)
        if not output.still:
            self._time_clip(output, view, self._reads[name].frames.indices, by_number=False)

    def _has_own_dtype(self, name: str) -> bool:
        """False if users' code has converted an array, and so perhaps changed its scale."""
        return bool(self._value(name).dtype == self._row.unchanged[name].dtype)

    def _time_clip(self, output: PictureOutput, view: View, indices: Sequence[int], *, by_number: bool) -> None:
        video = self._part.video(output.source)
        timing = frame_timing(video, indices, output.fps, self._start())
        if by_number or timing.stretch is None:
            self._positions[output.name] = frames_text(self._part.item(), indices, len(video))
        else:
            self._set_position(output, timing.stretch)
        count = view.used or (len(view.value) if view.form == "clip" else 0)
        if count == len(indices) and self._is_as_drawn(output.name):
            view.numbers, view.ticks, view.rate = indices, timing.ticks, timing.fps
        elif timing.fps and timing.ticks is None and count:  # Steps may have dropped or added frames.
            view.rate = timing.fps * count / len(indices)

    # Audio

    def _add_lipsync_mel(self, output: LipSyncMelOutput) -> None:
        self._views[output.name] = View("spectrum", self._value(output.name)[0], lipsync_mel.MEL_FRAMES_PER_SECOND)
        matched = self._row.values.get("matched")
        if isinstance(matched, np.bool_):
            self.result.badges.append(("good", "matched pair") if matched else ("odd", "mismatched pair"))
        frames = next(other for other in self._outputs if isinstance(other, FrameOutput))
        clip = self._views[frames.name]
        if not (self._is_as_drawn(output.name) and frames.fps):
            self.result.notes.append("No audio: the mel's position in the file is not known.")
            return
        try:
            clip.audio = self._mel_audio(self._reads[output.name], frames.fps, len(clip.value))
            self.result.notes.append("The audio is the file's own, for the mel's window.")
        except MediaError as error:
            self.result.notes.append(f"No audio: {error.cause}")

    def _mel_audio(self, read: MelRead, fps: float, num_frames: int) -> Audio:
        """The batch has no waveform, so read the stretch that its mel was made of."""
        video, column = self._part.video(), read.firsts[self._row.sample]
        frames = range(round(video.duration * fps) + 1)
        first = bisect_left(frames, column, key=lambda frame: read.track.mel_frame(frame, fps))
        samples = video.audio(first / fps, (first + num_frames) / fps, lipsync_mel.SAMPLE_RATE)
        return Audio(samples, lipsync_mel.SAMPLE_RATE)

    def _add_crop(self, output: CropOutput) -> None:
        reader, samples = output.reader, self._value(CROP_KEYS.audio)
        rate, used = reader.sample_rate, int(self._row.unchanged[CROP_KEYS.lengths])
        wave = self._views[CROP_KEYS.audio] = View("wave", samples[None], rate, used)
        if is_same(self._row.values.get("padding_mask"), np.arange(len(samples)) >= used):
            self._views["padding_mask"] = View("hidden", None)  # The hatching on the waveform shows it.
        if reader.masking is not None:
            masks = self._value("time_mask")
            span = len(samples) / field_and_hop(reader.masking)[1]  # a little more than the mask's own width
            self._views["time_mask"] = View("mask", masks, used=max(reader.masking.frames(used), 1), mask_span=span)
            wave.mask, wave.mask_span = None if "time_mask" in self.reshaped else masks[0], span
        if output.num_mels:
            # Cut to the waveform's width, or a few seconds of speech would be a sliver beside the padding.
            mel = self._value("mel")[:, : max(len(samples) // log_mel.HOP, 1)]
            note = f"{len(mel)} bands, first {mel.shape[1]:,} of {log_mel.NUM_FRAMES:,}"
            self._views["mel"] = View("spectrum", mel, rate / log_mel.HOP, used // log_mel.HOP, note)
        [available] = output.planned(self._part.media, self._part.rows)
        kept = min(used, available)
        first = 0 if reader.joined else crop_start(self._part.keys.item(0), available, kept)
        self._set_position(output, Stretch(first / rate, (first + kept) / rate))

    def _add_audio(self, output: SpanOutput | SoundtrackOutput) -> None:
        name, stacker, rate = output.name, output.stacker, sample_rate_of(output) or 0
        if self._add_if_empty(output, stacker):
            return
        value, used = self._value(name), self._length(stacker.lengths)
        if isinstance(output, SpanOutput):
            stretch, count = self._span(output, rate, output.planned(self._part.media, self._part.rows)[0])
        else:
            stretch, count = self._span(output, rate, None)
        self._set_position(output, stretch)
        length = used if stacker.time_axis is not None else value.shape[-1] if value.ndim else 0
        if stacker.steps is None or not stacker.steps.chain.rest or is_still_a_wave(value, stacker, length, count):
            self._views[name] = View("wave", np.atleast_2d(value), rate, length)
            return
        view = self._views[name] = features_view(name, value, stacker.time_axis, used)
        if stacker.time_axis is not None and used and count:
            view.rate = used * rate / count

    def _span(self, output: Output, rate: float, available: int | None) -> tuple[Stretch, int]:
        """The stretch that was read of a medium with `available` positions, and how many positions that gave."""
        read: Spans | None = self._reads.get(output.name)
        sample = self._row.sample
        if read is None:
            return Stretch(0.0, (available or 0) / rate), available or 0
        start, count = read.starts.item(sample), read.counts.item(sample)
        speed = float(read.speeds[sample]) if read.speeds and isinstance(output, SpanOutput) and output.plays else 1.0
        if read.periods is not None and (period := read.periods.item(sample)):
            return Stretch(0.0, period * speed, looped=True), count
        if available is not None:
            count = min(count, round(max(available - round((start + read.lead) * rate), 0) / speed))
        return Stretch(start, start + count / rate * speed), count

    def _choose_players(self) -> None:
        """A video plays with its own audio, or the first one with the first audio file. Other audio plays alone."""
        clips, waves = self._with_form("clip"), self._with_form("wave")
        # A recipe's further windows of the same video, such as a reference, are only shown as strips.
        first = next((output for output in self._outputs if isinstance(output, FrameOutput)), None)
        clips = [output for output in clips if output is first or isinstance(output, SteppedFrameOutput)]
        for output in waves:
            wave = self._views[output.name]
            wave.audio = audio_of(wave)
            wave.plays = wave.audio is not None
        for output in clips:
            clip = self._views[output.name]
            clip.plays = True
            own = [wave for wave in waves if wave.source == output.source]
            others = [wave for wave in waves if isinstance(wave, SpanOutput) and output is clips[0]]
            if clip.rate and clip.audio is None and (own or others):
                wave = self._views[(own or others)[0].name]
                clip.audio = wave.audio
                wave.plays &= len(waves) > 1

    def _with_form(self, form: str) -> list[Output]:
        shown = [output for output in self._outputs if output.name not in self.reshaped]
        return [output for output in shown if self._views[output.name].form == form]

    # Arrays, tokens and text

    def _add_array(self, output: ArrayOutput) -> None:
        name = output.name
        if self._add_if_empty(output, output.stacker):
            return
        value, used = self._value(name), self._length(output.stacker.lengths)
        if output.rate is None and value[:used].size <= FEW:
            self._views[name] = View("fact", value[:used])
            return
        view = self._views[name] = features_view(name, value, 0, used)
        if output.rate is not None:
            view.rate = output.rate
            available = arrays_of(self._part.media, output.source, output.rate).counts.item(self._row.loaded.index)
            self._set_position(output, self._span(output, output.rate, available)[0])

    def _add_tokens(self, output: TokenOutput) -> None:
        codes, used = self._value(output.name).T, int(self._row.unchanged["token_lengths"])
        note = f"{used:,} frames, {counted(len(codes), 'codebook')}"
        caption = f"codebook 0: {as_text(codes[0, :used].tolist())}"
        self._views[output.name] = View("grid", codes, used=used, note=note, caption=caption)
        symbols = token_corpus(self._part.media).symbols
        phones = [(n, symbols[n] if 0 < n < len(symbols) else str(n)) for n in map(int, self._value("phones"))]
        self._views["phones"] = View("phones", phones, used=int(self._row.unchanged["phone_lengths"]))
        item = self._part.item()
        if "text" not in self._row.values and isinstance(item.get("text"), str):
            self._views["text"] = View("text", item["text"], note="not in the batch")
        self._set_position(output, whole_item(item))

    def _add_text(self, output: TextOutput) -> None:
        name, value = output.name, self._value(output.name)
        column = output.by_source.get(self._part.media, output.column)
        words = self._part.media.tables[output.source].reader(column)(self._row.loaded.index)
        if words is None and not (isinstance(value, str) and value):
            source = output.column if output.source == "path" else output.source
            self._views[name] = View("remark", f"absent: this row has no {source!r}")
        elif output.tokenize is None:
            self._views[name] = View("text" if isinstance(value, str) else "fact", value)
        else:
            used = self._length(output.stacker.lengths) or 0
            padding = f", {len(value) - used:,} padding" if used < len(value) else ""
            note = counted(used, "id") + padding
            self._views[name] = View("text", words, note=note, caption=as_text(value[:used].tolist()))

    def _add_label(self, output: LabelOutput) -> None:
        value = self._value(output.name)
        if isinstance(value, np.ndarray) and not value.size:
            self._views[output.name] = View("hidden", None)
        elif output.one_hot and np.isin(value, (0, 1)).all():
            classes = as_text(np.flatnonzero(value).tolist())
            self._views[output.name] = View("fact", f"one-hot {classes} of {len(value):,}")
        else:
            self._views[output.name] = View("fact", value)
