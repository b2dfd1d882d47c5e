"""`Catalog.windows`: long items cut into spans."""

from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avfeed._base.arguments import check_positive
from avfeed._base.arrow import from_numbers, is_valid
from avfeed._catalog.arrays import is_text, with_column
from avfeed._catalog.editing import with_span_columns
from avfeed._catalog.frame_rows import frame_rates, is_picture
from avfeed._catalog.listing import is_probed
from avfeed._catalog.table import WINDOW_START, Table, nullable
from avfeed._catalog.video_spans import with_span_frames
from avfeed._plan.keys import derive_each

T = TypeVar("T", bound=Table)

_LISTED_REMAINDER = 0.1  # seconds; less than this at the end of a listed length may be only its rounding
_MAX_ROWS = 1 << 31
_ID_KEY = 0x77696E646F7773  # Row ids decide the draws and lie in saved catalogs, so this never changes.


def windows(table: T, seconds: float, hop: float) -> T:
    check_positive("seconds", seconds)
    check_positive("hop", hop)
    seconds, hop = float(seconds), float(hop)
    _check_cuttable(table)
    is_timed = _timed_rows(table)
    lengths = np.where(is_timed, table.seconds(), 0.0)
    counts = _window_counts(lengths, _least_remainder(table), seconds, hop)
    rows = np.repeat(np.arange(len(table)), counts)
    numbers = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    starts, is_window = numbers * hop, is_timed[rows]
    offset = (table.numbers("offset", 0.0)[rows] + starts).round(9)
    duration = np.minimum((lengths[rows] - starts).round(9), seconds)
    offset = np.where(is_window, offset, table.numbers("offset", np.nan)[rows])
    duration = np.where(is_window, duration, table.numbers("duration", np.nan)[rows])
    is_cut = is_window & ((counts[rows] > 1) | (duration < lengths[rows] - _LISTED_REMAINDER))
    stored = with_span_columns(table, _repeated(table, rows, is_cut), offset, duration)
    ids = derive_each(derive_each(_ID_KEY, table.numbers("row_id", 0))[rows], numbers) >> np.uint64(1)
    stored = with_column(stored, "row_id", from_numbers(ids.astype(np.int64)))
    earlier = table.numbers(WINDOW_START, np.nan)[rows]
    stored = with_column(stored, WINDOW_START, nullable(np.where(is_cut, np.nan_to_num(earlier) + starts, earlier)))
    result = table.with_stored(stored)
    return with_span_frames(result, ~result.errors())


def _check_cuttable(table: Table) -> None:
    if table.kind not in ("audio", "video", "frames"):
        raise ValueError(f"windows cuts audio, videos and frame folders, but these items are of kind {table.kind!r}")
    if table.store.packed:
        raise ValueError("a pack's rows cannot be cut; call windows on the source's catalog, and pack the result")
    if (joined := table.array("expand_wav")) is not None and len(joined.flatten()):
        raise ValueError("rows that join the files in their 'expand_wav' cannot be cut; filter those out first")


def _timed_rows(table: Table) -> NDArray[np.bool_]:
    """The rows that can be cut. Single images, and rows with no readable file, stay as they are."""
    is_timed = ~(table.errors() | table.absent() | is_picture(table))
    is_known = ~np.isnan(table.seconds())
    timeless = is_timed & ~is_known & (table.kind == "frames")
    if timeless.any():
        raise ValueError(
            f"{table.reader('path')(int(timeless.argmax()))}: its frames have no times, so it cannot be cut into "
            "seconds; give the rows a rate first, as in catalog.with_columns(fps=25)"
        )
    return is_timed & is_known


def _least_remainder(table: Table) -> NDArray[np.float64]:
    """For each row, the shortest remainder in seconds that gets its own window: one sample, or one frame."""
    if table.kind != "audio":
        rates = frame_rates(table)
        return np.asarray(0.99 / np.where(rates > 0, rates, np.inf))
    if not is_probed(table):
        return np.full(len(table), _LISTED_REMAINDER)
    return np.asarray(0.99 / table.numbers("sample_rate", np.inf))


def _window_counts(
    lengths: NDArray[np.float64], least: NDArray[np.float64], seconds: float, hop: float
) -> NDArray[np.int64]:
    """The whole windows of each item, and a shorter one if they leave enough of its end."""
    whole = np.floor((lengths - seconds) / hop + 1e-9).clip(-1) + 1
    covered = (whole - 1) * hop + max(seconds, hop)
    counts = np.where(whole > 0, whole + (lengths - covered >= least), 1)
    if counts.sum() > _MAX_ROWS:
        raise ValueError(f"windows every {hop:g} s would be {counts.sum():,.0f} rows; seconds and hop are in seconds")
    return counts.astype(np.int64)


def _repeated(table: Table, rows: NDArray[np.int64], is_cut: NDArray[np.bool_]) -> pa.Table:
    """The columns of each window's item. The text of a whole item is not that of a part, so it moves to `full_text`."""
    text = table.array("text")
    if text is None or not is_cut.any():
        return table.stored.take(from_numbers(rows))
    stored = with_column(table.stored, "text", pa.nulls(len(table))).take(from_numbers(rows))
    stored = with_column(stored, "text", text.take(pa.array(rows, mask=is_cut)))
    if table.has("full_text"):
        return stored
    if not is_text(text):
        return stored.append_column("full_text", text.take(from_numbers(rows)))
    # A long recording's transcript is kept once, and not in each of its windows.
    indices = pa.array(rows, mask=~is_valid(text)[rows])
    return stored.append_column("full_text", pa.DictionaryArray.from_arrays(indices, text.fill_null("")))
