"""The mel spectrogram of lip-sync models: 80 bands of 16 kHz audio, 80 mel frames a second, scaled to -4..4."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from avfeed._ops.mel_filters import slaney_filters

SAMPLE_RATE = 16000
NUM_MELS = 80
COLUMNS_PER_SECOND = 80

_HOP = SAMPLE_RATE // COLUMNS_PER_SECOND
_WINDOW = 800
_BLOCK = 32  # Mel frames at a time: they stay in the cache, and BLAS starts no threads for so small a product.
_GROUP = 10  # Neighbouring filters that are applied together, to the few bins that they cover.


def lipsync_mel(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return [1 + N // 200, 80] for mono samples [N]. Time comes first, so that a window is contiguous."""
    padded = np.zeros(len(samples) + _WINDOW, np.float32)
    emphasised = padded[_WINDOW // 2 : -_WINDOW // 2]
    np.multiply(samples[:-1], -0.97, out=emphasised[1:])
    emphasised += samples
    frames = sliding_window_view(padded, _WINDOW)[::_HOP]
    hann, groups = _tables()
    mel = np.empty((len(frames), NUM_MELS), np.float32)
    for start in range(0, len(frames), _BLOCK):
        block = slice(start, start + _BLOCK)
        # In float32, the FFT's rounding noise shows in quiet bands beside a loud tone.
        magnitudes = np.abs(np.fft.rfft(frames[block] * hann).astype(np.complex64))
        for bands, bins, filters in groups:
            np.matmul(magnitudes[:, bins], filters, out=mel[block, bands])
    # Decibels above -80 are spread over -4..4, eight units to 100 dB.
    np.log10(np.maximum(mel, 1e-5, out=mel), out=mel)
    mel *= 1.6
    mel += 2.4
    return mel.clip(-4, 4, out=mel)


def window_columns(num_frames: int) -> int:
    """The number of mel frames for `num_frames` video frames, counted at 25 fps whatever the video's rate."""
    return -(-16 * num_frames // 5)


@cache
def _tables() -> tuple[NDArray[np.float64], list[tuple[slice, slice, NDArray[np.float32]]]]:
    filters = slaney_filters(NUM_MELS, _WINDOW, SAMPLE_RATE, 55, 7600)
    groups = []
    for first in range(0, NUM_MELS, _GROUP):
        bands = slice(first, first + _GROUP)
        covered = np.flatnonzero(filters[bands].any(axis=0))
        bins = slice(covered[0], covered[-1] + 1)
        groups.append((bands, bins, filters[bands, bins].T.astype(np.float32, order="C")))
    return np.hanning(_WINDOW + 1)[:-1], groups
