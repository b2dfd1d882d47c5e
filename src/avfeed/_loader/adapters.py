"""The three ways in which rows become a batch: a recipe row by row, a recipe all at once, or collated samples."""

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._catalog.item import Items, TableItem
from avfeed._fill.protocol import Batch, Layout, WholeBatchRecipe
from avfeed._loader.buffers import Pool
from avfeed._loader.collate import Samples
from avfeed._loader.sources import Source
from avfeed._plan.keys import generator


@dataclass(slots=True)
class PartialBatch:
    """A batch while it is being made."""

    rows: NDArray[np.int64]  # with stand-ins in place of bad rows
    keys: NDArray[np.uint64]
    groups: tuple[tuple[int, int, int], ...]
    pool: Pool
    layout: Layout | None = None
    batch: Batch = field(default_factory=dict)
    loose: list[Any] = field(default_factory=list)  # for each row, what has no place in an array yet
    errors: dict[int, MediaError] = field(default_factory=dict)  # by position

    def source_at(self, position: int) -> int:
        return next(source for source, _, stop in self.groups if position < stop)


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


class RowFiller:
    """Runs a `Recipe`, whose rows different threads may fill."""

    by_row = True

    def __init__(self, recipe: Any, sources: Sequence[Source]) -> None:
        self._recipe, self._sources = recipe, sources
        self._samples: int | None = getattr(recipe, "samples_per_item", None)
        self._finish: Callable[[Batch], Batch] | None = getattr(recipe, "finish", None)

    def begin(self, pending: PartialBatch) -> bool:
        """Lay the batch out. Returns whether the rows filled so far are still in place."""
        items: Sequence[TableItem]
        if len(pending.groups) == 1:
            items = Items(self._sources[pending.groups[0][0]].data, pending.rows)
        else:
            items = [item for n, i, j in pending.groups for item in Items(self._sources[n].data, pending.rows[i:j])]
        layout = self._recipe.layout(items)
        if pending.layout is not None and layout == pending.layout:
            return True
        count, empty = len(items) * (self._samples or 1), pending.pool.empty
        pending.layout, pending.loose = layout, [None] * len(items)
        pending.batch = {name: empty((count, *shape), dtype) for name, (shape, dtype) in layout.items()}
        return False

    def fill(self, pending: PartialBatch, position: int) -> None:
        item = TableItem(self._sources[pending.source_at(position)].data, pending.rows.item(position))
        at = position if self._samples is None else slice(position * self._samples, (position + 1) * self._samples)
        pending.loose[position] = loose = {}  # type: ignore[var-annotated]
        self._recipe.fill(item, generator(pending.keys.item(position)), _RowView(pending.batch, at, loose))

    def end(self, pending: PartialBatch) -> Batch:
        batch = pending.batch
        for name in dict.fromkeys(name for loose in pending.loose for name in loose):
            batch[name] = [loose.get(name) for loose in pending.loose for _ in range(self._samples or 1)]
        return self._finish(batch) if self._finish else batch


class BatchFiller(RowFiller):
    """Runs a built-in recipe that fills all its rows in one call."""

    by_row = False

    @staticmethod
    def suits(recipe: object) -> bool:
        """A subclass that overrides `fill` must have it called."""
        return isinstance(recipe, WholeBatchRecipe) and type(recipe).fill is WholeBatchRecipe.fill

    def fill(self, pending: PartialBatch, position: int) -> None:
        """Fill every row, whatever `position` is."""
        if len(pending.groups) == 1:
            items = Items(self._sources[pending.groups[0][0]].data, pending.rows)
            pending.errors.update(self._recipe._fill_batch(items, pending.keys, pending.batch))
            return
        arrays, lists = list(pending.layout or ()), dict[str, list[Any]]()
        for source, start, stop in pending.groups:
            part = {name: pending.batch[name][start:stop] for name in arrays}
            items = Items(self._sources[source].data, pending.rows[start:stop])
            for at, error in self._recipe._fill_batch(items, pending.keys[start:stop], part).items():
                pending.errors[start + at] = error
            for name in [name for name in part if name not in arrays]:
                lists.setdefault(name, [None] * len(pending.rows))[start:stop] = part[name]
        pending.batch.update(lists)

    def end(self, pending: PartialBatch) -> Batch:
        return self._finish(pending.batch) if self._finish else pending.batch


class SampleFiller:
    """Runs a function or a map-style dataset, whose shapes are known only once every sample is there."""

    by_row = True

    def __init__(self, samples: Samples, sources: Sequence[Source]) -> None:
        self._samples, self._sources = samples, sources

    def begin(self, pending: PartialBatch) -> bool:
        if pending.loose:
            return True
        pending.loose = [None] * len(pending.rows)
        return False

    def fill(self, pending: PartialBatch, position: int) -> None:
        data = self._sources[pending.source_at(position)].data
        pending.loose[position] = self._samples.load(data, pending.rows.item(position), pending.keys.item(position))

    def end(self, pending: PartialBatch) -> Batch:
        return self._samples.collate(pending.loose, pending.pool, pending.keys.item(0))


def filler_for(recipe: Any, sources: Sequence[Source]) -> RowFiller | SampleFiller:
    if isinstance(recipe, Samples):
        return SampleFiller(recipe, sources)
    return (BatchFiller if BatchFiller.suits(recipe) else RowFiller)(recipe, sources)
