import numpy as np
import pyarrow as pa
import pytest
import soundfile

import avfeed
from avfeed import Sample
from avfeed.outputs import Audio, Text
from avfeed.recipes import Waveform
from tests.recipes.speech_files import assert_same_batches, epoch, noise
from tests.scan.corpus import column, ramp, samples, write
from tests.support import AWKWARD

CHAT = [[{"type": "audio"}, {"type": "text", "text": "Why?"}], "Hello", None]


@pytest.mark.parametrize(
    ("values", "cells"),
    [
        (np.arange(3), [0, 1, 2]),
        (np.array(["a", "b", "c"]), ["a", "b", "c"]),
        (np.arange(6).reshape(3, 2), [[0, 1], [2, 3], [4, 5]]),
        ([np.arange(2), np.arange(1), None], [[0, 1], [0], None]),
        (range(3), [0, 1, 2]),
        (pa.chunked_array([["a"], ["b", None]]), ["a", "b", None]),
        (CHAT, CHAT),
        ("en", ["en"] * 3),
        (np.float32(0.5), [0.5] * 3),
        ({"a": 1}, [{"a": 1}] * 3),
        (None, [None] * 3),
    ],
)
def test_a_column_holds_what_it_was_given_also_when_saved(recordings, tmp_path, values, cells):
    catalog = avfeed.scan(recordings)
    catalog.with_columns(extra="old").with_columns(extra=values).save(tmp_path / "c.arrow")
    assert [item["extra"] for item in avfeed.scan(tmp_path / "c.arrow")] == cells
    assert "extra" not in catalog[0]


def test_a_catalog_does_not_follow_later_changes_to_an_array(recordings):
    scores = np.zeros(3)
    catalog = avfeed.scan(recordings).with_columns(score=scores)
    scores += 1
    assert column(catalog, "score") == [0, 0, 0]


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        ({"x": [1, 2]}, ValueError, "'x' has 2 values, but the catalog has 3 rows"),
        ({"x": len}, TypeError, "an array, a list or one value"),
        ({"path": "a.wav"}, ValueError, "'path' is avfeed's own"),
        ({"num_samples": 5}, ValueError, "avfeed's own"),
        ({"_speed": 2.0}, ValueError, "avfeed's own"),
        ({"offset": [0, -1, 0]}, ValueError, "row 1: -1 is not a possible offset"),
        ({"duration": "long"}, ValueError, "must hold numbers"),
    ],
)
def test_a_bad_column_is_refused(recordings, columns, error, message):
    with pytest.raises(error, match=message):
        avfeed.scan(recordings).with_columns(**columns)


def test_new_columns_keep_the_draws_and_reach_batches_and_packs(recordings, tmp_path):
    catalog = avfeed.scan(recordings)
    texts = catalog.with_columns(text=["a", "b", "c"])
    crops = Waveform(max_samples=4000)
    assert_same_batches(epoch(texts, crops), epoch(catalog, crops))
    assert texts.names_digest() == catalog.names_digest()
    recipe = Sample(audio=Audio(16000), text=Text())
    pack = avfeed.scan(avfeed.pack(texts, tmp_path / "pack", recipe).path)
    assert_same_batches(epoch(pack, recipe), epoch(texts, recipe))
    pack.with_columns(text="new").save(tmp_path / "c.arrow")
    assert epoch(tmp_path / "c.arrow", recipe, batch_size=3)[0]["text"] == ["new"] * 3
    for name in "offset", "duration", "channel":
        with pytest.raises(ValueError, match=f"a pack has fixed each row's '{name}'"):
            pack.with_columns(**{name: 1})


@pytest.mark.parametrize("listing", ["path\nb.wav\n", "path,duration\nb.wav,1.25\n"], ids=["probed", "listed"])
def test_offset_and_duration_set_the_span(recordings, listing):
    catalog = avfeed.scan(write(recordings / "m.csv", listing))
    for span, wanted in [
        ({"duration": 0.5}, ramp(8000)),
        ({"offset": 1}, ramp(20000)[16000:]),
        ({"offset": 0.25, "duration": 0.5}, ramp(12000)[4000:]),
    ]:
        np.testing.assert_array_equal(samples(catalog.with_columns(**span)[0]), wanted)


def test_a_span_outside_its_file_is_an_error_until_it_is_corrected(recordings):
    for catalog in avfeed.scan([recordings / "sub/c.flac"]), avfeed.scan([AWKWARD / "plain.mp4"]):
        wrong = catalog.with_columns(offset=1, duration=9)
        assert "span reaches 10 s" in wrong[0]["error"]
        item = wrong.with_columns(duration=0.4)[0]
        assert (item["error"], item["duration"], item.get("num_frames", 10)) == (None, 0.4, 10)


def test_channel_picks_and_is_validated(tmp_path):
    soundfile.write(tmp_path / "a.wav", pair := noise(800, channels=2), 16000)
    wrong = avfeed.scan(tmp_path).with_columns(channel=2)
    assert "it has 2 channels" in wrong[0]["error"]
    [item] = wrong.with_columns(channel=1)
    assert item["error"] is None and np.array_equal(samples(item), pair[:, 1])
