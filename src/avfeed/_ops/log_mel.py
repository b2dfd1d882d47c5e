"""Whisper's log-mel spectrogram of 30 seconds at 16 kHz. Frames that hold only padding are never transformed."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._ops import native
from avfeed._ops.mel_filters import slaney_filters

SAMPLE_RATE, N_FFT, HOP, NUM_FRAMES = 16000, 400, 160, 3000
NUM_SAMPLES = NUM_FRAMES * HOP
MOST_MELS = 256
_WINDOW = (0.5 - 0.5 * np.cos(2 * np.pi * np.arange(N_FFT) / N_FFT)).astype(np.float32)
_BLOCK = 64  # frames that the twin transforms at a time, so that they stay in the cache
_SILENCE, _RANGE = -1.5, 2.0  # On the output's scale: a power of 1e-10, and 80 dB.


def log_mel(wave: NDArray[Any], num_mels: int = 80) -> NDArray[np.float32]:
    """Return float32 `[num_mels, 3000]` for the first 30 s of a 1-D wave of finite floats, or of int16."""
    wave = wave[:NUM_SAMPLES]
    out = np.empty((1, num_mels, NUM_FRAMES), np.float32)
    write_log_mels([np.ascontiguousarray(wave, np.int16 if wave.dtype == np.int16 else np.float32)], out)
    return out.reshape(out.shape[1:])


def write_log_mels(waves: Sequence[NDArray[Any]], out: NDArray[np.float32]) -> None:
    """Fill `out`, `[B, M, 3000]`, from contiguous float32 or int16 waves of at most 30 s, without their padding."""
    bands, weights = _bands(out.shape[1])
    if native.lib is not None:
        native.lib.log_mels(list(waves), bands, weights, out)
        return
    for wave, row in zip(waves, out, strict=True):
        _write_one(wave, bands, weights, row)


@lru_cache(maxsize=8)
def _bands(num_mels: int) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Return each filter's (first bin, number of bins), and all their weights back to back."""
    if not 1 <= num_mels <= MOST_MELS:
        raise ValueError(f"num_mels must be between 1 and {MOST_MELS}, got {num_mels}")
    filters = slaney_filters(num_mels, N_FFT, SAMPLE_RATE, 0, SAMPLE_RATE / 2)
    used = filters > 0
    return np.stack([used.argmax(axis=1), used.sum(axis=1)], axis=1).astype(np.int32), filters[used].astype(np.float32)


def _write_one(
    wave: NDArray[Any], bands: NDArray[np.int32], weights: NDArray[np.float32], out: NDArray[np.float32]
) -> None:
    half = N_FFT // 2
    active = min(-(-(len(wave) + half) // HOP), NUM_FRAMES)
    padded = np.zeros(min(active * HOP + half, NUM_SAMPLES), np.float32)
    padded[: len(wave)] = wave * np.float32(1 / 32768) if wave.dtype == np.int16 else wave
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(padded, half, "reflect"), N_FFT)[::HOP][:active]
    # NumPy 2 keeps to single precision only for a scaled transform, so the window makes up for the scale.
    window, power = _WINDOW * N_FFT, np.empty((half + 1, active), np.float32)
    for start in range(0, active, _BLOCK):
        spectra = np.fft.rfft(frames[start : start + _BLOCK] * window, norm="forward")
        parts = spectra.astype(np.complex64, copy=False).view(np.float32)  # NumPy 1 always gives complex128
        parts *= parts
        power[:, start : start + _BLOCK] = (parts[:, ::2] + parts[:, 1::2]).T
    mels, at = out[:, :active], 0
    for row, (first, count) in zip(mels, bands.tolist(), strict=True):
        np.einsum("k,kt->t", weights[at : at + count], power[first : first + count], out=row)
        at += count
    np.log10(np.maximum(mels, 1e-11, out=mels), out=mels)
    mels *= 0.25
    mels += 1
    floor = max(float(mels.max()) - _RANGE, _SILENCE)
    np.maximum(mels, floor, out=mels)
    out[:, active:] = floor
