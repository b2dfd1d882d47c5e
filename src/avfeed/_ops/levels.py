"""Measures the peak level and the ITU-R BS.1770-4 loudness of waveforms, each contiguous float32 `[C, N]`."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from avfeed._ops import native

_HOPS_PER_SECOND, _HOPS_PER_BLOCK = 10, 4
_OFFSET, _ABSOLUTE_GATE, _RELATIVE_GATE = -0.691, -70.0, -10.0  # dB
MIN_LOUDNESS_RATE = 4000  # The weighting has a shelf at 1,682 Hz.


def peak_levels(waves: list[NDArray[np.float32]]) -> NDArray[np.float64]:
    """Each wave's largest magnitude in dBFS; -inf for silence."""
    peaks = np.zeros((len(waves), 1))
    if native.lib is not None:
        native.lib.wave_peaks(waves, peaks)
    else:
        peaks[:, 0] = [np.abs(wave).max(initial=0) for wave in waves]
    with np.errstate(divide="ignore"):
        return 20 * np.log10(peaks[:, 0])


def loudness_levels(waves: list[NDArray[np.float32]], rate: int) -> NDArray[np.float64]:
    """Each wave's integrated loudness in LUFS, with all channels weighted alike; -inf if it is all below the gate.

    The standard measures blocks of 0.4 s. A wave that is shorter is one block.
    """
    hops = [wave.shape[1] * _HOPS_PER_SECOND // rate for wave in waves]
    energies = [np.empty(max(count, _HOPS_PER_BLOCK)) for count in hops]
    stops = np.arange(1, max([_HOPS_PER_BLOCK, *hops]) + 1, dtype=np.int64) * rate // _HOPS_PER_SECOND
    if native.lib is not None:
        native.lib.filtered_energies(waves, _k_weighting(rate), stops, energies)
    else:
        for wave, own in zip(waves, energies, strict=True):
            totals = np.append(0.0, np.square(_weighted(wave, rate)).sum(axis=0).cumsum())
            own[:] = np.diff(totals[stops[: len(own)].clip(max=wave.shape[1])], prepend=0.0)
    block = rate * _HOPS_PER_BLOCK / _HOPS_PER_SECOND
    return np.array([_gated(own, min(block, wave.shape[1] or 1)) for wave, own in zip(waves, energies, strict=True)])


def _gated(energies: NDArray[np.float64], block: float) -> float:
    powers = np.convolve(energies, np.full(_HOPS_PER_BLOCK, 1 / block), "valid")
    powers = powers[powers > 10 ** ((_ABSOLUTE_GATE - _OFFSET) / 10)]
    if not len(powers):
        return -np.inf
    return _OFFSET + 10 * float(np.log10(powers[powers > powers.mean() * 10 ** (_RELATIVE_GATE / 10)].mean()))


@lru_cache(maxsize=8)
def _k_weighting(rate: int) -> NDArray[np.float64]:
    """(b0, b1, b2, a1, a2) of a high shelf and of a high pass. At 48 kHz they are the standard's own numbers."""
    k, q, gain = np.tan(np.pi * 1681.9744509555319 / rate), 0.7071752369554193, 10 ** (3.99984385397 / 20)
    middle, a0 = gain**0.499666774155 * k / q, 1 + k / q + k * k
    shelf = np.array(
        [gain + middle + k * k, 2 * (k * k - gain), gain - middle + k * k, 2 * (k * k - 1), a0 - 2 * k / q]
    )
    shelf /= a0
    k, q = np.tan(np.pi * 38.13547087613982 / rate), 0.5003270373253953
    a0 = 1 + k / q + k * k
    return np.array([shelf, [1, -2, 1, 2 * (k * k - 1) / a0, 1 - 2 * k / q / a0]])


def _weighted(wave: NDArray[np.float32], rate: int) -> NDArray[np.float64]:
    """Filter by FFT, with a second of zeros in which the response dies away."""
    size = 1 << (wave.shape[1] + rate).bit_length()
    spectrum, delay = np.fft.rfft(wave.astype(np.float64), size), np.exp(-2j * np.pi * np.fft.rfftfreq(size))
    for b0, b1, b2, a1, a2 in _k_weighting(rate):
        spectrum *= (b0 + (b1 + b2 * delay) * delay) / (1 + (a1 + a2 * delay) * delay)
    return np.fft.irfft(spectrum)[:, : wave.shape[1]]
