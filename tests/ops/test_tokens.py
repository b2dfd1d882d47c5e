import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeed._ops.tokens import fill_codes, fill_phones
from tests.support.needs import needs_c


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize("dtype", ["<i2", "<i4", "<i8"])
@pytest.mark.parametrize("order", "CF")
def test_codes_are_widened_and_padded_from_memory_and_files(kernels, tmp_path, dtype, order):
    codes = np.asarray(np.arange(-20, 19).reshape(13, 3), dtype, order=order)
    (path := tmp_path / "codes").write_bytes(b"x" + saved(codes))
    out = np.full((3, 15, 3), 7)
    left = fill_codes([saved(codes), (str(path), 1, -1), (str(path), 1, len(saved(codes)))], np.full(3, 13), out)
    assert left == ([0, 1, 2] if kernels == "numpy" else [])
    assert not out[:, 13:].any()
    assert left or (out[:, :13] == codes).all()


def test_anything_unusual_is_left_to_numpy(kernels, tmp_path):
    codes = np.ones((4, 2), np.int64)
    odd = [codes.astype(">i8"), codes.astype(np.uint16), codes.astype(float), codes.T, codes[:3], codes[None]]
    np.save(path := tmp_path / "codes.npy", codes)
    sources = [*map(saved, odd), saved(codes)[:-1], b"", (str(tmp_path), 0, -1), (str(path), 0, 130), ("none", 0, -1)]
    out = np.empty((len(sources), 4, 2), np.int64)
    assert fill_codes(sources, np.full(len(sources), 4), out) == list(range(len(sources)))


@needs_c
@given(st.lists(st.tuples(st.integers(0, 127), st.integers(0, 255)), max_size=3), st.integers(100, 192))
def test_a_damaged_header_is_taken_only_if_its_values_are_there(changes, length):
    codes = np.arange(8).reshape(4, 2)
    data = bytearray(saved(codes))
    for position, value in changes:
        data[position] = value
    out = np.full((2, 4, 2), -1)
    if not fill_codes([bytes(data[:length])], np.array([4]), out[:1]):
        assert length >= 10 + int.from_bytes(data[8:10], "little") + 8 * int(chr(data[23]))
    assert (out[1] == -1).all()


@pytest.mark.parametrize(
    ("blanks", "expected"), [(False, [[7, 8, 9], [5, 0, 0]]), (True, [[0, 7, 0, 8, 0, 9, 0], [0, 5, 0, 0, 0, 0, 0]])]
)
def test_phones_are_gathered_and_padded(kernels, blanks, expected):
    out, lengths = np.full(np.shape(expected), -1), np.empty(2, np.int64)
    fill_phones(np.array([5, 6, 7, 8, 9], np.int32), np.array([0, 1, 2, 5]), np.array([2, 0]), blanks, out, lengths)
    assert out.tolist() == expected
    assert lengths.tolist() == ([7, 3] if blanks else [3, 1])


@needs_c
def test_c_refuses_rows_that_do_not_fit():
    ids, lengths = np.zeros(5, np.int32), np.empty(1, np.int64)
    for offsets, row in (([0, 5], 0), ([0, 1], 1), ([4, 6], 0), ([0, 1], -1)):
        with pytest.raises(ValueError, match="do not fit"):
            fill_phones(ids, np.array(offsets), np.array([row]), False, np.empty((1, 4), np.int64), lengths)
    with pytest.raises(ValueError, match="do not fit"):
        fill_codes([b""], np.array([5]), np.empty((1, 4, 2), np.int64))


@needs_c
def test_packed_rows_are_read_only_from_within_their_shards(tmp_path):
    codes = np.arange(8).reshape(4, 2)
    size = len(saved(codes))
    (tmp_path / "0").write_bytes(saved(codes + 1))
    shards = {0: (str(tmp_path / "0"), 0), 5: (memoryview(b"before" + b"xyz" + saved(codes)), 6)}
    places = np.array([[0, 5, 5, 5, 5], [0, 3, 4, -1, 3], [size, size, size, size, -1]])
    out = np.empty((5, 4, 2), np.int64)
    assert fill_codes((shards, *places, np.array([1, 0, 2, 3, 4])), np.full(5, 4), out) == [2, 3, 4]
    assert (out[:2] == [codes, codes + 1]).all()
    for rows in [5], [-1], []:
        with pytest.raises(ValueError, match="do not fit the pack"):
            fill_codes((shards, *places, np.array(rows, np.int64)), np.full(1, 4), out[:1])
    with pytest.raises(KeyError):
        fill_codes(({}, *places, np.array([0])), np.full(1, 4), out[:1])
