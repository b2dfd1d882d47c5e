"""Works out a row's position in its file, and the playback time of each of its frames."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._catalog.file_store import first_frame_time
from avfeed._catalog.frame_rows import frame_rates
from avfeed._catalog.item import TableItem
from avfeed._media.video.reader import FrameSource
from avfeed._ops.frame_sampling import FRAME_TOLERANCE

_VARIABLE_RATE_TICKS = 100.0  # a second
_MAX_UNEVEN_SECONDS = 30.0  # uneven frames that are spread over more are not played at their true speed


class Stretch(NamedTuple):
    """A part of an item, in seconds from its time 0."""

    start: float
    stop: float
    looped: bool = False


class Timing(NamedTuple):
    """Where some frames lie in their video, and how they play at their true speed."""

    stretch: Stretch | None  # None if the frames have no times
    fps: float | None  # None if they cannot play at their true speed
    ticks: list[int] | None = None  # as in `View`


def frame_timing(video: FrameSource, indices: Sequence[int], fps: float | None, start: float | None) -> Timing:
    """`fps` is the output's, if it chooses frames by time. `start` is where the row's other outputs start, if known."""
    if math.isnan(video.fps):
        return Timing(None, None)
    numbers = np.asarray(indices)
    times, steps = video.times[numbers], np.diff(numbers)
    starts_with_others = start is not None and video.indices_at(start) == numbers[0]
    first = start if start is not None and starts_with_others else float(times[0])
    is_aligned = start is None or starts_with_others
    wraps = bool((steps < 0).any())
    # Without a start, the frames are those of a recipe that has no other way of choosing them than by `fps`.
    if fps is not None and is_aligned and (start is None or _are_at_rate(video, numbers, first, fps)):
        if wraps:
            return Timing(Stretch(0.0, video.duration, looped=True), fps)
        return Timing(Stretch(first, min(first + len(numbers) / fps, video.duration)), fps)
    after_last = int(numbers.max()) + 1
    stop = float(video.times[after_last]) if after_last < len(video) else video.duration
    strides = np.unique(steps % len(video)).tolist() or [1]
    is_even = len(strides) == 1 and strides[0] > 0 and not video.variable_rate and is_aligned
    if is_even and not (wraps and 2 * strides[0] > len(video)):  # Such a stride is a step backwards.
        return Timing(Stretch(float(times.min()), stop, looped=wraps), video.fps / strides[0])
    stretch = Stretch(float(times.min()), stop)
    zero = first if is_aligned or start is None else start
    if wraps or first < zero or stop - zero > _MAX_UNEVEN_SECONDS:
        return Timing(stretch, None)
    rate = _VARIABLE_RATE_TICKS if video.variable_rate else video.fps
    return Timing(stretch, rate, np.rint((times - zero) * rate).clip(0).astype(int).tolist())


def _are_at_rate(video: FrameSource, numbers: NDArray[np.int64], start: float, fps: float) -> bool:
    """Whether these frames are the ones on display at `fps` from `start` on, looped or not."""
    times = start + np.arange(len(numbers)) / fps
    return any(np.array_equal(video.indices_at(at), numbers) for at in (times, (times + 1e-7) % video.duration))


def file_offset(item: TableItem) -> float:
    """The seconds of its file that lie before an item's time 0. In a pack, of the file that was packed."""
    table = item.catalog
    offset = float(item.get("source_offset" if table.store.packed else "offset", 0.0))
    if not offset or table.kind not in ("video", "frames"):
        return offset
    if not table.store.packed:
        return first_frame_time(table, item.index)
    fps = float(frame_rates(table)[item.index])
    if item.get("variable_rate") or not fps > 0:
        return offset
    return math.ceil(offset * fps - FRAME_TOLERANCE) / fps  # A span starts at its first frame.


def stretch_text(item: TableItem, stretch: Stretch) -> str:
    offset = file_offset(item)
    return f"{offset + stretch.start:,.2f} to {offset + stretch.stop:,.2f} s" + (", looped" if stretch.looped else "")


def frames_text(item: TableItem, indices: Sequence[int], total: int) -> str:
    offset = file_offset(item)
    counted_from = f", counted from {offset:,.2f} s" if offset else ""
    return f"frames {min(indices)} to {max(indices)} of {total:,}{counted_from}"


def whole_item(item: TableItem) -> Stretch | None:
    seconds = float(item.catalog.seconds()[item.index])
    return None if math.isnan(seconds) else Stretch(0.0, seconds)


def vague_position(item: TableItem | None) -> str:
    """Describe the position of a row when only its item is known."""
    stretch = None if item is None else whole_item(item)
    return "" if item is None or stretch is None else f"within {stretch_text(item, stretch)}"
