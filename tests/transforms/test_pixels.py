import pickle

import numpy as np
import pytest

from avfeed import transforms as T
from tests.transforms.reference import noise

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.mark.parametrize(("mean", "std"), [(MEAN, STD), (0.5, 0.5), (np.array(MEAN), 2)])
@pytest.mark.parametrize("shape", [(3, 5, 19), (0, 3, 5, 19), (2, 2, 3, 5, 19)])
def test_levels_and_floats_from_0_to_1_are_normalised_alike(kernels, mean, std, shape):
    levels = noise(*shape)[..., ::-1]
    exact = (levels / 255 - np.reshape(mean, (-1, 1, 1))) / np.reshape(std, (-1, 1, 1))
    for array in levels, levels / 255, levels / np.float32(255):
        array.flags.writeable = False
        result = T.Normalize(mean, std)(array)
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, exact, rtol=0, atol=1e-6)


def test_normalize_is_a_value_that_pickles():
    step = T.Normalize(list(MEAN), np.array(STD))
    assert {step, pickle.loads(pickle.dumps(step))} == {T.Normalize(MEAN, STD)}


@pytest.mark.parametrize(
    ("mean", "std", "message"),
    [
        (0.5, 0, "std must be positive"),
        (np.nan, 1, "mean must be a finite number"),
        ("0.5", 1, "mean must be a finite number"),
        (None, 1, "mean must be a finite number"),
        (0.5, [], "std must be a finite number"),
        (0.5, [[1, 1]], "std must be a finite number"),
        (MEAN, (1, 1), "for the same channels"),
    ],
)
def test_a_bad_mean_or_std_is_refused(mean, std, message):
    with pytest.raises(ValueError, match=message):
        T.Normalize(mean, std)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_picture_with_its_channels_last_is_refused(dtype):
    with pytest.raises(ValueError, match="mean has 3 values, but the image has 8 channels"):
        T.Normalize(MEAN, STD)(np.zeros((8, 8, 3), dtype))
