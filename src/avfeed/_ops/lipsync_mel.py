"""The mel spectrogram of lip-sync models: 80 bands of 16 kHz audio, 80 mel frames a second, scaled to -4..4."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from avfeed._ops.mel_filters import librosa_filters
from avfeed._ops.spectrogram import SpectrogramSpec, write_spectrograms

SAMPLE_RATE = 16000
NUM_MELS = 80
MEL_FRAMES_PER_SECOND = 80

_HOP = SAMPLE_RATE // MEL_FRAMES_PER_SECOND
_WINDOW = 800


def lipsync_mel(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return [1 + N // 200, 80] for finite mono samples [N]. Time comes first, so that a window is contiguous."""
    emphasised = np.zeros(len(samples), np.float32)
    np.multiply(samples[:-1], -0.97, out=emphasised[1:])
    emphasised += samples
    mel = np.empty((1 + len(samples) // _HOP, NUM_MELS), np.float32)
    write_spectrograms(_spec(), [emphasised], [mel], np.array([[len(samples), len(mel)]]))
    np.fmin(mel, 4, out=mel)  # This also takes the NaN of samples so large that their squares overflow.
    return np.maximum(mel, -4, out=mel)


def num_mel_frames(num_frames: int) -> int:
    """The number of mel frames for `num_frames` video frames, counted at 25 fps whatever the video's rate."""
    return -(-16 * num_frames // 5)


@cache
def _spec() -> SpectrogramSpec:
    return SpectrogramSpec(
        hop=_HOP,
        lead=_WINDOW // 2,
        pad_mode="constant",
        window=np.hanning(_WINDOW + 1)[:-1],
        fft_size=_WINDOW,
        power=1,
        filters=librosa_filters(NUM_MELS, _WINDOW, SAMPLE_RATE, 55, 7600),
        floor=1e-5,
        # Decibels above -80 are spread over -4..4, eight units to 100 dB.
        log_scale=1.6 / np.log(10),
        log_shift=2.4,
    )
