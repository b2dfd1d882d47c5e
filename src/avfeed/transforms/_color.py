"""Steps that change colours, with torchvision's definitions. Draws use nothing but `Generator.random`."""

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
    """A step that changes the colours of each frame by itself, with the same draws for all frames.

    Users only call it. Its other members are for `Chain`, and may change in any release.
    """

    _num_draws = 0

    def _channels_for(self, channels: int) -> int:
        """The number of channels of the result."""
        if channels not in (1, 3):
            raise ValueError(f"{type(self).__name__} takes images of 1 or 3 channels, got {channels}")
        return channels

    def _draw(self, rng: Generator | None) -> list[float]:
        """The numbers that `_write` takes."""
        return uniform_draws(self, rng, self._num_draws)

    @abstractmethod
    def _write(self, levels: Levels, out: Levels, draws: Sequence[float]) -> None:
        """Write uint8 [C, H, W] or [T, C, H, W] into `out`, which may be `levels`. Both have contiguous rows."""

    @abstractmethod
    def _on_floats(self, values: Floats, draws: Sequence[float]) -> Floats:
        """The result for [..., C, H, W], or something that broadcasts to it."""

    def __call__(self, array: NDArray[Any], rng: Generator | None = None) -> NDArray[Any]:
        """Apply the step to `[..., C, H, W]`, uint8 or float from 0 to 1. The result is a new array of that type."""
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
    """`0.2989 R + 0.587 G + 0.114 B`, in one channel or repeated in three."""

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
    """Change brightness, contrast, saturation and hue by random factors, in a random order.

    Each is a `(low, high)` for its factor, or a number `x`. That stands for `(max(1 - x, 0), 1 + x)`; for hue, which is
    in turns of the colour wheel and at most 0.5, it stands for `(-x, x)`. Contrast is about each frame's mean grey.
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
