import errno
import fcntl
import multiprocessing
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from avfeed._base.errors import AvfeedWarning
from avfeed._storage import segment_index, segments
from avfeed._storage.cache_files import digest_of
from avfeed._storage.segment_index import Place
from avfeed._storage.segments import Record
from tests.support.cache import files_in

pytestmark = [pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"), pytest.mark.usefixtures("empty_cache")]
FORK = multiprocessing.get_context("fork")


def record(number):
    return Record("moments", str(number))


def payload(number):
    return random.Random(number).randbytes(number % 500)


def store(*numbers):
    for number in numbers:
        record(number).store(payload(number))


def found(numbers):
    """How many are stored. Each of those must be right."""
    loaded = {number: record(number).load() for number in numbers}
    assert all(data is None or data == payload(number) for number, data in loaded.items())
    return sum(data is not None for data in loaded.values())


@pytest.mark.slow
def test_thousands_of_records_take_three_files_and_a_few_reads_each(empty_cache, monkeypatch):
    store(*range(3000))
    assert len(files_in(empty_cache)) == 3
    reads, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *given: reads.append(given) or pread(*given))
    assert (found(range(3000)), found(range(3000, 3100))) == (3000, 0)
    assert len(reads) < 4 * 3100


def test_the_last_payload_of_a_key_counts():
    for data in b"old", b"", b"newer":
        record(0).store(data)
        assert record(0).load() == data


@pytest.mark.slow
def test_short_lived_processes_share_their_segments(empty_cache):
    for number in range(12):
        (process := FORK.Process(target=store, args=(number,))).start()
        process.join()
    assert (found(range(12)), len(files_in(empty_cache))) == (12, 3)


def test_threads_lose_no_record(empty_cache):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(store, range(700)))
    assert found(range(700)) == 700
    assert len(files_in(empty_cache)) <= 6


def test_a_writer_passes_over_a_segment_that_a_suspended_one_holds(empty_cache):
    store(1)
    (segment,) = empty_cache.rglob("*.segment")
    before = segment.read_bytes()
    with open(segment, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        store(2)
    assert (found([1, 2]), segment.read_bytes()) == (2, before)


def test_an_append_that_lands_on_another_machines_is_only_a_miss(empty_cache):
    store(100)
    (segment,) = empty_cache.rglob("*.segment")
    size = segment.stat().st_size
    store(200)
    os.truncate(segment, size)  # as an NFS client with a stale size sees it
    store(700)
    assert [found([number]) for number in (100, 200, 700)] == [1, 0, 1]
    assert record(200).find() is None


@pytest.mark.parametrize("pattern", ["*.segment", "*.index", "*.json"])
@pytest.mark.parametrize("harm", ["deleted", "emptied", "cut", "scrambled", "flipped"])
def test_damage_is_a_miss_that_storing_again_mends(empty_cache, pattern, harm):
    store(*range(40))
    (path,) = empty_cache.rglob(pattern)
    data = path.read_bytes()
    harmed = {
        "cut": data[: len(data) // 2],
        "scrambled": random.Random(0).randbytes(len(data)),
        "flipped": bytes(byte ^ (position % 7 == 0) for position, byte in enumerate(data)),
    }
    path.unlink() if harm == "deleted" else path.write_bytes(harmed.get(harm, b""))
    assert (found(range(40)) == 40) == (pattern == "*.json")
    store(*range(40))
    assert found(range(40)) == 40


def test_a_folder_that_is_deleted_under_writers_costs_no_error(empty_cache):
    with ThreadPoolExecutor(2) as pool:
        stores = [pool.submit(store, number) for number in range(300)]
        for each in stores[::20]:
            each.result()
            shutil.rmtree(empty_cache, ignore_errors=True)
    assert [each.result() for each in stores] == [None] * 300
    found(range(300))
    store(1)
    assert found([1]) == 1


@pytest.mark.parametrize("call", ["pread", "write", "pwrite"])
def test_a_stale_handle_is_a_silent_miss(monkeypatch, recwarn, call):
    def stale(*_):
        raise OSError(errno.ESTALE, "Stale file handle")

    store(0)
    with monkeypatch.context() as patch:
        patch.setattr(os, call, stale)
        store(1)
        assert found([1]) == 0
    assert (found([0]), len(recwarn)) == (1, 0)


def test_a_full_disk_costs_one_warning_and_spoils_no_other_record(monkeypatch):
    store(1)
    write = os.write
    with monkeypatch.context() as patch, pytest.warns(AvfeedWarning, match="No space") as caught:
        patch.setattr(segments.os, "write", lambda fd, data: write(fd, data[:10]))
        store(2, 3)
    store(4)
    assert ([found([number]) for number in (1, 2, 3, 4)], len(caught)) == ([1, 0, 0, 1], 1)


def test_nothing_is_appended_where_the_index_cannot_be_written(empty_cache):
    (empty_cache / "moments/segments.index").mkdir(parents=True)
    with pytest.warns(AvfeedWarning, match="cannot write"):
        store(1)
    assert (found([1]), files_in(empty_cache)) == (0, [])


def test_the_index_reuses_the_slots_of_evicted_segments(tmp_path):
    path = str(tmp_path / "index")
    for number in range(4000):
        segment = number // 100 + 1
        segment_index.insert(path, digest_of(str(number)), Place(segment, number, 1), {segment - 1, segment}.copy)
    assert os.path.getsize(path) <= 8192
    assert all(segment_index.look_up(path, digest_of(str(number))).offset == number for number in range(3800, 4000))
