"""Scanning an object store, and scanning on Ray."""

import shutil

import numpy as np
import pytest

from avfeed import ManifestError, StorageError, scan
from tests.scan.corpus import LENGTHS, column, names, ramp, samples, write
from tests.support.s3 import s3, s3_server  # noqa: F401

pytestmark = pytest.mark.slow


def test_urls_give_the_rows_of_the_local_source(s3, recordings, tmp_path):  # noqa: F811
    write(recordings / "lists/m.csv", "path,text\n../a.wav,x\n../b.wav,y\n../sub/c.flac,z\n")
    write(recordings / "m.tsv", "\n" + "".join(f"{name}\t{length}\n" for name, length in LENGTHS.items()))
    scan(recordings).save(recordings / "c.arrow")
    shutil.move(shutil.make_archive(tmp_path / "z", "zip", recordings), recordings)
    url = s3.put_folder(recordings)
    scan(url).save(f"{url}/lists/saved.arrow")
    for source in ("", "/", "/**/*.{wav,flac}", "/lists/m.csv", "/m.tsv", "/c.arrow", "/lists/saved.arrow", "/z.zip"):
        catalog = scan(url + source)
        assert names(catalog, url + source * source.endswith("zip")) == list(LENGTHS), source
        assert column(catalog, "num_samples") == list(LENGTHS.values()) and catalog.remote
        np.testing.assert_array_equal(samples(catalog[2]), ramp(32000))
    with pytest.raises(ManifestError, match="no such file or folder"):
        scan(f"{url}/missing")


def test_an_outage_is_no_run_of_bad_files(s3, recordings, monkeypatch):  # noqa: F811
    monkeypatch.setenv("AVFEED_RETRY_SECONDS", "0.2")
    url = s3.put_folder(recordings)
    s3.proxy.outage = 503
    with pytest.raises(StorageError):
        scan([f"{url}/{name}" for name in LENGTHS])
    s3.proxy.outage = None
    assert column(scan([f"{url}/{name}" for name in LENGTHS]), "error") == [None] * 3


def test_ray_gives_the_local_catalog(ray_address, recordings, empty_cache, probes):
    write(recordings / "junk.wav", "junk")
    spread = scan(recordings, ray=ray_address).table
    assert probes == []
    shutil.rmtree(empty_cache)
    assert scan(recordings).table == spread and len(probes) == 4
