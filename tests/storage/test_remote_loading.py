# ruff: noqa: F811
"""Whole corpora on S3, against the same files on disk."""

import shutil

import numpy as np
import pytest

import avfeed
from avfeed._prepare.synthetic import write_faces, write_frame_folders, write_speech
from avfeed._storage import forget_remote
from avfeed.recipes import Frames, LipSync, Waveform
from tests.support.s3 import ACCESS_KEY, SECRET_KEY, s3, s3_server  # noqa: F401

pytestmark = pytest.mark.slow
WAVES = Waveform(max_samples=8000)
SOURCES = {
    "speech": WAVES,
    "speech.zip": WAVES,
    "speech.tar": WAVES,
    "speech/train.jsonl": WAVES,
    "speech/*.wav": WAVES,
    "clips": LipSync(size=64, num_frames=8),
    "clips.tar": LipSync(size=64, num_frames=8),
    "frames": Frames(num_frames=4),
    "frames.zip": Frames(num_frames=4),
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpus")
    write_speech(root / "speech", 12, longest=2.0)
    write_faces(root / "clips", 2, seconds=2.0, size=64)
    write_frame_folders(root / "frames", 2, frames=6)
    for name in ("speech.zip", "speech.tar", "clips.tar", "frames.zip"):
        folder, form = name.split(".")
        shutil.make_archive(root / folder, form, root / folder)
    return root


def epoch(source, recipe, **options):
    with avfeed.Loader(source, recipe, **{"batch_size": 2, "workers": 1} | options) as loader:
        return list(loader)


@pytest.mark.parametrize("name", SOURCES)
def test_a_corpus_on_s3_gives_the_batches_of_the_local_one_despite_faults(s3, corpus, name):
    url = s3.put_folder(corpus)
    s3.proxy.faults.extend([None, None, 503, None, None, "cut", None, "drop"])
    batches = epoch(f"{url}/{name}", SOURCES[name], on_error="raise")
    assert batches
    np.testing.assert_equal(batches, epoch(f"{corpus}/{name}", SOURCES[name]))


def test_a_saved_catalog_opens_from_s3_and_holds_no_credentials(s3, corpus, tmp_path):
    catalog = avfeed.scan(s3.put_folder(corpus / "speech"))
    catalog.save(tmp_path / "rows.arrow")
    saved = (tmp_path / "rows.arrow").read_bytes()
    assert not any(secret.encode() in saved for secret in (ACCESS_KEY, SECRET_KEY, s3.proxy.endpoint))
    assert avfeed.scan(s3.put("rows.arrow", saved)).table["path"].to_pylist() == catalog.table["path"].to_pylist()


def test_one_worker_keeps_many_requests_in_flight(s3, corpus):
    catalog = avfeed.scan(s3.put_folder(corpus / "speech"))
    forget_remote()
    s3.proxy.reset()
    s3.proxy.delay = 0.3
    assert len(epoch(catalog, WAVES)) == 6
    assert s3.proxy.most_in_flight >= 8


def test_an_outage_stops_a_scan_and_a_run_and_condemns_no_file(s3, corpus, monkeypatch):
    monkeypatch.setenv("AVFEED_RETRY_SECONDS", "0.2")
    url = s3.put_folder(corpus / "speech")
    with avfeed.Loader(url, WAVES, batch_size=2, workers=1) as loader:
        forget_remote()
        s3.proxy.outage = 503
        with pytest.raises(avfeed.StorageError, match="503"):
            list(loader)
        assert not loader.failures
    with pytest.raises(avfeed.StorageError, match="503"):
        avfeed.scan(url)


def test_a_deleted_object_is_one_bad_item(s3, corpus):
    catalog = avfeed.scan(s3.put_folder(corpus / "speech"))
    s3.server.store.delete(catalog.table["path"][3].as_py().removeprefix("s3://corpus/"))
    forget_remote()
    with pytest.warns(avfeed.AvfeedWarning, match="no such object"):
        batches = epoch(catalog, WAVES)
    assert [int(row) for batch in batches for row in batch["index"][batch["failed"]]] == [3]
