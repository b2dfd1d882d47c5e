"""Fetched ranges of remote objects, kept in memory up to a limit."""

import bisect
import contextlib
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator

MEMORY_LIMIT = 256 << 20
_OVERHEAD = 400  # What the bookkeeping of one range takes, so that tiny ranges are bounded too.


class RangeCache:
    """An LRU cache of byte ranges, by object version. No range contains another, so starts and ends sort alike."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.added = 0  # bytes added in total, including those since evicted
        self.clear()

    def clear(self) -> None:
        """Forget everything."""
        self._lock = threading.Lock()
        self._starts: dict[str, list[int]] = {}
        self._data: OrderedDict[tuple[str, int], bytes] = OrderedDict()
        self._in_flight: dict[threading.Event, tuple[str, int, int]] = {}
        self.size = 0

    def at(self, version: str, position: int) -> memoryview | None:
        """The bytes from `position` to the end of the range that holds it."""
        with self._lock:
            starts = self._starts.get(version, [])
            if index := bisect.bisect_right(starts, position):
                key = version, starts[index - 1]
                if position < key[1] + len(self._data[key]):
                    self._data.move_to_end(key)
                    return memoryview(self._data[key])[position - key[1] :]
        return None

    def next_start(self, version: str, position: int, default: int) -> int:
        """Where the first range after `position` begins."""
        with self._lock:
            starts = self._starts.get(version, [])
            index = bisect.bisect_right(starts, position)
            return starts[index] if index < len(starts) else default

    def add(self, version: str, start: int, data: bytes) -> None:
        """Cache a range, and evict the least recently used ones if there is no room."""
        stop = start + len(data)
        with self._lock:
            starts = self._starts.get(version, [])
            index = bisect.bisect_right(starts, start)
            if not data or (index and self._stop(version, starts[index - 1]) >= stop):
                return
            index = bisect.bisect_left(starts, start)
            while index < len(starts) and self._stop(version, starts[index]) <= stop:
                self._drop(version, starts[index])
            self._starts.setdefault(version, starts).insert(index, start)
            self._data[version, start] = data
            self.size += len(data) + _OVERHEAD
            self.added += len(data)
            while self.size > self.limit:
                self._drop(*next(iter(self._data)))

    @contextlib.contextmanager
    def fetching(self, url: str, start: int, stop: int) -> Iterator[None]:
        """Register a fetch, or wait for one in flight that covers `start`. Check the cache again inside the block."""
        mine = threading.Event()
        with self._lock:
            fetches = self._in_flight.items()
            other = next((done for done, (name, low, high) in fetches if name == url and low <= start < high), None)
            if other is None:
                self._in_flight[mine] = url, start, stop
        try:
            if other:
                other.wait()
            yield
        finally:
            with self._lock:
                self._in_flight.pop(mine, None)
            mine.set()

    def _stop(self, version: str, start: int) -> int:
        return start + len(self._data[version, start])

    def _drop(self, version: str, start: int) -> None:
        self.size -= len(self._data.pop((version, start))) + _OVERHEAD
        starts = self._starts[version]
        del starts[bisect.bisect_left(starts, start)]
        if not starts:
            del self._starts[version]


memory = RangeCache(MEMORY_LIMIT)
os.register_at_fork(after_in_child=memory.clear)
