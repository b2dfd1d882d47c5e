"""Audio augmentation kernels. They work in place on many rows at once. A wave is contiguous float32 `[C, N]`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avfeed._ops import native

Floats = NDArray[np.float32]

_SILENCE = 1e-12  # a mean square; 16-bit dither is 1,000 times as much


def _columns(*columns: ArrayLike) -> NDArray[np.float64]:
    return np.stack(columns, axis=1).astype(np.float64)


def _energy(samples: NDArray[np.floating]) -> float:
    return float(np.square(samples, dtype=np.float64).sum())


def scale_waves(waves: list[Floats], gains: ArrayLike) -> None:
    if native.lib is not None:
        native.lib.scale_waves(waves, _columns(gains))
        return
    for wave, gain in zip(waves, np.asarray(gains, np.float32), strict=True):
        wave *= gain


def add_noises(waves: list[Floats], noises: list[Floats], offsets: Sequence[int], snrs: ArrayLike) -> list[bool]:
    """Add each noise `[M]` to all channels at an SNR in dB, looping from its offset. Returns which were not silent."""
    numbers = _columns(np.zeros(len(waves)), offsets, snrs)
    if native.lib is not None:
        native.lib.add_noises(waves, noises, numbers)
        return [bool(applied) for applied in numbers[:, 0].tolist()]
    applied = []
    for wave, noise, offset, snr in zip(waves, noises, offsets, numbers[:, 2].tolist(), strict=True):
        looped = np.resize(np.roll(noise, -offset), wave.shape[1])
        applied.append(_SILENCE * len(looped) < _energy(looped) < np.inf)
        if applied[-1]:
            wave += looped * np.float32(np.sqrt(_energy(wave) / len(wave) / _energy(looped) * 10 ** (-snr / 10)))
    return applied


def reverberate(waves: list[Floats], responses: list[Floats]) -> list[bool]:
    """Convolve each channel, shift it by the response's highest sample, and keep its length and its power.

    Returns which responses were not silent.
    """
    if native.lib is not None:
        outcomes = np.zeros((len(waves), 1))
        native.lib.reverberate(waves, responses, outcomes)
        return [bool(applied) for applied in outcomes[:, 0].tolist()]
    applied = [_SILENCE < _energy(response) < np.inf for response in responses]
    for wave, response, is_audible in zip(waves, responses, applied, strict=True):
        size = 1 << (wave.shape[1] + len(response)).bit_length()
        for channel in wave if is_audible else ():
            spectrum = np.fft.rfft(channel.astype(np.float64), size) * np.fft.rfft(response.astype(np.float64), size)
            wet = np.fft.irfft(spectrum)[response.argmax() :][: len(channel)]
            channel[:] = wet * np.sqrt(_energy(channel) / (_energy(wet) or 1.0))
    return applied


def spec_augment(features: list[Floats], warps: NDArray[np.int64], boxes: list[NDArray[np.int32]]) -> None:
    """Warp and mask each `[frames, bins]`.

    A warp (centre, warped) stretches the frames before `centre` to `warped`, and the others to the rest. Each box
    (first frame, stop frame, first bin, stop bin) is then set to the mean.
    """
    if native.lib is not None:
        native.lib.spec_augment(features, warps.astype(np.float64), boxes)
        return
    for row, (centre, warped), own in zip(features, warps.tolist(), boxes, strict=True):
        if centre != warped:
            row[:] = np.concatenate([_stretched(row[:centre], warped), _stretched(row[centre:], len(row) - warped)])
        mean = row.mean(dtype=np.float64)
        for first, stop, low, high in own.tolist():
            row[first:stop, low:high] = mean


def _stretched(frames: Floats, count: int) -> NDArray[np.float64]:
    """Resize in time as torch's bicubic interpolation does: cubic convolution with a = -0.75."""
    places = (np.arange(count) + 0.5) * len(frames) / count - 0.5
    neighbours = np.floor(places).astype(np.int64)[:, None] + np.arange(-1, 3)
    gaps = np.abs(neighbours - places[:, None])
    weights = np.where(gaps <= 1, (1.25 * gaps - 2.25) * gaps**2 + 1, -0.75 * (gaps - 1) * (gaps - 2) ** 2)
    stretched: NDArray[np.float64] = np.einsum("tk,tkm->tm", weights, frames[neighbours.clip(0, len(frames) - 1)])
    return stretched
