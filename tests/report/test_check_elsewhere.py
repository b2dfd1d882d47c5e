# ruff: noqa: F811
"""Checking on a real Ray, and on a real S3 server."""

import shutil

import pytest

import avfeed
from avfeed._report.check.report import json_pieces
from avfeed.recipes import Waveform
from tests.report.check_corpora import found, overwrite, write_faulty_speech, write_wavs
from tests.support.clocks import time_out_only_hung_children
from tests.support.s3 import ACCESS_KEY, SECRET_KEY, s3, s3_server  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")]


def test_ray_gives_the_report_that_threads_give(tmp_path, ray_address):
    expected = write_faulty_speech(tmp_path)
    on_ray = avfeed.check(tmp_path, deep=True, ray=ray_address)
    here = avfeed.check(tmp_path, deep=True)
    assert found(on_ray) == expected and "".join(json_pieces(on_ray)) == "".join(json_pieces(here))
    assert on_ray.catalog.table == here.catalog.table


def test_folders_archives_manifests_and_packs_on_s3(tmp_path, s3):
    expected = write_faulty_speech(folder := tmp_path / "speech")
    shutil.make_archive(tmp_path / "speech", "tar", folder)
    (folder / "train.tsv").write_text(".\na.wav\t16000\nb.wav\t999\ngone.wav\t16000\n")
    avfeed.pack([folder / "a.wav", folder / "b.wav"], tmp_path / "pack", Waveform())
    overwrite(tmp_path / "pack/shard-00000.tar", 5000, 1)
    url = s3.put_folder(tmp_path)
    shallow = {name: expected[name] for name in ("cut-off", "duplicate")}
    answers = {
        "speech": shallow,
        "speech.tar": expected,
        "speech/train.tsv": {"missing": ["gone.wav"], "wrong-length": ["b.wav"]},
        "pack": {"pack": ["shard-00000.tar", "a.wav"]},
    }
    for name, answer in answers.items():
        report = avfeed.check(f"{url}/{name}", deep=name == "speech.tar")
        assert found(report) == answer
        report.catalog.save(tmp_path / "good.arrow")
        written = str(report) + "".join(json_pieces(report)) + (tmp_path / "good.arrow").read_text("latin-1")
        assert ACCESS_KEY not in written and SECRET_KEY not in written
        assert len(avfeed.scan(tmp_path / "good.arrow")) == report.good


def test_an_outage_is_an_error_and_not_a_hang_or_a_bad_file(tmp_path, s3, monkeypatch):
    catalog = avfeed.scan(s3.put_folder(write_wavs(tmp_path, "a.wav")))
    monkeypatch.setenv("AVFEED_RETRY_SECONDS", "0.2")
    timeouts = time_out_only_hung_children(monkeypatch, tmp_path / "no hangs")
    s3.proxy.outage = 503
    with pytest.raises(avfeed.StorageError):
        avfeed.check(catalog, deep=True, timeout=0.01)
    assert min(timeouts) > 0.2  # a child has time to give up by itself
