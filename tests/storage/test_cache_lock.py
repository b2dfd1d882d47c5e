import errno
import fcntl
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from avfeed._base.errors import AvfeedWarning
from avfeed._storage import cache_lock
from avfeed._storage.cache_lock import exclusively


@pytest.fixture
def held(tmp_path):
    """A lock file that a process of another machine holds."""
    with open(tmp_path / "a.lock", "wb", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(b"process 77 on node5\n0")
        yield file


def each_pause_takes_a_second(monkeypatch, meanwhile=lambda now: None):
    def sleep(_):
        clock.now += 1
        meanwhile(clock.now)

    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, sleep=sleep)
    monkeypatch.setattr(cache_lock, "time", clock)
    return clock


def test_a_waiter_names_the_holder_once_and_waits_as_long_as_it_works(held, monkeypatch):
    def work(now):
        held.write(b"1") if now < 60 else held.close()

    clock = each_pause_takes_a_second(monkeypatch, work)
    with pytest.warns(AvfeedWarning, match="waiting for process 77 on node5") as caught, exclusively(held.name):
        assert (clock.now, len(caught)) == (60, 1)


def test_a_suspended_holder_costs_one_wait(held, monkeypatch):
    clock = each_pause_takes_a_second(monkeypatch)
    with pytest.warns(AvfeedWarning) as caught, exclusively(held.name):
        assert "process 77 on node5" in str(caught[-1].message) and "suspended" in str(caught[-1].message)
    with exclusively(held.name):
        assert 15 < clock.now < 20


def test_a_holder_signs_its_lock_keeps_it_fresh_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_lock, "_HEARTBEAT_SECONDS", 0.001)
    path = tmp_path / "a.lock"
    with exclusively(str(path)):
        first = path.read_text()
        assert first.startswith(f"process {os.getpid()} on {socket.gethostname()}\n")
        while path.read_text() == first:
            os.sched_yield()
    assert not path.exists()


def test_threads_take_turns(tmp_path):
    def add(_):
        with exclusively(str(tmp_path / "a.lock")):
            count.write_text(str(int(count.read_text()) + 1))

    count = tmp_path / "count"
    count.write_text("0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(100)))
    assert count.read_text() == "100"


def test_a_file_system_without_locks_blocks_nobody(held, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    clock = each_pause_takes_a_second(monkeypatch)
    with exclusively(held.name):
        assert clock.now == 0
