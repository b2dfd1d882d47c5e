"""Computes mel spectrograms. One `SpectrogramSpec` can describe Kaldi's, librosa's or Whisper's definition."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from avfeed._ops import native
from avfeed._ops.waveform import FULL_SCALE

PadMode = Literal["constant", "reflect", "symmetric", "edge"]  # as np.pad's, in the order of the kernel's numbers

_BLOCK = 64  # frames that the twin transforms at a time, so that they stay in the cache


@dataclass(frozen=True, eq=False, kw_only=True)
class SpectrogramSpec:
    """The definition of a spectrogram. The fields are in the order in which they are applied to a frame."""

    hop: int
    lead: int  # frame t starts at sample t * hop - lead
    pad_mode: PadMode  # how the wave is extended at its ends
    remove_dc: bool = False
    preemphasis: float = 0.0  # within the frame, whose first sample is its own predecessor
    window: NDArray[np.float64]
    fft_size: int
    epsilon: float = 0.0  # added to the squared magnitudes
    power: float = 2.0  # the exponent of the magnitudes
    filters: NDArray[np.float64]  # [mels, fft_size // 2 + 1], each non-zero in one contiguous range at most
    floor: float = 0.0  # before the logarithm
    log_scale: float = 0.0  # multiplies the natural logarithm; 0 means no logarithm
    log_shift: float = 0.0
    dct: NDArray[np.float64] | None = None  # [bins, mels]
    range: float = 0.0  # the dynamic range to keep below a wave's maximum; 0 means no limit. Not with a `dct`.

    @property
    def num_bins(self) -> int:
        return len(self.filters if self.dct is None else self.dct)

    @property
    def silence(self) -> float:
        """The value of a mel with no energy."""
        return float(np.log(self.floor) * self.log_scale + self.log_shift) if self.log_scale else 0.0

    @property
    def is_native(self) -> bool:
        """Whether the C kernel computes it. Its FFT takes no size with a large prime factor."""
        return native.lib is not None and native.lib.fft_takes(self.fft_size)

    @cached_property
    def bands(self) -> NDArray[np.int32]:
        """Each filter's first FFT bin and its number of bins."""
        used = self.filters > 0
        return np.stack([used.argmax(axis=1), used.sum(axis=1)], axis=1).astype(np.int32)

    @cached_property
    def fields(self) -> tuple[Any, ...]:
        """The fields as the tuple that the C kernel takes."""
        framing = self.fft_size, self.hop, self.lead, get_args(PadMode).index(self.pad_mode), self.remove_dc
        numbers = self.preemphasis, self.power, self.epsilon, self.floor, self.log_scale, self.log_shift, self.range
        window, weights = self.window.astype(np.float32), self.filters[self.filters > 0].astype(np.float32)
        dct = None if self.dct is None else np.ascontiguousarray(self.dct, np.float32)
        return *framing, *numbers, window, self.bands, weights, dct


def write_spectrograms(
    spec: SpectrogramSpec,
    waves: Sequence[NDArray[Any]],
    outs: Sequence[NDArray[np.float32]],
    sizes: NDArray[np.int64],
    *,
    bins_first: bool = False,
) -> None:
    """Fill each `[frames, bins]` output from a contiguous float32 or int16 wave.

    `sizes` is `[waves, 2]`: each wave's length after zeros are appended, and the number of frames to compute. Any
    further frames of the output are silence. With `bins_first` the outputs are `[bins, frames]`, and `frames` must be
    a multiple of 8.
    """
    if spec.is_native:
        native.lib.spectrograms(spec.fields, list(waves), list(outs), sizes.astype(np.float64), bins_first)
        return
    for wave, out, (extent, active) in zip(waves, outs, sizes.tolist(), strict=True):
        features = _features(spec, wave, extent, active)
        by_bin = out if bins_first else out.T
        lowest = spec.silence
        if spec.range:
            lowest = max(lowest, features.max(initial=-np.inf) - spec.range)
            features = np.maximum(features, lowest)
        by_bin[:, :active] = features[:, : by_bin.shape[1]]
        by_bin[:, active:] = lowest


def _features(spec: SpectrogramSpec, wave: NDArray[Any], extent: int, count: int) -> NDArray[np.float64]:
    """Compute `count` frames with NumPy, as `[bins, count]`."""
    spectra = np.empty((spec.fft_size // 2 + 1, count))
    frames = _frames(spec, wave, extent, count)
    for start in range(0, count, _BLOCK):
        block = frames[start : start + _BLOCK].astype(np.float64)
        if spec.remove_dc:
            block -= block.mean(axis=1, keepdims=True)
        if spec.preemphasis:
            block -= spec.preemphasis * np.concatenate([block[:, :1], block[:, :-1]], axis=1)
        bins = np.fft.rfft(block * spec.window, spec.fft_size)
        squared_magnitudes = bins.real**2 + bins.imag**2 + spec.epsilon
        spectra[:, start : start + _BLOCK] = (squared_magnitudes ** (spec.power / 2)).T
    mels = np.empty((len(spec.filters), count))
    for row, weights, (first, width) in zip(mels, spec.filters, spec.bands.tolist(), strict=True):
        np.einsum("k,kt->t", weights[first : first + width], spectra[first : first + width], out=row)
    if spec.log_scale:
        mels = np.log(np.maximum(mels, spec.floor)) * spec.log_scale + spec.log_shift
    return mels if spec.dct is None else np.einsum("cm,mt->ct", spec.dct, mels)


def _frames(spec: SpectrogramSpec, wave: NDArray[Any], extent: int, count: int) -> NDArray[np.float32]:
    size, lead = len(spec.window), spec.lead
    stop = max(count - 1, 0) * spec.hop + size - lead
    extended = np.zeros(max(min(extent, max(stop, lead + 1, len(wave))), 1), np.float32)
    extended[: len(wave)] = wave * np.float32(1 / FULL_SCALE) if wave.dtype == np.int16 else wave
    padded = np.pad(extended, (max(lead, 0), max(stop - len(extended), 0)), spec.pad_mode)
    return sliding_window_view(padded[max(-lead, 0) :], size)[:: spec.hop][:count]
