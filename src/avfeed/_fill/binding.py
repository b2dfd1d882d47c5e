"""`BoundRecipe` runs a recipe over its sources. `DeclaredRecipe` is the base class of the built-in recipes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from itertools import chain, groupby, product
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avfeed._base.errors import MediaError
from avfeed._base.lru import LRU
from avfeed._catalog.catalog import Catalog, ItemTable, table_of
from avfeed._catalog.file_lists import FILES, SEVERAL, lacks_one_medium
from avfeed._catalog.item import Item, Items, table_item
from avfeed._catalog.second_media import holds_some_frames, not_stored
from avfeed._catalog.table import ABSENT, Table
from avfeed._fill.clips import write_clips
from avfeed._fill.declaration import Context, Declaration, Reads
from avfeed._fill.frames import PictureOutput
from avfeed._fill.media import Media, usable_rows
from avfeed._fill.output import Groups, Output, Slots
from avfeed._fill.part import Part, Wanted
from avfeed._fill.protocol import Allocate, Batch, Layout, Reasons, Row
from avfeed._fill.soundtrack import SoundtrackOutput
from avfeed._fill.views import keys_of
from avfeed._plan.keys import key_of

_T = TypeVar("_T")

_TRIED_ROWS, _TRIED_KEYS = 4, (1 << 60, 15 << 60)  # keys that draw an early start and a late one
_KEPT_BINDINGS = 8  # for each catalog, of recipes whose methods are called outside a loader

# `Recipe`'s methods have no argument for the binding, so a subclass's call of `super()` finds the loader's here.
_active: ContextVar[BoundRecipe | None] = ContextVar("binding", default=None)
_batch_key: ContextVar[int | None] = ContextVar("batch_key", default=None)


class DeclaredRecipe(ABC):
    """A recipe that declares its outputs and lets the engine read them.

    Its only hook has a dunder name, so that it cannot collide with a method of a user's subclass.
    """

    @abstractmethod
    def __declare__(self, context: Context) -> Declaration: ...

    def select(self, catalog: Catalog) -> Mapping[str, NDArray[np.bool_]]:
        """Return a mask of the items to skip for each reason. See `Recipe.select`.

        Args:
            catalog: The catalog of one source.
        """
        bound = bind(self, [table_of(catalog)])
        return bound.unusable(bound.media_of(table_of(catalog)))

    def sizes(self, catalog: Catalog) -> NDArray[np.integer] | None:
        """Return the padded size of each item, or None if all have the same size. See `Recipe.sizes`.

        Args:
            catalog: The catalog of one source.
        """
        bound = bind(self, [table_of(catalog)])
        return bound.declaration.sizes(bound.media_of(table_of(catalog)))

    def shape_buckets(self, catalog: Catalog) -> ArrayLike | None:
        """Return a label for each item, such that only items with the same label can share a batch.

        Args:
            catalog: The catalog of one source.

        Returns:
            The labels, or None if any items can share a batch.
        """
        bound = bind(self, [table_of(catalog)])
        return bound.declaration.shape_buckets(bound.media_of(table_of(catalog)))

    def layout(self, items: Sequence[Item]) -> Layout:
        """Return the row shape and dtype of each array in a batch. See `Recipe.layout`.

        Args:
            items: The items of the batch.
        """
        runs = _runs(items)
        bound = bind(self, list(dict.fromkeys(table for table, _ in runs)))
        slots = bound.layout([(bound.media_of(table), rows) for table, rows in runs])
        return {name: slot for name, slot in slots.items() if slot is not None}

    def fill(self, item: Item, rng: np.random.Generator, row: Row) -> None:
        """Load one item into its row of the batch. See `Recipe.fill`.

        Args:
            item: The item to load.
            rng: The sample's random generator.
            row: The item's row of the batch, with a view of each array.
        """
        [(table, rows)] = _runs([item])
        bound = bind(self, [table])
        media, count = bound.media_of(table), bound.declaration.samples_per_item or 1
        batch: Batch = {}
        for name, slot in bound.layout([(media, rows)]).items():
            if slot is None:
                batch[name] = [None] * count
            elif name in row:
                view = row[name]
                batch[name] = view if view.ndim > len(slot[0]) else view[None]
        # Audio and tokens take one key from `rng` whether they need it or not, so a caller's later draws are fixed.
        keys = None if bound.by_item else np.array([key_of(rng)], np.uint64)
        part = Part(media, rows, keys, batch, slice(0, count), rng, batch_key=_batch_key.get())
        try:
            bound.fill(part)
        finally:
            if _active.get() is not bound:  # A loader checks its whole batch at once.
                table.store.refuse_changed(table, rows.tolist())
        for error in part.errors.values():
            raise error
        row.update({name: values[0] for name, values in batch.items() if isinstance(values, list)})


class BoundRecipe:
    """Lays out, fills, prefetches and finishes the batches of one recipe over its sources. Threads share it."""

    def __init__(self, recipe: DeclaredRecipe, context: Context, *, compact: bool = False) -> None:
        self.recipe, self.context, self.compact = recipe, context, compact
        self._media = {id(media.table): media for media in reversed(context.sources)}
        self.declaration = recipe.__declare__(context)
        self.outputs = self.declaration.outputs
        self._counted = self.declaration.counted
        self._finishing = [output for output in self.outputs if type(output).finish is not Output.finish]
        self.by_item = any(output.by_item for output in self.outputs)
        self._views = views = self.declaration.views
        self._viewed = {out.name: keys_of(out, compact) for out in self.outputs if views and out.name in views.names}
        self._uncropped_keys = [
            key for out in self.outputs if not isinstance(out, PictureOutput) for key in self._viewed.get(out.name, ())
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebound, (self.recipe, self.context, self.compact)

    def media_of(self, table: Table) -> Media:
        return self._media[id(table)]

    def has_source(self, table: Table) -> bool:
        return id(table) in self._media

    @contextmanager
    def active(self, batch_key: int | None = None) -> Iterator[None]:
        """In this context, the recipe's own methods use this binding, and its `fill` uses this batch key."""
        token, key_token = _active.set(self), _batch_key.set(batch_key)
        try:
            yield
        finally:
            _active.reset(token)
            _batch_key.reset(key_token)

    def unusable(self, media: Media) -> Reasons:
        """The reasons to skip rows: first those of any recipe that reads `path`, and then the recipe's own."""
        table, reasons = media.table, {}
        if any(output.decodes and output.source == "path" for output in self.outputs):
            if table.has(FILES):
                reasons[f"list {SEVERAL}"] = lacks_one_medium(table)
            if table.has(ABSENT) and not self.declaration.judges_absence:
                reasons["have no media"] = table.absent()
        reasons |= self.declaration.unusable(media)
        if any(map(holds_some_frames, media.tables.values())):
            self._refuse_other_frames(media, np.flatnonzero(usable_rows(table, reasons)))
        return reasons

    def layout(self, groups: Groups) -> Slots:
        slots: Slots = {}
        for output in self.outputs:
            own = output.layout(groups, self.compact)
            slots.update(self._views.widened(own) if self._views and output.name in self._viewed else own)
        return slots

    def fill(self, part: Part) -> None:
        token = _active.set(self)  # A user's `draw` may call the recipe's own.
        try:
            self.read(part, self.declaration.draw(part))
        finally:
            _active.reset(token)
            part.close()

    def read(self, part: Part, reads: Reads) -> None:
        """Fill the part's rows, with one decoding pass over each video."""
        part.compact = self.compact
        for output, view, read in self._by_view(part, reads):
            output.fill(view, read)
        if self._views is not None:
            self._views.copy_to_crops(part, self._uncropped_keys)
        for source, clips in part.clips.items():
            write_clips(part.video(source), clips)

    def prefetch(self, media: Media, row: int, key: int, batch_key: int | None = None) -> None:
        """Draw an item's reads as `fill` will, and prefetch their bytes."""
        part = Part(media, np.array([row]), np.array([key], np.uint64), {}, slice(0, 0), batch_key=batch_key)
        try:
            for output, view, read in self._drawn(part):
                output.prefetch(view, read)
            for source, indices in part.wanted_frames.items():
                part.video(source).prefetch(indices)
            for source, windows in part.wanted_audio.items():
                for window in windows:
                    part.video(source).prefetch_audio(*window)
        finally:
            part.close()

    def wanted(self, media: Media, row: int, key: int = 0) -> dict[str, Wanted]:
        """Draw an item's reads as `fill` will, and return the frames and audio that it needs of each video."""
        part = Part(media, np.array([row]), np.array([key], np.uint64), {}, slice(0, 0))
        try:
            for output, view, read in self._drawn(part):
                if isinstance(output, PictureOutput | SoundtrackOutput):
                    output.prefetch(view, read)
        finally:
            part.close()
        return {
            source: Wanted(part.wanted_frames.get(source, []), [w[:2] for w in part.wanted_audio.get(source, ())])
            for source in part.wanted_frames | part.wanted_audio
        }

    def finish(self, batch: Batch, allocate: Allocate) -> tuple[int, int] | None:
        """Complete a batch whose rows are filled. Returns `Output.padding` for the output that sizes count."""
        for output in self._finishing:
            self._on_rows(output, batch, partial(output.finish, allocate=allocate, compact=self.compact))
        return None if self.context.ragged else self._on_rows(self._counted, batch, self._counted.padding)

    def on_tensors(self, batch: Batch) -> Batch:
        """Finish a batch of tensors on their device."""
        batch = dict(batch)
        for output in self.outputs:
            if self.compact:
                self._on_rows(output, batch, partial(output.on_tensors, compact=True))
            else:  # Only a cast is left, and a user's transform may have reshaped the batch.
                output.on_tensors(batch, False)
        return batch

    def _drawn(self, part: Part) -> Iterator[tuple[Output, Part, Any]]:
        """Draw a part's reads outside `fill`, and yield them as `_by_view` does."""
        with self.active():
            return self._by_view(part, self.declaration.draw(part))

    def _by_view(self, part: Part, reads: Reads) -> Iterator[tuple[Output, Part, Any]]:
        """Yield each output with its part and its read, once for each view. Only frames differ between crops."""
        views = self._views.split(part, [*chain(*self._viewed.values())]) if self._views else []
        for output in self.outputs:
            if output.name not in self._viewed:
                yield output, part, reads.get(output.name)
                continue
            for view, read in zip(views, reads[output.name], strict=True):
                if view.crop == 0 or isinstance(output, PictureOutput):
                    yield output, view, read

    def _on_rows(self, output: Output, batch: Batch, use: Callable[[Batch], _T]) -> _T:
        """Call one of an output's batch methods, with the view axis merged into the batch axis."""
        if self._views is None or output.name not in self._viewed:
            return use(batch)
        return self._views.merged(batch, self._viewed[output.name], use)

    def _refuse_other_frames(self, media: Media, rows: NDArray[np.int64]) -> None:
        """If a pack stores only some frames, try a few draws so that an incompatible recipe fails early."""
        for row, key in product(rows[:: len(rows) // _TRIED_ROWS + 1].tolist(), _TRIED_KEYS):
            with suppress(MediaError):  # Loading will report it.
                for source, wanted in self.wanted(media, row, key).items():
                    table = media.tables[source]
                    with table.store.open_frames(table, row) as video:
                        lacking = np.setdiff1d(wanted.frames, video.stored_frames)
                    if len(lacking):
                        raise not_stored(table, row, f"frame {lacking[0]}")


def bind(recipe: DeclaredRecipe, tables: Sequence[ItemTable]) -> BoundRecipe:
    """Return the calling loader's binding if it covers these tables. Otherwise make one and cache it."""
    active = _active.get()
    if active is not None and active.recipe is recipe and all(map(active.has_source, tables)):
        return active

    def make() -> BoundRecipe:
        return BoundRecipe(recipe, Context([Media(table) for table in tables]))

    if not tables:
        return make()
    # A recipe need not be hashable. Its binding keeps it and the tables alive, so their ids stay theirs.
    return tables[0].memo("bindings", lambda: LRU(_KEPT_BINDINGS)).get((id(recipe), *map(id, tables)), make)


def overrides(recipe: DeclaredRecipe, method: str) -> bool:
    """Whether a user's subclass of a built-in recipe overrides this method."""
    base = next(kind for kind in type(recipe).__mro__ if "__declare__" in vars(kind))
    return getattr(type(recipe), method, None) is not getattr(base, method, None)


def touches_batches(recipe: DeclaredRecipe) -> bool:
    """Whether a user's subclass overrides `layout`, `fill` or `finish`."""
    return any(overrides(recipe, method) for method in ("layout", "fill", "finish"))


def samples_per_item(recipe: object) -> int:
    """How many rows of a batch each item fills."""
    return (bind(recipe, []).declaration.samples_per_item or 1) if isinstance(recipe, DeclaredRecipe) else 1


def scan_kind(recipe: Any) -> str | None:
    """The kind to scan a source as, for any recipe or function."""
    wider = bind(recipe, []).declaration.scan_kind if isinstance(recipe, DeclaredRecipe) else None
    return wider or getattr(recipe, "kind", None)


def _rebound(recipe: DeclaredRecipe, context: Context, compact: bool) -> BoundRecipe:
    return BoundRecipe(recipe, context, compact=compact)


def _runs(items: Sequence[Item]) -> list[tuple[ItemTable, NDArray[np.int64]]]:
    """Group consecutive items by catalog, and return each catalog with its row numbers."""
    if isinstance(items, Items):
        return [(table_of(items.catalog), items.rows)]
    runs = groupby(map(table_item, items), lambda item: item.catalog)
    return [(table_of(table), np.array([item.index for item in run])) for table, run in runs]
