"""Crops that the reader must know about: several views of one frame, and boxes that come with the item."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from avfeed.transforms._geometry import CenterCrop, Crop, Geometry, Region, Size, checked_size


@dataclass(frozen=True, init=False)
class ThreeCrop(Crop):
    """Take three crops, for multi-view evaluation: at the start, the center and the end of the side with more room.

    In an output, the crops become three views of each window. Called on an array, it stacks them on a new first axis.
    An output can have only one `ThreeCrop`, and it must come before `ColorJitter` and your own transforms.

    Args:
        size: Each crop's `(height, width)` in pixels, or one number for a square.
    """

    def _region(self, height: int, width: int, draws: Sequence[float]) -> Region:
        """`draws[0]` is the crop's number: 0, 1 or 2."""
        centre = CenterCrop(self.size)._region(height, width, ())
        down, across = height - self.size[0], width - self.size[1]
        if down > across:
            return centre._replace(top=(0, centre.top, down)[int(draws[0])])
        return centre._replace(left=(0, centre.left, across)[int(draws[0])])

    def _apply(self, array: NDArray[Any], rng: Generator | None) -> NDArray[Any]:
        return np.stack([self._take(array, [crop]) for crop in range(3)])


@dataclass(frozen=True, init=False)
class BoxCrop(Geometry):
    """Crop each frame to a bounding box that comes with the item, such as a face or a mouth, and resize it.

    A box is `(left, top, right, bottom)` in pixels. A box that crosses the edge of the frame is moved inside. `BoxCrop`
    must be the first transform of an output, and cannot be called on an array.

    Args:
        source: Where the boxes are: a catalog column, or a suffix such as `".npy"` for a file next to each video. The
            column can hold the numbers (as text in a CSV file), or the path of a `.npy` or `.safetensors` file. An
            item has one box for all frames, or an array of shape `[frames, 4]`.
        size: The output's `(height, width)` in pixels, or one number for a square.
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
        """Return the whole frame. The reader replaces it with each frame's box."""
        return Region(0, 0, height, width)

    def _apply(self, array: NDArray[Any], rng: Generator | None) -> NDArray[Any]:
        raise ValueError("BoxCrop reads an item's boxes, so it works only in an output; use video.frames(crop=) here")
