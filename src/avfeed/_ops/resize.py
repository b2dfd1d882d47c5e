"""Separable antialiased bicubic resizing, as torch's `interpolate(mode="bicubic", antialias=True)` does on floats.

Both passes run in float32 with no rounding between them. The C kernel and its NumPy twin share one table of weights
but add in another order, so a rare value that falls on a half may differ by one level.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._ops import native

# Top, left, height and width, in pixels of the source; fractions are allowed.
Box = tuple[float, float, float, float]
Taps = tuple[NDArray[np.int32], NDArray[np.float32]]


def resize_bicubic(
    planes: NDArray[np.uint8],
    size: tuple[int, ...],
    out: NDArray[np.uint8] | None = None,
    *,
    box: Box | None = None,
    flip: bool = False,
) -> NDArray[np.uint8]:
    """Resize uint8 [C, H, W] to `size` (height, width), mirrored left to right if `flip`.

    With `box`, only that part fills the result. Pixels just outside it still weigh in, so the result is the same as
    a crop of the whole picture resized.
    """
    if planes.ndim != 3 or planes.dtype != np.uint8 or not planes.size:
        raise ValueError(f"expected uint8 planes [C, H, W], got {planes.dtype} {planes.shape}")
    channels, height, width = planes.shape
    if out is None:
        out = np.empty((channels, *size), np.uint8)
    elif out.shape != (channels, *size) or out.dtype != np.uint8:
        raise ValueError(f"out must be uint8 {(channels, *size)}, got {out.dtype} {out.shape}")
    top, left, box_height, box_width = box or (0, 0, height, width)
    rows, columns = _taps(height, size[0], top, box_height, False), _taps(width, size[1], left, box_width, flip)
    if native.lib is not None:
        native.lib.resize(planes if planes.strides[2] == 1 else planes.copy(), out, *rows, *columns)
    else:
        out[...] = np.rint(_blend(planes, rows, columns).clip(0, 255))
    return out


def resize_floats(planes: NDArray[np.floating[Any]], size: tuple[int, int]) -> NDArray[np.floating[Any]]:
    """Resize float [C, H, W] to `size` (height, width), in the same type. Overshoot at edges is not clipped."""
    _, height, width = planes.shape
    rows, columns = _taps(height, size[0], 0, height, False), _taps(width, size[1], 0, width, False)
    return _blend(planes, rows, columns).astype(planes.dtype, order="C")


@lru_cache(maxsize=256)
def _taps(length: int, count: int, start: float, extent: float, reverse: bool) -> Taps:
    """For each of `count` outputs on an axis: its first input, and the weights of the inputs from there on."""
    if count < 1 or not (extent > 0 and start >= 0 and start + extent <= length + 1e-6):
        raise ValueError(f"cannot resize {start} to {start + extent} of {length} pixels to {count}")
    scale = extent / count
    whole, skipped = length / scale, start / scale
    if abs(whole - round(whole)) + abs(skipped - round(skipped)) < 1e-5:  # Match the weights of a full resize.
        scale, skipped = length / round(whole), round(skipped)
    stretch = max(scale, 1)
    centres = (skipped + np.arange(count) + 0.5) * scale
    width = min(int(np.ceil(4 * stretch)), length)
    first = np.clip(np.floor(centres - 2 * stretch + 0.5), 0, length - width)
    d = np.abs(first[:, None] + np.arange(width) + 0.5 - centres[:, None]) / stretch
    weights = np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2) * (d < 2)
    weights /= weights.sum(axis=1, keepdims=True)
    order = slice(None, None, -1 if reverse else 1)
    return first[order].astype(np.int32), weights[order].astype(np.float32, order="C")


def _blend(planes: NDArray[Any], rows: Taps, columns: Taps) -> NDArray[np.float32]:
    transposed = _blend_rows(planes, rows).transpose(0, 2, 1).copy()
    return _blend_rows(transposed, columns).transpose(0, 2, 1)


def _blend_rows(planes: NDArray[Any], taps: Taps) -> NDArray[np.float32]:
    first, weights = taps
    blended = np.zeros((len(planes), len(first), planes.shape[2]), np.float32)
    for tap in range(weights.shape[1]):
        blended += planes[:, first + tap] * weights[:, tap, None]
    return blended
