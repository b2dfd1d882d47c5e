import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from avfeed._ops.resample import fft_resample_window, resample, resample_window, resampled_length
from tests.support.arrays import assert_close

RATES = st.sampled_from([8000, 11025, 16000, 22050, 24000, 44100, 44101, 48000, 96000])


@given(RATES, RATES, st.integers(0, 30000), st.floats(0, 1), st.floats(0, 1))
@example(8000, 11025, 1, 0.0, 1.0)
def test_a_window_equals_the_slice_of_the_resampled_whole(from_rate, to_rate, n, a, b):
    x = np.random.default_rng(n).uniform(-1, 1, (2, n)).astype(np.float32)
    whole = resample(x, from_rate, to_rate)
    assert whole.shape == (2, resampled_length(n, from_rate, to_rate))
    start, stop = sorted(round(share * whole.shape[1]) for share in (a, b))
    window = resample_window(lambda i, j: x[:, i:j], n, start, stop, from_rate, to_rate)
    assert_close(window, whole[:, start:stop], 1e-5)


@pytest.mark.parametrize(("hertz", "gain"), [(1000, 1.0), (7000, 1.0), (8500, 0.0)])
def test_a_tone_keeps_its_phase_or_is_removed_if_too_high(hertz, gain):
    tone = np.sin(2 * np.pi * hertz * np.arange(44100) / 44100).astype(np.float32)
    expected = gain * np.sin(2 * np.pi * hertz * np.arange(16000) / 16000)
    np.testing.assert_allclose(resample(tone, 44100, 16000)[500:-500], expected[500:-500], atol=2e-3)


def test_lengths_are_rounded_to_the_nearest_for_arrays_too():
    lengths = resampled_length(np.array([0, 1, 3, 44100, 10**10]), np.array([8000, 48000, 32000, 44100, 48000]), 16000)
    assert lengths.tolist() == [0, 0, 2, 16000, 3333333333]


RATIOS = [(48000, 16000), (44100, 16000), (22050, 16000), (8000, 16000), (39690, 16000), (16000, 44100), (19, 20)]


@pytest.mark.parametrize(("from_rate", "to_rate"), RATIOS)
def test_the_fft_gives_soxrs_samples_in_any_window(kernels, from_rate, to_rate):
    count = 40_001
    signal = np.random.default_rng(0).normal(0, 0.1, (2, count * from_rate // to_rate)).astype(np.float32)
    # At some ratios soxr cuts its filter's ringing short at the ends, unless zeros stand there.
    zeros = 100 * from_rate // np.gcd(from_rate, to_rate)
    expected = resample(np.pad(signal, [(0, 0), (zeros, zeros)]), from_rate, to_rate)[:, zeros * to_rate // from_rate :]
    for start, stop in (0, count), (0, 1), (12_345, 12_350), (777, 30_000), (count - 3, count + 1):
        got = fft_resample_window(lambda a, b: signal[:, a:b], signal.shape[1], start, stop, from_rate, to_rate)
        np.testing.assert_allclose(got, expected[:, start:stop], rtol=0, atol=1e-6)


def test_soxr_stands_in_for_the_fft_at_an_odd_ratio(kernels):
    signal = np.sin(np.arange(40_000) * 0.1).astype(np.float32)
    got = fft_resample_window(lambda a, b: signal[a:b], len(signal), 20_000, 21_000, 16001, 16000)
    np.testing.assert_allclose(got, np.sin(np.arange(20_000, 21_000) * 0.1 * 16001 / 16000), rtol=0, atol=1e-4)
