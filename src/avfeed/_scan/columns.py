"""Normalises a manifest's columns: their names, their types, and spans as `offset` and `duration`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError
from avfeed._catalog import json_column
from avfeed._catalog.arrays import flat, is_text
from avfeed._catalog.listing import as_channels
from avfeed._scan.column_names import SPAN_COLUMNS, names_ids, recognise, renamed, with_synonyms_merged
from avfeed._scan.manifests.rows import NoItemsError, Rows
from avfeed._scan.number_parsing import inferred, numbers

_SECONDS = (*SPAN_COLUMNS, "file_duration")
_COUNTS = ("num_samples", "sample_rate")
_TEXTS = ("path", "text", "task", "Q")


def catalog_names(rows: Rows, rename: Mapping[str, str], kind: str | None, spans: bool) -> dict[str, str]:
    """The catalog's name for each known column. Without `spans`, `offset` and `duration` become `stated_NAME`."""
    names = rows.table.column_names
    found = recognise(names, rename, kind)
    if spans:
        return found
    found = {old: new for old, new in found.items() if new not in SPAN_COLUMNS}
    cutting = (name for name in names if name.lower() in ("offset", "duration") and name not in found)
    return found | {name: f"stated_{name.lower()}" for name in cutting}


def normalise(rows: Rows, rename: Mapping[str, str], kind: str | None, *, spans: bool = True) -> pa.Table:
    """Give a manifest's columns their catalog names and types, or raise an error that names the line."""
    if not rows.table.num_rows:
        raise NoItemsError(f"{rows.source}: it lists no items")
    found = catalog_names(rows, rename, kind, spans)
    table = renamed(with_synonyms_merged(rows, found, rename, kind), rename, found, rows.source)
    if "path" not in table.column_names:
        raise ManifestError(
            f"{rows.source}: none of the columns {table.column_names} is known to hold paths; "
            "say which does with rename={'column': 'path'} or --rename column=path"
        )
    columns = {}
    for name in sorted(table.column_names, key=lambda name: name != "path"):
        column = flat(table[name])
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if name in (*_SECONDS, *_COUNTS) and (spans or name != "end"):
            column = numbers(json_column.comparable(column), name, rows, whole=name in _COUNTS)
        elif name in _TEXTS:
            column = _texts(column, name, rows)
        elif rows.separator is not None:
            if is_text(column):
                column = inferred(column, decimal_comma=rows.separator == ";", is_id=names_ids(name))
            name = name if name in found.values() else name.lower()
        columns[name] = as_channels(column) if name == "channel" else column
    _check_paths(columns, rows)
    if spans:
        _settle_spans(columns, rows)
    if "row_id" in columns and not _are_ids(columns["row_id"]):
        columns["stated_row_id"] = columns.pop("row_id")
    if "error" in columns:
        columns["stated_error"] = columns.pop("error")
    return pa.table(columns)


def _texts(column: pa.Array, name: str, rows: Rows) -> pa.Array:
    if json_column.is_json(column):
        values = column.to_pylist()
        if name == "path":
            column = json_column.from_python([v.get("path") if isinstance(v, dict) else v for v in values])
        elif any(isinstance(value, list | dict) for value in values):
            return column
        column = json_column.comparable(column)
    if name == "path" and pa.types.is_struct(column.type) and column.type.get_field_index("path") >= 0:
        column = pc.struct_field(column, "path")  # as Hugging Face writes its audio and video columns
    if pa.types.is_nested(column.type):
        if name != "path":
            return column
        raise ManifestError(f"{rows.source}: the paths should be text, but are {column.type}")
    try:
        return column if is_text(column) else column.cast(pa.string())
    except pa.ArrowException as error:
        raise ManifestError(f"{rows.source}: column {name!r} should be text, but is {column.type}") from error


def _check_paths(columns: dict[str, pa.Array], rows: Rows) -> None:
    if not rows.paths_checked:
        columns["path"] = pc.utf8_trim_whitespace(columns["path"])
        if (row := pc.index(columns["path"].fill_null(""), "").as_py()) >= 0:
            raise ManifestError(f"{rows.place(row)}: this item has no path; if rows may lack media, give format='chat'")
    if (more := columns.get("expand_wav")) is not None:
        try:
            columns["expand_wav"] = more.cast(pa.list_(pa.string()))
        except pa.ArrowException:
            raise ManifestError(f"{rows.source}: expand_wav should hold lists of paths, not {more.type}") from None
        if columns["expand_wav"].flatten().null_count:
            raise ManifestError(f"{rows.source}: expand_wav should hold lists of paths, but has a null among them")


def _settle_spans(columns: dict[str, pa.Array], rows: Rows) -> None:
    """Express each span as `offset` and `duration`, computing them from `end` if there is one."""
    if "end" in columns:
        columns.setdefault("offset", pa.array(np.zeros(len(columns["end"]))))
    if "offset" in columns:
        columns["offset"] = columns["offset"].fill_null(0.0)
    if "end" not in columns:
        return
    length = pc.round(pc.subtract(columns["end"], columns["offset"]), 9)
    if (row := _first(pc.less(length, 0))) is not None:
        raise ManifestError(f"{rows.place(row)}: the span ends at {columns['end'][row]}, before it starts")
    stated = columns.get("duration", length)
    if (row := _first(pc.greater(pc.abs(pc.subtract(stated, length)), 0.1))) is not None:
        raise ManifestError(
            f"{rows.place(row)}: from start to end is {length[row]} s, but the duration is {stated[row]} s; "
            "give spans=False if these are only labels, or give one of these columns another name with rename="
        )
    columns["duration"] = pc.coalesce(length, stated)


def _first(mask: pa.Array) -> int | None:
    row: int = pc.index(mask.fill_null(False), True).as_py()
    return None if row < 0 else row


def _are_ids(column: Any) -> bool:
    if column.type != pa.int64() or column.null_count:
        return False
    return bool(pc.min(column).as_py() >= 0 and pc.count_distinct(column).as_py() == len(column))
