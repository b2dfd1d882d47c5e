"""One source of a bound recipe: its catalog, and the tables of the other files that its rows name."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avfeed._base.arrow import from_numbers
from avfeed._base.memo import Memoising
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.table import ABSENT
from avfeed._fill.protocol import Reasons
from avfeed._scan.medium_catalogs import scan_medium


class Media(Memoising):
    """The tables of one source, by the `source` of the outputs that read them. All have the same rows."""

    def __init__(self, table: ItemTable, *, ray: bool | str = False) -> None:
        super().__init__()
        self.table = table
        self.tables = {"path": table}
        self._ray = ray

    def scan(self, source: str, kind: str) -> ItemTable:
        """Resolve and probe the files of a column or a suffix, unless that has been done."""
        if source not in self.tables:
            self.tables[source] = medium_of(self.table, source, kind, ray=self._ray)
        return self.tables[source]

    def mark_absent(self, source: str, kind: str) -> None:
        """Mark this file as missing in every row, because only another source of the mix has its column."""
        count = len(self.table)
        columns = {"path": pa.repeat("", count), "error": pa.repeat(f"there is no column {source!r}", count)}
        self.tables[source] = ItemTable(pa.table({**columns, ABSENT: from_numbers(np.ones(count, np.uint8))}), kind)


def medium_of(table: ItemTable, source: str, kind: str, *, ray: bool | str = False) -> ItemTable:
    """The table of the files that `source` names. Each catalog scans them once."""
    if source == "path":
        return table
    return table.memo(("medium", source, kind), lambda: scan_medium(table, source, kind, ray=ray))


def usable_rows(table: ItemTable, reasons: Reasons) -> NDArray[np.bool_]:
    """A mask of the rows that were probed without error and that no reason skips."""
    return np.asarray(~np.logical_or.reduce([table.errors(), *reasons.values()]))
