"""Steps that add the sound of a place to a waveform, from files: noise, and a room's impulse response."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

from avfeed._base.arguments import check_number
from avfeed._ops.augment import add_noises, reverberate
from avfeed._plan.keys import derive, uniforms
from avfeed._waves.reader import WaveReader
from avfeed.transforms._audio import Floats, RatedStep, decibel_range, with_channels
from avfeed.transforms._bank import ClipBank

_MAX_RESPONSE_SECONDS = 20


@dataclass(frozen=True, eq=False)
class _FileStep(RatedStep):
    source: Any
    _bank: ClipBank = field(init=False, repr=False)

    def _set_up(self, p: float) -> None:
        check_number("p", p, 0, 1)
        if self.source is None or isinstance(self.source, float | int):
            raise ValueError(f"source must be a folder, a manifest or whatever else scan takes, got {self.source!r}")
        object.__setattr__(self, "_bank", ClipBank(self.source, type(self).__name__))

    def _prepare(self) -> None:
        self._bank.files()

    def _apply_to_some(self, arrays: list[Floats], keys: list[int], p: float) -> list[Floats]:
        draws = uniforms(keys, 2)
        chosen = [at for at, draw in enumerate(draws[:, 0].tolist()) if draw < p and arrays[at].size]
        if chosen:
            waves = with_channels([arrays[at] for at in chosen])
            self._mix(waves, [derive(keys[at], 2) for at in chosen], draws[chosen, 1])
        return arrays

    @abstractmethod
    def _mix(self, waves: list[Floats], keys: list[int], draws: Any) -> None:
        """Change waves `[C, N]` in place. Each has a key for choosing files, and one further uniform draw."""


@dataclass(frozen=True, eq=False)
class Reverb(_FileStep):
    """With probability `p`, convolves the audio with the first channel of a random impulse response.

    The result is shifted by the response's peak, and keeps its length and its power. `source` is anything that `scan`
    takes; a file of it that is bad or silent is passed over.
    """

    p: float = 1.0

    def __post_init__(self) -> None:
        self._set_up(self.p)

    def _apply(self, arrays: list[Floats], keys: list[int]) -> list[Floats]:
        return self._apply_to_some(arrays, keys, self.p)

    def _mix(self, waves: list[Floats], keys: list[int], draws: Any) -> None:
        def use(positions: list[int], responses: list[Floats], offsets: list[int]) -> list[bool]:
            return reverberate([waves[at] for at in positions], responses)

        reader = WaveReader(sample_rate=self._rate, channels=0, by_fft=True)
        self._bank.draw(reader, keys, [_MAX_RESPONSE_SECONDS * self._rate] * len(keys), use, from_start=True)


@dataclass(frozen=True, eq=False)
class Noise(_FileStep):
    """With probability `p`, adds a random stretch of a random file, looped if it is short.

    The ratio of the mean squares is uniform between `snr`'s two ends, in dB. `source` is anything that `scan` takes; a
    file of it that is bad or silent is passed over.
    """

    snr: float | tuple[float, float] = (10, 20)
    p: float = 1.0

    def __post_init__(self) -> None:
        decibel_range("snr", self.snr)
        self._set_up(self.p)

    def _apply(self, arrays: list[Floats], keys: list[int]) -> list[Floats]:
        return self._apply_to_some(arrays, keys, self.p)

    def _mix(self, waves: list[Floats], keys: list[int], draws: Any) -> None:
        low, high = decibel_range("snr", self.snr)
        snrs = low + (high - low) * draws

        def use(positions: list[int], noises: list[Floats], offsets: list[int]) -> list[bool]:
            return add_noises([waves[at] for at in positions], noises, offsets, snrs[positions])

        reader = WaveReader(sample_rate=self._rate, by_fft=True)
        self._bank.draw(reader, keys, [wave.shape[1] for wave in waves], use, from_start=False)
