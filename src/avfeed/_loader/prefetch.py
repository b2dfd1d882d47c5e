"""Prefetching remote items before their batches are made: many small ones at once, or a few large ones."""

import resource
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial

from avfeed._loader.block_prefetch import BlockPrefetcher, Supply
from avfeed._loader.builder import BatchBuilder
from avfeed._loader.schedule import BatchPlan
from avfeed._loader.thread_pool import ThreadPool
from avfeed._storage.range_cache import memory

FIRST_AHEAD = 64  # items

_MIN_AHEAD, _MAX_AHEAD = 16, 256


class Prefetcher:
    """Threads that only wait on remote storage, so their number does not depend on the cores."""

    def __init__(self, builder: BatchBuilder) -> None:
        self.ahead = FIRST_AHEAD  # the look-ahead, in items
        self._wanted = FIRST_AHEAD  # the look-ahead if the cache had no size limit
        self._builder = builder
        self._threads = ThreadPool(0, "avfeed-fetch")  # started on first use, since blocks have their own threads
        self._blocks: BlockPrefetcher | None = None
        self._asked = self._fetched = 0
        self._count_lock = threading.Lock()
        self._warm_at = FIRST_AHEAD  # Until this many are fetched, a backlog is only the warm-up.
        self._added_before = memory.added
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._max_threads = files // 8 if files > 0 else _MAX_AHEAD  # each holds a socket

    def fetch(self, plan: BatchPlan) -> None:
        if plan.notice is not None:
            self._block_prefetcher().fetch(plan, plan.notice)
            return
        self._threads.grow(FIRST_AHEAD // 2)
        self._adapt()
        self._asked += len(plan.rows)
        for source, start, stop in plan.groups:
            for row, key in zip(plan.rows[start:stop].tolist(), plan.keys[start:stop].tolist(), strict=True):
                self._threads.put(partial(self._fetch, source, row, key, plan.key))

    def claim(self, plan: BatchPlan) -> Supply:
        """Take over what is fetched for a batch in blocks. Items that were fetched alone are in the range cache."""
        return nullcontext if plan.notice is None else self._block_prefetcher().claim(plan, plan.notice)

    def stop(self) -> None:
        self._threads.stop()
        if self._blocks is not None:
            self._blocks.stop()

    def _block_prefetcher(self) -> BlockPrefetcher:
        self._blocks = self._blocks or BlockPrefetcher(self._builder)
        return self._blocks

    def _adapt(self) -> None:
        """Double the look-ahead if items are queueing for a thread, up to what the range cache holds."""
        fetched = self._fetched
        if fetched < _MIN_AHEAD:
            return
        if fetched >= self._warm_at and self._asked - fetched > self._wanted // 2:
            self._warm_at = self._asked + self._wanted // 2
            self._wanted = min(2 * self._wanted, _MAX_AHEAD)
        # Limit the look-ahead to a quarter of the cache. Before an item is used, one look-ahead's worth is fetched and
        # another is read, and neither may evict it. The other half is a margin.
        fit = memory.limit // 4 * fetched // max(memory.added - self._added_before, 1)
        self.ahead = min(max(fit, _MIN_AHEAD), self._wanted)
        self._threads.grow(min(self.ahead // 2, self._max_threads))

    def _fetch(self, source: int, row: int, key: int, batch_key: int | None) -> None:
        self._builder.fetch(source, row, key, batch_key)
        with self._count_lock:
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
