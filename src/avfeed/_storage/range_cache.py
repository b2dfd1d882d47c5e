"""Fetched ranges of remote objects, kept in memory up to a limit."""

import bisect
import contextlib
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator

MEMORY_LIMIT = 256 << 20
_OVERHEAD = 400  # What the bookkeeping of one range takes, so that tiny ranges are bounded too.


class Extents:
    """Ranges by object. No range of an object lies within another, so sorted by start they are sorted by end."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.added = 0  # bytes, ever
        self.clear()

    def clear(self) -> None:
        """Forget everything."""
        self._lock = threading.Lock()
        self._starts: dict[str, list[int]] = {}
        self._data: OrderedDict[tuple[str, int], bytes] = OrderedDict()
        self._coming: dict[threading.Event, tuple[str, int, int]] = {}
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
        """Keep a range, and drop those used longest ago if there is no room."""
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
        """Announce a fetch, or first wait for another thread's that brings `start`. Look again before fetching."""
        mine = threading.Event()
        with self._lock:
            coming = self._coming.items()
            other = next((done for done, (name, a, b) in coming if name == url and a <= start < b), None)
            if other is None:
                self._coming[mine] = url, start, stop
        try:
            if other:
                other.wait()
            yield
        finally:
            with self._lock:
                self._coming.pop(mine, None)
            mine.set()

    def _stop(self, version: str, start: int) -> int:
        return start + len(self._data[version, start])

    def _drop(self, version: str, start: int) -> None:
        self.size -= len(self._data.pop((version, start))) + _OVERHEAD
        starts = self._starts[version]
        del starts[bisect.bisect_left(starts, start)]
        if not starts:
            del self._starts[version]


memory = Extents(MEMORY_LIMIT)
os.register_at_fork(after_in_child=memory.clear)
