"""Waveform transforms that need no other files: speed, gain and level normalisation."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from avfeed._base.arguments import check_choice, check_number
from avfeed._ops.augment import scale_waves
from avfeed._ops.levels import MIN_LOUDNESS_RATE, loudness_levels, peak_levels
from avfeed._ops.resample import fft_resample_window
from avfeed._plan.keys import uniforms
from avfeed._waves.decoding import length_at_speed
from avfeed.transforms._audio import AudioStep, Floats, decibel_range, with_channels

_MAX_DENOMINATOR = 1000
_USUAL_LEVELS = {"peak": 0.0, "loudness": -23.0}  # full scale, and EBU R 128's


@dataclass(frozen=True, init=False)
class Speed(AudioStep):
    """Speed perturbation: play the audio faster or slower by a random factor, as in lhotse.

    The audio is resampled as if its sample rate were `factor` times higher, so both tempo and pitch change. Put
    `Speed` first in an `Audio`, where it shares one pass with the file's resampling.

    With `max_seconds` or `max_tokens`, the loader draws one factor per batch. Otherwise it draws one per item. An
    `Audio` takes at most one `Speed`, and a `Sample` cannot combine it with a `Video` or with an `Array` that has a
    `rate`.

    Args:
        factors: One factor, or several that are equally likely, each from 0.1 to 10. A factor above 1 shortens the
            audio. Each is rounded to a fraction with a denominator of at most 1,000.

    Examples:
        >>> import numpy as np
        >>> faster = avfeed.transforms.Speed(1.25)
        >>> faster(np.zeros(16000, np.float32), np.random.default_rng(0)).shape
        (12800,)
    """

    factors: tuple[float, ...]

    _in_place: ClassVar[bool] = False

    def __init__(self, factors: float | Sequence[float] = (0.9, 1.0, 1.1)) -> None:
        numbers = tuple(check_number("a factor", factor, 0.1, 10) for factor in np.atleast_1d(factors).tolist())
        if not numbers:
            raise ValueError("Speed needs at least one factor")
        object.__setattr__(self, "factors", numbers)

    @cached_property
    def _fractions(self) -> list[Fraction]:
        return [Fraction(factor).limit_denominator(_MAX_DENOMINATOR) for factor in self.factors]

    def _choose(self, keys: list[int]) -> list[Fraction]:
        return [self._fractions[number] for number in (uniforms(keys, 1)[:, 0] * len(self.factors)).astype(int)]

    def _apply(self, arrays: list[Floats], keys: list[int]) -> list[Floats]:
        return list(map(change_speed, arrays, self._choose(keys)))


def change_speed(wave: Floats, speed: Fraction) -> Floats:
    """Return a copy of the waveform that is played `speed` times faster."""
    size = wave.shape[-1]
    if speed == 1 or not size:
        return wave.copy()
    count, rates = length_at_speed(size, speed), speed.as_integer_ratio()
    return fft_resample_window(lambda start, stop: wave[..., start:stop], size, 0, count, *rates)


@dataclass(frozen=True, init=False)
class Gain(AudioStep):
    """Scale the audio by a random gain. The result is not clipped.

    Args:
        db: The range `(low, high)` from which the gain is drawn uniformly, in dB. One number means a fixed gain.
    """

    db: tuple[float, float]

    def __init__(self, db: float | Sequence[float] = (-6, 6)) -> None:
        object.__setattr__(self, "db", decibel_range("db", db))

    def _apply(self, arrays: list[Floats], keys: list[int]) -> list[Floats]:
        low, high = self.db
        scale_waves(with_channels(arrays), 10 ** ((low + (high - low) * uniforms(keys, 1)[:, 0]) / 20))
        return arrays


@dataclass(frozen=True)
class Level(AudioStep):
    """Implements `Audio(normalize=...)`: scales each row to a peak in dBFS or a loudness in LUFS. Silence is kept."""

    measure: Literal["peak", "loudness"]
    level: float
    sample_rate: int

    def _apply(self, arrays: list[Floats], keys: list[int]) -> list[Floats]:
        waves = with_channels(arrays)
        levels = peak_levels(waves) if self.measure == "peak" else loudness_levels(waves, self.sample_rate)
        # Below -600 dB, which only a float file can be, the gain would overflow.
        scale_waves(waves, 10 ** (np.where(levels > -600, self.level - levels, 0) / 20))
        return arrays


def level_step(normalize: Literal["peak", "loudness"] | None, level: float | None, sample_rate: int) -> Level | None:
    """Validate the `normalize` and `level` options of `Audio`, and return the transform for them, if any."""
    check_choice("normalize", normalize, ("peak", "loudness", None))
    if normalize is None:
        if level is not None:
            raise ValueError(f'level={level!r} needs normalize="peak" or "loudness"')
        return None
    if normalize == "loudness" and sample_rate < MIN_LOUDNESS_RATE:
        raise ValueError(f"loudness needs a sample rate of at least {MIN_LOUDNESS_RATE} Hz, got {sample_rate}")
    level = _USUAL_LEVELS[normalize] if level is None else check_number("level, in dB,", level, -100, 0)
    return Level(normalize, level, sample_rate)
