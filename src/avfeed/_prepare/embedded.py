"""Parquet files that hold their audio, as Hugging Face's data sets do: a column of `{bytes, path}`.

Such audio has no address. A worker reads one row group, lays its files out in a temporary folder and packs them from
there, so the corpus is never unpacked as a whole.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.errors import ManifestError, MediaError
from avfeed._catalog.arrays import flat, with_column
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.kinds import FACTS
from avfeed._catalog.paths import factor
from avfeed._prepare.chunks import Chunk, Chunks, unusable
from avfeed._scan import patterns
from avfeed._scan.columns import normalise
from avfeed._scan.manifests.rows import Rows, from_records
from avfeed._scan.probing import probe
from avfeed._storage import absolute, exists, is_folder, join, list_names, open_blob


@dataclass(frozen=True)
class _RowGroup:
    address: str
    column: str
    number: int
    first: int  # its first row in the catalog


@dataclass(frozen=True)
class _EmbeddedChunk(Chunk):
    group: _RowGroup

    @contextlib.contextmanager
    def opened(self, recipe: object) -> Iterator[tuple[ItemTable, dict[int, dict[str, Any]]]]:
        with tempfile.TemporaryDirectory(prefix="avfeed-") as folder:
            names = self._extract(folder)
            facts = [
                probe("audio", f"{folder}/{name}") if name else {"error": "the Parquet file holds no audio for it"}
                for name in names
            ]
            table, probed = with_column(self.catalog.stored, "path", pa.array(names)), from_records(folder, facts)
            for name in probed.column_names:
                table = with_column(table, name, flat(probed[name]))
            catalog = ItemTable(table, "audio", root=folder)
            reasons = {position: {"error": reason} for position, reason in unusable(catalog, recipe).items()}
            yield catalog, {**dict(enumerate(facts)), **reasons}

    def _extract(self, folder: str) -> list[str]:
        names, wanted, group = list[str](), set(self.rows.tolist()), self.group
        with _opened(group.address) as file:
            batches = file.iter_batches(16, row_groups=[group.number], columns=[group.column], use_threads=False)
            cells = (cell for batch in batches for cell in batch[0].to_pylist())
            for row, cell in zip(range(group.first, max(wanted) + 1), cells, strict=False):
                if row in wanted:
                    names.append(str(row) if cell and cell["bytes"] else "")
                    if names[-1]:
                        Path(folder, names[-1]).write_bytes(cell["bytes"])
        return names


@dataclass(frozen=True)
class EmbeddedAudio:
    """The rows of some Parquet files. Each is named `file/row number`, and nothing is yet known of its audio."""

    catalog: ItemTable
    groups: list[_RowGroup]

    def chunks(self, rows: NDArray[np.int64]) -> Chunks:
        """One piece for each row group."""
        firsts = np.array([group.first for group in self.groups])

        def make(rows: NDArray[np.int64]) -> Chunk:
            group = self.groups[np.searchsorted(firsts, rows[0], side="right") - 1]
            return _EmbeddedChunk(rows, self.catalog.take(rows), group)

        return Chunks([part for part in np.split(rows, np.searchsorted(rows, firsts)) if len(part)], make)


def find_embedded(source: object, rename: Mapping[str, str] | None) -> EmbeddedAudio | None:
    """Read a Parquet file, or a list, glob or folder of them, if the audio is inside."""
    addresses = _parquet_files(source)
    if not addresses or (column := _audio_column(addresses[0], rename or {})) is None:
        return None
    root, _ = factor(pa.array(addresses, pa.large_string()))
    tables, groups, count = [], [], 0
    for address in addresses:
        with _opened(address) as file:
            media = _media_columns(file.schema_arrow)
            if column not in media:
                raise ManifestError(f"{address}: it has no audio column {column!r}, as {addresses[0]} has")
            table = file.read(columns=[name for name in file.schema_arrow.names if name not in media])
            own = {name: table[name] for name in table.column_names}
            own["audio_path"] = pc.struct_field(file.read(columns=[f"{column}.path"])[column], "path")
            own[column] = pa.array(
                [f"{address[len(root) :]}/{row}" for row in range(file.metadata.num_rows)], pa.string()
            )
            with open_blob(address) as blob:
                own["_stamp"] = pa.repeat(blob.stamp, file.metadata.num_rows)
            tables.append(pa.table(own))
            for number in range(file.num_row_groups):
                groups.append(_RowGroup(address, column, number, count))
                count += file.metadata.row_group(number).num_rows
    try:
        table = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise ManifestError(f"{root}: the Parquet files have different columns ({error})") from error
    # Each row's audio is already cut out, so its times, which refer to some longer recording, are only labels.
    table = normalise(Rows(addresses[0], table), {**(rename or {}), column: "path"}, "audio")
    stated = ("offset", "end", "duration", *FACTS)
    table = table.rename_columns([f"stated_{name}" if name in stated else name for name in table.column_names])
    return EmbeddedAudio(ItemTable(table, "audio", root=root), groups)


def _parquet_files(source: object) -> list[str]:
    if isinstance(source, list | tuple):
        named = [absolute(each) for each in source if isinstance(each, str | os.PathLike) and _is_parquet(each)]
        return named if len(named) == len(source) else []
    if not isinstance(source, str | os.PathLike):
        return []
    address = absolute(source)
    if is_folder(address):
        for folder in (address, join(address, "data")):
            if is_folder(folder) and (names := [name for name in list_names(folder) if _is_parquet(name)]):
                return [join(folder, name) for name in names]
        return []
    if not _is_parquet(address):
        return []
    return patterns.matches(address) if patterns.is_pattern(address) and not exists(address) else [address]


def _is_parquet(name: str | os.PathLike[str]) -> bool:
    return os.fspath(name).lower().endswith(".parquet")


def _media_columns(schema: pa.Schema) -> list[str]:
    structs = [field for field in schema if pa.types.is_struct(field.type)]
    return [field.name for field in structs if {"bytes", "path"} <= {inner.name for inner in field.type}]


def _audio_column(address: str, rename: Mapping[str, str]) -> str | None:
    with _opened(address) as file:
        media = _media_columns(file.schema_arrow)
        chosen = [name for name in media if rename.get(name) == "path"] or [name for name in media if name == "audio"]
        if len(chosen := chosen or media) > 1:
            raise ManifestError(f"{address}: the columns {media} hold media; choose with rename={{'column': 'path'}}")
        for batch in file.iter_batches(16, columns=chosen) if chosen else ():
            if pc.struct_field(batch[0], "bytes").null_count < len(batch):
                return chosen[0]
    return None


@contextlib.contextmanager
def _opened(address: str) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with open_blob(address) as blob:
            yield pyarrow.parquet.ParquetFile(blob.file())
    except MediaError as error:
        raise ManifestError(str(error)) from None
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # the temporary folder's fault
            raise
        raise ManifestError(f"{address}: the Parquet file is damaged or cut short ({error})") from error
