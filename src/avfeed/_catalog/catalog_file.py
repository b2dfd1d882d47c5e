"""Catalogs in files.

Format version 1 is an Arrow IPC file of one record batch, with `path` relative to a root folder. The schema's
metadata has one key, `avfeed`, holding a JSON object:

- `version`: 1
- `kind`: what an item is
- `root`: the root when the file was written; `relative_root`: the same, seen from the file's folder, or null
- `constants`: columns that have one value throughout, and are not stored
- `meta`: a JSON object, such as the bases of `second_media`; `digest`: of the relative names, row ids and spans
- `checksum`: CRC-32 of the record batch's body

A column may have the extension type `avfeed.json` (see `json_column`). `path` is null in a row with no media. Columns
whose names start with an underscore are avfeed's own, such as `_absent`, `_files` and `_speed`, and all are optional.
"""

from __future__ import annotations

import contextlib
import json
import os
import zlib
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from avfeed._base.arrow_files import parse_table, table_buffer
from avfeed._base.errors import ManifestError, MediaError, StorageError
from avfeed._catalog.arrays import one_chunk
from avfeed._catalog.kinds import MEDIA_SUFFIXES
from avfeed._storage import Blob, absolute, exists, is_folder, parent, write_bytes
from avfeed._storage.cache import load_entry
from avfeed._storage.opening import Snapshot, read_one_version, snapshot_of

VERSION = 1
MAGIC = b"ARROW1"
_KEY = b"avfeed"

Header = dict[str, Any]
Identity = tuple[int, int, int]  # a file's size, mtime and ctime


@dataclass(frozen=True)
class Reference:
    """The file that a table was read from, which a pickle names in place of the table."""

    path: str
    identity: Identity | None  # of a saved catalog; None for a cache entry, whose name says what it holds
    checksum: int | None = None  # of a saved catalog

    def intact(self) -> bool:
        identity = identity_at(self.path)
        return identity is not None and self.identity in (None, identity)

    def open(self) -> pa.Table:
        if self.identity is None and (data := load_entry(self.path)) is not None:
            return one_chunk(parse_table(data))
        if self.identity is not None:
            with contextlib.suppress(MediaError, ManifestError):
                table, _, now = read(self.path)
                # Each rank may have saved the same rows again.
                if now is not None and now.checksum == self.checksum:
                    return one_chunk(table)
        raise self._gone()

    def _gone(self) -> StorageError:
        return StorageError(
            f"{self.path}: this catalog was pickled by reference to a file that is gone or has changed; scan it again"
        )


def write(path: str, table: pa.Table, header: Header) -> None:
    """Save a catalog. The file appears whole or not at all, and overwrites only another catalog."""
    path = free_address(path)
    folder, root = parent(path), header["root"]
    nearby = root and folder.partition("/")[0] == root.partition("/")[0]  # both local, or of one URL scheme
    relative = os.path.relpath(f"/{root}", f"/{folder}") if nearby else None
    header = {**header, "version": VERSION, "relative_root": relative, "checksum": _checksum(table_buffer(table))}
    write_bytes(path, table_buffer(labelled(table, header)).to_pybytes())


def free_address(path: str) -> str:
    """The absolute address to save a catalog at. It is an error if another kind of file is there."""
    path = absolute(os.path.expanduser(path))
    if exists(path) and not _is_catalog(path):
        raise ValueError(f"{path} exists and is not a catalog; choose another name, such as good.arrow")
    return path


def read(address: str) -> tuple[pa.Table, Header, Reference | None]:
    """Open a saved catalog. What becomes of the file afterwards does not affect the table."""

    def snapshot(blob: Blob) -> tuple[Snapshot, Identity | None]:
        identity = _identity(os.fstat(blob.local[0])) if blob.local and blob.path == address else None
        return snapshot_of(blob), identity

    data, identity = read_one_version(address, snapshot)
    try:
        table = parse_table(data)
        if _KEY not in (table.schema.metadata or {}):
            raise ManifestError(f"{address}: this Arrow file is not a saved catalog; write it as Parquet to use it")
        header = header_of(table)
        if header["version"] != VERSION:
            raise ManifestError(
                f"{address}: its format version is {header['version']}, and this avfeed reads {VERSION}; upgrade avfeed"
            )
        if header["checksum"] != _checksum(pa.py_buffer(data)):
            raise ValueError("its checksum is wrong")
        table.validate(full=True)  # Cells are read straight from the buffers, so their offsets must be valid.
        reference = identity and Reference(address, identity, header["checksum"])
        header = {name: header[name] for name in ("kind", "root", "relative_root", "constants", "meta", "digest")}
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise ManifestError(f"{address}: the catalog is damaged ({error}); scan its source again") from error
    return table, header, reference


def _checksum(file: pa.Buffer) -> int:
    checksum = 0
    for message in pa.ipc.MessageReader.open_stream(file[8:]):  # After its magic, an IPC file is an IPC stream.
        checksum = zlib.crc32(message.body or b"", checksum)
    return checksum


def header_of(table: pa.Table) -> Header:
    return dict(json.loads(table.schema.metadata[_KEY]))


def labelled(table: pa.Table, header: Header) -> pa.Table:
    return one_chunk(table).replace_schema_metadata({_KEY: json.dumps(header)})


def _is_catalog(path: str) -> bool:
    return not is_folder(path) and read_one_version(path, _holds_catalog)  # Other ranks may be saving it too.


def _holds_catalog(blob: Blob) -> bool:
    if not blob.size:  # as `mktemp` leaves it, unless it is one of a corpus's bad files
        return not blob.address.lower().endswith(MEDIA_SUFFIXES)
    if blob.read(0, min(blob.size, len(MAGIC))) != MAGIC:
        return False
    try:  # A pack's table and a user's own are Arrow files too.
        return _KEY in (pa.ipc.open_file(blob.file()).schema.metadata or {})
    except (pa.ArrowException, OSError):
        return _KEY in blob.read(0, min(blob.size, 1 << 16))  # a damaged catalog


def identity_at(path: str) -> Identity | None:
    """The identity of a local file, if there is one."""
    try:
        return _identity(os.stat(path))
    except OSError:
        return None


def _identity(status: os.stat_result) -> Identity:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
