"""Fillers turn rows into a batch: through the engine, through a `Recipe`'s own `fill`, or by collating samples."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avfeed._base.buffers import Pool
from avfeed._base.errors import MediaError
from avfeed._base.memory import OutOfMemoryError
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.item import Items, TableItem
from avfeed._fill.binding import BoundRecipe, DeclaredRecipe, overrides, touches_batches
from avfeed._fill.declaration import Context
from avfeed._fill.media import Media
from avfeed._fill.output import Groups, Slots
from avfeed._fill.part import ALL_ROWS, Part
from avfeed._fill.protocol import Batch, Recipe
from avfeed._loader.account import Account, layout_bytes
from avfeed._loader.collate import Samples
from avfeed._loader.item_values import durations_of
from avfeed._plan.batching import Batching
from avfeed._plan.keys import generator
from avfeed._plan.widths import PadToByKey
from avfeed._storage import prefetch_if_small

_START = itemgetter(1)  # of a group


@dataclass(slots=True)
class PartialBatch:
    """A batch while it is being made."""

    rows: NDArray[np.int64]  # with replacements in place of bad rows
    keys: NDArray[np.uint64]
    groups: tuple[tuple[int, int, int], ...]  # each source's number, and its first and last position
    pool: Pool | Account
    key: int | None = None  # as `BatchPlan` has it
    layout: Slots | None = None
    batch: Batch = field(default_factory=dict)
    loose: list[Any] = field(default_factory=list)  # for each item, what has no place in an array yet
    errors: dict[int, MediaError] = field(default_factory=dict)  # by position
    padding: tuple[int, int] | None = None  # the positions that are used, and all, once the batch is finished
    places: list[int] | None = None  # of `rows` in the plan, if some replacements did not fit and were dropped

    def source_at(self, position: int) -> int:
        if len(self.groups) == 1:
            return self.groups[0][0]
        return self.groups[bisect_right(self.groups, position, key=_START) - 1][0]

    def keep(self, positions: list[int]) -> None:
        """Drop all other positions from a single-source batch. All rows must then be filled again."""
        self.places = positions if self.places is None else [self.places[at] for at in positions]
        self.rows, self.keys = self.rows[positions], self.keys[positions]
        self.groups, self.layout, self.loose = ((self.groups[0][0], 0, len(positions)),), None, []

    def allocate(self, layout: Slots, samples_per_item: int) -> bool:
        """Allocate the arrays of a layout. Returns whether the rows filled so far are still in place."""
        if layout == self.layout:
            return True
        count, pool = len(self.rows) * samples_per_item, self.pool
        self.layout, self.loose = layout, [None] * len(self.rows)
        empty = pool.plan(layout_bytes(layout, count)) if isinstance(pool, Account) else pool.empty
        batch: Batch = {}
        try:
            for name, slot in layout.items():
                if slot is None:
                    batch[name] = [None] * count
                elif slot[0]:
                    batch[name] = empty((count, *slot[0]), slot[1])
                else:  # One number a row is too small for the pool.
                    batch[name] = np.empty(count, slot[1])
        except OutOfMemoryError as error:
            error.batch_size = layout_bytes(layout, count)
            raise
        self.batch = batch
        return False


class Filler(ABC):
    """The common interface to every kind of recipe, together with the catalogs or datasets that it reads."""

    by_row = True  # threads may share the items of a batch
    is_built_in = False  # no user's code sees the batch, so all its large arrays are from the pool
    has_layout = True  # False if nothing is known of a batch's shapes until its samples are there
    samples_per_item = 1
    needs_torch = False
    size_rate: float | None = None  # the size of one second, if `sizes` is in proportion to time
    note_on_sizes = ""  # added to the reason for skipping items that exceed the budget

    def __init__(self, data: Sequence[Any]) -> None:
        self._data = data

    @property
    def remote(self) -> bool:
        """Whether any media is worth prefetching."""
        return any(isinstance(data, ItemTable) and data.remote for data in self._data)

    @abstractmethod
    def select(self, data: Any) -> Mapping[str, NDArray[np.bool_]]:
        """As `Recipe.select`."""

    @abstractmethod
    def sizes(self, data: Any) -> NDArray[np.integer] | None:
        """As `Recipe.sizes`."""

    @abstractmethod
    def seconds(self, data: Any) -> NDArray[np.float64]:
        """What `max_seconds` counts of each item if there is no `size_rate`; NaN where that is not known."""

    def shape_buckets(self, data: Any) -> ArrayLike | None:
        """As `Recipe.shape_buckets`."""
        return None

    @abstractmethod
    def begin(self, pending: PartialBatch) -> bool:
        """Allocate the batch. Returns whether the rows filled so far are still in place."""

    @abstractmethod
    def fill(self, pending: PartialBatch, position: int) -> None:
        """Fill one item's rows, or without `by_row` all rows."""

    @abstractmethod
    def end(self, pending: PartialBatch) -> Batch:
        """Return the batch, once all rows are filled."""

    def on_tensors(self, batch: Batch) -> Batch:
        """Apply the final conversions, once the batch has become tensors on their device."""
        return batch

    def tables(self, source: int) -> list[ItemTable]:
        """The tables of the files that a source's items are read from."""
        return [data for data in [self._data[source]] if isinstance(data, ItemTable)]

    def prefetch(self, source: int, row: int, key: int, batch_key: int | None) -> None:
        """Prefetch an item. We cannot know which bytes users' code will read, so a small file is fetched whole."""
        data = self._data[source]
        if isinstance(data, ItemTable) and data[row].get("offset") is None:
            prefetch_if_small(data[row].path)

    def _items(self, pending: PartialBatch) -> Sequence[TableItem]:
        runs = [Items(self._data[source], pending.rows[start:stop]) for source, start, stop in pending.groups]
        return runs[0] if len(runs) == 1 else [item for run in runs for item in run]


class _RowView(MutableMapping[str, Any]):
    """One row of a batch, as `Recipe.fill` sees it."""

    __slots__ = ("_at", "_batch", "_loose")

    def __init__(self, batch: Batch, at: int | slice, loose: dict[str, Any]) -> None:
        self._batch, self._at, self._loose = batch, at, loose

    def __getitem__(self, name: str) -> Any:
        return self._batch[name][self._at, ...] if name in self._batch else self._loose[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self._batch:
            self._batch[name][self._at] = value
        else:
            self._loose[name] = value

    def __delitem__(self, name: str) -> None:
        del self._loose[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._batch, *self._loose])

    def __len__(self) -> int:
        return len(self._batch) + len(self._loose)


class RecipeFiller(Filler):
    """Runs a `Recipe` that fills its own rows."""

    def __init__(self, recipe: Recipe, data: Sequence[Any]) -> None:
        super().__init__(data)
        self._recipe = recipe
        # These two are optional in the protocol.
        self._finish: Callable[[Batch], Batch] | None = getattr(recipe, "finish", None)
        self._shape_buckets: Callable[[Any], ArrayLike | None] | None = getattr(recipe, "shape_buckets", None)

    def select(self, data: Any) -> Mapping[str, NDArray[np.bool_]]:
        return self._recipe.select(data)

    def sizes(self, data: Any) -> NDArray[np.integer] | None:
        return self._recipe.sizes(data)

    def seconds(self, data: Any) -> NDArray[np.float64]:
        return durations_of(data)

    def shape_buckets(self, data: Any) -> ArrayLike | None:
        return self._shape_buckets(data) if self._shape_buckets else None

    def begin(self, pending: PartialBatch) -> bool:
        return pending.allocate(dict(self._recipe.layout(self._items(pending))), self.samples_per_item)

    def fill(self, pending: PartialBatch, position: int) -> None:
        self._fill_row(pending, position, position)

    def end(self, pending: PartialBatch) -> Batch:
        self._gather(pending)
        return self._finish(pending.batch) if self._finish else pending.batch

    def _fill_row(self, pending: PartialBatch, position: int, at: int | slice) -> None:
        item = TableItem(self._data[pending.source_at(position)], pending.rows.item(position))
        loose: dict[str, Any] = {}
        pending.loose[position] = loose
        self._recipe.fill(item, generator(pending.keys.item(position)), _RowView(pending.batch, at, loose))

    def _gather(self, pending: PartialBatch) -> None:
        """Make lists of the values that had no place in the layout."""
        for name in dict.fromkeys(name for loose in pending.loose for name in loose):
            pending.batch[name] = [loose.get(name) for loose in pending.loose for _ in range(self.samples_per_item)]


class EngineFiller(RecipeFiller):
    """Runs a declared recipe. Where a user's subclass overrides a method of `Recipe`, that is called instead."""

    def __init__(self, recipe: Any, context: Context, *, on_device: bool) -> None:
        super().__init__(recipe, [media.table for media in context.sources])
        self._own_layout, self._own_fill = overrides(recipe, "layout"), overrides(recipe, "fill")
        self.bound = BoundRecipe(recipe, context, compact=on_device and context.unseen)
        self.by_row = self.bound.by_item or self._own_fill
        self.samples_per_item = self.bound.declaration.samples_per_item or 1
        self.needs_torch = any(output.needs_torch for output in self.bound.outputs)
        self.size_rate = self.bound.declaration.size_rate
        self._media, self.is_built_in = context.sources, context.unseen

    @property
    def remote(self) -> bool:
        return any(table.remote for media in self._media for table in media.tables.values())

    def select(self, data: Any) -> Mapping[str, NDArray[np.bool_]]:
        with self.bound.active():
            return super().select(data)

    def sizes(self, data: Any) -> NDArray[np.integer] | None:
        with self.bound.active():
            return super().sizes(data)

    def seconds(self, data: Any) -> NDArray[np.float64]:
        seconds = self.bound.declaration.seconds(self.bound.media_of(data))
        if seconds is None:
            raise ValueError(
                f"max_seconds needs rows that have a duration, and those of this {type(self._recipe).__name__} have "
                "none; use batch_size or max_tokens"
            )
        return seconds

    def shape_buckets(self, data: Any) -> ArrayLike | None:
        with self.bound.active():
            return super().shape_buckets(data)

    def begin(self, pending: PartialBatch) -> bool:
        if self._own_fill:
            with self.bound.active():
                return super().begin(pending)
        layout = self.bound.layout(self._groups(pending))
        if self._own_layout:
            with self.bound.active():
                arrays = self._recipe.layout(self._items(pending))
            layout = {**arrays, **{name: None for name, slot in layout.items() if slot is None}}
        return pending.allocate(layout, self.samples_per_item)

    def fill(self, pending: PartialBatch, position: int) -> None:
        samples, empty = self.samples_per_item, pending.pool.empty
        if self._own_fill:
            rows = slice(position * samples, (position + 1) * samples)
            with self.bound.active(pending.key):
                self._fill_row(pending, position, rows if self.bound.declaration.samples_per_item else position)
            return
        if len(pending.groups) == 1 and not self.by_row:
            media = self._media[pending.groups[0][0]]
            part = Part(media, pending.rows, pending.keys, pending.batch, ALL_ROWS, None, empty, pending.key)
            self.bound.fill(part)
            pending.errors.update(part.errors)
            return
        groups = ((pending.source_at(position), position, position + 1),) if self.by_row else pending.groups
        for source, start, stop in groups:
            at = slice(start * samples, stop * samples)
            own_rows, keys = pending.rows[start:stop], pending.keys[start:stop]
            part = Part(self._media[source], own_rows, keys, pending.batch, at, None, empty, pending.key)
            self.bound.fill(part)
            for offset, error in part.errors.items():
                pending.errors[start + offset] = error

    def end(self, pending: PartialBatch) -> Batch:
        if self._own_fill:
            self._gather(pending)
        pending.padding = self.bound.finish(pending.batch, pending.pool.empty)
        return self._finish(pending.batch) if self._finish else pending.batch

    def on_tensors(self, batch: Batch) -> Batch:
        return self.bound.on_tensors(batch) if self.bound.compact or self.needs_torch else batch

    def tables(self, source: int) -> list[ItemTable]:
        read = {output.source for output in self.bound.outputs if output.decodes}
        return [table for name, table in self._media[source].tables.items() if name in read]

    def prefetch(self, source: int, row: int, key: int, batch_key: int | None) -> None:
        self.bound.prefetch(self._media[source], row, key, batch_key)

    def _groups(self, pending: PartialBatch) -> Groups:
        if len(pending.groups) == 1:
            return ((self._media[pending.groups[0][0]], pending.rows),)
        return [(self._media[source], pending.rows[start:stop]) for source, start, stop in pending.groups]


class SampleFiller(Filler):
    """Runs a function or a map-style dataset, whose shapes are known only once every sample is there."""

    has_layout = False

    def __init__(self, samples: Samples, data: Sequence[Any], *, in_seconds: bool) -> None:
        super().__init__(data)
        self._samples = samples
        if in_seconds and samples.stated_sizes is not None:
            self.note_on_sizes = ", with sizes= in seconds"

    def select(self, data: Any) -> Mapping[str, NDArray[np.bool_]]:
        return {}

    def sizes(self, data: Any) -> NDArray[np.integer] | None:
        return self._samples.sizes(data)

    def seconds(self, data: Any) -> NDArray[np.float64]:
        return self._samples.seconds(data)

    def begin(self, pending: PartialBatch) -> bool:
        if pending.loose:
            return True
        pending.loose = [None] * len(pending.rows)
        return False

    def fill(self, pending: PartialBatch, position: int) -> None:
        data = self._data[pending.source_at(position)]
        pending.loose[position] = self._samples.load(data, pending.rows.item(position), pending.keys.item(position))

    def end(self, pending: PartialBatch) -> Batch:
        batch, pending.padding = self._samples.collate(pending.loose, pending.pool.empty, pending.keys.item(0))
        return batch


def filler_for(
    recipe: Any,
    data: Sequence[Any],
    batching: Batching,
    *,
    pad_to: PadToByKey,
    may_bucket: bool,
    on_device: bool,
    has_transform: bool,
) -> Filler:
    """The filler for what `as_recipe` gave. `pad_to` and `may_bucket` are as in `Context`."""
    if isinstance(recipe, Samples):
        return SampleFiller(recipe, data, in_seconds=batching.max_seconds is not None)
    if not isinstance(recipe, DeclaredRecipe):
        return RecipeFiller(recipe, data)
    context = Context(
        [Media(table) for table in data],
        pad_to,
        budgeted=batching.budgeted,
        stacked=batching.budgeted if batching.batch_size is None else any(n > 1 for n in batching.batch_sizes()),
        may_bucket=may_bucket or overrides(recipe, "shape_buckets"),
        ragged=batching.ragged,
        unseen=not (has_transform or touches_batches(recipe)),
    )
    return EngineFiller(recipe, context, on_device=on_device)
