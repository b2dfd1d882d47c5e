import io

import numpy as np
import pytest

from avfeed._ops.npy_header import parse_header


@pytest.mark.parametrize("shape", [(), (0,), (7,), (120, 8), (2, 3, 4)])
@pytest.mark.parametrize("dtype", ["<i2", ">i8", "u1", "?", "<f4", "<c8", [("a", "<i4"), ("b", "<f8")]])
@pytest.mark.parametrize("order", "CF")
def test_a_header_gives_what_numpy_saved(shape, dtype, order):
    array, file = np.zeros(shape, dtype, order), io.BytesIO()
    np.save(file, array)
    header = file.getvalue()[: file.tell() - array.nbytes]
    assert parse_header(header) == (shape, not array.flags.c_contiguous, array.dtype)


@pytest.mark.parametrize("shape", ["(,20, 8)", "(1,,, 8)", "(,)", "(" + "1" * 200 + "x)"], ids=lambda text: text[:9])
def test_a_damaged_shape_is_refused(shape):
    text = f"{{'descr': '<i2', 'fortran_order': False, 'shape': {shape}, }}\n".encode()
    with pytest.raises(ValueError, match="Cannot parse header"):
        parse_header(b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text)


@pytest.mark.parametrize("array", [np.zeros((3, 2), "<i2", "F"), np.zeros(3, ">f4")], ids=["fortran", "big-endian"])
def test_usual_headers_stay_clear_of_numpys_parser_which_threads_may_not_share(array, monkeypatch):
    np.save(file := io.BytesIO(), array)
    monkeypatch.delattr(np.lib.format, "read_array_header_1_0")
    assert parse_header(file.getvalue()[: -array.nbytes]) == (array.shape, array.ndim == 2, array.dtype)
