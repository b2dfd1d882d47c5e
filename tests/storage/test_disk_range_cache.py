import multiprocessing
import random

import pytest

from avfeed._storage import cache_limit, disk_range_cache

pytestmark = pytest.mark.filterwarnings("ignore:.*raise AVFEED_REMOTE_CACHE_SIZE")
LIMIT = 1_000_000


def piece(number):
    return bytes([number % 256]) * 12_000


def epoch(numbers, name="shard"):
    """Read these items in a shuffled order, and return the share that the cache had."""
    hits = 0
    for number in random.Random(len(numbers)).sample(numbers, len(numbers)):
        found = disk_range_cache.load(name, number << 20)
        if found is None:
            disk_range_cache.store(name, number << 20, piece(number))
        else:
            assert found == (number << 20, piece(number))
            hits += 1
    return hits / len(numbers)


def on_disk(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.fixture(autouse=True)
def seeded(monkeypatch, empty_cache):
    monkeypatch.setattr(cache_limit, "_random", random.Random(0))
    monkeypatch.setenv("AVFEED_REMOTE_CACHE_SIZE", str(LIMIT))


def test_a_corpus_twice_the_cache_does_not_thrash_it():
    rates = [epoch(range(2 * LIMIT // 16384)) for _ in range(3)]
    assert rates[0] == 0 and min(rates[1:]) > 0.4  # Half is the best possible; dropping the oldest would give none.


def test_a_full_cache_turns_over_to_a_new_corpus():
    epoch(range(100), "old")
    assert [epoch(range(20), "new") for _ in range(25)][-1] > 0.7


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_ranks_together_keep_to_the_limit(empty_cache):
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=epoch, args=(range(50 * rank, 150 + 50 * rank),)) for rank in range(3)]
    [rank.start() for rank in ranks]
    [rank.join() for rank in ranks]
    assert [rank.exitcode for rank in ranks] == [0, 0, 0]
    assert LIMIT / 2 < on_disk(empty_cache) <= LIMIT


def test_a_damaged_count_or_a_lower_limit_still_keeps_the_limit(empty_cache, monkeypatch):
    epoch(range(100))
    next(empty_cache.rglob("*.json")).write_text("0 junk")
    epoch(range(100, 200))
    assert on_disk(empty_cache) <= LIMIT
    monkeypatch.setenv("AVFEED_REMOTE_CACHE_SIZE", str(LIMIT // 10))
    disk_range_cache.store("other", 0, b"x")
    assert on_disk(empty_cache) <= LIMIT // 10


def test_any_byte_of_a_stored_range_is_found_and_no_other():
    data = random.Random(0).randbytes(1_100_000)
    ranges = [range(start, start + 90) for start in range(30_000, 40_000, 100)] + [range(1_000_000, 1_090_000)]
    for each in ranges:
        disk_range_cache.store("shard", each.start, data[each.start : each.stop])
    for each in ranges:
        for position in each[0], each[-1]:
            start, found = disk_range_cache.load("shard", position)
            assert start <= position < start + len(found) and found == data[start : start + len(found)]
        assert disk_range_cache.load("shard", each.stop) is None


def test_the_limit_is_a_size_with_a_unit(monkeypatch):
    for text, size in {"": 0, "0": 0, "50GB": 50 * 10**9, "1.5 GiB": 3 << 29, "200m": 200 * 10**6}.items():
        monkeypatch.setenv("AVFEED_REMOTE_CACHE_SIZE", text)
        assert disk_range_cache.disk_limit() == size
    monkeypatch.setenv("AVFEED_REMOTE_CACHE_SIZE", "lots")
    with pytest.raises(ValueError, match="such as 50GB, got 'lots'"):
        disk_range_cache.disk_limit()
