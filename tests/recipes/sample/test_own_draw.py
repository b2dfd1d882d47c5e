import numpy as np
import pytest

import avfeed
from avfeed import MediaError, Sample, Window
from avfeed._ops import native
from avfeed._waves.reader import WaveReader
from avfeed.outputs import Array, Audio, Video
from tests.recipes.sample.corpus import RATE, epochs, load, ramp, steps_of, write_pairs
from tests.support import AWKWARD
from tests.support.loading import digests
from tests.support.picture_marks import read_marks

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

PLAIN = AWKWARD / "plain.mp4"


def drawing(function, window=None, **outputs):
    class Own(Sample):
        def draw(self, item, rng):
            return function(item, rng)

    return Own(window, **outputs)


def test_drawn_starts_cut_all_outputs_in_one_native_call(tmp_path, monkeypatch):
    if native.lib is not None:
        monkeypatch.delattr(WaveReader, "_fill_row")
    outputs = {"audio": Audio(RATE), "km": Array(source="km", rate=50)}
    batch = load(
        write_pairs(tmp_path), drawing(lambda item, rng: {"start": 0.3 * item["speaker"]}, Window(0.5), **outputs)
    )
    assert batch["start_seconds"].tolist() == pytest.approx([0, 0.3, 0.6, 0.9])
    assert (batch["audio_lengths"].tolist(), batch["km_lengths"].tolist()) == ([4000] * 3 + [2400], [25] * 3 + [15])
    np.testing.assert_array_equal(steps_of(batch["audio"][3]), np.pad(ramp(2400, 7201), (0, 1600)))
    assert batch["km"][:, 0].tolist() == [0, 15, 30, 45]


def test_a_loop_goes_round_from_a_drawn_start(tmp_path):
    recipe = drawing(lambda item, rng: {"start": 0.75}, Window(0.5, short="loop"), audio=Audio(RATE))
    np.testing.assert_array_equal(
        steps_of(load(write_pairs(tmp_path), recipe)["audio"][0]), np.roll(ramp(8000), 2000)[:4000]
    )


@pytest.mark.parametrize("window", [None, Window(frames=4)], ids=repr)
@pytest.mark.parametrize(
    "drawn", [{"frames": [9, 2, 2, -1]}, {"times": [0.37, 0.08, 0.1, 1e3]}], ids=["frames", "times"]
)
def test_listed_frames_come_in_their_order_beside_the_whole_audio(drawn, window):
    with avfeed.open_video(PLAIN) as video:
        last, whole, times = len(video) - 1, video.audio(), video.times
    drawn = {"times": np.minimum(drawn["times"], times[-1])} if "times" in drawn else drawn
    batch = load([PLAIN], drawing(lambda item, rng: drawn, window, video=Video(), audio=Audio(16000)))
    assert read_marks(batch["video"][0]) == [9, 2, 2, last]
    np.testing.assert_array_equal(batch["video_times"][0], times[[9, 2, 2, last]])
    np.testing.assert_array_equal(batch["audio"][0], whole)


def test_a_start_beside_listed_frames_places_the_audio():
    recipe = drawing(
        lambda item, rng: {"start": 1.0, "frames": [0, 30]}, Window(0.5), video=Video(), audio=Audio(16000)
    )
    batch = load([PLAIN], recipe)
    assert (read_marks(batch["video"][0]), batch["start_seconds"].tolist()) == ([0, 30], [1.0])
    with avfeed.open_video(PLAIN) as video:
        np.testing.assert_array_equal(batch["audio"][0], video.audio(1.0, 1.5))


def test_passing_the_draw_through_changes_nothing(tmp_path):
    class Same(Sample):
        def draw(self, item, rng):
            return super().draw(item, rng)

    for source, window, outputs in [
        (write_pairs(tmp_path), Window(0.5), {"audio": Audio(RATE), "km": Array(source="km", rate=50)}),
        ([PLAIN], Window(frames=3, stride=4), {"video": Video(), "audio": Audio(16000)}),
        ([AWKWARD / "variable_rate.mp4"], Window(0.5, fps=8), {"video": Video(), "audio": Audio(16000)}),
    ]:
        assert digests(epochs(source, Same(window, **outputs), 5)) == digests(
            epochs(source, Sample(window, **outputs), 5)
        )


def test_draw_works_outside_a_loader_and_twice_gives_two_starts(tmp_path):
    item, rng = avfeed.scan(write_pairs(tmp_path))[2], np.random.default_rng(0)
    first, second = (Sample(Window(0.5), audio=Audio(RATE)).draw(item, rng)["start"] for _ in range(2))
    assert first != second and 0 <= min(first, second) <= max(first, second) <= 1.5


def test_an_item_that_a_draw_refuses_or_outlasts_gets_a_stand_in(tmp_path):
    def draw(item, rng):
        if item.index == 1:
            raise MediaError(item.path, "no event in it")
        return {"start": 1.1}

    with avfeed.Loader(
        write_pairs(tmp_path), drawing(draw, Window(0.1), a=Audio(RATE)), batch_size=4, shuffle=False
    ) as loader:
        assert next(iter(loader))["failed"].tolist() == [True, True, False, False]
        assert {failure.cause for failure in loader.failures} == {
            "it lasts 1 s, but draw gave a start of 1.1 s",
            "no event in it",
        }


@pytest.mark.parametrize(
    ("drawn", "error", "message"),
    [
        (0.5, ValueError, "draw must return"),
        ({"begin": 0}, ValueError, "draw must return"),
        ({"times": [0], "frames": [0]}, ValueError, "draw must return"),
        ({"start": -1}, ValueError, "0 seconds or more"),
        ({"start": float("nan")}, ValueError, "0 seconds or more"),
        ({"frames": [0.5]}, ValueError, "sequence of integers"),
        ({"frames": []}, ValueError, "sequence of integers"),
        ({"frames": range(5)}, ValueError, "5 frames, and the window holds 4"),
        ({"frames": [10_000]}, MediaError, "draw asked for frame 10000"),
        ({"times": [99]}, MediaError, "the frame at 99 s"),
    ],
)
def test_a_bad_draw_is_explained(drawn, error, message):
    with pytest.raises(error, match=message):
        load([PLAIN], drawing(lambda item, rng: drawn, Window(frames=4), video=Video()), on_error="raise")


def test_frames_need_a_video(tmp_path):
    with pytest.raises(ValueError, match="need a Video as the clock"):
        load(write_pairs(tmp_path), drawing(lambda item, rng: {"frames": [0]}, audio=Audio(RATE)))


def test_a_draw_may_not_list_more_frames_than_the_budget_counts_on():
    recipe = drawing(lambda item, rng: {"frames": [0] * 400}, video=Video())
    with pytest.raises(ValueError, match="400 frames, and max_tokens counts on"):
        load([PLAIN], recipe, max_tokens=10**7)
