"""`Catalog`, the public interface of a table of items, and `ItemTable`, its implementation."""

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
    """A table with one row per item of a dataset. Create one with `avfeed.scan`.

    A catalog is immutable: methods such as `filter` return a new one. `len(catalog)` is the number of rows, and
    `catalog[i]` is row `i` as an `Item`. You can pass a catalog wherever avfeed takes a source.

    Examples:
        >>> catalog = avfeed.scan("speech/")
        >>> long = catalog.filter(lambda item: item["duration"] > 1.0)
        >>> train, valid = long.split(0.8, 0.2)
        >>> train.save("train.arrow")
        >>> len(avfeed.scan("train.arrow")) == len(train)
        True
    """

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        return super().__new__(ItemTable if cls is Catalog else cls)

    @property
    @abstractmethod
    def kind(self) -> str:
        """What one item is: `"audio"`, `"video"`, `"image"`, `"frames"`, `"array"` or `"tokens"`."""

    @property
    @abstractmethod
    def table(self) -> pa.Table:
        """All rows as an Arrow table. Its `path` column holds absolute paths or URLs."""

    @property
    @abstractmethod
    def classes(self) -> list[str] | None:
        """The class name for each number in the `label` column, or None unless `scan` was given `labels`."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Item: ...

    @abstractmethod
    def filter(self, keep: pc.Expression | ArrayLike | Callable[[Item], object]) -> Catalog:
        """Return a catalog of the selected rows, in their original order.

        Rows keep their `row_id`, so an item's random crops and augmentations do not change.

        Args:
            keep: Which rows to keep. It is a `pyarrow.compute` expression such as `pc.field("duration") > 1`, one
                boolean per row, or a function that takes an `Item` and returns a boolean. A function is the slowest.
        """

    @abstractmethod
    def split(self, *shares: float | Sequence[float], by: str | None = None, seed: int = 0) -> tuple[Catalog, ...]:
        """Split the rows at random into several catalogs, such as a training and a validation set.

        Args:
            *shares: The fraction of the rows for each part, as separate numbers or as one list. They must be positive
                and add up to at most 1. If they add up to less, an extra last part holds the remaining rows.
            by: The name of a column, such as `"speaker"`. Rows with the same value in it go to the same part, and the
                shares are met as closely as those groups allow.
            seed: The seed of the random split.

        Returns:
            One catalog per part. Each keeps the order of this catalog's rows.
        """

    @abstractmethod
    def with_columns(self, /, **columns: Any) -> Catalog:
        """Return a catalog with columns added or replaced.

        Rows keep their `row_id`. Recipes read `text`, `label` and your own columns as they read a manifest's.
        These names have a special effect, and cannot be set on a pack:

        - `offset` and `duration` set each row's span, in seconds of its file. If you give only `duration`, an item
          keeps its start. If you give only `offset`, it keeps its end.
        - An integer `channel` selects one audio channel, counted from 0.
        - `fps` sets the frame rate of frame folders. It is stored as `stated_fps`.

        Args:
            **columns: The values of each column. Pass an array, a list, or an Arrow or pandas column with one value
                per row. A single string, number or dict is used for all rows.

        Raises:
            ValueError: A column has the wrong length or a reserved name. `row_id`, `path`, `error`, `expand_wav`, the
                probed columns and names that start with `_` are reserved.
        """

    @abstractmethod
    def windows(self, seconds: float, hop: float | None = None) -> Catalog:
        """Cut long audio, videos or frame folders into fixed-length spans, with one row per span.

        Nothing is decoded. An item's last window ends where the item ends, so it may be shorter. When an item is cut,
        its `text` moves to the column `full_text`.

        Args:
            seconds: The length of a window in seconds.
            hop: The time between the starts of consecutive windows, in seconds. It defaults to `seconds`.

        Raises:
            ValueError: The catalog is a pack, its items have no time axis, or a frame folder has no `fps`.
        """

    @abstractmethod
    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the catalog as one Arrow file, which `scan` and `Loader` accept as a source.

        The file holds the rows but not the media. You can move it alone, or together with the media.

        Args:
            path: The local path or URL to write, such as `"train.arrow"`. An existing catalog is replaced.

        Raises:
            ValueError: A file that is not a catalog exists at `path`.
        """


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
    """Narrow a user's `Catalog` to its implementation, or raise `TypeError`."""
    if not isinstance(catalog, ItemTable):
        raise TypeError(f"expected a catalog from avfeed.scan, got {type(catalog).__name__}")
    return catalog
