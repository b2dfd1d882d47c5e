import json
import shutil
import tempfile
from pathlib import Path

import pytest

import avfeed
from avfeed._cli import tour
from avfeed.recipes import Waveform


def test_preview_writes_the_functions_page_and_replaces_its_own(avfeed_command, speech_folder, tmp_path):
    arguments = "preview", speech_folder, "--recipe", "waveform", "-o", (path := tmp_path / "new/page.html")
    assert f"wrote {path}" in avfeed_command(*arguments).stdout
    result = avfeed_command(
        *arguments, *["--set", "max_samples=8000", "--seed", "3", "--batches", "3", "--max-rows", "1", "--json"]
    )
    page = avfeed.preview(speech_folder, Waveform(max_samples=8000), seed=3, batches=3, max_rows=1)
    assert (result.exit_code, path.read_text("utf-8")) == (0, page.html)
    report = {"path": str(path), "size": path.stat().st_size, "items": 23, "left_out": {}, "rows": page.rows}
    assert json.loads(result.stdout) == report | {"buckets": {}, "padding": page.padding}


@pytest.mark.parametrize("name", ["000.wav", "new.wav", "notes.html", "link.html", "folder.html"])
def test_preview_replaces_no_other_file(avfeed_command, speech_folder, tmp_path, name):
    shutil.copy(speech_folder / "000.wav", tmp_path)
    (tmp_path / "notes.html").write_text("<!doctype html>mine")
    (tmp_path / "link.html").symlink_to("000.wav")
    (tmp_path / "folder.html").mkdir()
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.iterdir()}
    result = avfeed_command("preview", tmp_path, "--recipe", "waveform", "-o", tmp_path / name)
    assert (result.exit_code, name in result.stderr) == (2, True)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_source_with_nothing_usable_is_bad_data_and_leaves_no_page(avfeed_command, tmp_path):
    (tmp_path / "junk.wav").write_text("junk")
    result = avfeed_command("preview", tmp_path, "--recipe", "waveform", "-o", tmp_path / "page.html")
    assert (result.exit_code, "junk.wav" in result.stderr, (tmp_path / "page.html").exists()) == (1, True, False)


def test_the_demo_puts_its_page_elsewhere_if_the_name_is_taken(speech_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "avfeed-demo.html").write_text("mine")
    page = avfeed.preview(speech_folder, Waveform(), batch_size=1, batches=1)
    assert Path(tour._save(page)).read_text("utf-8") == page.html
    assert (tmp_path / "avfeed-demo.html").read_text() == "mine"


def test_preview_and_bench_take_the_loaders_batching(avfeed_command, speech_folder, tmp_path):
    catalog = avfeed.scan(speech_folder).with_columns(kind=list("ab" * 11 + "c"), weight=[1] * 22 + [0])
    catalog.save(source := tmp_path / "speech.arrow")
    arguments = source, "--recipe", "waveform", "--max-seconds", "9", "--buckets", "kind", "--weights", "weight"
    report = json.loads(avfeed_command("preview", *arguments, "--ragged", "-o", tmp_path / "a.html", "--json").stdout)
    assert (report["buckets"], report["padding"]) == ({"a": 11, "b": 11, "c": 1}, 0)
    more = "--shape-group", "2", "--seconds", "0.05", "--step-ms", "20", "--json"
    stats = json.loads(avfeed_command("bench", *arguments, *more).stdout)["stats"]
    assert stats["buckets"]["c"] == 0 and sum(stats["buckets"].values()) == stats["items"] and stats["padding"] > 0
