"""The speech workloads' jobs, and their steps in plain float64 NumPy, which every contender is held against."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from benchmarks.harness.speech_corpora import Encoding

SPEEDS = (0.9, 1.0, 1.1)
SNR = (10, 20)
CHANCE = 0.5  # of reverb, and of noise
WARP = 80  # frames
PADDING = {None: 0, "fbank": np.log(1e-10), "mel": np.log(1e-5)}


@dataclass(frozen=True)
class Job:
    """Whole clips in padded batches: samples at `rate`, or features of them."""

    encoding: Encoding
    rate: int = 16000
    features: Literal["fbank", "mel"] | None = None
    augment: bool = False  # speed, reverb and noise before the features, and SpecAugment after them
    stereo: bool = False  # keep both channels, where the others take their mean
    max_seconds: int = 120  # of a batch, with its padding


def decode(path: str, job: Job, speed: float = 1.0) -> np.ndarray:
    """[N], or [2, N] in stereo, by PyAV and soxr."""
    import av
    import soxr

    with av.open(path) as container:
        planar = av.AudioResampler("dblp")
        frames = [each for frame in container.decode(audio=0) for each in planar.resample(frame)]
    sound = np.concatenate([frame.to_ndarray() for frame in frames], axis=1)
    sound = sound if job.stereo else sound.mean(axis=0)
    rate = round(frames[0].sample_rate * speed)
    if rate == job.rate:
        return sound
    # At some ratios soxr is off by 1% at a clip's ends, so it gets 0.1 s of silence on each side.
    resampled = soxr.resample(np.pad(sound, rate // 10), rate, job.rate)
    return resampled[job.rate // 10 : -job.rate // 10]


def reverberate(wave: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Shifted by the response's peak, with the length and the power of `wave`."""
    from scipy.signal import fftconvolve

    wet = fftconvolve(wave, response)[response.argmax() :][: len(wave)]
    return wet * np.linalg.norm(wave) / np.linalg.norm(wet)


def fbank_tables() -> tuple[np.ndarray, np.ndarray]:
    """Povey's window [400], and Kaldi's filters [257, 80], which are triangles on the mel scale."""
    mels = np.log1p(np.fft.rfftfreq(512, 1 / 16000) / 700)
    return np.hanning(400) ** 0.85, _triangles(mels, np.linspace(np.log1p(20 / 700), np.log1p(7600 / 700), 82))


def mel_tables() -> tuple[np.ndarray, np.ndarray]:
    """A periodic Hann window [1024], and HTK's filters [513, 100], which are triangles in hertz."""
    edges = 700 * np.expm1(np.linspace(0, np.log1p(12000 / 700), 102))
    return np.hanning(1025)[:-1], _triangles(np.fft.rfftfreq(1024, 1 / 24000), edges)


def fbank(wave: np.ndarray) -> np.ndarray:
    """Kaldi's, with lhotse's settings: [frames, 80]."""
    window, filters = fbank_tables()
    padded = np.pad(wave.astype(float), (120, 280), "symmetric")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 400)[::160][: (len(wave) + 80) // 160]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames = frames - 0.97 * np.concatenate([frames[:, :1], frames[:, :-1]], axis=1)
    power = np.abs(np.fft.rfft(frames * window, 512)) ** 2
    return np.log(np.maximum(power @ filters, np.finfo(np.float32).eps))


def mel(wave: np.ndarray) -> np.ndarray:
    """Vocos's and F5-TTS's: [frames, 100]."""
    window, filters = mel_tables()
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave.astype(float), 512, "reflect"), 1024)[::256]
    return np.log(np.maximum(np.abs(np.fft.rfft(frames * window)) @ filters, 1e-5))


def _triangles(places: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(places, edges[at : at + 3], [0, 1, 0]) for at in range(len(edges) - 2)], axis=1)
