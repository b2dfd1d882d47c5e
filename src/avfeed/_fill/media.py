"""One source of a bound recipe: its catalog, and the tables of the other files that its rows name."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from avfeed._catalog.catalog import ItemTable
from avfeed._fill.protocol import Reasons
from avfeed._scan.media import scan_medium

T = TypeVar("T")


class Media:
    """The tables of one source, by the `source` of the outputs that read them. All have the same rows."""

    def __init__(self, table: ItemTable, *, ray: bool | str = False) -> None:
        self.table = table
        self.tables = {"path": table}
        self._ray = ray
        self._derived: dict[Hashable, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_derived": {}}

    def scan(self, source: str, kind: str) -> ItemTable:
        """Resolve and probe the files of a column or a suffix, unless that has been done."""
        if source not in self.tables:
            self.tables[source] = medium_of(self.table, source, kind, ray=self._ray)
        return self.tables[source]

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Keep what a reader derives from these tables for as long as the binding lives. It is not pickled."""
        try:
            value: T = self._derived[key]
        except KeyError:
            value = self._derived.setdefault(key, compute())
        return value


def medium_of(table: ItemTable, source: str, kind: str, *, ray: bool | str = False) -> ItemTable:
    """The table of the files that `source` names. Each catalog scans them once."""
    if source == "path":
        return table
    return table.memo(("medium", source, kind), lambda: scan_medium(table, source, kind, ray=ray))


def usable_rows(table: ItemTable, reasons: Reasons) -> NDArray[np.bool_]:
    """The rows that could be probed and that no reason leaves out."""
    return np.asarray(~np.logical_or.reduce([table.errors(), *reasons.values()]))
