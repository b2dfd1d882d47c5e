"""`Normalize`, and the input validation that all image transforms share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from avfeed._ops.normalize import Scaler, per_channel


def checked_images(step: object, array: NDArray[Any]) -> NDArray[Any]:
    """Validate the input of an image transform."""
    array = np.asarray(array)
    if array.ndim < 3 or 0 in array.shape[-3:] or not (array.dtype == np.uint8 or array.dtype.kind == "f"):
        raise ValueError(f"{type(step).__name__} takes uint8 or float [..., C, H, W], got {array.dtype} {array.shape}")
    return array


@dataclass(frozen=True, init=False)
class Normalize:
    """Convert to float32, and compute `(x - mean) / std` for each channel.

    `x` is on a scale from 0 to 1, so uint8 input is divided by 255 first.

    Args:
        mean: One number, or one per channel.
        std: One positive number, or one per channel.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __init__(self, mean: float | Sequence[float], std: float | Sequence[float]) -> None:
        means, stds = _numbers("mean", mean), _numbers("std", std)
        if min(stds) <= 0:
            raise ValueError(f"std must be positive, got {std!r}")
        if len(means) != len(stds) and 1 not in (len(means), len(stds)):
            raise ValueError(f"mean and std must be for the same channels, got {mean!r} and {std!r}")
        object.__setattr__(self, "mean", means)
        object.__setattr__(self, "std", stds)

    def __call__(self, array: NDArray[Any], rng: Generator | None = None) -> NDArray[np.float32]:
        """Normalize an image or a clip.

        Args:
            array: A uint8 or float array of shape `[..., C, H, W]`.
            rng: Not used.

        Returns:
            A new float32 array of the same shape.
        """
        array = checked_images(self, array)
        channels = array.shape[-3]
        if array.dtype == np.uint8:
            levels = array.reshape(-1, *array.shape[-3:])
            out = np.empty(levels.shape, np.float32)
            Scaler(self.mean, self.std, channels, np.float32).write(levels, out)
            return out.reshape(array.shape)
        out = array.astype(np.float32)
        out -= per_channel("mean", self.mean, channels).astype(np.float32)[:, None, None]
        out /= per_channel("std", self.std, channels).astype(np.float32)[:, None, None]
        return out


def _numbers(name: str, value: float | Sequence[float]) -> tuple[float, ...]:
    numbers = np.atleast_1d(value)
    if numbers.ndim != 1 or not numbers.size or numbers.dtype.kind not in "iuf" or not np.isfinite(numbers).all():
        raise ValueError(f"{name} must be a finite number, or one for each channel, got {value!r}")
    return tuple(map(float, numbers))
