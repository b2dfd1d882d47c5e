"""Separable antialiased bicubic resizing, as torch's `interpolate(mode="bicubic", antialias=True)` does on floats.

Both passes run in float32 with no rounding between them. The C kernel and its NumPy twin share one table of weights
but add in another order, so a rare value that falls on a half may differ by one level.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._ops import native

# Top, left, height and width, in pixels of the source; fractions are allowed.
Box = tuple[float, float, float, float]
# For each output on an axis, its first input as int32; then for each, the float32 weights of the inputs from there on.
Taps = bytes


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
    a crop of the whole image resized.
    """
    if planes.ndim != 3 or planes.dtype != np.uint8 or not planes.size:
        raise ValueError(f"expected uint8 planes [C, H, W], got {planes.dtype} {planes.shape}")
    channels, height, width = planes.shape
    if out is None:
        out = np.empty((channels, *size), np.uint8)
    elif out.shape != (channels, *size) or out.dtype != np.uint8:
        raise ValueError(f"out must be uint8 {(channels, *size)}, got {out.dtype} {out.shape}")
    rows, columns = box_taps((height, width), size, box or (0, 0, height, width), flip)
    if native.lib is not None:
        is_packed_rgb = channels == 3 and planes.strides[::2] == (1, 3)
        native.lib.resize(planes if planes.strides[2] == 1 or is_packed_rgb else planes.copy(), out, rows, columns)
    else:
        out[...] = np.rint(_blend(planes, size, rows, columns).clip(0, 255))
    return out


def resize_floats(planes: NDArray[np.floating[Any]], size: tuple[int, int]) -> NDArray[np.floating[Any]]:
    """Resize float [C, H, W] to `size` (height, width), in the same type. Overshoot at edges is not clipped."""
    _, height, width = planes.shape
    rows, columns = box_taps((height, width), size, (0, 0, height, width), False)
    return _blend(planes, size, rows, columns).astype(planes.dtype, order="C")


def box_taps(shape: tuple[int, ...], size: tuple[int, ...], box: Box, flip: bool) -> tuple[Taps, Taps]:
    """The taps of the rows and of the columns that take a box of a plane of `shape` to `size`."""
    top, left, height, width = box
    return _taps(shape[0], size[0], top, height, False), _taps(shape[1], size[1], left, width, flip)


@lru_cache(maxsize=256)
def _taps(length: int, count: int, start: float, extent: float, reverse: bool) -> Taps:
    if count < 1 or not (extent > 0 and start >= 0 and start + extent <= length + 1e-6):
        raise ValueError(f"cannot resize {start} to {start + extent} of {length} pixels to {count}")
    scale = extent / count
    whole, skipped = length / scale, start / scale
    if abs(whole - round(whole)) + abs(skipped - round(skipped)) < 1e-5:  # Match the weights of a full resize.
        scale, skipped = length / round(whole), round(skipped)
    stretch = max(scale, 1)
    width = min(math.ceil(4 * stretch), length)
    if native.lib is not None:
        taps: Taps = native.lib.bicubic_taps(count, width, length, scale, skipped, reverse)
        return taps
    centres = (skipped + np.arange(count) + 0.5) * scale
    first = np.clip(np.floor(centres - 2 * stretch + 0.5), 0, length - width)
    d = np.abs(first[:, None] + np.arange(width) + 0.5 - centres[:, None]) / stretch
    weights = np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2) * (d < 2)
    weights /= weights.sum(axis=1, keepdims=True)
    order = slice(None, None, -1 if reverse else 1)
    return b"".join([first[order].astype(np.int32).tobytes(), weights[order].astype(np.float32).tobytes()])


def _blend(planes: NDArray[Any], size: tuple[int, ...], rows: Taps, columns: Taps) -> NDArray[np.float32]:
    transposed = _blend_rows(planes, size[0], rows).transpose(0, 2, 1).copy()
    return _blend_rows(transposed, size[1], columns).transpose(0, 2, 1)


def _blend_rows(planes: NDArray[Any], count: int, taps: Taps) -> NDArray[np.float32]:
    first = np.frombuffer(taps, np.int32, count)
    weights = np.frombuffer(taps, np.float32, offset=first.nbytes).reshape(count, -1)
    blended = np.zeros((len(planes), count, planes.shape[2]), np.float32)
    for tap in range(weights.shape[1]):
        blended += planes[:, first + tap] * weights[:, tap, None]
    return blended
