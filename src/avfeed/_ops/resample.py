"""Resamples whole signals, and windows that match the same range of the whole.

`resample` uses soxr at high quality. `Audio` uses a faster FFT resampler with the same filter. Its samples differ in
their last bits, and by more at the ends of a signal, where soxr truncates its filter at some ratios.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import soxr
from numpy.typing import NDArray

from avfeed._ops import native

Count = TypeVar("Count", int, NDArray[np.int64])
Floats = NDArray[np.floating[Any]]

_FILTER_RADIUS = 192  # in samples at the lower rate; the taps beyond it weigh under 1e-7
_FFT_RADIUS = 112  # as in resample.c


def resampled_length(n: Count, from_rate: Any, to_rate: Any) -> Count:
    """How many samples `n` become. Each argument is an int or an int64 array."""
    length: Count = (2 * n * to_rate + from_rate) // (2 * from_rate)
    return length


def resample(x: Floats, from_rate: int, to_rate: int) -> Floats:
    """Resample float `[N]` or `[C, N]` to `resampled_length(N, ...)` samples, at soxr's high quality."""
    if from_rate == to_rate:
        return x
    out = np.zeros((*x.shape[:-1], resampled_length(x.shape[-1], from_rate, to_rate)), x.dtype)
    if out.size:
        # soxr refuses a transposed view of one sample in several channels, as NumPy 1 describes it.
        channels_last = x.T.copy() if x.shape[-1] == 1 else x.T
        # soxr rounds the length in floating point, so at an exact half it may give one sample more or fewer.
        result = soxr.resample(channels_last, from_rate, to_rate, "HQ").T[..., : out.shape[-1]]
        out[..., : result.shape[-1]] = result
    return out


def block_gains(size_in: int, size_out: int) -> bytes:
    """Return the float32 gains that soxr applies to the FFT bins of a block. The C kernel calls this once per ratio."""
    middle = math.gcd(size_in, size_out) // 2 / math.gcd(size_in, size_out)  # a point that both rates have
    impulse = np.zeros(size_in, np.float32)
    impulse[round(middle * size_in)] = 1
    response = np.roll(resample(impulse, size_in, size_out), -round(middle * size_out))
    return (np.fft.rfft(response.astype(np.float64)).real / size_out).astype(np.float32).tobytes()


def resample_window(
    read: Callable[[int, int], Floats], length: int, start: int, stop: int, from_rate: int, to_rate: int
) -> Floats:
    """Samples `[start, stop)` of a resampled signal of `length` samples, given `read(a, b)` for any part of it."""
    divisor = math.gcd(from_rate, to_rate)
    step_in, step_out = from_rate // divisor, to_rate // divisor
    margin = math.ceil(_FILTER_RADIUS * max(1.0, to_rate / from_rate))
    # The piece must begin where the two sample grids meet, or its samples would fall between those of the whole.
    steps = max(start - margin, 0) // step_out
    end = min(-(-(stop + margin) * step_in // step_out), length)
    piece = resample(read(steps * step_in, end), from_rate, to_rate)
    return piece[..., start - steps * step_out : stop - steps * step_out]


def fft_resample_window(
    read: Callable[[int, int], Floats],
    length: int,
    start: int,
    stop: int,
    from_rate: int,
    to_rate: int,
    origin: int = 0,
) -> NDArray[np.float32]:
    """Like `resample_window`, but by FFT as in the batch kernel: in float32, with zeros around the signal.

    Sample 0 of the result is at sample `origin` of the signal. This reads exactly the range that the kernel reads,
    because the samples of a lossy codec can depend on where decoding began.
    """
    divisor = math.gcd(from_rate, to_rate)
    step_in, step_out = from_rate // divisor, to_rate // divisor
    radius = -(-_FFT_RADIUS * step_in // min(step_in, step_out))
    first, end = start * step_in // step_out - radius, stop * step_in // step_out + radius + 1
    begin = min(max(first, -origin), length - origin)
    piece = np.ascontiguousarray(read(origin + begin, min(origin + end, length)), np.float32)
    out = np.empty((*piece.shape[:-1], stop - start), np.float32)
    channels, outs = list(np.atleast_2d(piece)), list(np.atleast_2d(out))
    if native.lib is None or not native.lib.resample(channels, begin, step_in, step_out, start, outs):
        steps = min(first, begin) // step_in
        zeros = begin - steps * step_in, end - begin - piece.shape[-1]
        whole = resample(np.pad(piece, [*[(0, 0)] * (piece.ndim - 1), zeros]), from_rate, to_rate)
        out[...] = whole[..., start - steps * step_out : stop - steps * step_out]
    return out
