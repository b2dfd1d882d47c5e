"""`Catalog`, which is what users see of a table of items, and `ItemTable`, which implements it."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from avfeed._catalog import catalog_file
from avfeed._catalog.arrays import with_column
from avfeed._catalog.editing import with_columns
from avfeed._catalog.file_store import FileStore
from avfeed._catalog.item import Item, Items, TableItem
from avfeed._catalog.json_column import comparable, is_json
from avfeed._catalog.summary import Summary, describe, summarise
from avfeed._catalog.table import Table
from avfeed._catalog.windowing import windows
from avfeed._plan.keys import derive, derive_each


class Catalog(ABC):
    """One row for each item of a corpus. `avfeed.scan` makes one, and it never changes afterwards."""

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        return super().__new__(ItemTable if cls is Catalog else cls)

    @property
    @abstractmethod
    def kind(self) -> str:
        """What an item is: "video", "audio", "image", "frames", "array" or "tokens"."""

    @property
    @abstractmethod
    def table(self) -> pa.Table:
        """All rows as an Arrow table, in which `path` is an address that opens."""

    @property
    @abstractmethod
    def classes(self) -> list[str] | None:
        """The name of each number in `label`, where `scan` took the labels from folders; otherwise None."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Item: ...

    @abstractmethod
    def filter(self, keep: pc.Expression | ArrayLike | Callable[[Item], object]) -> Catalog:
        """Keep the rows chosen by an Arrow expression, a mask, or (slowest) a function of an `Item`."""

    @abstractmethod
    def split(self, *shares: float | Sequence[float], by: str | None = None, seed: int = 0) -> tuple[Catalog, ...]:
        """Deal the rows at random into parts, each in this catalog's order: `train, valid = catalog.split(0.9, 0.1)`.

        Shares that add up to less than 1 leave a last part with the rest. With `by`, rows that agree in that column
        (a speaker, say) stay together, and the shares are met as nearly as those groups allow.
        """

    @abstractmethod
    def with_columns(self, /, **columns: Any) -> Catalog:
        """Add or replace columns. Each is an array, a list or an Arrow array with a value a row, or one value for all.

        `offset` and `duration` set the rows' spans, and an integer `channel` picks their channels.
        """

    @abstractmethod
    def windows(self, seconds: float, hop: float | None = None) -> Catalog:
        """Cut each item into spans of `seconds`, which start `hop` seconds apart, or else back to back.

        An item's last window ends with it, and so may be shorter. An item that is cut has its `text` in `full_text`.
        """

    @abstractmethod
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `scan` and `Loader` take as a source. It may be moved along with its corpus."""


class ItemTable(Table, Catalog):
    """A catalog as avfeed's own code sees it. Only the members of `Catalog` are public."""

    def __init__(self, table: pa.Table, kind: str, *, root: str = "", meta: Mapping[str, Any] | None = None) -> None:
        """Wrap a table whose `path` column, put after the folder `root`, gives each item's address."""
        super().__init__(table, kind, FileStore(), root, meta or {})

    @classmethod
    def restored(cls, table: pa.Table, header: catalog_file.Header, file: catalog_file.Reference | None) -> ItemTable:
        catalog = cls(table, header["kind"], root=header["root"], meta=header["meta"])
        catalog.constants, catalog.digest, catalog.file = header["constants"], header["digest"], file
        return catalog

    @property
    def table(self) -> pa.Table:
        return self.memo("table", lambda: pa.table({name: self.column(name) for name in self.column_names()}))

    @property
    def classes(self) -> list[str] | None:
        return list(self.meta["classes"]) if "classes" in self.meta else None

    def __getitem__(self, index: int) -> TableItem:
        if not isinstance(index, int | np.integer):
            raise TypeError(f"a catalog is indexed by row number, got {index!r}; columns are in `catalog.table`")
        if not -len(self) <= index < len(self):
            raise IndexError(f"row {index} of a catalog of {len(self)}")
        return TableItem(self, int(index) % len(self))

    def __repr__(self) -> str:
        return describe(self)

    def filter(self, keep: pc.Expression | ArrayLike | Callable[[Item], object]) -> ItemTable:
        if isinstance(keep, pc.Expression):
            text, numbered = str(keep), self.table.append_column("_row", pa.array(np.arange(len(self))))
            for name in self.column_names():
                if name in text and is_json(numbered[name]):  # It must be parsed to be compared.
                    numbered = with_column(numbered, name, comparable(self.column(name)))
            return self.take(np.sort(numbered.filter(keep)["_row"].to_numpy()))
        if callable(keep):
            keep = np.fromiter((bool(keep(TableItem(self, row))) for row in range(len(self))), bool, len(self))
        elif isinstance(keep, pa.Array | pa.ChunkedArray) and keep.type == pa.bool_():
            keep = keep.fill_null(False)
        mask = np.asarray(keep)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise ValueError(
                "filter takes a pyarrow.compute expression, a function, or one boolean for each of the "
                f"{len(self)} rows; got {mask.dtype} of shape {mask.shape}"
            )
        return self.take(np.flatnonzero(mask))

    def split(self, *shares: float | Sequence[float], by: str | None = None, seed: int = 0) -> tuple[ItemTable, ...]:
        parts = np.hstack([np.zeros(0), *shares])
        if not len(parts) or not (parts > 0).all() or parts.sum() > 1 + 1e-9:
            raise ValueError(f"shares must be above 0 and add up to at most 1, got {parts.tolist()}")
        if parts.sum() < 1 - 1e-9:
            parts = np.append(parts, 1 - parts.sum())
        if by is None:
            group, ids = np.arange(len(self)), self.numbers("row_id", 0)
        elif self.has(by):
            values = comparable(self.column(by))
            if pa.types.is_dictionary(values.type):  # Its dictionary may hold a value twice, or one that no row has.
                values = pc.dictionary_encode(values.dictionary).indices.take(values.indices)
            group = pc.dictionary_encode(values, null_encoding="encode").indices.to_numpy()
            ids = np.arange(group.max(initial=-1) + 1)
        else:
            raise ValueError(f"no column {by!r} to split by; there are {self.column_names()}")
        order = np.argsort(derive_each(derive(0, seed), ids), kind="stable")
        ends = np.cumsum(np.bincount(group, minlength=len(ids))[order])
        middles = ends - np.diff(ends, prepend=0) / 2
        cuts = np.searchsorted(middles, np.cumsum(parts)[:-1] * len(self))
        if len(ids) >= len(parts):  # then no part need be empty
            steps = np.arange(1, len(parts))
            cuts = np.maximum.accumulate(np.clip(cuts - steps, 0, len(ids) - len(parts))) + steps
        part = np.empty(len(ids), np.int64)
        part[order] = np.searchsorted(cuts, np.arange(len(ids)), side="right")
        return tuple(self.take(np.flatnonzero(part[group] == number)) for number in range(len(parts)))

    def with_columns(self, /, **columns: Any) -> ItemTable:
        return with_columns(self, columns)

    def windows(self, seconds: float, hop: float | None = None) -> ItemTable:
        return windows(self, seconds, seconds if hop is None else hop)

    def save(self, path: str | os.PathLike[str]) -> None:
        catalog_file.write(os.fspath(path), self.stored, self.header())

    def batch(self, rows: NDArray[np.int64]) -> Items:
        return Items(self, rows)

    def summary(self) -> Summary:
        """What `avfeed scan` reports: `str()` gives the text, and `dataclasses.asdict` the data."""
        return summarise(self)


def table_of(catalog: Catalog | Table) -> ItemTable:
    """The table behind a catalog that a user hands back."""
    if not isinstance(catalog, ItemTable):
        raise TypeError(f"expected a catalog from avfeed.scan, got {type(catalog).__name__}")
    return catalog
