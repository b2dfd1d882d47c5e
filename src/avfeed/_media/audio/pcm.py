"""Converts PCM bytes to arrays, and samples from one dtype to another. Integers always span their type's range."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Samples = NDArray[Any]

# FFmpeg's codec name -> NumPy's type string, plus "i3" for 24-bit integers, which NumPy lacks.
PCM_TYPES = {"pcm_u8": "|u1", "pcm_s8": "|i1"} | {
    f"pcm_{letter}{8 * size}{order}": f"{mark}{kind}{size}"
    for letter, kind, sizes in (("s", "i", (2, 3, 4)), ("f", "f", (4, 8)))
    for size in sizes
    for order, mark in (("le", "<"), ("be", ">"))
}


def pcm_width(codec: str) -> int:
    """Bytes per sample."""
    return int(PCM_TYPES[codec][2])


def pcm_bits(codec: str) -> int | None:
    """Bits per sample, or None for floating point."""
    return None if PCM_TYPES[codec][1] == "f" else 8 * pcm_width(codec)


def from_bytes(data: Any, codec: str, channels: int) -> Samples:
    """`[C, N]` from interleaved samples, as a view of `data` where that is possible."""
    code = PCM_TYPES[codec]
    if code[2] == "3":
        triples = np.frombuffer(data, np.uint8).reshape(-1, 3)
        padded = np.zeros((len(triples), 4), np.uint8)
        for i in range(3):
            padded[:, i + (code[0] == "<")] = triples[:, i]
        data, code = padded, code[:2] + "4"
    return np.frombuffer(data, code).reshape(-1, channels).T


def convert(samples: Samples, dtype: DTypeLike) -> Samples:
    """A contiguous, writable array of `dtype`. Floats span -1 to 1; narrowing to integers rounds and clips."""
    dtype = np.dtype(dtype)
    if samples.dtype == np.uint8:
        samples = (samples ^ np.uint8(128)).view(np.int8)
    if samples.dtype.kind == dtype.kind and (dtype.kind == "f" or samples.itemsize == dtype.itemsize):
        with np.errstate(over="ignore", invalid="ignore"):
            return np.require(samples, dtype, ["C", "W"])
    scale = _full_scale(dtype) / _full_scale(samples.dtype)
    if dtype.kind == "f":
        out: Samples = samples.astype(dtype, order="C")
        out *= scale
        return out
    scaled = np.nan_to_num(samples.astype(np.float64, order="C")).clip(-(2.0**31), 2.0**31) * scale
    result: Samples = np.rint(scaled).clip(-_full_scale(dtype), _full_scale(dtype) - 1).astype(dtype)
    return result


def _full_scale(dtype: np.dtype[Any]) -> float:
    return 1.0 if dtype.kind == "f" else float(1 << (8 * dtype.itemsize - 1))
