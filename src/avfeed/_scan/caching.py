"""Catalogs in the cache folder: computed by one process of the machine, and mapped by all.

An entry ends with an Arrow IPC file, as `_catalog.catalog_file` describes it, and the u64 position at which that
starts. It may begin with the text and the offsets of the `path` column. Names are most of a large catalog, and a
manifest's reader that writes them there as it goes never has to hold them in memory.
"""

import io
import struct
from collections.abc import Callable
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

_ALIGNMENT = 64
_START = struct.Struct("<Q")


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


def cached_catalog(key: str, compute: Callable[[NameStore], ItemTable]) -> ItemTable:
    """Map the catalog under `key` from the cache, computing it first if needed. `key` must cover all its inputs.

    If the cache cannot be written, the catalog stays in memory.
    """
    path = entry_path("catalog", f"{__version__} {VERSION} {key}")
    computed: list[ItemTable] = []

    def write(file: BinaryIO) -> None:
        names = NameStore(file)
        computed.append(compute(names))
        _write(computed[0].stored, computed[0].header(), names.text, file)

    if (data := load_entry(path)) is None:
        with exclusively(path + ".lock"):
            if (data := load_entry(path)) is None and store_entry(path, write, replace=False):
                data = load_entry(path, just_stored=True)
    if data is None:
        return computed[0] if computed else compute(NameStore())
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
