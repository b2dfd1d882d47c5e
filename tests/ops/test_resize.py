import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeed._ops import native
from avfeed._ops.resize import _taps, resize_bicubic


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


def test_any_size_rounds_what_torch_computes_on_floats(kernels):
    torch = pytest.importorskip("torch")

    @given(*[st.integers(2, 150)] * 4)
    def check(height, width, new_height, new_width):
        planes, size = noise(2, height, width + 3)[:, :, 3:], (new_height, new_width)
        floats = torch.from_numpy(planes.astype(np.float64))[None]
        exact = torch.nn.functional.interpolate(floats, size, mode="bicubic", antialias=True)[0].numpy().clip(0, 255)
        assert np.abs(resize_bicubic(planes, size) - exact).max() < 0.501

    check()


def test_equal_sizes_change_nothing_and_one_pixel_spreads(kernels):
    planes = noise(3, 37, 70)
    np.testing.assert_array_equal(resize_bicubic(planes, (37, 70)), planes)
    np.testing.assert_array_equal(resize_bicubic(planes[:, :1, :1], (9, 9)), np.tile(planes[:, :1, :1], (1, 9, 9)))


def test_a_box_is_a_crop_of_the_whole_picture_resized(kernels):
    planes = noise(3, 100, 200)
    whole = resize_bicubic(planes, (40, 80))
    np.testing.assert_array_equal(resize_bicubic(planes, (30, 33), box=(7.5, 22.5, 75, 82.5)), whole[:, 3:33, 9:42])


def test_flip_mirrors_the_result_and_turned_input_is_read_right(kernels):
    planes = noise(3, 90, 50).transpose(0, 2, 1)
    out = np.zeros((3, 21, 40), np.uint8)
    resize_bicubic(planes, (20, 35), out[:, :20, :35], flip=True)
    np.testing.assert_array_equal(out[:, :20, :35], resize_bicubic(planes.copy(), (20, 35))[:, :, ::-1])
    assert not out[:, 20:].any()
    assert not out[:, :, 35:].any()


@pytest.mark.parametrize("box", [None, (0, 0, 9, 20), (30.5, 41.25, 19.5, 48.75), (20, 30, 2, 2)])
def test_packed_rgb_is_resized_as_its_planes_are(kernels, box):
    planes = noise(50, 95, 3)[:, 5:].transpose(2, 0, 1)
    expected = resize_bicubic(planes.copy(), (13, 17), box=box, flip=True)
    np.testing.assert_array_equal(resize_bicubic(planes, (13, 17), box=box, flip=True), expected)


def test_the_kernel_builds_the_taps_of_its_twin(monkeypatch):
    rng = np.random.default_rng(0)
    axes = [(1, 5, 0, 1, False), (720, 224, 0, 720, True), (9, 1, 0, 9, False)]
    for length, count in rng.integers(1, 300, (200, 2)).tolist():
        start, stop = np.sort(rng.random(2) * length).tolist()
        axes.append((length, count, start, stop - start, count % 2 == 1))
    tables = [_taps.__wrapped__(*axis) for axis in axes]
    monkeypatch.setattr(native, "lib", None)
    for axis, table in zip(axes, tables, strict=True):
        twin, edge = _taps.__wrapped__(*axis), 4 * axis[1]
        assert table[:edge] == twin[:edge]
        np.testing.assert_allclose(*(np.frombuffer(each[edge:], np.float32) for each in (table, twin)), atol=1e-7)


@pytest.mark.parametrize(
    "options", [{"box": (0, 0, 9, 8)}, {"box": (-1, 0, 4, 4)}, {"box": (0, 0, 0, 4)}, {"out": noise(3, 4, 5)}]
)
def test_a_box_or_output_that_does_not_fit_is_refused(kernels, options):
    with pytest.raises(ValueError):
        resize_bicubic(noise(3, 8, 8), (4, 4), **options)
