import colorsys
import itertools
import pickle
from collections import Counter

import numpy as np
import pytest

from avfeed import transforms as T

WEIGHTS = np.array([0.2989, 0.587, 0.114])
NAMES = "brightness", "contrast", "saturation", "hue"
# Levels are the definition's value rounded to the nearest, but for the error of float32.
ROUNDING = 0.505


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


def frame():
    """Noise, with greys, primaries and every tie between channels."""
    levels = noise(3, 3, 125)
    levels[:, 0] = np.array(list(itertools.product([0, 1, 128, 254, 255], repeat=3))).T
    return levels


def grey(picture):
    return np.tensordot(WEIGHTS, picture, 1)[None] if len(picture) == 3 else picture


def adjusted(picture, name, factor):
    """One adjustment of float64 [C, H, W] from 0 to 1, as torchvision's documentation defines it."""
    if name != "hue":
        other = {"brightness": 0, "contrast": grey(picture).mean(), "saturation": grey(picture)}[name]
        return np.clip(factor * picture + (1 - factor) * other, 0, 1)
    if len(picture) == 1:
        return picture
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in picture.reshape(3, -1).T.tolist()]
    return np.array([colorsys.hsv_to_rgb((h + factor) % 1, s, v) for h, s, v in hsv]).T.reshape(picture.shape)


def jittered(picture, step, draws):
    for kind in np.argsort(draws[4:]):
        low, high = getattr(step, NAMES[kind])
        picture = adjusted(picture, NAMES[kind], low + draws[kind] * (high - low))
    return picture


@pytest.mark.parametrize("channels", [1, 3])
def test_every_order_gives_the_definition_rounded_once(kernels, channels):
    step, levels, rng = T.ColorJitter(0.8, 0.8, 1.5, 0.5), frame()[:channels], np.random.default_rng(1)
    for order in itertools.permutations([0.1, 0.3, 0.5, 0.7]):
        draws, out = [*rng.random(4).tolist(), *order], np.empty_like(levels)
        step._write(levels, out, draws)
        assert np.abs(out - 255 * jittered(levels / 255, step, draws)).max() <= ROUNDING


@pytest.mark.parametrize("turns", [-0.5, -1 / 3, -0.01, -1e-9, 1e-9, 0.01, 1 / 6, 0.5])
def test_hue_is_turned_as_in_hsv(kernels, turns):
    out = T.ColorJitter(hue=(turns, turns))(frame(), np.random.default_rng(0))
    assert np.abs(out - 255 * adjusted(frame() / 255, "hue", turns)).max() <= ROUNDING


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 5e-4), (np.float32, 1e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize("channels", [1, 3])
def test_floats_follow_the_definition_and_keep_their_type(dtype, tolerance, channels):
    step, picture = T.ColorJitter(0.4, 0.4, 0.4, 0.3), (frame()[:channels] / 255).astype(dtype)
    for seed in range(6):
        out = step(picture, np.random.default_rng(seed))
        expected = jittered(picture.astype(np.float64), step, np.random.default_rng(seed).random(8))
        assert out.dtype == dtype
        np.testing.assert_allclose(out, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("scale", [np.uint8(1), np.float32(1 / 255)])
def test_frames_share_the_factors_but_each_has_its_own_mean(kernels, scale):
    step, clip = T.ColorJitter(0.4, (0.2, 0.5), 0.4, 0.1), noise(2, 2, 3, 9, 31)
    clip[0, 1] //= 4
    clip = clip * scale
    out = step(clip, np.random.default_rng(3))
    for place in np.ndindex(2, 2):
        np.testing.assert_array_equal(out[place], step(clip[place], np.random.default_rng(3)))


@pytest.mark.parametrize("step", [T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.Grayscale(3)])
@pytest.mark.parametrize("width", [1, 7, 256, 300])
def test_a_frame_is_written_in_place_and_padding_is_left_alone(kernels, step, width):
    padded = noise(3, 6, width + 2)
    levels, expected = padded[:, :5, :width], padded.copy()
    expected[:, :5, :width] = step(levels.copy(), np.random.default_rng(2))
    step._write(levels, levels, step._draw(np.random.default_rng(2)))
    np.testing.assert_array_equal(padded, expected)


@pytest.mark.parametrize("step", [T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.Grayscale()])
def test_any_strides_and_an_empty_clip_are_taken(kernels, step):
    clip = noise(2, 5, 40, 3).transpose(0, 3, 1, 2)[..., ::-1]
    clip.flags.writeable = False
    np.testing.assert_array_equal(step(clip, np.random.default_rng(0)), step(clip.copy(), np.random.default_rng(0)))
    assert step(clip[:0], np.random.default_rng(0)).shape == (0, step._channels_for(3), 5, 40)


@pytest.mark.parametrize("array", [frame(), frame() / 50 - 2])
def test_jitter_of_nothing_copies_and_does_not_clip(kernels, array):
    out = T.ColorJitter()(array, np.random.default_rng(0))
    assert np.array_equal(out, array) and not np.shares_memory(out, array)


def test_all_orders_are_drawn_alike_and_factors_fill_their_ranges():
    step, rng = T.ColorJitter(1.5, 0.25, (2, 3), 0.1), np.random.default_rng(0)
    drawn = [step._adjustments(step._draw(rng)) for _ in range(2400)]
    orders = Counter(tuple(kind for kind, _ in adjustments) for adjustments in drawn)
    assert len(orders) == 24 and min(orders.values()) > 65 and max(orders.values()) < 135
    factors = np.array([[factor for _, factor in sorted(adjustments)] for adjustments in drawn])
    np.testing.assert_allclose(factors.min(axis=0), [0, 0.75, 2, -0.1], atol=0.01)
    np.testing.assert_allclose(factors.max(axis=0), [2.5, 1.25, 3, 0.1], atol=0.01)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("out_channels", [1, 3])
def test_grayscale_gives_the_weighted_sum_in_each_channel(kernels, channels, out_channels):
    step, levels = T.Grayscale(out_channels), frame()[:channels]
    expected = grey(levels.astype(np.float64)).repeat(out_channels, axis=0)
    out = step(levels)
    assert out.dtype == np.uint8 and out.shape == expected.shape
    assert np.abs(out - expected).max() <= ROUNDING
    np.testing.assert_allclose(step(levels / 255), expected / 255, rtol=0, atol=1e-12)


def test_grayscale_leaves_greys_as_they_are(kernels):
    greys = np.tile(np.arange(256, dtype=np.uint8), (3, 1, 1))
    np.testing.assert_array_equal(T.Grayscale(3)(greys), greys)


def test_steps_are_plain_data():
    step = T.ColorJitter(0.5, [0.5, 1.5], None)
    assert pickle.loads(pickle.dumps(step)) == step == T.ColorJitter((0.5, 1.5), 0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.ColorJitter(brightness=-0.1), "brightness must be at least 0"),
        (lambda: T.ColorJitter(contrast=(-1, 1)), "each bound of contrast must be at least 0"),
        (lambda: T.ColorJitter(saturation=(2, 1)), "low <= high"),
        (lambda: T.ColorJitter(saturation=(1, 2, 3)), r"or \(low, high\)"),
        (lambda: T.ColorJitter(hue=0.6), "hue must be from 0 to 0.5"),
        (lambda: T.ColorJitter(hue=(-0.6, 0)), "from -0.5 to 0.5"),
        (lambda: T.ColorJitter("0.4"), "finite number"),
        (lambda: T.ColorJitter(float("nan")), "finite number"),
        (lambda: T.ColorJitter(0.4)(frame()), "draws at random"),
        (lambda: T.Grayscale(2), "must be 1 or 3"),
        (lambda: T.Grayscale(True), "must be an integer"),
        (lambda: T.Grayscale()(noise(4, 2, 2)), "1 or 3 channels, got 4"),
        (lambda: T.Grayscale()(noise(3, 2, 2).astype(int)), "takes uint8 or float"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
