"""Decides when to place audio by its timestamps, and when by counting its samples. It does no I/O.

The drift of a packet is its timestamp minus the duration of the samples before it. Drift has three causes:

- Jitter, as when a recorder timestamps packets on arrival. The drift returns to its level, and is ignored.
- A gap or an overlap, from lost packets, a pause or a splice. The drift jumps and stays, and the audio follows it.
- A clock that runs at a different rate from the samples. Following it would chop up the audio. So only the slight
  drift of a real sound card is followed, and only to stay in sync with a video.
"""

import collections
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Seconds = NDArray[np.float64]
Mask = NDArray[np.bool_]

TOLERANCE = 0.04  # seconds of drift that are ignored

_LASTING = 3.0  # seconds for which a jump must hold
_SETTLING = 0.5  # seconds at the start in which a recorder catches up with what it had buffered
_STEADY = 0.3  # seconds on each side of a splice in which the drift stands still
_MAX_RATE_ERROR = 0.0015  # of a real clock; NTSC's 1000 / 1001 is within it
_MAX_WRONG_RATE = 2.5  # seconds gained per second, by a clock that counts in the wrong unit


class Clock(NamedTuple):
    """The precision of a stream's timestamps, in seconds."""

    tick: float
    spacing: float  # between those that the container stores; a demuxer fills in the others by counting
    tolerance: float = TOLERANCE


class Placement(NamedTuple):
    """The corrections to the packets' counted positions, in seconds."""

    shifts: Seconds  # for each packet, from its counted position
    lead: float = 0.0  # by which the audio begins before its first timestamp
    ignored: float = 0.0  # the lasting drift that is not followed
    slipped: float = 0.0  # the slow drift that is followed


def place_packets(counted: Seconds, drift: Seconds, clock: Clock, *, has_video: bool) -> Placement:
    """Place packets from their `counted` positions and their `drift`, which is 0 for the first."""
    if np.abs(drift).max() <= clock.tolerance:
        return Placement(np.zeros(len(drift)))
    rounding = 2 * clock.tick + 1e-4
    level = _without_jitter(counted, drift)
    steps, times = np.diff(level), counted[1:]
    is_catching_up = (times < _SETTLING) & (steps < -np.diff(counted) / 2)
    lead = -float(steps[is_catching_up].sum())
    lead = lead if lead > clock.tolerance else 0.0
    steps[is_catching_up & bool(lead)] = 0
    sudden = _sudden_steps(counted, drift, steps, clock, rounding)
    followed = _credible_steps(times, steps, sudden)
    slow = followed & ~sudden & (np.abs(steps) <= max(rounding, 0.002))
    if not has_video:  # With nothing to stay in sync with, only true gaps count.
        followed &= ~slow & (steps > 0)
    wanted = np.concatenate([[0], np.cumsum(steps * followed)])
    wanted += np.where(np.abs(drift - level) <= rounding, drift - level, 0)
    ignored, slipped = (float(steps[which].sum()) for which in (~followed, followed & slow))
    jitter = np.abs(drift - level)
    if abs(ignored) <= 2 * np.quantile(jitter, 0.95):
        ignored = 0.0
    tolerances = np.maximum(_largest_nearby(counted, jitter), clock.tolerance)
    return Placement(_with_tolerance(wanted, tolerances), lead, ignored, slipped)


def _without_jitter(counted: Seconds, drift: Seconds) -> Seconds:
    """Smooth the drift: the result moves only when all drift in the next `_LASTING` seconds is on one side of it."""
    # Time is measured by the slower of the two clocks, so that a burst of any length is over within the window.
    advances = np.diff(counted) + np.clip(np.diff(drift), -np.diff(counted), 0)
    elapsed = np.concatenate([[0], np.cumsum(advances)])
    ends = np.searchsorted(elapsed, elapsed + _LASTING) + 1
    values, stops = drift.tolist(), np.minimum(ends, len(drift)).tolist()
    levels, level = [], 0.0
    for low, high in zip(_extremes(values, stops, operator.ge), _extremes(values, stops, operator.le), strict=True):
        level = min(max(level, low), high)
        levels.append(level)
    return np.array(levels)


def _largest_nearby(counted: Seconds, jitter: Seconds) -> Seconds:
    """Return the largest jitter near each packet, which a jump must exceed. Near the end, use the overall maximum."""
    stops = np.searchsorted(counted, counted + 2 * _LASTING, "right")
    ahead = np.array(_extremes(jitter.tolist(), stops.tolist(), operator.le))
    nearby = ahead[np.searchsorted(counted, counted - _LASTING)]
    return np.where(counted > counted[-1] - _LASTING, jitter.max(), nearby)


def _extremes(values: list[float], stops: list[int], is_beaten: Callable[[float, float], bool]) -> list[float]:
    """The minimum or the maximum of each `values[i : stops[i]]`."""
    candidates: collections.deque[int] = collections.deque()
    extremes, seen = [], 0
    for i, stop in enumerate(stops):
        for new in range(seen, stop):
            while candidates and is_beaten(values[candidates[-1]], values[new]):
                candidates.pop()
            candidates.append(new)
        seen = stop
        if candidates[0] < i:
            candidates.popleft()
        extremes.append(values[candidates[0]])
    return extremes


def _sudden_steps(counted: Seconds, drift: Seconds, steps: Seconds, clock: Clock, rounding: float) -> Mask:
    """Mark the lasting steps in the drift that look like lost packets, a pause or a splice, however frequent."""
    raw_steps, durations = np.diff(drift), np.diff(counted)
    packet = float(np.median(durations))
    spacing = max(clock.spacing, float(np.quantile(durations, 0.9)))
    lost = np.rint(raw_steps / packet)
    is_moving = np.abs(raw_steps) > rounding
    is_loss = (lost >= 1) & (np.abs(raw_steps - lost * packet) <= min(rounding, packet / 8))
    is_pause = steps > max(clock.tolerance, spacing / 2)
    is_splice = is_moving & (_sum_around(counted[1:], is_moving, max(_STEADY, 1.5 * spacing)) == 0)
    lasts = np.abs(steps) >= np.abs(raw_steps) / 2
    # A little audio missing at every timestamp is a fast clock, unless each run of packets has lost whole ones.
    moves = np.count_nonzero(is_moving & lasts)
    is_constant = moves > max(0.9 * counted[-1] / spacing, 3)
    is_lossy = spacing > 1.5 * packet and np.count_nonzero(is_loss & lasts) >= 0.95 * moves
    if is_constant and not is_lossy and np.median(steps[is_moving & lasts]) < _MAX_WRONG_RATE * spacing:
        return steps > _MAX_WRONG_RATE * spacing
    sudden: Mask = (is_loss | is_pause | is_splice) & lasts
    return sudden


def _credible_steps(times: Seconds, steps: Seconds, sudden: Mask) -> Mask:
    """Mark the steps to follow. Only those of a clock that keeps diverging from the samples are excluded."""
    reach = 2 * _LASTING
    creep = np.abs(_sum_around(times, steps * ~sudden, reach))
    span = np.minimum(times + reach, times[-1]) - np.maximum(times - reach, 0)
    is_steady = (creep <= _MAX_RATE_ERROR * span + 0.001) & (np.abs(steps) <= TOLERANCE)
    sudden_sum = _sum_around(times, np.abs(steps) * sudden, reach) + np.abs(steps)
    credible: Mask = is_steady | (np.where(sudden, sudden_sum, np.abs(steps)) > creep)
    return credible


def _sum_around(times: Seconds, values: Seconds | Mask, reach: float) -> Seconds:
    """For each value, the sum of the others within `reach` seconds of it."""
    totals = np.concatenate([[0.0], np.cumsum(values)])
    sums: Seconds = (
        totals[np.searchsorted(times, times + reach, "right")] - totals[np.searchsorted(times, times - reach)]
    )
    return sums - values


def _with_tolerance(wanted: Seconds, tolerances: Seconds) -> Seconds:
    """Shifts that catch up with `wanted` whenever they are more than the tolerance away from it."""
    shifts, shift = [], 0.0
    for value, tolerance in zip(wanted.tolist(), tolerances.tolist(), strict=True):
        if abs(value - shift) > tolerance:
            shift = value
        shifts.append(shift)
    return np.array(shifts)
