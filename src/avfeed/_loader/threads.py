"""Worker threads. A batch whose rows are slow is shared among them, so few batches need be in memory at once."""

import resource
import sys
import threading
import time
from collections.abc import Callable, Iterator

from avfeed._base.buffers import Pool
from avfeed._base.errors import AvfeedError
from avfeed._loader.adapters import PartialBatch
from avfeed._loader.builder import BatchBuilder, BatchResult, Screen
from avfeed._loader.patience import Patience
from avfeed._loader.prefetch import Prefetcher
from avfeed._loader.schedule import BatchPlan
from avfeed._loader.thread_pool import ThreadPool
from avfeed._loader.torch_threads import limit_this_thread
from avfeed._storage.waits import waited_within

_PROBE_EVERY = 0.05


def batches_to_fill(builder: BatchBuilder, workers: int, rows: int) -> int:
    """How many batches of this many rows it takes to keep every worker busy."""
    return -(-workers // rows) if builder.filler.by_row else workers


class BatchTask:
    """One batch being built. Each thread that runs the task claims rows until none is left."""

    def __init__(
        self, engine: "Threads", plan: BatchPlan, threads: int, done: Callable[["BatchTask"], None] | None
    ) -> None:
        self.plan = plan
        self.outcome: BatchResult | BaseException | None = None
        self.cancelled = False
        self.running: dict[int, int] = {}  # the position that each thread is at
        self.finished = threading.Lock()
        self.finished.acquire()
        self._engine, self._threads, self._done = engine, threads, done
        self._lock = threading.Lock()
        self._positions = iter(range(len(plan.rows)))
        self._begun: tuple[PartialBatch, BatchResult] | None = None

    def _claim(self) -> Iterator[int]:
        me = threading.get_ident()
        for position in self._positions:
            if self.cancelled or self.outcome is not None:
                break
            self.running[me] = position
            yield position
        self.running.pop(me, None)

    def run(self) -> None:
        if self.cancelled:
            return
        engine, part = self._engine, BatchResult({}, [])
        try:
            limit_this_thread()
            with self._lock:
                if self._begun is None and self.outcome is None:
                    self._begun = engine.builder.begin(self.plan, engine.pool, engine.screen)
            if self._begun is not None:
                engine.builder.fill(self._begun[0], part, self._claim())
        except BaseException as error:  # noqa: BLE001 - it is raised again, on the consumer's thread
            self.outcome = self.outcome or error
        with self._lock:
            self._threads -= 1
            last = not self._threads
            if self._begun is not None:
                self._begun[1].add(part)
        if last:
            self._finish()
        engine.probe()

    def _finish(self) -> None:
        if self.outcome is None and self._begun is not None and not self.cancelled:
            try:
                self.outcome = self._engine.builder.finish(self.plan, *self._begun, self._engine.screen)
                self.outcome.fetch_ahead = self._engine.prefetcher.ahead
            except BaseException as error:  # noqa: BLE001 - as above
                self.outcome = error
        self._begun = None
        self.finished.release()
        if self._done is not None:
            self._done(self)


class Threads:
    """Makes batches on threads of this process."""

    lasting = False

    def __init__(
        self, builder: BatchBuilder, pool: Pool, workers: int, timeout: float | None, screen: Screen | None = None
    ) -> None:
        self.builder, self.pool, self.screen = builder, pool, screen
        self.starved = 0.0  # a moving average of the share of probes that had to wait for the GIL
        self._workers, self._timeout = workers, timeout
        self.patience = Patience()
        self._next_probe = 0.0
        self._threads, self.prefetcher = ThreadPool(workers, "avfeed"), Prefetcher(builder)
        self.fetch = self.prefetcher.fetch

    def batches_to_fill(self, rows: int) -> int:
        return batches_to_fill(self.builder, self._workers, rows)

    def submit(self, plan: BatchPlan, done: Callable[[BatchTask], None] | None = None) -> BatchTask:
        threads = min(self._workers, len(plan.rows)) if self.builder.filler.by_row else 1
        work = BatchTask(self, plan, threads, done)
        for _ in range(threads):
            self._threads.put(work.run)
        return work

    def ready(self, work: BatchTask) -> bool:
        return not work.finished.locked()

    def result(self, work: BatchTask) -> BatchResult:
        finished = work.finished.acquire
        while not (finished(False) or any(finished(timeout=wait) for wait in self.patience.waits(self._timeout))):
            if waited_within(self._timeout or 0):  # an outage, which ends with its own error
                continue
            names = self.builder.names(work.plan, [*work.running.values()] or None)
            raise AvfeedError(
                f"no batch for {self._timeout:g} s: stuck on {names}. "
                "If loading is only slow, raise timeout=; with processes=1 a stuck item is skipped as bad"
            )
        outcome, work.outcome = work.outcome, None
        if isinstance(outcome, BaseException):
            raise outcome
        assert outcome is not None
        return outcome

    def cancel(self, work: BatchTask) -> None:
        work.cancelled = True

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
