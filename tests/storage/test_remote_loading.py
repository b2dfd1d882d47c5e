# ruff: noqa: F811
"""Whole corpora on S3, against the same files on disk."""

import shutil
import threading
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import avfeed
from avfeed import transforms as T
from avfeed._loader.prefetch import Prefetcher
from avfeed._prepare.synthetic import write_faces, write_frame_folders, write_speech
from avfeed._storage import forget_remote, opening, traffic
from avfeed._storage.range_cache import memory
from avfeed.outputs import Audio
from avfeed.recipes import Frames, LipSync, Waveform
from tests.support.clocks import wait_until
from tests.support.loading import digests
from tests.support.s3 import ACCESS_KEY, SECRET_KEY, s3, s3_server  # noqa: F401
from tests.support.sound_files import Kind, write_kind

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
    s3.proxy.gather(8)
    assert len(epoch(catalog, WAVES)) == 6
    assert s3.proxy.most_in_flight >= 8


@pytest.mark.parametrize("form", [None, "pcm", "flac", "original"])
def test_augmented_speech_is_the_same_from_a_store(s3, tmp_path, form):
    folder = tmp_path / "clips"
    folder.mkdir()
    for kind in Kind(".mp3", "libmp3lame", 48000), Kind(".opus", "libopus", 48000), Kind(".flac", "PCM_24", 16000):
        write_kind(folder, kind)
    remote = s3.put_folder(folder)

    def recipe(noises):
        return avfeed.Sample(avfeed.Window(1), x=Audio(16000, T.Speed(), T.Noise(noises), T.Fbank()))

    sources = folder, remote
    if form is not None:
        avfeed.pack(folder, tmp_path / "pack", recipe(folder), audio=form)
        sources = tmp_path / "pack", s3.put_folder(tmp_path / "pack", "pack")
    here, there = (
        avfeed.Loader(source, recipe(noises), max_seconds=1)
        for source, noises in zip(sources, (folder, remote), strict=True)
    )
    with here, there:
        assert digests([*here, *here]) == digests([*there, *there])
    assert bool(there.stats.slow_path) == (form == "pcm")


def noise_files(s3, folder, count, samples):
    """A catalog of WAV files on the store, of which nothing is in memory."""
    folder.mkdir()
    for number in range(count):
        soundfile.write(folder / f"{number}.wav", np.random.default_rng(number).uniform(-1, 1, samples), 16000)
    catalog = avfeed.scan(s3.put_folder(folder))
    forget_remote()
    s3.proxy.reset()
    return catalog


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 1}, {"processes": 1}], ids=str)
def test_items_that_queue_get_more_requests_in_flight(s3, tmp_path, options):
    catalog = noise_files(s3, tmp_path / "small", 400, 1000)
    steps = {catalog[row].path.rpartition("/")[2]: row // 10 for row in range(400)}
    due, held = [threading.Event() for _ in range(40)], set()

    def hold_until_due(path):
        """The store is the bottleneck: it answers for an item only when the trainer waits for that item's batch."""
        name = path.rpartition("/")[2]
        held.add(name)
        due[steps[name]].wait()
        held.discard(name)

    with avfeed.Loader(catalog, WAVES, batch_size=10, shuffle=False, **options) as loader:
        s3.proxy.wait, batches = hold_until_due, iter(loader)
        try:
            for step in range(25):
                due[step].set()
                next(batches)
            wait_until(lambda: len(held) > 64)
            assert len(held) <= 128 + 16
        finally:
            for event in due:
                event.set()
        assert len(list(batches)) == 15


def test_the_look_ahead_doubles_only_while_items_queue():
    gate = threading.Event()
    prefetcher = Prefetcher(SimpleNamespace(remote=True, fetch=lambda *_: gate.wait()))

    def ask(count):
        rows = np.arange(count)
        prefetcher.fetch(SimpleNamespace(groups=[(0, 0, count)], rows=rows, keys=rows, key=None, notice=None))

    def drain():
        gate.set()
        wait_until(lambda: prefetcher._fetched == prefetcher._asked)
        gate.clear()

    seen = []
    for queued in (100, 8, 8, 100, 100, 100, 200, 300, 300):
        ask(queued)
        ask(1)
        seen.append(prefetcher.ahead)
        drain()
    prefetcher.stop()
    assert seen == [64, 64, 64, 128, 128, 256, 256, 256, 256]
    assert len(prefetcher._threads._threads) == 128


def test_the_threads_for_single_items_start_only_with_the_first_item():
    before = set(threading.enumerate())
    prefetcher = Prefetcher(SimpleNamespace(remote=True, fetch=lambda *_: None))
    assert set(threading.enumerate()) <= before
    rows = np.arange(1)
    prefetcher.fetch(SimpleNamespace(groups=[(0, 0, 1)], rows=rows, keys=rows, key=None, notice=None))
    started = [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("avfeed-fetch")]
    prefetcher.stop()
    assert len(started) == 32


def test_large_items_are_fetched_no_further_ahead_than_memory_holds(s3, tmp_path, monkeypatch):
    catalog = noise_files(s3, tmp_path / "large", 200, 8000)
    monkeypatch.setattr(memory, "limit", 64 * 16000)
    with avfeed.Loader(catalog, WAVES, batch_size=2, workers=0, shuffle=False) as loader:
        batches = iter(loader)
        list(islice(batches, 40))
        before = traffic().bytes
        list(islice(batches, 50))
    assert traffic().bytes - before < (100 + 20) * 16044  # each item once, and those on their way


def test_a_users_recipe_is_not_sent_the_whole_of_a_large_file(s3, tmp_path, monkeypatch):
    catalog = noise_files(s3, tmp_path / "long", 1, 4 << 20)
    monkeypatch.setattr(opening, "_SMALL", 4 << 20)
    before = traffic().bytes
    epoch(catalog, lambda item, rng: {"audio": item.read_audio(100.0, 101.0).samples})
    assert traffic().bytes - before < 2 << 20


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
