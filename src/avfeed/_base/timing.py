"""Per-thread records of where a task's time went. The loader resets them after each task."""

import threading
from time import perf_counter
from typing import NamedTuple

SlowItems = dict[str, tuple[int, str]]  # by the reason for leaving the fast path: how many items, and one's address


class Spent(NamedTuple):
    read: float
    convert: float
    steps: dict[str, float]  # seconds by name, which are a part of `convert`
    slow: SlowItems


class _Totals(threading.local):
    read = 0.0
    convert = 0.0

    def __init__(self) -> None:
        self.steps: dict[str, float] = {}
        self.slow: SlowItems = {}


_totals = _Totals()


def add(name: str, seconds: float) -> None:
    """Record time under "read" or "convert". Unrecorded time counts as decoding."""
    if name == "read":
        _totals.read += seconds
    elif name == "convert":
        _totals.convert += seconds


def add_slow(reason: str, address: str) -> None:
    """Record that an item left the fast path."""
    merge_slow(_totals.slow, {reason: (1, address)})


def merge_slow(totals: SlowItems, more: SlowItems) -> None:
    for reason, (count, address) in more.items():
        known, first = totals.get(reason, (0, address))
        totals[reason] = known + count, first


def add_step(name: str, seconds: float) -> None:
    """Record the time of a step, which counts as converting."""
    _totals.convert += seconds
    merge_steps(_totals.steps, {name: seconds})


def merge_steps(totals: dict[str, float], more: dict[str, float]) -> None:
    for name, seconds in more.items():
        totals[name] = totals.get(name, 0.0) + seconds


def take() -> Spent:
    """Return what this thread has recorded since the last call."""
    spent = Spent(_totals.read, _totals.convert, _totals.steps, _totals.slow)
    reset()
    return spent


def reset() -> None:
    _totals.read = _totals.convert = 0.0
    _totals.steps, _totals.slow = {}, {}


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
        self._before = _totals.read, _totals.convert, _totals.steps
        _totals.steps = {}
        self._start = perf_counter()

    def __exit__(self, *error: object) -> None:
        _totals.read, _totals.convert, _totals.steps = self._before
        add_step(self._name, perf_counter() - self._start)
