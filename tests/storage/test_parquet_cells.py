"""The cells of a Parquet file, as members of an archive."""

import random
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from avfeed import AvfeedWarning, MediaError, StorageError
from avfeed._storage import archive, exists, is_folder, local_range, open_blob, read_bytes, spill
from avfeed._storage.local import LocalBlob
from avfeed._storage.parquet_file import ParquetFile
from tests.storage.archives import contents, tar_bytes

RNG = np.random.default_rng(0)
CELLS = [b"fLaC" + RNG.bytes(size) for size in (10, 70_000, 3000, 200_000, 65_532, 500)]
CELLS += [None, CELLS[1], b"", b"fLaC" + bytes(9000), b"fLaC" + bytes(9001), CELLS[2]]
MEMBERS = {f"audio/{number}.flac": cell for number, cell in enumerate(CELLS) if cell}
IN_PLACE = {
    "plain": {"use_dictionary": False},
    "dictionary": {},
    "dictionary that fills": {"dictionary_pagesize_limit": 1000, "write_batch_size": 1},
    "a page for each cell": {"use_dictionary": False, "data_page_size": 1, "write_batch_size": 1},
    "version 2": {"use_dictionary": False, "data_page_version": "2.0", "write_page_index": True},
    "lengths first": {"use_dictionary": False, "column_encoding": {"audio.bytes": "DELTA_LENGTH_BYTE_ARRAY"}},
}
SPILLED = {
    "snappy": {"compression": "snappy"},
    "zstd": {"compression": "zstd", "use_dictionary": False},
    "shared prefixes": {"use_dictionary": False, "column_encoding": {"audio.bytes": "DELTA_BYTE_ARRAY"}},
}


def write(path, cells=CELLS, **options):
    table = pa.table({"id": range(len(cells)), "audio": [{"bytes": cell, "path": "a"} for cell in cells]})
    pq.write_table(table, path, **{"compression": "none", "row_group_size": 8} | options)
    return str(path)


def entries(cache):
    return [path for path in cache.glob("parquet-1/*/*") if not path.suffix]


@pytest.fixture
def compressed(tmp_path, empty_cache):
    return write(tmp_path / "a.parquet", compression="snappy")


@pytest.mark.parametrize("form", IN_PLACE | SPILLED)
def test_cells_are_read_in_place_if_they_can_be_and_else_from_the_cache(tmp_path, empty_cache, form):
    path = write(tmp_path / "a.parquet", **(IN_PLACE | SPILLED)[form])
    assert contents(f"{path}/") == MEMBERS
    assert len(entries(empty_cache)) == (2 if form in SPILLED else 0)
    assert [file.name for file in tmp_path.iterdir()] == ["a.parquet"]
    for name, cell in MEMBERS.items():
        place = local_range(f"{path}/{name}")  # Native code would not validate what it reads from the cache.
        assert place is None if form in SPILLED else read_bytes(":".join(map(str, place))) == cell
    assert read_bytes(f"{path}/audio/3.flac:131000:5000") == CELLS[3][131000:136000]
    assert not is_folder(path) and not exists(f"{path}/audio/6") and not exists(f"{path}/audio/0.txt")


def test_a_read_decompresses_nothing_once_the_table_is_made(compressed):
    contents(f"{compressed}/")
    archive._tables.clear()
    with mock.patch.object(ParquetFile, "cells", side_effect=AssertionError):
        assert contents(f"{compressed}/") == MEMBERS


@pytest.mark.parametrize("harm", ["deleted", "cut", "zeroed", "flipped"])
def test_a_lost_or_damaged_entry_is_made_again(compressed, empty_cache, harm):
    contents(f"{compressed}/")
    originals = {entry: entry.read_bytes() for entry in entries(empty_cache)}
    for entry, data in originals.items():
        flipped = bytearray(data)
        flipped[len(data) // 2] ^= 1
        entry.write_bytes({"cut": data[:100], "zeroed": bytes(len(data))}.get(harm, flipped))
    if harm == "deleted":
        shutil.rmtree(empty_cache)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read_bytes, [f"{compressed}/{name}" for name in MEMBERS])) == list(MEMBERS.values())
    assert {entry: entry.read_bytes() for entry in originals} == originals


def test_damage_further_into_an_open_cell_is_noticed(compressed, empty_cache):
    with open_blob(f"{compressed}/audio/3.flac") as blob:
        assert blob.read(0, 4) == b"fLaC"
        with open(blob._entry, "r+b") as entry:
            entry.seek(entry.read().index(CELLS[3][150_000:150_100]))
            entry.write(b"wrong")
        assert blob.read(140_000, 20_000) == CELLS[3][140_000:160_000]


@pytest.mark.parametrize("harm", [lambda size: b"", bytes], ids=["emptied", "zeroed"])
def test_an_entry_that_changes_between_two_reads_of_an_open_cell_is_not_believed(compressed, empty_cache, harm):
    with open_blob(f"{compressed}/audio/3.flac") as blob:
        for start in 0, 10, 140_000, 0:
            assert blob.read(start, 1000) == CELLS[3][start : start + 1000]
            for entry in entries(empty_cache):
                entry.write_bytes(harm(entry.stat().st_size))


@pytest.mark.parametrize("fault", ["full", "unwritable"])
def test_cells_are_read_without_a_cache(compressed, empty_cache, monkeypatch, fault):
    if fault == "full":
        monkeypatch.setattr(spill.shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    else:
        monkeypatch.setenv("AVFEED_CACHE", f"{compressed}/cache")
    with pytest.warns(AvfeedWarning, match="has no room" if fault == "full" else "cannot write"):
        assert contents(f"{compressed}/") == MEMBERS
    assert not entries(empty_cache) and local_range(f"{compressed}/audio/1.flac") is None


def test_a_cache_that_is_too_small_for_its_job_need_not_take_a_row_group(compressed, empty_cache, monkeypatch):
    contents(f"{compressed}/")
    shutil.rmtree(empty_cache / "parquet-1")
    monkeypatch.setattr(spill.cache_limit, "admits", lambda _: False)
    assert contents(f"{compressed}/") == MEMBERS and not entries(empty_cache)


def test_a_changed_file_gives_its_new_cells(compressed):
    contents(f"{compressed}/")
    write(compressed, CELLS[1:3], compression="snappy")
    assert contents(f"{compressed}/") == {"audio/0.flac": CELLS[1], "audio/1.flac": CELLS[2]}


def test_a_parquet_file_may_lie_in_a_tar(compressed, tmp_path):
    (tmp_path / "a.tar").write_bytes(tar_bytes({"data/a.parquet": read_bytes(compressed)}))
    assert contents(f"{tmp_path}/a.tar/data/a.parquet/") == MEMBERS


@pytest.mark.parametrize("compression", ["none", "snappy"])
def test_a_large_row_group_is_never_held_whole(tmp_path, compression):
    cells = [b"fLaC" + RNG.bytes(1 << 18) for _ in range(160)]
    options = {"row_group_size": 160, "use_dictionary": False, "write_batch_size": 1, "compression": compression}
    path = write(tmp_path / "a.parquet", cells, **options)
    tracemalloc.start()
    last = read_bytes(f"{path}/audio/159.flac")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert last == cells[-1] and peak < 16 << 20


def test_an_outage_is_not_taken_for_damage(compressed):
    read = LocalBlob._read_into

    def failing(blob, offset, view):
        if offset < 1000:
            raise StorageError("an outage")
        read(blob, offset, view)

    with mock.patch.object(LocalBlob, "_read_into", failing), pytest.raises(StorageError, match="an outage"):
        read_bytes(f"{compressed}/audio/0.flac")
    assert read_bytes(f"{compressed}/audio/0.flac") == CELLS[0]


@pytest.mark.parametrize("compression", ["none", "snappy"])
def test_a_damaged_file_with_checksums_gives_true_bytes_or_a_media_error(tmp_path, compression):
    cells, rng, refused = [cell[:40] for cell in CELLS[:6]], random.Random(0), 0
    original = read_bytes(write(tmp_path / "a.parquet", cells, compression=compression, write_page_checksum=True))
    for number in range(150):
        data = bytearray(original)
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        (path := tmp_path / f"{number}.parquet").write_bytes(data)
        try:
            assert set(contents(f"{path}/").values()) <= set(cells)
        except MediaError:
            refused += 1
    assert refused > 20
