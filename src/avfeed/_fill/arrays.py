"""Fills a batch key with arrays, from `.npy` and `.safetensors` files, or lists in the catalog's rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import is_valid, to_numbers
from avfeed._base.errors import ManifestError, MediaError, warn
from avfeed._catalog.arrays import is_list, is_number
from avfeed._catalog.second_media import SOURCE_SECONDS
from avfeed._catalog.table import WINDOW_START, Table
from avfeed._fill.media import Media
from avfeed._fill.output import Groups, Output, Slots
from avfeed._fill.part import Part
from avfeed._fill.protocol import Allocate, Batch
from avfeed._fill.spans import Spans
from avfeed._fill.stacker import Stacker
from avfeed._media.arrays import parse_array_type, prefetch_rows, read_rows

ArrayType = tuple[np.dtype[Any], tuple[int, ...]]  # the dtype, and the axes after the first


class Arrays(ABC):
    """The arrays of all rows of one source."""

    counts: NDArray[np.int64]  # the length of each one's first axis
    absent: NDArray[np.bool_]
    overrun: NDArray[np.bool_]  # the rows whose span starts past their array's end
    types: list[ArrayType]
    type_of_row: NDArray[np.integer]  # an index into `types`; -1 where there is no array

    @abstractmethod
    def read(self, row: int, first: int, count: int) -> NDArray[Any]:
        """At most `count` entries of a row's array, from `first` on."""

    def prefetch(self, row: int, first: int, count: int) -> None:  # noqa: B027 (lists are in memory)
        """Prefetch those entries, if they are remote."""


class ArrayFiles(Arrays):
    """One file for each row. With a `rate`, a row that is a span takes that span of its file."""

    def __init__(self, table: Table, rate: float | None) -> None:
        self._path, self.absent = table.reader("path"), table.absent()
        total = table.numbers("num_frames", 0).astype(np.int64)
        self._firsts, self.counts = np.zeros(len(table), np.int64), total
        cut_at = table.store.settings.get("rate", rate)
        if cut_at != rate:
            warn(f"this pack's arrays were cut to their spans at rate={cut_at:g}, not {rate}; pack the source again")
        if rate and table.has("offset"):
            offsets = table.numbers("offset", np.nan)
            self._firsts = np.minimum(np.rint(np.nan_to_num(offsets) * rate), total).astype(np.int64)
            listed = np.where(np.isnan(offsets), np.nan, np.rint(table.numbers("duration", np.nan) * rate))
            self.counts = np.fmin(total - self._firsts, listed).astype(np.int64)
        self.overrun = (self._firsts > 0) & (self._firsts >= total)
        names = table.column("array_type") if table.has("array_type") else pa.nulls(len(table))
        encoded = pc.dictionary_encode(names.cast(pa.string()))
        self.types = [parse_array_type(name) for name in encoded.dictionary.to_pylist()]
        self.type_of_row = to_numbers(encoded.indices.fill_null(-1))

    def read(self, row: int, first: int, count: int) -> NDArray[Any]:
        first, count = self._within(row, first, count)
        values = read_rows(self._path(row), first, count)
        dtype, shape = self.types[self.type_of_row[row]]
        if values.shape != (count, *shape) or values.dtype.kind != dtype.kind:
            raise MediaError(self._path(row), "its shape or type has changed since it was scanned; scan again")
        return values

    def prefetch(self, row: int, first: int, count: int) -> None:
        prefetch_rows(self._path(row), *self._within(row, first, count))

    def _within(self, row: int, first: int, count: int) -> tuple[int, int]:
        first = min(first, self.counts.item(row))
        return self._firsts.item(row) + first, min(count, self.counts.item(row) - first)


class ArrayColumn(Arrays):
    """A list of numbers in each row, or a list of such lists. It starts where the item does.

    A row that `Catalog.windows` made has its recording's list, and with a `rate` takes its own part of that.
    """

    def __init__(self, table: Table, name: str, rate: float | None) -> None:
        column = table.column(name)
        self.absent, self.overrun = ~is_valid(column), np.zeros(len(table), bool)
        self.counts = to_numbers(pc.list_value_length(column).fill_null(0)).astype(np.int64)
        self._starts = np.cumsum(self.counts) - self.counts
        values, shape = column.flatten(), []
        while is_list(values):
            lengths = pc.unique(pc.list_value_length(values)).to_pylist()
            if len(lengths) > 1 or None in lengths:
                raise ManifestError(f"the inner lists of the column {name!r} must have one length, got {lengths[:5]}")
            shape.append(lengths[0] if lengths else 0)
            values = values.flatten()
        if values.null_count or not (is_number(values) or pa.types.is_boolean(values.type)):
            found = "gaps" if values.null_count else values.type
            raise ManifestError(
                f"the lists of the column {name!r} must hold numbers, got {found}; use Column for those"
            )
        self._values = to_numbers(values).reshape(int(self.counts.sum()), *shape)
        self.types, self.type_of_row = [(self._values.dtype, tuple(shape))], -self.absent.astype(np.int8)
        if rate and table.has(WINDOW_START):
            starts = table.numbers(WINDOW_START, np.nan)
            seconds = table.numbers(SOURCE_SECONDS, np.nan) if table.store.packed else table.seconds()
            firsts = np.minimum(np.rint(np.nan_to_num(starts) * rate), self.counts).astype(np.int64)
            self.overrun = (firsts > 0) & (firsts == self.counts)
            self._starts += firsts
            listed = np.where(np.isnan(starts), np.nan, np.rint(seconds * rate))
            self.counts = np.fmin(self.counts - firsts, listed).astype(np.int64)

    def read(self, row: int, first: int, count: int) -> NDArray[Any]:
        start = self._starts.item(row)
        return self._values[start : start + self.counts.item(row)][first : first + count]


def is_list_column(table: Table, source: str) -> bool:
    return is_list(table.array(source))


def arrays_of(media: Media, source: str, rate: float | None) -> Arrays:
    """The arrays that a column or a suffix names."""

    def find() -> Arrays:
        if is_list_column(media.table, source):
            return ArrayColumn(media.table, source, rate)
        return ArrayFiles(media.scan(source, "array"), rate)

    return media.memo(("arrays", source, rate), find)


@dataclass(frozen=True, eq=False, kw_only=True)
class ArrayOutput(Output):
    """Arrays, padded on their first axis. The read is `Spans` at `rate`, or None for the whole of each."""

    rate: float | None
    stacker: Stacker
    windowed: bool  # the stacker's least width is then that of every row

    def layout(self, groups: Groups, compact: bool) -> Slots:
        if self.windowed:
            return self.stacker.layout()
        counts = (arrays_of(media, self.source, self.rate).counts[rows].max() for media, rows in groups)
        return self.stacker.layout(int(max(counts, default=0)))

    def fill(self, part: Part, read: Spans | None) -> None:
        arrays = arrays_of(part.media, self.source, self.rate)
        for position, (row, first, count) in enumerate(self._ranges(arrays, part, read)):
            try:
                values = None if arrays.absent[row] else arrays.read(row, first, count)
            except MediaError as error:
                part.errors[position] = error
                continue
            if read is not None and values is not None:
                values = read.looped(position, self.rate or 0, values, 0, "edge")
            self.stacker.put(part, position, values)

    def prefetch(self, part: Part, read: Spans | None) -> None:
        arrays = arrays_of(part.media, self.source, self.rate)
        for row, first, count in self._ranges(arrays, part, read):
            if not arrays.absent[row]:
                arrays.prefetch(row, first, count)

    def finish(self, batch: Batch, allocate: Allocate, compact: bool) -> None:
        self.stacker.finish(batch, allocate)

    def padding(self, batch: Batch) -> tuple[int, int] | None:
        return self.stacker.padding(batch)

    def _ranges(self, arrays: Arrays, part: Part, read: Spans | None) -> list[tuple[int, int, int]]:
        """Each item's row, first entry and number of entries."""
        if read is None:
            firsts, counts = np.zeros(len(part.rows), np.int64), arrays.counts[part.rows]
        else:
            firsts, counts = read.ranges(self.rate or 0)
        return list(zip(part.rows.tolist(), firsts.tolist(), counts.tolist(), strict=True))
