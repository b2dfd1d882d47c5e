"""The read requests for some rows of a batch, and the arrays that receive their samples."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._base.buffers import empty_array
from avfeed._ops.rows import Allocate, empty_rows

UNLIMITED = 1 << 62
NORMAL_SPEED = Fraction(1)

Ranges = tuple[NDArray[np.int64], NDArray[np.int64]]  # for each row: the samples to skip, and the most to read


class Crop(NamedTuple):
    """A crop of at most `max_samples`. `key` chooses its random start among the samples after the first `skip`."""

    max_samples: int = UNLIMITED
    key: int = 0
    skip: int = 0


class Reads(NamedTuple):
    """The rows of a table to read. Without `ranges`, each row is cropped at a random start that its key chooses."""

    rows: NDArray[np.int64]
    keys: list[int]
    ranges: Ranges | None = None
    speeds: Sequence[Fraction] | None = None  # Each is played so much faster, and its range's length counts the result.

    @classmethod
    def of_ranges(cls, rows: NDArray[np.int64], ranges: Ranges, speeds: Sequence[Fraction] | None = None) -> "Reads":
        return cls(rows, [0] * len(rows), ranges, speeds)

    def crop(self, position: int, max_samples: int) -> Crop:
        if self.ranges is None:
            return Crop(max_samples, self.keys[position])
        return Crop(min(max_samples, self.ranges[1].item(position)), 0, self.ranges[0].item(position))

    def speed(self, position: int) -> Fraction:
        return NORMAL_SPEED if self.speeds is None else self.speeds[position]

    def part(self, start: int, stop: int) -> "Reads":
        at = slice(start, stop)
        ranges = self.ranges and (self.ranges[0][at], self.ranges[1][at])
        return Reads(self.rows[at], self.keys[at], ranges, self.speeds and self.speeds[at])


class WaveArrays(NamedTuple):
    """The destination arrays of one output, for some rows of a batch."""

    audio: NDArray[np.float32] | list[NDArray[np.float32]]  # a list if the batch is ragged
    lengths: NDArray[np.int64]
    padding_mask: NDArray[np.bool_] | None = None
    time_mask: NDArray[np.bool_] | None = None
    pcm: NDArray[np.int16] | None = None
    scaling: NDArray[np.float32] | None = None

    @classmethod
    def separate(cls, shapes: Sequence[tuple[int, ...]], allocate: Allocate = empty_array) -> "WaveArrays":
        """Allocate standalone rows of these shapes, outside any batch."""
        return cls(empty_rows(allocate, shapes, np.float32), np.empty(len(shapes), np.int64))

    @property
    def width(self) -> int:
        """The capacity of the longest row, in samples."""
        arrays = self.audio if isinstance(self.audio, list) else [self.audio]
        return int(max(array.shape[-1] for array in arrays))

    def samples(self, row: int) -> NDArray[Any]:
        """A row's samples without its padding, from whichever array holds them."""
        if self.pcm is not None and self.scaling is not None and self.scaling[row, 1]:
            return self.pcm[row, : self.lengths[row]]
        samples: NDArray[Any] = self.audio[row][..., : self.lengths[row]]
        return samples
