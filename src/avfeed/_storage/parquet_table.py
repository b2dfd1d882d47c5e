"""A Parquet file as an archive, whose members are its media cells: cell 17 of `audio` is `audio/17.wav`.

The suffix comes from the cell's first bytes. Saved catalogs hold these names, so a cell's suffix must never change.
"""

import collections
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from avfeed._storage import spill
from avfeed._storage.blob import Blob
from avfeed._storage.members import SPILLED, STORED, Member, member_table
from avfeed._storage.parquet_file import MediaColumn, ParquetFile
from avfeed._storage.signatures import suffix_of

_PREFIX = 4  # the length that precedes each cell
_MAX_GAP = 1 << 20  # between two cells: a page's header and levels, or the lengths of its cells

# For each cell of a column chunk: its suffix, and its member unless it is empty.
Cells = list[tuple[str, Member | None]]


def read_parquet_table(blob: Blob, key: str) -> pa.Table:
    """Read through the media columns once. `key` identifies this version of the file in the cache."""
    file = ParquetFile(blob)
    names: list[bytes] = []
    parts = [np.empty((0, len(Member._fields)), np.int64)]
    for column in file.media_columns():
        first = 0
        for group in file.groups:
            cells = _in_place(file, column, group) or _spilled(file, column, group, key)
            filled = [(number, suffix, member) for number, (suffix, member) in enumerate(cells, first) if member]
            names += [f"{column.folder}/{number}{suffix}".encode() for number, suffix, _ in filled]
            parts.append(np.array([member for _, _, member in filled], np.int64).reshape(-1, len(Member._fields)))
            first += len(cells)
    columns = dict(zip(Member._fields, np.concatenate(parts).T.copy(), strict=True))
    return member_table(pa.array(names, pa.large_binary()), columns, "utf-8")


def _in_place(file: ParquetFile, column: MediaColumn, group: int) -> Cells | None:
    """Find each cell's bytes in the file itself; None if any is not there in one piece.

    Comparing bytes needs no knowledge of pages or encodings, and cannot give a wrong place.
    """
    chunk = file.chunk(column.leaf, group)
    if chunk.compression != "UNCOMPRESSED":
        return None
    position = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset or file.blob.size)
    earlier: dict[int, int] = {}  # A dictionary holds a repeated cell only where it first occurs.
    cells: Cells = []
    for data in file.cells(column.leaf, group):
        if not data:
            cells.append(("", None))
            continue
        start = earlier.get(hash(data)) if chunk.has_dictionary_page else None
        if start is None or _find(file.blob, data, start, 0) is None:
            start = _find(file.blob, data, position, _PREFIX) or _find(file.blob, data, position, _MAX_GAP)
            if start is None:
                return None
            position = start + len(data)
            if chunk.has_dictionary_page:
                earlier[hash(data)] = start
        cells.append((suffix_of(data), Member(start, len(data), STORED)))
    return cells


def _find(blob: Blob, data: bytes, position: int, gap: int) -> int | None:
    """Where `data` starts, if that is within `gap` bytes after `position`."""
    if not 0 <= position <= blob.size - len(data):
        return None
    window = blob.read(position, min(gap + len(data), blob.size - position))
    at = gap if window.startswith(data, gap) else window.find(data)
    return None if at < 0 else position + at


def _spilled(file: ParquetFile, column: MediaColumn, group: int, key: str) -> Cells:
    """Copy the cells to the cache. If that fails, they still get the places that they would have there."""
    cells: Cells = []

    def noted(stream: Iterable[bytes]) -> Iterator[bytes]:
        start = 0
        for data in stream:
            member = Member(start, len(data), SPILLED, leaf=column.leaf, group=group) if data else None
            cells.append((suffix_of(data), member))
            start += spill.stored_size(len(data))
            yield data

    stream = noted(file.cells(column.leaf, group))
    size = file.chunk(column.leaf, group).total_uncompressed_size
    spill.store(spill.entry_of(key, column.leaf, group), stream, size)
    collections.deque(stream, 0)
    return cells
