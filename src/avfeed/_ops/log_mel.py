"""Whisper's log-mel spectrogram of 30 seconds at 16 kHz. Frames that hold only padding are never transformed."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._ops.mel_filters import librosa_filters
from avfeed._ops.spectrogram import SpectrogramSpec, write_spectrograms

SAMPLE_RATE, N_FFT, HOP, NUM_FRAMES = 16000, 400, 160, 3000
NUM_SAMPLES = NUM_FRAMES * HOP
MAX_MELS = 256


@lru_cache(maxsize=8)
def whisper_spec(num_mels: int) -> SpectrogramSpec:
    """Whisper's definition: `(log10(mel) + 4) / 4`, limited to 80 dB below the clip's maximum."""
    if not 1 <= num_mels <= MAX_MELS:
        raise ValueError(f"num_mels must be between 1 and {MAX_MELS}, got {num_mels}")
    return SpectrogramSpec(
        hop=HOP,
        lead=N_FFT // 2,
        pad_mode="reflect",
        window=np.hanning(N_FFT + 1)[:-1],
        fft_size=N_FFT,
        filters=librosa_filters(num_mels, N_FFT, SAMPLE_RATE, 0, SAMPLE_RATE / 2),
        floor=1e-10,
        log_scale=0.25 / math.log(10),
        log_shift=1.0,
        range=2.0,
    )


def whisper_sizes(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return `sizes` for `write_spectrograms`. Clips are padded to 30 s, but only frames with audio are computed."""
    extents = np.maximum(lengths, NUM_SAMPLES)
    return np.stack([extents, -(-np.minimum(lengths + N_FFT // 2, extents) // HOP)], axis=1)


def log_mel(wave: NDArray[Any], num_mels: int = 80) -> NDArray[np.float32]:
    """Return float32 `[num_mels, 3000]` for the first 30 s of a 1-D wave of finite floats, or of int16."""
    wave = wave[:NUM_SAMPLES]
    out = np.empty((1, num_mels, NUM_FRAMES), np.float32)
    write_log_mels([np.ascontiguousarray(wave, np.int16 if wave.dtype == np.int16 else np.float32)], out)
    return out.reshape(out.shape[1:])


def write_log_mels(waves: Sequence[NDArray[Any]], out: NDArray[np.float32]) -> None:
    """Fill `out`, `[B, M, 3000]`, from contiguous float32 or int16 waves of at most 30 s, without their padding."""
    sizes = whisper_sizes(np.array(list(map(len, waves)), np.int64))
    write_spectrograms(whisper_spec(out.shape[1]), waves, list(out), sizes, bins_first=True)
