"""A column whose cells are numbers or lists of them: as Arrow's lists, or as the text that a CSV file holds."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import is_valid, to_floats, to_numbers
from avfeed._base.errors import ManifestError
from avfeed._catalog.arrays import is_list, is_number, is_text
from avfeed._catalog.json_column import is_json
from avfeed._catalog.second_media import written_column
from avfeed._catalog.table import Table

_NUMBER = re.compile(r"[^\s,;\[\]()]+")
_GAPS = "null", "None", "nan", "NaN"  # as JSON and Python write them
_ONLY_NUMBERS = r"^[\s\[(]*([-+.\d]|{0})([-+.\deE\s,;\[\]()]|{0})*$".format("|".join(_GAPS))


class NumberLists(NamedTuple):
    """The numbers of all rows, end to end. Nested lists are flattened, and a null in a list is NaN."""

    values: NDArray[np.float64]
    bounds: NDArray[np.int64]  # one more than there are rows

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.diff(self.bounds)

    def of_row(self, row: int) -> NDArray[np.float64]:
        return self.values[self.bounds.item(row) : self.bounds.item(row + 1)]

    def rows_with(self, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which rows have a flagged value."""
        return np.diff(np.concatenate([[0], np.cumsum(flags)])[self.bounds]) > 0


def holds_numbers(table: Table, name: str) -> bool:
    """Whether a column has numbers in its cells, and not the names of files."""
    name = written_column(table, name)
    if not table.has(name):
        return False
    column = _plain(table.column(name))
    if is_text(column):
        return bool(pc.match_substring_regex(column, _ONLY_NUMBERS).true_count)
    while is_list(column):
        column = column.flatten()
    return is_number(column)


def number_lists(table: Table, name: str) -> NumberLists:
    """An empty cell holds no numbers."""
    return table.memo(("number lists", name), lambda: _read(table, name))


def _read(table: Table, name: str) -> NumberLists:
    if not table.has(written_column(table, name)):
        raise ValueError(f"no column {name!r}; there are {table.column_names()}")
    column = _plain(table.column(written_column(table, name)))
    if is_text(column):
        return _parsed(table, name, column.to_pylist())
    if not is_list(column):
        bounds, column = _bounds(is_valid(column)), column.drop_null()
    else:
        bounds = np.arange(len(column) + 1)
    while is_list(column):
        bounds, column = _bounds(to_numbers(pc.list_value_length(column).fill_null(0)))[bounds], column.flatten()
    if not (is_number(column) or pa.types.is_null(column.type)):
        raise ManifestError(f"the column {name!r} must hold numbers or lists of them, got {column.type}")
    return NumberLists(to_floats(column.cast(pa.float64(), safe=False)), bounds)


def _parsed(table: Table, name: str, cells: list[str | None]) -> NumberLists:
    values: list[float] = []
    bounds = [0]
    for row, cell in enumerate(cells):
        try:
            values += [np.nan if word in _GAPS else float(word) for word in _NUMBER.findall(cell or "")]
        except ValueError:
            path = table.reader("path")(row)
            raise ManifestError(f"{path}: the row's {name!r} must be a list of numbers, got {cell!r:.80}") from None
        bounds.append(len(values))
    return NumberLists(np.array(values, np.float64), np.array(bounds, np.int64))


def _plain(column: pa.Array) -> pa.Array:
    if is_json(column):
        return column.storage
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _bounds(counts: NDArray[np.integer | np.bool_]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
