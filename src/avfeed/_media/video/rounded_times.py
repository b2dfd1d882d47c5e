"""Matches a user's timestamps to frames, even if they were rounded to float32 or to milliseconds.

A rounded timestamp lies slightly before or after the frame's start, and could otherwise select the neighboring frame.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avfeed._media.video.index import VideoIndex

Seconds = NDArray[np.float64]
Numbers = NDArray[np.int64]

_NOISE = 1e-9  # what float64 arithmetic may add to a time
_HALF_MILLISECOND = 0.00051  # with a margin for the ticks of a 90 kHz clock
_RATE_SLACK = 1e-3  # frames by which a time worked out from a constant rate may be off


def is_rounding_of(given: Seconds, exact: Seconds, slack: float | Seconds) -> NDArray[np.bool_]:
    """Whether each given time is the exact one as float32, rounded to 3, 4 or 5 decimals, or truncated to 3.

    `slack` is how far the file's own timestamps may be from the true times.
    """
    is_near: NDArray[np.bool_] = np.abs(exact - given) <= 0.001 + slack + np.abs(given) * 2.0**-23
    if not is_near.any():
        return is_near
    single = np.where(is_near, given, 0).astype(np.float32)
    milliseconds = np.round(given, 3)
    is_single = np.abs(single - given) <= _NOISE
    in_milliseconds = (np.abs(milliseconds - given) <= _NOISE) | (is_single & (milliseconds.astype("f4") == single))
    lost = exact - milliseconds
    by_milliseconds = ((lost >= -_HALF_MILLISECOND) & (lost < 0.001 - _NOISE)) | (np.abs(lost) <= slack + _NOISE)
    by_single = np.abs(exact - single) <= np.spacing(np.abs(single)) / 2 + slack
    if (printed := is_near & by_single & ~is_single & ~in_milliseconds).any():  # a float32 that passed through text
        is_single[printed] = np.abs(single[printed].astype(str).astype(np.float64) - given[printed]) <= _NOISE
    is_rounded = (in_milliseconds & by_milliseconds) | (is_single & by_single)
    for decimals in (4, 5):
        has_so_few = np.abs(np.round(given, decimals) - given) <= _NOISE
        is_rounded |= has_so_few & (np.abs(exact - given) <= 0.5 * 10.0**-decimals + slack + _NOISE)
    matches: NDArray[np.bool_] = is_near & is_rounded
    return matches


def span_frames(index: VideoIndex, offsets: ArrayLike, durations: ArrayLike) -> tuple[Numbers, Numbers]:
    """The first frame and the stop frame of each span of a file. A duration of NaN reaches the file's end.

    A span holds the frames that come on display within it. If none does soon, it starts with the one on display.
    """
    info, times = index.info, index.times
    offset, duration = np.atleast_1d(offsets).astype(np.float64), np.atleast_1d(durations).astype(np.float64)

    def time_of(numbers: NDArray[Any]) -> Seconds:
        return np.where(numbers < len(times), times.take(numbers, mode="clip"), info.duration)

    edges = np.searchsorted(times, np.stack([offset, offset + duration]) - info.slack)
    first, stop = _undo_rounding(edges[0], edges[1], offset, duration, time_of, info.slack)
    starts_on_frame = (first < stop) & (time_of(first) - offset < 1.5 / info.fps)
    first = np.where(starts_on_frame, first, np.maximum(first - 1, 0))
    return first, np.maximum(stop, first + 1)


def span_frames_at_rate(
    fps: ArrayLike, num_frames: ArrayLike, offsets: ArrayLike, durations: ArrayLike
) -> tuple[Numbers, Numbers]:
    """`span_frames` for frames at a constant rate, with a rate and a length for each span. A span may be empty.

    Where the rate is NaN, a span from 0 holds all frames and any other none.
    """
    arrays = (np.atleast_1d(values).astype(np.float64) for values in (fps, num_frames, offsets, durations))
    rate, total, offset, duration = np.broadcast_arrays(*arrays)
    rate = np.where(rate > 0, rate, np.nan)
    first = np.where(offset > 0, np.ceil(offset * rate - _RATE_SLACK), 0)
    stop = np.ceil((offset + duration) * rate - _RATE_SLACK)
    first, stop = _undo_rounding(first, stop, offset, duration, lambda numbers: numbers / rate, _NOISE)
    stop = np.where(np.isnan(first), 0, np.fmin(stop, total))
    first = np.nan_to_num(first)
    return first.astype(np.int64), np.maximum(stop, first).astype(np.int64)


def _undo_rounding(
    first: NDArray[Any],
    stop: NDArray[Any],
    offset: Seconds,
    duration: Seconds,
    time_of: Callable[[NDArray[Any]], Seconds],
    slack: float,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Move each edge back by a frame, if it lies past that frame's time only because it was rounded up."""

    def is_closer_to_previous(edge: Seconds, numbers: NDArray[Any]) -> NDArray[np.bool_]:
        return (numbers > 0) & (2 * edge < time_of(numbers - 1) + time_of(numbers))

    first = first - (is_closer_to_previous(offset, first) & is_rounding_of(offset, time_of(first - 1), slack))
    end, last_time = offset + duration, time_of(stop - 1)
    # A manifest rounds either the end or the duration.
    is_rounded = is_rounding_of(end, last_time, slack) | is_rounding_of(duration, last_time - time_of(first), slack)
    return first, stop - (is_closer_to_previous(end, stop) & is_rounded & (stop - 1 > first))
