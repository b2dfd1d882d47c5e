"""The table of an archive's members, sorted by name, and look-ups in it."""

import bisect
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# Zip's numbers for the ways of storing a member, and ours for members that cannot be read.
STORED, DEFLATED = 0, 8
ENCRYPTED, LINK, SPARSE = -1, -2, -3


class Member(NamedTuple):
    """One row of the table. A tar has only the first three fields."""

    start: int
    size: int
    method: int
    packed: int = 0
    end: int = 0
    crc: int = 0


def member_table(raw_names: pa.Array, columns: dict[str, NDArray[Any]], encoding: str) -> pa.Table:
    """Files only, under plain relative names, sorted. Of members with one name the last counts, as on unpacking."""
    if not len(raw_names):
        numbers = pa.array([], pa.int64())
        return pa.table({"name": pa.array([], pa.large_string()), "start": numbers, "size": numbers, "method": numbers})
    try:
        names = raw_names.cast(pa.large_string())
    except pa.ArrowInvalid:
        names = pa.array([_decoded(name, encoding) for name in raw_names.to_pylist()], pa.large_string())
    characters = np.frombuffer(_buffers(names)[1], np.uint8)
    if np.any(characters == ord("\\")):  # As Windows writes them.
        names = pc.replace_substring(names, "\\", "/")
    if pc.starts_with(names, "/").true_count or pc.starts_with(names, "./").true_count:
        names = pc.replace_substring_regex(names, r"^(\.?/)+", "", max_replacements=1)
    return _sorted_files(names, columns)


def _sorted_files(names: pa.Array, columns: dict[str, NDArray[Any]]) -> pa.Table:
    table = pa.table({"name": names} | {key: columns[key] for key in Member._fields if key in columns})
    is_file = pc.and_not(pc.not_equal(names, ""), pc.ends_with(names, "/"))
    if is_file.false_count:
        table, names = table.filter(is_file), names.filter(is_file)
    if len(names) and pc.less(names[:-1], names[1:]).false_count:
        order = pc.sort_indices(names)
        names = names.take(order)
        is_last = pa.concat_arrays([pc.not_equal(names[:-1], names[1:]), pa.array([True])])
        table = table.take(order.filter(is_last))
    return table


def _decoded(name: bytes, encoding: str) -> str:
    # Most tools write UTF-8 whether or not they set the flag that says so.
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode(encoding)


def _buffers(names: pa.Array) -> tuple[NDArray[np.int64], memoryview]:
    _, edges, text = names.buffers()
    return np.frombuffer(edges, np.int64, len(names) + 1, 8 * names.offset), memoryview(text or b"").cast("B")


class Members:
    """Finds names in a member table without making a Python object for each row."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table = table.combine_chunks()
        self._rows = range(len(table))
        self._next = 0
        if len(table):
            edges, self._text = _buffers(table["name"].chunk(0))
            self._edges = edges.data
            self._columns = [column.chunk(0).to_numpy().data for column in table.columns[1:]]

    def find(self, name: str) -> Member | None:
        """The member of that name."""
        key = _encoded(name)
        row = self._next  # The frames of a clip are read one after another.
        if row not in self._rows or self._name(row) != key:
            row = self._first(key)
            if row not in self._rows or self._name(row) != key:
                return None
        self._next = row + 1
        return Member(*[column[row] for column in self._columns])

    def below(self, folder: str) -> range:
        """The rows of everything in a folder, at any depth."""
        key = _encoded(folder)
        return range(self._first(key + b"/"), self._first(key + b"0")) if key else self._rows  # "0" follows "/".

    def inside(self, folder: str) -> list[str]:
        """The names of the files directly in a folder."""
        rows = self.below(folder)
        skip = len(_encoded(folder)) + bool(folder)
        names = []
        row = rows.start
        while row < rows.stop:
            name = self._name(row)
            if (slash := name.find(b"/", skip)) < 0:
                names.append(name[skip:].decode())
                row += 1
            else:
                row = self._first(name[:slash] + b"0")
        return names

    def _first(self, key: bytes) -> int:
        return bisect.bisect_left(self._rows, key, key=self._name)

    def _name(self, row: int) -> bytes:
        return self._text[self._edges[row] : self._edges[row + 1]].tobytes()


def _encoded(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")
