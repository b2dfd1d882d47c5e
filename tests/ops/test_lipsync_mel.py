import numpy as np
import pytest

from avfeed._ops.lipsync_mel import lipsync_mel, num_mel_frames
from avfeed._ops.mel_filters import librosa_filters
from tests.support.lipsync_cases import CASES, FOLDER, INDEX, assert_mel, expected_of


def plain_mel(samples):
    emphasised = np.pad(samples - 0.97 * np.append(0, samples[:-1])[: len(samples)], 400)
    frames = np.stack([emphasised[start : start + 800] for start in range(0, len(samples) + 1, 200)])
    magnitudes = np.abs(np.fft.rfft(frames * (0.5 - 0.5 * np.cos(2 * np.pi * np.arange(800) / 800))))
    decibels = 20 * np.log10(np.maximum(1e-5, magnitudes @ librosa_filters(80, 800, 16000, 55, 7600).T)) - 20
    return np.clip(8 * (decibels + 100) / 100 - 4, -4, 4)


@pytest.mark.parametrize("name", ["standard", "same_size_stereo"])
def test_mel_matches_the_reference(kernels, name):
    expected = expected_of(CASES[name])
    assert_mel(CASES[name], lipsync_mel(expected["waveform"]).T, expected["mel_full"])


def test_filters_match_the_reference():
    expected = np.load(FOLDER / INDEX["filterbank"]["expected"])["filterbank"]
    assert np.abs(librosa_filters(80, 800, 16000, 55, 7600) - expected).max() <= INDEX["filterbank"]["tolerance"]


@pytest.mark.parametrize("count", [0, 1, 199, 200, 6399, 6400, 20_001])
def test_any_length_agrees_with_float64_even_beside_a_loud_tone(kernels, count):
    samples = np.sin(np.arange(count) * 2.6).astype(np.float32)
    np.testing.assert_allclose(lipsync_mel(samples), plain_mel(samples.astype(np.float64)), rtol=0, atol=2e-3)


def test_samples_far_beyond_full_scale_give_the_ceiling(kernels):
    assert (lipsync_mel(np.random.default_rng(0).normal(0, 1e25, 1000).astype(np.float32)) == 4).all()


def test_silence_is_the_floor_and_windows_round_up(kernels):
    assert (lipsync_mel(np.zeros(1000, np.float32)) == -4).all()
    assert [num_mel_frames(frames) for frames in (5, 16, 25)] == [16, 52, 80]
