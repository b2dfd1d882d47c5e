import errno
import fcntl
import os
import subprocess
import sys

import numpy as np
import psutil
import pytest

from avfeed._base import nameless_files
from avfeed._storage import memory_map
from avfeed._storage.memory_map import place_of

LARGE = np.random.default_rng(0).bytes((1 << 20) + 12345)
on_linux = pytest.mark.skipif(not nameless_files.HAS_MEMFD, reason="this system has no memfd; run these on Linux")


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_map, "_DIRECTORY", str(tmp_path / "directory"))
    return tmp_path / "directory"


def snapshot(path, size=None):
    with open(path, "rb") as file:
        return memory_map.map_file(file.fileno(), os.path.getsize(path) if size is None else size)


def descriptor_of(data):
    return place_of(data.ctypes.data, len(data)).descriptor


def no_room(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("data", [b"", LARGE[:5000], LARGE], ids=len)
@pytest.mark.parametrize("machine", ["usual", "no memfd", "no /dev/shm", "no room"])
def test_a_snapshot_outlasts_overwriting_and_truncation(save, monkeypatch, data, machine):
    path = save("table", data + b"trailer")
    if machine == "no memfd":
        monkeypatch.setattr(nameless_files, "HAS_MEMFD", False)
    elif machine == "no /dev/shm":
        monkeypatch.setattr(memory_map, "_DIRECTORY", path + "/absent")
    elif machine == "no room":
        monkeypatch.setattr(os, "write", no_room)
    old = snapshot(path, len(data))
    with open(path, "r+b") as file:
        file.write(data[::-1] + b"longer trailer")
    assert snapshot(path, len(data)).tobytes() == data[::-1]
    os.truncate(path, 0)
    assert old.tobytes() == data and not old.flags.writeable


@pytest.mark.parametrize("size", [100, len(LARGE) + 1])
def test_a_file_that_is_too_short_is_an_error(save, size):
    with pytest.raises(OSError, match="cut short"):
        snapshot(save("table", LARGE[: size - 1]), size)


def test_descriptors_are_bounded_and_go_with_the_last_view(save, monkeypatch):
    monkeypatch.setattr(memory_map, "_MAX_DESCRIPTORS", len(memory_map._shared) + 2)
    before = psutil.Process().num_fds()
    views = [snapshot(save(str(number), LARGE))[number:] for number in range(5)]
    assert psutil.Process().num_fds() <= before + 2
    assert [view.tobytes() for view in views] == [LARGE[number:] for number in range(5)]
    monkeypatch.setattr(memory_map, "_LARGE", len(LARGE))
    assert descriptor_of(snapshot(save("catalog", LARGE))) > 0
    views.clear()
    assert psutil.Process().num_fds() <= before


@on_linux
def test_nothing_can_write_to_a_snapshot(save):
    data = snapshot(save("table", LARGE))
    for change in lambda fd: os.pwrite(fd, b"x", 0), lambda fd: os.ftruncate(fd, 0):
        with pytest.raises(PermissionError):
            change(descriptor_of(data))


@on_linux
def test_a_slot_that_leads_to_another_file_is_passed_over(save, monkeypatch):
    monkeypatch.setattr(memory_map, "_SLOTS", 1)
    first, second = snapshot(save("a", LARGE)), snapshot(save("b", LARGE[::-1]))
    assert (first.tobytes(), second.tobytes()) == (LARGE, LARGE[::-1])


@on_linux
@pytest.mark.slow
def test_the_processes_of_a_machine_share_one_copy(save, directory):
    path = save("table", LARGE)
    data = snapshot(path)
    program = f"""
import os
from avfeed._storage import memory_map
memory_map._DIRECTORY = {str(directory)!r}
data = memory_map.map_file(os.open({path!r}, os.O_RDONLY), {len(LARGE)})
print(os.fstat(memory_map.place_of(data.ctypes.data, 1).descriptor).st_ino)
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) == os.fstat(descriptor_of(data)).st_ino


def test_a_process_that_is_stopped_while_it_copies_is_not_waited_for_long(save, monkeypatch):
    def taken(*_):
        raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))

    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(fcntl, "lockf", taken)
    monkeypatch.setattr(memory_map, "time", clock := Clock())
    assert snapshot(save("table", LARGE)).tobytes() == LARGE
    assert 2 <= clock.now < 3
