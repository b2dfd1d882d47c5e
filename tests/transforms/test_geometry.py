import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng

from avfeed import transforms as T
from tests.transforms import reference
from tests.transforms.reference import noise

STEPS = [T.Resize(9, 12), T.CenterCrop(9), T.RandomCrop((7, 9)), T.RandomResizedCrop(9), T.RandomHorizontalFlip(1)]


def coordinates(height, width):
    """Each pixel holds its row and its column."""
    return np.indices((height, width)).astype(np.uint8)


def test_the_reference_resizes_as_torch_does():
    torch = pytest.importorskip("torch")
    clip = noise(2, 3, 23, 31).astype(np.float64)
    expected = torch.nn.functional.interpolate(torch.from_numpy(clip), (40, 11), mode="bicubic", antialias=True)
    np.testing.assert_allclose(reference.resize(clip, (40, 11)), expected.numpy(), atol=1e-9)


@given(st.integers(50, 2000), st.integers(50, 2000), st.integers(50, 400), st.none() | st.integers(1, 400))
def test_one_number_is_the_shorter_side_and_resizing_again_changes_nothing(height, width, size, slack):
    max_size = slack and size + slack
    step = T.Resize(size, max_size)
    resized = step._size_for(height, width)
    assert resized == reference.resized_size(height, width, size, max_size)
    assert step._size_for(*resized) == resized


@pytest.mark.parametrize(("size", "shape"), [(10, (10, 13)), ([40], (40, 53)), ((30, 7), (30, 7))])
def test_resize_is_antialiased_bicubic(kernels, size, shape):
    clip = noise(2, 3, 23, 31)
    exact = reference.resize(clip, shape)
    assert np.abs(T.Resize(size)(clip) - exact.clip(0, 255)).max() < 0.501
    np.testing.assert_allclose(T.Resize(size)(clip.astype(np.float32)), exact, atol=1e-3)


@pytest.mark.parametrize(("height", "width", "top", "left"), [(4, 6, 0, 0), (5, 9, 0, 2), (9, 13, 2, 4), (10, 8, 3, 1)])
def test_center_crop_rounds_half_a_pixel_to_even(height, width, top, left):
    picture = coordinates(height, width)
    np.testing.assert_array_equal(T.CenterCrop((4, 6))(picture), picture[:, top : top + 4, left : left + 6])


def test_random_crop_takes_each_place_equally_often():
    picture, step, rng = coordinates(6, 9), T.RandomCrop((5, 7)), default_rng(0)
    places = Counter()
    for _ in range(3000):
        crop = step(picture, rng)
        top, left = crop[:, 0, 0].tolist()
        assert np.array_equal(crop, picture[:, top : top + 5, left : left + 7])
        places[top, left] += 1
    assert set(places) == {(top, left) for top in range(2) for left in range(3)}
    assert all(420 < count < 580 for count in places.values())


@pytest.mark.parametrize(
    ("height", "width", "scale", "ratio"),
    [(240, 320, (0.08, 1), (3 / 4, 4 / 3)), (300, 100, (0.3, 0.9), (0.5, 2)), (200, 200, (0.01, 0.1), (0.2, 5))],
)
def test_random_resized_crop_draws_boxes_as_torchvision_does(height, width, scale, ratio):
    step, rng, count = T.RandomResizedCrop(8, scale, ratio), default_rng(0), 4000
    ours = np.array([step._region(height, width, step._draw(rng))[:4] for _ in range(count)])
    theirs = np.array([reference.random_box(height, width, scale, ratio, rng) for _ in range(count)])
    for a, b in zip(ours.T, theirs.T, strict=True):
        # Kolmogorov-Smirnov: like samples of this size pass 0.044 once in 1,000 tries.
        gaps = np.bincount(a, minlength=400).cumsum() - np.bincount(b, minlength=400).cumsum()
        assert np.abs(gaps).max() / count < 0.044


@pytest.mark.parametrize(
    ("height", "width", "box"), [(20, 201, (0, 83, 20, 34)), (201, 20, (84, 0, 33, 20)), (50, 51, (0, 0, 50, 51))]
)
def test_random_resized_crop_takes_the_centre_when_no_box_fits(height, width, box):
    scale, ratio = (1, 1), (0.6, 1.7)
    step = T.RandomResizedCrop(8, scale, ratio)
    assert step._region(height, width, [0.9] * step._num_draws)[:4] == box


def test_random_resized_crop_resizes_its_box():
    clip, step = noise(2, 3, 40, 50), T.RandomResizedCrop((12, 17))
    for seed in range(5):
        top, left, height, width, _ = step._region(40, 50, step._draw(default_rng(seed)))
        exact = reference.resize(clip[..., top : top + height, left : left + width], (12, 17))
        assert np.abs(step(clip, default_rng(seed)) - exact.clip(0, 255)).max() < 0.501


@pytest.mark.parametrize(("p", "least", "most"), [(0, 0, 0), (0.2, 160, 240), (1, 1000, 1000)])
def test_a_flip_happens_with_its_probability(p, least, most):
    picture, rng = noise(3, 2, 5), default_rng(0)
    results = Counter(T.RandomHorizontalFlip(p)(picture, rng).tobytes() for _ in range(1000))
    assert set(results) <= {picture.tobytes(), picture[..., ::-1].tobytes()}
    assert least <= results[picture[..., ::-1].tobytes()] <= most


@pytest.mark.parametrize("step", STEPS, ids=repr)
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
def test_all_frames_are_treated_alike_and_keep_their_type(step, dtype):
    views = noise(2, 3, 3, 14, 20).astype(dtype)
    views.flags.writeable = False
    result = step(views, default_rng(1))
    assert result.dtype == dtype
    assert min(result.strides) > 0
    for index in np.ndindex(2, 3):
        np.testing.assert_array_equal(result[index], step(views[index], default_rng(1)))
    assert step(views[0, :0], default_rng(1)).shape == (0, *result.shape[2:])


@pytest.mark.parametrize("step", STEPS, ids=repr)
def test_a_step_is_a_frozen_value_that_pickles(step):
    copy = pickle.loads(pickle.dumps(step))
    assert copy == step == eval(repr(step), vars(T).copy())
    assert hash(copy) == hash(step)
    assert sum(other == step for other in STEPS) == 1
    with pytest.raises(AttributeError):
        step.size = 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.Resize(0), "size must be a positive integer"),
        (lambda: T.Resize(2.5), "size must be a positive integer"),
        (lambda: T.Resize(True), "size must be a positive integer"),
        (lambda: T.CenterCrop("224"), "size must be a positive integer"),
        (lambda: T.RandomCrop((1, 2, 3)), "size must be a positive integer"),
        (lambda: T.Resize((8, 8), max_size=20), "max_size needs size to be one number"),
        (lambda: T.Resize(8, max_size=8), "max_size must be at least 9"),
        (lambda: T.RandomResizedCrop(8, scale=0.5), r"scale must be \(low, high\)"),
        (lambda: T.RandomResizedCrop(8, scale=(0.9, 0.1)), r"scale must be \(low, high\)"),
        (lambda: T.RandomResizedCrop(8, scale=(8, 100)), "fraction of the image's area"),
        (lambda: T.RandomResizedCrop(8, scale=(0, 0)), "upper bound of scale"),
        (lambda: T.RandomResizedCrop(8, ratio=(0, 1)), "lower bound of ratio"),
        (lambda: T.RandomResizedCrop(8, ratio=(1, np.nan)), r"ratio must be \(low, high\)"),
        (lambda: T.RandomHorizontalFlip(1.5), "p must be a number from 0 to 1"),
        (lambda: T.RandomHorizontalFlip("0.5"), "p must be a number from 0 to 1"),
        (lambda: T.CenterCrop((9, 4))(noise(3, 8, 20)), "20x8 picture is smaller than the crop of 4x9"),
        (lambda: T.RandomCrop(4)(noise(3, 8, 8)), r"call it as step\(array, rng\)"),
        (lambda: T.RandomCrop(4)(noise(3, 8, 8), 0), r"call it as step\(array, rng\)"),
        (lambda: T.Resize(4)(noise(8, 8)), r"Resize takes uint8 or float \[..., C, H, W\]"),
        (lambda: T.Resize(4)(noise(3, 0, 8)), "Resize takes uint8 or float"),
        (lambda: T.Resize(4)(np.zeros((3, 8, 8), np.int64)), "got int64"),
    ],
)
def test_a_bad_argument_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
