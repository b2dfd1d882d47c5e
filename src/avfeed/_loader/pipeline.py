"""Keeps a bounded number of batches on their way, and hands them over in plan order."""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from avfeed._base.buffers import Pool, PrivateMemory
from avfeed._base.errors import AvfeedError
from avfeed._fill.protocol import Batch
from avfeed._loader import arena
from avfeed._loader.builder import BatchBuilder, BatchResult
from avfeed._loader.device import Mover, PinnedMemory, Tensors, walk
from avfeed._loader.patience import Patience
from avfeed._loader.prefetch import FIRST_AHEAD, Prefetcher, prefetched
from avfeed._loader.processes import Processes
from avfeed._loader.schedule import BatchPlan, Position, Schedule
from avfeed._loader.threads import Threads

_HELD = 2  # batches in a `for` loop's hands: the one that it is given, and the one before


@dataclass(frozen=True)
class Resources:
    """The options of `Loader` that say how batches are made and handed over, but not what they hold."""

    workers: int
    processes: int
    prefetch: int
    prefetch_bytes: int
    timeout: float | None
    torch: bool
    device: Any


class Workers(Protocol):
    """Makes batches in the background."""

    lasting: bool  # too slow to start for it to be stopped at a `break`
    starved: float
    patience: Patience

    def batches_to_fill(self, rows: int) -> int: ...
    def fetch(self, plan: BatchPlan) -> None: ...
    def submit(self, plan: BatchPlan) -> Any: ...
    def ready(self, request: Any, /) -> bool: ...
    def result(self, request: Any, /) -> BatchResult: ...
    def cancel(self, request: Any, /) -> None: ...
    def close(self) -> None: ...


class Pipeline:
    """Owns the workers and the memory. It does not refer to its loader, so a forgotten loader can be collected."""

    def __init__(self, builder: BatchBuilder, schedule: Schedule, resources: Resources) -> None:
        self.pid = os.getpid()
        self._builder, self._schedule, self._resources = builder, schedule, resources
        self._mover = None if resources.device is None else Mover(resources.device, builder.filler.on_tensors)
        self._tensors = Tensors() if resources.torch else None
        self._pool = Pool(PinnedMemory(Tensors().torch) if self._mover and self._mover.pinned else PrivateMemory())
        self._workers: Workers | None = None
        self._prefetcher: Prefetcher | None = None
        self._position: Position | None = None  # that of the next batch to be handed over
        self._stream: Iterator[BatchPlan] = iter(())
        self._submitted: deque[tuple[BatchPlan, Any]] = deque()
        self._moving: tuple[BatchPlan, BatchResult | Exception, Any] | None = None
        self._depth, self._ahead = 1, FIRST_AHEAD
        self._handed = 0

    @property
    def starved(self) -> float:
        return self._workers.starved if self._workers else 0.0

    def take(self, position: Position) -> tuple[BatchPlan, BatchResult]:
        """The batch at `position`, in the form that the user gets."""
        if position != self._position:
            self._seek(position)
        self._position = None  # whatever goes wrong from here on, the next call starts afresh
        if self._mover:
            plan, result = self._take_moved(self._mover)
        else:
            plan, result = self._take()
            if self._tensors:
                result.batch = self._builder.filler.on_tensors(self._tensors(result.batch))
        self._position = plan.after
        return plan, result

    def _take(self) -> tuple[BatchPlan, BatchResult]:
        workers = self._workers
        if workers is None:
            if self._prefetcher:
                self._ahead = self._prefetcher.ahead
            plan = next(self._stream)
            return plan, self._builder.make(plan, self._pool)
        plan, request = self._submitted[0]
        result = workers.result(request)
        self._submitted.popleft()
        self._ahead = result.fetch_ahead or self._ahead
        if not self._handed % 16:
            self._set_depth(workers, plan, result)
        self._handed += 1
        self._top_up(workers)
        return plan, result

    def _take_moved(self, mover: Mover) -> tuple[BatchPlan, BatchResult]:
        """Hand over one batch, and start copying the next, so that its copy runs during the step."""
        moving, self._moving = self._moving, None
        if moving is None:
            plan, result = self._take()
            moving = plan, result, mover.start(result.batch)
        plan, outcome, copy = moving
        if isinstance(outcome, Exception):
            raise outcome
        outcome.batch = mover.complete(*copy)
        if self._workers and self._workers.ready(self._submitted[0][1]):
            try:
                following, result = self._take()
                self._moving = following, result, mover.start(result.batch)
            except Exception as error:  # noqa: BLE001 - it is raised at that batch's own step
                self._moving = plan, error, None
        return plan, outcome

    def _set_depth(self, workers: Workers, plan: BatchPlan, result: BatchResult) -> None:
        sizes: list[int] = []
        walk(result.batch, lambda value: sizes.append(getattr(value, "nbytes", 0)))
        size, resources = sum(sizes) or 1, self._resources
        wanted = resources.prefetch + workers.batches_to_fill(len(plan.rows)) - 1
        self._depth = max(min(wanted, resources.prefetch_bytes // size), 1)
        if resources.processes and not self._handed and (need := (self._depth + _HELD) * size) > arena.room():
            raise AvfeedError(
                f"processes= needs about {need >> 20} MB of shared memory ({self._depth + _HELD} batches of "
                f"{size >> 20} MB), but only {arena.room() >> 20} MB are free; lower prefetch= or the batch size"
            )

    def _top_up(self, workers: Workers) -> None:
        while len(self._submitted) < self._depth:
            plan = next(self._stream)
            self._submitted.append((plan, workers.submit(plan)))

    def _seek(self, position: Position) -> None:
        self._cancel()
        builder, resources = self._builder, self._resources
        if self._workers is None and resources.processes:
            self._workers = Processes(builder, resources.processes, resources.workers, resources.timeout)
        elif self._workers is None and resources.workers:
            self._workers = Threads(builder, self._pool, resources.workers, resources.timeout)
        self._stream = self._schedule.stream(position)
        if builder.remote:
            if self._workers is None:
                self._prefetcher = self._prefetcher or Prefetcher(builder)
            fetcher = self._workers or self._prefetcher
            assert fetcher is not None
            self._stream = prefetched(self._stream, fetcher.fetch, lambda: self._ahead)
        if self._workers:
            self._top_up(self._workers)

    def _cancel(self) -> None:
        self._position = self._moving = None
        while self._submitted and self._workers:
            self._workers.cancel(self._submitted.pop()[1])

    def make_aside(self, position: Position) -> Batch:
        """Make one batch without disturbing those on their way."""
        plan = next(self._schedule.stream(position))
        if self._workers:
            batch = self._workers.result(self._workers.submit(plan)).batch
        else:
            batch = self._builder.make(plan, self._pool).batch
        if self._mover:
            return self._mover.complete(*self._mover.start(batch))
        return self._builder.filler.on_tensors(self._tensors(batch)) if self._tensors else batch

    def rest(self, *, failed: bool) -> None:
        """Drop the work that nobody is waiting for any more, and the threads with it."""
        if self.pid != os.getpid():  # a forked copy: the workers are the parent's
            return
        self._cancel()
        if self._workers and (failed or not self._workers.lasting):
            workers, self._workers = self._workers, None
            workers.close()
        if self._prefetcher:
            prefetcher, self._prefetcher = self._prefetcher, None
            prefetcher.stop()
        self._stream = iter(())

    def interrupt(self) -> None:
        """From another thread: make a `take` that is waiting raise an error."""
        if workers := self._workers:
            workers.patience.interrupted = True

    def close(self) -> None:
        self.rest(failed=True)
        if self._mover and self.pid == os.getpid():
            self._mover.drain()
