"""torchvision's definitions, written out plainly, and pictures to try them on."""

import math

import numpy as np


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


def resized_size(height, width, size, max_size=None):
    short, long = (width, height) if width <= height else (height, width)
    new_short, new_long = size, int(size * long / short)
    if max_size is not None and new_long > max_size:
        new_short, new_long = int(max_size * new_short / new_long), max_size
    return (new_long, new_short) if width <= height else (new_short, new_long)


def resize(array, size):
    """Antialiased bicubic in float64, neither rounded nor clipped."""
    return _weights(array.shape[-2], size[0]) @ array @ _weights(array.shape[-1], size[1]).T


def _weights(length, count):
    scale = length / count
    weights = np.array(
        [[_cubic((j + 0.5 - (i + 0.5) * scale) / max(scale, 1)) for j in range(length)] for i in range(count)]
    )
    return weights / weights.sum(axis=1, keepdims=True)


def _cubic(x, a=-0.5):
    x = abs(x)
    if x < 1:
        return (a + 2) * x**3 - (a + 3) * x**2 + 1
    return a * x**3 - 5 * a * x**2 + 8 * a * x - 4 * a if x < 2 else 0.0


def random_box(height, width, scale, ratio, rng):
    """`RandomResizedCrop.get_params`: top, left, height and width."""
    for _ in range(10):
        area = height * width * rng.uniform(*scale)
        aspect = math.exp(rng.uniform(math.log(ratio[0]), math.log(ratio[1])))
        w, h = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < w <= width and 0 < h <= height:
            return rng.integers(height - h + 1), rng.integers(width - w + 1), h, w
    if width / height < ratio[0]:
        w, h = width, round(width / ratio[0])
    elif width / height > ratio[1]:
        w, h = round(height * ratio[1]), height
    else:
        w, h = width, height
    return (height - h) // 2, (width - w) // 2, h, w
