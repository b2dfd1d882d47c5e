"""Writes decoded frames and images to the planes of a batch: colour conversion, normalising and masking in one pass.

Planes are RGB, shaped [3, H, W], and hold either levels (uint8) or levels mapped onto -1..1 (float32). A mask is
float32 [1 or 3, H, W] with 1 for visible; what it hides becomes mid grey, which is 0.0 or level 128. Every function
here gives the same bytes with the C kernels and without.
"""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._ops import native
from avfeed._ops.resize import Box, Taps, box_taps, resize_bicubic

MID_LEVEL = 127.5

# The luma coefficients of red and of blue, Kr and Kb.
MATRICES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}

Levels = NDArray[np.uint8]
Mask = NDArray[np.float32]


def yuv420_to_planes(
    y: Levels,
    u: Levels,
    v: Levels,
    out: NDArray[Any],
    *,
    matrix: str = "bt601",
    full_range: bool = False,
    masked: NDArray[Any] | None = None,
    mask: Mask | None = None,
) -> None:
    """Convert a frame into `out`, and into `masked` under `mask`, with the integer arithmetic of FFmpeg on x86.

    `y` is [H, W]; `u` and `v` are half as large, rounded up, or as large. With a leading axis on all but the mask,
    one call converts several frames.
    """
    factors = _factors(matrix, full_range)
    if native.lib is not None:
        native.lib.yuv_to_planes(y, u, v, out, masked, mask, factors)
    else:
        _emit(_yuv_to_rgb(y, u, v, factors), out, masked, mask)


def crop_yuv420_to_planes(
    y: Levels,
    u: Levels,
    v: Levels,
    out: NDArray[Any],
    top: int,
    left: int,
    *,
    matrix: str = "bt601",
    full_range: bool = False,
    flip: bool = False,
) -> None:
    """Convert as much of a frame as fills `out`, from `top` and `left` on: the pixels of converting all of it."""
    factors = _factors(matrix, full_range)
    if native.lib is not None:
        native.lib.crop_yuv(y, u, v, out, top, left, flip, factors)
        return
    height, width = out.shape[-2:]
    if not (0 <= top <= y.shape[-2] - height and 0 <= left <= y.shape[-1] - width):
        raise ValueError("the crop must lie within the picture")
    rgb = _yuv_to_rgb(y, u, v, factors)[..., top : top + height, left : left + width]
    _emit(rgb[..., ::-1] if flip else rgb, out, None, None)


def resize_yuv420_to_planes(
    y: Levels,
    u: Levels,
    v: Levels,
    out: NDArray[Any],
    *,
    matrix: str = "bt601",
    full_range: bool = False,
    box: Box | None = None,
    flip: bool = False,
) -> None:
    """Resize `box` of a frame to the size of `out`, then convert it: half the work of converting first.

    The result is close to that of converting first, but not the same: chroma is interpolated, not repeated.
    """
    size, box = out.shape[-2:], box or (0, 0, y.shape[0], y.shape[1])
    if native.lib is not None:
        native.lib.resize_yuv(y, u, v, out, _yuv_taps(y.shape, u.shape, size, box, flip), _factors(matrix, full_range))
        return
    small = np.empty((3, *size), np.uint8)
    resize_bicubic(y[None], size, small[:1], box=box, flip=flip)
    for plane, into in (u, small[1:2]), (v, small[2:]):
        resize_bicubic(plane[None], size, into, box=_halved(box), flip=flip)
    yuv420_to_planes(small[0], small[1], small[2], out, matrix=matrix, full_range=full_range)


def rgb_to_planes(
    rgb: Levels, out: NDArray[Any], *, masked: NDArray[Any] | None = None, mask: Mask | None = None
) -> None:
    """Write levels [3, H, W] or [T, 3, H, W], with any strides, into `out`, and into `masked` under `mask`."""
    if native.lib is not None:
        native.lib.rgb_to_planes(rgb, out, masked, mask)
    else:
        _emit(rgb, out, masked, mask)


def interleaved_to_planes(hwc: Levels, out: Levels, *, flip: bool = False) -> None:
    """Write levels [H, W, C] into `out` [C, H, W], mirrored left to right if `flip`."""
    if native.lib is not None and hwc.ndim == 3 and hwc.strides[1:] == (3, 1) and hwc.shape[2] == 3:
        native.lib.interleaved_to_planes(hwc, out, flip)
        return
    planes = (hwc[:, ::-1] if flip else hwc).transpose(2, 0, 1)
    if planes.shape != out.shape or planes.dtype != np.uint8 or out.dtype != np.uint8:
        raise ValueError(f"cannot write {hwc.dtype} {hwc.shape} into {out.dtype} planes {out.shape}")
    out[...] = planes


def normalize_tensor(levels: Any) -> Any:
    """Map a uint8 torch tensor onto -1..1 on its own device, to the same bytes as the kernels give."""
    return levels.float().sub_(MID_LEVEL).mul_(1 / MID_LEVEL)


def mask_tensor(planes: Any, mask: Any) -> Any:
    """Apply a mask to a torch tensor of either type, to the same bytes as the kernels give."""
    if planes.is_floating_point():
        return planes.new_zeros(()).addcmul(planes, mask)
    return planes.float().sub_(MID_LEVEL).mul_(mask).floor_().add_(128).byte()


def rgb_to_yuv(rgb: Levels, *, halved: bool, matrix: str = "bt601", full_range: bool = False) -> tuple[Levels, ...]:
    """Return planes that convert back to nearly `rgb`. `halved` chroma needs even sizes."""
    black, gain, v_red, u_green, v_green, u_blue = _factors(matrix, full_range)
    inverse = np.linalg.inv(np.array([[gain, 0, v_red], [gain, u_green, v_green], [gain, u_blue, 0]]) / 8192)
    # The conversion back to RGB rounds each of its terms down, by half a level on average.
    zeros = inverse @ (1, 1.5, 1) + (black, 128, 128)
    levels = rgb.astype(np.float32)
    chroma = levels
    if halved:
        chroma = levels[:, ::2] + levels[:, 1::2]
        chroma = (chroma[:, :, ::2] + chroma[:, :, 1::2]) / 4
    return tuple(
        np.rint(r * source[0] + g * source[1] + b * source[2] + zero).clip(0, 255).astype(np.uint8)
        for source, (r, g, b), zero in zip((levels, chroma, chroma), inverse.tolist(), zeros.tolist(), strict=True)
    )


@lru_cache(maxsize=64)
def _yuv_taps(
    luma: tuple[int, ...], chroma: tuple[int, ...], size: tuple[int, ...], box: Box, flip: bool
) -> tuple[Taps, ...]:
    return *box_taps(luma, size, box, flip), *box_taps(chroma, size, _halved(box), flip)


def _halved(box: Box) -> Box:
    top, left, height, width = box
    return top / 2, left / 2, height / 2, width / 2


@cache
def _factors(matrix: str, full_range: bool) -> tuple[int, ...]:
    """Return the black level, then the coefficients Y, V to R, U to G, V to G and U to B, in 1/8192ths."""
    if matrix not in MATRICES:
        raise ValueError(f"matrix must be one of {', '.join(MATRICES)}, got {matrix!r}")
    red, blue = MATRICES[matrix]
    green = 1 - red - blue
    luma, chroma = (1, 2) if full_range else (255 / 219, 2 * 255 / 224)
    shares = (1 - red, -(1 - blue) * blue / green, -(1 - red) * red / green, 1 - blue)
    return (0 if full_range else 16, round(8192 * luma), *(round(8192 * chroma * share) for share in shares))


def _yuv_to_rgb(y: Levels, u: Levels, v: Levels, factors: tuple[int, ...]) -> Levels:
    *_, height, width = y.shape
    halved = (*y.shape[:-2], (height + 1) // 2, (width + 1) // 2)
    if u.shape != v.shape or u.shape not in (halved, y.shape) or not y.dtype == u.dtype == v.dtype == np.uint8:
        raise ValueError(f"expected uint8 luma and two chroma planes to match, got {y.shape}, {u.shape}, {v.shape}")
    black, gain, v_red, u_green, v_green, u_blue = factors

    def term(plane: Levels, zero: int, factor: int) -> NDArray[np.int16]:
        return ((np.arange(256) - zero) * factor >> 13).astype(np.int16).take(plane)

    luma = term(y, black, gain)
    rgb = np.empty((*y.shape[:-2], 3, height, width), np.uint8)
    chromas = term(v, 128, v_red), term(u, 128, u_green) + term(v, 128, v_green), term(u, 128, u_blue)
    for channel, chroma in enumerate(chromas):
        if chroma.shape != y.shape:
            chroma = chroma.repeat(2, -1).repeat(2, -2)[..., :height, :width]
        rgb[..., channel, :, :] = (luma + chroma).clip(0, 255)
    return rgb


def _emit(rgb: Levels, out: NDArray[Any], masked: NDArray[Any] | None, mask: Mask | None) -> None:
    if rgb.dtype != np.uint8 or rgb.shape != out.shape or out.dtype not in (np.uint8, np.float32):
        raise ValueError(f"cannot write {rgb.dtype} {rgb.shape} into {out.dtype} planes {out.shape}")
    if out.dtype == np.uint8:
        out[...] = rgb
    else:
        np.subtract(rgb, np.float32(MID_LEVEL), out=out)
        out *= np.float32(1 / MID_LEVEL)
    if masked is None:
        return
    if (masked.shape, masked.dtype) != (out.shape, out.dtype):
        raise ValueError("masked must have the shape and type of out")
    if mask is None or mask.dtype != np.float32 or mask.shape not in ((1, *out.shape[-2:]), out.shape[-3:]):
        raise ValueError("mask must be float32 [1 or 3, H, W]")
    if out.dtype == np.uint8:
        masked[...] = np.floor((rgb - np.float32(MID_LEVEL)) * mask) + 128
    else:
        np.multiply(out, mask, out=masked)
        masked += 0  # no -0.0
