"""`Catalog.with_columns`: converts users' values to columns, and revalidates spans and channels that change."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import to_floats
from avfeed._catalog.arrays import flat, is_number, with_column
from avfeed._catalog.frame_rows import file_seconds
from avfeed._catalog.json_column import from_python
from avfeed._catalog.kinds import FACTS
from avfeed._catalog.listing import (
    as_channels,
    channel_fault,
    is_probed,
    lacks_channel,
    overshoots,
    with_errors,
)
from avfeed._catalog.table import WINDOW_START, Table, nullable
from avfeed._catalog.video_spans import with_checked_spans

T = TypeVar("T", bound=Table)

_OWNED = ("row_id", "path", "file_num_frames", "num_codebooks", "expand_wav", *FACTS)
_OWNED_IN_PACKS = ("source_path", "source_offset", "source_duration")
_SPAN = ("offset", "duration")
_SPAN_ERROR, _CHANNEL_ERROR = "but its span reaches", "but its row's channel is"


def with_columns(table: T, columns: Mapping[str, Any]) -> T:
    for name in columns:
        _check_name(table, name)
    arrays = {name: _as_column(name, values, len(table)) for name, values in columns.items()}
    spans = {name: _seconds(name, arrays.pop(name)) for name in _SPAN if name in arrays}
    if "fps" in arrays:
        arrays["stated_fps"] = _frame_rates(arrays.pop("fps"))
    if "channel" in arrays:
        arrays["channel"] = as_channels(arrays["channel"])
        if pa.types.is_integer(arrays["channel"].type) and table.store.packed:
            raise _fixed_by_pack("channel")
    stored = table.stored
    for name, array in arrays.items():
        stored = with_column(stored, name, array)
    result = table.with_stored(stored)
    if "label" in arrays:  # The names of the classes were those of the old numbers.
        result.meta = {name: value for name, value in table.meta.items() if name != "classes"}
    if "channel" in arrays and table.kind == "audio":
        result = _with_checked_channels(result)
    if spans:
        return _with_spans(result, spans.get("offset"), spans.get("duration"))
    return with_checked_spans(_without_errors(result, _SPAN_ERROR)) if "fps" in columns else result


def _check_name(table: Table, name: str) -> None:
    is_rate = name == "fps" and table.kind == "frames"  # A frame folder has no rate of its own.
    is_owned = name in _OWNED or (table.store.packed and name in _OWNED_IN_PACKS)
    if name.startswith("_") or (is_owned and not is_rate):
        raise ValueError(f"the column {name!r} is avfeed's own, and cannot be set; choose another name")
    if name in _SPAN and table.kind not in ("audio", "video", "frames"):
        raise ValueError(f"{name!r} sets a span, and items of kind {table.kind!r} have none; choose another name")
    if (name in _SPAN or is_rate) and table.store.packed:
        raise _fixed_by_pack(name)


def _fixed_by_pack(name: str) -> ValueError:
    return ValueError(f"a pack has fixed each row's {name!r}; set it on the source's catalog, and pack that")


def _as_column(name: str, values: Any, count: int) -> pa.Array:
    if values is None or isinstance(values, str | bytes | Number | np.generic | Mapping | pa.Scalar):
        value = values.item() if isinstance(values, np.generic) else values
        one = pa.repeat(value, 1) if isinstance(value, pa.Scalar) else from_python([value])
        return one.take(np.zeros(count, np.int64))
    try:
        column = _converted(values)
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(f"the values of {name!r} do not make a column: {error}") from error
    if column is None:
        raise TypeError(
            f"the column {name!r} must be an array, a list or one value for all rows, got {type(values).__name__}"
        )
    if len(column) != count:
        raise ValueError(f"the column {name!r} has {len(column):,} values, but the catalog has {count:,} rows")
    return column


def _converted(values: Any) -> pa.Array | None:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return flat(values)
    if hasattr(values, "isna"):  # pandas, whose NaN stands for a missing value
        if values.dtype != object:
            return flat(pa.array(values))
        return from_python([None if gap else value for value, gap in zip(values, values.isna(), strict=True)])
    if isinstance(values, Sequence) and _are_vectors_of_one_type(values):
        # A Python object for each number would take gigabytes for the frame labels of a large corpus.
        offsets = np.cumsum([0, *map(len, values)])
        return pa.LargeListArray.from_arrays(offsets, np.concatenate(values))
    if isinstance(values, Sequence):
        return from_python([value.tolist() if hasattr(value, "tolist") else value for value in values])
    if not hasattr(values, "__array__"):
        return None
    array = np.array(values, subok=True)  # a copy, since a catalog never changes
    if array.ndim == 0:
        return None
    if array.dtype == object:
        return _converted(array.tolist())
    column = pa.array(array.reshape(-1))
    for axis in range(array.ndim - 1, 0, -1):
        offsets = np.arange(np.prod(array.shape[:axis]) + 1) * array.shape[axis]
        column = pa.LargeListArray.from_arrays(offsets, column)
    return flat(column)


def _are_vectors_of_one_type(values: Sequence[Any]) -> bool:
    """Whether the values are all 1-D numeric arrays of the same dtype."""
    if not all(type(value) is np.ndarray and value.ndim == 1 for value in values):
        return False
    dtypes = {value.dtype for value in values}
    return len(dtypes) == 1 and dtypes.pop().kind in "iuf"


def _seconds(name: str, column: pa.Array) -> Any:
    """A column of times as floats, with NaN for gaps."""
    if not (is_number(column) or pa.types.is_null(column.type)):
        raise ValueError(f"{name!r} must hold numbers, got {column.type}")
    values = to_floats(column.cast(pa.float64(), safe=False))
    if (wrong := (values < 0) | (values > 1e9)).any():
        raise ValueError(f"row {wrong.argmax()}: {values[wrong.argmax()]:g} is not a possible {name}")
    return values


def _frame_rates(column: pa.Array) -> pa.Array:
    rates = _seconds("fps", column)
    if (rates == 0).any():
        raise ValueError(f"row {(rates == 0).argmax()}: 0 is not a possible fps")
    return nullable(rates)


def _with_spans(table: T, offset: Any, duration: Any) -> T:
    """Set the spans. Without an offset a row starts where it did, and without a duration it ends where it did."""
    old_offset = table.numbers("offset", 0.0)
    old_end = old_offset + np.fmin(table.seconds(), table.numbers("duration", np.nan))
    offset = old_offset if offset is None else np.where(np.isnan(offset), old_offset, offset)
    rest = np.maximum(old_end - offset, 0.0).round(9)
    duration = rest if duration is None else np.where(np.isnan(duration), rest, duration)
    result = _without_errors(table.with_stored(with_span_columns(table, table.stored, offset, duration)), _SPAN_ERROR)
    if table.has(WINDOW_START):
        moved = table.numbers(WINDOW_START, np.nan) + offset - old_offset
        result = result.with_stored(with_column(result.stored, WINDOW_START, nullable(moved.clip(0))))
    if table.kind != "audio":
        return with_checked_spans(result)
    counted = table.numbers("num_samples", np.nan) / table.numbers("sample_rate", np.nan)
    seconds = np.fmin(file_seconds(table), counted)
    causes = overshoots(offset, duration, seconds, among=~result.errors())
    return result.with_stored(with_errors(result.stored, causes))


def with_span_columns(table: Table, stored: pa.Table, offset: Any, duration: Any) -> pa.Table:
    """Write spans into rows of `table`. An `end` that gave the old spans follows them."""
    stored = with_column(with_column(stored, "offset", nullable(offset)), "duration", nullable(duration))
    end = table.array("end")
    if end is None or not is_number(end) or table.array("offset") is None:
        return stored
    old_end = table.numbers("offset", np.nan) + table.numbers("duration", np.nan)
    is_label = (abs(table.numbers("end", np.nan) - old_end) > 1e-6).any()
    return stored if is_label else with_column(stored, "end", nullable((offset + duration).round(9)))


def _with_checked_channels(table: T) -> T:
    table = _without_errors(table, _CHANNEL_ERROR)
    if not is_probed(table):
        return table
    channel, channels = table.reader("channel"), table.reader("channels")
    rows = np.flatnonzero(lacks_channel(table) & ~table.errors()).tolist()
    return table.with_stored(
        with_errors(table.stored, {row: channel_fault(channel(row), channels(row)) for row in rows})
    )


def _without_errors(table: T, wording: str) -> T:
    """Drop the errors that were about a column which has been replaced."""
    errors = table.array("error")
    if errors is None or errors.null_count == len(errors):
        return table
    kept = pc.if_else(pc.match_substring(errors, wording), None, errors)
    return table.with_stored(with_column(table.stored, "error", kept))
