"""A program that was written for threads must not notice that a large node gives it worker processes."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest
from PIL import Image

import avfeed
from avfeed import AvfeedWarning, Loader
from avfeed._base.errors import warn
from avfeed._catalog.pickling import pickle_for_child
from avfeed._loader import parallelism
from avfeed._loader.inspection import parts_of
from avfeed._report import bench
from avfeed._storage import known_objects
from avfeed.recipes import Waveform
from tests.support.loading import digests, draw

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def large_node(monkeypatch):
    monkeypatch.setattr(parallelism, "LARGE_SHARE", 1)
    monkeypatch.setattr(parallelism, "default_workers", lambda: 2)


def test_a_loader_whose_processes_cannot_start_runs_on_threads(catalog, monkeypatch, tmp_path):
    expected = digests(Loader(catalog, Waveform(), batch_size=8, workers=0))
    for program in str(tmp_path / "absent"), shutil.which("false"):
        monkeypatch.setattr(sys, "executable", program)
        with pytest.warns(AvfeedWarning) as caught:
            assert digests(Loader(catalog, Waveform(), batch_size=8)) == expected
        assert "runs on threads" in str(caught[-1].message)
    with pytest.warns(AvfeedWarning), pytest.raises(avfeed.AvfeedError, match="at its start"):
        list(Loader(catalog, Waveform(), processes=1))


def test_bench_tries_threads_where_processes_are_the_default(catalog, monkeypatch):
    monkeypatch.setattr(bench, "_measure", lambda *arguments, warm: 1.0)
    trials = bench._try_settings(catalog, Waveform(), {}, parts_of(Loader(catalog, Waveform())), 1, 1)
    assert trials[-1].change == "processes=0"


def test_batch_at_may_run_beside_a_loop_on_another_thread(catalog):
    plain = Loader(catalog, Waveform(), batch_size=2, workers=0)
    expected = digests(islice(plain.forever(), 60)), digests([plain.batch_at(0, 3)] * 60)
    with Loader(catalog, Waveform(), batch_size=2) as loader, ThreadPoolExecutor(1) as thread:
        first = next(batches := loader.forever())
        rest = thread.submit(list, islice(batches, 59))
        aside = digests(loader.batch_at(0, 3) for _ in range(60))
        assert (digests([first, *rest.result()]), aside) == expected


def test_worker_processes_start_where_stdin_is_closed(speech_folder):
    program = f"""
import os, warnings, avfeed
from avfeed.recipes import Waveform
loader = avfeed.Loader({str(speech_folder)!r}, Waveform(), batch_size=8, processes=1)
warnings.simplefilter("error", avfeed.AvfeedWarning)
os.close(0)
assert len(list(loader)) == 3
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_daemonic_process_stays_on_threads(catalog, monkeypatch):
    assert Loader(catalog, Waveform())._resolved().processes == 1
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    assert Loader(catalog, Waveform())._resolved().processes == 0


def test_a_worker_process_has_the_trainers_settings_and_sends_it_its_warnings(catalog, monkeypatch, tmp_path):
    def report(item, rng):
        warn("from a worker")
        return {"pixels": Image.MAX_IMAGE_PIXELS, "known": " ".join(known_objects.known_addresses())}

    (tmp_path / "signal.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 123)
    monkeypatch.setattr(known_objects, "_expected", {"s3://b": ("s3://b/good.wav",)})
    with Loader(catalog, report, processes=1) as loader, pytest.warns(AvfeedWarning, match="from a worker"):
        batch = next(iter(loader))
    assert batch["pixels"] == 123 and "s3://b/good.wav" in batch["known"][0]


def test_worker_processes_outlive_a_schedulers_notice(catalog):
    with Loader(catalog, draw, batch_size=2, processes=1) as loader, warnings.catch_warnings():
        warnings.simplefilter("error")
        seen = [next(batches := iter(loader))]
        for number in signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2:
            os.kill(loader._pipeline._workers._processes[0].process.pid, number)
        assert digests([*seen, *batches]) == digests(Loader(catalog, draw, batch_size=2))


def test_worker_processes_share_a_catalog_that_has_no_file(catalog):
    rows = np.arange(100_001) % len(catalog)
    large = catalog.take(rows).with_columns(number=np.arange(len(rows)))
    with Loader(large, Waveform(), batch_size=4, columns=["number", "path"]) as loader:
        assert len(pickle_for_child(loader._builder).data) < 4 * len(rows)
        batch = next(iter(loader))
        assert loader._pipeline._workers.lasting
    assert digests([batch]) == digests([loader.batch_at(0, 0)])
