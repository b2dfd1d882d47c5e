"""Sample-rate conversion, of whole signals and of windows that agree with the whole.

It is soxr's at high quality. `Audio` uses a faster FFT with the same filter, whose samples differ in their last bits.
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
    """For the C kernel, once for each ratio: the float32 gains that soxr applies to the bins of a block."""
    middle = math.gcd(size_in, size_out) // 2 / math.gcd(size_in, size_out)  # a point that both rates have
    impulse = np.zeros(size_in, np.float32)
    impulse[round(middle * size_in)] = 1
    response = np.roll(resample(impulse, size_in, size_out), -round(middle * size_out))
    return (np.fft.rfft(response.astype(np.float64)).real / size_out).astype(np.float32).tobytes()


def resample_window(
    read: Callable[[int, int], Floats],
    length: int,
    start: int,
    stop: int,
    from_rate: int,
    to_rate: int,
    *,
    by_fft: bool = False,
) -> Floats:
    """Samples `[start, stop)` of a resampled signal of `length` samples, given `read(a, b)` for any part of it.

    `by_fft` is for float32, and `stop` may then lie a little past the end. soxr stands in where the FFT cannot.
    """
    divisor = math.gcd(from_rate, to_rate)
    step_in, step_out = from_rate // divisor, to_rate // divisor
    margin = math.ceil(_FILTER_RADIUS * max(1.0, to_rate / from_rate))
    # The piece must begin where the two sample grids meet, or its samples would fall between those of the whole.
    steps = max(start - margin, 0) // step_out
    end = min(-(-(stop + margin) * step_in // step_out), length)
    piece, skip = read(min(steps * step_in, end), end), start - steps * step_out
    if by_fft:
        out = np.empty((*piece.shape[:-1], stop - start), np.float32)
        channels = list(np.atleast_2d(np.ascontiguousarray(piece)))
        if native.lib is not None and native.lib.resample(channels, step_in, step_out, skip, list(np.atleast_2d(out))):
            return out
        missing = -(-(stop - steps * step_out + 1) * step_in // step_out) - piece.shape[-1]
        piece = np.pad(piece, [*[(0, 0)] * (piece.ndim - 1), (0, max(missing, 0))])
    return resample(piece, from_rate, to_rate)[..., skip : skip + stop - start]
