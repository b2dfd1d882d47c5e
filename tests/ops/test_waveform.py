import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeed._ops import native
from avfeed._ops.waveform import as_pcm, crop_start, layer_norm, sums
from tests.support.needs import needs_c


@pytest.mark.parametrize("count", [0, 1, 255, 4096, 70001])
@pytest.mark.parametrize(("low", "high"), [(-32768, 32767), (-32768, -32768), (32767, 32767)])
def test_sums_of_pcm_are_exact_in_both_types(kernels, count, low, high):
    pcm = np.random.default_rng(0).integers(low, high, count, np.int16, endpoint=True)
    wide = pcm.astype(np.int64)
    assert sums(pcm) == sums(pcm / np.float32(32768)) == (wide.sum() / 2**15, (wide * wide).sum() / 2**30)


def test_layer_norm_divides_the_variance_by_n(kernels):
    pcm = np.random.default_rng(0).integers(2000, 9000, 300, np.int16)
    wave = pcm / 32768
    assert np.abs(layer_norm(pcm) - (wave - wave.mean()) / np.sqrt(wave.var() + 1e-5)).max() < 1e-6
    assert np.array_equal(layer_norm(pcm), layer_norm(wave.astype(np.float32)))
    assert not layer_norm(np.full(999, 0.25, np.float32)).any()


def test_only_exact_values_become_int16():
    assert as_pcm(np.float32([-1, 0.5, 32767 / 32768])).tolist() == [-32768, 16384, 32767]
    assert [as_pcm(np.float32([0, value])) for value in (1, -1.5, 2**-16)] == [None] * 3


@given(st.integers(0, 2**64 - 1), st.lists(st.integers(1, 10**9), min_size=3, max_size=3).map(sorted))
def test_a_shorter_crop_lies_inside_a_longer_one(place, sizes):
    short, long, count = sizes
    inner, outer = crop_start(place, count, short), crop_start(place, count, long)
    assert 0 <= outer <= inner
    assert inner + short <= outer + long <= count


@needs_c
@pytest.mark.parametrize(
    "rows", [[], [np.empty(3, np.float32)], [np.empty(4, np.int16)], [np.empty(8, np.float32)[::2]]]
)
def test_the_kernel_refuses_ragged_rows_that_do_not_fit(rows):
    with pytest.raises(ValueError, match=r"do not fit|expected 1 axes|contiguous"):
        native.lib.load_clips([None], 16000, False, 9, 4, rows, None, None, None)
