"""`Window(views=)` and `ThreeCrop`."""

import json

import numpy as np
import pytest

import avfeed
from avfeed import Sample, Spread, Window
from avfeed import transforms as T
from avfeed._media.video import files
from avfeed.outputs import Array, Audio, Column, Image, Text, Video
from tests.recipes.sample.corpus import RATE, load, steps_of, write_frame_folder, write_pairs
from tests.support import AWKWARD
from tests.support.engine import sent_to_device
from tests.support.pages import parse
from tests.support.picture_marks import read_marks
from tests.support.sound_marks import assert_soundtrack

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

PLAIN = AWKWARD / "plain.mp4"
SOUND = json.loads((AWKWARD / "expected.json").read_text(encoding="utf-8"))["plain.mp4"]["audio"]


def first_marks(views):
    return read_marks(views[:, 0])


def test_views_reach_from_the_first_start_to_the_last_and_a_lone_one_is_central(videos):
    def loaded(views):
        recipe = Sample(Window(frames=4, stride=4, views=views, short="loop"), video=Video(), name=Column("path"))
        return load(videos, recipe)

    batch = loaded(4)
    assert batch["video"].shape == (3, 4, 4, 3, 64, 96) and len(batch["name"]) == 3
    assert [first_marks(row) for row in batch["video"]] == [[0, 9, 18, 27], [0, 0, 0, 0], [0, 16, 31, 47]]
    assert read_marks(batch["video"][0, 3]) == [27, 31, 35, 39]
    assert batch["video_lengths"].tolist() == [[4] * 4] * 3
    np.testing.assert_allclose(batch["start_seconds"][0], [0, 0.36, 0.72, 1.08])
    np.testing.assert_array_equal(batch["video_times"][..., 0], batch["start_seconds"])
    assert [first_marks(row) for row in loaded(1)["video"]] == [[13], [0], [23]]


def test_keyframe_views_are_spaced_among_the_keyframes(videos):
    batch = load([videos / "c.mp4"], Sample(Window(frames=2, views=3, start="keyframe"), video=Video()))
    assert first_marks(batch["video"][0]) == [0, 24, 48]


def test_three_crop_multiplies_the_views_of_all_timed_outputs_in_one_decoding_pass(monkeypatch):
    passes, decode = [], files.decode_frames
    recipe = Sample(Window(0.4, fps=10, views=2), video=Video(T.ThreeCrop(64), layout="CTHW"), audio=Audio(16000))
    whole = load([PLAIN], Sample(Window(0.4, fps=10, views=2), video=Video()))["video"][0]
    monkeypatch.setattr(files, "decode_frames", lambda *arguments: passes.append(1) or decode(*arguments))
    batch = load([PLAIN], recipe)
    assert len(passes) == 1 and batch["audio"].shape == (1, 6, 6400)
    expected = np.concatenate([T.ThreeCrop(64)(window) for window in whole])
    np.testing.assert_array_equal(batch["video"][0], expected.swapaxes(1, 2))
    np.testing.assert_allclose(batch["start_seconds"][0], [0, 0, 0, 3.6, 3.6, 3.6])
    for audio, start in zip(batch["audio"][0], batch["start_seconds"][0], strict=True):
        assert_soundtrack(audio, 16000, start, SOUND)


def test_three_crop_reads_and_transforms_each_windows_audio_once(videos):
    calls = []

    def noisy(samples, rng):
        calls.append(1)
        return samples + rng.random(len(samples), np.float32)

    def loaded(crop):
        recipe = Sample(Window(0.4, fps=10, views=2), video=Video(crop(32)), audio=Audio(8000, noisy, optional=True))
        calls.clear()
        return load(videos, recipe), len(calls)

    (three, three_calls), (one, one_calls) = loaded(T.ThreeCrop), loaded(T.CenterCrop)
    assert three_calls == one_calls
    for key in "audio", "audio_lengths", "start_seconds":
        np.testing.assert_array_equal(three[key], one[key].repeat(3, axis=1))


def test_three_crop_alone_gives_three_views_of_a_spread_or_a_picture(videos, tmp_path):
    assert load(videos, Sample(Spread(2), video=Video(T.ThreeCrop(64))))["video"].shape == (3, 3, 2, 3, 64, 64)
    folder = write_frame_folder(tmp_path / "f", 2)
    batch = load(sorted(folder.iterdir()), Sample(crops=Image(T.ThreeCrop(64)), whole=Image()))
    np.testing.assert_array_equal(batch["crops"], T.ThreeCrop(64)(batch["whole"]).swapaxes(0, 1))
    assert batch["start_seconds"].shape == (2, 3)
    assert load([folder], Sample(Window(frames=1, views=2), video=Video()))["video"].shape == (1, 2, 1, 3, 64, 96)


def test_each_window_draws_its_own_steps_and_the_first_draws_as_without_views(videos):
    def loaded(**window):
        steps = T.RandomResizedCrop(32), T.ColorJitter(0.4)
        return load([videos / "b.mp4"], Sample(Window(frames=10, **window), video=Video(*steps)))["video"][0]

    views = loaded(views=3)
    np.testing.assert_array_equal(views[0], loaded())
    assert len({view.tobytes() for view in views}) == 3


@pytest.mark.parametrize("steps", [(), (T.Gain((0, 0)),)])
def test_audio_files_and_arrays_have_views_and_text_has_none(tmp_path, steps):
    outputs = {"audio": Audio(RATE, *steps), "units": Array(source=".npy", rate=50), "text": Text()}
    batch = load(write_pairs(tmp_path), Sample(Window(1, views=3), **outputs))
    assert batch["audio"].shape == (4, 3, RATE) and batch["text"][1] == "abab"
    assert batch["start_seconds"].tolist() == [[0, 0, 0], [0, 0.26, 0.5], [0, 0.5, 1], [0, 0.1, 0.2]]
    np.testing.assert_array_equal(steps_of(batch["audio"][..., 0]), batch["start_seconds"] * RATE + 1)
    np.testing.assert_array_equal(batch["units"][..., 0, 0], batch["start_seconds"] * 50)


def test_views_of_several_lengths_are_padded_and_a_budget_counts_them_all(videos):
    recipe = Sample(Window(0.4, views=2), video=Video(lambda clip, rng: clip[..., :8]))
    batch = load(videos, recipe)
    assert batch["video"].shape == (3, 2, 12, 3, 64, 8)
    assert batch["video_lengths"].tolist() == [[10, 10], [10, 10], [12, 12]] and not batch["video"][0, :, 10:].any()
    recipe = Sample(Window(frames=4, views=2), video=Video(T.ThreeCrop(32)))
    assert recipe.sizes(avfeed.scan(videos)).tolist() == [6 * 4 * 32 * 32] * 3


@pytest.mark.parametrize(
    "options", [{"device": "cpu"}, pytest.param({"processes": 1, "workers": 1}, marks=pytest.mark.slow)]
)
def test_views_are_the_same_from_a_device_and_from_a_worker_process(videos, options):
    steps = T.ThreeCrop(48), T.Grayscale(), T.Normalize(0.4, 0.2)
    recipe = Sample(Window(frames=12, views=2, short="pad"), video=Video(*steps), audio=Audio(8000, optional=True))
    expected, batch = load(videos, recipe), load(videos, recipe, batch_size=3, **options)
    for key in "video", "video_lengths", "video_times", "audio", "start_seconds":
        np.testing.assert_array_equal(batch[key], expected[key])
    assert sent_to_device(videos, recipe)[0]["video"].dtype == np.uint8


def test_a_users_draw_gives_a_start_for_each_view(videos, tmp_path):
    class Backwards(Sample):
        def draw(self, item, rng):
            return {"start": super().draw(item, rng)["start"][::-1]}

    class OneStart(Sample):
        def draw(self, item, rng):
            return {"start": 0.0}

    window = Window(0.2, views=2)
    assert first_marks(load([videos / "a.mp4"], Backwards(window, video=Video()))["video"][0]) == [35, 0]
    assert load(write_pairs(tmp_path), Backwards(window, audio=Audio(RATE)))["start_seconds"][0].tolist() == [0.8, 0]
    with pytest.raises(ValueError, match="must give start for each view"):
        load(videos, OneStart(window, video=Video()))


def test_a_subclass_that_fills_its_rows_sees_the_views(videos):
    class Inverted(Sample):
        def fill(self, item, rng, row):
            super().fill(item, rng, row)
            row["video"][1] = 255 - row["video"][1]

    arguments = {"video": Video()}
    plain, batch = (load(videos, kind(Window(frames=2, views=2), **arguments)) for kind in (Sample, Inverted))
    np.testing.assert_array_equal(batch["video"], np.stack([plain["video"][:, 0], 255 - plain["video"][:, 1]], 1))


def test_a_preview_shows_the_first_view():
    recipe = Sample(Window(frames=4, views=2), video=Video(T.ThreeCrop(64)), audio=Audio(16000))
    [card] = parse(avfeed.preview([PLAIN], recipe, batches=1, batch_size=1).html).all("article")
    assert len(card.track("video").all("img")) == 4 and "the first of 6 views" in card.text


def test_impossible_views_are_refused(videos):
    for make, message in [
        (lambda: Window(views=2), "needs a window's length"),
        (lambda: Window(1, views=0), "at least 1"),
        (lambda: Window(1, views=2, start="first"), "cannot go with start='first'"),
        (lambda: Video(T.ThreeCrop(8), T.ThreeCrop(4)), "one ThreeCrop"),
        (lambda: Video(T.ColorJitter(0.1), T.ThreeCrop(8)), "put it before ColorJitter"),
        (lambda: load(videos, Sample(Window(0.2, views=2), video=Video()), ragged=True), "leave ragged=True out"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()
