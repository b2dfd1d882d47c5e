"""Worker threads. Threads share the rows of a slow batch, so only a few batches need to be in memory at once."""

import math
import resource
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from avfeed._base.buffers import Pool
from avfeed._base.errors import AvfeedError
from avfeed._loader.account import Account, OverAllowance, Paused
from avfeed._loader.backlog import HELD
from avfeed._loader.builder import BatchBuilder, BatchResult, Screen
from avfeed._loader.device import select_gpu
from avfeed._loader.fillers import PartialBatch
from avfeed._loader.patience import Patience
from avfeed._loader.pinning import gather
from avfeed._loader.prefetch import Prefetcher
from avfeed._loader.schedule import BatchPlan
from avfeed._loader.thread_pool import ThreadPool
from avfeed._loader.torch_threads import limit_this_thread
from avfeed._storage.waits import waited_within

_PROBE_EVERY = 0.05


def batches_to_fill(builder: BatchBuilder, workers: int, rows: int) -> int:
    """How many batches of this many rows it takes to keep every worker busy."""
    return -(-workers // rows) if builder.filler.by_row else workers


@dataclass(frozen=True)
class Delivery:
    """Where batches go once they are made."""

    gpu: int | None = None  # the trainer's current CUDA device
    pinned: bool = False  # all their arrays must lie in the pool's blocks
    shared: bool = False  # to another process, so large arrays from elsewhere are copied to the pool


class BatchTask:
    """One batch being built. Each thread that runs the task claims rows until the rows or the allowance run out."""

    def __init__(
        self, owner: "Threads", plan: BatchPlan, allowance: float, done: Callable[["BatchTask"], None] | None
    ) -> None:
        self.plan = plan
        self.outcome: BatchResult | Paused | BaseException | None = None
        self.cancelled = self.paused = False
        self.running: dict[int, int] = {}  # the position that each thread is at
        self.finished = threading.Lock()
        self.threads = 0  # that have yet to leave `run`
        self._owner, self._done, self._supply = owner, done, owner.prefetcher.claim(plan)
        self._account = Account(owner.pool, allowance, is_lone=owner.is_lone)
        self._lock = threading.Lock()
        self._positions = iter(range(len(plan.rows)))
        self._begun: tuple[PartialBatch, BatchResult] | None = None
        self._lists: list[list[Any]] = []  # those of the batch, where rows wait to be stacked
        self._filled = self._wants = 0

    def allow(self, allowance: float) -> None:
        self._account.allowance, self._wants, self.outcome, self.paused = allowance, 0, None, False

    def _claim(self, pending: PartialBatch) -> Iterator[int]:
        me, account, samples = threading.get_ident(), self._account, self._owner.builder.filler.samples_per_item
        while not (self.cancelled or self._wants) and self.outcome is None:
            if (position := next(self._positions, None)) is None:
                break
            self.running[me] = position
            yield position
            row = pending.loose[position]
            size = account.outside(row.values() if type(row) is dict else (row,))
            for rows in self._lists:
                size += account.outside(rows[position * samples : (position + 1) * samples])
            self._count_rows(1, size)
        self.running.pop(me, None)

    def _count_rows(self, count: int, size: int) -> None:
        account = self._account
        account.rows += size
        self._filled += count
        # Stacking the rows takes as much again.
        if account.arrays + 2 * account.rows <= account.allowance:
            return
        if (needs := account.needs(account.rows)) > account.allowance:
            self._wants = account.planned + (needs - account.planned) * len(self.plan.rows) // self._filled
            self._owner.late_sizes.append(self._wants)

    def run(self) -> None:
        if not self.cancelled:
            with self._supply():
                self._run()

    def _run(self) -> None:
        owner, part = self._owner, BatchResult({}, [])
        try:
            limit_this_thread()
            if owner.delivery.gpu:
                select_gpu(owner.delivery.gpu)
            # Batches may have grown in a way that no layout shows, since this one got its allowance.
            if owner.late_sizes and (likely := max(owner.late_sizes.copy())) > self._account.allowance:
                self._wants = likely
            with self._lock:
                if self._begun is None and self.outcome is None and not self._wants:
                    self._begin()
            if self._begun is not None and self._filled < len(self.plan.rows) and not self._wants:
                owner.builder.fill(self._begun[0], part, self._claim(self._begun[0]))
                if not owner.builder.filler.by_row:
                    self._count_rows(len(self.plan.rows), self._account.outside(self._lists) if self._lists else 0)
        except OverAllowance as over:  # it will start again
            self._begun, self._lists, self._wants = None, [], over.args[0]
            self._account = Account(owner.pool, self._account.allowance, is_lone=owner.is_lone)
        except BaseException as error:  # noqa: BLE001 - it is raised again, on the consumer's thread
            self.outcome = self.outcome or error
        with self._lock:
            self.threads -= 1
            last = not self.threads
            if self._begun is not None:
                self._begun[1].add(part)
        if last:
            self._finish()
        owner.probe()

    def _begin(self) -> None:
        owner, account = self._owner, self._account
        try:
            self._begun = pending, _ = owner.builder.begin(self.plan, account, owner.screen)
        except OverAllowance as over:
            self._wants = over.args[0]
            return
        self._lists = [value for value in pending.batch.values() if type(value) is list]
        account.strict = not owner.builder.filler.by_row

    def _finish(self) -> None:
        owner, account = self._owner, self._account
        if self.outcome is None and self._wants and not self.cancelled:
            self.outcome, self.paused = Paused(self._wants, account.needs() + account.excess), True
        else:
            if self.outcome is None and self._begun is not None and not self.cancelled:
                try:
                    account.strict = False
                    self.outcome = self._deliver(owner.builder.finish(self.plan, *self._begun, owner.screen))
                except BaseException as error:  # noqa: BLE001 - as above
                    self.outcome = error
            self._begun, self._lists = None, []
            account.close()
        self.finished.release()
        if self._done is not None:
            self._done(self)

    def _deliver(self, result: BatchResult) -> BatchResult:
        owner, account = self._owner, self._account
        outside = 0 if owner.builder.filler.is_built_in else account.outside(result.batch.values())
        if owner.delivery.pinned:
            result.batch = gather(result.batch, account.empty)
        elif owner.delivery.shared:
            outside *= 2
        result.nbytes = account.needs(outside)
        result.holds = result.nbytes + account.excess
        result.sized_late = not account.planned or result.nbytes > 1.25 * account.planned + 64 * len(self.plan.rows)
        if result.sized_late or owner.late_sizes:
            owner.late_sizes.append(result.nbytes if result.sized_late else 0)
        result.fetch_ahead = owner.prefetcher.ahead
        owner.pool.trim(HELD * result.holds)
        return result


class Threads:
    """Makes batches on threads of this process."""

    lasting = False
    started = True

    def __init__(
        self, builder: BatchBuilder, pool: Pool, workers: int, timeout: float | None, delivery: Delivery
    ) -> None:
        self.builder, self.pool, self.delivery = builder, pool, delivery
        self.screen: Screen | None = None
        self.is_lone = workers == 1 and not delivery.shared
        self.late_sizes: deque[int] = deque(maxlen=8)  # of recent batches that were larger than their layouts
        self.starved = 0.0  # a moving average of the share of probes that had to wait for the GIL
        self._workers, self._timeout = workers, timeout
        self.patience = Patience()
        self._next_probe = 0.0
        self._resumed: deque[BatchTask] = deque()
        self._threads, self.prefetcher = ThreadPool(workers, "avfeed"), Prefetcher(builder)
        self.fetch = self.prefetcher.fetch

    def batches_to_fill(self, rows: int) -> int:
        return batches_to_fill(self.builder, self._workers, rows)

    def submit(self, plan: BatchPlan, allowance: float, done: Callable[[BatchTask], None] | None = None) -> BatchTask:
        task = BatchTask(self, plan, allowance, done)
        for _ in range(self._arm(task)):
            self._threads.put(partial(self._run, task))
        return task

    def resume(self, task: BatchTask, allowance: float) -> None:
        """Resume a paused batch before any that has not begun, so that the pause does not count as a hang."""
        task.allow(allowance)
        for _ in range(self._arm(task)):
            (self._resumed.appendleft if allowance == math.inf else self._resumed.append)(task)
            self._threads.put(partial(self._run, None))

    def _arm(self, task: BatchTask) -> int:
        task.finished.acquire(False)
        task.threads = threads = min(self._workers, len(task.plan.rows)) if self.builder.filler.by_row else 1
        return threads

    def _run(self, task: BatchTask | None) -> None:
        while self._resumed:
            with suppress(IndexError):  # another thread took the last
                self._resumed.popleft().run()
        if task is not None:
            task.run()

    def trim(self, spare: int) -> None:
        """Nothing to do: there is one pool, which trims itself after each batch."""

    def ready(self, task: BatchTask) -> bool:
        return not task.finished.locked()

    def result(self, task: BatchTask) -> BatchResult | Paused:
        finished = task.finished.acquire
        # Most waits end within the first call, which costs less than counting down the timeout.
        while not (finished(True, 0.01) or any(finished(True, wait) for wait in self.patience.waits(self._timeout))):
            if waited_within(self._timeout or 0):  # an outage, which ends with its own error
                continue
            names = self.builder.names(task.plan, [*task.running.values()] or None)
            raise AvfeedError(
                f"no batch for {self._timeout:g} s: stuck on {names}. "
                "If loading is only slow, raise timeout=; with processes=1 a stuck item is skipped as bad"
            )
        outcome, task.outcome = task.outcome, None
        if isinstance(outcome, BaseException):
            raise outcome
        assert outcome is not None
        return outcome

    def cancel(self, task: BatchTask) -> None:
        task.cancelled = True

    def probe(self) -> None:
        """Sample GIL contention by timing a short sleep: waking takes a switch interval if the GIL is held."""
        start = time.perf_counter()
        if start >= self._next_probe:
            self._next_probe = start + _PROBE_EVERY
            before = _context_switches()
            time.sleep(1e-4)
            late = time.perf_counter() - start > max(0.9 * sys.getswitchinterval(), 2e-3)
            # Waiting only for a core costs one voluntary context switch, the sleep. Waiting for the GIL adds two.
            waited_for_gil = late and _context_switches() - before not in (1, 2)
            self.starved += 0.1 * (waited_for_gil - self.starved)

    def close(self) -> None:
        self._threads.stop()
        self.prefetcher.stop()


def _context_switches() -> int:
    """This thread's voluntary context switches so far, or 0 where the OS does not count them."""
    who = getattr(resource, "RUSAGE_THREAD", None)
    return 0 if who is None else resource.getrusage(who).ru_nvcsw
