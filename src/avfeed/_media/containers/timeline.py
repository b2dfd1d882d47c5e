"""Removes jumps and disorder from a container's timestamps, and finds its frame rate. It does no I/O."""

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


def is_rising(stamps: Ticks) -> bool:
    """Whether each is later than the one before."""
    return not np.count_nonzero(stamps[1:] <= stamps[:-1])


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
    rates = [float(rate) for rate in declared if rate]
    for rate in rates:
        if rate_fits(times, rate, tick):
            return rate, False
    for rate in [*rates, round(1 / float(np.median(np.diff(times))), 6)]:
        steps = np.diff(times) * rate
        whole_steps = steps.min() > 0.5 and np.abs(steps - np.rint(steps)).max() <= _rounding(rate, tick)
        if whole_steps and 0.5 < _drift(times, rate) < _FEW_FRAMES + 0.5:
            return rate, True
    mean = float((len(times) - 1) / times[-1])
    return mean, _drift(times, mean) > 0.25


def rate_fits(times: NDArray[np.float64], rate: float, tick: float) -> bool:
    """Whether a steady rate matches every time to within the rounding of timestamps."""
    return _drift(times, rate) <= _rounding(rate, tick)


def may_have_rate(stamps: Ticks) -> bool:
    """Whether `frame_rate` could choose any declared rate, whatever it is, for these rising timestamps."""
    steps = np.diff(stamps)
    longer = steps[steps > steps.min() + 4]  # Each timestamp may be off by a tick.
    return not len(longer) or bool(len(longer) <= 2 * _FEW_FRAMES and longer.min() >= 2 * steps.min() - 4)


def _drift(times: NDArray[np.float64], rate: float) -> float:
    """In frames."""
    return float(np.abs(times * rate - np.arange(len(times))).max())


def _rounding(rate: float, tick: float) -> float:
    return min(1.01 * tick * rate + 1e-6, 0.25)
