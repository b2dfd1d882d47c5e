"""Turns a container's timestamps into a timeline: jumps, disorder, frame rate. Pure: arrays in, arrays out."""

from collections.abc import Iterable
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

JUMP_SECONDS = 10.0  # in a broadcast stream, a longer gap is a discontinuity and not a pause
_FEW_FRAMES = 4

Ticks = NDArray[np.int64]


def splice(stamps: Ticks, durations: Ticks, tick: float) -> Ticks:
    """The offset to add to each DTS to remove discontinuities, backward or forward."""
    steps = np.diff(stamps)
    jumps = (steps < 0) | (steps * tick > JUMP_SECONDS)
    offsets: Ticks = np.concatenate([[0], np.cumsum(np.where(jumps, durations[:-1] - steps, 0))])
    return offsets


def make_increasing(times: NDArray[np.float64], step: float) -> NDArray[np.float64]:
    """Make times strictly increasing: an out-of-order frame moves to `step` after the last, and later ones follow."""
    gaps = np.diff(times)
    delays: NDArray[np.float64] = np.concatenate([[0], np.cumsum(np.where(gaps > 0, 0, step - gaps))])
    return times + delays


def frame_rate(times: NDArray[np.float64], declared: Iterable[Fraction | None], tick: float) -> tuple[float, bool]:
    """The frames per second of two or more frames, and whether that rate varies.

    A declared rate is used if it matches every timestamp to within rounding, or would do so apart from a few
    missing frames, as at the end of a stream-copy cut. Otherwise it is the mean.
    """
    numbers = np.arange(len(times))

    def drift(rate: float) -> float:
        """In frames."""
        return float(np.abs(times * rate - numbers).max())

    def rounding(rate: float) -> float:
        return min(1.01 * tick * rate + 1e-6, 0.25)

    rates = [float(rate) for rate in declared if rate]
    for rate in rates:
        if drift(rate) <= rounding(rate):
            return rate, False
    for rate in [*rates, round(1 / float(np.median(np.diff(times))), 6)]:
        steps = np.diff(times) * rate
        whole_steps = steps.min() > 0.5 and np.abs(steps - np.rint(steps)).max() <= rounding(rate)
        if whole_steps and 0.5 < drift(rate) < _FEW_FRAMES + 0.5:
            return rate, True
    mean = float(numbers[-1] / times[-1])
    return mean, drift(mean) > 0.25
