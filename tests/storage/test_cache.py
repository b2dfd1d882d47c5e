import errno
import multiprocessing
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from avfeed._base import lru
from avfeed._base.errors import AvfeedWarning
from avfeed._base.lru import LRU
from avfeed._storage import cache, cache_folder, cache_lock, cached_array, cached_bytes, cached_table
from tests.support.clocks import log_process, logged_processes, record_waiting_threads, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
FORK = multiprocessing.get_context("fork")
KINDS = {
    "bytes": (cached_bytes, b"some bytes" * 20),
    "small array": (cached_array, np.arange(60, dtype=np.float32).reshape(3, 20).T),
    "mapped array": (cached_array, np.arange(150_000)),
    "records": (cached_array, np.ones(30, [("a", "i8"), ("b", "?")])),
    "small table": (cached_table, pa.table({"a": np.arange(20)})),
    "table": (cached_table, pa.table({"a": np.arange(20_000), "b": ["x"] * 20_000})),
}
DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "flipped": lambda data: data[:150] + bytes([data[150] ^ 1]) + data[151:],
    "zeroed": lambda data: bytes(len(data)),
}


def same(a, b):
    return a.dtype == b.dtype and np.array_equal(a, b) if isinstance(b, np.ndarray) else a == b


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.suffix not in (".index", ".json")]


def never():
    raise AssertionError("computed again")


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_entry_is_computed_again_and_mended(empty_cache, monkeypatch, kind, damage):
    monkeypatch.setattr(cache, "_TWO_THREADS_FROM", 1 << 20)  # which the mapped array passes, and the table does not
    cached, value = KINDS[kind]
    assert same(cached("k", "key", lambda: value), value)
    (entry,) = entries(empty_cache)
    entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert same(cached("k", "key", lambda: value), value)
    assert same(cached("k", "key", never), value)


@pytest.mark.parametrize("has_links", [True, False])
def test_the_first_writer_wins_so_no_file_vanishes_under_another_machine(empty_cache, monkeypatch, has_links):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    def compute_while_another_does():
        cached_array("k", "key", lambda: np.zeros(150_000))
        inodes.append(os.stat(cache.entry_path("k", "key")).st_ino)
        return np.ones(150_000)

    inodes = []
    if not has_links:
        monkeypatch.setattr(os, "link", link)
    assert not cached_array("k", "key", compute_while_another_does).any()
    assert [entry.stat().st_ino for entry in entries(empty_cache)] == inodes


def test_a_folder_that_is_deleted_during_a_write_costs_no_warning(empty_cache, recwarn):
    assert not cache.store_entry(cache.entry_path("k", "key"), lambda file: shutil.rmtree(empty_cache))
    assert len(recwarn) == 0


def test_an_entry_under_another_key_is_not_believed(empty_cache):
    for key in "ab":
        cache.store_entry(cache.entry_path("k", key), lambda file: file.write(b"a"))
    os.replace(cache.entry_path("k", "a"), cache.entry_path("k", "b"))
    assert cached_bytes("k", "b", lambda: b"b") == b"b"


@pytest.mark.parametrize("kind", KINDS)
def test_an_unwritable_cache_costs_one_warning(tmp_path, monkeypatch, kind):
    cached, value = KINDS[kind]
    (tmp_path / "file").touch()
    monkeypatch.setenv("AVFEED_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.warns(AvfeedWarning, match="AVFEED_CACHE") as caught:
        assert all(same(cached("k", key, lambda: value), value) for key in "ab")
    assert len(caught) == 1


def test_a_full_disk_leaves_no_partial_entry(empty_cache):
    def write(file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.warns(AvfeedWarning, match="No space"):
        assert not cache.store_entry(cache.entry_path("k", "key"), write)
    assert entries(empty_cache) == []


def test_a_large_array_outlasts_the_truncation_of_its_entry(empty_cache):
    array = cached_array("k", "large", lambda: np.arange(140_000))
    for entry in entries(empty_cache):
        os.truncate(entry, 0)
    assert (array == np.arange(140_000)).all() and not array.flags.writeable


def test_of_ranks_that_start_together_one_computes(empty_cache, tmp_path, monkeypatch):
    computing, waiting = tmp_path / "computing", tmp_path / "waiting"

    def compute():
        log_process(computing)
        wait_until(lambda: len({*logged_processes(computing), *logged_processes(waiting)}) == 3)
        return pa.table({"a": [1]})

    def pause(seconds):
        log_process(waiting)
        time.sleep(seconds)

    monkeypatch.setattr(cache_lock, "time", SimpleNamespace(monotonic=lambda: 0.0, sleep=pause))
    ranks = [FORK.Process(target=cached_table, args=("k", "key", compute)) for _ in range(3)]
    [rank.start() for rank in ranks]
    [rank.join() for rank in ranks]
    assert [rank.exitcode for rank in ranks] == [0, 0, 0]
    assert len(logged_processes(computing)) == 1


def test_a_rank_that_dies_while_computing_blocks_nobody(empty_cache):
    rank = FORK.Process(target=cached_table, args=("k", "key", lambda: os._exit(9)))
    rank.start()
    rank.join()
    assert (rank.exitcode, len(cached_table("k", "key", lambda: pa.table({"a": [1]})))) == (9, 1)


def test_the_cache_is_in_the_users_cache_folder_by_default(monkeypatch, tmp_path):
    monkeypatch.delenv("AVFEED_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder() == tmp_path / "avfeed"


def test_recent_drops_what_was_used_longest_ago():
    recent = LRU(5, weigh=len)
    for key in ("aa", "bb", "aa", "cc"):
        recent.get(key, key.upper)
    assert [recent.peek(key) for key in ("aa", "bb", "cc")] == ["AA", None, "CC"]


def test_recent_computes_once_for_many_threads_and_forgets_errors(monkeypatch):
    recent, calls, waiting = LRU(2), [], record_waiting_threads(monkeypatch, lru)

    def compute():
        calls.append(None)
        wait_until(lambda: len(calls) + len(waiting) >= 4)
        return 7

    with pytest.raises(AssertionError):
        recent.get("key", never)
    with ThreadPoolExecutor(4) as pool:
        values = set(pool.map(lambda _: recent.get("key", compute), range(4)))
    assert (values, len(calls)) == ({7}, 1)


def test_recent_in_a_forked_child_does_not_wait_for_the_parents_threads():
    recent, started, finish = LRU(2), threading.Event(), threading.Event()
    thread = threading.Thread(target=recent.get, args=("key", lambda: started.set() or finish.wait()))
    thread.start()
    started.wait()
    child = FORK.Process(target=recent.get, args=("key", int), daemon=True)
    child.start()
    child.join(120)
    finish.set()
    assert child.exitcode == 0
