"""Making one batch: fill its rows, find stand-ins for the bad ones, and add what every batch has."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import pyarrow as pa

from avfeed._base import timing
from avfeed._base.errors import AvfeedError, MediaError, add_note
from avfeed._loader.adapters import Draft, filler_for
from avfeed._loader.buffers import Pool
from avfeed._loader.schedule import Picks
from avfeed._loader.sources import Source
from avfeed._plan.keys import derive, generator
from avfeed._storage import prefetch_if_small
from avfeed.recipes._protocol import Batch

Transform = Callable[[Batch, np.random.Generator], Batch]
# Asked about each (source, row, key) before it is loaded; an error marks the row bad without loading it.
Screen = Callable[[int, int, int], MediaError | None]

_STAND_IN_ROUNDS = 32
_PADDED = ("lengths", "audio"), ("token_lengths", "tokens")


@dataclass(slots=True)
class Made:
    """A finished batch and what it took."""

    batch: Batch
    failures: list[tuple[int, int, MediaError]]  # (source, row, error), stand-ins that failed included
    busy: float = 0.0
    read: float = 0.0
    convert: float = 0.0
    slowest: tuple[float, int] = (0.0, 0)  # seconds and position; -1 where the rows were filled together
    used: int = 0  # of `width` padded positions
    width: int = 0
    fetch_ahead: int = 0  # the items that this process's fetchers would have on their way; 0 if it does not say

    def add(self, part: "Made") -> None:
        """Take on the times of another thread's rows."""
        self.busy += part.busy
        self.read += part.read
        self.convert += part.convert
        self.slowest = max(self.slowest, part.slowest)


class Job:
    """Everything that it takes to make batches. It pickles, for helper processes."""

    def __init__(
        self,
        recipe: Any,
        sources: Sequence[Source],
        *,
        mixed: bool,
        max_tokens: int | None,
        replace: bool,
        columns: Sequence[str],
        transform: Transform | None,
    ) -> None:
        self.recipe, self.sources, self.filler = recipe, sources, filler_for(recipe, sources)
        self.remote = any(source.catalog is not None and source.catalog._remote for source in sources)
        self._samples: int = getattr(recipe, "samples_per_item", 1)
        self._mixed, self._max_tokens, self._replace, self._transform = mixed, max_tokens, replace, transform
        self._columns = {name: _column_type(name, sources) for name in columns}

    def make(self, picks: Picks, pool: Pool, screen: Screen | None = None) -> Made:
        """Make a whole batch on this thread."""
        draft, made = self.begin(picks, pool, screen)
        self.fill(draft, made, range(len(picks.rows)))
        return self.finish(picks, draft, made, screen)

    def begin(self, picks: Picks, pool: Pool, screen: Screen | None) -> tuple[Draft, Made]:
        draft = Draft(picks.rows, picks.keys, picks.groups, pool)
        self._lay_out(draft, range(len(picks.rows)), screen)
        return draft, Made({}, [])

    def _lay_out(self, draft: Draft, fresh: Sequence[int], screen: Screen | None) -> bool:
        """Returns whether the rows filled so far are still in place. Without a layout, no row will be filled."""
        for at in fresh if screen else ():
            if screen and (error := screen(draft.source_at(at), draft.rows.item(at), draft.keys.item(at))):
                draft.errors[at] = error
        if not draft.errors:
            try:
                return self.filler.begin(draft)
            except MediaError as error:
                draft.errors = {at: error for at in range(len(draft.rows)) if self._path(draft, at) == error.path}
                if not draft.errors:
                    raise
        draft.layout, draft.loose = None, []
        return False

    def fill(self, draft: Draft, made: Made, positions: Iterable[int]) -> None:
        """Fill some rows. Threads may do so at once, each for its own positions and with its own `made`."""
        if not draft.loose:
            return
        timing.take()
        start = perf_counter()
        for at in positions if self.filler.by_row else (-1,):
            try:
                self.filler.fill(draft, at)
            except MediaError as error:
                if at < 0:
                    raise
                draft.errors[at] = error
            except BaseException as error:
                add_note(error, f"while loading {self._path(draft, at) if at >= 0 else self.names(draft)}")
                raise
            start, seconds = (now := perf_counter()), now - start
            made.busy += seconds
            if seconds > made.slowest[0]:
                made.slowest = seconds, at
        read, convert = timing.take()
        made.read += read
        made.convert += convert

    def finish(self, picks: Picks, draft: Draft, made: Made, screen: Screen | None) -> Made:
        failed, valid, index = np.zeros(len(picks.rows), bool), picks.valid, picks.rows
        if draft.errors:
            failed[self._stand_in(picks, draft, made, screen)] = True
            valid = valid & ~failed
        start = perf_counter()
        batch = self.filler.end(draft)
        if (samples := self._samples) > 1:
            index, valid, failed = index.repeat(samples), valid.repeat(samples), failed.repeat(samples)
        batch["index"], batch["valid"], batch["failed"] = index, valid, failed
        if self._mixed or self._columns:
            self._add_columns(batch, draft)
        for lengths, values in _PADDED:
            if draft.layout and lengths in draft.layout and values in draft.layout:
                made.used, made.width = sum(draft.batch[lengths].ravel().tolist()), len(index)
                made.width *= draft.layout[values][0][0]
        if self._transform:
            batch = self._transform(batch, generator(derive(picks.keys.item(0), -2)))
            if not isinstance(batch, dict):
                raise TypeError(f"transform must return the batch, a dict, got {type(batch).__name__}")
        made.batch = batch
        made.busy += (seconds := perf_counter() - start)
        made.convert += seconds
        return made

    def _stand_in(self, picks: Picks, draft: Draft, made: Made, screen: Screen | None) -> list[int]:
        """Replace bad rows until none is left. Returns their positions."""
        draft.rows = draft.rows.copy()
        replaced: set[int] = set()
        for attempt in range(_STAND_IN_ROUNDS + 1):
            # Not every error is raised, so drop the frames that it holds, and the batch memory with them.
            errors = {at: error.with_traceback(None) for at, error in sorted(draft.errors.items())}
            if not errors:
                break
            if not self._replace:
                raise next(iter(errors.values()))
            made.failures += [(draft.source_at(at), draft.rows.item(at), error) for at, error in errors.items()]
            for at in errors:
                number = draft.source_at(at)
                bad = {row for source, row, _ in made.failures if source == number}
                row = self.sources[number].stand_in(picks.rows.item(at), derive(picks.keys.item(at), -3, attempt), bad)
                if row is None or attempt == _STAND_IN_ROUNDS:
                    raise _hopeless(made, "no good item was found to stand in for it")
                draft.rows[at] = row
            replaced.update(errors)
            draft.errors = {}
            kept = self._lay_out(draft, list(errors), screen)
            self.fill(draft, made, errors if kept else range(len(draft.rows)))
        sizes = self.sources[draft.groups[0][0]].selection.sizes
        if self._max_tokens and sizes is not None and int(sizes[draft.rows].max()) * len(draft.rows) > self._max_tokens:
            raise _hopeless(made, "no good item is small enough to stand in for it within max_tokens")
        return sorted(replaced)

    def _add_columns(self, batch: Batch, draft: Draft) -> None:
        parts = [(self.sources[n], draft.rows[start:stop].repeat(self._samples)) for n, start, stop in draft.groups]
        if self._mixed:
            batch["source"] = [source.name for source, rows in parts for _ in rows]
        for name, dtype in self._columns.items():
            if name not in batch:
                values = [value for source, rows in parts for value in source.data._items(rows).values(name)]
                batch[name] = values if dtype is None else np.array(values, dtype)

    def fetch(self, source: int, row: int, key: int) -> None:
        """Bring a remote item's bytes near. Errors can wait: filling the row will meet them again."""
        catalog = self.sources[source].catalog
        if catalog is not None and catalog._remote:
            with suppress(AvfeedError):
                item = catalog[row]
                if hasattr(self.recipe, "_fetch"):
                    self.recipe._fetch(item, key)
                elif item.get("offset") is None:
                    prefetch_if_small(item.path)

    def _path(self, draft: Draft, position: int) -> str:
        return self.sources[draft.source_at(position)].path(draft.rows.item(position))

    def names(self, picks: Picks | Draft, positions: Iterable[int] | None = None) -> str:
        """The files at some positions of a batch, or at all, for a message."""
        wanted = set(range(len(picks.rows)) if positions is None else positions)
        found = [(n, at) for n, start, stop in picks.groups for at in range(start, stop) if at in wanted]
        more = f" and {len(found) - 16} more" if len(found) > 16 else ""
        return ", ".join(self.sources[n].path(picks.rows.item(at)) for n, at in found[:16]) + more


def _hopeless(made: Made, why: str) -> MediaError:
    first, *others = dict.fromkeys((error.path, error.cause) for _, _, error in made.failures)
    also = "".join(f"\n  also bad: {path}: {cause}" for path, cause in others[:5])
    return MediaError(first[0], f"{first[1]}; {why}{also}")


def _column_type(name: str, sources: Sequence[Source]) -> np.dtype[Any] | None:
    """The array type for a numeric column (float, with NaN, if it has gaps), or None for a list."""
    types: list[Any] = []
    for source in sources:
        catalog = source.catalog
        if catalog is None:
            raise ValueError("columns= needs a catalog; a dataset has none")
        if not catalog._has(name):
            if any(other.catalog is not None and other.catalog._has(name) for other in sources):
                types.append(np.float64)
                continue
            raise ValueError(f"no column {name!r}; there are {catalog._columns()}")
        if name == "path":
            return None
        column = catalog._column(name)
        if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or column.type == pa.bool_()):
            return None
        rows = source.selection.rows
        gaps = column.null_count and (rows is None or column.take(rows).null_count)
        types.append(np.float64 if gaps else column.slice(0, 0).to_numpy(zero_copy_only=False).dtype)
    return np.result_type(*types)
