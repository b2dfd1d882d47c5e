import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from avfeed._ops.resample import resample, resample_window, resampled_length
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
