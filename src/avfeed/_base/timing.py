"""A ledger, one per thread, of the time spent reading and converting. The loader empties it after each task."""

import threading
from time import perf_counter


class _Ledger(threading.local):
    read = 0.0
    convert = 0.0


_ledger = _Ledger()


def add(name: str, seconds: float) -> None:
    """Book time under "read" or "convert". Whatever is not booked counts as decoding."""
    if name == "read":
        _ledger.read += seconds
    elif name == "convert":
        _ledger.convert += seconds


def take() -> tuple[float, float]:
    """Return this thread's seconds of reading and converting since the last call."""
    booked = _ledger.read, _ledger.convert
    _ledger.read = _ledger.convert = 0.0
    return booked


class stage:
    """Books the time of a `with` block."""

    __slots__ = ("_name", "_start")

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._start = perf_counter()

    def __exit__(self, *error: object) -> None:
        add(self._name, perf_counter() - self._start)
