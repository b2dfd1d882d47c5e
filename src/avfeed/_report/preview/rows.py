"""Draws one batch row as a card on the page: its file and status, its media players, and a line for each value."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from avfeed._base.wording import counted
from avfeed._report.preview import tracks as draw
from avfeed._report.preview.batches import Row
from avfeed._report.preview.guessing import pixel_range
from avfeed._report.preview.markup import Html, shortened, tag
from avfeed._report.preview.media import Audio, as_picture, audio_url, clip_url, picture_url
from avfeed._report.preview.views import BROWSING_FPS, RowViews, View, as_text, value_range

_MAX_SECONDS, _MAX_FRAMES = 30, 300  # that are played
_MAX_PHONES = 2000


class Card:
    """`ranges` has each array's least and greatest value over the whole batch, so that all rows share one scale."""

    def __init__(self, row: Row, shown: RowViews, ranges: Mapping[str, tuple[float, float]]) -> None:
        self._row, self._shown, self._views, self._ranges = row, shown, shown.views, ranges
        self._notes = list(shown.notes)
        self._clips = [name for name in self._named("clip") if self._views[name].plays]
        self._waves = [name for name in self._named("wave") if self._views[name].plays]
        self._players = [*self._clips, *self._waves]  # in document order

    def html(self) -> Html:
        row = self._row
        videos = [self._video(name) for name in self._clips]
        audios = [self._audio(name) for name in self._waves]
        tracks = [self._track(name) for name in self._views]
        stills = tag("div.stills", *map(self._still, self._named("picture")))
        facts = map(self._fact, self._named("fact"))
        if videos:
            side = tag("div.side", videos[0] if len(videos) == 1 else tag("div.clips", *videos), stills)
            body = tag("div.beside", side, tag("div.tracks", *tracks, *audios))
        elif any(tracks):
            body = tag("div.tracks", *tracks, stills, *audios)
        else:
            body = stills
        state = ".failed" if row.cause else ".filler" if row.filler else ""
        return tag(
            f"article{state}{'' if any(tracks) else '.tile'}",
            self._header(),
            self._failure(),
            body,
            tag("footer", *facts, *(tag("small", note) for note in dict.fromkeys(self._notes))),
        )

    def _named(self, form: str) -> list[str]:
        return [name for name, view in self._views.items() if view.form == form]

    def _header(self) -> Html:
        row = self._row
        return tag(
            "header",
            draw.play_button(0) if self._players and not self._has_own_button(self._players[0]) else None,
            tag("b", row.planned.name, title=row.planned.path),
            None if row.cause else tag("span.position", self._shown.position),
            tag("span.badge", row.planned.source.name) if row.planned.source.name else None,
            tag("span.badge.bad", "failed") if row.cause else None,
            tag("span.badge.odd", "filler, not counted") if row.filler else None,
            *(tag(f"span.badge.{kind}", text) for kind, text in self._shown.badges),
            tag("small", f"row {row.number} · index {row.planned.index}"),
        )

    def _failure(self) -> Html | None:
        if not (cause := self._row.cause):
            return None
        position = self._shown.position
        replacement = tag("b", self._row.loaded.name), f", {position}." if position else "."
        return tag("p.cause", f"{shortened(cause, 400)}. This row holds a replacement sample: ", *replacement)

    def _has_own_button(self, name: str) -> bool:
        """A card's only video or only player has its button in the header."""
        return len(self._clips if name in self._clips else self._players) > 1

    def _video(self, name: str) -> Html:
        view = self._views[name]
        if view.rate is None:
            self._notes.append(f"Played at {BROWSING_FPS:g} fps.")
        fps = min(max(view.rate or BROWSING_FPS, 0.05), 1000)
        frames = view.value[: view.used]
        # The first frame of each tick: a video that follows another's times may repeat one.
        ticks, numbers = np.unique(np.arange(len(frames)) if view.ticks is None else view.ticks, return_index=True)
        limit = min(_MAX_SECONDS, ticks[_MAX_FRAMES] / fps) if len(ticks) > _MAX_FRAMES else _MAX_SECONDS
        count = max(int(np.count_nonzero(ticks < round(limit * fps))), 1)
        if count < len(ticks):
            self._note_limit(limit)
        pictures = [self._picture(name, frames[number]) for number in numbers[:count]]
        shown_at = ticks[:count].tolist()
        if shown_at[0]:  # The audio starts before the first frame.
            pictures, shown_at = [Image.new("RGB", pictures[0].size), *pictures], [0, *shown_at]
        url = clip_url(pictures, shown_at, fps, view.audio and self._cut(view.audio, limit))
        video = tag("video", src=url, controls="", loop="", playsinline="", preload="auto")
        if not self._has_own_button(name):
            return video
        return tag("figure.clip", video, draw.play_button(self._players.index(name)), tag("code", name))

    def _audio(self, name: str) -> Html:
        audio = self._views[name].audio
        assert audio is not None
        return tag("audio", src=audio_url(self._cut(audio, _MAX_SECONDS)), controls="", preload="metadata")

    def _cut(self, audio: Audio, seconds: float) -> Audio:
        count = round(seconds * audio.rate)
        if count < len(audio.samples):
            self._note_limit(seconds)
        return Audio(audio.samples[:count], audio.rate)

    def _note_limit(self, seconds: float) -> None:
        self._notes.append(f"Only the first {seconds:.3g} s play.")

    def _picture(self, name: str, planes: Any) -> Image.Image:
        return as_picture(planes, *(self._views[name].levels or pixel_range(planes.dtype, *self._range(name))))

    def _range(self, name: str) -> tuple[float, float]:
        return self._ranges.get(name) or value_range(self._views[name].value)[:2]

    def _still(self, name: str) -> Html:
        view = self._views[name]
        url = picture_url(self._picture(name, view.value), 96 if view.small else 320)
        return tag("figure.minor" if view.small else "figure", tag("img", src=url, alt=name), tag("code", name))

    def _fact(self, name: str) -> Html | None:
        text = as_text(self._views[name].value)
        return tag("span.fact", tag("code", name), " ", tag("bdi", shortened(text, 800))) if text else None

    def _track(self, name: str) -> Html | None:
        view = self._views[name]
        caption = tag("small.ids", view.caption) if view.caption else None
        match view.form:
            case "remark":
                return draw.track(name, None, tag("p.remark", view.value))
            case "text":
                return draw.track(name, view.note, _words(view.value), caption)
            case "phones":
                return _phone_track(name, view)
            case "clip":
                return self._clip_track(name, view)
            case "wave":
                return self._wave_track(name, view)
            case "mask":
                note = f"{draw.lanes_note(len(view.value), 'masks')}{view.value[:, : view.used].mean():.0%} true"
                lanes = draw.mask_lanes(view.value, view.mask_span)
                return draw.track(name, note, *([_timeline(view, *lanes)] if view.rate else lanes))
            case "curve":
                note = counted(view.value[:, : view.used].size, "value")
                return draw.track(name, note, _timeline(view, *draw.waves(view.value)))
            case "spectrum":
                note = view.note or f"{len(view.value)} bands, {view.value.shape[1]:,} columns"
                return draw.track(name, note, _timeline(view, draw.heatmap(name, view.value[::-1], *self._range(name))))
            case "grid":
                note = view.note or f"{len(view.value):,} by {view.value.shape[1]:,}"
                heatmap = draw.heatmap(name, view.value, *self._range(name))
                return draw.track(name, note, _timeline(view, heatmap), caption)
        return None

    def _clip_track(self, name: str, view: View) -> Html:
        frames = view.value[: view.used]
        shown = draw.strip_of(len(frames))
        notes = [f"{len(shown)} of {len(frames)} frames"] if len(shown) < len(frames) else []
        if len(frames) < len(view.value):
            notes = [*(notes or [counted(len(frames), "frame")]), f"{len(view.value) - len(frames):,} padding"]
        numbers = shown if view.numbers is None else [view.numbers[at] for at in shown]
        strip = draw.strip([self._picture(name, frames[at]) for at in shown], numbers)
        return draw.track(name, ", ".join(notes), strip)

    def _wave_track(self, name: str, view: View) -> Html:
        channels = view.value
        used = channels.shape[1] if view.used is None else view.used
        player = self._players.index(name) if view.plays else None
        shading = None if view.mask is None else draw.bands("masked", view.mask, view.mask_span)
        layers = _timeline(view, shading, *draw.waves(channels), player=player)
        length = f"{used / view.rate:,.2f} s, {view.rate:,.0f} Hz" if view.rate else f"{used:,} samples"
        peak = max(map(abs, value_range(channels)[:2]))
        note = f"{draw.lanes_note(len(channels), 'channels')}{length}, peak {peak:.3g}"
        button = draw.play_button(player) if player is not None and self._has_own_button(name) else None
        return draw.track(name, note, layers, button=button)


def _timeline(view: View, *layers: Html | None, player: int | None = None) -> Html:
    """The drawing of [lanes, time], with its padding hatched."""
    width = view.value.shape[1]
    return draw.timeline(view.rate and width / view.rate, *layers, draw.padding(view.used, width), player=player)


def _phone_track(name: str, view: View) -> Html:
    """The view's value has the id and the symbol of each phone. Id 0 is a blank."""
    used = view.used or len(view.value)
    phones = [
        tag("span", symbol, title=f"id {number}") if number else tag("i", title="blank")
        for number, symbol in view.value[: min(used, _MAX_PHONES)]
    ]
    padding = tag("small", f"+ {len(view.value) - used:,} padding") if used < len(view.value) else None
    return draw.track(name, f"{used:,} ids", tag("div.phones", *phones, padding))


def _words(text: str) -> Html:
    return tag("p.words", shortened(text, 2000), dir="auto") if text else tag("small", "empty")
