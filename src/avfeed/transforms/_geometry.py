"""Transforms that crop, resize and flip, defined as in torchvision.

Each transform only computes which region of the image it takes. The same code therefore serves a direct call on an
array and `Chain`, which fuses several regions into one before anything is decoded. Random numbers come only from
`Generator.random`, whose values do not change between NumPy versions.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from avfeed._base.arguments import check_count, check_positive, height_and_width
from avfeed._ops.resize import resize_bicubic, resize_floats
from avfeed.transforms._pixels import checked_images

Size = tuple[int, int]  # height, width

_ATTEMPTS = 10  # of RandomResizedCrop to draw a box that fits


class TooSmall(ValueError):
    """An image is smaller than a crop."""


class Region(NamedTuple):
    """The pixels that a transform takes. They are resized to its output size, and then flipped if `flip` is set."""

    top: float
    left: float
    height: float
    width: float
    flip: bool = False


class Geometry(ABC):
    """A transform that takes the same region from every frame. `Chain` uses its underscored members."""

    _num_draws = 0
    _gives_buckets = False  # whether the sizes that it gives are meant to differ between batches

    @abstractmethod
    def _size_for(self, height: int, width: int) -> Size:
        """Return the output size, which never depends on random numbers. Raises `TooSmall`."""

    @abstractmethod
    def _region(self, height: int, width: int, draws: Sequence[float]) -> Region:
        """Return the region of an image that `_size_for` accepts, given `_num_draws` numbers in [0, 1)."""

    def _draw(self, rng: Generator | None) -> list[float]:
        """Draw the random numbers for `_region`."""
        return uniform_draws(self, rng, self._num_draws)

    def __call__(self, array: NDArray[Any], rng: Generator | None = None) -> NDArray[Any]:
        """Apply the transform to an image or a clip.

        Args:
            array: A uint8 or float array of shape `[..., C, H, W]`.
            rng: The source of random numbers. Only random transforms need one.

        Returns:
            An array of the same dtype, which may be a view of the input.
        """
        return self._apply(array, rng)

    def _apply(self, array: NDArray[Any], rng: Generator | None) -> NDArray[Any]:
        return self._take(array, self._draw(rng))

    def _take(self, array: NDArray[Any], draws: Sequence[float]) -> NDArray[Any]:
        """Cut out a region of whole pixels, and resize it."""
        array = checked_images(self, array)
        size = self._size_for(*array.shape[-2:])
        region = self._region(array.shape[-2], array.shape[-1], draws)
        top, left, height, width = map(int, region[:4])
        array = array[..., top : top + height, left : left + width]
        if array.shape[-2:] != size:
            array = _resize(array, size)
        # A copy, because torch refuses negative strides.
        return array[..., ::-1].copy() if region.flip else array


class Scaling(Geometry):
    """A transform that resizes the whole image and is not random, so a pack can store its result."""

    @property
    @abstractmethod
    def _pack_settings(self) -> dict[str, Any]:
        """The JSON values that a pack records for this transform."""

    def _scaled_size(self, height: int, width: int) -> Size:
        """Return the size of the whole image after scaling, before any crop."""
        return self._size_for(height, width)

    def _region(self, height: int, width: int, draws: Sequence[float]) -> Region:
        return Region(0, 0, height, width)


@dataclass(frozen=True, init=False)
class Resize(Scaling):
    """Resize with antialiased bicubic interpolation.

    Args:
        size: The output's `(height, width)` in pixels. A single number sets the shorter side, and keeps the aspect
            ratio.
        max_size: An upper limit on the longer side, when `size` is a single number. If the limit applies, the shorter
            side shrinks to keep the aspect ratio. It must be greater than `size`.

    Examples:
        >>> import numpy as np
        >>> avfeed.transforms.Resize(120)(np.zeros((8, 3, 240, 320), np.uint8)).shape
        (8, 3, 120, 160)
    """

    size: int | Size
    max_size: int | None

    def __init__(self, size: int | Sequence[int], max_size: int | None = None) -> None:
        sides = checked_size(size)
        is_shorter_side = not isinstance(size, Sequence) or len(size) == 1
        if max_size is not None:
            if not is_shorter_side:
                raise ValueError(f"max_size needs size to be one number, the shorter side, got {size!r}")
            max_size = check_count("max_size", max_size, least=sides[0] + 1)
        object.__setattr__(self, "size", sides[0] if is_shorter_side else sides)
        object.__setattr__(self, "max_size", max_size)

    @property
    def _pack_settings(self) -> dict[str, Any]:
        return {"size": list(self.size) if isinstance(self.size, tuple) else self.size, "max_size": self.max_size}

    def _size_for(self, height: int, width: int) -> Size:
        if isinstance(self.size, tuple):
            return self.size
        shorter, longer = self.size, self.size * max(height, width) // min(height, width)
        if self.max_size is not None and longer > self.max_size:
            shorter, longer = max(self.max_size * shorter // longer, 1), self.max_size
        return (longer, shorter) if width <= height else (shorter, longer)


@dataclass(frozen=True, init=False)
class Crop(Geometry):
    """A crop of a fixed size, with no resizing."""

    size: Size

    def __init__(self, size: int | Sequence[int]) -> None:
        object.__setattr__(self, "size", checked_size(size))

    def _size_for(self, height: int, width: int) -> Size:
        crop_height, crop_width = self.size
        if height < crop_height or width < crop_width:
            raise TooSmall(f"its {width}x{height} picture is smaller than the crop of {crop_width}x{crop_height}")
        return self.size


@dataclass(frozen=True, init=False)
class CenterCrop(Crop):
    """Crop the center of each frame. A frame that is smaller than the crop is an error, and is not padded.

    Args:
        size: The output's `(height, width)` in pixels, or one number for a square.
    """

    def _region(self, height: int, width: int, draws: Sequence[float]) -> Region:
        return Region(round((height - self.size[0]) / 2), round((width - self.size[1]) / 2), *self.size)


@dataclass(frozen=True, init=False)
class RandomCrop(Crop):
    """Crop at a random position, which is the same for all frames of a clip.

    A frame that is smaller than the crop is an error, and is not padded.

    Args:
        size: The output's `(height, width)` in pixels, or one number for a square.
    """

    _num_draws = 2

    def _region(self, height: int, width: int, draws: Sequence[float]) -> Region:
        return _placed(height, width, self.size, draws)


@dataclass(frozen=True, init=False)
class RandomResizedCrop(Geometry):
    """Crop a random box, which is the same for all frames of a clip, and resize it.

    If ten random boxes in a row do not fit, the largest central box with an aspect ratio within `ratio` is used.

    Args:
        size: The output's `(height, width)` in pixels, or one number for a square.
        scale: The `(low, high)` range of the box's area, as a fraction of the frame's area. It is sampled uniformly.
        ratio: The `(low, high)` range of the box's width divided by its height. It is sampled log-uniformly.

    Examples:
        >>> import numpy as np
        >>> clip = np.zeros((8, 3, 240, 320), np.uint8)
        >>> avfeed.transforms.RandomResizedCrop(112)(clip, np.random.default_rng(0)).shape
        (8, 3, 112, 112)
    """

    size: Size
    scale: tuple[float, float]
    ratio: tuple[float, float]

    _num_draws = 2 + 2 * _ATTEMPTS

    def __init__(
        self, size: int | Sequence[int], scale: Sequence[float] = (0.08, 1.0), ratio: Sequence[float] = (3 / 4, 4 / 3)
    ) -> None:
        object.__setattr__(self, "size", checked_size(size))
        object.__setattr__(self, "scale", _bounds("scale", scale))
        object.__setattr__(self, "ratio", _bounds("ratio", ratio))
        if self.scale[0] > 1:
            raise ValueError(f"scale is a fraction of the image's area, so it must start at 1 or below, got {scale!r}")
        check_positive("the upper bound of scale", self.scale[1])
        check_positive("the lower bound of ratio", self.ratio[0])

    def _size_for(self, height: int, width: int) -> Size:
        return self.size

    def _region(self, height: int, width: int, draws: Sequence[float]) -> Region:
        (min_scale, max_scale), (min_ratio, max_ratio) = self.scale, self.ratio
        for for_area, for_aspect in zip(draws[2::2], draws[3::2], strict=True):
            area = height * width * (min_scale + for_area * (max_scale - min_scale))
            aspect = min_ratio * (max_ratio / min_ratio) ** for_aspect
            box_height, box_width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < box_height <= height and 0 < box_width <= width:
                return _placed(height, width, (box_height, box_width), draws)
        box_height = min(max(round(width / min_ratio), 1), height)
        box_width = min(max(round(height * max_ratio), 1), width)
        return Region((height - box_height) // 2, (width - box_width) // 2, box_height, box_width)


@dataclass(frozen=True)
class RandomHorizontalFlip(Geometry):
    """Randomly flip a clip or an image from left to right. Either all frames of a clip are flipped, or none.

    Args:
        p: The probability of a flip, from 0 to 1.
    """

    p: float = 0.5

    _num_draws = 1

    def __post_init__(self) -> None:
        if not _is_number(self.p) or not 0 <= self.p <= 1:
            raise ValueError(f"p must be a number from 0 to 1, got {self.p!r}")
        object.__setattr__(self, "p", float(self.p))

    def _size_for(self, height: int, width: int) -> Size:
        return height, width

    def _region(self, height: int, width: int, draws: Sequence[float]) -> Region:
        return Region(0, 0, height, width, flip=draws[0] < self.p)


def uniform_draws(step: object, rng: Generator | None, count: int) -> list[float]:
    """Draw `count` numbers in [0, 1). `rng` may be None if `count` is 0."""
    draws: list[float] = check_rng(step, rng).random(count).tolist() if count else []
    return draws


def check_rng(step: object, rng: Generator | None) -> Generator:
    """Raise unless `rng` is a NumPy generator, because there is no global one to fall back on."""
    if not isinstance(rng, Generator):
        name = type(step).__name__
        raise ValueError(f"{name} draws at random, so call it as step(array, rng) with a NumPy Generator, got {rng!r}")
    return rng


def _placed(height: int, width: int, box: Size, draws: Sequence[float]) -> Region:
    """Map the first two draws to a place where the box fits."""
    return Region(int(draws[0] * (height - box[0] + 1)), int(draws[1] * (width - box[1] + 1)), *box)


def _resize(array: NDArray[Any], size: Size) -> NDArray[Any]:
    shape = (*array.shape[:-2], *size)
    if not array.size:
        return np.empty(shape, array.dtype)
    planes = array.reshape(-1, *array.shape[-2:])
    resized = resize_bicubic(planes, size) if array.dtype == np.uint8 else resize_floats(planes, size)
    return resized.reshape(shape)


def checked_size(size: int | Sequence[int]) -> Size:
    """As in torchvision, a sequence of one number stands for that number."""
    return height_and_width(size[0] if isinstance(size, Sequence) and len(size) == 1 else size)


def _bounds(name: str, bounds: Sequence[float]) -> tuple[float, float]:
    is_pair = isinstance(bounds, Sequence) and len(bounds) == 2 and all(map(_is_number, bounds))
    if not is_pair or not 0 <= bounds[0] <= bounds[1] < math.inf:
        raise ValueError(f"{name} must be (low, high) with 0 <= low <= high, got {bounds!r}")
    return float(bounds[0]), float(bounds[1])


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
