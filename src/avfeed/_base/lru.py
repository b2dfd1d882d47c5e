"""A small in-memory cache of the values used most recently."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

_MISSING: Any = object()
_instances: "weakref.WeakSet[LRU]" = weakref.WeakSet()


class LRU:
    """A least-recently-used cache that is safe across threads and forks.

    Of several threads that miss the same key one computes and the others wait. With `weigh`, `max_items` bounds the
    sum of the values' weights instead of their number.
    """

    def __init__(self, max_items: int, weigh: Callable[[Any], int] = lambda value: 1) -> None:
        self._limit = max_items
        self._weigh = weigh
        self._values: OrderedDict[Hashable, Any] = OrderedDict()
        self._weight = 0
        self._lock = threading.Lock()
        self._computing: dict[Hashable, threading.Event] = {}
        _instances.add(self)

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The value of `key`, computed on a miss. An error is raised and not cached."""
        while True:
            with self._lock:
                value: T = self._values.get(key, _MISSING)
                if value is not _MISSING:
                    self._values.move_to_end(key)
                    return value
                done = self._computing.get(key)
                if done is None:
                    done = self._computing[key] = threading.Event()
                    break
            done.wait()
        try:
            value = compute()
            self.put(key, value)
            return value
        finally:
            with self._lock:
                self._computing.pop(key, None)
            done.set()

    def peek(self, key: Hashable) -> Any:
        """The value of `key`, or None."""
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def put(self, key: Hashable, value: Any) -> None:
        """Set a value, and drop the oldest ones that no longer fit."""
        dropped = []  # Freed outside the lock: a finaliser may call into this cache.
        with self._lock:
            if key in self._values:
                dropped.append(self._values.pop(key))
                self._weight -= self._weigh(dropped[-1])
            self._values[key] = value
            self._weight += self._weigh(value)
            while self._weight > self._limit and self._values:
                dropped.append(self._values.popitem(last=False)[1])
                self._weight -= self._weigh(dropped[-1])

    def forget(self, key: Hashable) -> None:
        """Drop one value, if it is here."""
        with self._lock:
            value = self._values.pop(key, _MISSING)
            if value is not _MISSING:
                self._weight -= self._weigh(value)

    def clear(self) -> None:
        """Drop every value."""
        with self._lock:
            dropped, self._values, self._weight = self._values, OrderedDict(), 0
        dropped.clear()


def _after_fork() -> None:
    # The threads that held a lock or were computing a value do not exist in the child.
    for cache in list(_instances):
        cache._lock = threading.Lock()
        cache._computing = {}
        cache._weight = sum(map(cache._weigh, cache._values.values()))


os.register_at_fork(after_in_child=_after_fork)
