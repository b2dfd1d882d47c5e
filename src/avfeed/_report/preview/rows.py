"""The card of one row: its file and state, a player, and a track for each of its values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from avfeed._ops.block_masks import Masking
from avfeed._ops.lipsync_mel import COLUMNS_PER_SECOND
from avfeed._ops.log_mel import HOP, NUM_FRAMES
from avfeed._report.preview import tracks as draw
from avfeed._report.preview.batches import Row
from avfeed._report.preview.markup import Html, shortened, tag
from avfeed._report.preview.media import Sound, as_picture, clip_url, picture_url, sound_url
from avfeed._report.preview.shapes import Seen, as_text, pixel_range, recognise, value_range
from avfeed._report.preview.timing import number, playback, position, used_samples
from avfeed.recipes._audio_text import AudioText
from avfeed.recipes._clips import Clips
from avfeed.recipes._codec_tts import CodecTTS
from avfeed.recipes._lipsync import LipSync

_MOST_SECONDS, _MOST_FRAMES = 30, 300  # that are played
_IN_HEADER = "index", "valid", "failed", "source"


class Card:
    """`ranges` has each array's least and greatest value over the whole batch, so that all rows share one scale."""

    def __init__(self, recipe: Any, row: Row, ranges: Mapping[str, tuple[float, float]]) -> None:
        self._recipe, self._row, self._ranges = recipe, row, ranges
        self._seen = {name: self._recognise(name, v) for name, v in row.values.items() if name not in _IN_HEADER}
        self._clip, self._wave = self._main("clip", "video"), self._main("wave", "audio")
        self._play = playback(recipe, row, self._seen.get(self._clip or ""), self._seen.get(self._wave or ""))
        self._notes = list(self._play.notes)

    def html(self) -> Html:
        row, seen = self._row, self._seen
        player, tracks = self._player(), [self._track(name) for name in seen]
        item = row.loaded.item
        if isinstance(self._recipe, CodecTTS) and "text" not in seen and item and isinstance(item.get("text"), str):
            tracks.append(draw.track("text", "not in the batch", _words(item["text"])))
        stills = [self._still(name) for name in seen if seen[name].form == "picture"]
        facts = [self._fact(name) for name in seen if seen[name].form == "fact"]
        if not (self._clip or any(tracks)):
            body = tag("div.stills", *stills)
        elif self._clip:
            side = tag("div.side", player, tag("div.stills", *stills))
            body = tag("div.beside", side, tag("div.tracks", *tracks))
        else:
            body = tag("div.tracks", *tracks, tag("div.stills", *stills), player)
        kind = ".failed" if row.cause else ".filler" if row.filler else ""
        return tag(
            f"article{kind}{'' if self._clip or any(tracks) else '.tile'}",
            self._header(playable=player is not None),
            self._failure(),
            body,
            tag("footer", *facts, *(tag("small", note) for note in self._notes)),
        )

    def _recognise(self, name: str, value: Any) -> Seen:
        if isinstance(value, np.ndarray):
            if isinstance(self._recipe, CodecTTS) and name in ("tokens", "phones") and 0 < value.ndim <= 2:
                return Seen("grid", np.atleast_2d(value.T))
            if name == "time_mask" and value.ndim == 2 and value.size and value.dtype == bool:
                return Seen("mask", value)
            if name == "video" and value.ndim == 4 and len(value) == 1 and isinstance(self._recipe, LipSync | Clips):
                return Seen("clip", value) if value.shape[1] == 3 else recognise(name, value)
        return recognise(name, value)

    def _main(self, form: str, usual: str) -> str | None:
        names = [name for name, seen in self._seen.items() if seen.form == form]
        return usual if usual in names else next(iter(names), None)

    def _header(self, *, playable: bool) -> Html:
        row = self._row
        matched = row.values.get("matched") if isinstance(self._recipe, LipSync) else None
        return tag(
            "header",
            tag("button.play", type="button", aria_label="Play or pause") if playable else None,
            tag("b", row.planned.name, title=row.planned.source.path(row.planned.index)),
            None if row.cause else tag("span.position", position(self._recipe, row)),
            tag("span.badge", row.planned.source.name) if row.planned.source.name else None,
            tag("span.badge.bad", "failed") if row.cause else None,
            tag("span.badge.odd", "filler, not counted") if row.filler else None,
            tag("span.badge.good", "matched pair") if matched is np.True_ else None,
            tag("span.badge.odd", "mismatched pair") if matched is np.False_ else None,
            tag("small", f"row {row.number} · index {row.planned.index}"),
        )

    def _failure(self) -> Html | None:
        if not (cause := self._row.cause):
            return None
        where = position(self._recipe, self._row)
        stand_in = tag("b", self._row.loaded.name), f", {where}." if where else "."
        return tag("p.cause", f"{shortened(cause, 400)}. This row holds a stand-in: ", *stand_in)

    def _player(self) -> Html | None:
        fps, sound = self._play.fps, self._play.sound
        frames = self._seen[self._clip].value if self._clip else ()
        seconds = max(len(frames) / fps, len(sound.samples) / sound.rate if sound else 0)
        most = min(_MOST_SECONDS, _MOST_FRAMES / fps) if len(frames) > _MOST_FRAMES else _MOST_SECONDS
        if seconds > most:
            self._notes.append(f"Only the first {most:.3g} s play.")
            frames = frames[: max(round(most * fps), 1)]
            sound = sound and Sound(sound.samples[: round(most * sound.rate)], sound.rate)
        if self._clip:
            url = clip_url([self._picture(self._clip, planes) for planes in frames], fps, sound)
            return tag("video", src=url, controls="", loop="", playsinline="", preload="auto")
        return sound and tag("audio", src=sound_url(sound), controls="", preload="metadata")

    def _picture(self, name: str, planes: Any) -> Any:
        low, high = self._range(name)
        signed = isinstance(self._recipe, LipSync | Clips) and name in ("video", "masked_video", "reference")
        if planes.dtype == np.uint8 and (signed or name in ("video", "image")):
            return as_picture(planes, 0, 255)
        return as_picture(planes, *pixel_range(planes.dtype, min(low, -1) if signed and high <= 1 else low, high))

    def _range(self, name: str) -> tuple[float, float]:
        return self._ranges.get(name) or value_range(self._seen[name].value)[:2]

    def _still(self, name: str) -> Html:
        url = picture_url(self._picture(name, self._seen[name].value), 96 if name == "visible" else 320)
        return tag(f"figure{'.minor' * (name == 'visible')}", tag("img", src=url, alt=name), tag("code", name))

    def _fact(self, name: str) -> Html | None:
        value = self._seen[name].value
        text = as_text(value)
        if name == "label" and isinstance(value, np.ndarray):
            if not value.size:
                return None
            if getattr(self._recipe, "one_hot", False) and value.ndim == 1 and np.isin(value, (0, 1)).all():
                text = f"one-hot {as_text(np.flatnonzero(value).tolist())} of {len(value):,}"
        return tag("span.fact", tag("code", name), " ", tag("bdi", shortened(text, 800))) if text else None

    def _track(self, name: str) -> Html | None:
        form, value = self._seen[name]
        if form == "text":
            return draw.track(name, None, _words(value))
        if form == "clip":
            shown = draw.strip_of(len(value))
            note = f"{len(shown)} of {len(value)} frames" if len(shown) < len(value) else None
            indices = self._row.values.get("frame_indices") if name == self._clip else None
            numbered = isinstance(indices, np.ndarray) and indices.shape == (len(value),)
            numbers = np.asarray(indices)[shown].tolist() if numbered else shown
            return draw.track(name, note, draw.strip([self._picture(name, value[at]) for at in shown], numbers))
        if form == "wave":
            return self._wave_track(name)
        if form == "curve":
            return draw.track(name, f"{value.size:,} values", draw.timeline(None, *draw.waves(value)))
        if form == "mask":
            return self._mask_track(name)
        if form == "spectrum":
            return self._spectrum_track(name)
        if form == "grid":
            return self._phone_track(value[0]) if name == "phones" and len(value) == 1 else self._grid_track(name)
        return None

    def _wave_track(self, name: str) -> Html:
        channels, sound = self._seen[name].value, self._play.sound if name == self._wave else None
        width = channels.shape[1]
        used, masks = used_samples(self._row, width), self._seen.get("time_mask")
        masked = draw.bands("masked", masks.value[0], self._mask_span()) if masks and masks.form == "mask" else None
        layers = draw.timeline(sound and width / sound.rate, masked, *draw.waves(channels), draw.padding(used, width))
        length = f"{used / sound.rate:,.2f} s" if sound else f"{used:,} samples"
        peak = max(map(abs, value_range(channels)[:2]))
        return draw.track(name, f"{draw.lanes_note(len(channels), 'channels')}{length}, peak {peak:.3g}", layers)

    def _mask_span(self) -> float | None:
        """The waveform's width in the encoder's frames, which is a little more than the mask's."""
        masking = getattr(self._recipe, "masking", None)
        if not (isinstance(masking, Masking) and self._wave):
            return None
        return float(self._seen[self._wave].value.shape[1] / masking._field[1])

    def _mask_track(self, name: str) -> Html | None:
        masks, span = self._seen[name].value, self._mask_span() if name == "time_mask" else None
        counted, width = masks, self._seen[self._wave].value.shape[1] if self._wave else 0
        used = used_samples(self._row, width)
        if name == "padding_mask" and masks.shape == (1, width) and masks.sum() == width - used:
            return None  # The hatching on the waveform says all of it.
        if span:
            counted = masks[:, : max(self._recipe.masking.frames(used), 1)]
        note = f"{draw.lanes_note(len(masks), 'masks')}{counted.mean():.0%} true"
        return draw.track(name, note, *draw.mask_lanes(masks, span))

    def _spectrum_track(self, name: str) -> Html:
        values, seconds, hatching = self._seen[name].value, None, None
        note = f"{len(values)} bands, {values.shape[1]:,} columns"
        if name == "mel" and isinstance(self._recipe, LipSync):
            seconds = values.shape[1] / COLUMNS_PER_SECOND
            if self._play.sound:
                self._notes.append("The sound is the file's own, for the mel's window.")
        elif name == "mel" and isinstance(self._recipe, AudioText) and self._wave and values.shape[1] == NUM_FRAMES:
            # On the waveform's scale, or a few seconds of speech would be a sliver beside the padding.
            width = self._seen[self._wave].value.shape[1]
            values = values[:, : max(width // HOP, 1)]
            seconds = width / self._recipe._reader.sample_rate
            hatching = draw.padding(used_samples(self._row, width), width)
            note = f"{len(values)} bands, first {values.shape[1]:,} of {NUM_FRAMES:,}"
        picture = draw.heatmap(name, values[::-1], *self._range(name))
        return draw.track(name, note, draw.timeline(seconds, picture, hatching))

    def _grid_track(self, name: str) -> Html:
        values = self._seen[name].value
        lanes, width = values.shape
        used = number(self._row, "token_lengths") if name == "tokens" else None
        layers = draw.timeline(None, draw.heatmap(name, values, *self._range(name)), draw.padding(used or width, width))
        if used is None:
            return draw.track(name, f"{lanes:,} by {width:,}", layers)
        first = tag("small.ids", f"codebook 0: {as_text(values[0, : int(used)].tolist())}")
        return draw.track(name, f"{used:,.0f} frames, {lanes} books", layers, first)

    def _phone_track(self, ids: Any) -> Html:
        used, catalog = int(number(self._row, "phone_lengths") or len(ids)), self._row.loaded.source.catalog
        symbols = CodecTTS.symbols(catalog) if catalog is not None and isinstance(self._recipe, CodecTTS) else []
        phones = [
            tag("span", symbols[n] if 0 < n < len(symbols) else n, title=f"id {n}") if n else tag("i", title="blank")
            for n in map(int, ids[: min(used, 2000)])
        ]
        rest = tag("small", f"+ {len(ids) - used:,} padding") if used < len(ids) else None
        return draw.track("phones", f"{used:,} ids", tag("div.phones", *phones, rest))


def _words(text: str) -> Html:
    return tag("p.words", shortened(text, 2000), dir="auto") if text else tag("small", "empty")
