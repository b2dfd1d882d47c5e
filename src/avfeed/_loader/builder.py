"""Builds one batch: fills its rows, replaces the items that fail, and adds `index`, `valid` and `failed`."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from avfeed._base import timing
from avfeed._base.buffers import Pool
from avfeed._base.errors import MediaError, add_note, printable
from avfeed._fill.columns import column_type
from avfeed._fill.protocol import Batch
from avfeed._loader.account import Account
from avfeed._loader.fillers import Filler, PartialBatch
from avfeed._loader.replacements import pick_replacement, rows_that_fit
from avfeed._loader.schedule import BatchPlan
from avfeed._loader.sources import Source
from avfeed._plan.batching import Batching
from avfeed._plan.keys import derive, generator
from avfeed._storage.failures import refuse_shortage

Transform = Callable[[Batch, np.random.Generator], Batch]
# Asked about each (source, row, key) before it is loaded; an error marks the row bad without loading it.
Screen = Callable[[int, int, int], MediaError | None]

_REPLACEMENT_ROUNDS = 32
_BUCKET_TRIES = 16  # bad replacements, after which a batch stops looking in its own bucket


@dataclass(slots=True)
class BatchResult:
    """A finished batch, with its failures, timings and memory use."""

    batch: Batch
    failures: list[tuple[int, int, MediaError]]  # (source, row, error), replacements that failed included
    bad_replacements: int = 0  # how many of those are replacements
    busy: float = 0.0
    read: float = 0.0
    convert: float = 0.0
    slowest: tuple[float, int] = (0.0, 0)  # seconds and position; -1 where the rows were filled together
    used: int = 0  # of `width` padded positions
    width: int = 0
    fetch_ahead: int = 0  # the items that this process's prefetcher would have in flight; 0 if it does not say
    details: timing.Details | None = None
    nbytes: int = 0  # the most memory that making it needed
    holds: int = 0  # that, and what reused blocks have to spare
    sized_late: bool = False  # whether much of that was not in its layout

    def add(self, part: "BatchResult") -> None:
        """Add the timings of the rows that another thread filled."""
        self.busy += part.busy
        self.add_spent(part.read, part.convert, part.details)
        self.slowest = max(self.slowest, part.slowest)

    def add_spent(self, read: float, convert: float, details: timing.Details | None) -> None:
        self.read += read
        self.convert += convert
        if details is not None:
            self.details = details if self.details is None else self.details.add(details)


class BatchBuilder:
    """Builds batches from their plans. It can be pickled, for worker processes."""

    def __init__(
        self,
        filler: Filler,
        sources: Sequence[Source],
        *,
        mixed: bool,
        batching: Batching,
        replace: bool,
        columns: Sequence[str],
        transform: Transform | None,
    ) -> None:
        self.filler, self.sources, self.remote = filler, sources, filler.remote
        self._mixed, self._batching, self._replace, self._transform = mixed, batching, replace, transform
        self._columns = {name: _column_type(name, sources) for name in columns}

    def make(self, plan: BatchPlan, pool: Pool | Account, screen: Screen | None = None) -> BatchResult:
        """Make a whole batch on this thread."""
        pending, result = self.begin(plan, pool, screen)
        self.fill(pending, result, range(len(plan.rows)))
        return self.finish(plan, pending, result, screen)

    def begin(self, plan: BatchPlan, pool: Pool | Account, screen: Screen | None) -> tuple[PartialBatch, BatchResult]:
        pending = PartialBatch(plan.rows, plan.keys, plan.groups, pool, plan.key)
        self._lay_out(pending, range(len(plan.rows)), screen)
        return pending, BatchResult({}, [])

    def _lay_out(self, pending: PartialBatch, fresh: Sequence[int], screen: Screen | None) -> bool:
        """Returns whether the rows filled so far are still in place. Without a layout, no row will be filled."""
        for at in fresh if screen else ():
            if screen and (error := screen(pending.source_at(at), pending.rows.item(at), pending.keys.item(at))):
                pending.errors[at] = error
        if not pending.errors:
            try:
                return self.filler.begin(pending)
            except MediaError as error:
                self._refuse_changed(pending)
                pending.errors = {at: error for at in range(len(pending.rows)) if self._path(pending, at) == error.path}
                if not pending.errors:
                    raise
        pending.layout, pending.loose = None, []
        return False

    def fill(self, pending: PartialBatch, result: BatchResult, positions: Iterable[int]) -> None:
        """Fill some rows. Threads may do so at once, each for its own positions and with its own `result`."""
        if not pending.loose:
            return
        timing.take()
        start = perf_counter()
        for at in positions if self.filler.by_row else (-1,):
            try:
                self.filler.fill(pending, at)
            except MediaError as error:
                if at < 0:
                    self._refuse_changed(pending)
                    raise
                pending.errors[at] = error
            except BaseException as error:
                self._refuse_changed(pending)
                add_note(
                    error, printable(f"while loading {self._path(pending, at) if at >= 0 else self.names(pending)}")
                )
                raise
            now = perf_counter()
            seconds, start = now - start, now
            result.busy += seconds
            if seconds > result.slowest[0]:
                result.slowest = seconds, at
        result.add_spent(*timing.take())

    def _refuse_changed(self, pending: PartialBatch) -> None:
        """End the run if a shard or archive of this batch has changed. Call it before trusting rows or their errors."""
        for number, start, stop in pending.groups:
            if (catalog := self.sources[number].catalog) is not None:
                catalog.store.refuse_changed(catalog, pending.rows[start:stop].tolist())

    def finish(self, plan: BatchPlan, pending: PartialBatch, result: BatchResult, screen: Screen | None) -> BatchResult:
        self._refuse_changed(pending)
        failed, valid, index = np.zeros(len(plan.rows), bool), plan.valid, plan.rows
        if pending.errors:
            failed[self._replace_bad_rows(plan, pending, result, screen)] = True
            valid = valid & ~failed
            if pending.places is not None:
                index, valid, failed = index[pending.places], valid[pending.places], failed[pending.places]
        start = perf_counter()
        batch = self.filler.end(pending)
        if (samples := self.filler.samples_per_item) > 1:
            index, valid, failed = index.repeat(samples), valid.repeat(samples), failed.repeat(samples)
        batch["index"], batch["valid"], batch["failed"] = index, valid, failed
        if self._mixed or self._columns:
            self._add_columns(batch, pending)
        result.used, result.width = pending.padding or self._planned_padding(pending)
        if self._transform:
            batch = self._transform(batch, generator(derive(plan.keys.item(0), -2)))
            if not isinstance(batch, dict):
                raise TypeError(f"transform must return the batch, a dict, got {type(batch).__name__}")
        result.batch = batch
        seconds = perf_counter() - start
        result.busy += seconds
        result.convert += seconds
        return result

    def _replace_bad_rows(
        self, plan: BatchPlan, pending: PartialBatch, result: BatchResult, screen: Screen | None
    ) -> list[int]:
        """Replace bad rows until none is left. Returns their positions in the plan."""
        pending.rows, pending.keys = pending.rows.copy(), pending.keys.copy()
        replaced: set[int] = set()
        for attempt in range(_REPLACEMENT_ROUNDS + 1):
            # Not every error is raised, so drop the frames that it holds, and the batch memory with them.
            for error in pending.errors.values():
                refuse_shortage(error)
            errors = {at: error.with_traceback(None) for at, error in sorted(pending.errors.items())}
            if not errors:
                break
            if not self._replace:
                raise next(iter(errors.values()))
            result.failures += [(pending.source_at(at), pending.rows.item(at), error) for at, error in errors.items()]
            result.bad_replacements += len(errors) if attempt else 0
            places, fresh = pending.places or range(len(pending.rows)), list(errors)
            for at in errors:
                planned, key = plan.rows.item(places[at]), derive(plan.keys.item(places[at]), -3, attempt)
                if attempt == _REPLACEMENT_ROUNDS or not self._replace_row(pending, at, planned, key, result):
                    raise _no_replacement_error(result)
                replaced.add(places[at])
                del pending.errors[at]
            if self._batching.counts_batches:
                positions = [at for at, place in enumerate(places) if place in replaced]
                fitting = rows_that_fit(self.sources[pending.source_at(0)], pending.rows, positions, self._batching)
                if len(fitting) < len(places):
                    pending.keep(fitting)
                    fresh = list(range(len(fitting)))
            kept = self._lay_out(pending, fresh, screen)
            self.fill(pending, result, fresh if kept else range(len(pending.rows)))
            self._refuse_changed(pending)
        return sorted(replaced)

    def _replace_row(self, pending: PartialBatch, at: int, planned: int, key: int, result: BatchResult) -> bool:
        """Put a replacement from the same source and bucket at a position. Returns whether there is one."""
        number = pending.source_at(at)
        source, bad = self.sources[number], {row for own, row, _ in result.failures if own == number}
        # A whole bucket can be bad, such as one of a lost shard, and it would take too long to try all its items.
        gives_up = source.buckets is not None and len(bad) >= _BUCKET_TRIES + len(pending.rows)
        has_moved = source.bucket_of(pending.rows.item(at)) != source.bucket_of(planned)
        row = None if gives_up or has_moved else pick_replacement(source, planned, key, bad)
        if row is None and source.buckets is not None:
            # To stay one bucket, the batch repeats a row that is not known to fail. If it has none, it moves.
            model = next((other for other in range(len(pending.rows)) if other not in pending.errors), None)
            if model is not None:
                row, pending.keys[at] = pending.rows.item(model), pending.keys[model]
            elif (row := pick_replacement(source, planned, key, bad, same_bucket=False)) is None:
                row = pick_replacement(source, planned, key, bad)
        if row is not None:
            pending.rows[at] = row
        return row is not None

    def _planned_padding(self, pending: PartialBatch) -> tuple[int, int]:
        """The used and the total positions by the items' sizes, for a recipe that does not count them."""
        if self._batching.ragged:
            return 0, 0
        sizes = [self.sources[source].selection.sizes for source, _, _ in pending.groups]
        counts: list[int] = []
        for known, (_, start, stop) in zip(sizes, pending.groups, strict=True):
            counts += [] if known is None else known[pending.rows[start:stop]].tolist()
        return sum(counts), len(counts) * max(counts, default=0)

    def _add_columns(self, batch: Batch, pending: PartialBatch) -> None:
        samples = self.filler.samples_per_item
        if self._mixed:
            batch["source"] = names = []
            for number, start, stop in pending.groups:
                names += [self.sources[number].name] * ((stop - start) * samples)
        if not self._columns:
            return
        parts = [(self.sources[n], pending.rows[start:stop].repeat(samples)) for n, start, stop in pending.groups]
        for name, dtype in self._columns.items():
            # A recipe's own key stays, unless it is the empty array that stands for no labels.
            if name not in batch or (isinstance(batch[name], np.ndarray) and not batch[name].size):
                values = [value for source, rows in parts for value in source.data.batch(rows).values(name)]
                batch[name] = values if dtype is None else np.array(values, dtype)

    def fetch(self, source: int, row: int, key: int, batch_key: int | None) -> None:
        """Prefetch a remote item. Any error, a user's `draw` included, recurs when the row is filled."""
        with suppress(Exception):
            self.filler.prefetch(source, row, key, batch_key)

    def _path(self, pending: PartialBatch, position: int) -> str:
        return self.sources[pending.source_at(position)].path(pending.rows.item(position))

    def names(self, plan: BatchPlan | PartialBatch, positions: Iterable[int] | None = None) -> str:
        """The files at some positions of a batch, or at all, for a message."""
        wanted = set(range(len(plan.rows)) if positions is None else positions)
        found = [(n, at) for n, start, stop in plan.groups for at in range(start, stop) if at in wanted]
        more = f" and {len(found) - 16} more" if len(found) > 16 else ""
        return ", ".join(self.sources[n].path(plan.rows.item(at)) for n, at in found[:16]) + more


def _no_replacement_error(result: BatchResult) -> MediaError:
    first, *others = dict.fromkeys((error.path, error.cause) for _, _, error in result.failures)
    also = "".join(f"\n  also bad: {path}: {cause}" for path, cause in others[:5])
    return MediaError(first[0], f"{first[1]}; no good item was found to replace it{also}")


def _column_type(name: str, sources: Sequence[Source]) -> np.dtype[Any] | None:
    catalogs = [(source.catalog, name, source.selection.rows) for source in sources if source.catalog is not None]
    if len(catalogs) < len(sources):
        raise ValueError("columns= needs a catalog; a dataset has none")
    return column_type(catalogs)
