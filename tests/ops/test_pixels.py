import platform

import av
import numpy as np
import pytest

from avfeed._ops import native
from avfeed._ops.pixels import (
    MATRICES,
    crop_yuv420_to_planes,
    interleaved_to_planes,
    normalize_tensor,
    resize_yuv420_to_planes,
    rgb_to_planes,
    yuv420_to_planes,
)
from avfeed._ops.resize import resize_bicubic

SIZES = [(1, 1), (2, 7), (5, 31), (4, 32), (3, 33), (6, 40), (9, 95), (8, 128)]
FFMPEG_MATRICES = {"bt601": 5, "bt709": 1, "bt2020": 9}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def yuv(height, width, *leading):
    """Planes of noise whose rows are not contiguous with each other."""
    half = (height + 1) // 2, (width + 1) // 2
    shapes = (height, width), half, half
    return [noise(*leading, h, w + 5, seed=i)[..., 3 : w + 3] for i, (h, w) in enumerate(shapes)]


def guarded(shape, dtype, offset):
    """An array that starts `offset` items past a 64-byte boundary, and a check that nothing around it was written."""
    count = int(np.prod(shape))
    memory = np.full(count + 256, 77, dtype)
    start = 64 + -memory.ctypes.data % 64 // memory.itemsize + offset
    return memory[start : start + count].reshape(shape), lambda: (
        np.delete(memory, np.s_[start : start + count]) == 77
    ).all()


def converted(planes, **options):
    out = np.empty((*planes[0].shape[:-2], 3, *planes[0].shape[-2:]), np.uint8)
    yuv420_to_planes(*planes, out, **options)
    return out


@pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="FFmpeg rounds differently here; run it on x86-64"
)
@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("full_range", [False, True])
def test_conversion_gives_ffmpegs_bytes(kernels, matrix, full_range):
    planes = yuv(256, 256)
    frame = av.VideoFrame.from_ndarray(np.concatenate([p.ravel() for p in planes]).reshape(-1, 256), "yuv420p")
    frame.colorspace, frame.color_range = FFMPEG_MATRICES[matrix], 2 if full_range else 1
    expected = frame.to_ndarray(format="rgb24").transpose(2, 0, 1)
    np.testing.assert_array_equal(converted(planes, matrix=matrix, full_range=full_range), expected)


@pytest.mark.parametrize(("height", "width"), SIZES)
def test_any_size_is_close_to_exact_arithmetic(kernels, height, width):
    y, u, v = planes = yuv(height, width)
    u, v = (p.repeat(2, 0).repeat(2, 1)[:height, :width] for p in (u, v))
    luma, cb, cr = (y - 16.0) * 255 / 219, (u - 128.0) * 255 / 224, (v - 128.0) * 255 / 224
    exact = np.stack([luma + 1.402 * cr, luma - 0.344136 * cb - 0.714136 * cr, luma + 1.772 * cb]).clip(0, 255)
    assert np.abs(converted(planes) - exact).max() < 3.01  # Three terms, each rounded down.
    np.testing.assert_array_equal(converted([y, u, v]), converted(planes))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("mask_channels", [1, 3])
def test_every_kernel_writes_the_same_bytes_at_any_alignment_and_no_others(kernels, monkeypatch, dtype, mask_channels):
    for height, width in SIZES:
        planes = yuv(height, width, 2)
        mask = np.random.default_rng(0).uniform(-1, 2, (mask_channels, height, width)).clip(0, 1).astype(np.float32)
        expected = np.empty((2, 2, 3, height, width), dtype)
        with monkeypatch.context() as patch:
            patch.setattr(native, "lib", None)
            yuv420_to_planes(*planes, expected[0], masked=expected[1], mask=mask)
        for offset in 0, 1, 8:
            for write, source in (yuv420_to_planes, planes), (rgb_to_planes, [converted(planes)]):
                out, untouched = guarded(expected.shape, dtype, offset)
                write(*source, out[0], masked=out[1], mask=mask)
                np.testing.assert_array_equal(out, expected)
                assert untouched()


def test_levels_span_minus_one_to_one_and_hidden_ones_are_mid_grey(kernels):
    levels = np.broadcast_to(np.arange(256, dtype=np.uint8), (3, 3, 256))
    mask = np.broadcast_to(np.float32([1, 0.5, 0])[:, None], (1, 3, 256)).copy()
    out, masked = np.empty((2, 3, 3, 256), np.float32)
    rgb_to_planes(levels, out, masked=masked, mask=mask)
    np.testing.assert_allclose(out, (levels / 255 - 0.5) / 0.5, rtol=0, atol=1.2e-7)
    assert (out.min(), out.max()) == (-1, 1)
    np.testing.assert_array_equal(masked, out * mask)
    out, masked = np.empty((2, 3, 3, 256), np.uint8)
    rgb_to_planes(levels, out, masked=masked, mask=mask)
    np.testing.assert_array_equal(masked, np.floor((levels - 127.5) * mask + 128))


def test_torch_normalises_to_the_same_bytes():
    torch = pytest.importorskip("torch")
    levels, out = noise(3, 16, 256), np.empty((3, 16, 256), np.float32)
    rgb_to_planes(levels, out)
    np.testing.assert_array_equal(normalize_tensor(torch.from_numpy(levels)).numpy(), out)


def test_turned_mirrored_and_interleaved_views_are_read_right(kernels):
    planar, interleaved = noise(3, 40, 50), noise(40, 50, 3).transpose(2, 0, 1)
    for rgb in (
        planar[:, ::-1, ::-1],
        planar.transpose(0, 2, 1),
        interleaved,
        interleaved[::-1],
        interleaved[:, :, ::-1],
    ):
        out = np.empty(rgb.shape, np.uint8)
        rgb_to_planes(rgb, out)
        np.testing.assert_array_equal(out, rgb)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_interleaved_pixels_become_planes(kernels, flip, channels):
    for height, width in SIZES:
        hwc = noise(height, width + 1, channels)[:, 1:]
        out, untouched = guarded((channels, height, width), np.uint8, 1)
        interleaved_to_planes(hwc, out, flip=flip)
        np.testing.assert_array_equal(out, np.moveaxis(hwc, 2, 0)[:, :, :: -1 if flip else 1])
        assert untouched()


@pytest.mark.parametrize("flip", [False, True])
def test_resizing_before_converting_is_close_to_the_reverse(kernels, flip):
    planes = [
        resize_bicubic(noise(1, 6, 8, seed=i) // 4 + 96, size)[0]
        for i, size in enumerate([(181, 321), (91, 161), (91, 161)])
    ]
    options = {"box": (10.5, 70, 160, 200), "flip": flip}
    out = np.empty((3, 48, 56), np.uint8)
    resize_yuv420_to_planes(*planes, out, **options)
    difference = np.abs(out - resize_bicubic(converted(planes), (48, 56), **options).astype(int))
    assert difference.max() <= 3
    assert difference.mean() < 0.7


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("flip", [False, True])
def test_a_crop_has_the_pixels_of_the_whole_frame(kernels, dtype, flip):
    planes = yuv(9, 75)
    whole = np.empty((3, 9, 75), dtype)
    yuv420_to_planes(*planes, whole, matrix="bt709")
    for top, left, height, width in (
        (0, 0, 9, 75),
        (1, 1, 8, 74),
        (2, 3, 4, 32),
        (3, 42, 5, 33),
        (8, 74, 1, 1),
        (0, 2, 2, 17),
    ):
        out, untouched = guarded((3, height, width), dtype, 1)
        crop_yuv420_to_planes(*planes, out, top, left, matrix="bt709", flip=flip)
        np.testing.assert_array_equal(out[..., ::-1] if flip else out, whole[:, top:, left:][:, :height, :width])
        assert untouched()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("size", [(1, 1), (7, 9), (8, 32), (21, 67)])
def test_one_call_gives_each_plane_resized_and_then_converted(kernels, dtype, size):
    planes, box = yuv(41, 91), np.array([1.5, 7, 39.5, 80.25])
    small = [
        resize_bicubic(plane[None], size, box=tuple(box / scale), flip=True)[0]
        for plane, scale in zip(planes, (1, 2, 2), strict=True)
    ]
    expected, (out, untouched) = np.empty((3, *size), dtype), guarded((3, *size), dtype, 1)
    yuv420_to_planes(*small, expected, full_range=True)
    resize_yuv420_to_planes(*planes, out, full_range=True, box=tuple(box), flip=True)
    np.testing.assert_array_equal(out, expected)
    assert untouched()


def test_arrays_that_do_not_fit_are_refused(kernels):
    y, u, v = yuv(8, 8)
    out, mask = np.empty((3, 8, 8), np.float32), np.ones((1, 8, 8), np.float32)
    for call in (
        lambda: yuv420_to_planes(y, u[:3], v[:3], out),
        lambda: yuv420_to_planes(y, u, v[:, :3], out),
        lambda: yuv420_to_planes(y.astype(np.uint16), u, v, out),
        lambda: yuv420_to_planes(y, u, v, out[:, :7]),
        lambda: yuv420_to_planes(y, u, v, np.empty((3, 8, 8))),
        lambda: yuv420_to_planes(y, u, v, out, masked=out.copy()),
        lambda: yuv420_to_planes(y, u, v, out, masked=out.copy(), mask=mask[:, :4]),
        lambda: yuv420_to_planes(y, u, v, out, masked=np.empty((3, 8, 8), np.uint8), mask=mask),
        lambda: yuv420_to_planes(y, u, v, out, matrix="sepia"),
        lambda: crop_yuv420_to_planes(y, u, v, out, 0, 1),
        lambda: crop_yuv420_to_planes(y, u, v, out[:, :4], -1, 0),
        lambda: resize_yuv420_to_planes(y, u, v[:, :3], out),
        lambda: resize_yuv420_to_planes(y, u, v, out, box=(0, 4, 8, 5)),
        lambda: rgb_to_planes(noise(3, 8, 9), out),
        lambda: interleaved_to_planes(noise(8, 9, 3), noise(3, 8, 8)),
        lambda: interleaved_to_planes(noise(8, 8, 3), out),
    ):
        with pytest.raises(ValueError):
            call()
