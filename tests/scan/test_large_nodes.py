"""On a node with many cores, a scan probes in child processes."""

import os
import signal
import subprocess
import sys

import pytest

from avfeed import AvfeedWarning, scan
from avfeed._prepare import synthetic
from avfeed._scan import children, probe_workers
from avfeed._scan.probing import probe
from tests.scan.corpus import column, write_ramp


@pytest.fixture
def large_node(monkeypatch):
    monkeypatch.setattr(probe_workers, "usable_cores", lambda: 96)
    for name, value in {"FILES_PER_PROCESS": {}, "OTHER_FILES_PER_PROCESS": 1, "_MIN_PROCESSES": 1}.items():
        monkeypatch.setattr(probe_workers, name, value)
    monkeypatch.setattr(probe_workers, "_MAX_PROCESSES", 1)


@pytest.mark.parametrize(
    ("cores", "kind", "root", "files", "processes"),
    [
        (96, "video", "/data/", 100_000, 64),
        (16, "video", "/data/", 100_000, 16),
        (96, "video", "/data/", 5000, 10),
        (96, "audio", "/data/", 5000, 0),
        (15, "video", "/data/", 100_000, 0),
        (96, "video", "s3://bucket/", 100_000, 0),
    ],
)
def test_processes_are_used_only_where_they_pay(monkeypatch, cores, kind, root, files, processes):
    monkeypatch.setattr(probe_workers, "usable_cores", lambda: cores)
    assert probe_workers._process_count(kind, root, probe_workers.pa.repeat("a", files)) == processes


@pytest.mark.slow
def test_processes_give_the_catalog_that_threads_give(tmp_path, monkeypatch, request):
    (folder := tmp_path / "clips").mkdir()
    for number in range(3):
        synthetic.write_face_clip(folder / f"{number}.mp4", seconds=0.2, size=32, seed=number)
    (folder / "junk.mp4").write_bytes(b"junk")
    expected = scan(folder).stored
    request.getfixturevalue("large_node")
    monkeypatch.setenv("AVFEED_CACHE", str(tmp_path / "other-cache"))
    monkeypatch.setattr("avfeed._media.video.files.probe_video", None)  # in this process
    assert scan(folder).stored == expected and not children._idle


def dying(kind, address, thorough):
    name = os.path.basename(address)
    if name.startswith("SIG"):
        os.kill(os.getpid(), getattr(signal, name.removesuffix(".wav")))
    return probe(kind, address)


@pytest.mark.slow
def test_a_file_that_crashes_its_process_is_named_and_not_probed_again(tmp_path, monkeypatch, large_node):
    for name in "A", "SIGUSR1":
        write_ramp(tmp_path / f"c/{name}.wav", 10)
    monkeypatch.setattr(probe_workers, "probe", dying)
    monkeypatch.setattr(probe_workers, "map_slices", lambda work, names, *_, **__: [work(names.to_pylist())])
    with pytest.warns(AvfeedWarning, match=r"SIGUSR1\.wav: the decoder crashed"):
        assert scan(tmp_path / "c").errors().tolist() == [False, True]
    write_ramp(tmp_path / "c/B.wav", 10)
    monkeypatch.setattr(probe_workers, "usable_cores", lambda: 1)
    monkeypatch.setattr(probe_workers, "probe", probe)
    assert scan(tmp_path / "c").errors().tolist() == [False, False, True]


def test_a_process_that_is_killed_is_no_verdict_on_its_file():
    with pytest.raises(MemoryError, match=r"a\.wav"):
        probe_workers._crash_facts("a.wav", children.Fatal("crash", "", -signal.SIGKILL))


@pytest.mark.parametrize("executable", ["/no/such/python", "/bin/false", None])
def test_threads_serve_where_no_process_can_start(recordings, monkeypatch, large_node, executable):
    monkeypatch.setattr(sys, "executable", executable)
    assert column(scan(recordings), "num_samples") == [8000, 20000, 32000]


UNGUARDED = """
import multiprocessing, sys
import avfeed
from avfeed._media.audio import files
from avfeed._scan import probe_workers as workers
workers.usable_cores = lambda: 96
workers.OTHER_FILES_PER_PROCESS = workers._MIN_PROCESSES = 1
workers._MAX_PROCESSES = 2
files.probe_audio = None
work = lambda: print(avfeed.scan(sys.argv[1]).table["num_samples"].to_pylist(), flush=True)
daemon = multiprocessing.get_context("fork").Process(target=work, daemon=True)
daemon.start()
daemon.join()
"""


@pytest.mark.slow
def test_a_daemonic_process_of_a_script_without_a_guard_can_use_processes(recordings, tmp_path_factory):
    (script := tmp_path_factory.mktemp("script") / "train.py").write_text(UNGUARDED)
    printed = subprocess.run([sys.executable, script, recordings], capture_output=True, text=True, check=True).stdout
    assert printed == "[8000, 20000, 32000]\n"
