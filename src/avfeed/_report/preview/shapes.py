"""Tells from a value's name, shape and type what it is, so that any recipe's batch can be shown."""

import re
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

_FEW = 32  # numbers that are written out, not drawn
_LONG = 5000  # the least that is taken for sound whatever its name; embeddings are shorter
_SPECTRUM = re.compile(r"(?<![a-z])(log)?(mel|spec|fbank|mfcc|stft|feat)", re.IGNORECASE)
_SOUND = re.compile(r"audio|wav|sound|speech|pcm|input_values", re.IGNORECASE)

Form = Literal["fact", "text", "clip", "picture", "wave", "curve", "mask", "spectrum", "grid"]


class Seen(NamedTuple):
    """A row's value in the order in which it is drawn.

    A clip is [T, C, H, W] and a picture [C, H, W]. A wave, curve, mask, spectrum or grid is [lanes, time].
    """

    form: Form
    value: Any


def recognise(name: str, value: Any) -> Seen:
    if isinstance(value, str):
        return Seen("text" if name == "text" or len(value) > _FEW else "fact", value)
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf" or value.size < 2:
        return Seen("fact", value)
    array = value.squeeze()
    spectrum = array.ndim <= 2 <= value.ndim and _SPECTRUM.search(name)
    if value.ndim >= 3 and not spectrum and (seen := _pixels(value)):
        return seen
    if array.ndim > 2 or (array.size <= _FEW and not name.endswith("mask")):
        return Seen("fact", value)
    if array.ndim == 2 and array.dtype == np.uint8 and min(array.shape) >= 16 and not spectrum:
        return Seen("picture", array[None])
    lanes = np.atleast_2d(array)
    if array.dtype == bool:
        square = min(lanes.shape) >= 16 and name != "time_mask"
        return Seen("picture", lanes[None]) if square else Seen("mask", lanes)
    if spectrum:
        bands_last = lanes.shape[1] in (40, 64, 80, 128) and lanes.shape[0] not in (40, 64, 80, 128)
        return Seen("spectrum", lanes.T if bands_last and value.ndim == 2 else lanes)
    lanes = lanes.T if len(lanes) > lanes.shape[1] else lanes
    if len(lanes) <= 8 and (_SOUND.search(name) or lanes.shape[1] >= _LONG) and _is_sample_type(lanes):
        return Seen("wave", lanes)
    if len(lanes) == 1:
        return Seen("curve", lanes) if lanes.dtype.kind == "f" and name != "label" else Seen("fact", array)
    return Seen("grid", lanes)


def _is_sample_type(array: NDArray[Any]) -> bool:
    return array.dtype.kind == "f" or array.dtype == np.int16


def _pixels(array: NDArray[Any]) -> Seen | None:
    """Channels may come first or last, and before or after time. A clip of one frame is a picture."""
    while array.ndim > 3 and len(array) == 1:
        array = array[0]
    if array.ndim > 4:
        return None
    if array.shape[-3] > 4 >= array.shape[-1]:
        array = np.moveaxis(array, -1, -3)
    elif array.shape[-3] > 4 and array.ndim == 3:
        array = array[:, None]  # grey frames
    elif array.shape[-3] > 4:
        array = array.swapaxes(0, 1)
    if array.shape[-3] > 4 or min(array.shape[-2:]) < 2:
        return None
    return Seen("clip" if array.ndim == 4 else "picture", array)


def value_range(array: NDArray[Any]) -> tuple[float, float, int]:
    """The least and the greatest finite value, and how many are not finite."""
    low, high = float(array.min()), float(array.max())
    if np.isfinite([low, high]).all():
        return low, high, 0
    finite = array[np.isfinite(array)]
    return (float(finite.min()), float(finite.max()), array.size - finite.size) if finite.size else (0, 0, array.size)


def pixel_range(dtype: np.dtype[Any], low: float, high: float) -> tuple[float, float]:
    """The likeliest values of black and white, for pixels between `low` and `high`."""
    if dtype == np.uint8 and high > 1:
        return 0, 255
    usual = [(0, 1), (-1, 1), *[(0, 255)] * (high > 16)]
    return next(((black, white) for black, white in usual if black <= low and high <= white), (low, max(high, low + 1)))


def as_text(value: Any) -> str:
    """A value in a few characters."""
    if isinstance(value, np.ndarray) and (value.squeeze().ndim > 2 or not value.size):
        return f"{value.dtype} {list(value.shape)}"
    if isinstance(value, np.ndarray | np.generic):
        value = value.squeeze().tolist()
    if isinstance(value, list | tuple):
        more = f" … {len(value):,} in all" if len(value) > 4 * _FEW else ""
        between = " | " if value and isinstance(value[0], list | tuple) else " "
        return between.join(as_text(inner) for inner in value[: 4 * _FEW]) + more
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
