"""Per-thread totals of the time spent reading and converting. The loader resets them after each task."""

import threading
from time import perf_counter


class _Totals(threading.local):
    read = 0.0
    convert = 0.0


_totals = _Totals()


def add(name: str, seconds: float) -> None:
    """Record time under "read" or "convert". Unrecorded time counts as decoding."""
    if name == "read":
        _totals.read += seconds
    elif name == "convert":
        _totals.convert += seconds


def take() -> tuple[float, float]:
    """Return this thread's seconds of reading and converting since the last call."""
    seconds = _totals.read, _totals.convert
    _totals.read = _totals.convert = 0.0
    return seconds


class stage:
    """Records the time of a `with` block."""

    __slots__ = ("_name", "_start")

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._start = perf_counter()

    def __exit__(self, *error: object) -> None:
        add(self._name, perf_counter() - self._start)
