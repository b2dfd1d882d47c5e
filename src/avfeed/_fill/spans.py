"""The read of a stretch of time: of a soundtrack, of audio files or of arrays."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Spans(NamedTuple):
    """For each row, `counts` positions from `starts` on. Fewer are given where the medium ends."""

    starts: NDArray[np.float64]  # in seconds of the item
    counts: NDArray[np.int64]  # at the output's rate; 0 for an absent medium
    periods: NDArray[np.int64] | None = None  # where above 0, the row goes back to position 0 after so many
    lead: float = 0.0  # the seconds of the medium that lie before the item's time 0

    def ranges(self, rate: float) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The first position and the number of positions to read. A row that loops needs its whole period."""
        firsts = np.rint((self.starts + self.lead) * rate).astype(np.int64)
        if self.periods is None:
            return firsts, self.counts
        loops = self.periods > 0
        return np.where(loops, round(self.lead * rate), firsts), np.where(loops, self.periods, self.counts)

    def looped(self, position: int, rate: float, values: NDArray[Any], axis: int) -> NDArray[Any]:
        """Turn what was read for a row's range into the row. A medium shorter than the period is filled with zeros."""
        period = 0 if self.periods is None else self.periods.item(position)
        if not period:
            return values
        missing = [(0, 0)] * values.ndim
        missing[axis] = 0, period - values.shape[axis]
        first = round(self.starts.item(position) * rate)
        wanted = np.arange(first, first + self.counts.item(position))
        return np.pad(values, missing).take(wanted, axis, mode="wrap")
