"""Transforms whose output size depends on the input's aspect ratio."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from avfeed._base.arguments import check_count, height_and_width
from avfeed.transforms._geometry import CenterCrop, Region, Resize, Scaling, Size
from avfeed.transforms._pixels import checked_images


@dataclass(frozen=True, init=False)
class Buckets(Scaling):
    """Resize and center-crop each item to the listed shape with the nearest aspect ratio (aspect-ratio bucketing).

    The frame is resized until it covers the shape, and the excess is cropped. The loader then batches items of the same
    shape together.

    Args:
        shapes: The allowed `(height, width)` pairs, in pixels. If several have the nearest aspect ratio, the largest
            that needs no upscaling is used. If all of those need upscaling, the smallest is used.

    Examples:
        >>> import numpy as np
        >>> buckets = avfeed.transforms.Buckets([(96, 160), (128, 128), (160, 96)])
        >>> buckets(np.zeros((3, 360, 640), np.uint8)).shape
        (3, 96, 160)
    """

    shapes: tuple[Size, ...]

    _gives_buckets = True

    def __init__(self, shapes: Sequence[Sequence[int]]) -> None:
        shapes = shapes.tolist() if isinstance(shapes, np.ndarray) else shapes
        if not isinstance(shapes, Sequence) or not shapes or not all(isinstance(each, Sequence) for each in shapes):
            raise ValueError(f"shapes must be a list of (height, width), got {shapes!r}")
        object.__setattr__(self, "shapes", tuple(map(height_and_width, shapes)))

    @property
    def _pack_settings(self) -> dict[str, Any]:
        return {"size": {"buckets": [list(shape) for shape in self.shapes]}}

    def _size_for(self, height: int, width: int) -> Size:
        def distance(shape: Size) -> float:
            return round(abs(math.log(shape[0] * width / (shape[1] * height))), 9)

        nearest = min(self.shapes, key=distance)
        alike = sorted(shape for shape in self.shapes if shape[0] * nearest[1] == shape[1] * nearest[0])
        return max((shape for shape in alike if shape[0] <= height and shape[1] <= width), default=alike[0])

    def _scaled_size(self, height: int, width: int) -> Size:
        rows, columns = self._size_for(height, width)
        scale = max(rows / height, columns / width)
        return round(height * scale), round(width * scale)

    def _region(self, height: int, width: int, draws: Sequence[float]) -> Region:
        rows, columns = self._scaled_size(height, width)
        crop = CenterCrop(self._size_for(height, width))._region(rows, columns, draws)
        down, across = height / rows, width / columns
        return Region(crop.top * down, crop.left * across, crop.height * down, crop.width * across)

    def _apply(self, array: NDArray[Any], rng: Generator | None) -> NDArray[Any]:
        source = checked_images(self, array).shape[-2:]
        return CenterCrop(self._size_for(*source))(Resize(self._scaled_size(*source))(array))


@dataclass(frozen=True)
class FitPixels(Scaling):
    """Resize each frame to fit a pixel budget, keeping its aspect ratio, as video LLMs do.

    A frame that already fits only has its sides rounded to `multiple`. The loader batches items of the same size
    together.

    Args:
        budget: The maximum number of pixels per frame. It must be at least `multiple ** 2`.
        multiple: Make the height and the width multiples of this, such as the model's patch size.

    Examples:
        >>> import numpy as np
        >>> avfeed.transforms.FitPixels(100_352, multiple=28)(np.zeros((3, 720, 1280), np.uint8)).shape
        (3, 224, 420)
    """

    budget: int
    multiple: int = 1

    _gives_buckets = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "multiple", check_count("multiple", self.multiple))
        object.__setattr__(self, "budget", check_count("budget", self.budget, least=self.multiple**2))

    @property
    def _pack_settings(self) -> dict[str, Any]:
        return {"size": {"pixels": self.budget, "multiple": self.multiple}}

    def _size_for(self, height: int, width: int) -> Size:
        step, patches = self.multiple, self.budget // self.multiple**2
        rows, columns = max(round(height / step), 1), max(round(width / step), 1)
        if rows * columns > patches:
            rows = math.isqrt(self.budget * height // width) // step
            columns = math.isqrt(self.budget * width // height) // step
            # In a very narrow image the shorter side is held at one step, which leaves less for the longer.
            rows, columns = min(max(rows, 1), patches), min(max(columns, 1), patches)
        return rows * step, columns * step
