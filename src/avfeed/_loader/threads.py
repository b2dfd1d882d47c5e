"""Worker threads. A batch whose rows are slow is shared among them, so few batches need be in memory at once."""

import resource
import sys
import threading
import time
from collections.abc import Callable, Iterator

from avfeed._base.errors import AvfeedError
from avfeed._loader.adapters import Draft
from avfeed._loader.buffers import Pool
from avfeed._loader.builder import Job, Made, Screen
from avfeed._loader.prefetch import Fetchers
from avfeed._loader.schedule import Picks
from avfeed._loader.thread_pool import Crew

_PROBE_EVERY = 0.05
_WAITS = 8


def batches_to_fill(job: Job, workers: int, rows: int) -> int:
    """How many batches of this many rows it takes to keep every worker busy."""
    return -(-workers // rows) if job.filler.by_row else workers


class Work:
    """One batch on its way through the threads. Each thread that joins in takes rows until none is left."""

    def __init__(self, engine: "Threads", picks: Picks, threads: int, done: Callable[["Work"], None] | None) -> None:
        self.picks = picks
        self.outcome: Made | BaseException | None = None
        self.cancelled = False
        self.running: dict[int, int] = {}  # the position that each thread is at
        self.finished = threading.Lock()
        self.finished.acquire()
        self._engine, self._threads, self._done = engine, threads, done
        self._lock = threading.Lock()
        self._positions = iter(range(len(picks.rows)))
        self._begun: tuple[Draft, Made] | None = None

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
        engine, part = self._engine, Made({}, [])
        try:
            with self._lock:
                if self._begun is None and self.outcome is None:
                    self._begun = engine.job.begin(self.picks, engine.pool, engine.screen)
            if self._begun is not None:
                engine.job.fill(self._begun[0], part, self._claim())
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
                self.outcome = self._engine.job.finish(self.picks, *self._begun, self._engine.screen)
                self.outcome.fetch_ahead = self._engine.fetchers.ahead
            except BaseException as error:  # noqa: BLE001 - as above
                self.outcome = error
        self._begun = None
        self.finished.release()
        if self._done is not None:
            self._done(self)


class Threads:
    """Makes batches on threads of this process."""

    lasting = False

    def __init__(self, job: Job, pool: Pool, workers: int, timeout: float | None, screen: Screen | None = None) -> None:
        self.job, self.pool, self.screen = job, pool, screen
        self.starved = 0.0  # a moving share of the probes that found the GIL taken
        self._workers, self._timeout = workers, timeout
        self._next_probe = 0.0
        self._crew, self.fetchers = Crew(workers, "avfeed"), Fetchers(job)
        self.fetch = self.fetchers.fetch

    def batches_to_fill(self, rows: int) -> int:
        return batches_to_fill(self.job, self._workers, rows)

    def submit(self, picks: Picks, done: Callable[[Work], None] | None = None) -> Work:
        threads = min(self._workers, len(picks.rows)) if self.job.filler.by_row else 1
        work = Work(self, picks, threads, done)
        for _ in range(threads):
            self._crew.put(work.run)
        return work

    def ready(self, work: Work) -> bool:
        return not work.finished.locked()

    def result(self, work: Work) -> Made:
        # The wait is in parts, so that a job that is suspended for hours loses only one of them.
        part = -1 if self._timeout is None else self._timeout / _WAITS
        if not (work.finished.acquire(False) or any(work.finished.acquire(timeout=part) for _ in range(_WAITS))):
            names = self.job.names(work.picks, [*work.running.values()] or None)
            raise AvfeedError(
                f"no batch for {self._timeout:g} s: stuck on {names}. "
                "If loading is only slow, raise timeout=; with processes=1 a stuck item is skipped as bad"
            )
        outcome, work.outcome = work.outcome, None
        if isinstance(outcome, BaseException):
            raise outcome
        assert outcome is not None
        return outcome

    def cancel(self, work: Work) -> None:
        work.cancelled = True

    def probe(self) -> None:
        """Now and then, time a short sleep: waking takes a whole switch interval when another thread runs Python."""
        start = time.perf_counter()
        if start >= self._next_probe:
            self._next_probe = start + _PROBE_EVERY
            before = _waits()
            time.sleep(1e-4)
            late = time.perf_counter() - start > max(0.9 * sys.getswitchinterval(), 2e-3)
            # A thread that only lacked a core slept once. Asking for the GIL in vain, and then getting it, is two more.
            self.starved += 0.1 * ((late and _waits() - before not in (1, 2)) - self.starved)

    def close(self) -> None:
        self._crew.stop()
        self.fetchers.stop()


def _waits() -> int:
    """How often this thread has gone to sleep, or always 0 where the system does not say."""
    who = getattr(resource, "RUSAGE_THREAD", None)
    return 0 if who is None else resource.getrusage(who).ru_nvcsw
