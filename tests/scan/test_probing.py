import os
import subprocess
import sys

import pytest

from avfeed import AvfeedWarning, StorageError, scan
from avfeed._media.audio import files as audio
from tests.scan.corpus import column, write, write_ramp


@pytest.mark.parametrize("source", ["", "list.txt"])
def test_only_new_and_changed_files_are_probed_again(recordings, probes, source):
    write(recordings / "list.txt", "a.wav\nb.wav\nnew.wav\nsub/c.flac\n")
    first = scan(recordings / source)
    probes.clear()
    assert scan(recordings / source).table == first.table and probes == []
    write_ramp(recordings / "b.wav", 123)
    write_ramp(recordings / "new.wav", 45)
    assert column(scan(recordings / source), "num_samples") == [8000, 123, 45, 32000]
    assert sorted(probes) == ["b.wav", "new.wav"]


def test_a_change_that_keeps_the_size_is_noticed(recordings):
    assert scan(recordings)[0]["sample_rate"] == 16000
    os.utime(write_ramp(recordings / "a.wav", 8000, rate=8000), (1, 1))
    assert scan(recordings)[0]["sample_rate"] == 8000


def test_changed_sidecars_and_companions_are_noticed(recordings):
    write(recordings / "train.tsv", "\na.wav\t8000\n")
    assert "text" not in scan(recordings / "train.tsv")[0]
    for text in ("one", "another"):
        write(recordings / "a.txt", text)
        write(recordings / "train.wrd", text)
        assert scan(recordings)[0]["text"] == scan(recordings / "train.tsv")[0]["text"] == text


def test_a_transient_error_fails_the_scan_and_loses_no_work(tmp_path, probes, monkeypatch):
    for number in range(4):
        write_ramp(tmp_path / f"{number}.wav", 10)
    probe = audio.probe_audio

    def outage(address):
        if address.endswith("3.wav"):
            raise StorageError("the disk timed out")
        return probe(address)

    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(audio, "probe_audio", outage)
        scan(tmp_path)
    probes.clear()
    assert column(scan(tmp_path), "error") == [None] * 4 and probes == ["3.wav"]


def test_a_damaged_or_unusable_cache_costs_time_only(recordings, empty_cache, monkeypatch):
    expected = scan(recordings).table.to_pylist()
    for file in filter(os.path.isfile, empty_cache.rglob("*")):
        data = file.read_bytes()
        file.write_bytes(data[:100] + bytes(200) + data[300:])
    assert scan(recordings).table.to_pylist() == expected
    monkeypatch.setenv("AVFEED_CACHE", str(recordings / "a.wav/cache"))
    with pytest.warns(AvfeedWarning, match="cache"):
        assert scan(recordings).table.to_pylist() == expected


# A rank probes only once every rank has arrived: each is then either probing too, or waiting for the cache's lock.
RANK = """
import os, sys, time, types
from avfeed import scan
from avfeed._media.audio import files as audio
from avfeed._storage import cache_lock

def arrive_and_pause(seconds):
    os.makedirs(f"{sys.argv[2]}/{os.getpid()}", exist_ok=True)
    time.sleep(seconds)

def probe_together(address, probe=audio.probe_audio):
    sys.stdout.write("probed\\n")
    arrive_and_pause(0)
    while len(os.listdir(sys.argv[2])) < 3:
        time.sleep(0.01)
    return probe(address)

audio.probe_audio = probe_together
cache_lock.time = types.SimpleNamespace(monotonic=lambda: 0.0, sleep=arrive_and_pause)
print(scan(sys.argv[1]).table["num_samples"].to_pylist())
"""


@pytest.mark.slow
def test_ranks_that_start_together_probe_once(recordings, tmp_path):
    command = [sys.executable, "-c", RANK, recordings, tmp_path / "arrived"]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    output = "".join(rank.communicate()[0] for rank in ranks)
    assert output.count("probed") == 3 and output.count("[8000, 20000, 32000]") == 3


def test_what_a_manifest_states_is_not_probed(tmp_path, probes):
    for number in range(60):
        write_ramp(tmp_path / f"{number}.wav", 10, rate=8000)
    catalog = scan(write(tmp_path / "a.tsv", "\n" + "".join(f"{n}.wav\t10\n" for n in range(60))))
    assert len(probes) == 16 and column(catalog, "sample_rate") == [8000] * 60
    probes.clear()
    scan(write(tmp_path / "a.csv", "path,duration,sample_rate\n" + "".join(f"{n}.wav,0.1,8000\n" for n in range(60))))
    assert probes == []


def test_mixed_rates_have_every_file_probed_and_verified(recordings):
    write_ramp(recordings / "d.wav", 441, rate=44100)
    catalog = scan(write(recordings / "a.tsv", "\na.wav\t8000\nd.wav\t441\nb.wav\t5\n"))
    assert column(catalog, "sample_rate") == [16000, 44100, 16000]
    assert catalog.errors().tolist() == [False, False, True] and "20000 samples" in catalog[2]["error"]
    assert catalog.spans(16000)[1][:2].tolist() == [8000, 160]


def test_a_manifest_scanned_before_its_files_arrive_is_not_remembered_so(tmp_path):
    manifest = write(tmp_path / "a.tsv", "\na.wav\t10\n")
    with pytest.warns(AvfeedWarning, match="a.wav: no such file"):
        assert len(scan(manifest)) == 1
    write_ramp(tmp_path / "a.wav", 10, rate=8000)
    assert scan(manifest)[0]["sample_rate"] == 8000


REOPEN = """
import sys
from avfeed import scan

for source in sys.argv[1:]:
    catalog = scan(source)
    assert [dict(item) for item in catalog] and catalog.spans(8000) and repr(catalog) and catalog.names_digest()
assert "pandas" not in sys.modules
"""


@pytest.mark.slow
def test_reopening_a_manifest_or_scanning_a_folder_does_not_make_arrow_import_pandas(recordings):
    pytest.importorskip("pandas")
    sources = [write(recordings / "a.tsv", "\na.wav\t8000\n"), write(recordings / "a.csv", "path\na.wav\ngone.wav\n")]
    assert [len(scan(source)) for source in sources] == [1, 2]
    subprocess.run([sys.executable, "-c", REOPEN, *sources, recordings], check=True)
