import warnings
from itertools import count
from types import SimpleNamespace

import pytest

from avfeed import AvfeedWarning, Loader
from avfeed._loader import threads
from avfeed.recipes import Waveform
from tests.support.clocks import mock_stats_clock
from tests.support.loading import draw


def test_stats_count_items_and_padding(catalog):
    loader = Loader(catalog, Waveform(), batch_size=8)
    assert str(loader.stats) == "no batches yet"
    batches = list(loader)
    found = loader.stats
    assert (found.items, found.batches, found.failed) == (23, 3, 0)
    assert found.padding == pytest.approx(
        sum(b["padding_mask"].sum() for b in batches) / sum(b["audio"].size for b in batches)
    )
    assert "max_tokens=" in str(found)


def test_a_slow_file_is_named_and_the_wait_is_seen(catalog, monkeypatch):
    clock = mock_stats_clock(monkeypatch)

    def slow(item, rng):
        clock.sleep(0.5 * (item.index == 13))
        return draw(item, rng)

    loader = Loader(catalog, slow, batch_size=4, shuffle=False, workers=0)
    list(loader)
    assert loader.stats.slowest[0][0].endswith("013.wav")
    assert loader.stats.wait_share > 0.5
    assert "workers=0; raise it" in loader.stats.advice[0]


@pytest.mark.parametrize(
    ("wake_seconds", "switches", "starved"),
    [(0.1, 3, True), (0.1, 1, False), (0.0002, 3, False)],
    ids=["waiting for the GIL", "waiting for a core", "waking on time"],
)
def test_starved_threads_are_noticed_and_said_once(catalog, monkeypatch, wake_seconds, switches, starved):
    clock = SimpleNamespace(perf_counter=count(0.0, wake_seconds).__next__, sleep=lambda seconds: None)
    monkeypatch.setattr(threads, "time", clock)
    monkeypatch.setattr(threads, "_PROBE_EVERY", 0)
    monkeypatch.setattr(threads, "_context_switches", count(0, switches).__next__)
    mock_stats_clock(monkeypatch)  # the trainer then waits for half of its time

    with warnings.catch_warnings(record=True) as caught, Loader(catalog, draw, workers=1) as loader:
        warnings.simplefilter("always")
        for _ in range(2):
            list(loader)
    said = [(warning.category, "processes=1" in str(warning.message)) for warning in caught]
    assert said == [(AvfeedWarning, True)] * starved
    assert ("processes=1" in loader.stats.advice[0]) == starved
