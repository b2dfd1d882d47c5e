import numpy as np
import pytest

from avfeed._ops.log_mel import log_mel, write_log_mels
from avfeed._ops.mel_filters import librosa_filters
from tests.support import REFERENCE


def plain_log_mel(wave, num_mels):
    padded = np.pad(np.pad(wave.astype(np.float64), (0, 480000 - len(wave))), 200, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 400)[::160][:3000]
    power = np.abs(np.fft.rfft(frames * np.hanning(401)[:400])) ** 2
    logs = np.log10(np.maximum(librosa_filters(num_mels, 400, 16000, 0, 8000) @ power.T, 1e-10))
    return (np.maximum(logs, logs.max() - 8) + 4) / 4


def noise(count):
    return np.random.default_rng(count).integers(-9000, 9000, count, dtype=np.int16)


def test_filters_are_whispers():
    with np.load(REFERENCE / "audio_text" / "mel_filters.npz") as stored:
        assert sorted(len(filters) for filters in stored.values()) == [80, 128]
        for filters in stored.values():
            assert np.abs(librosa_filters(len(filters), 400, 16000, 0, 8000) - filters).max() < 1e-8


@pytest.mark.parametrize(
    ("count", "num_mels"),
    [(1, 80), (150, 128), (1081, 80), (17000, 256), (479641, 80), (479990, 128), (480000, 80)],
)
def test_skipping_the_padding_changes_nothing(kernels, count, num_mels):
    pcm = noise(count)
    mel = log_mel(pcm / 32768, num_mels)
    assert (mel.shape, mel.dtype) == ((num_mels, 3000), np.float32)
    assert np.abs(mel - plain_log_mel(pcm / 32768, num_mels)).max() < 1e-4
    assert np.array_equal(log_mel(pcm, num_mels), mel)


def test_a_pure_tone_is_right_down_to_the_floor(kernels):
    wave = (0.9 * np.sin(np.arange(20000) * 0.31)).astype(np.float32)
    assert np.abs(log_mel(wave) - plain_log_mel(wave, 80)).max() < 1e-4


@pytest.mark.parametrize("count", [0, 5000])
def test_silence_is_one_constant(kernels, count):
    assert np.unique(log_mel(np.zeros(count))).tolist() == [-1.5]


@pytest.mark.parametrize("misalignment", range(8))
def test_each_row_has_its_own_floor_wherever_it_lies(kernels, misalignment):
    waves = [noise(3000), noise(4000) // 1000]
    memory = np.full(2 * 80 * 3000 + 9, np.nan, np.float32)
    out = memory[misalignment : misalignment + 2 * 80 * 3000].reshape(2, 80, 3000)
    write_log_mels(waves, out)
    assert np.array_equal(out, [log_mel(wave) for wave in waves])
    assert np.isnan(memory).sum() == 9


def test_only_the_first_30_seconds_count():
    wave = noise(500000)
    assert np.array_equal(log_mel(wave), log_mel(wave[:480000]))
