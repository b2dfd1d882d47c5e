import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeed._ops.resize import resize_bicubic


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


@pytest.mark.parametrize(
    "options", [{"box": (0, 0, 9, 8)}, {"box": (-1, 0, 4, 4)}, {"box": (0, 0, 0, 4)}, {"out": noise(3, 4, 5)}]
)
def test_a_box_or_output_that_does_not_fit_is_refused(kernels, options):
    with pytest.raises(ValueError):
        resize_bicubic(noise(3, 8, 8), (4, 4), **options)
