"""Triangular mel filters, as librosa and as Kaldi define them. Each array is `[num_mels, n_fft // 2 + 1]`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Slaney's scale is linear up to 1000 Hz, which is 15 mels, and logarithmic from there.
_KNEE_HZ, _KNEE_MELS = 1000.0, 15.0
_MELS_PER_LOG = 27 / np.log(6.4)


def _to_slaney(hertz: float) -> float:
    if hertz < _KNEE_HZ:
        return hertz * _KNEE_MELS / _KNEE_HZ
    return float(_KNEE_MELS + _MELS_PER_LOG * np.log(hertz / _KNEE_HZ))


def _from_slaney(mels: NDArray[np.floating]) -> NDArray[np.float64]:
    above = _KNEE_HZ * np.exp((mels - _KNEE_MELS) / _MELS_PER_LOG)
    return np.where(mels < _KNEE_MELS, mels * _KNEE_HZ / _KNEE_MELS, above)


def _to_htk(hertz: Any) -> Any:
    """HTK's and Kaldi's scale, but for a factor that no filter depends on."""
    return np.log1p(hertz / 700)


def _triangles(edges: NDArray[np.floating], bins: NDArray[np.floating]) -> NDArray[np.float64]:
    left, centre, right = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    rising, falling = (bins - left) / (centre - left), (right - bins) / (right - centre)
    triangles: NDArray[np.float64] = np.maximum(np.minimum(rising, falling), 0)
    return triangles


def librosa_filters(
    num_mels: int, n_fft: int, sample_rate: int, low: float, high: float, *, htk: bool = False, equal_area: bool = True
) -> NDArray[np.float64]:
    """Return filters between `low` and `high` Hz whose sides are straight in Hz. The defaults are librosa's."""
    if htk:
        edges = 700 * np.expm1(np.linspace(_to_htk(low), _to_htk(high), num_mels + 2))
    else:
        edges = _from_slaney(np.linspace(_to_slaney(low), _to_slaney(high), num_mels + 2))
    filters = _triangles(edges, np.arange(n_fft // 2 + 1) * (sample_rate / n_fft))
    return filters * (2 / (edges[2:] - edges[:-2]))[:, None] if equal_area else filters


def kaldi_filters(num_mels: int, n_fft: int, sample_rate: int, low: float, high: float) -> NDArray[np.float64]:
    """Filters of equal height whose sides are straight in mels."""
    edges = np.linspace(_to_htk(low), _to_htk(high), num_mels + 2)
    return _triangles(edges, _to_htk(np.arange(n_fft // 2 + 1) * (sample_rate / n_fft)))
