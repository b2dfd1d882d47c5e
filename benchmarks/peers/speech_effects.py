"""Augmentation as quick as SciPy and NumPy make it, in float32 and a clip at a time."""

import math
from pathlib import Path

import numpy as np
import scipy.fft
import soundfile

from benchmarks.harness.speech_corpora import beside
from benchmarks.plain.speech_steps import SNR, WARP


class Reverb:
    """Overlap-save, with every response's spectrum kept in memory."""

    def __init__(self, corpus: Path) -> None:
        self.rooms = []
        for path in beside(corpus, "rooms"):
            response = soundfile.read(path, dtype="float32")[0]
            block = scipy.fft.next_fast_len(3 * len(response), real=True)
            self.rooms.append((scipy.fft.rfft(response, block), block, len(response) - 1, response.argmax()))

    def __call__(self, wave: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        spectrum, block, overlap, peak = self.rooms[rng.integers(len(self.rooms))]
        hop = block - overlap
        padded = np.zeros(math.ceil(len(wave) / hop) * hop + overlap + peak, np.float32)
        padded[overlap : overlap + len(wave)] = wave
        spectra = scipy.fft.rfft(np.lib.stride_tricks.sliding_window_view(padded[peak:], block)[::hop])
        spectra *= spectrum
        wet = scipy.fft.irfft(spectra, block)[:, overlap:].ravel()[: len(wave)]
        wet *= np.sqrt(wave.dot(wave) / wet.dot(wet))
        return wet


class Noise:
    """Reads only the stretch that it needs. The files are longer than any clip."""

    def __init__(self, corpus: Path) -> None:
        self.files = [(str(path), soundfile.info(path).frames) for path in beside(corpus, "noises")]

    def __call__(self, wave: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        path, size = self.files[rng.integers(len(self.files))]
        noise = soundfile.read(path, len(wave), int(rng.integers(size - len(wave))), dtype="int16")[0]
        noise = noise.astype(np.float32)
        noise *= math.sqrt(wave.dot(wave) / noise.dot(noise) / 10 ** (rng.uniform(*SNR) / 10))
        noise += wave
        return noise


def spec_augment(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """icefall's, for clips of 2 s or more."""
    if rng.random() > 0.9:
        return features
    count = len(features)
    centre = rng.integers(WARP + 1, count - WARP)
    moved = centre + rng.integers(-WARP, WARP + 1)
    places = np.interp(np.arange(count) + 0.5, [0, moved, count], [0, centre, count]) - 0.5
    rows = np.floor(places).astype(int)[:, None] + np.arange(-1, 3)
    far = np.abs(rows - places[:, None]).astype(np.float32)
    cubic = np.where(far <= 1, (1.25 * far - 2.25) * far * far + 1, ((3.75 - 0.75 * far) * far - 6) * far + 3)
    features = (cubic[:, None] @ features.take(rows, axis=0, mode="clip"))[:, 0]
    mean = features.mean()
    masks = min(10, math.ceil(0.15 * count / 100))
    for view, widths in (
        (features.T, rng.integers(27, size=2)),
        (features, rng.integers(min(100, 0.15 * count // masks), size=masks)),
    ):
        for width in widths:
            start = rng.integers(len(view) - width)
            view[start : start + width] = mean
    return features
