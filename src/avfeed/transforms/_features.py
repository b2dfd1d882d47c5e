"""The base class of the transforms that turn a waveform into `[frames, bins]` features."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from avfeed._base.buffers import empty_array
from avfeed._ops.resample import Count
from avfeed._ops.rows import empty_rows
from avfeed._ops.spectrogram import SpectrogramSpec, write_spectrograms
from avfeed.transforms._audio import Floats, RatedStep, planes

MAX_FFT_SIZE = 1 << 16


@dataclass(frozen=True, kw_only=True)
class FeatureStep(RatedStep):
    """A feature transform. A waveform with several channels becomes `[C, frames, bins]`."""

    _in_place: ClassVar[bool] = False

    @abstractmethod
    def _make_spec(self) -> SpectrogramSpec:
        """Define the spectrogram at `_rate`. Raises if an option is invalid at that rate."""

    @abstractmethod
    def _num_frames(self, num_samples: Count) -> Count:
        """Return the number of frames for `num_samples`, excluding padding."""

    @property
    @abstractmethod
    def _padding(self) -> float:
        """The value that pads the shorter rows of a batch."""

    @property
    def _fixed_frames(self) -> int | None:
        """The number of frames of every result, if the step pads them itself."""
        return None

    @cached_property
    def _spec(self) -> SpectrogramSpec:
        return self._make_spec()

    @property
    def _draws(self) -> bool:
        return False

    def _at_rate(self, sample_rate: int) -> Self:
        bound = super()._at_rate(sample_rate)
        vars(bound)["_spec"] = bound._make_spec()
        return bound

    def _sizes(self, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the `sizes` argument of `write_spectrograms`."""
        return np.stack([lengths, self._num_frames(lengths)], axis=1)

    def _apply(self, arrays: list[Floats], keys: list[int]) -> list[Floats]:
        counts = self._num_frames(np.array([array.shape[-1] for array in arrays], np.int64)).tolist()
        bins = self._spec.num_bins
        shapes = [(*array.shape[:-1], self._fixed_frames or n, bins) for array, n in zip(arrays, counts, strict=True)]
        results = empty_rows(empty_array, shapes, np.float32)
        waves, outs = planes(arrays, 1), planes(results, 2)
        write_spectrograms(self._spec, waves, outs, self._sizes(np.array(list(map(len, waves)), np.int64)))
        return results
