"""Saved catalogs with JSON columns, lists of files, rows with no media, channels and speeds keep opening."""

from pathlib import Path

import numpy as np

import avfeed

FROZEN = Path(__file__).parents[1] / "data/frozen/catalog-1-lists"


def test_saved_conversations_keep_their_values_and_files():
    catalog = avfeed.scan(FROZEN / "chat.arrow")
    assert [item["messages"] for item in catalog] == [[{"type": "image"}, {"text": "Which?"}], "Hello", []]
    levels = [[avfeed.read_image(path)[0, 0, 0] for path in item.paths_of()] for item in catalog]
    assert levels == [[50, 200], [], [200]]
    assert [item["num_frames"] for item in catalog] == [2, None, 1]


def test_saved_windows_keep_their_channel_and_speed():
    catalog = avfeed.scan(FROZEN / "cuts.arrow")
    assert [(item["offset"], item["duration"]) for item in catalog] == [(0.0, 0.1), (0.1, 0.1)]
    for item in catalog:
        (samples,) = item.read_audio().samples
        # The second channel has 400 Hz, played 1.25 times as fast; a bin is 10 Hz wide.
        assert len(samples) == 800 and np.abs(np.fft.rfft(samples)).argmax() == 50
