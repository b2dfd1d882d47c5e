"""Kaldi's filter bank and MFCC features, with lhotse's option names and defaults."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from avfeed._base.arguments import check_choice, check_count, check_flag, check_number, check_positive
from avfeed._ops.mel_filters import kaldi_filters
from avfeed._ops.resample import Count
from avfeed._ops.spectrogram import SpectrogramSpec
from avfeed._plan.keys import generator
from avfeed.transforms._audio import Floats
from avfeed.transforms._features import MAX_FFT_SIZE, FeatureStep

_LOG_EPSILON = math.log(1e-10)
_FLOOR = float(np.finfo(np.float32).eps)
_WINDOWS = "povey", "hanning", "hamming", "rectangular", "blackman"


@dataclass(frozen=True, kw_only=True)
class _KaldiStep(FeatureStep):
    frame_length: float = 0.025
    frame_shift: float = 0.01
    round_to_power_of_two: bool = True
    remove_dc_offset: bool = True
    preemph_coeff: float = 0.97
    window_type: Literal["povey", "hanning", "hamming", "rectangular", "blackman"] = "povey"
    low_freq: float = 20.0
    high_freq: float = -400.0
    snip_edges: bool = False
    dither: float = 0.0
    scale: float = 1.0
    padding_value: float = _LOG_EPSILON

    def _check(self, num_bins: int) -> None:
        check_count("num_bins", num_bins)
        for name in "frame_length", "frame_shift", "scale":
            check_positive(name, getattr(self, name))
        for name in "round_to_power_of_two", "remove_dc_offset", "snip_edges":
            check_flag(name, getattr(self, name))
        check_choice("window_type", self.window_type, _WINDOWS)
        check_number("preemph_coeff", self.preemph_coeff, 0, 1)
        check_number("low_freq", self.low_freq, 0)
        check_number("high_freq", self.high_freq)
        check_number("dither", self.dither, 0)
        check_number("padding_value", self.padding_value)

    @property
    def _padding(self) -> float:
        return self.padding_value

    @property
    def _draws(self) -> bool:
        return self.dither > 0

    def _num_frames(self, num_samples: Count) -> Count:
        hop, size = self._spec.hop, len(self._spec.window)
        if self.snip_edges:
            return (num_samples >= size) * ((num_samples - size) // hop + 1)
        return (num_samples + hop // 2) // hop

    def _apply(self, arrays: list[Floats], keys: list[int]) -> list[Floats]:
        if self.dither:
            noises = (
                generator(key).standard_normal(wave.shape, np.float32) for wave, key in zip(arrays, keys, strict=True)
            )
            arrays = [
                wave + noise * np.float32(self.dither / self.scale) for wave, noise in zip(arrays, noises, strict=True)
            ]
        return super()._apply(arrays, keys)

    def _filter_bank(self, num_bins: int) -> SpectrogramSpec:
        rate = self._rate
        size, hop = math.floor(self.frame_length * rate), math.floor(self.frame_shift * rate)
        if not (2 <= size <= MAX_FFT_SIZE and 1 <= hop <= MAX_FFT_SIZE):
            raise ValueError(
                f"frame_length and frame_shift are in seconds; {self.frame_length:g} and {self.frame_shift:g} make "
                f"{size:,} and {hop:,} samples at {rate} Hz"
            )
        high = self.high_freq if self.high_freq > 0 else rate / 2 + self.high_freq
        if not self.low_freq < high <= rate / 2:
            raise ValueError(f"the filters must lie within 0 to {rate / 2:g} Hz, got {self.low_freq:g} to {high:g} Hz")
        fft_size = 1 << (size - 1).bit_length() if self.round_to_power_of_two else size
        return SpectrogramSpec(
            hop=hop,
            lead=0 if self.snip_edges else (size - hop) // 2,
            pad_mode="symmetric",
            remove_dc=self.remove_dc_offset,
            preemphasis=self.preemph_coeff,
            window=_window(self.window_type, size) * self.scale,
            fft_size=fft_size,
            filters=kaldi_filters(num_bins, fft_size, rate, self.low_freq, high),
            floor=_FLOOR,
            log_scale=1.0,
        )


def _window(name: str, size: int) -> NDArray[np.floating]:
    if name == "blackman":  # lhotse's is periodic, unlike its others.
        return np.blackman(size + 1)[:-1]
    if name == "rectangular":
        return np.ones(size)
    return np.hamming(size) if name == "hamming" else np.hanning(size) ** (0.85 if name == "povey" else 1)


@dataclass(frozen=True)
class Fbank(_KaldiStep):
    """Compute Kaldi-style log-mel filter bank features, matching lhotse's `Fbank()`.

    The result is float32 `[frames, num_bins]`, or `[C, frames, num_bins]` for a `[C, N]` waveform. To match the
    defaults of torchaudio's `kaldi.fbank`, use `Fbank(23, snip_edges=True, high_freq=0)`.

    Args:
        num_bins: The number of mel filters.
        sample_rate: The sample rate of the input, in Hz. `None` means the rate of the `Audio` output, or 16 kHz if
            you call the transform directly. An `Audio` at a different rate raises `ValueError`.
        frame_length: The length of a frame, in seconds.
        frame_shift: The hop between frames, in seconds.
        round_to_power_of_two: Whether to round the FFT size up to a power of two. Otherwise it is the frame length.
        remove_dc_offset: Whether to subtract the mean from each frame.
        preemph_coeff: The pre-emphasis coefficient, from 0 to 1. It is applied within each frame.
        window_type: `"povey"`, `"hanning"`, `"hamming"`, `"blackman"` or `"rectangular"`.
        low_freq: The lower edge of the mel filters, in Hz.
        high_freq: The upper edge of the mel filters, in Hz. Zero or a negative value is an offset from the Nyquist
            frequency.
        snip_edges: If true, compute only the frames that fit entirely within the audio. Otherwise mirror the audio
            at both ends.
        dither: The standard deviation of Gaussian noise that is added to the scaled samples. NumPy draws this noise,
            which takes longer than computing the features.
        scale: A factor that multiplies the samples. Use 32768 to match Kaldi's own programs.
        padding_value: The value that pads the shorter rows of a batch. The default is `log(1e-10)`. Pass 0 if a later
            transform of yours normalizes the features.

    Examples:
        >>> import numpy as np
        >>> avfeed.transforms.Fbank(80)(np.zeros(16000, np.float32)).shape
        (100, 80)
    """

    num_bins: int = 80

    def __post_init__(self) -> None:
        self._check(self.num_bins)

    def _make_spec(self) -> SpectrogramSpec:
        return self._filter_bank(self.num_bins)


@dataclass(frozen=True)
class Mfcc(_KaldiStep):
    """Compute Kaldi-style mel-frequency cepstral coefficients (MFCCs), matching lhotse's `Mfcc()`.

    The result is float32 `[frames, num_ceps]`, or `[C, frames, num_ceps]` for a `[C, N]` waveform.

    Args:
        num_ceps: The number of coefficients, at most `num_bins`.
        num_bins: The number of mel filters.
        cepstral_lifter: The liftering coefficient. Zero turns liftering off.
        sample_rate: The sample rate of the input, in Hz. `None` means the rate of the `Audio` output, or 16 kHz if
            you call the transform directly. An `Audio` at a different rate raises `ValueError`.
        frame_length: The length of a frame, in seconds.
        frame_shift: The hop between frames, in seconds.
        round_to_power_of_two: Whether to round the FFT size up to a power of two. Otherwise it is the frame length.
        remove_dc_offset: Whether to subtract the mean from each frame.
        preemph_coeff: The pre-emphasis coefficient, from 0 to 1. It is applied within each frame.
        window_type: `"povey"`, `"hanning"`, `"hamming"`, `"blackman"` or `"rectangular"`.
        low_freq: The lower edge of the mel filters, in Hz.
        high_freq: The upper edge of the mel filters, in Hz. Zero or a negative value is an offset from the Nyquist
            frequency.
        snip_edges: If true, compute only the frames that fit entirely within the audio. Otherwise mirror the audio
            at both ends.
        dither: The standard deviation of Gaussian noise that is added to the scaled samples. NumPy draws this noise,
            which takes longer than computing the features.
        scale: A factor that multiplies the samples. Use 32768 to match Kaldi's own programs.
        padding_value: The value that pads the shorter rows of a batch. The default is `log(1e-10)`. Pass 0 if a later
            transform of yours normalizes the features.
    """

    num_ceps: int = 13
    _: KW_ONLY
    num_bins: int = 23
    cepstral_lifter: float = 22

    def __post_init__(self) -> None:
        self._check(self.num_bins)
        check_number("cepstral_lifter", self.cepstral_lifter, 0)
        if check_count("num_ceps", self.num_ceps) > self.num_bins:
            raise ValueError(f"num_ceps must be at most num_bins, {self.num_bins}; got {self.num_ceps}")

    def _make_spec(self) -> SpectrogramSpec:
        orders, lifter = np.arange(self.num_ceps)[:, None], self.cepstral_lifter
        dct = np.cos(np.pi * orders * (np.arange(self.num_bins) + 0.5) / self.num_bins)
        dct *= np.sqrt(np.where(orders, 2, 1) / self.num_bins)
        if lifter:
            dct *= 1 + lifter / 2 * np.sin(np.pi * orders / lifter)
        return replace(self._filter_bank(self.num_bins), dct=dct)
