"""Crops that need more than a picture: several views of it, or boxes that come with the item."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from avfeed.transforms._geometry import CenterCrop, Crop, Geometry, Region, Size, checked_size


@dataclass(frozen=True, init=False)
class ThreeCrop(Crop):
    """Three crops of `size` along the side that has more room: at its start, its centre and its end.

    In an output they are three views of each window. Called on an array, it gives them on a new first axis.
    """

    def _region(self, height: int, width: int, draws: Sequence[float]) -> Region:
        """The one draw is the crop's number."""
        centre = CenterCrop(self.size)._region(height, width, ())
        down, across = height - self.size[0], width - self.size[1]
        if down > across:
            return centre._replace(top=(0, centre.top, down)[int(draws[0])])
        return centre._replace(left=(0, centre.left, across)[int(draws[0])])

    def _apply(self, array: NDArray[Any], rng: Generator | None) -> NDArray[Any]:
        return np.stack([self._take(array, [crop]) for crop in range(3)])


@dataclass(frozen=True, init=False)
class BoxCrop(Geometry):
    """The item's own `(left, top, right, bottom)` boxes, in pixels, each resized to `size`.

    `source` is a column, or a suffix such as ".npy". It holds one box for each frame, [frames, 4], or one for all.
    A box that crosses the picture's edge is moved inside. This must be an output's first step.
    """

    source: str
    size: Size

    def __init__(self, source: str, size: int | Sequence[int]) -> None:
        if not isinstance(source, str) or source in ("", ".", "path"):
            raise ValueError(f"source must be a column of boxes or a suffix such as '.npy', got {source!r}")
        object.__setattr__(self, "source", source)
        object.__setattr__(self, "size", checked_size(size))

    def _size_for(self, height: int, width: int) -> Size:
        return self.size

    def _region(self, height: int, width: int, draws: Sequence[float]) -> Region:
        """The whole, for which the reader then puts in each frame's box."""
        return Region(0, 0, height, width)

    def _apply(self, array: NDArray[Any], rng: Generator | None) -> NDArray[Any]:
        raise ValueError("BoxCrop reads an item's boxes, so it works only in an output; use video.frames(crop=) here")
