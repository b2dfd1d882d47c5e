"""The base classes of the built-in audio transforms.

Each transform processes many rows at once, so that a batch needs few native calls. Random draws come from
`uniforms(key)`, which uses only integer hashing. A seed must keep its draws in later releases, so never reorder them.
"""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from typing_extensions import Self

from avfeed._base.arguments import check_number
from avfeed._media.audio.reader import checked_rate
from avfeed._ops.waveform import FULL_SCALE
from avfeed._plan.keys import key_of

Floats = NDArray[np.float32]

DEFAULT_RATE = 16000


class AudioStep(ABC):
    """A transform of contiguous float32 arrays: waveforms `[N]` or `[C, N]`, or features `[frames, bins]`."""

    _in_place: ClassVar[bool] = True  # whether `_apply` writes into the arrays that it is given
    _takes_features: ClassVar[bool] = False

    def __call__(self, array: NDArray[Any], rng: Generator | None = None) -> Floats:
        """Apply the transform to one sample. The input is not modified.

        Args:
            array: A waveform, `[N]` or `[C, N]`, of floats from -1 to 1 or of int16. `SpecAugment` takes float
                features instead, `[frames, bins]` or `[C, frames, bins]`.
            rng: The source of random draws. It is required for a random transform.

        Returns:
            A new float32 array.
        """
        if self._draws and not isinstance(rng, Generator):
            name = type(self).__name__
            raise TypeError(f"{name} is random, so call it as step(array, rng) with a NumPy Generator, got {rng!r}")
        floats = self._checked(array)
        if self._in_place and np.may_share_memory(floats, array):
            floats = floats.copy()
        return self._apply([floats], [key_of(rng) if isinstance(rng, Generator) else 0])[0]

    @property
    def _draws(self) -> bool:
        return True

    @abstractmethod
    def _apply(self, arrays: list[Floats], keys: list[int]) -> list[Floats]:
        """Transform several rows. `keys` has the seed of each row's random draws."""

    def _at_rate(self, sample_rate: int) -> Self:
        """Return the transform to use in an output with this sample rate."""
        return self

    def _prepare(self) -> None:  # noqa: B027 (most steps need no files)
        """Do any slow or fallible setup, such as scanning a folder, when the loader is created."""

    def _checked(self, array: NDArray[Any]) -> Floats:
        array = np.asarray(array)
        is_pcm = array.dtype == np.int16 and not self._takes_features
        valid_ranks = (2, 3) if self._takes_features else (1, 2)
        if array.ndim not in valid_ranks or not (is_pcm or array.dtype.kind == "f"):
            takes = "float [frames, bins]" if self._takes_features else "float or int16 [N] or [C, N]"
            raise ValueError(f"{type(self).__name__} takes {takes}, got {array.dtype} {array.shape}")
        floats = np.require(array, np.float32, ["C", "A"])
        return floats / np.float32(FULL_SCALE) if is_pcm else floats


@dataclass(frozen=True, eq=False, kw_only=True)
class RatedStep(AudioStep):
    """A transform that depends on the sample rate. It uses its output's rate, or 16 kHz when called directly."""

    sample_rate: int | None = None

    @property
    def _rate(self) -> int:
        return DEFAULT_RATE if self.sample_rate is None else checked_rate(self.sample_rate)

    def _at_rate(self, sample_rate: int) -> Self:
        if self.sample_rate not in (None, sample_rate):
            name = type(self).__name__
            raise ValueError(f"this {name} is for {self.sample_rate} Hz, but its Audio is at {sample_rate} Hz")
        bound = copy.copy(self)  # A user's subclass may have a constructor of its own.
        object.__setattr__(bound, "sample_rate", sample_rate)
        return bound


def with_channels(waves: list[Floats]) -> list[Floats]:
    """Return a `[C, N]` view of each waveform."""
    return [wave if wave.ndim == 2 else wave[None] for wave in waves]


def planes(arrays: list[Floats], ndim: int) -> list[Floats]:
    """Return a view of each channel of each row. A row with `ndim` axes has no channel axis."""
    return [plane for array in arrays for plane in ([array] if array.ndim == ndim else array)]


def decibel_range(name: str, value: object) -> tuple[float, float]:
    """Validate `(low, high)`, or one number for both."""
    ends = list(value) if isinstance(value, tuple | list | np.ndarray) else [value, value]
    numbers = [check_number(name, end, -200, 200) for end in ends]
    if len(numbers) != 2 or numbers[0] > numbers[1]:
        raise ValueError(f"{name} must be a number or (low, high), in dB; got {value!r}")
    return numbers[0], numbers[1]
