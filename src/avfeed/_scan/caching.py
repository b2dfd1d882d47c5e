"""Catalogs in the cache folder: computed by one process of the machine, and mapped by all.

An entry is an Arrow IPC file as `stored` describes it, then the u64 position at which that starts. Before it may lie
the text and the offsets of the `path` column: names are most of a large catalog, and a reader that writes them there as
it goes never has to hold them.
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
from avfeed._catalog.catalog_file import VERSION, Header, Reference, header_of, labelled
from avfeed._storage import map_file
from avfeed._storage.cache import entry_path, exclusively, load_entry, store_entry

Parts = tuple[pa.Table, Header]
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


def cached(key: str, compute: Callable[[NameStore], Parts]) -> tuple[pa.Table, Header, Reference | None]:
    """The table and header under `key`, computed if need be. A cache that cannot be written costs time only."""
    path = entry_path("catalog", f"{__version__} {VERSION} {key}")
    computed: list[Parts] = []

    def write(file: BinaryIO) -> None:
        names = NameStore(file)
        computed.append(compute(names))
        _write(*computed[0], names.text, file)

    if (data := load_entry(path)) is None:
        with exclusively(path + ".lock"):
            if (data := load_entry(path)) is None and store_entry(path, write):
                data = load_entry(path, just_stored=True)
    if data is None:
        return *(computed[0] if computed else compute(NameStore())), None
    return *_parse(data), _Entry(path, None)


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


def _parse(data: Any) -> Parts:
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
