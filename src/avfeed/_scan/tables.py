"""Reads in-memory rows like a manifest's: an Arrow table, a pandas DataFrame or a list of dicts."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError
from avfeed._catalog import json_column
from avfeed._scan.column_names import path_columns
from avfeed._scan.manifests.rows import Rows, from_records
from avfeed._scan.options import ScanOptions


def is_table(source: object) -> bool:
    return isinstance(source, pa.Table | pa.RecordBatch) or _is_frame(source)


def are_records(source: object) -> bool:
    return isinstance(source, list | tuple) and len(source) > 0 and isinstance(source[0], Mapping)


def read_table(source: Any) -> Rows:
    table = _from_frame(source) if _is_frame(source) else pa.table(source).replace_schema_metadata()
    if twice := [name for name in table.column_names if table.column_names.count(name) > 1]:
        raise ManifestError(f"the table: two columns are called {twice[0]!r}")
    return Rows("the table", table.cast(pa.schema(map(_without_views, table.schema))))


def read_records(records: Sequence[Any]) -> Rows:
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise ManifestError(f"the list, entry {number}: expected a dict, as the first is, got {record!r:.200}")
    plain_records = ({str(key): _plain(value) for key, value in record.items()} for record in records)
    return Rows("the list", from_records("the list", plain_records))


def refuse_embedded(rows: Rows, options: ScanOptions) -> None:
    """Raise if the table holds media as bytes. Those have no address, and the `path` beside them is unreliable."""
    if "path" in options.rename.values():
        return
    for name in path_columns(rows.table.column_names, options.kind):
        cells = rows.table[name]
        has_bytes = pa.types.is_struct(cells.type) and cells.type.get_field_index("bytes") >= 0
        if has_bytes and pc.struct_field(cells, "bytes").null_count < len(cells):
            raise ManifestError(
                f"{rows.source}: {name!r} holds media as bytes; write it to a Parquet file and give that, or "
                "name a column of paths with rename={'column': 'path'}"
            )


def _without_views(field: pa.Field) -> pa.Field:
    """Polars and DuckDB give text as string views, which few of Arrow's functions take."""
    kind = field.type
    if pa.types.is_string_view(kind):
        kind = pa.large_string()
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        kind = (pa.list_ if pa.types.is_list(kind) else pa.large_list)(_without_views(kind.value_field))
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_without_views, kind))
    elif pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        kind = pa.dictionary(kind.index_type, pa.large_string())
    return field.with_type(kind)


def _is_frame(source: object) -> bool:
    pandas = sys.modules.get("pandas")  # Whoever has a frame has imported it.
    return pandas is not None and isinstance(source, pandas.DataFrame)


def _from_frame(frame: Any) -> pa.Table:
    """The columns of a frame, and its index if that has a name. NaN is a missing value, as it is in pandas."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if named:
        frame = frame.reset_index(named)
    columns = []
    for _, series in frame.items():
        if series.dtype == object:
            cells = zip(series.tolist(), series.isna().tolist(), strict=True)
            columns.append(json_column.from_python([None if missing else _plain(value) for value, missing in cells]))
        else:
            columns.append(pa.array(series))
    return pa.table(columns, names=list(map(str, frame.columns)))


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple) and value and isinstance(value[0], os.PathLike):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
