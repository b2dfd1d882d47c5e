"""`prefetch_bytes`, running out of memory, and the memory that worker processes share."""

import os
import subprocess
import sys
import threading
import weakref
from itertools import islice

import numpy as np
import pytest
import soundfile

import avfeed
from avfeed import Loader
from avfeed import transforms as T
from avfeed._base import buffers
from avfeed._loader import lending
from avfeed._loader.threads import Threads
from avfeed.outputs import Audio
from avfeed.recipes import Waveform
from tests.support.loading import Noise, digests, settle
from tests.support.needs import needs_linux

LIMIT, LARGE = 6 << 20, 160_000  # bytes, and samples


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Runs of short and of long files."""
    folder = tmp_path_factory.mktemp("uneven")
    for name, samples in ("s", 1000), ("l", LARGE):
        soundfile.write(folder / f"{name}.wav", np.random.default_rng(0).uniform(-1, 1, samples), 16000, "PCM_16")
    (folder / "list.txt").write_text("s.wav\n" * 6 + "l.wav\n" * 40 + "s.wav\n" * 80 + "l.wav\n" * 40)
    return avfeed.scan(folder / "list.txt")


def shared_bytes(loader):
    return sum(os.fstat(worker.arena.fd).st_blocks * 512 for worker in loader._pipeline._workers._processes)


def widened(batch, rng):
    return {**batch, "audio": batch["audio"].astype(np.float64)}


WAYS = {
    "laid out": (Waveform(), {}),
    "ragged": (Waveform(), {"ragged": True}),
    "for a device": (Waveform(), {"device": "cpu"}),
    "steps": (avfeed.Sample(audio=Audio(16000, T.Fbank())), {}),
    "function": (lambda item, rng: {"audio": item.read_audio().samples[0]}, {}),
    "transform": (Waveform(), {"transform": widened}),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_pool_stays_within_prefetch_bytes_whatever_the_order_of_sizes(uneven, way):
    recipe, options = WAYS[way]
    options = {"batch_size": 2, "shuffle": False, **options}
    seen, peak = [], 0
    with Loader(uneven, recipe, workers=8, processes=0, prefetch=16, prefetch_bytes=LIMIT, **options) as loader:
        for batch in loader:
            settle(loader)
            peak = max(peak, loader._pipeline._pool.nbytes)
            seen.append(batch["audio"][-1][-3:].tolist())
    assert 0 < peak <= LIMIT + 3 * 2 * LARGE * 6  # with the loop's two batches, and the one that a device is ahead
    assert seen == [batch["audio"][-1][-3:].tolist() for batch in Loader(uneven, recipe, workers=0, **options)]


@needs_linux
@pytest.mark.slow
def test_shared_memory_stays_within_prefetch_bytes(uneven):
    options = {"batch_size": 2, "shuffle": False}
    seen, peak = [], 0
    with Loader(uneven, Waveform(), workers=6, processes=3, prefetch=16, prefetch_bytes=LIMIT, **options) as loader:
        for batch in loader:
            settle(loader)
            peak = max(peak, shared_bytes(loader))
            seen += digests([batch])
    assert 0 < peak <= LIMIT + 4 * 2 * LARGE * 6
    assert seen == digests(Loader(uneven, Waveform(), workers=0, **options))


@pytest.mark.parametrize("grown_by", ["dataset", "collate function"])
def test_sizes_that_nothing_foretells_pass_the_limit_by_one_piece_a_thread(grown_by):
    made, workers = [], 3

    def piece(index):
        if index >= 4:
            made.append(index)
        return np.zeros(1 << 20 if index >= 4 else 8, np.uint8)

    class Pieces:
        def __len__(self):
            return 400

        def __getitem__(self, index):
            return piece(index) if grown_by == "dataset" else index

    collate = None if grown_by == "dataset" else lambda samples: {"data": piece(samples[0])}
    options = {"batch_size": 4, "shuffle": False, "workers": workers, "prefetch": 50, "prefetch_bytes": 4 << 20}
    with Loader(Pieces(), collate, **options) as loader:
        batches = iter(loader)
        next(batches)
        settle(loader)
        assert 0 < len(made) <= workers
        assert len(list(islice(batches, 20))) == 20
    assert len(made) == len(set(made))  # a pause loses no work


@pytest.mark.parametrize("limit", [0, 1, 400_000])
def test_one_batch_is_always_allowed_and_loaded_ahead(catalog, limit):
    with Loader(catalog, Noise(), batch_size=2, workers=3, prefetch_bytes=limit) as loader:
        batches = iter(loader)
        first = next(batches)
        settle(loader)
        assert loader._pipeline._backlog.ready(loader._pipeline._workers)
        assert loader._pipeline._pool.nbytes == 2 * buffers.block_size(first["noise"].nbytes)
        assert digests([first, *batches]) == digests(Loader(catalog, Noise(), batch_size=2, workers=0))


def test_a_paused_batch_goes_on_before_later_ones_begin(catalog, monkeypatch):
    order, resumed, resume = [], threading.Event(), Threads.resume
    monkeypatch.setattr(Threads, "resume", lambda *arguments: (resume(*arguments), resumed.set()))

    class OneLarge(Noise):
        def layout(self, items):
            return {"noise": ((1 << 20 if items[0].index == 1 else 1,), np.uint8)}

        def fill(self, item, rng, row):
            order.append(item.index)
            assert item.index != 2 or resumed.wait(120)

    list(Loader(catalog, OneLarge(), shuffle=False, workers=1, prefetch=8, prefetch_bytes=4 << 20))
    assert order.index(1) < order.index(3)


def test_batches_that_were_kept_and_dropped_are_given_back(catalog):
    with Loader(catalog, Noise(), batch_size=2, remainder="drop", workers=2, prefetch_bytes=1 << 20) as loader:
        batches = loader.forever()
        kept = list(islice(batches, 30))
        size = buffers.block_size(kept[0]["noise"].nbytes)
        del kept
        next(batches)
        settle(loader)
        assert loader._pipeline._pool.nbytes <= (1 << 20) + 3 * size


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2}, {"processes": 1}], ids=str)
def test_a_batch_that_no_memory_holds_is_named_with_its_size(catalog, options):
    loader = Loader(catalog, Waveform(), batch_size=2, shuffle=False, pad_to=10**12, **options)
    with pytest.raises(
        avfeed.AvfeedError, match=r"2 items \(\S+000\.wav, \S+001\.wav\), which takes 1\d\.\d TB"
    ) as caught:
        next(iter(loader))
    assert isinstance(caught.value, MemoryError)
    assert not loader.failures


def test_a_control_groups_limit_is_an_error_before_it_is_a_kill(catalog, monkeypatch):
    monkeypatch.setattr("avfeed._base.cgroups.memory_left", lambda: 50e6)
    monkeypatch.setattr("avfeed._base.memory._figures", lambda path: {})  # no swap
    with pytest.raises(MemoryError, match=r"cannot get 80.0 MB of memory \(only 50.0 MB are left"):
        next(iter(Loader(catalog, Noise(10_000_000), batch_size=2)))


def test_a_users_own_memory_error_gets_the_batchs_name(catalog):
    with pytest.raises(MemoryError) as caught:
        next(iter(Loader(catalog, Noise(), shuffle=False, transform=lambda batch, rng: np.empty(1 << 60, np.uint8))))
    assert "000.wav" in caught.value.__notes__[-1]


@needs_linux
@pytest.mark.slow
@pytest.mark.parametrize("limits", [{"AS": 6 << 30, "NOFILE": 64}, {"FSIZE": 1 << 20}], ids=str)
def test_a_trainer_can_keep_many_batches_of_worker_processes_under_a_ulimit(speech_folder, limits):
    program = f"""
import itertools, resource, avfeed
from tests.support.loading import Noise, digests
for name, value in {limits}.items():
    resource.setrlimit(getattr(resource, 'RLIMIT_' + name), (value, value))
def load(**options):
    return list(itertools.islice(avfeed.Loader({str(speech_folder)!r}, Noise(), workers=1, **options).forever(), 100))
assert digests(load(processes=1)) == digests(load())
"""
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})


@needs_linux
@pytest.mark.slow
def test_the_limit_on_kept_blocks_is_for_all_workers_together(catalog, monkeypatch):
    monkeypatch.setattr(lending, "_MAX_LOANS", 8)
    monkeypatch.setattr(lending, "_borrowers", weakref.WeakSet())
    with Loader(catalog, Noise(), processes=2, workers=2) as loader:
        kept = list(loader)
    assert sum(hasattr(buffers.root_of(batch["noise"]).base, "pages") for batch in kept) == 8


@needs_linux
@pytest.mark.slow
def test_kept_batches_hold_only_their_own_shared_memory(catalog, monkeypatch):
    monkeypatch.setattr(lending, "_MAX_LOANS", 8)
    monkeypatch.setattr(lending, "_borrowers", weakref.WeakSet())
    options = {"batch_size": 2, "remainder": "drop"}
    with Loader(catalog, Noise(), processes=1, workers=1, **options) as loader:
        kept = list(islice(loader.forever(), 30))
        fd = os.dup(loader._pipeline._workers._processes[0].arena.fd)
    size = buffers.block_size(kept[0]["noise"].nbytes)
    assert digests(kept) == digests(islice(Loader(catalog, Noise(), **options).forever(), 30))
    assert os.fstat(fd).st_blocks * 512 // size == 8  # the rest are copies
    del kept[1:]
    assert os.fstat(fd).st_blocks * 512 // size == 1
    os.close(fd)


@needs_linux
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_and_its_parent_each_have_their_own_batch(catalog):
    go, told = os.pipe()
    children, held = [], []
    options = {"batch_size": 2, "remainder": "drop"}
    expected = [batch["noise"] for batch in islice(Loader(catalog, Noise(), **options).forever(), 12)]
    with Loader(catalog, Noise(), processes=1, workers=1, **options) as loader:
        for want, batch in zip(expected, loader.forever(), strict=False):
            if not (pid := os.fork()):
                os.close(told)
                os.read(go, 1)
                os._exit(not np.array_equal(batch["noise"], want))
            children.append(pid)
            is_whole = np.array_equal(batch["noise"], want)
            batch["noise"][0] = -1  # the other row is left for the worker to overwrite
            settle(loader)
            held.append(shared_bytes(loader) if is_whole else np.inf)
    os.close(told)
    os.close(go)
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 12
    assert max(held) < 6 * buffers.block_size(want.nbytes)
