"""`Rows`, which manifest readers return, and building Arrow tables from Python records a block at a time."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from avfeed._base.errors import ManifestError
from avfeed._catalog import json_column
from avfeed._catalog.arrays import flat

_BLOCK = 1 << 15
MAX_COLUMNS = 1024
SAMPLE_SPAN = ("_start_sample", "_stop_sample")  # columns of a span that becomes seconds once its rate is known


class NoItemsError(ManifestError):
    """A manifest is well formed, but has no rows."""


@dataclass(frozen=True)
class Rows:
    """A manifest's rows, with its own column names and its paths as written."""

    source: str  # the manifest's address
    table: pa.Table
    lines: pa.Array | None = None  # each row's line number, where rows are lines
    root: str = ""  # the folder that the manifest says its paths are relative to
    kind: str | None = None  # what the format itself implies
    separator: str | None = None  # set if all cells are text, split at this character
    paths_checked: bool = False  # none is "" or has spaces around it; a null is a row that has no media
    subfolder: str = ""  # where the layout keeps its media, if the paths leave that out
    media_optional: bool = False  # whether a row may have no file
    rates_vary: bool = False  # the corpus is known to mix sample rates, which is no reason to probe every file
    may_lack_files: bool = False  # many listed files may be missing, so all are looked for

    def place(self, row: int) -> str:
        """A row's file and line or entry number, for error messages."""
        return f"{self.source}, entry {row + 1}" if self.lines is None else f"{self.source}, line {self.lines[row]}"


def with_copies(table: pa.Table, **copies: tuple[str, ...]) -> pa.Table:
    """Add each missing column as a copy of the first of its alternatives that the table has."""
    for name, alternatives in copies.items():
        present = [other for other in alternatives if other in table.column_names]
        if present and name not in map(str.lower, table.column_names):
            table = table.append_column(name, table[present[0]])
    return table


def is_total(path: str) -> bool:
    """Whether a last row with this in place of a path is a spreadsheet's sum."""
    return path.lower().rstrip(":") in ("total", "totals", "grand total", "sum")


def from_records(source: str, records: Iterable[Mapping[str, Any]]) -> pa.Table:
    """A column for each key that any record has, with the values as they are written."""
    columns: dict[str, list[pa.Array]] = {}
    stream, done = iter(records), 0
    while block := list(islice(stream, _BLOCK)):
        for keys in dict.fromkeys(map(tuple, block)):
            columns.update({name: [pa.nulls(done)] for name in keys if name not in columns})
            if len(columns) > MAX_COLUMNS:
                raise ManifestError(f"{source}: its entries have over {MAX_COLUMNS} different keys, which is the limit")
        for name, parts in columns.items():
            parts.append(json_column.from_python([record.get(name) for record in block]))
        done += len(block)
    return pa.table({json_column.encodable(name): json_column.concatenated(parts) for name, parts in columns.items()})


def concatenated(tables: list[pa.Table]) -> pa.Table:
    """Concatenate tables, with nulls where one lacks a column."""
    names = dict.fromkeys(name for table in tables for name in table.column_names)
    parts = {name: [flat(t[name]) if name in t.column_names else pa.nulls(len(t)) for t in tables] for name in names}
    return pa.table({name: json_column.concatenated(arrays) for name, arrays in parts.items()})
