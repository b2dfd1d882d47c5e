import numpy as np


def assert_close(actual, expected, tolerance, name=""):
    """The same shape and type, and values within an absolute tolerance. NumPy 1's `assert_allclose` has no `strict`."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=name)
