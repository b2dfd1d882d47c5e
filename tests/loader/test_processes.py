import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import warnings
from itertools import islice

import psutil
import pytest
import torch

from avfeed import AvfeedError, Loader, MediaError
from avfeed._loader import pipeline, processes
from avfeed.recipes import LipSync, Waveform
from tests.support.clocks import log_process, time_out_only_hung_workers
from tests.support.loading import Noise, counted, digests, draw

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")]


def worker_processes(parent=None):
    children = psutil.Process(parent).children()
    living = [child for child in children if child.status() != "zombie"]
    return [child for child in living if "_loader.worker_process" in str(child.cmdline())]


def test_processes_give_the_same_batches_and_go_at_close(face_folder, damage):
    for source, recipe in (face_folder, LipSync(size=64)), (damage(4), Waveform(masking={})):
        with Loader(source, recipe, batch_size=2, processes=2) as loader:
            next(iter(loader))
            started = worker_processes()
            threads = Loader(source, recipe, batch_size=2)
            assert digests([*loader, *loader]) == digests([*threads, *threads])
            assert loader.failures == threads.failures
            assert worker_processes() == started
        assert len(started) == 2
        assert worker_processes() == []


@pytest.mark.parametrize("fault", ["crashed", "stuck"])
def test_an_item_that_ends_its_worker_counts_as_bad(catalog, tmp_path, monkeypatch, fault):
    time_out_only_hung_workers(monkeypatch, hung := tmp_path / "hung")

    def fragile(item, rng):
        if item.index == 7 and fault == "crashed":
            os.kill(os.getpid(), signal.SIGSEGV)
        if item.index == 7:
            log_process(hung)
            re.match("(a+)+$", "a" * 80 + "!")  # spins with the GIL held
        return draw(item, rng)

    def known(item, rng):
        if item.index == 7:
            raise MediaError(item.path, "bad")
        return draw(item, rng)

    with Loader(catalog, fragile, batch_size=4, processes=1, workers=2, timeout=8) as loader:
        expected = Loader(catalog, known, batch_size=4)
        assert digests([*loader, *loader]) == digests([*expected, *expected])
        (failure,) = loader.failures
    assert failure.path.endswith("007.wav")
    assert fault in failure.cause


def test_a_worker_killed_from_outside_costs_no_item(catalog):
    with Loader(catalog, Noise(), batch_size=2, processes=1) as loader:
        batches = iter(loader)
        seen = list(islice(batches, 3))
        worker_processes()[0].kill()
        assert digests([*seen, *batches]) == digests(Loader(catalog, Noise(), batch_size=2))


def test_a_crash_in_a_transform_is_an_error_not_a_bad_file(catalog):
    loader = Loader(catalog, draw, processes=1, transform=lambda batch, rng: os._exit(9))
    with pytest.raises(AvfeedError, match=r"exit status 9.*no single item"):
        list(loader)
    assert worker_processes() == []


def test_a_bug_comes_back_with_its_traceback(catalog):
    with pytest.raises(ZeroDivisionError, match=r"(?s)in a worker process.*<lambda>"):
        list(Loader(catalog, lambda item, rng: 1 / 0, processes=1))


def test_a_collate_functions_tensors_come_back_as_tensors():
    dataset = torch.utils.data.TensorDataset(torch.arange(4.0).repeat(50_000, 1).T, torch.arange(4))
    with Loader(dataset, torch.utils.data.default_collate, batch_size=2, shuffle=False, processes=1) as loader:
        batches = list(loader)
    assert counted(batches) == [0, 1, 2, 3]
    assert all(map(torch.equal, batches[1]["data"], dataset[2:]))


def test_too_little_shared_memory_is_said_at_the_start(catalog, monkeypatch):
    assert pipeline.available_bytes() > 1 << 20
    monkeypatch.setattr(pipeline, "available_bytes", lambda: 1 << 20)
    with pytest.raises(AvfeedError, match=r"needs about \d+ MB of shared memory"):
        next(iter(Loader(catalog, Noise(), batch_size=4, processes=1)))


def test_nothing_outlives_a_killed_trainer_even_while_spinning(speech_folder, tmp_path):
    script = tmp_path / "no_main_guard.py"
    script.write_text(f"""
import re, avfeed
def spin(item, rng):
    if item.index:
        print(flush=True)
        re.match("(a+)+$", "a" * 80 + "!")
    return {{}}
list(avfeed.Loader({str(speech_folder)!r}, spin, shuffle=False, processes=1))
""")
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as trainer:
        try:
            trainer.stdout.readline()
            (worker,) = worker_processes(trainer.pid)
            assert not [mapped.path for mapped in worker.memory_maps() if mapped.path.startswith("/dev/shm")]
        finally:
            trainer.kill()
        try:
            trainer.communicate(timeout=120)  # the pipe closes only when the worker has gone too
        except subprocess.TimeoutExpired:
            worker.kill()
            raise


def test_a_recipe_that_a_worker_cannot_unpickle_gives_its_own_error(catalog):
    class Homebound(Noise):
        def __reduce__(self):
            return int, ("only at home",)

    with pytest.raises(ValueError, match="only at home"):
        next(iter(Loader(catalog, Homebound(), processes=1)))


def test_a_worker_is_replaced_after_the_cache_was_cleared(speech_folder, empty_cache):
    with Loader(speech_folder, draw, batch_size=4, processes=1) as loader:
        batches, threads = iter(loader), Loader(speech_folder, draw, batch_size=4)
        first = next(batches)
        shutil.rmtree(empty_cache)
        worker_processes()[0].kill()
        assert digests([first, *batches]) == digests(threads)


def test_a_worker_that_stops_reading_cannot_hold_up_the_trainer(monkeypatch):
    monkeypatch.setattr(processes, "_SEND_GRACE_SECONDS", 0)
    worker = processes._Process(timeout=0.05)
    worker.process.send_signal(signal.SIGSTOP)
    try:
        worker.send(bytes(16 << 20))  # more than a socket holds, as the rows of a very large batch are
        assert worker._send_failed
    finally:
        worker.end()


def test_a_default_socket_timeout_does_not_reach_the_workers(catalog):
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(60)
    try:
        with Loader(catalog, draw, batch_size=4, processes=1) as loader, warnings.catch_warnings():
            warnings.simplefilter("error")
            assert len(counted(loader)) == len(catalog)
    finally:
        socket.setdefaulttimeout(before)
