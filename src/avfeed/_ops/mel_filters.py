"""Triangular mel filters on Slaney's scale, which Whisper and the lip-sync mel both use."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

# The scale is linear up to 1000 Hz, which is 15 mels, and logarithmic from there.
_KNEE_HZ, _KNEE_MELS = 1000.0, 15.0
_MELS_PER_LOG = 27 / np.log(6.4)


def _to_mels(hertz: float) -> float:
    if hertz < _KNEE_HZ:
        return hertz * _KNEE_MELS / _KNEE_HZ
    return float(_KNEE_MELS + _MELS_PER_LOG * np.log(hertz / _KNEE_HZ))


def _to_hertz(mels: NDArray[np.floating]) -> NDArray[np.float64]:
    above = _KNEE_HZ * np.exp((mels - _KNEE_MELS) / _MELS_PER_LOG)
    return np.where(mels < _KNEE_MELS, mels * _KNEE_HZ / _KNEE_MELS, above)


@lru_cache(maxsize=16)
def slaney_filters(num_mels: int, n_fft: int, sample_rate: int, low: float, high: float) -> NDArray[np.float64]:
    """Return `[num_mels, n_fft // 2 + 1]` filters of equal area between `low` and `high` Hz. The array is read-only."""
    edges = _to_hertz(np.linspace(_to_mels(low), _to_mels(high), num_mels + 2))[:, None]
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    bins = np.arange(n_fft // 2 + 1) * (sample_rate / n_fft)
    triangles = np.minimum((bins - left) / (centre - left), (right - bins) / (right - centre))
    filters: NDArray[np.float64] = np.maximum(triangles, 0) * (2 / (right - left))
    filters.flags.writeable = False
    return filters
