"""Audio for the tests of speech steps."""

import numpy as np
import soundfile

from avfeed._prepare import synthetic

RATE = 16000


def voice(count, seed=0, rate=RATE):
    """Synthetic speech over faint noise, so that no filter is left with rounding errors alone."""
    hiss = np.random.default_rng(seed).normal(0, 1e-3, count)
    return (np.resize(synthetic.speech(2, rate, seed), count) + hiss).astype(np.float32)


def hiss(count, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, count).astype(np.float32)


def response(count, seed=0):
    """A room whose direct sound comes after 37 samples."""
    taps = hiss(count, seed) * np.exp(-np.arange(count) * 5 / count).astype(np.float32)
    taps[min(37, count - 1)] = 0.9
    return taps


def write_floats(folder, rate=RATE, **waves):
    folder.mkdir(parents=True, exist_ok=True)
    for name, wave in waves.items():
        soundfile.write(folder / f"{name}.wav", np.transpose(wave), rate, "FLOAT")
    return folder


def rng(seed=0):
    return np.random.default_rng(seed)


def gap(got, expected):
    assert got.shape == expected.shape
    return np.abs(got - expected).max()
