"""Splits a loader's next batches into rows of plain arrays, each with the item that it came from."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from avfeed._catalog.item import TableItem
from avfeed._fill.binding import overrides
from avfeed._fill.protocol import Batch
from avfeed._fill.ragged import is_ragged
from avfeed._loader.inspection import LoaderParts, TracedBatch, TracedItem
from avfeed._loader.sources import Source


@dataclass(frozen=True)
class Origin:
    """One row of a source."""

    source: Source
    index: int

    @property
    def item(self) -> TableItem | None:
        return None if self.source.catalog is None else self.source.catalog[self.index]

    @property
    def path(self) -> str:
        return self.source.path(self.index)

    @property
    def name(self) -> str:
        """The file, relative to the corpus's folder. In a pack, the file that was packed."""
        if (item := self.item) is None:
            return self.path
        return str(item.get("source_path") or item.path.removeprefix(item.catalog.root) or item.path)


@dataclass(frozen=True)
class Row:
    """One row of a batch."""

    number: int
    values: dict[str, Any]
    unchanged: dict[str, Any]  # the row as the engine alone makes it; `values` itself if no user's code ran
    traced: TracedItem
    sample: int  # its number among the item's rows
    follows_draw: bool  # False if it may hold something else than the engine drew, though of the same shape
    planned: Origin
    loaded: Origin  # a replacement, if the planned item was bad

    @property
    def filler(self) -> bool:
        return not self.traced.valid

    @property
    def cause(self) -> str | None:
        """Why the planned item was bad, with the file's name if that is another than the row's own."""
        error = self.traced.error
        if error is None:
            return None
        return error.cause if error.cause and error.path == self.planned.path else str(error)


@dataclass(frozen=True)
class SplitBatch:
    """A batch, with tensors as arrays and nested keys as "outer.inner"."""

    step: int
    values: Batch
    dtypes: dict[str, str]  # of the arrays, before they were converted
    rows: list[Row]
    padding: tuple[int, int]  # as in `TracedBatch`
    bucket: Any  # its label, or None


def split_batch(parts: LoaderParts, traced: TracedBatch) -> SplitBatch:
    flat = dict(_flattened("", traced.batch, ragged=parts.schedule.batching.ragged))
    ragged = {name for name, value in flat.items() if is_ragged(value)}
    arrays = {name: value[0] if name in ragged else value for name, value in flat.items()}
    dtypes = {name: str(one.dtype).removeprefix("torch.") for name, one in arrays.items() if hasattr(one, "dtype")}
    values = {name: [*map(_as_array, value)] if name in ragged else _as_array(value) for name, value in flat.items()}
    own_fill = parts.bound is not None and overrides(parts.bound.recipe, "fill")
    planned = [item.planned for item in traced.items for _ in range(parts.samples_per_item)]
    candidates = _candidate_rows(planned, values.get("index"))
    by_row = {name: value for name, value in values.items() if _length(value) == len(candidates)}
    rows = []
    for number, places in enumerate(candidates):
        own = {name: _as_array(value[number]) for name, value in by_row.items()}
        place, unchanged = places[0], own
        if traced.unchanged is not None:
            place, unchanged = _closest_row(own, traced.unchanged, places)
        position, sample = divmod(place, parts.samples_per_item)
        item = traced.items[position]
        source = parts.sources[item.source]
        follows_draw = len(places) == 1 and not own_fill
        origins = Origin(source, item.planned), Origin(source, item.loaded)
        rows.append(Row(number, own, unchanged, item, sample, follows_draw, *origins))
    first = traced.items[0]
    bucket = parts.sources[first.source].label_of(first.loaded)
    return SplitBatch(traced.step, values, dtypes, rows, traced.padding, bucket)


def _candidate_rows(planned: list[int], index: Any) -> list[list[int]]:
    """List the planned rows that each row of the batch may be. `index` reveals rows that were dropped or reordered."""
    given = index.tolist() if isinstance(index, np.ndarray) and index.ndim == 1 else None
    if given is None or given == planned or not set(given) <= set(planned):
        return [[place] for place in range(len(planned))]
    return [[place for place, row in enumerate(planned) if row == wanted] for wanted in given]


def _closest_row(values: Mapping[str, Any], batch: Batch, places: list[int]) -> tuple[int, dict[str, Any]]:
    """Of some rows of a batch, the one that has most of these values."""
    rows = {place: {name: column[place] for name, column in batch.items()} for place in places}
    best = max(places, key=lambda place: sum(is_same(values.get(name), value) for name, value in rows[place].items()))
    return best, rows[best]


def is_same(first: Any, second: Any) -> bool:
    """Whether two values of a row are arrays or numbers, and equal."""
    arrays = np.ndarray | np.generic
    return isinstance(first, arrays) and isinstance(second, arrays) and np.array_equal(first, second)


def _flattened(name: str, value: Any, *, ragged: bool) -> Iterator[tuple[str, Any]]:
    # A collate function gives the fields of tuples as a list.
    fields = isinstance(value, tuple) or (name == "data" and isinstance(value, list) and not ragged)
    if isinstance(value, Mapping) or (fields and any(hasattr(inner, "shape") for inner in value)):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(f"{name}.{key}" if name else str(key), inner, ragged=ragged)
    else:
        yield name, value


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim) else None


def _as_array(value: Any) -> Any:
    if (torch := sys.modules.get("torch")) is None or not torch.is_tensor(value):
        return value
    tensor = value.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()
