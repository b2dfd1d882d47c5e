"""Read-only access to a loader for `preview` and `bench`: its parts, and its batches with each row's origin."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from avfeed._base.buffers import Pool, PrivateMemory
from avfeed._base.errors import MediaError
from avfeed._fill.binding import BoundRecipe, overrides, touches_batches
from avfeed._fill.part import Part
from avfeed._fill.protocol import Batch
from avfeed._loader.device import Tensors
from avfeed._loader.fillers import EngineFiller, PartialBatch
from avfeed._loader.loader import Loader
from avfeed._loader.schedule import Schedule
from avfeed._loader.sources import Source
from avfeed._plan.keys import generator


@dataclass(frozen=True)
class LoaderParts:
    """A loader's parts, to be read and not changed."""

    recipe: Any  # as the user gave it
    bound: BoundRecipe | None  # None for a function, a dataset or a plain `Recipe`
    sources: Sequence[Source]
    schedule: Schedule
    samples_per_item: int
    workers: int
    processes: int


@dataclass(frozen=True)
class TracedItem:
    """One planned item of a batch."""

    source: int
    planned: int  # its row in the source
    loaded: int  # a replacement's row, if the planned item was bad
    key: int
    valid: bool  # False for a filler
    error: MediaError | None  # why the planned item was bad
    batch_key: int | None = None


@dataclass(frozen=True)
class TracedBatch:
    """A batch with its items, in plan order."""

    step: int
    batch: Batch
    items: list[TracedItem]
    # The same items from the engine alone, if users' code (`layout`, `fill`, `finish`, a transform) ran on `batch`.
    unchanged: Batch | None
    padding: tuple[int, int]  # the positions that are used, and all; (0, 0) where none are counted


def parts_of(loader: Loader) -> LoaderParts:
    filler = loader._builder.filler
    bound = filler.bound if isinstance(filler, EngineFiller) else None
    resources = loader._resolved()
    counts = filler.samples_per_item, resources.workers, resources.processes
    return LoaderParts(loader._recipe, bound, loader._sources, loader._schedule, *counts)


def trace_batches(loader: Loader, count: int) -> Iterator[TracedBatch]:
    """Make the next batches on this thread, up to the end of the epoch. The loader's position does not move."""
    builder, bound, pool = loader._builder, parts_of(loader).bound, Pool(PrivateMemory())
    plans = islice(loader._schedule.stream(loader._position), min(count, loader.steps_left))
    for step, plan in enumerate(plans, loader.step):
        pending, result = builder.begin(plan, pool, None)
        builder.fill(pending, result, range(len(plan.rows)))
        batch = builder.finish(plan, pending, result, None).batch
        if builder.filler.needs_torch or (bound is not None and bound.compact):
            batch = builder.filler.on_tensors(Tensors()(batch))
        errors = {(source, row): error for source, row, error in result.failures}
        items = []
        for at, place in enumerate(pending.places or range(len(plan.rows))):
            source, planned, loaded = pending.source_at(at), plan.rows.item(place), pending.rows.item(at)
            key = pending.keys.item(at)
            error = errors[source, planned] if (loaded, key) != (planned, plan.keys.item(place)) else None
            items.append(TracedItem(source, planned, loaded, key, bool(plan.valid[place]), error, plan.key))
        unchanged = None
        if bound is not None and (builder._transform or touches_batches(bound.recipe)):
            unchanged = _engine_batch(bound, pending, items)
        yield TracedBatch(step, batch, items, unchanged, (result.used, result.width))


def part_of(bound: BoundRecipe, item: TracedItem, batch: Batch, at: slice) -> Part:
    """A part that draws for an item what the loader drew. A subclass's `fill` passes on a generator, not the key."""
    media, rows = bound.context.sources[item.source], np.array([item.loaded])
    if overrides(bound.recipe, "fill"):
        return Part(media, rows, None, batch, at, generator(item.key), batch_key=item.batch_key)
    return Part(media, rows, np.array([item.key], np.uint64), batch, at, batch_key=item.batch_key)


def _engine_batch(bound: BoundRecipe, pending: PartialBatch, items: Sequence[TracedItem]) -> Batch:
    samples = bound.declaration.samples_per_item or 1
    count = len(items) * samples
    layout = bound.layout([(bound.context.sources[n], pending.rows[start:stop]) for n, start, stop in pending.groups])
    batch: Batch = {
        name: [None] * count if slot is None else np.zeros((count, *slot[0]), slot[1]) for name, slot in layout.items()
    }
    for at, item in enumerate(items):
        with suppress(MediaError):  # A subclass's `fill` may load an item that the engine cannot.
            bound.fill(part_of(bound, item, batch, slice(at * samples, (at + 1) * samples)))
    bound.finish(batch, np.zeros)
    return batch
