"""Draws one value of a row: a strip of frames, a waveform, a heat map or a mask, on a line of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from avfeed._report.preview.markup import Html, tag
from avfeed._report.preview.media import heatmap_url, picture_url

_COLUMNS = 700  # of a waveform
_MAX_LANES = 4
_STRIP = 10  # frames


def track(name: str, note: str | None, *content: Html | None, button: Html | None = None) -> Html:
    """A key's name and drawing. The note wraps only at its commas."""
    small = tag("small", note.replace(" ", "\u00a0").replace(",\u00a0", ", ")) if note else None
    return tag("div.track", tag("div.key", button, tag("code", name), small), tag("div", *content))


def timeline(seconds: float | None, *layers: Html | None, player: int | None = None) -> Html:
    """Layers over one another. Given their length in `seconds`, they get a playhead, and a click seeks `player`."""
    if not seconds:
        return tag("div.timeline", *layers)
    return tag("div.timeline", *layers, tag("i.playhead"), data_seconds=f"{seconds:.6g}", data_player=player)


def play_button(player: int) -> Html:
    """`player` counts the card's players in document order."""
    return tag("button.play", type="button", aria_label="Play or pause", data_player=player)


def strip_of(count: int) -> range:
    """The frames of a clip that a strip shows."""
    return range(0, count, -(-count // _STRIP))


def strip(pictures: Sequence[Image.Image], numbers: Sequence[int]) -> Html:
    frames = (
        tag("figure", tag("img", src=picture_url(picture, 160), alt=f"frame {number}"), tag("figcaption", number))
        for number, picture in zip(numbers, pictures, strict=True)
    )
    return tag("div.strip", *frames)


def heatmap(name: str, values: NDArray[Any], low: float, high: float) -> Html:
    """[rows, columns], with the first row at the top."""
    height = min(max(7 * len(values), 28), 84)
    return tag("img.heat", src=heatmap_url(values, low, high), alt=name, style=f"height:{height}px")


def wave(samples: NDArray[Any]) -> Html:
    """The envelope of [N], scaled to its peak."""
    samples = np.nan_to_num(samples.astype(np.float32), posinf=0, neginf=0)
    starts = np.linspace(0, len(samples), min(len(samples), _COLUMNS), endpoint=False).astype(np.int64)
    scale = -95 / (float(np.abs(samples).max()) or 1)
    upper, lower = (np.rint(f.reduceat(samples, starts) * scale).astype(int).tolist() for f in (np.maximum, np.minimum))
    points = " ".join(f"{x} {y}" for x, y in [*enumerate(upper), *reversed([*enumerate(lower)])])
    return _svg("wave", f"0 -100 {max(len(starts) - 1, 1)} 200", f"M{points}Z")


def bands(kind: str, mask: NDArray[np.bool_], span: float | None = None) -> Html:
    """The runs of True in [N], across a width that stands for `span` positions, or N."""
    step = -(-len(mask) // 4000)
    edges = np.flatnonzero(np.diff(mask[::step], prepend=False, append=False)).reshape(-1, 2) * step
    path = "".join(f"M{start} 0H{stop}V1H{start}Z" for start, stop in edges.tolist())
    return _svg(kind, f"0 0 {span or len(mask):.10g} 1", path)


def mask_lanes(masks: NDArray[np.bool_], span: float | None = None) -> list[Html]:
    return [bands("lane", mask, span) for mask in masks[:_MAX_LANES]]


def lanes_note(count: int, what: str) -> str:
    return "" if count == 1 else f"{count} {what}, " if count <= _MAX_LANES else f"{_MAX_LANES} of {count} {what}, "


def waves(channels: NDArray[Any]) -> list[Html]:
    return [wave(samples) for samples in channels[:_MAX_LANES]]


def padding(used: float | None, width: int) -> Html | None:
    """Hatching over the positions from `used` on."""
    if used is None or not 0 <= used < width:
        return None
    share = 1 - used / width
    return tag("div.padding", tag("span", "padding") if share > 0.12 else None, style=f"width:{share:.2%}")


def _svg(kind: str, box: str, path: str) -> Html:
    return tag(f"svg.{kind}", tag("path", d=path), viewBox=box, preserveAspectRatio="none", aria_hidden="true")
