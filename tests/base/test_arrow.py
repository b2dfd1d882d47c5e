import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeed._base.arrow import from_numbers, from_strings, from_values, is_valid, to_numbers


@given(
    st.lists(st.none() | st.integers(0, 99), max_size=30),
    st.sampled_from([pa.int64(), pa.uint8(), pa.float32(), pa.bool_()]),
    st.integers(0, 11),
)
def test_values_and_nulls_of_a_slice_equal_arrows_own(values, kind, skip):
    array = pa.array(values, pa.int64()).cast(kind)[skip:]
    assert is_valid(array).tolist() == array.is_valid().to_pylist()
    expected = array.drop_null().to_numpy(zero_copy_only=False)
    np.testing.assert_array_equal(to_numbers(array)[is_valid(array)], expected, strict=True)


def test_arrays_are_built_from_strided_numbers_and_any_text():
    assert from_numbers(np.arange(6)[::2]) == pa.array([0, 2, 4])
    assert from_strings(["é", "", "b"]).to_pylist() == ["é", "", "b"] and len(from_strings([])) == 0
    with pytest.raises(TypeError, match="large_string"):
        to_numbers(from_strings(["1"]))


@pytest.mark.parametrize("values", [[None], ["é", None], [None, 1, 2], [1, None, 2.5], [True, None, False]])
def test_values_with_gaps_give_arrows_own_array(values):
    assert from_values(values) == pa.array(values)
