"""Rows that name no media, or a list of files.

A row's `path` is its first file, and null if it has none. The hidden column `FILES` has all, where there are several.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import from_numbers, is_valid
from avfeed._base.errors import ManifestError
from avfeed._catalog import json_column
from avfeed._catalog.arrays import flat, is_list, is_text, with_column
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.file_lists import FILES, files_in_cell, with_listed_frames
from avfeed._catalog.kinds import FACTS, KINDS
from avfeed._catalog.table import ABSENT
from avfeed._scan.column_names import path_columns, plain, recognise
from avfeed._scan.manifests.rows import Rows, concatenated


def with_first_files(rows: Rows, rename: Mapping[str, str], kind: str | None) -> tuple[Rows, Mapping[str, str]]:
    """Add `path` and `FILES` unless each row names one file. The columns that name them stay as they are written.

    The second result is what is left to do of `rename`.
    """
    table = rows.table
    found = recognise(table.column_names, rename, kind)
    chosen = next((old for old, new in found.items() if new == "path"), None)
    if chosen is None or rows.paths_checked or not _is_irregular(flat(table[chosen]), rows.media_optional):
        return rows, rename
    if "path" in rename.values():
        columns = [chosen]
    else:
        columns = [name for name in path_columns(table.column_names, kind) if found.get(name, "path") == "path"]
    lists: list[list[str]] = [[] for _ in range(len(table))]
    for name in columns:
        for row, cell in enumerate(table[name].to_pylist()):
            lists[row] = lists[row] or _files(rows, row, name, cell)
    if not rows.media_optional and [] in lists:
        place = rows.place(lists.index([]))
        raise ManifestError(f"{place}: this item has no path; if rows may lack media, give format='chat'")
    table = table.rename_columns([f"stated_{n}" if plain(n) == "path" else n for n in table.column_names])
    table = table.append_column("path", pa.array([files[0] if files else None for files in lists], pa.large_string()))
    if any(len(files) > 1 for files in lists):
        several = [files if len(files) > 1 else None for files in lists]
        table = table.append_column(FILES, pa.array(several, pa.list_(pa.large_string())))
    return replace(rows, table=table, paths_checked=True), {old: new for old, new in rename.items() if new != "path"}


def probed_where_present(rows: ItemTable, probe: Callable[[ItemTable], ItemTable]) -> ItemTable:
    """Apply `probe`, which adds columns, to the rows that have a file. The others get nulls, and are `absent`."""
    present = is_valid(rows.array("path")) if rows.array("path").null_count else None
    if present is None:
        return with_listed_frames(probe(rows))
    absent = from_numbers((~present).view(np.uint8))
    if not present.any():
        rows = rows.with_kind(rows.kind if rows.kind in KINDS else "frames")
        return rows.with_stored(with_column(rows.stored, ABSENT, absent))
    probed = with_listed_frames(probe(rows.take(np.flatnonzero(present))))
    others = rows.take(np.flatnonzero(~present)).stored
    others = others.drop_columns([name for name in others.column_names if name in FACTS])
    places = np.argsort(np.argsort(~present, kind="stable"))
    table = concatenated([probed.stored, others]).take(from_numbers(places))
    return probed.with_stored(with_column(table, ABSENT, absent))


def _is_irregular(column: pa.Array, may_be_empty: bool) -> bool:
    if is_list(column) or json_column.is_json(column):
        return True
    if not may_be_empty:
        return False
    has_blanks = is_text(column) and pc.equal(pc.utf8_trim_whitespace(column), "").true_count
    return bool(column.null_count or has_blanks)


def _files(rows: Rows, row: int, name: str, cell: Any) -> list[str]:
    files = files_in_cell(cell)
    if files is None:
        raise ManifestError(f"{rows.place(row)}: expected a path or a list of paths under {name!r}, got {cell!r:.200}")
    return files
