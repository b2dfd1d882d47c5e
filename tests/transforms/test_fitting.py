"""`Buckets`, `FitPixels` and `ThreeCrop`, called on arrays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avfeed import transforms as T
from avfeed.transforms._chain import Chain
from tests.transforms.reference import noise, resize

SIDES = st.integers(1, 5000)
SHAPES = [(480, 832), (832, 480), (624, 624), (240, 416)]


@pytest.mark.parametrize(
    ("source", "shape"),
    [((1080, 1920), (480, 832)), ((360, 640), (240, 416)), ((90, 160), (240, 416)), ((500, 600), (624, 624))],
)
def test_buckets_take_the_nearest_aspect_and_enlarge_only_if_they_must(source, shape):
    assert T.Buckets(SHAPES)._size_for(*source) == shape


def test_buckets_cover_and_crop_at_the_centre():
    picture = noise(3, 40, 100).astype(np.float32)
    np.testing.assert_allclose(
        T.Buckets([(20, 30), (30, 20)])(picture), resize(picture, (20, 50))[..., 10:40], atol=1e-3
    )


@pytest.mark.parametrize(
    ("source", "size"),
    [((720, 1280), (224, 420)), ((256, 340), (252, 336)), ((10, 10), (28, 28)), ((28, 9000), (28, 3584))],
)
def test_fit_pixels_shrinks_to_the_budget_or_only_rounds(source, size):
    assert T.FitPixels(100_352, multiple=28)._size_for(*source) == size


@settings(derandomize=True, deadline=None)
@given(SIDES, SIDES, st.integers(1, 32), st.integers(1024, 500_000))
def test_fit_pixels_never_passes_its_budget(height, width, multiple, budget):
    rows, columns = T.FitPixels(budget, multiple)._size_for(height, width)
    assert 0 < rows * columns <= budget and rows % multiple == columns % multiple == 0


@settings(derandomize=True, deadline=None)
@given(SIDES, SIDES, st.sampled_from([T.Buckets(SHAPES), T.FitPixels(100_352, 28)]))
def test_a_packs_smaller_picture_gives_the_same_size_and_box(height, width, step):
    chain = Chain([step], pixels=True)
    source, packed = chain.view(height, width, 0), chain.view(*chain.stored_size(height, width), 0)
    assert packed.size == source.size and packed.box == pytest.approx(source.box)


def test_three_crop_goes_along_the_side_with_more_room():
    picture = noise(2, 3, 10, 21)
    expected = np.stack([picture[..., 1:9, left : left + 8] for left in (0, 6, 13)])
    np.testing.assert_array_equal(T.ThreeCrop(8)(picture), expected)
    np.testing.assert_array_equal(T.ThreeCrop(8)(picture.swapaxes(2, 3)), expected.swapaxes(3, 4))


@pytest.mark.parametrize(
    "make",
    [lambda: T.Buckets([]), lambda: T.Buckets((480, 832)), lambda: T.Buckets([(0, 8)]), lambda: T.FitPixels(100, 28)],
)
def test_bad_sizes_are_refused(make):
    with pytest.raises(ValueError, match="must be"):
        make()
