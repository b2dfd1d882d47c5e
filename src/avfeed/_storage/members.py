"""The table of an archive's members, sorted by name, and look-ups in it."""

import bisect
import posixpath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import from_numbers, from_strings, text_buffers, to_numbers

# Zip's compression method numbers, our own for Parquet cells in the cache, and for members that cannot be read.
STORED, DEFLATED, SPILLED = 0, 8, 1 << 16
ENCRYPTED, LINK, SPARSE, CONTINUED = -1, -2, -3, -4

REPEATED = "repeated"
"""A column of 0 or 1, present if any member replaces an earlier one of its name."""
UNFINISHED = b"unfinished"
"""A key of the table's metadata, present if the archive lacks its end marker."""

_INDIRECT = r"//|(^|/)\.\.?/"
_LONGEST_FOR_RADIX = 80


class Member(NamedTuple):
    """One row of the table. A tar has only the first three fields, and only a Parquet file has the last two."""

    start: int
    size: int
    method: int
    packed: int = 0
    end: int = 0
    crc: int = 0
    leaf: int = 0
    group: int = 0


def member_table(raw_names: pa.Array, columns: dict[str, NDArray[Any]], encoding: str) -> pa.Table:
    """Files only, under plain relative names, sorted. Of duplicate names the last wins, as when unpacking."""
    if not len(raw_names):
        numbers = pa.array([], pa.int64())
        return pa.table({"name": pa.array([], pa.large_string()), "start": numbers, "size": numbers, "method": numbers})
    try:
        names = raw_names.cast(pa.large_string())
    except pa.ArrowInvalid:
        names = pa.array([_decoded(name, encoding) for name in raw_names.to_pylist()], pa.large_string())
    characters = np.frombuffer(text_buffers(names)[1], np.uint8)
    if np.any(characters == ord("\\")):  # As Windows writes them.
        names = pc.replace_substring(names, "\\", "/")
    if pc.starts_with(names, "/").true_count or pc.starts_with(names, "./").true_count:
        names = pc.replace_substring_regex(names, r"^(\.?/)+", "", max_replacements=1)
    return _sorted_files(_without_dots(names), columns)


def plain_name(name: str) -> str:
    """Normalise a member's name to the form used in the member table."""
    return posixpath.normpath("/" + name).strip("/")


def _without_dots(names: pa.Array) -> pa.Array:
    """Resolve `..`, `.` and doubled slashes. If two names would become one, write `__` for all such dots instead."""
    indirect = pc.and_not(pc.match_substring_regex(names, _INDIRECT), pc.ends_with(names, "/"))
    if not indirect.true_count:
        return names
    written = names.filter(indirect).to_pylist()
    plain = pc.replace_with_mask(names, indirect, from_strings(map(plain_name, written)))
    if pc.count_distinct(plain) == pc.count_distinct(names):
        return plain
    spelt = ("/".join("__" if part in (".", "..") else part for part in name.split("/")) for name in written)
    return pc.replace_with_mask(names, indirect, from_strings(spelt))


def _sorted_files(names: pa.Array, columns: dict[str, NDArray[Any]]) -> pa.Table:
    order, repeated = None, names[:0]
    keep = pc.and_not(pc.not_equal(names, ""), pc.ends_with(names, "/"))
    if pc.less(names[:-1], names[1:]).false_count:
        order = _sort_order(names)
        names = names.take(order)
        is_last = pc.not_equal(names[:-1], names[1:])
        keep = pc.and_(keep.take(order), pa.concat_arrays([is_last, pa.array([True])]))
        replaced = np.flatnonzero(~to_numbers(is_last))
        has_own_data = columns["start"][order[replaced]] != columns["start"][order[replaced + 1]]
        repeated = names.take(replaced[has_own_data])
    # Free each column as soon as it is copied, so that the next one reuses its memory.
    numbers = {
        key: columns.pop(key)[slice(None) if order is None else order] for key in Member._fields if key in columns
    }
    table = pa.table({"name": names} | numbers)
    if len(repeated):
        table = table.append_column(REPEATED, from_numbers(to_numbers(pc.is_in(names, repeated)).view(np.uint8)))
    return table.filter(keep) if keep.false_count else table


def _sort_order(names: pa.Array) -> NDArray[np.int64]:
    """A stable argsort by bytes: an LSD radix sort, a few bytes per pass, which is faster than comparing strings."""
    edges, text = text_buffers(names)
    lengths = np.diff(edges)
    shortest, longest = int(lengths.min()), int(lengths.max())
    padded = np.concatenate([np.frombuffer(text, np.uint8)[: edges[-1]], np.ones(_LONGEST_FOR_RADIX + 8, np.uint8)])
    if longest > _LONGEST_FOR_RADIX or not padded.all():  # A null byte would tie with the end of a name.
        return np.asarray(pc.sort_indices(names)).astype(np.int64)
    step = (64 - len(names).bit_length()) // 8  # The other bits of a key hold its index, which keeps the sort stable.
    masks = np.array([(1 << 64) - (1 << (64 - 8 * count)) for count in range(step + 1)], np.uint64)
    order = np.arange(len(names))
    places = order.astype(np.uint64)
    for depth in reversed(range(0, longest, step)):
        words = np.ndarray(len(padded) - depth - 7, ">u8", padded, depth, (1,))
        keys = words[edges[:-1]].astype(np.uint64)
        keys &= masks[step] if depth + step <= shortest else masks[np.clip(lengths - depth, 0, step)]
        if keys.min() != keys.max():
            keys = keys[order]
            keys |= places
            keys.sort()
            keys &= ~masks[step]
            order = order[keys.view(np.int64)]
    return order


def _decoded(name: bytes, encoding: str) -> str:
    # Most tools write UTF-8 whether or not they set the flag that says so.
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode(encoding)


class Members:
    """Finds names in a member table without making a Python object for each row."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table = table.combine_chunks()
        self._rows = range(len(table))
        self._next = 0
        if len(table):
            edges, self._text = text_buffers(table["name"].chunk(0))
            self._edges = edges.data
            fields = [name for name in Member._fields if name in table.column_names]
            self._columns = [to_numbers(table[name].chunk(0)).data for name in fields]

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
