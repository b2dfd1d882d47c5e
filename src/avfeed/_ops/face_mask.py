"""Masks that hide the mouth from a lip-sync model: float32 [1 or 3, H, W], with 1 for visible."""

import numpy as np
from numpy.typing import NDArray


def lower_half_mask(size: int) -> NDArray[np.float32]:
    """Hide the rows from the middle down."""
    mask = np.zeros((1, size, size), np.float32)
    mask[:, : size // 2] = 1
    return mask


def image_mask(image: NDArray[np.uint8], size: int) -> NDArray[np.float32]:
    """Resize an RGB image [3, H, W] as OpenCV's INTER_LANCZOS4 does. A grey one gives a mask of one channel."""
    if (image == image[0]).all():
        image = image[:1]
    resized = _lanczos(image.shape[1], size) @ image @ _lanczos(image.shape[2], size).T
    return np.asarray(np.rint(resized.clip(0, 255)) / 255, np.float32)


def _lanczos(length: int, count: int) -> NDArray[np.float64]:
    """The matrix [count, length] of an eight-tap filter that repeats the edges and does not antialias."""
    centres = ((np.arange(count) + 0.5) * length / count - 0.5)[:, None]
    taps = np.floor(centres).astype(np.int64) + np.arange(-3, 5)
    weights = np.sinc(taps - centres) * np.sinc((taps - centres) / 4)
    matrix = np.zeros((count, length))
    np.add.at(matrix, (np.arange(count)[:, None], taps.clip(0, length - 1)), weights / weights.sum(1, keepdims=True))
    return matrix
