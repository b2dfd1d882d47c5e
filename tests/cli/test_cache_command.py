import json
import os

from avfeed._storage import cache, cached_bytes
from tests.support.cache import files_in


def fill(folder):
    """Files of this version, of an earlier one, and of the user's."""
    cached_bytes("moments", "key", lambda: b"a")
    cache.store_entry(cache.entry_path("catalog", "key"), lambda file: file.write(bytes(100_000)))
    for name in f"lipsync-mel/ab/{'ab' * 16}", f"catalog/ab/{'ab' * 16}.lock", "catalog/mine.csv", "notes.txt":
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("" if name.endswith("lock") else "text")


def test_the_cache_is_shown_by_kind_with_its_folder_and_limit(avfeed_command, empty_cache, monkeypatch):
    monkeypatch.setenv("AVFEED_CACHE_SIZE", "2GB")
    fill(empty_cache)
    lines = avfeed_command("cache").stdout.splitlines()
    assert lines[0] == f"folder: {empty_cache}" and "of 2.00 GB" in lines[1]
    assert lines[2].split() == ["catalogs", "102", "kB", "in", "2", "files"]
    report = json.loads(avfeed_command("cache", "--json").stdout)
    assert (report["limit_bytes"], report["total"]["files"]) == (2 * 10**9, 5)
    assert report["kinds"]["mels"] == {"files": 1, "bytes": 4096}


def test_clearing_removes_only_what_avfeed_wrote(avfeed_command, empty_cache):
    fill(empty_cache)
    result = avfeed_command("cache", "--clear")
    assert result.exit_code == 0 and "in 5 files\nused: 0 B" in result.stdout
    assert sorted(path.name for path in empty_cache.rglob("*")) == ["catalog", "mine.csv", "notes.txt"]


def test_a_missing_folder_is_empty_and_stays_missing(avfeed_command, empty_cache):
    empty_cache.rmdir()
    assert "used: 0 B" in avfeed_command("cache", "--clear").stdout and not empty_cache.exists()


def test_files_that_cannot_be_removed_are_an_error(avfeed_command, empty_cache, monkeypatch):
    def unlink(path):
        raise PermissionError(13, "Permission denied")

    fill(empty_cache)
    monkeypatch.setattr(os, "unlink", unlink)
    result = avfeed_command("cache", "--clear")
    assert result.exit_code == 1 and "cannot remove 5 files" in result.stderr


def test_mistakes_are_explained(avfeed_command, empty_cache, monkeypatch):
    fill(empty_cache)
    result = avfeed_command("cache", "clear")
    assert (result.exit_code, "--clear" in result.stderr, len(files_in(empty_cache))) == (2, True, 8)
    monkeypatch.setenv("AVFEED_CACHE", str(empty_cache / "notes.txt"))
    result = avfeed_command("cache")
    assert result.exit_code == 1 and "notes.txt: Not a directory" in result.stderr
    monkeypatch.setenv("AVFEED_CACHE_SIZE", "lots")
    result = avfeed_command("cache")
    assert result.exit_code == 2 and "AVFEED_CACHE_SIZE must be a size such as 50GB, got 'lots'" in result.stderr
