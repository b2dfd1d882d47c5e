"""Arrays in .npy and .safetensors files."""

import json
import zipfile

import numpy as np
import pytest

from avfeed import MediaError
from avfeed._media.arrays import parse_array_type, prefetch_rows, probe_array, read_rows
from avfeed._storage import traffic
from tests.support.s3 import s3, s3_server  # noqa: F401

VALUES = np.arange(60).reshape(5, 4, 3)


def safetensors(data, **tensors):
    header = json.dumps({"__metadata__": {"format": "pt"}, **tensors}).encode()
    return len(header).to_bytes(8, "little") + header + data


def tensor(dtype, shape, size):
    return {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f2", ">i8", "u1", "?", "<c8"])
def test_rows_of_a_npy_file_equal_numpy_slices(tmp_path, dtype, order):
    array = VALUES.astype(dtype, order=order)
    np.save(path := tmp_path / "a.npy", array)
    facts = probe_array(str(path))
    assert facts == {"num_frames": 5, "array_type": f"{array.dtype.name}[4,3]"}
    for first, count in (0, 5), (1, 2), (3, 99), (2, 0), (5, 1), (99, 1):
        rows = read_rows(str(path), first, count)
        np.testing.assert_array_equal(rows, array[first : first + count])
        assert (rows.dtype, rows.shape[1:]) == parse_array_type(facts["array_type"])
        assert rows.dtype.isnative and rows.flags.c_contiguous and rows.flags.writeable


@pytest.mark.parametrize(
    ("shape", "rows", "axes"), [((), 1, ""), ((7,), 7, ""), ((0, 80), 0, "80"), ((3, 0), 3, "0")], ids=str
)
def test_scalars_are_one_row_and_arrays_may_be_empty(tmp_path, shape, rows, axes):
    np.save(path := tmp_path / "a.npy", np.full(shape, 9, np.int64))
    assert probe_array(str(path)) == {"num_frames": rows, "array_type": f"int64[{axes}]"}
    np.testing.assert_array_equal(read_rows(str(path), 0, 10), np.full(shape or (1,), 9, np.int64), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64", "int64", "int16", "uint8", "bool"])
def test_safetensors_are_read_as_their_own_library_wrote_them(tmp_path, dtype):
    torch, library = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    written = torch.from_numpy(VALUES / 7).to(getattr(torch, dtype))
    library.save_file({"x": written}, path := str(tmp_path / "a.safetensors"), {"note": "long " * 2000})
    expected = (written.float() if dtype == "bfloat16" else written).numpy()
    assert probe_array(path) == {"num_frames": 5, "array_type": f"{expected.dtype}[4,3]"}
    np.testing.assert_array_equal(read_rows(path, 2, 9), expected[2:], strict=True)


def test_the_format_is_told_by_first_bytes_in_ranges_and_archives(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    files = (tmp_path / "a.npy").read_bytes(), safetensors(VALUES.tobytes(), x=tensor("I64", [5, 4, 3], 480))
    for data in files:
        (tmp_path / "shard").write_bytes(bytes(7) + data + bytes(9))
        with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("member", data)
        for address in f"{tmp_path}/shard:7:{len(data)}", f"{tmp_path}/a.zip/member":
            np.testing.assert_array_equal(read_rows(address, 3, 5), VALUES[3:])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"some text that is no array", "not a .npy or .safetensors"),
        (b"\x93NUMPY\x01\x00\xff\xff{", "cut off or damaged"),
        (safetensors(bytes(8), a=tensor("U8", [4], 4), b=tensor("U8", [4], 4)), r"2 tensors \('a', 'b'\)"),
        (safetensors(b""), "0 tensors"),
        (safetensors(bytes(3), a=tensor("U8", [4], 4)), "cut off"),
        (safetensors(bytes(4), a=tensor("F32", [4], 4)), "offsets do not fit"),
        (safetensors(bytes(4), a=tensor("U8", [-2, -2], 4)), "damaged"),
        (safetensors(bytes(4), a=tensor("F8_E4M3", [4], 4)), "no type for F8_E4M3"),
        (safetensors(b"", a=tensor("U8", [0, 10**30], 0)), "damaged"),
        (safetensors(b"", a=[1]), "damaged"),
        (b"\2\0\0\0\0\0\0\0{]", "damaged"),
    ],
)
def test_a_bad_file_is_a_media_error_with_its_cause(tmp_path, data, cause):
    (path := tmp_path / "bad").write_bytes(data)
    for read in probe_array, lambda address: read_rows(address, 0, 1):
        with pytest.raises(MediaError, match=f"bad: .*{cause}"):
            read(str(path))


def test_pickled_objects_are_refused(tmp_path):
    np.save(path := tmp_path / "a.npy", np.array([{}], object))
    with pytest.raises(MediaError, match="of numbers"):
        read_rows(str(path), 0, 1)


def test_bad_arguments_are_value_errors():
    with pytest.raises(ValueError, match="negative"):
        read_rows("a.npy", -1, 1)
    with pytest.raises(ValueError, match="such as"):
        parse_array_type("object[]")


@pytest.mark.slow
def test_prefetching_fetches_only_the_rows_and_leaves_no_request_for_reading(s3, tmp_path):  # noqa: F811
    array = np.arange(4_000_000, dtype=np.float32).reshape(-1, 80)
    np.save(tmp_path / "a.npy", array)
    url, before = s3.put("a.npy", tmp_path / "a.npy"), traffic()
    prefetch_rows(url, 30_000, 100)
    fetched = traffic()
    np.testing.assert_array_equal(read_rows(url, 30_000, 100), array[30_000:30_100])
    assert traffic() == fetched and fetched.bytes - before.bytes < array.nbytes / 10
