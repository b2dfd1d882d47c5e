import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

from avfeed._storage import cached_rows
from avfeed._storage.cached_rows import CachedRows

WIDTH = 80


class Source:
    """Rows under a key, and how often they were computed."""

    def __init__(self, count, folder, key="key"):
        self.rows = np.random.default_rng(list(key.encode())).random((count, WIDTH), np.float32)
        self.computed, self.folder, self.key = 0, str(folder), key

    @property
    def path(self):
        (path,) = Path(self.folder).rglob("*.segment")
        return path

    def compute(self):
        self.computed += 1
        return self.rows.copy()

    def open(self, *, forgotten=True):
        """By default as in a corpus too large for the process to remember the entry."""
        if forgotten:
            cached_rows._known.clear()
        return CachedRows("rows", self.key, WIDTH, self.compute, folder=self.folder)


@pytest.mark.parametrize("count", [0, 1, 31, 32, 33, 200])
def test_any_window_is_read_back_and_the_rows_are_computed_once(tmp_path, count):
    source = Source(count, tmp_path)
    for first, length in (0, count), (0, 0), (5, 52), (31, 2), (32, 32), (max(count - 3, 0), 52), (count + 40, 1):
        rows = source.open()
        assert len(rows) == count
        np.testing.assert_array_equal(rows.read(first, length), source.rows[first : first + length])
    assert source.computed == 1


@pytest.mark.parametrize("count", [150, 24_000])
def test_a_window_reads_no_more_of_a_long_entry_than_of_a_short_one(tmp_path, monkeypatch, count):
    source, sizes, pread = Source(count, tmp_path), [], os.pread
    source.open()
    monkeypatch.setattr(os, "pread", lambda fd, size, offset: sizes.append(size) or pread(fd, size, offset))
    np.testing.assert_array_equal(source.open().read(count - 90, 52), source.rows[-90:-38])
    assert 52 * 4 * WIDTH < sum(sizes) < 100 * 4 * WIDTH


def flipped(position):
    return lambda data: data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


HEADER, BLOCK = 32, 32 * 4 * WIDTH + 4
DAMAGE = {
    "length": flipped(24),
    "first row": flipped(HEADER + BLOCK),
    "checksum": flipped(HEADER + 3 * BLOCK - 1),
    "cut": lambda data: data[: 2 * BLOCK],
    "empty": lambda data: b"",
    "zeros": lambda data: bytes(len(data)),
    "block lost": lambda data: data[:HEADER] + data[HEADER + BLOCK :],
}


@pytest.mark.parametrize("forgotten", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_never_read_and_is_repaired(tmp_path, damage, forgotten):
    source = Source(200, tmp_path)
    source.open()
    with open(source.path, "rb") as file:
        intact = file.read()
    with open(source.path, "wb") as file:
        file.write(DAMAGE[damage](intact))
    for rows in source.open(forgotten=forgotten), source.open():
        assert len(rows) == 200
        np.testing.assert_array_equal(rows.read(32, 52), source.rows[32:84])
    assert source.computed == 2 and source.path.read_bytes().endswith(intact)


def test_an_entry_that_is_removed_or_is_anothers_is_computed_again(tmp_path):
    source, other = Source(100, tmp_path / "own"), Source(100, tmp_path / "other", "other")
    other.open()
    for change in os.remove, lambda path: shutil.copy(other.path, path):
        rows = source.open()
        change(source.path)
        np.testing.assert_array_equal(rows.read(10, 52), source.rows[10:62])
    assert source.computed == 3


def test_rows_that_another_process_has_stored_again_are_not_computed(tmp_path):
    source = Source(100, tmp_path)
    rows = source.open()
    source.path.write_bytes(b"damage")
    source.open()
    np.testing.assert_array_equal(rows.read(10, 52), source.rows[10:62])
    assert source.computed == 2


def test_rows_that_were_computed_while_memory_was_short_are_not_stored(tmp_path, monkeypatch):
    source = Source(100, tmp_path)
    monkeypatch.setattr(cached_rows, "has_room", lambda size: False)
    np.testing.assert_array_equal(source.open().read(60, 52), source.rows[60:])
    assert os.listdir(tmp_path) == []


def test_rows_that_cannot_be_stored_are_kept_in_memory(tmp_path):
    (tmp_path / "file").touch()
    source = Source(100, tmp_path / "file")
    with pytest.warns(match="cannot write to the cache folder"):
        source.open()
    np.testing.assert_array_equal(source.open(forgotten=False).read(60, 52), source.rows[60:])
    assert source.computed == 1


def test_threads_that_want_the_same_rows_compute_them_once(tmp_path):
    source = Source(5000, tmp_path)
    threads = [threading.Thread(target=source.open, kwargs={"forgotten": False}) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert source.computed == 1
