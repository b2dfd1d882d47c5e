import threading
import time
import tracemalloc
import warnings

import numpy as np
import pytest

from avfeed import AvfeedError, AvfeedWarning, Loader, ManifestError, MediaError, StorageError
from avfeed._loader.patience import Patience
from avfeed._loader.replacements import pick_replacement
from avfeed.recipes import Waveform
from tests.support.clocks import run_timeout_only_while
from tests.support.loading import Noise, counted, digests, draw

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")


def read(item, rng):
    return {"name": item.path[-7:], "samples": item.read_audio().samples.shape[1]}


@pytest.mark.parametrize("recipe", [Noise(), read], ids=["rows", "function"])
def test_a_bad_file_gets_a_marked_stand_in_and_one_warning(damage, recipe):
    catalog = damage(3, 11)
    loader = Loader(catalog, recipe, batch_size=4, columns=["row_id"], workers=3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batches = [*loader, *loader]
    assert sorted(str(warning.message).split(":")[0][-7:] for warning in caught) == ["003.wav", "011.wav"]
    assert sorted(failure.index for failure in loader.failures) == [3, 11]
    assert sorted(counted(batches[:6])) == sorted(set(range(23)) - {3, 11})
    for batch in batches:
        assert batch["failed"].tolist() == np.isin(batch["index"], [3, 11]).tolist()
        assert batch["name"] == [f"{row:03d}.wav" for row in batch["row_id"]]
        assert batch["samples"].tolist() == [catalog[row]["num_samples"] for row in batch["row_id"]]
    assert digests(batches[:6]) == digests(Loader(catalog, recipe, batch_size=4, columns=["row_id"], workers=0))


def test_stand_ins_are_no_larger_and_keep_the_budget(catalog, damage):
    sizes = catalog.table["num_samples"].to_numpy()
    bad = np.argsort(sizes)[[0, 5, 6, 22]]
    batches = list(Loader(damage(*bad), Waveform(), max_tokens=100_000))
    assert sum(batch["failed"].sum() for batch in batches) == 4
    for batch in batches:
        assert batch["audio"].size <= 100_000
        assert (batch["lengths"] <= np.maximum(sizes[batch["index"]], np.sort(sizes)[1])).all()


def test_raise_names_the_file_at_its_own_step(damage):
    loader = Loader(damage(9), Waveform(), batch_size=4, shuffle=False, on_error="raise")
    with pytest.raises(MediaError, match=r"009\.wav"):
        list(loader)
    assert loader.step == 2


def test_many_failures_end_the_run_unless_allowed(damage):
    catalog = damage(*range(12))
    with pytest.raises(MediaError, match=r"max_failure_share=0\.05"):
        list(Loader(catalog, Waveform(), batch_size=4))
    assert sorted(counted(Loader(catalog, Waveform(), batch_size=4, max_failure_share=1))) == list(range(12, 23))


def test_a_long_good_run_does_not_hide_a_disk_that_fails(monkeypatch):
    monkeypatch.setattr("avfeed._loader.failures._WINDOW", 1000)

    class Failing:
        """One item in 25 is bad, which is allowed. From item 20,000 on, so is one in 5."""

        def __len__(self):
            return 24_000

        def __getitem__(self, index):
            if index % 25 == 0 or (index >= 20_000 and index % 5 == 0):
                raise MediaError(str(index), "gone")
            return index

    loader = Loader(Failing(), batch_size=100, shuffle=False, workers=0)
    with pytest.raises(MediaError, match=r"failures in the last 1,000 items tried"):
        list(loader)
    assert 200 <= loader.step < 203


def test_a_corpus_that_went_bad_ends_in_an_error(damage):
    with pytest.raises(MediaError, match=r"(?s)no good item.*also bad"):
        next(iter(Loader(damage(*range(23)), Noise(), max_failure_share=1)))


def test_junk_is_counted_at_the_start_and_only_junk_is_an_error(speech_folder, tmp_path):
    (tmp_path / "junk.wav").write_text("junk")
    with pytest.raises(ManifestError, match=r"junk\.wav"):
        Loader(tmp_path, Waveform())
    with pytest.warns(AvfeedWarning, match=r"leaving out 1 of 2 items: 1 could not be read.*junk\.wav"):
        loader = Loader([speech_folder / "000.wav", tmp_path / "junk.wav"], Waveform())
    assert counted(loader) == [0]
    assert loader.stats.left_out == {"could not be read": 1}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", [KeyError, OSError, StorageError])
def test_a_bug_or_an_outage_is_not_a_bad_file(catalog, workers, kind):
    def buggy(item, rng):
        if item.index == 5:
            raise kind("oops")
        return draw(item, rng)

    loader = Loader(catalog, buggy, batch_size=4, workers=workers)
    with pytest.raises(kind, match=r"while loading .*005\.wav"):
        list(loader)
    assert loader.failures == []


def test_a_stall_names_its_item(catalog, monkeypatch):
    stalled, release = threading.Event(), threading.Event()
    run_timeout_only_while(monkeypatch, stalled.is_set)
    monkeypatch.setattr("avfeed._loader.thread_pool._JOIN_SECONDS", 0)

    def stuck(item, rng):
        if item.index == 1:
            stalled.set()
            release.wait()
        return {}

    with pytest.raises(AvfeedError, match=r"stuck on [^,]*001\.wav\. "):
        list(Loader(catalog, stuck, batch_size=2, shuffle=False, workers=1, timeout=0.01))
    release.set()


def test_a_job_suspended_for_longer_than_the_timeout_goes_on(monkeypatch):
    resumed, real_waits = threading.Event(), Patience.waits

    def suspended_during_the_first_wait(patience, timeout):
        waits = real_waits(patience, timeout)
        yield next(waits)
        time.sleep(2 * timeout)  # The real clock passes the deadline. Oversleeping changes nothing.
        for _ in waits:
            resumed.set()
            yield 600

    monkeypatch.setattr(Patience, "waits", suspended_during_the_first_wait)
    monkeypatch.setattr("avfeed._loader.threads.waited_within", lambda seconds: False)
    (batch,) = Loader([0], lambda samples: {"resumed": resumed.wait()}, workers=1, timeout=0.01)
    assert batch["resumed"]


def test_finding_a_rare_small_stand_in_takes_little_memory():
    sizes = np.full(1 << 20, 100, np.int32)
    sizes[[7, 500_000, 900_000]] = 5, 3, 4
    source = Loader(range(len(sizes)), sizes=sizes)._sources[0]
    tracemalloc.start()
    try:
        assert [pick_replacement(source, row, 1, {row}) for row in (7, 500_000)] == [900_000, 900_000]
        assert tracemalloc.get_traced_memory()[1] < 4 * len(sizes)
    finally:
        tracemalloc.stop()
