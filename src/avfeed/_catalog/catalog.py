"""The table of items, and cheap access to its columns."""

from __future__ import annotations

import copy
import hashlib
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from avfeed._base.arrow import from_numbers, is_valid, to_numbers
from avfeed._catalog import catalog_file
from avfeed._catalog.arrays import cell_reader, digest, one_chunk, prefixed, with_column
from avfeed._catalog.item import Item, Items
from avfeed._catalog.summary import Summary, describe, summarise
from avfeed._ops.resample import resampled_length
from avfeed._plan.keys import derive, derive_each
from avfeed._storage import is_remote

T = TypeVar("T")


class Catalog:
    """One row for each item of a corpus. `avfeed.scan` makes one, and it never changes afterwards."""

    def __init__(self, table: pa.Table, kind: str, *, root: str = "", meta: Mapping[str, Any] | None = None) -> None:
        """Wrap a table whose `path` column, put after the folder `root`, gives each item's address."""
        if "path" not in table.column_names:
            raise ValueError(f"a catalog needs a 'path' column, got {table.column_names}")
        if "row_id" not in table.column_names:
            table = table.add_column(0, "row_id", from_numbers(np.arange(table.num_rows)))
        self._table = one_chunk(table)  # as stored: relative paths, internal columns, no constants
        self._kind = kind
        self._root = root if not root or root.endswith("/") else root + "/"
        self._meta = dict(meta or {})
        self._constants: dict[str, Any] = {}  # columns with one value throughout, which take no memory
        self._pack: Any = None
        self._file: catalog_file.Reference | None = None  # where `_table` is mapped from
        self._digest: str | None = None
        self._derived: dict[Hashable, Any] = {}

    @property
    def kind(self) -> str:
        """What an item is: "video", "audio", "image" or "frames"."""
        return self._kind

    @property
    def table(self) -> pa.Table:
        """All rows as an Arrow table, in which `path` is an address that opens."""
        return self._memo("table", lambda: pa.table({name: self._column(name) for name in self._columns()}))

    def __len__(self) -> int:
        return int(self._table.num_rows)

    def __getitem__(self, index: int) -> Item:
        if not isinstance(index, int | np.integer):
            raise TypeError(f"a catalog is indexed by row number, got {index!r}; columns are in `catalog.table`")
        if not -len(self) <= index < len(self):
            raise IndexError(f"row {index} of a catalog of {len(self)}")
        return Item(self, int(index) % len(self))

    def __repr__(self) -> str:
        return describe(self)

    def filter(self, keep: pc.Expression | ArrayLike | Callable[[Item], object]) -> Catalog:
        """Keep the rows chosen by an Arrow expression, a mask, or (slowest) a function of an `Item`."""
        if isinstance(keep, pc.Expression):
            numbered = self.table.append_column("_row", pa.array(np.arange(len(self))))
            return self._take(np.sort(numbered.filter(keep)["_row"].to_numpy()))
        if callable(keep):
            keep = np.fromiter((bool(keep(Item(self, row))) for row in range(len(self))), bool, len(self))
        elif isinstance(keep, pa.Array | pa.ChunkedArray) and keep.type == pa.bool_():
            keep = keep.fill_null(False)
        mask = np.asarray(keep)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise ValueError(
                "filter takes a pyarrow.compute expression, a function, or one boolean for each of the "
                f"{len(self)} rows; got {mask.dtype} of shape {mask.shape}"
            )
        return self._take(np.flatnonzero(mask))

    def split(self, *shares: float | Sequence[float], by: str | None = None, seed: int = 0) -> tuple[Catalog, ...]:
        """Deal the rows at random into parts, each in this catalog's order: `train, valid = catalog.split(0.9, 0.1)`.

        Shares that add up to less than 1 leave a last part with the rest. With `by`, rows that agree in that column
        (a speaker, say) stay together, and the shares are met as nearly as those groups allow.
        """
        parts = np.hstack([np.zeros(0), *shares])
        if not len(parts) or not (parts > 0).all() or parts.sum() > 1 + 1e-9:
            raise ValueError(f"shares must be above 0 and add up to at most 1, got {parts.tolist()}")
        if parts.sum() < 1 - 1e-9:
            parts = np.append(parts, 1 - parts.sum())
        if by is None:
            group, ids = np.arange(len(self)), self._numbers("row_id", 0)
        elif self._has(by):
            group = pc.dictionary_encode(self._column(by), null_encoding="encode").indices.to_numpy()
            ids = np.arange(group.max(initial=-1) + 1)
        else:
            raise ValueError(f"no column {by!r} to split by; there are {self._columns()}")
        order = np.argsort(derive_each(derive(0, seed), ids), kind="stable")
        ends = np.cumsum(np.bincount(group, minlength=len(ids))[order])
        middles = ends - np.diff(ends, prepend=0) / 2
        cuts = np.searchsorted(middles, np.cumsum(parts)[:-1] * len(self))
        if len(ids) >= len(parts):  # then no part need be empty
            steps = np.arange(1, len(parts))
            cuts = np.maximum.accumulate(np.clip(cuts - steps, 0, len(ids) - len(parts))) + steps
        part = np.empty(len(ids), np.int64)
        part[order] = np.searchsorted(cuts, np.arange(len(ids)), side="right")
        return tuple(self._take(np.flatnonzero(part[group] == number)) for number in range(len(parts)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `scan` and `Loader` take as a source. It may be moved along with its corpus."""
        catalog_file.write(os.fspath(path), self._table, self._header())

    def __getstate__(self) -> dict[str, Any]:
        state = {**self.__dict__, "_derived": {}}
        if self._file is not None and self._file.intact():
            state["_table"] = None
        else:
            state["_file"] = None
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._table is None and self._file is not None:
            self._table = self._file.open()

    def __copy__(self) -> Catalog:
        other = object.__new__(Catalog)
        other.__dict__.update(self.__dict__, _derived={})
        return other

    def _with_table(self, table: pa.Table) -> Catalog:
        """This catalog with another stored table, such as `_table` with a column added."""
        other = copy.copy(self)
        other._table, other._file, other._digest = one_chunk(table), None, None
        return other

    def _with_more(self, addresses: pa.Array) -> Catalog:
        """This catalog with other addresses in the lists of `expand_wav`."""
        old = self._array("expand_wav")
        new = pa.ListArray.from_arrays(old.offsets, addresses.cast(pa.string()), mask=old.is_null())
        return self._with_table(with_column(self._table, "expand_wav", new))

    def _header(self) -> catalog_file.Header:
        """All but the table, for a file."""
        header = {"kind": self._kind, "root": self._root, "constants": self._constants, "meta": self._meta}
        return {**header, "digest": self._names_digest()}

    @classmethod
    def _restored(cls, table: pa.Table, header: catalog_file.Header, file: catalog_file.Reference | None) -> Catalog:
        catalog = cls(table, header["kind"], root=header["root"], meta=header["meta"])
        catalog._constants, catalog._digest, catalog._file = header["constants"], header["digest"], file
        return catalog

    def _take(self, rows: NDArray[np.integer]) -> Catalog:
        return self._with_table(self._table.take(from_numbers(rows)))

    def _memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Keep derived state for as long as this catalog lives. It is not pickled."""
        try:
            value: T = self._derived[key]
        except KeyError:
            value = self._derived.setdefault(key, compute())
        return value

    @property
    def _remote(self) -> bool:
        return self._memo("remote", lambda: is_remote(self._reader("path")(0) if len(self) else self._root))

    def _columns(self) -> list[str]:
        """The names of the public columns. `error` is always among them."""
        names = [*self._table.column_names, *self._constants, "error"]
        return [name for name in dict.fromkeys(names) if not name.startswith("_")]

    def _has(self, name: str) -> bool:
        return name in self._memo("names", lambda: {*self._table.column_names, *self._constants, "error"})

    def _array(self, name: str) -> pa.Array:
        """A column as it is stored; None if it is not."""
        return self._table[name].chunk(0) if name in self._table.column_names else None

    def _column(self, name: str) -> pa.Array:
        """A whole column as users see it."""
        array = self._array(name)
        if array is None:
            return pa.repeat(self._constants[name], len(self)) if name != "error" else pa.nulls(len(self), pa.string())
        return prefixed(self._root, array) if name == "path" else array

    def _reader(self, name: str) -> Callable[[int], Any]:
        """A fast function from a row to its Python value in a column; None for a null or an absent column."""
        reader: Callable[[int], Any] | None = self._derived.get(("reader", name))
        if reader is None:
            array, constant = self._array(name), self._constants.get(name)
            prefix = self._root if name == "path" else ""
            reader = (lambda _: constant) if array is None else cell_reader(array, prefix)
            self._derived["reader", name] = reader
        return reader

    def _numbers(self, name: str, default: float = 0) -> NDArray[Any]:
        """A whole column, read-only, with `default` for nulls. An absent or constant one has a stride of 0."""
        key = (name, isinstance(default, float), default if default == default else None)
        values: NDArray[Any] | None = self._derived.get(key)
        if values is None:
            array = self._array(name)
            if array is None or array.null_count == len(array):
                values = np.broadcast_to(self._constants.get(name, default), len(self))
            else:
                values = (
                    np.where(is_valid(array), to_numbers(array), default) if array.null_count else to_numbers(array)
                )
                values.flags.writeable = False
            self._derived[key] = values
        return values

    def _errors(self) -> NDArray[np.bool_]:
        """Which rows could not be probed."""
        array = self._array("error")
        return np.zeros(len(self), bool) if array is None else is_valid(array)

    def _seconds(self) -> NDArray[np.float64]:
        """Each row's length: its span's, or else its file's. NaN where that is not known."""

        def compute() -> NDArray[np.float64]:
            whole = self._numbers("file_duration", np.nan)
            if self._has("num_samples"):
                whole = np.where(
                    np.isnan(whole), self._numbers("num_samples", np.nan) / self._numbers("sample_rate", np.nan), whole
                )
            rest = np.maximum(whole - self._numbers("offset", 0.0), 0.0)
            return np.asarray(np.fmin(rest, self._numbers("duration", np.nan)), np.float64)

        return self._memo("seconds", compute)

    def _spans(self, sample_rate: int | None = None) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each row's first sample and number of samples, at `sample_rate` or else at its file's own rate.

        Where a manifest gave only a rounded duration, the file may end a little sooner: `Item._span_in` has the truth.
        """
        return self._memo(("spans", sample_rate), lambda: self._compute_spans(sample_rate))

    def _compute_spans(self, sample_rate: int | None) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        own = self._numbers("sample_rate", sample_rate or 0)
        count = self._numbers("num_samples", 0).astype(np.int64, copy=False)
        if sample_rate is not None:
            for rate in np.unique(own if own.strides[0] else own[:1]).tolist():
                if rate not in (sample_rate, 0):
                    count = np.where(own == rate, resampled_length(count, rate, sample_rate), count)
        if not (self._has("offset") or self._has("duration")):
            return np.broadcast_to(np.int64(0), len(self)), count
        rate = own if sample_rate is None else sample_rate
        start = np.rint(self._numbers("offset", 0.0) * rate)
        rest = np.where(np.isnan(self._numbers("num_samples", np.nan)), np.nan, np.maximum(count - start, 0))
        length = np.fmin(rest, np.rint(self._numbers("duration", np.nan) * rate))
        return start.astype(np.int64), np.nan_to_num(length).astype(np.int64)

    def _names_digest(self) -> str:
        """A digest of the relative names, row ids and spans, which moving the corpus leaves as it is."""
        if self._digest is None:
            # A part of a pack has the digest of the same part of its source.
            prefix = "" if self._pack is None else "source_"
            names = ("path", "row_id", "offset", "duration")
            arrays = {name: self._array(name if name == "row_id" else prefix + name) for name in names}
            parts = [f"{name}:{digest(array)}" for name, array in arrays.items() if array is not None]
            self._digest = hashlib.sha256(" ".join(parts).encode()).hexdigest()[:32]
        return self._digest

    def _items(self, rows: NDArray[np.int64]) -> Items:
        return Items(self, rows)

    def _summary(self) -> Summary:
        """What `avfeed scan` reports: `str()` gives the text, and `dataclasses.asdict` the data."""
        return summarise(self)
