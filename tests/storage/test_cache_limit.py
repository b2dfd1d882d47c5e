import json
import os
import random
import time
from types import SimpleNamespace

import numpy as np
import pytest

from avfeed._base.errors import AvfeedWarning
from avfeed._report.cache_usage import cache_usage
from avfeed._storage import cache, cache_files, cache_limit, cached_array, cached_bytes, cached_rows
from avfeed._storage.cached_rows import CachedRows
from avfeed._storage.segments import Record
from tests.support.cache import bytes_in, files_in

LIMIT = 1_000_000
DAY = 24 * 3600
ORDER = random.Random()


@pytest.fixture(autouse=True)
def limited(monkeypatch, empty_cache):
    monkeypatch.setenv("AVFEED_CACHE_SIZE", "1MB")
    monkeypatch.setattr(cache_limit, "_random", random.Random(0))
    monkeypatch.setattr(cache_files, "_random", random.Random(0))
    ORDER.seed(0)


def flood(count, name="mel"):
    for number in range(count):
        Record("lipsync-mel", f"{name}{number}").store(bytes(10_000))


def put(path, size=100, days_old=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))
    os.utime(path, (time.time() - days_old * DAY,) * 2)
    return path


def old_entry(folder, kind, number, suffix="", **options):
    name = cache_files.digest_of(str(number)).hex()
    return put(folder / kind / name[:2] / (name + suffix), **options)


def epoch(count, folder=None):
    """Read this many mels in a shuffled order, and return how many were computed."""
    computed = []
    for number in ORDER.sample(range(count), count):
        cached_rows._known.clear()
        rows = np.full((40, 80), number, np.float32)
        mel = CachedRows("lipsync-mel", str(number), 80, lambda: computed.append(1) or rows, folder=folder)  # noqa: B023
        np.testing.assert_array_equal(mel.read(3, 9), rows[3:12])
    return len(computed)


def test_the_limit_holds_after_every_write_of_any_kind(empty_cache):
    rng = random.Random(0)
    for number in range(150):
        if number % 5:
            Record(rng.choice(["lipsync-mel", "video-index"]), str(number)).store(bytes(rng.randrange(30_000)))
        else:
            cache.store_entry(cache.entry_path("catalog", str(number)), lambda file: file.write(bytes(90_000)))
        assert bytes_in(empty_cache) <= LIMIT
    assert bytes_in(empty_cache) > 0.7 * LIMIT


def test_the_oldest_go_first_but_a_flood_of_mels_spares_a_small_kind(empty_cache):
    probes, unused = old_entry(empty_cache, "probes", 0, days_old=9), old_entry(empty_cache, "probes", 1, days_old=40)
    flood(300)
    assert probes.exists() and not unused.exists()
    assert Record("lipsync-mel", "mel0").load() is None
    assert all(Record("lipsync-mel", f"mel{number}").load() for number in range(260, 300))


def test_files_of_earlier_versions_are_evicted_and_other_files_are_not(empty_cache):
    name = "ab" * 16
    ours = [old_entry(empty_cache, kind, 0, size=400_000, days_old=2) for kind in ("lipsync-mel", "sound-index-2")]
    ours.append(put(empty_cache / f"remote-1/ab/{name}/0-400000-{name}", 400_000, days_old=2))
    names = "notes.txt", "tokens/a.npy", "tokens/ab/abc", f"tokens/cd/{name}", f"mine/ab/{name}", "mine/segments.index"
    others = [put(empty_cache / name, 400_000, days_old=99) for name in names]
    (empty_cache / "catalog").mkdir()
    (empty_cache / "catalog/ab").symlink_to(empty_cache / "mine/ab")
    flood(100)
    assert not any(path.exists() for path in ours) and not (empty_cache / "remote-1").exists()
    assert all(path.exists() for path in others)


def test_a_survey_of_very_many_old_files_looks_at_a_part_and_later_ones_finish(empty_cache, monkeypatch):
    for number in range(1000):
        old_entry(empty_cache, "lipsync-mel", number, size=4096, days_old=2)
    monkeypatch.setattr(cache_limit, "_SAMPLE", 100)
    flood(1)
    assert 880 < len(files_in(empty_cache)) < 980
    flood(50, "more")
    assert bytes_in(empty_cache) <= 1.2 * LIMIT  # the error of a sample of 100


@pytest.mark.parametrize("skew", [-400 * DAY, 400 * DAY])
def test_only_abandoned_partial_files_go_whatever_this_machines_clock_says(empty_cache, monkeypatch, skew):
    growing, left = (old_entry(empty_cache, "catalog", 0, f".{c * 32}.partial", days_old=int(c)) for c in "02")
    monkeypatch.setattr(cache_limit, "time", SimpleNamespace(time=lambda: time.time() + skew))
    flood(150)
    assert growing.exists() and not left.exists()


def test_a_partial_file_of_a_killed_process_goes_before_any_entry(empty_cache):
    left = old_entry(empty_cache, "catalog", 0, f".{'0' * 32}.partial", size=900_000, days_old=1 / 48)
    flood(50)
    assert not left.exists() and Record("lipsync-mel", "mel0").load()


def test_by_default_parquet_cells_have_half_of_the_disk_to_themselves(empty_cache, monkeypatch):
    def store_cells(numbers):
        for number in numbers:
            cache.store_entry(cache.entry_path("parquet-1", str(number)), lambda file: file.write(bytes(200_000)))

    monkeypatch.delenv("AVFEED_CACHE_SIZE")
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_blocks=10_000, f_frsize=1000))
    store_cells(range(20))
    flood(200)
    assert len(files_in(empty_cache / "parquet-1")) == 20 and bytes_in(empty_cache / "lipsync-mel") <= LIMIT
    store_cells(range(20, 40))
    assert 4 * LIMIT < bytes_in(empty_cache / "parquet-1") <= 5 * LIMIT and Record("lipsync-mel", "mel199").load()
    assert "of 6.00 MB" in str(cache_usage())


def test_a_ledger_that_has_missed_writes_is_corrected(empty_cache):
    flood(90)
    ledger = empty_cache / cache_files.USAGE
    ledger.write_text(json.dumps(json.loads(ledger.read_text()) | {"used": {}}))
    flood(40, "more")
    assert bytes_in(empty_cache) <= LIMIT


def test_a_job_that_fits_is_cached_whole_in_a_full_cache_with_no_warning(empty_cache, recwarn):
    for number in range(20):
        old_entry(empty_cache, "parquet-1", number, size=49_000, days_old=1)
    assert ([epoch(55) for _ in range(3)], len(recwarn)) == ([55, 0, 0], 0)


def test_a_job_that_does_not_fit_is_told_once_and_keeps_many_hits(empty_cache):
    with pytest.warns(AvfeedWarning, match="1.00 MB .* mels are evicted .* raise AVFEED_CACHE_SIZE") as caught:
        computed = [epoch(150) for _ in range(4)]
    assert len(caught) == 1 and max(computed[1:]) < 100 and bytes_in(empty_cache) <= LIMIT


def test_a_value_beyond_the_limit_is_not_stored_and_evicts_nothing(empty_cache):
    flood(10)
    with pytest.warns(AvfeedWarning, match="too small for one of its video indexes"):
        assert len(cached_array("video-index", "long", lambda: np.arange(LIMIT))) == LIMIT
    assert 100_000 < bytes_in(empty_cache) < 120_000


def test_a_limit_of_zero_turns_the_cache_off(empty_cache, monkeypatch, recwarn):
    monkeypatch.setenv("AVFEED_CACHE_SIZE", "0")
    assert (cached_bytes("packs", "key", lambda: b"a"), epoch(3), epoch(3)) == (b"a", 3, 3)
    assert (files_in(empty_cache), len(recwarn)) == ([], 0)


def test_a_folder_of_the_callers_has_no_limit(empty_cache, tmp_path):
    assert [epoch(100, str(tmp_path)) for _ in range(2)] == [100, 0]
    assert (len(files_in(tmp_path)), files_in(empty_cache)) == (2, [])


@pytest.mark.parametrize(("disk", "limit"), [(500 * 10**9, 50 * 10**9), (10**15, 100 * 10**9), (0, 100 * 10**9)])
def test_the_default_is_a_tenth_of_the_disk_and_ranges_add_to_it(monkeypatch, disk, limit):
    monkeypatch.delenv("AVFEED_CACHE_SIZE")
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_blocks=disk // 1000, f_frsize=1000))
    assert cache_limit.size_limit() == limit
    monkeypatch.setenv("AVFEED_REMOTE_CACHE_SIZE", "2TB")
    assert (cache_limit.size_limit(), cache_limit.limit_for("remote-2")) == (limit + 2 * 10**12, 2 * 10**12)
    monkeypatch.setenv("AVFEED_CACHE_SIZE", "1GB")
    assert (cache_limit.size_limit(), cache_limit.limit_for("remote-2")) == (10**9, 10**9)
