"""Grayscale conversion and torchvision's four color adjustments, on images of one or three channels.

Pixels are adjusted in float32 and rounded once, at the end. The C kernel and its NumPy twin order their arithmetic
differently, so a rare value that falls on a half may differ by one level. Gray levels are the same in both.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._ops import native
from avfeed._ops.pixels import Levels

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)

Adjustments = Sequence[tuple[int, float]]  # each kind at most once, with its factor; that of hue is in turns
Floats = NDArray[np.floating[Any]]

_GREY_WEIGHTS = 0.2989, 0.587, 0.114


def grey_levels(levels: Levels, out: Levels) -> None:
    """Write the gray of [..., C, H, W] into each channel of `out`, which may be `levels`. Rows are contiguous."""
    if levels.shape[-3] == 1:
        out[...] = levels
    elif native.lib is not None:
        native.lib.grey(levels, out)
    else:
        weights = np.array([round(weight * 65536) for weight in _GREY_WEIGHTS], np.int32)[:, None, None]
        out[...] = ((levels * weights).sum(axis=-3, keepdims=True, dtype=np.int32) + 32768) >> 16


def grey_floats(values: Floats) -> Floats:
    """The gray of [..., C, H, W], as [..., 1, H, W]."""
    if values.shape[-3] == 1:
        return values
    red, green, blue = np.split(values, 3, axis=-3)
    grey: Floats = _GREY_WEIGHTS[0] * red + _GREY_WEIGHTS[1] * green + _GREY_WEIGHTS[2] * blue
    return grey


def jitter_levels(levels: Levels, out: Levels, adjustments: Adjustments) -> None:
    """Adjust [C, H, W] or [T, C, H, W] into `out`, which may be `levels`. Rows are contiguous."""
    if native.lib is not None:
        native.lib.jitter(levels, out, tuple(adjustments))
    else:
        out[...] = jitter_floats(levels.astype(np.float32), adjustments, white=255) + 0.5


def jitter_floats(values: Floats, adjustments: Adjustments, white: float = 1) -> Floats:
    """Adjust [..., C, H, W], clipping to between 0 and `white` each time. With nothing to do, returns `values`."""
    has_colour = values.shape[-3] == 3
    for kind, factor in adjustments:
        if kind == BRIGHTNESS:
            values = (values * factor).clip(0, white)
        elif kind == CONTRAST:
            mean = grey_floats(values).mean(axis=(-2, -1), keepdims=True, dtype=np.float64).astype(values.dtype)
            values = (values * factor + mean * (1 - factor)).clip(0, white)
        elif kind == SATURATION and has_colour:
            values = (values * factor + grey_floats(values) * (1 - factor)).clip(0, white)
        elif has_colour:
            values = _turn_hue(values, factor).clip(0, white)
    return values


def _turn_hue(values: Floats, turns: float) -> Floats:
    """Hue is an angle on a hexagon, here in units that make each side as long as the pixel's chroma."""
    red, green, blue = np.split(values, 3, axis=-3)
    high, low = values.max(axis=-3, keepdims=True), values.min(axis=-3, keepdims=True)
    chroma = high - low
    hue = np.where(green == high, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = np.where(red == high, green - blue, hue) + 6 * (turns % 1) * chroma
    corners = np.array([0, 2, 4], values.dtype)[:, None, None]
    first = np.abs(hue - corners * chroma)
    second = np.abs(first - 6 * chroma)
    distance = np.minimum(np.minimum(first, second), 6 * chroma - second)
    turned: Floats = (high + chroma - distance).clip(low, high)
    return turned
