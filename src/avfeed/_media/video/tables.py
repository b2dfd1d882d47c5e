"""Builds an index's timestamps and tables from a list of packets and their display order."""

from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._media.containers.timeline import Ticks, frame_rate
from avfeed._media.video.index import PACKET, StreamInfo, VideoIndex

_MAX_SLACK = 0.002


class Packets(NamedTuple):
    """The columns of `PACKET` that a container states, and which packets it marks as keyframes."""

    start: Ticks
    size: Ticks
    stamp: Ticks
    key: NDArray[np.bool_]


class Timing(NamedTuple):
    """The frames' times from the first, and the fields of `StreamInfo` that follow from them."""

    times: NDArray[np.float64]
    duration: float
    slack: float
    fps: float
    variable_rate: bool


def timing_of(times: NDArray[np.float64], declared: Iterable[Fraction | None], tick: float, last: float) -> Timing:
    """Compute the timing. `last` is the last frame's duration in seconds, which a one-frame video must have."""
    fps, variable = frame_rate(times, declared, tick) if len(times) > 1 else (1 / last, False)
    if last <= 0 or not variable:
        last = 1 / fps
    exact = not variable and np.abs(times - np.arange(len(times)) / fps).max() < 1e-7
    slack = 1e-6 if exact else max(1e-6, min(tick, _MAX_SLACK))
    return Timing(times, round(times.item(-1) + last, 9), slack, fps, variable)


def build_tables(
    info: StreamInfo, packets: Packets, order: Ticks, shown: Ticks, times: NDArray[np.float64]
) -> VideoIndex:
    """Build the index. `order` lists the frames' packets in display order, and `shown` those that are displayed."""
    count = len(packets.size)
    place = np.full(count, -1)
    place[order] = np.arange(len(order))
    # Some muxers mark every packet as a keyframe. A true one is displayed after all that came before it.
    starts = packets.key & (place >= 0) & (place == np.maximum.accumulate(place))
    starts[packets.key.argmax()] = True
    (keys,) = starts.nonzero()
    gop = np.maximum(starts.cumsum() - 1, 0)
    leading = place < place[keys][gop]

    table = np.empty(count, PACKET)
    table["start"], table["stamp"], table["size"] = packets.start, packets.stamp, packets.size
    table["leading"], table["frame"] = leading, -1
    table["frame"][shown] = np.arange(len(shown))
    sources = np.empty((len(shown), 2), np.int32)
    sources[:, 0], sources[:, 1] = shown, keys[np.maximum(gop - leading, 0)[shown]]
    return VideoIndex(info, table, times, sources, keys.astype(np.int32))
