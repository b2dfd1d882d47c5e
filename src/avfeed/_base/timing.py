"""Per-thread records of where a task's time went. The loader resets them after each task."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from time import perf_counter


@dataclass
class Details:
    """Optional extra timings: the time of each transform, and the items that missed the fast path."""

    steps: dict[str, float] = field(default_factory=dict)  # seconds by name, which are a part of converting
    slow: Counter[str] = field(default_factory=Counter)  # the items that left the fast path, by the reason
    examples: dict[str, str] = field(default_factory=dict)  # the address of the first, by the reason

    def add(self, other: "Details") -> "Details":
        for name, seconds in other.steps.items():
            self.steps[name] = self.steps.get(name, 0.0) + seconds
        if other.slow:
            self.slow.update(other.slow)
            self.examples = other.examples | self.examples
        return self


class _Totals(threading.local):
    read = 0.0
    convert = 0.0
    details: Details | None = None


_totals = _Totals()


def add(name: str, seconds: float) -> None:
    """Record time under "read" or "convert". Unrecorded time counts as decoding."""
    if name == "read":
        _totals.read += seconds
    elif name == "convert":
        _totals.convert += seconds


def add_step(name: str, seconds: float) -> None:
    """Record the time of a step, which counts as converting."""
    _totals.convert += seconds
    steps = _details().steps
    steps[name] = steps.get(name, 0.0) + seconds


def add_slow(reason: str, address: str) -> None:
    """Record that an item left the fast path."""
    details = _details()
    details.slow[reason] += 1
    details.examples.setdefault(reason, address)


def _details() -> Details:
    if _totals.details is None:
        _totals.details = Details()
    return _totals.details


def take() -> tuple[float, float, Details | None]:
    """Return this thread's seconds of reading and converting since the last call, and any details."""
    spent = _totals.read, _totals.convert, _totals.details
    _totals.read, _totals.convert, _totals.details = 0.0, 0.0, None
    return spent


class stage:
    """Records the time of a `with` block."""

    __slots__ = ("_name", "_start")

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._start = perf_counter()

    def __exit__(self, *error: object) -> None:
        add(self._name, perf_counter() - self._start)


class step:
    """Records all the time of a `with` block as one step's, whatever the block reads or converts."""

    __slots__ = ("_before", "_name", "_start")

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._before = _totals.read, _totals.convert, dict(_details().steps)
        self._start = perf_counter()

    def __exit__(self, *error: object) -> None:
        _totals.read, _totals.convert, _details().steps = self._before
        add_step(self._name, perf_counter() - self._start)
