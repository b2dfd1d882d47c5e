"""Keeps a bounded number of batches in flight, and hands them to the trainer in plan order."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from avfeed._base.buffers import SMALL, Pool, PrivateMemory
from avfeed._base.errors import add_note
from avfeed._base.memory import OutOfMemoryError, available_bytes
from avfeed._base.wording import byte_size, counted
from avfeed._fill.protocol import Batch
from avfeed._loader.account import Account
from avfeed._loader.backlog import HELD, Backlog, Workers
from avfeed._loader.block_prefetch import horizon_of, with_notices
from avfeed._loader.builder import BatchBuilder, BatchResult
from avfeed._loader.device import Mover, Tensors, current_gpu
from avfeed._loader.pinning import Pinner, gather
from avfeed._loader.prefetch import FIRST_AHEAD, Prefetcher, prefetched
from avfeed._loader.processes import Processes
from avfeed._loader.schedule import BatchPlan, Position, Schedule
from avfeed._loader.threads import Delivery, Threads


@dataclass(frozen=True)
class Resources:
    """The options of `Loader` that affect how batches are built and delivered, but not their contents."""

    prefetch: int
    prefetch_bytes: int
    timeout: float | None
    torch: bool
    device: Any
    # These are chosen at the first batch.
    cores: int = 0
    workers: int = 0
    processes: int = 0


class Pipeline:
    """Owns the workers and the memory. It does not refer to its loader, so a forgotten loader can be collected."""

    def __init__(self, builder: BatchBuilder, schedule: Schedule, resources: Resources) -> None:
        self.pid = os.getpid()
        self._builder, self._schedule, self._resources = builder, schedule, resources
        self._mover = None if resources.device is None else Mover(resources.device, builder.filler.on_tensors)
        self._tensors = Tensors() if resources.torch else None
        gpu = self._mover.gpu if self._mover else None
        self._pinner = None if gpu is None else Pinner(Tensors().torch, gpu)
        self._pool = Pool(self._pinner or PrivateMemory(), resources.prefetch_bytes)
        self._backlog = Backlog(builder.sources, resources.prefetch_bytes, resources.processes or 1)
        self._workers: Workers | None = None
        self._prefetcher: Prefetcher | None = None
        self._position: Position | None = None  # that of the next batch to be handed over
        self._stream: Iterator[BatchPlan] = iter(())
        self._moving: tuple[BatchPlan, BatchResult | Exception, Any] | None = None
        self._ahead = FIRST_AHEAD
        self._handed = 0
        self._is_spawning = False

    @property
    def starved(self) -> float:
        return self._workers.starved if self._workers else 0.0

    @property
    def failed_to_start(self) -> bool:
        """After an error: whether worker processes were being started, and none has."""
        return self._is_spawning and not (self._workers and self._workers.started)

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
        workers, backlog = self._workers, self._backlog
        if workers is None and self._prefetcher:
            self._ahead = self._prefetcher.ahead
        plan = next(self._stream) if workers is None else backlog.next_plan
        try:
            result = self._make_here(plan) if workers is None else backlog.take(workers)
            if self._pinner:
                self._pinner.wait()
        except MemoryError as error:
            self._raise_named(error, plan)
        copying = self._mover.settle(backlog.limit) if self._mover else 0
        if workers is not None:
            self._ahead = result.fetch_ahead or self._ahead
            if not self._handed % 16:
                backlog.depth = self._resources.prefetch + workers.batches_to_fill(len(plan.rows)) - 1
            if not self._handed:
                self._fit_to_memory(plan, result.holds)
            self._handed += 1
            backlog.top_up(workers, self._stream, copying)
        return plan, result

    def _make_here(self, plan: BatchPlan) -> BatchResult:
        if self._prefetcher is None:
            return self._make(plan)
        with self._prefetcher.claim(plan)():
            return self._make(plan)

    def _make(self, plan: BatchPlan) -> BatchResult:
        if not self._mover:
            return self._builder.make(plan, self._pool)
        account = Account(self._pool, math.inf, is_lone=True)
        result = self._builder.make(plan, account)
        if self._pinner:
            result.batch = gather(result.batch, account.empty)
        result.holds = account.arrays + account.excess
        return result

    def _take_moved(self, mover: Mover) -> tuple[BatchPlan, BatchResult]:
        """Hand over one batch, and start copying the next, so that its copy runs during the step."""
        moving, self._moving = self._moving, None
        if moving is None:
            plan, result = self._take()
            moving = plan, result, mover.start(result.batch, result.holds)
        plan, outcome, copy = moving
        if isinstance(outcome, Exception):
            raise outcome
        outcome.batch = mover.complete(*copy)
        if self._workers and self._backlog.ready(self._workers) and not (self._pinner and self._pinner.busy):
            try:
                following, result = self._take()
                self._moving = following, result, mover.start(result.batch, result.holds)
            except Exception as error:  # noqa: BLE001 - it is raised at that batch's own step
                self._moving = plan, error, None
        return plan, outcome

    def _fit_to_memory(self, plan: BatchPlan, size: int) -> None:
        """Once the first batch is there, load no further ahead than the memory that is left allows."""
        if (self._backlog.depth + HELD) * size < SMALL:
            return
        available = available_bytes()
        if self._resources.processes and HELD * size > available:
            raise OutOfMemoryError(
                f"processes= needs about {HELD * size >> 20} MB of shared memory for {HELD} more batches like that of "
                f"{self._builder.names(plan)}, but only {available >> 20} MB are free; lower the batch size"
            )
        self._pool.limit = self._backlog.limit = min(self._backlog.limit, max(available - HELD * size, 0) // 2)

    def _raise_named(self, error: MemoryError, plan: BatchPlan) -> NoReturn:
        batch = f"the batch of {counted(len(plan.rows), 'item')} ({self._builder.names(plan)})"
        if not isinstance(error, OutOfMemoryError):
            add_note(error, f"while making {batch}")
            raise error
        size = f", which takes {byte_size(error.batch_size)}" if error.batch_size else ""
        raise OutOfMemoryError(
            f"out of memory for {batch}{size}: {error}. Lower the batch size, pad_to= or prefetch_bytes=, "
            "or keep fewer batches"
        ) from None

    def _seek(self, position: Position) -> None:
        self._cancel()
        builder, resources = self._builder, self._resources
        gpu = current_gpu() if self._mover is None or self._mover.gpu is None else self._mover.gpu
        delivery = Delivery(gpu, pinned=self._pinner is not None, shared=resources.processes > 0)
        if self._workers is None and resources.processes:
            self._is_spawning = True
            counts, limit = (resources.processes, resources.workers), self._backlog.limit
            self._workers = Processes(builder, *counts, resources.timeout, delivery, limit, self._pinner)
        elif self._workers is None and resources.workers:
            self._workers = Threads(builder, self._pool, resources.workers, resources.timeout, delivery)
        self._stream = self._schedule.stream(position)
        if builder.remote:
            if self._workers is None:
                self._prefetcher = self._prefetcher or Prefetcher(builder)
            fetcher = self._workers or self._prefetcher
            assert fetcher is not None
            if horizon := horizon_of(builder, self._schedule, resources.processes):
                limit = min(resources.prefetch_bytes, available_bytes() // 2) // max(resources.processes, 1)
                self._stream = with_notices(self._stream, self._schedule, horizon, limit)
            self._stream = prefetched(self._stream, fetcher.fetch, lambda: 2 * horizon or self._ahead)
        if self._workers:
            self._backlog.top_up(self._workers, self._stream)

    def _cancel(self) -> None:
        self._position = self._moving = None
        self._backlog.cancel(self._workers)

    def make_aside(self, position: Position) -> Batch:
        """Build one batch out of order, without disturbing those in flight."""
        plan = next(self._schedule.stream(position))
        workers = self._workers
        try:
            result = workers.result(workers.submit(plan, math.inf)) if workers else self._make_here(plan)
            if self._pinner:
                self._pinner.wait()
        except BaseException as error:
            self.rest(failed=True)  # The error may have come in the middle of a message, or of a worker's restart.
            if isinstance(error, MemoryError):
                self._raise_named(error, plan)
            raise
        assert isinstance(result, BatchResult)
        batch = result.batch
        if self._mover:
            self._mover.settle(self._backlog.limit)
            return self._mover.complete(*self._mover.start(batch))
        return self._builder.filler.on_tensors(self._tensors(batch)) if self._tensors else batch

    def rest(self, *, failed: bool) -> None:
        """Cancel the batches in flight and stop the threads. Worker processes are stopped only if `failed`."""
        if self.pid != os.getpid():  # a forked copy: the workers are the parent's
            return
        self._cancel()
        self._is_spawning = False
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
        if self.pid != os.getpid():
            return
        if self._mover:
            self._mover.drain()
            if self._pinner:
                self._pinner.close()
        self._pool.trim(0, 0)
