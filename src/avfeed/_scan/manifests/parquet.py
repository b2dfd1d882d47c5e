"""Parquet: a row for each item. A column that holds media files, as Hugging Face's do, becomes their addresses.

Storage reads such a file as an archive of its cells: see `_storage/parquet_table.py`.
"""

import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import from_numbers, to_numbers
from avfeed._base.errors import ManifestError, MediaError
from avfeed._catalog.arrays import flat, is_text, prefixed
from avfeed._catalog.kinds import guess_kind
from avfeed._catalog.paths import candidates, find_base, spread
from avfeed._scan.column_names import conversation_column, plain, recognise
from avfeed._scan.manifests.parquet_media import embedded_rows
from avfeed._scan.manifests.rows import Rows
from avfeed._storage import is_folder, is_remote, join, list_files, list_names, open_blob, parent
from avfeed._storage.address import is_parquet
from avfeed._storage.parquet_file import MediaColumn, ParquetFile, is_list, parquet_errors

MAGIC = b"PAR1"


def read(
    address: str, kind: str | None = None, rename: Mapping[str, str] | None = None, *, media_optional: bool = False
) -> Rows:
    """The rows of one file. `kind` and `rename`, as `scan` takes them, choose among several columns of media."""
    rename = rename or {}
    try:
        with open_blob(address) as blob, parquet_errors(address):
            file = ParquetFile(blob)
            media = _embedded_columns(file, rename)
            skipped = {file.leaves[column.leaf] for column in media}
            leaves = [leaf for leaf in file.leaves if leaf not in skipped]
            table = file.reader.read(leaves if media else None, use_threads=False).replace_schema_metadata()
            table.validate(full=True)
            table = table.rename_columns(table.column_names)  # which decodes, and so checks, the names
        if not media:
            return Rows(address, table, media_optional=media_optional)
        cells = list_files(f"{address}/")["name"]
    except MediaError as error:
        raise ManifestError(str(error)) from error
    columns = {name: flat(table[name]) for name in table.column_names}
    kinds = {}
    for column in media:
        names = flat(cells.filter(pc.starts_with(cells, f"{column.folder}/")))
        rest = columns.pop(column.name, None)
        columns[column.name] = _addresses(address, names, rest, file.reader.metadata.num_rows)
        if rest is not None and not is_list(rest.type):
            for field in rest.type:
                columns.setdefault(f"{column.name}_{field.name}", pc.struct_field(rest, field.name))
        kinds[column] = _declared_kind(file.schema, column.name) or guess_kind(names)
    is_chat = conversation_column(columns) is not None
    rows = embedded_rows(address, columns, kinds, kind, rename, media_optional or is_chat)
    return replace(rows, media_optional=media_optional)


def embedded_shards(folder: str) -> list[str]:
    """The Parquet files directly in a folder, or else in its `data/`, if they hold their media."""
    try:
        for holder in filter(is_folder, (folder, join(folder, "data"))):
            if shards := [join(holder, name) for name in list_names(holder) if is_parquet(name)]:
                with open_blob(shards[0]) as blob:
                    return shards if _embedded_columns(ParquetFile(blob), {}) else []
    except MediaError as error:
        raise ManifestError(str(error)) from error
    return []


def _embedded_columns(file: ParquetFile, rename: Mapping[str, str]) -> list[MediaColumn]:
    """The columns with media in any cell. Plain binary ones stay data in a manifest of files that are there."""
    address = file.blob.address
    media = [
        column
        for column in file.media_columns()
        if any(cell for group in file.groups for cell in file.cells(column.leaf, group))
    ]
    if media and all(file.leaves[column.leaf] == column.name for column in media) and _lists_files(file, rename):
        return []
    if media and not is_parquet(address):
        raise ManifestError(f"{address}: the media in a Parquet file can be read only if its name ends in .parquet")
    return media


def _lists_files(file: ParquetFile, rename: Mapping[str, str]) -> bool:
    """Whether a text column names the rows' files, rather than where they came from."""
    texts = [field.name for field in file.schema if field.type in (pa.string(), pa.large_string())]
    if any(new == "path" and plain(old) not in map(plain, texts) for old, new in rename.items()):
        return False
    name = next((old for old, new in recognise(texts, rename, None).items() if new == "path"), None)
    if name is None or plain(name) == "url":
        return False
    with parquet_errors(file.blob.address):
        paths = flat(file.reader.read([name], use_threads=False)[name]).drop_null()
    bases = candidates(parent(file.blob.address))
    return any(is_remote(path) or find_base(path, bases) for path in spread(paths, 4) if path)


def _addresses(address: str, members: pa.Array, rest: pa.Array | None, rows: int) -> pa.Array:
    """A media column as addresses relative to the file's folder. `rest` is the column without its bytes.

    A cell with no bytes keeps the path that it states.
    """
    lists = rest if rest is not None and is_list(rest.type) else None
    cells = rest if lists is None else pc.list_flatten(lists)
    numbers = pc.replace_substring_regex(members, r"^.*/(\d+)(\.\w+)?$", r"\1").cast(pa.int64())
    places = pc.index_in(from_numbers(np.arange(rows if cells is None else len(cells))), numbers)
    addresses = prefixed(address.rpartition("/")[2] + "/", members).take(places).cast(pa.large_string())
    if cells is not None and cells.type.get_field_index("path") >= 0:
        stated = pc.struct_field(cells, "path")
        addresses = pc.coalesce(addresses, stated.cast(pa.large_string())) if is_text(stated) else addresses
    if lists is None:
        return addresses
    lengths = to_numbers(pc.list_value_length(lists).fill_null(0))
    offsets = from_numbers(np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32))
    return pa.ListArray.from_arrays(offsets, addresses.cast(pa.string()), mask=lists.is_null())


def _declared_kind(schema: pa.Schema, name: str) -> str | None:
    """A column's kind according to the features that Hugging Face stores with the schema, or to its name."""
    try:
        declared = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"][name]["_type"].lower()
    except (ValueError, LookupError, TypeError, AttributeError):
        declared = name.lower()
    return str(declared) if declared in ("audio", "video", "image") else None
