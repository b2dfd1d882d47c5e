import pickle

import numpy as np
import pytest

from avfeed._ops.normalize import BFLOAT16_BITS, Scaler

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
UNTOUCHED = 77


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


def every_level():
    return np.tile(np.arange(256, dtype=np.uint8).reshape(8, 32), (2, 3, 1, 1))


def expected(levels, dtype, mean=MEAN, std=STD):
    offsets = (255 * np.array(mean)).astype(np.float32)[:, None, None]
    gains = (1 / (255 * np.array(std))).astype(np.float32)[:, None, None]
    return ((levels.astype(np.float32) - offsets) * gains).astype(dtype)


def test_every_level_is_close_to_the_definition(kernels):
    levels = every_level()
    out = np.empty(levels.shape, np.float32)
    Scaler(MEAN, STD, 3, np.float32).write(levels, out)
    exact = (levels / 255 - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1))
    np.testing.assert_allclose(out, exact, rtol=0, atol=5e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("layout", ["TCHW", "CTHW", "THWC", "TCWH"])
@pytest.mark.parametrize("padding", [0, 3])
def test_any_layout_gets_the_same_bytes_and_padding_is_left_alone(kernels, dtype, layout, padding):
    scaler = Scaler(MEAN, STD, 3, dtype)
    for levels in [every_level(), *(noise(2, 3, 5, width) for width in (1, 7, 8, 9, 31))]:
        frames, _, height, width = levels.shape
        sizes = {"T": frames + padding, "C": 3, "H": height + padding, "W": width + padding}
        batch = np.full([3, *(sizes[axis] for axis in layout)], UNTOUCHED, dtype)
        out = batch[1].transpose([layout.index(axis) for axis in "TCHW"])[:frames, :, :height, :width]
        scaler.write(levels, out)
        assert out.tobytes() == expected(levels, dtype).tobytes()
        assert np.count_nonzero(batch == UNTOUCHED) == batch.size - levels.size


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("interleaved", [False, True])
def test_the_output_may_start_at_any_alignment(kernels, dtype, interleaved):
    levels = noise(3, 4, 24)
    for start in range(16):
        memory = np.zeros(levels.size + 16, dtype)[start : start + levels.size]
        out = memory.reshape(4, 24, 3).transpose(2, 0, 1) if interleaved else memory.reshape(levels.shape)
        Scaler(MEAN, STD, 3, dtype).write(levels, out)
        np.testing.assert_array_equal(out, expected(levels, dtype))


@pytest.mark.parametrize(
    "levels",
    [
        noise(2, 3, 9, 40)[:, :, 2:7, 3:30],
        noise(2, 3, 9, 20)[::-1, ::-1, ::-1, ::-1],
        noise(9, 20, 3).transpose(2, 0, 1),
        noise(0, 3, 4, 4),
    ],
    ids=["cropped", "reversed", "interleaved", "empty"],
)
def test_levels_may_be_any_view(kernels, levels):
    out = np.zeros(levels.shape, np.float32)
    Scaler(MEAN, STD, 3, np.float32).write(levels, out)
    np.testing.assert_array_equal(out, expected(levels, np.float32))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_one_mean_serves_all_channels(kernels, channels):
    levels = noise(channels, 5, 19)
    out = np.zeros((5, 19, channels), np.float16).transpose(2, 0, 1)
    Scaler([0.5], [0.25], channels, np.float16).write(levels, out)
    np.testing.assert_array_equal(out, expected(levels, np.float16, [0.5], [0.25]))


@pytest.mark.parametrize(
    ("levels", "out"),
    [
        (noise(3, 4, 4), np.zeros((3, 4, 5), np.float32)),
        (noise(3, 4, 4), np.zeros((3, 4, 4), np.float16)),
        (noise(4, 4, 4), np.zeros((4, 4, 4), np.float32)),
        (noise(4, 4), np.zeros((4, 4), np.float32)),
        (noise(2, 2, 3, 4, 4), np.zeros((2, 2, 3, 4, 4), np.float32)),
        (noise(3, 4, 4).astype(np.int8), np.zeros((3, 4, 4), np.float32)),
    ],
)
def test_arrays_that_do_not_fit_are_refused(kernels, levels, out):
    with pytest.raises(ValueError, match="cannot normalise"):
        Scaler(MEAN, STD, 3, np.float32).write(levels, out)


def test_a_read_only_output_is_refused(kernels):
    out = np.zeros((3, 4, 4), np.float32)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        Scaler(MEAN, STD, 3, np.float32).write(noise(3, 4, 4), out)


def test_a_wrong_type_or_number_of_channels_is_refused():
    with pytest.raises(ValueError, match="float32 or float16, got float64"):
        Scaler(MEAN, STD, 3, np.float64)
    with pytest.raises(ValueError, match="mean has 3 values, but the image has 1 channel"):
        Scaler(MEAN, STD, 1, np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("channel_axis", [0, 1, -1])
def test_torch_gives_the_same_bytes(dtype, channel_axis):
    torch = pytest.importorskip("torch")
    levels = every_level()
    tensor = torch.from_numpy(np.moveaxis(levels, 1, channel_axis).copy())
    scaled = Scaler(MEAN, STD, 3, dtype).on_tensor(tensor, channel_axis).numpy()
    assert np.moveaxis(scaled, channel_axis, 1).tobytes() == expected(levels, dtype).tobytes()


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)])
@pytest.mark.parametrize(("mean", "std"), [(MEAN, STD), ((-1,) * 3, (1 / 255,) * 3)], ids=["usual", "ties"])
def test_the_bits_of_bfloat16_are_torchs(kernels, axes, mean, std):
    torch = pytest.importorskip("torch")
    for levels in every_level(), noise(2, 3, 5, 9):
        out = np.empty(levels.transpose(axes).shape, BFLOAT16_BITS).transpose(np.argsort(axes))
        Scaler(mean, std, 3, BFLOAT16_BITS).write(levels, out)
        wanted = torch.from_numpy(expected(levels, np.float32, mean, std)).bfloat16()
        assert torch.equal(torch.from_numpy(out).view(torch.bfloat16), wanted)


def test_bfloat16_is_rounded_from_float32_and_the_scaler_then_pickles_without_tensors():
    torch = pytest.importorskip("torch")
    levels, scaler = every_level(), Scaler(MEAN, STD, 3, np.float32)
    scaled = scaler.on_tensor(torch.from_numpy(levels), 1, torch.bfloat16)
    assert torch.equal(scaled, torch.from_numpy(expected(levels, np.float32)).to(torch.bfloat16))
    pickled = pickle.dumps(scaler)
    assert b"torch" not in pickled
    assert torch.equal(pickle.loads(pickled).on_tensor(torch.from_numpy(levels), 1, torch.bfloat16), scaled)
