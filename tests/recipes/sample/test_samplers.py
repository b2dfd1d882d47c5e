"""`Spread`, `At`, keyframe starts and lists of frames."""

import json
from collections import Counter

import av
import numpy as np
import pytest
from PIL import Image as Picture

import avfeed
from avfeed import At, Sample, Spread, Window
from avfeed import transforms as T
from avfeed.outputs import Array, Audio, Column, Video
from tests.recipes.sample.corpus import epochs, left_out, load, write_frame_folder, write_manifest, write_ramp
from tests.support import AWKWARD
from tests.support.marked_videos import write_marked
from tests.support.picture_marks import draw_picture, read_marks
from tests.support.sound_marks import assert_soundtrack

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

EXPECTED = json.loads((AWKWARD / "expected.json").read_text(encoding="utf-8"))


def marks(batch, name="video"):
    return [read_marks(row[:length]) for row, length in zip(batch[name], batch[f"{name}_lengths"], strict=True)]


@pytest.mark.parametrize("name", ["bframes.mp4", "open_gop.mp4", "copy_cut.mp4", "vp9.webm", "mpeg4_bframes.avi"])
def test_keyframes_are_the_frames_that_the_decoder_marks(name):
    with av.open(str(AWKWARD / name)) as container:
        is_key = [frame.key_frame for frame in container.decode(video=0)]
    with avfeed.open_video(AWKWARD / name) as video:
        assert len(video) == len(is_key) and video.keyframes.tolist() == np.flatnonzero(is_key).tolist()


def test_keyframes_of_a_span_count_from_its_first_frame_and_a_folders_are_all_frames(videos, tmp_path):
    spans = [{"path": str(videos / "a.mp4"), "offset": 0.4, "duration": seconds} for seconds in (0.8, 0.08)]
    found = []
    for item in [*avfeed.scan(spans), *avfeed.scan([write_frame_folder(tmp_path / "f", 3)], kind="frames")]:
        with item.open_video() as video:
            found.append(video.keyframes.tolist())
    assert found == [[2, 14], [], [0, 1, 2]]


def test_spread_takes_the_centre_of_each_segment_and_repeats_frames_of_a_short_item(videos):
    batch = load(videos, Sample(Spread(4), video=Video()))
    assert marks(batch) == [[5, 15, 25, 35], [1, 3, 6, 8], [7, 22, 37, 52]]
    np.testing.assert_allclose(batch["video_times"][0], [0.2, 0.6, 1.0, 1.4])
    assert batch["start_seconds"].tolist() == [0, 0, 0]
    assert marks(load([videos / "b.mp4"], Sample(Spread(20), video=Video()))) == [np.arange(10).repeat(2).tolist()]


def test_spread_splits_time_where_the_rate_varies_and_audio_is_the_whole_items():
    expected = EXPECTED["variable_rate.mp4"]
    batch = load([AWKWARD / "variable_rate.mp4"], Sample(Spread(6), video=Video(), audio=Audio(16000)))
    centres = (np.arange(6) + 0.5) * expected["end"] / 6
    assert marks(batch) == [(np.searchsorted(expected["times"], centres, "right") - 1).tolist()]
    assert batch["audio_lengths"][0] == pytest.approx(expected["end"] * 16000, abs=200)
    assert_soundtrack(batch["audio"][0], 16000, 0, expected["audio"])


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({"fps": 5}, [8, 2, 10]),
        ({"fps": 5, "max_frames": 9, "multiple": 4}, [8, 4, 8]),
        ({"fps": 100}, [40, 10, 60]),
        ({"max_frames": 16}, [16, 10, 16]),
    ],
)
def test_spread_by_rate_gives_each_item_its_own_number_of_frames(videos, options, counts):
    recipe = Sample(Spread(**options), video=Video())
    batch = load(videos, recipe)
    assert batch["video_lengths"].tolist() == counts and batch["video"].shape[1] == max(counts)
    assert marks(batch)[1] == [int((k + 0.5) * 10 / counts[1]) for k in range(counts[1])]
    assert not batch["video"][1, counts[1] :].any()
    assert recipe.sizes(avfeed.scan(videos)).tolist() == [count * 64 * 96 for count in counts]
    ragged = load(videos, recipe, ragged=True)
    assert [read_marks(row) for row in ragged["video"]] == marks(batch)


def test_jitter_reaches_every_frame_of_each_segment_and_no_other(videos):
    drawn = [marks(batch)[0] for batch in epochs([videos / "b.mp4"], Sample(Spread(3, jitter=True), video=Video()), 40)]
    assert [set(frames) for frames in zip(*drawn, strict=True)] == [{0, 1, 2, 3}, {4, 5, 6}, {7, 8, 9}]


def test_spread_takes_a_keyframe_where_its_segment_has_one_and_is_exact_elsewhere(videos):
    def drawn(count, **options):
        recipe = Sample(Spread(count, keyframes=True, **options), video=Video())
        return [marks(batch)[0] for batch in epochs([videos / "c.mp4"], recipe, 20 if options else 1)]

    assert drawn(2) == [[12, 48]]
    assert drawn(10) == [[0, 9, 12, 21, 24, 33, 36, 45, 48, 57]]
    assert [set(frames) for frames in zip(*drawn(2, jitter=True), strict=True)] == [{0, 12, 24}, {36, 48}]


def test_spread_reads_folders_and_pictures_and_needs_times_only_for_a_rate(videos, tmp_path):
    Picture.fromarray(draw_picture(7, 96, 64)).save(tmp_path / "p.png")
    files = [write_frame_folder(tmp_path / "f", 8), tmp_path / "p.png", videos / "b.mp4"]
    assert marks(load(files, Sample(Spread(2), video=Video()))) == [[2, 6], [7, 7], [2, 7]]
    by_rate = Sample(Spread(fps=10, multiple=2), video=Video())
    assert marks(load(files, by_rate)) == [[7, 7], [1, 3, 6, 8]]
    assert left_out(files, by_rate) == {"frames with no times (give the rows an fps)": 1}


def test_spread_picks_frames_of_a_second_medium_beside_audio_in_path(videos, tmp_path):
    rows = [{"path": str(write_ramp(tmp_path / "a.wav", 4000)), "clip": str(videos / "a.mp4")}]
    batch = load(rows, Sample(Spread(2), audio=Audio(8000), video=Video(source="clip")))
    assert marks(batch) == [[10, 30]] and batch["audio_lengths"].tolist() == [4000]


@pytest.mark.parametrize("spread", [Spread(2), Spread(max_frames=2)], ids=repr)
def test_another_video_stands_in_for_an_absent_clock(videos, spread):
    rows = [{"path": None, "other": str(videos / "b.mp4")}, {"path": str(videos / "b.mp4"), "other": None}]
    recipe = Sample(spread, video=Video(optional=True), other=Video(source="other", optional=True))
    batch = load(rows, recipe, format="chat")
    assert (marks(batch), marks(batch, "other")) == ([[], [2, 7]], [[2, 7], []])


def test_at_takes_the_nearest_frames_of_each_video_in_the_listed_order(videos):
    files = {"path": str(videos / "a.mp4"), "wrist": str(videos / "c.mp4")}
    rows = [{**files, "t": [1.23, 0.1, 0.1, 0]}, {**files, "t": [1.6]}]
    batch = load(rows, Sample(At("t"), video=Video(), wrist=Video(source="wrist")))
    assert marks(batch) == [[31, 2, 2, 0], [39]]
    assert marks(batch, "wrist") == [[37, 3, 3, 0], [48]]
    np.testing.assert_allclose(batch["video_times"][0], [1.24, 0.08, 0.08, 0])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [(['"[0.2, 0.4]"', "[1]"], [[5, 10], [25]]), (["0.2 0.4", "1"], [[5, 10], [25]]), (["0.2", "1"], [[5], [25]])],
)
def test_at_reads_times_as_a_csv_file_holds_them(videos, tmp_path, cells, expected):
    (tmp_path / "m.csv").write_text("path,When\n" + "".join(f"{videos / 'a.mp4'},{cell}\n" for cell in cells))
    assert marks(load(tmp_path / "m.csv", Sample(At("When"), video=Video()))) == expected


def test_at_leaves_out_rows_whose_times_are_missing_or_outside_and_names_a_bad_cell(videos):
    path, recipe = str(videos / "b.mp4"), Sample(At("t"), video=Video())
    rows = [{"path": path, "t": times} for times in ([0.1], [], None, [0.1, 3.0], [-1.0], [None])]
    assert left_out(rows, recipe) == {"no times in 't'": 2, "a time in 't' outside the video": 3}
    with pytest.raises(avfeed.ManifestError, match=r"b\.mp4: the row's 't' must be a list of numbers, got '0:01'"):
        avfeed.Loader([{"path": path, "t": "0:01"}], recipe)
    with pytest.raises(ValueError, match="no column 't'"):
        avfeed.Loader([path], recipe)


@pytest.mark.parametrize("window", [{"frames": 4, "stride": 4}, {"seconds": 0.5, "fps": 8}])
def test_a_keyframe_start_is_any_keyframe_that_leaves_room(videos, window):
    batches = epochs([videos / "a.mp4"], Sample(Window(**window, start="keyframe"), video=Video()), 30)
    assert {(marks(batch)[0][0], batch["start_seconds"].item()) for batch in batches} == {
        (0, 0),
        (12, 0.48),
        (24, 0.96),
    }


def test_a_keyframe_start_moves_on_to_an_arrays_grid_and_is_0_without_a_keyframe(videos):
    rows = [{"path": str(videos / "a.mp4"), "units": list(range(8))}]
    recipe = Sample(Window(0.2, start="keyframe"), video=Video(), units=Array(source="units", rate=5))
    starts = {(marks(batch)[0][0], batch["units"].item()) for batch in epochs(rows, recipe, 30)}
    assert starts == {(0, 0), (15, 3), (25, 5)}
    span = [{"path": str(videos / "a.mp4"), "offset": 0.12, "duration": 0.32}]
    batches = epochs(span, Sample(Window(frames=2, start="keyframe"), video=Video()), 5)
    assert all(marks(batch) == [[3, 4]] for batch in batches)


@pytest.fixture(scope="module")
def pictures_among_videos(videos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    for name, size in ("wide", (96, 64)), ("tall", (64, 96)):
        Picture.fromarray(draw_picture(7, *size)).save(folder / f"{name}.png")
    write_marked(folder / "tall.mp4", frames=30, size=(64, 96))
    files = [*sorted(videos.iterdir()), *sorted(folder.iterdir())]
    return write_manifest(folder / "m.jsonl", [{"path": str(file), "name": file.name} for file in files])


@pytest.mark.parametrize("options", [{"batch_size": 2}, {"max_tokens": 40_000}, {"batch_size": 2, "processes": 1}])
def test_each_item_takes_the_largest_count_that_fits_and_a_batch_has_one_shape(pictures_among_videos, options):
    buckets = T.Buckets([(32, 48), (48, 32)])
    recipe = Sample(Window(frames=[1, 5, 13], fps=10), video=Video(buckets), name=Column("name"))
    shapes = {}
    with avfeed.Loader(pictures_among_videos, recipe, **options) as loader:
        for batch in loader:
            assert (batch["video_lengths"] == batch["video"].shape[1]).all()
            assert batch["video"][:, :, 0].size <= options.get("max_tokens", np.inf)
            shapes |= dict.fromkeys(batch["name"], batch["video"].shape[1:])
            for name, row, times in zip(batch["name"], marks(batch), batch["video_times"], strict=True):
                rate = 30 if name == "c.mp4" else 25
                assert row == ([7] if name.endswith(".png") else np.rint(times * rate).tolist())
                np.testing.assert_allclose(np.diff(times), 0.1, atol=0.04)
    assert shapes == {
        **dict.fromkeys(["a.mp4", "c.mp4"], (13, 3, 32, 48)),
        **dict.fromkeys(["b.mp4", "wide.png"], (1, 3, 32, 48)),
        "tall.mp4": (5, 3, 48, 32),
        "tall.png": (1, 3, 48, 32),
    }


def test_a_corpus_of_pictures_mixes_with_one_of_videos(videos, tmp_path):
    pictures = avfeed.scan(write_frame_folder(tmp_path / "f", 2), kind="image")
    sources = avfeed.mix({"pictures": pictures, "videos": [videos / "a.mp4"]})
    batches = epochs(sources, Sample(Window(frames=np.array([1, 5]), fps=10), video=Video()), 2, batch_size=2)
    assert {(batch["source"][0], batch["video"].shape[:2]) for batch in batches} == {
        ("pictures", (2, 1)),
        ("videos", (1, 5)),
    }


def test_the_labels_of_a_list_are_its_counts_and_audio_covers_each():
    rows = [{"path": str(AWKWARD / "plain.mp4"), "offset": 0.0, "duration": seconds} for seconds in (0.2, 1, 1, 3, 3)]
    recipe = Sample(Window(frames=[4, 16], fps=8), video=Video(), audio=Audio(16000))
    assert left_out(rows, recipe) == {"shorter than 0.5 s (short='pad' keeps them)": 1}
    batches = epochs(rows, recipe, 1, batch_size={4: 2, 16: 1})
    assert Counter(batch["audio"].shape for batch in batches) == {(2, 8000): 1, (1, 32000): 2}
    for batch in batches:
        assert_soundtrack(batch["audio"][0], 16000, batch["start_seconds"][0], EXPECTED["plain.mp4"]["audio"])
    assert [len(row) for row in load(rows, recipe, batch_size=4, ragged=True)["video"]] == [4, 4, 16, 16]


@pytest.mark.parametrize(("short", "expected"), [("pad", [0, 4, 8, 8]), ("loop", [0, 4, 8, 2])])
def test_an_item_that_no_count_fits_is_filled_up_to_the_smallest(videos, short, expected):
    batch = load([videos / "b.mp4"], Sample(Window(frames=[4, 8], stride=4, short=short), video=Video()))
    assert read_marks(batch["video"][0]) == expected


def test_a_subclass_changes_what_spread_drew(videos):
    class Backwards(Sample):
        def draw(self, item, rng):
            return {"frames": super().draw(item, rng)["frames"][::-1]}

    assert marks(load([videos / "a.mp4"], Backwards(Spread(fps=2.5), video=Video()))) == [[35, 25, 15, 5]]


def test_seeds_keep_their_draws(videos):
    def drawn(window):
        return [marks(batch)[0] for batch in epochs([videos / "c.mp4"], Sample(window, video=Video()), 3, seed=1)]

    assert drawn(Spread(3, jitter=True)) == [[14, 22, 52], [17, 34, 45], [9, 23, 48]]
    assert drawn(Window(frames=1, start="keyframe")) == [[0], [36], [24]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Spread(), "either a number of frames"),
        (lambda: Spread(8, fps=2), "either a number of frames"),
        (lambda: Spread(6, multiple=4), "not a multiple of 4"),
        (lambda: Spread(fps=1, max_frames=2, multiple=4), "less than multiple"),
        (lambda: Spread(4, jitter="no"), "True or False"),
        (lambda: At([1.0]), "name of a column"),
        (lambda: Window(frames=[]), "a list of numbers, got an empty list"),
        (lambda: Window(frames=[1, 0]), "at least 1"),
        (lambda: Sample(Spread(4), audio=Audio(8000)), "needs a Video"),
        (lambda: Sample(Window(1, start="keyframe"), audio=Audio(8000)), "needs a Video as the clock"),
        (lambda: Sample(Window(frames=[1, 2], fps=8), a=Audio(8000), v=Video(source="v")), "Video as the clock"),
        (lambda: Sample(window=Spread(4), video=Video()), "first argument"),
    ],
)
def test_impossible_samplers_are_refused_when_they_are_made(make, message):
    with pytest.raises(ValueError, match=message):
        make()
