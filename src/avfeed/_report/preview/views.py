"""A view describes how to display one value of a row. `declared` and `guessing` make views, and `rows` draws them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from avfeed._report.preview.media import Audio

BROWSING_FPS = 6.0  # for frames that have no rate
FEW = 32  # so many numbers are written out, not drawn

Form = Literal[
    "fact", "remark", "text", "phones", "clip", "picture", "wave", "curve", "mask", "spectrum", "grid", "hidden"
]


@dataclass
class View:
    """A value, with its axes in the order in which it is drawn.

    A clip is [T, C, H, W] and an image [C, H, W]. A wave, curve, mask, spectrum or grid is [lanes, time].
    """

    form: Form
    value: Any
    rate: float | None = None  # positions a second on the time axis
    used: int | None = None  # the positions before the padding
    note: str | None = None  # beside the key, in place of the form's usual note
    caption: str | None = None  # a line below the drawing
    levels: tuple[Any, Any] | None = None  # of images: black and white, as numbers or as [C, 1, 1]
    small: bool = False  # an image that is only a thumbnail
    numbers: Sequence[int] | None = None  # of a clip's frames in their item
    ticks: Sequence[int] | None = None  # when uneven frames are shown, in steps of 1 / `rate`
    plays: bool = False  # whether a clip or a wave has a player
    audio: Audio | None = None  # what that player plays
    mask: NDArray[np.bool_] | None = None  # shaded over a wave
    mask_span: float | None = None  # the positions of a mask that the track's width stands for


@dataclass
class RowViews:
    """All that is shown of one row."""

    views: dict[str, View] = field(default_factory=dict)
    position: str = ""  # in the row's file
    notes: list[str] = field(default_factory=list)  # what was assumed, or is not from the batch
    badges: list[tuple[str, str]] = field(default_factory=list)  # the CSS class and the text of each


def audio_of(wave: View) -> Audio | None:
    """A wave without its padding, in mono. None if nothing is left."""
    samples = wave.value[:, : wave.used]
    return Audio(samples.mean(axis=0, dtype=np.float32), round(wave.rate)) if wave.rate and samples.size else None


def value_range(array: NDArray[Any]) -> tuple[float, float, int]:
    """The least and the greatest finite value, and how many are not finite."""
    low, high = float(array.min()), float(array.max())
    if np.isfinite([low, high]).all():
        return low, high, 0
    finite = array[np.isfinite(array)]
    return (float(finite.min()), float(finite.max()), array.size - finite.size) if finite.size else (0, 0, array.size)


def as_text(value: Any) -> str:
    """A value in a few characters."""
    if isinstance(value, np.ndarray) and (value.squeeze().ndim > 2 or not value.size):
        return f"{value.dtype} {list(value.shape)}"
    if isinstance(value, np.ndarray | np.generic):
        value = value.squeeze().tolist()
    if isinstance(value, list | tuple):
        more = f" … {len(value):,} in all" if len(value) > 4 * FEW else ""
        between = " | " if value and isinstance(value[0], list | tuple) else " "
        return between.join(as_text(inner) for inner in value[: 4 * FEW]) + more
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
