"""Runs a function on items in a child process, so that a crash or a hang loses only one item.

An item is blamed only if it also ends a second, fresh child. So memory that an earlier file corrupted, or an unrelated
kill, does not count against it. Idle children are reused, also in a Ray worker.
"""

import contextlib
import os
import signal
import subprocess
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from avfeed._base.cores import usable_cores
from avfeed._base.errors import AvfeedError, AvfeedWarning, warn
from avfeed._base.spawning import ONE_THREAD, START_SECONDS, Child, describe_exit, end_with_parent

_HEARTBEAT_SECONDS = 0.05

_idle: deque["_Child"] = deque()
_child_slots = threading.BoundedSemaphore(max(usable_cores(), 8))  # Remote files are probed from many more threads.


class Fatal(NamedTuple):
    """Takes the place of the result of an item that crashed or hung."""

    name: str
    cause: str
    status: int = 0  # of a crashed child


class CannotStart(AvfeedError):
    """No child process could be started."""


def each(function: Callable[[Any, "Pulse"], Any], items: Any, timeout: float | None) -> list[Any]:
    """`function(item, pulse)` or a `Fatal` for each item. What the function raises is raised here.

    Without a `timeout`, nothing is a hang.
    """
    results: list[Any] = []
    suspect = -1
    with _child_slots:
        while len(results) < len(items):
            child = _Child() if suspect == len(results) else _idle_or_new_child()
            try:
                fatal = child.run(function, items, results, timeout)
            except BaseException:
                child.end()
                raise
            if fatal is None:
                _idle.append(child)
            elif suspect == len(results):
                results.append(fatal)
            else:
                suspect = len(results)
    return results


def dismiss() -> None:
    """End the children that have no work."""
    with contextlib.suppress(IndexError):
        while True:
            _idle.pop().end()


def _idle_or_new_child() -> "_Child":
    try:
        return _idle.pop()
    except IndexError:
        return _Child()


class _Child(Child):
    def __init__(self) -> None:
        try:
            super().__init__(__name__, stdout=subprocess.DEVNULL, env=os.environ | ONE_THREAD)
        except (OSError, TypeError) as error:  # the second, where `sys.executable` is None
            raise CannotStart(f"a child process could not start: {error}") from error
        self._used = False

    def run(self, function: Any, items: Any, results: list[Any], timeout: float | None) -> Fatal | None:
        """Add the results of the items that have none yet, until they are done or this child is."""
        wait: float | None = START_SECONDS
        fresh, started = not self._used, False
        self._used = True
        try:
            self.connection.send((function, items, len(results)))
            while len(results) < len(items) and self.connection.poll(wait):
                what, value = self.connection.recv()
                started, wait = True, timeout and timeout * (value if what == "alive" else 1)
                if what == "result":
                    results.append(value)
                elif what == "warning":
                    warn(value)
                elif what == "error":
                    raise value
            if len(results) == len(items):
                return None
            self.end()
            fatal = Fatal("hang", f"the decoder made no progress for {wait:,.0f} s")
        except (EOFError, ConnectionError):
            status = self.end(grace=timeout or START_SECONDS)
            if status == -signal.SIGINT:
                raise KeyboardInterrupt from None
            hint = "; memory may have run out" if status == -signal.SIGKILL else ""
            fatal = Fatal("crash", f"the decoder crashed ({describe_exit(status)}){hint}", status)
        if fresh and not started:
            raise CannotStart(f"a child process could not start (exit status {self.process.returncode})")
        return fatal


class Pulse:
    """A heartbeat, which the function calls to tell the parent that it is making progress."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._last = connection, 0.0

    def __call__(self, timeouts: float = 1.0) -> None:
        """Report progress. The next heartbeat will come within this many timeouts."""
        if timeouts > 1 or time.monotonic() > self._last + _HEARTBEAT_SECONDS:
            self._connection.send(("alive", timeouts))
            self._last = time.monotonic()


def main(descriptor: int, lifeline: int) -> None:
    """The program of a child."""
    import avfeed._media.audio.files
    import avfeed._media.video.files  # noqa: F401 - loading FFmpeg is not to count against the first item

    end_with_parent(lifeline)
    connection = Connection(descriptor)
    warnings.simplefilter("ignore")
    warnings.simplefilter("default", AvfeedWarning)
    warnings.showwarning = lambda message, *_, **__: connection.send(("warning", str(message)))
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            function, items, first = connection.recv()
            (pulse := Pulse(connection))()
            try:
                for position in range(first, len(items)):
                    connection.send(("result", function(items[position], pulse)))
            except Exception as error:  # noqa: BLE001 - the parent raises it
                connection.send(("error", error))
    os._exit(0)
