"""Mock clocks, so that no test depends on how fast the machine is.

A test says which event makes time pass. It may wait for an event as long as it likes: pytest's timeout ends a hang.
"""

import ctypes
import os
import threading
import time
from types import SimpleNamespace
from unittest import mock

from avfeed._loader.patience import Patience
from avfeed._scan import children

POLL_SECONDS = 0.005


def wait_until(condition):
    while not condition():
        time.sleep(POLL_SECONDS)


class Clock:
    """A replacement for the `time` module. It advances by `sleep`, and by a microsecond each time it is read."""

    now = 0.0

    def sleep(self, seconds):
        self.now += seconds

    def perf_counter(self):
        self.now += 1e-6
        return self.now


def mock_stats_clock(monkeypatch):
    """Make `loader.stats` measure with a `Clock`, and return it."""
    clock = Clock()
    for module in "_loader.loader", "_loader.builder", "_base.timing":
        monkeypatch.setattr(f"avfeed.{module}.perf_counter", clock.perf_counter)
    return clock


def run_timeout_only_while(monkeypatch, condition):
    """Stop the clock of `Loader(timeout=)` while `condition()` is false. While it is true, the timeout soon expires."""
    real_waits = Patience.waits

    def waits(patience, timeout):
        for _ in real_waits(patience, timeout):
            while not condition():
                yield POLL_SECONDS
            yield POLL_SECONDS

    monkeypatch.setattr(Patience, "waits", waits)


def hang(log):
    """Add this process's id to the file `log`, then hang with the GIL held."""
    log_process(log)
    ctypes.PyDLL(None).sleep(600)


def log_process(log):
    with open(log, "a") as file:
        print(os.getpid(), file=file)


def logged_processes(log):
    return [int(pid) for pid in log.read_text().split()] if log.exists() else []


def time_out_only_hung_workers(monkeypatch, log):
    """Let `Loader(timeout=)` expire only while a process that is in `log` is alive."""

    def is_alive(pid):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return False
        return True

    run_timeout_only_while(monkeypatch, lambda: any(map(is_alive, logged_processes(log))))


def time_out_only_hung_children(monkeypatch, log):
    """Let `check(timeout=)` expire only for a child that is in `log`, and then at once.

    Returns a list that collects the timeout of each wait for a child.
    """
    real_run, timeouts = children._Child.run, []

    def run(child, *arguments):
        real_poll = child.connection.poll

        def poll(timeout):
            timeouts.append(timeout)
            while timeout is None or child.process.pid not in logged_processes(log):
                if real_poll(POLL_SECONDS):
                    return True
            return real_poll(0)

        with mock.patch.object(child.connection, "poll", poll):
            return real_run(child, *arguments)

    monkeypatch.setattr(children._Child, "run", run)
    return timeouts


def record_waiting_threads(monkeypatch, module):
    """Return a list that gains an entry whenever a thread starts to wait on a `threading.Event` made by `module`."""
    waiting = []

    class Event(threading.Event):
        def wait(self, timeout=None):
            waiting.append(threading.get_ident())
            return super().wait(timeout)

    monkeypatch.setattr(module, "threading", SimpleNamespace(**vars(threading) | {"Event": Event}))
    return waiting
