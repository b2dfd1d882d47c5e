"""Transforms that mix audio from other files into a waveform: background noise and reverberation."""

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
        """Modify the `[C, N]` waveforms in place. Each has a key for choosing files, and one uniform draw."""


@dataclass(frozen=True, eq=False)
class Reverb(_FileStep):
    """Add reverberation by convolving the audio with a random room impulse response (RIR), as in lhotse.

    The transform uses the first channel of the response, and at most 20 s of it. The result is shifted by the
    position of the response's highest sample, and has the same length and power as the input.

    `source` is scanned when the loader is created. A corrupt file in it is skipped with a warning, and a silent one is
    skipped without. Neither makes an item fail.

    Args:
        source: The RIR files: a folder, a manifest or anything else that `scan` accepts. The files may have any
            sample rate. Keep them on a local disk, because they are read on each use and are not prefetched.
        p: The probability of applying the transform to a sample.
        sample_rate: The sample rate of the input, in Hz. `None` means the rate of the `Audio` output, or 16 kHz if
            you call the transform directly. An `Audio` at a different rate raises `ValueError`.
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
    """Mix in background noise at a random signal-to-noise ratio (SNR), as in lhotse.

    The noise is a random segment of a random file. A file that is shorter than the audio is looped. All channels get
    the same noise, and the result is not clipped.

    `source` is scanned when the loader is created. A corrupt file in it is skipped with a warning, and a silent one is
    skipped without. Neither makes an item fail.

    Args:
        source: The noise files: a folder, a manifest or anything else that `scan` accepts. The files may have any
            sample rate. Keep them on a local disk, because they are read on each use and are not prefetched.
        snr: The range `(low, high)` from which the SNR is drawn uniformly, in dB. One number means a fixed SNR. The
            SNR is the ratio of the mean squares of the audio and the noise.
        p: The probability of applying the transform to a sample.
        sample_rate: The sample rate of the input, in Hz. `None` means the rate of the `Audio` output, or 16 kHz if
            you call the transform directly. An `Audio` at a different rate raises `ValueError`.

    Examples:
        >>> noise = avfeed.transforms.Noise("speech/", snr=(5, 15), p=0.5)  # In a real job, a corpus such as MUSAN.
        >>> recipe = avfeed.Sample(avfeed.Window(0.5), audio=avfeed.outputs.Audio(16000, noise))
        >>> next(iter(avfeed.Loader("speech/", recipe, batch_size=4)))["audio"].shape
        (4, 8000)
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
