"""`Spans`: the time range that each row should read from a video's audio, an audio file or an array."""

import math
from fractions import Fraction
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Spans(NamedTuple):
    """For each row, `counts` positions from `starts` on. Fewer are given where the medium ends."""

    starts: NDArray[np.float64]  # in seconds of the item
    counts: NDArray[np.int64]  # at the output's rate; 0 for an absent medium
    periods: NDArray[np.float64] | None = None  # where above 0, the row goes back to time 0 after so many seconds
    lead: float = 0.0  # the seconds of the medium that lie before the item's time 0
    speeds: list[Fraction] | None = None  # of a `Speed`. If it is folded, loops count in the time of the output.

    def ranges(self, rate: float) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The first position and the number of positions to read. A row that loops needs its whole period."""
        firsts = np.rint((self.starts + self.lead) * rate).astype(np.int64)
        if self.periods is None:
            return firsts, self.counts
        loops, wholes = self.periods > 0, np.ceil(self.periods * rate - 1e-6).astype(np.int64)
        return np.where(loops, round(self.lead * rate), firsts), np.where(loops, wholes, self.counts)

    def looped(
        self,
        position: int,
        rate: float,
        values: NDArray[Any],
        axis: int,
        fill: Literal["constant", "edge"] = "constant",
    ) -> NDArray[Any]:
        """Turn what was read for a row's range into the row. `fill` is how `np.pad` fills a medium that ends early.

        Positions are found by time, so outputs stay in step even if the period is no whole number of their positions.
        """
        period = 0.0 if self.periods is None else round(self.periods.item(position) * rate, 6)
        if not (period and values.size):
            return values
        missing = [(0, 0)] * values.ndim
        missing[axis] = 0, max(math.ceil(period) - values.shape[axis], 0)
        centres = round(self.starts.item(position) * rate) + np.arange(self.counts.item(position)) + 0.5
        return np.pad(values, missing, fill).take((centres % period).astype(np.int64), axis)
