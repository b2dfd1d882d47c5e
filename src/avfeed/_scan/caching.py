"""Catalogs in the cache folder: computed by one process of the machine, and mapped by all.

An entry ends with an Arrow IPC file, as `_catalog.catalog_file` describes it, and the u64 position at which that
starts. It may begin with the text and the offsets of the `path` column. Names are most of a large catalog, and a
manifest's reader that writes them there as it goes never has to hold them in memory.
"""

import io
import re
import struct
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from avfeed import __version__
from avfeed._base.arrow import text_array, text_buffers
from avfeed._base.arrow_files import parse_table, write_table
from avfeed._catalog.arrays import flat, with_column
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.catalog_file import VERSION, Header, Reference, header_of, labelled
from avfeed._storage import map_file
from avfeed._storage.cache import entry_path, exclusively, load_entry, store_entry
from avfeed._storage.failures import OUT_OF_REACH

_ALIGNMENT = 64
_START = struct.Struct("<Q")
_is_doubtful = ContextVar("is_doubtful", default=False)


class _Entry(Reference):
    def _parse(self, data: Any) -> pa.Table:
        return _parse(data)[0]


class NameStore:
    """Gathers the text of a column of paths: at the start of a cache entry, or without one in memory."""

    def __init__(self, file: BinaryIO | None = None) -> None:
        self._file = file or io.BytesIO()
        self.text: pa.Buffer | None = None

    def add(self, letters: Any) -> None:
        self._file.write(letters)

    def finish(self) -> pa.Buffer:
        file = self._file
        file.flush()
        self.text = pa.py_buffer(
            file.getbuffer() if isinstance(file, io.BytesIO) else map_file(file.fileno(), file.tell())
        )
        return self.text


def doubt() -> None:
    """Keep the catalog that this thread is computing out of the cache, since it has a failure that may pass."""
    _is_doubtful.set(True)


def doubt_if_out_of_reach(errors: Iterable[object]) -> None:
    """`doubt`, if any of these errors or causes is of a file that is missing or forbidden."""
    if any(re.search(OUT_OF_REACH, str(getattr(error, "cause", error))) for error in errors):
        doubt()


def cached_catalog(key: str, compute: Callable[[], ItemTable]) -> ItemTable:
    """Map the catalog under `key` from the cache, computing it first if needed. `key` must cover all its inputs.

    If the cache cannot be written, or `compute` calls `doubt`, the catalog stays in memory.
    """

    def store(path: str) -> tuple[ItemTable, bool]:
        _is_doubtful.set(False)
        catalog = compute()
        write = partial(_write, catalog.stored, catalog.header(), None)
        return catalog, not _is_doubtful.get() and store_entry(path, write, replace=False)

    return _mapped(key, store)


def cached_manifest(key: str, parse: Callable[[NameStore], ItemTable]) -> ItemTable:
    """The same for a manifest's rows, whose names are written into the entry as they are parsed."""

    def store(path: str) -> tuple[ItemTable, bool]:
        parsed: list[ItemTable] = []

        def write(file: BinaryIO) -> None:
            names = NameStore(file)
            parsed.append(parse(names))
            _write(parsed[0].stored, parsed[0].header(), names.text, file)

        is_stored = store_entry(path, write, replace=False)
        return parsed[0] if parsed else parse(NameStore()), is_stored

    return _mapped(key, store)


def _mapped(key: str, store: Callable[[str], tuple[ItemTable, bool]]) -> ItemTable:
    path = entry_path("catalog", f"{__version__} {VERSION} {key}")
    if (data := load_entry(path)) is None:
        with exclusively(path + ".lock"):
            if (data := load_entry(path)) is None:
                catalog, is_stored = store(path)
                if not is_stored or (data := load_entry(path, just_stored=True)) is None:
                    return catalog
    return ItemTable.restored(*_parse(data), _Entry(path, None))


def _write(table: pa.Table, header: Header, text: pa.Buffer | None, file: BinaryIO) -> None:
    paths = flat(table["path"])
    if text is not None and paths.buffers()[2].address == text.address:
        offsets = text_buffers(paths)[0]
        header = {**header, "offsets": [_align(file), offsets.dtype.str]}
        file.write(offsets.data)
        table = with_column(table, "path", pa.nulls(len(table)))
    else:  # The paths were rewritten after they were read, if any were stored at all.
        file.seek(0)
        file.truncate()
    start = _align(file)
    write_table(labelled(table, header), file)
    file.write(_START.pack(start))


def _parse(data: Any) -> tuple[pa.Table, Header]:
    (start,) = _START.unpack(data[-_START.size :])
    table = parse_table(data[start : -_START.size])
    header = header_of(table)
    if "offsets" in header:
        start, dtype = header["offsets"]
        offsets = np.frombuffer(data, dtype, len(table) + 1, start)
        table = with_column(table, "path", text_array(offsets, pa.py_buffer(data[: offsets[-1]])))
    return table, header


def _align(file: BinaryIO) -> int:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    return file.tell()
