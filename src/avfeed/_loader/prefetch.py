"""Fetching remote items before their batches are made: many small ones at once, or a few large ones."""

import resource
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from avfeed._loader.builder import BatchBuilder
from avfeed._loader.schedule import BatchPlan
from avfeed._loader.thread_pool import ThreadPool
from avfeed._storage.range_cache import memory

FIRST_AHEAD = 64  # items

_LEAST_AHEAD, _MOST_AHEAD = 16, 256


class Prefetcher:
    """Threads that only wait on remote storage, so their number owes nothing to the cores."""

    def __init__(self, builder: BatchBuilder) -> None:
        self.ahead = self._wanted = FIRST_AHEAD  # how many items should be on their way, and would be if all fitted
        self._builder, self._threads = builder, ThreadPool(FIRST_AHEAD // 2 if builder.remote else 0, "avfeed-fetch")
        self.stop = self._threads.stop
        self._asked = self._fetched = 0
        self._count = threading.Lock()
        self._settled = FIRST_AHEAD  # Until so many are fetched, a queue only shows that the look-ahead is filling.
        self._added_before = memory.added
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most_threads = files // 8 if files > 0 else _MOST_AHEAD  # each holds a socket

    def fetch(self, plan: BatchPlan) -> None:
        self._adapt()
        self._asked += len(plan.rows)
        for source, start, stop in plan.groups:
            for row, key in zip(plan.rows[start:stop].tolist(), plan.keys[start:stop].tolist(), strict=True):
                self._threads.put(partial(self._fetch, source, row, key))

    def _adapt(self) -> None:
        """Look twice as far if items queue for a thread, but never further than memory holds."""
        fetched = self._fetched
        if fetched < _LEAST_AHEAD:
            return
        if fetched >= self._settled and self._asked - fetched > self._wanted // 2:
            self._settled, self._wanted = self._asked + self._wanted // 2, min(2 * self._wanted, _MOST_AHEAD)
        # An item must outlast those fetched after it and those used before it, with as much again to spare.
        fit = memory.limit // 4 * fetched // max(memory.added - self._added_before, 1)
        self.ahead = min(max(fit, _LEAST_AHEAD), self._wanted)
        self._threads.grow(min(self.ahead // 2, self._most_threads))

    def _fetch(self, source: int, row: int, key: int) -> None:
        self._builder.fetch(source, row, key)
        with self._count:
            self._fetched += 1


def prefetched(
    stream: Iterator[BatchPlan], fetch: Callable[[BatchPlan], None], ahead: Callable[[], int]
) -> Iterator[BatchPlan]:
    """The same batches, each given to `fetch` at least `ahead()` items before it is yielded."""
    waiting: deque[BatchPlan] = deque()
    items = 0
    for plan in stream:
        fetch(plan)
        waiting.append(plan)
        items += len(plan.rows)
        while items - len(waiting[0].rows) >= ahead():
            items -= len(waiting[0].rows)
            yield waiting.popleft()
