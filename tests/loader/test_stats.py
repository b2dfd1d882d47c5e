import time
import warnings

import pytest

from avfeed import AvfeedWarning, Loader
from avfeed.recipes import Waveform
from tests.support.loading import draw


def test_stats_count_items_and_padding(catalog):
    loader = Loader(catalog, Waveform(), batch_size=8)
    assert str(loader.stats) == "no batches yet"
    batches = list(loader)
    stats = loader.stats
    assert (stats.items, stats.batches, stats.failed) == (23, 3, 0)
    assert stats.padding == pytest.approx(
        sum(b["padding_mask"].sum() for b in batches) / sum(b["audio"].size for b in batches)
    )
    assert "max_tokens=" in str(stats)


def test_a_slow_file_is_named_and_the_wait_is_seen(catalog):
    def slow(item, rng):
        time.sleep(0.5 * (item.index == 13))
        return draw(item, rng)

    loader = Loader(catalog, slow, batch_size=4, shuffle=False, workers=0)
    list(loader)
    assert loader.stats.slowest[0][0].endswith("013.wav")
    assert loader.stats.wait_share > 0.5
    assert "workers=0; raise it" in loader.stats.advice[0]


@pytest.mark.slow
def test_starved_threads_are_noticed_and_said_once(catalog):
    def hog(item, rng):
        deadline = time.perf_counter() + 0.03
        while time.perf_counter() < deadline:
            pass
        return {}

    with warnings.catch_warnings(record=True) as caught, Loader(catalog, hog, workers=2) as loader:
        warnings.simplefilter("always")
        for _ in range(4):
            list(loader)
    assert [(warning.category, "processes=1" in str(warning.message)) for warning in caught] == [(AvfeedWarning, True)]
    assert "processes=1" in loader.stats.advice[0]
