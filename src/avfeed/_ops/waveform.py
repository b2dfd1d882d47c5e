"""Layer norm and cropping of mono waveforms, float32 or int16 (full scale 32768).

A sample becomes `(x - shift) * scale` in float32, whoever computes it: C, NumPy or torch give the same bits, and so do
the same values held as int16 or as float32.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._ops import native

FULL_SCALE = 32768
Moments = tuple[float, float]  # mean, variance


def sums(samples: NDArray[Any]) -> tuple[float, float]:
    """Return the sum of the samples and of their squares."""
    if native.lib is not None:
        total, squares = native.lib.wave_sums(np.ascontiguousarray(samples))
    else:
        wide = samples.astype(np.float64)
        total, squares = float(wide.sum()), float(np.einsum("i,i->", wide, wide))
    return (total / FULL_SCALE, squares / FULL_SCALE**2) if samples.dtype == np.int16 else (total, squares)


def moments(total: float, squares: float, count: int) -> Moments:
    """Turn the `sums` of `count` samples into their mean and variance."""
    mean = total / max(count, 1)
    return mean, max(squares / max(count, 1) - mean * mean, 0.0)


def scaling(norm: Moments | None, dtype: Any) -> tuple[float, float]:
    """Return the (shift, scale) that normalise samples of `dtype`, or with None only bring them to -1..1."""
    shift, scale = (0.0, 1.0) if norm is None else (norm[0], 1 / math.sqrt(norm[1] + 1e-5))
    return (shift * FULL_SCALE, scale / FULL_SCALE) if dtype == np.int16 else (shift, scale)


def write_scaled(samples: NDArray[Any], shift: float, scale: float, out: NDArray[np.float32]) -> None:
    """Write scaled samples at the start of `out`, and zeros after them."""
    head = out[..., : samples.shape[-1]]
    np.subtract(samples, np.float32(shift), out=head)
    head *= np.float32(scale)
    out[..., samples.shape[-1] :] = 0


def layer_norm(samples: NDArray[Any]) -> NDArray[np.float32]:
    """Return `(x - mean) / sqrt(variance + 1e-5)` over a whole clip."""
    out = np.empty(len(samples), np.float32)
    write_scaled(samples, *scaling(moments(*sums(samples), len(samples)), samples.dtype), out)
    return out


def as_pcm(samples: NDArray[Any]) -> NDArray[np.int16] | None:
    """Return the samples as int16, or None if that would lose precision."""
    if samples.dtype == np.int16:
        return samples
    scaled = samples * FULL_SCALE
    pcm: NDArray[np.int16] = scaled.clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
    return pcm if np.array_equal(pcm, scaled) else None


def crop_start(key: int, count: int, length: int) -> int:
    """Return where a crop of `length` out of `count` samples starts. It is uniform if the 64 bits of `key` are.

    For one key, a shorter crop lies inside a longer one, so bytes can be prefetched before a batch's width is known.
    """
    return key * (count - length + 1) >> 64


def crop_range(count: int, max_samples: int, key: int, skip: int = 0) -> tuple[int, int]:
    """Return the start and length of a crop of at most `max_samples`, among the samples after the first `skip`."""
    skip = min(skip, count)
    length = min(count - skip, max_samples)
    return skip + crop_start(key, count - skip, length), length
