"""One source as the loader sees it: its usable rows, with their sizes, weights and buckets."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avfeed._base.errors import ManifestError, add_note, muted, warn
from avfeed._catalog.catalog import ItemTable
from avfeed._loader.item_values import buckets_of, numbers_of, to_ticks
from avfeed._pack.store import storage_places
from avfeed._plan.batching import Batching
from avfeed._plan.population import Buckets, Population, check_sizes, check_weights
from avfeed._scan import tables
from avfeed._scan.missing import missing_files, source_name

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
    """The part of `Filler` that filters, sizes and buckets a whole source."""

    has_layout: bool
    size_rate: float | None
    note_on_sizes: str

    def select(self, data: Any) -> Mapping[str, NDArray[np.bool_]]: ...
    def sizes(self, data: Any) -> NDArray[np.integer] | None: ...
    def seconds(self, data: Any) -> NDArray[np.float64]: ...
    def shape_buckets(self, data: Any) -> ArrayLike | None: ...


class Selection(NamedTuple):
    """The rows of a source that a recipe can use. Those are the plan's items."""

    rows: NDArray[np.int64] | None  # the usable rows; None for all
    sizes: NDArray[np.integer] | None  # of every row, usable or not
    left_out: dict[str, int]  # counts by reason


class Source:
    """A catalog or a map-style dataset, with a recipe's selection of its rows.

    It takes `weights` and `buckets` as the user gave them to the loader, and keeps those of the usable rows.
    """

    def __init__(
        self, name: str, data: Any, selector: Selector, batching: Batching, weights: Any, buckets: Any
    ) -> None:
        self.name, self.data, self.selector, self._batching = name, data, selector, batching
        self.catalog = data if isinstance(data, ItemTable) else None
        self.selection = self._select()
        self._report()
        try:
            self.weights, self.buckets = self._usable_weights(weights), self._usable_buckets(buckets)
        except ValueError as error:
            if name:
                add_note(error, f"in the source {name!r} of the mix")
            raise
        self.drawable = None if self.weights is None else self.weights > 0

    def __getstate__(self) -> dict[str, Any]:
        """The weights themselves are needed only to build the plan."""
        derived = "selection", "stored", "_places"
        return {name: value for name, value in self.__dict__.items() if name not in derived} | {"weights": None}

    @cached_property
    def selection(self) -> Selection:
        """Worker processes need this only for replacements, so it is recomputed there instead of pickled."""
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
        sizes = self._sizes(reasons)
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

    def _sizes(self, reasons: dict[str, Any]) -> NDArray[np.integer] | None:
        """Each row's size, in the unit of the budget. Adds the reasons for which rows do not fit it."""
        batching = self._batching
        sizes: NDArray[np.integer] | None = None
        if batching.max_seconds is not None and self.selector.size_rate is None:
            seconds = self.selector.seconds(self.data)
            reasons["of unknown duration, which max_seconds needs"] = np.isnan(seconds)
            sizes = to_ticks(seconds)
        elif (stated := self.selector.sizes(self.data)) is not None:
            sizes = check_sizes(stated)
        if sizes is not None and len(sizes) != len(self.data):
            raise ValueError(f"got {len(sizes)} sizes for {len(self.data)} items")
        if sizes is not None and batching.budget is not None:
            reasons[batching.too_large + self.selector.note_on_sizes] = sizes > batching.budget
        return sizes

    def _usable_weights(self, stated: Any) -> NDArray[Any] | None:
        if stated is None:
            return None
        return check_weights(numbers_of("weights", stated, self.data), len(self.data), self.selection.rows, self.path)

    def _usable_buckets(self, stated: Any) -> Buckets | None:
        """The user's buckets or the recipe's. With both, the recipe's split the user's, whose labels stay."""
        rows, shapes = self.selection.rows, self.selector.shape_buckets(self.data)
        own = None if shapes is None else Buckets.of(shapes, len(self.data)).of_rows(rows, self.path)
        if stated is True and own is None:
            raise ValueError(
                "buckets=True takes the recipe's own buckets, such as the sizes of a Sample's uncropped images, and "
                "this one has none; give a column's name or an array"
            )
        if stated is None or stated is True:
            return own
        given = buckets_of(stated, self.data).of_rows(rows, self.path)
        return given if own is None else given.split(own, lambda label, _: label)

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
        """Return an explanation if the files that a manifest lists do not exist."""
        return None if self.catalog is None else missing_files(self.catalog)

    def __len__(self) -> int:
        return len(self.data if self.selection.rows is None else self.selection.rows)

    def planned_sizes(self) -> NDArray[np.integer] | None:
        """The sizes of the usable rows."""
        rows, sizes = self.selection.rows, self.selection.sizes
        return sizes if sizes is None or rows is None else sizes[rows]

    def population(self) -> Population:
        """The usable rows, as the plan takes them."""
        sizes = self.planned_sizes() if self._batching.budgeted else None
        return Population(len(self), sizes, self.weights, self.buckets, self.stored)

    @cached_property
    def stored(self) -> NDArray[np.int64] | None:
        """For blocks: the items in the order in which their pack stores them, if its rows have been reordered."""
        if not self._batching.in_blocks or self.catalog is None or not self.catalog.store.packed:
            return None
        places = storage_places(self.catalog)
        places = places if self.selection.rows is None else places[self.selection.rows]
        return None if (places[:-1] <= places[1:]).all() else places.argsort(kind="stable")

    def stored_at(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Each usable row's place in that order."""
        items = rows if self.selection.rows is None else self.selection.rows.searchsorted(rows)
        return items if self.stored is None else self._places[items]

    @cached_property
    def _places(self) -> NDArray[np.int64]:
        assert self.stored is not None
        return self.stored.argsort()

    @property
    def bucket_labels(self) -> Sequence[Any]:
        return () if self.buckets is None else self.buckets.labels

    def bucket_counts(self) -> list[int]:
        """The number of usable rows in each bucket."""
        return [] if self.buckets is None else self.buckets.counts().tolist()

    def bucket_of(self, row: int) -> int | None:
        """The number of a usable row's bucket."""
        rows, buckets = self.selection.rows, self.buckets
        return buckets and int(buckets.numbers.item(row if rows is None else int(rows.searchsorted(row))))

    def label_of(self, row: int) -> Any:
        """The label of a usable row's bucket. None without buckets."""
        number = self.bucket_of(row)
        return None if number is None else self.bucket_labels[number]

    def rows(self, items: NDArray[np.int64]) -> NDArray[np.int64]:
        """Map indices among the usable rows to row numbers of the source."""
        return items if self.selection.rows is None else self.selection.rows[items]

    def row_ids(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        return rows if self.catalog is None else self.catalog.numbers("row_id", 0)[rows]

    def path(self, row: int) -> str:
        return f"item {row} of {type(self.data).__name__}" if self.catalog is None else self.catalog[row].path
