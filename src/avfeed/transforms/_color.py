"""Color transforms, defined as in torchvision. Random numbers come only from `Generator.random`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from avfeed._base.arguments import check_count, check_number
from avfeed._ops.color import Adjustments, Floats, grey_floats, grey_levels, jitter_floats, jitter_levels
from avfeed._ops.pixels import Levels
from avfeed.transforms._geometry import uniform_draws
from avfeed.transforms._pixels import checked_images

Range = tuple[float, float]  # low, high

_UNCHANGED = 1.0, 1.0, 1.0, 0.0  # the factors of brightness, contrast, saturation and hue that do nothing


class Color(ABC):
    """A transform of each frame's colors, with the same random numbers for all frames of a clip."""

    _num_draws = 0

    def _channels_for(self, channels: int) -> int:
        """Return the number of output channels."""
        if channels not in (1, 3):
            raise ValueError(f"{type(self).__name__} takes images of 1 or 3 channels, got {channels}")
        return channels

    def _draw(self, rng: Generator | None) -> list[float]:
        """Draw the random numbers for `_write`."""
        return uniform_draws(self, rng, self._num_draws)

    @abstractmethod
    def _write(self, levels: Levels, out: Levels, draws: Sequence[float]) -> None:
        """Write uint8 [C, H, W] or [T, C, H, W] into `out`, which may be `levels`. Both have contiguous rows."""

    @abstractmethod
    def _on_floats(self, values: Floats, draws: Sequence[float]) -> Floats:
        """The result for [..., C, H, W], or something that broadcasts to it."""

    def __call__(self, array: NDArray[Any], rng: Generator | None = None) -> NDArray[Any]:
        """Apply the transform to an image or a clip.

        Args:
            array: A uint8 or float array of shape `[..., C, H, W]`. It has 1 or 3 channels, and floats range from 0 to
                1.
            rng: The source of random numbers. Only random transforms need one.

        Returns:
            A new array of the same dtype.
        """
        array = checked_images(self, array)
        channels, height, width = array.shape[-3:]
        out = np.empty((*array.shape[:-3], self._channels_for(channels), height, width), array.dtype)
        draws = self._draw(rng)
        if array.dtype == np.uint8:
            levels = array.reshape(-1, channels, height, width)
            self._write(levels if levels.strides[-1] == 1 else levels.copy(), out.reshape(-1, *out.shape[-3:]), draws)
        else:
            out[...] = self._on_floats(array.astype(np.promote_types(array.dtype, np.float32), copy=False), draws)
        return out


@dataclass(frozen=True)
class Grayscale(Color):
    """Convert RGB to grayscale, as `0.2989 R + 0.587 G + 0.114 B`.

    Args:
        num_output_channels: 1, or 3 to repeat the gray channel three times.
    """

    num_output_channels: int = 1

    def __post_init__(self) -> None:
        count = check_count("num_output_channels", self.num_output_channels, least=None)
        if count not in (1, 3):
            raise ValueError(f"num_output_channels must be 1 or 3, got {count}")
        object.__setattr__(self, "num_output_channels", count)

    def _channels_for(self, channels: int) -> int:
        super()._channels_for(channels)
        return self.num_output_channels

    def _write(self, levels: Levels, out: Levels, draws: Sequence[float]) -> None:
        grey_levels(levels, out)

    def _on_floats(self, values: Floats, draws: Sequence[float]) -> Floats:
        return grey_floats(values)


@dataclass(frozen=True, init=False)
class ColorJitter(Color):
    """Randomly change brightness, contrast, saturation and hue, in a random order.

    All frames of a clip get the same factors. A value of 0 or None turns an adjustment off.

    Args:
        brightness: The `(low, high)` range of the brightness factor. A number `x` means `(max(1 - x, 0), 1 + x)`.
        contrast: The range of the contrast factor, in the same form. Contrast is scaled around each frame's mean gray
            value.
        saturation: The range of the saturation factor, in the same form.
        hue: The `(low, high)` range of the hue shift, in turns of the color wheel, from -0.5 to 0.5. A number `x` means
            `(-x, x)`.
    """

    brightness: Range
    contrast: Range
    saturation: Range
    hue: Range

    _num_draws = 8  # a factor for each adjustment, then a number for each, by which they are sorted

    def __init__(
        self,
        brightness: float | Sequence[float] | None = 0,
        contrast: float | Sequence[float] | None = 0,
        saturation: float | Sequence[float] | None = 0,
        hue: float | Sequence[float] | None = 0,
    ) -> None:
        for name, value in ("brightness", brightness), ("contrast", contrast), ("saturation", saturation):
            object.__setattr__(self, name, _range(name, value, centre=1, least=0, most=math.inf))
        object.__setattr__(self, "hue", _range("hue", hue, centre=0, least=-0.5, most=0.5))

    def _write(self, levels: Levels, out: Levels, draws: Sequence[float]) -> None:
        jitter_levels(levels, out, self._adjustments(draws))

    def _on_floats(self, values: Floats, draws: Sequence[float]) -> Floats:
        return jitter_floats(values, self._adjustments(draws))

    def _adjustments(self, draws: Sequence[float]) -> Adjustments:
        ranges = self.brightness, self.contrast, self.saturation, self.hue
        adjustments = []
        for kind in sorted(range(4), key=draws[4:].__getitem__):
            low, high = ranges[kind]
            if not low == high == _UNCHANGED[kind]:
                adjustments.append((kind, low + draws[kind] * (high - low)))
        return adjustments


def _range(name: str, value: float | Sequence[float] | None, centre: float, least: float, most: float) -> Range:
    if not isinstance(value, Sequence) or isinstance(value, str):
        reach = check_number(name, 0 if value is None else value, 0, most)
        return float(max(centre - reach, least)), centre + reach
    bounds = [check_number(f"each bound of {name}", bound, least, most) for bound in value]
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError(f"{name} must be a number, or (low, high) with low <= high, got {value!r}")
    return bounds[0], bounds[1]
