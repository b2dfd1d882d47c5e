"""One source as the loader sees it: its usable rows, their sizes, and stand-ins for bad items."""

import hashlib
import os
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import ManifestError, muted, warn
from avfeed._catalog.catalog import ItemTable
from avfeed._plan.keys import derive_each
from avfeed._plan.plan import check_sizes
from avfeed._scan import tables
from avfeed._scan.missing import missing_files, source_name

_CANDIDATES = np.arange(256)
_CHUNK_ROWS = 1 << 16  # searched at a time, so that finding a stand-in takes bounded memory
UNREADABLE = "could not be read"


def is_dataset(source: object, *, records_are_rows: bool) -> bool:
    """Tell a map-style dataset from something that `scan` takes. A list of dicts can be either."""
    if isinstance(source, str | bytes | os.PathLike | ItemTable | Mapping) or tables.is_table(source):
        return False
    if records_are_rows and tables.are_records(source):
        return False
    if isinstance(source, list | tuple) or (isinstance(source, np.ndarray) and source.dtype.kind in "UO"):
        return len(source) > 0 and not isinstance(source[0], str | os.PathLike)
    return hasattr(source, "__getitem__") and hasattr(source, "__len__")


class Selector(Protocol):
    """The methods of `Recipe` that filter and size a whole source."""

    def select(self, data: Any) -> Mapping[str, NDArray[np.bool_]]: ...
    def sizes(self, data: Any) -> NDArray[np.integer] | None: ...


class Selection(NamedTuple):
    """The rows of a source that a recipe can use, and their sizes."""

    rows: NDArray[np.int64] | None  # the usable rows; None for all
    sizes: NDArray[np.integer] | None  # of every row, usable or not
    left_out: dict[str, int]  # counts by reason


class Source:
    """A catalog or a map-style dataset, with a recipe's selection of its rows."""

    def __init__(self, name: str, data: Any, selector: Selector, max_tokens: int | None) -> None:
        self.name, self.data, self.selector, self._max_tokens = name, data, selector, max_tokens
        self.catalog = data if isinstance(data, ItemTable) else None
        self.selection = self._select()
        self._report()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "selection"}

    @cached_property
    def selection(self) -> Selection:
        """Worker processes need this only for stand-ins, so it is recomputed there instead of pickled."""
        with muted():
            return self._select()

    def _select(self) -> Selection:
        count = len(self.data)
        reasons: dict[str, Any] = {}
        if self.catalog is not None:
            reasons[UNREADABLE] = self.catalog.errors()
        if count == 0 or (reasons and reasons[UNREADABLE].all()):
            return Selection(np.empty(0, np.int64), None, {UNREADABLE: count} if count else {})
        reasons.update(self.selector.select(self.data))
        sizes = self.selector.sizes(self.data)
        if sizes is not None:
            sizes = check_sizes(sizes)
            if len(sizes) != count:
                raise ValueError(f"got {len(sizes)} sizes for {count} items")
            if self._max_tokens is not None:
                reasons[f"larger than max_tokens={self._max_tokens}"] = sizes > self._max_tokens
        excluded = np.zeros(count, bool)
        left_out = {}
        for reason, mask in reasons.items():
            mask = np.asarray(mask)
            if mask.dtype != bool or mask.shape != (count,):
                raise ValueError(f"select must give a boolean for each of {count} rows, but not for {reason!r}")
            newly_excluded = int(np.count_nonzero(mask & ~excluded)) if mask.any() else 0
            if newly_excluded:
                left_out[reason] = newly_excluded
                excluded |= mask
        return Selection(np.flatnonzero(~excluded) if left_out else None, sizes, left_out)

    def _report(self) -> None:
        where = self.name or (source_name(self.catalog) if self.catalog is not None else "") or "the source"
        parts = []
        for reason, count in self.selection.left_out.items():
            if reason == UNREADABLE and self.catalog is not None:
                first = self.catalog[int(self.catalog.errors().argmax())]
                cause = str(first["error"]).removeprefix(f"{first.path}: ")
                reason += f" (such as {first.path}: {cause})"
            parts.append(f"{count:,} {reason}")
        if not len(self):
            causes = "; ".join(parts) or "it is empty"
            raise ManifestError(self.missing_files() or f"{where}: no usable items: {causes}")
        if parts:
            warn(f"{where}: leaving out {len(self.data) - len(self):,} of {len(self.data):,} items: {'; '.join(parts)}")

    def missing_files(self) -> str | None:
        """What to tell the user if a manifest's paths lead nowhere."""
        return None if self.catalog is None else missing_files(self.catalog)

    def __len__(self) -> int:
        return len(self.data if self.selection.rows is None else self.selection.rows)

    def planned_sizes(self) -> NDArray[np.integer] | None:
        """The sizes of the usable rows."""
        rows, sizes, _ = self.selection
        return sizes if sizes is None or rows is None else sizes[rows]

    def rows(self, items: NDArray[np.int64]) -> NDArray[np.int64]:
        """Map indices among the usable rows to row numbers of the source."""
        return items if self.selection.rows is None else self.selection.rows[items]

    def row_ids(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        return rows if self.catalog is None else self.catalog.numbers("row_id", 0)[rows]

    def path(self, row: int) -> str:
        return f"item {row} of {type(self.data).__name__}" if self.catalog is None else self.catalog[row].path

    def digests(self) -> tuple[str, str]:
        """Return SHA-256 digests of the usable rows' names and of their sizes, for the fingerprint."""
        names = hashlib.sha256((str(len(self.data)) if self.catalog is None else self.catalog.names_digest()).encode())
        sizes = hashlib.sha256()
        for hashed, values in (names, self.selection.rows), (sizes, self.planned_sizes()):
            if values is None:
                continue
            for start in range(0, len(values), 1 << 18):
                hashed.update(np.ascontiguousarray(values[start : start + (1 << 18)], "<i8").data)
        return names.hexdigest(), sizes.hexdigest()

    def stand_in(self, row: int, key: int, avoid: Collection[int]) -> int | None:
        """Choose, by `key` alone, a usable row of nearly `row`'s size and no larger; failing that, the smallest."""
        sizes, count, avoided = self.selection.sizes, len(self), list(avoid)

        def best(rows: NDArray[np.int64]) -> NDArray[np.int64]:
            rows = rows[~np.isin(rows, avoided)]
            if sizes is None or not len(rows):
                return rows[:1].copy()
            fitting = rows[sizes[rows] <= sizes[row]]
            return fitting[[sizes[fitting].argmax()]] if len(fitting) else rows[[sizes[rows].argmin()]]

        # Try a random sample of the rows first, and search them all only if none of it fits.
        candidates = (derive_each(key, _CANDIDATES) % np.uint64(count)).astype(np.int64)
        found = best(self.rows(candidates))
        if not len(found) or (sizes is not None and sizes[found[0]] > sizes[row]):
            chunks = (np.arange(start, min(start + _CHUNK_ROWS, count)) for start in range(0, count, _CHUNK_ROWS))
            found = best(np.concatenate([best(self.rows(chunk)) for chunk in chunks]))
        return int(found[0]) if len(found) else None
