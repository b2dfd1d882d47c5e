"""A frame's own time selects that frame, however it was rounded; any other time selects the frame on display."""

from fractions import Fraction

import numpy as np
import pytest

import avfeed
from avfeed import Sample, Window
from avfeed._media.video.files import VideoFile
from avfeed._media.video.image_sequence import FolderFiles, ImageSequence
from avfeed._media.video.rounded_times import span_frames, span_frames_at_rate
from avfeed.outputs import Video
from tests.support.marked_videos import write_marked
from tests.support.picture_marks import read_marks

ROUNDINGS = {
    "float32": lambda times: times.astype(np.float32).astype(np.float64),
    "float32 as text": lambda times: times.astype(np.float32).astype(str).astype(np.float64),
    "milliseconds": lambda times: times.round(3),
    "four decimals": lambda times: times.round(4),
    "truncated milliseconds": lambda times: np.floor(times * 1000 + 1e-6) / 1000,
    "milliseconds as float32": lambda times: times.round(3).astype(np.float32).astype(np.float64),
}
NTSC = Fraction(30000, 1001)


@pytest.fixture(scope="module", params=[(".mp4", 30), (".mkv", NTSC), (".ts", Fraction(24000, 1001))], ids=str)
def clip(request, tmp_path_factory):
    suffix, rate = request.param
    return write_marked(tmp_path_factory.mktemp("rounded") / f"a{suffix}", frames=60, rate=rate), float(rate)


def folder(count, fps):
    return ImageSequence(FolderFiles("frames", ["a.png"] * count), "frames", (8, 8), fps)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_rounded_time_selects_its_frame_in_a_file(clip, rounding):
    path, fps = clip
    with avfeed.open_video(path) as video:
        assert read_marks(video.frames_at(ROUNDINGS[rounding](np.arange(60) / fps))) == list(range(60))


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("fps", [24, float(NTSC), 60, 240])
def test_a_rounded_time_selects_its_frame_throughout_an_hour(rounding, fps):
    video = folder(int(3600 * fps), fps)
    numbers = np.arange(0, len(video), 97)
    assert np.array_equal(video.indices_at(video.unrounded(ROUNDINGS[rounding](numbers / fps))), numbers)


@pytest.mark.parametrize("early", [0.00002, 0.0004, 0.002])
def test_any_other_time_just_before_a_frame_selects_the_one_on_display(early):
    video, numbers = folder(100_000, 30), np.arange(1, 100_000, 97)
    assert np.array_equal(video.indices_at(video.unrounded(numbers / 30 - early - 1e-7 / 3)), numbers - 1)


def test_a_whole_millisecond_before_a_frame_is_no_rounding_and_an_exact_time_always_wins():
    assert folder(50, 25).unrounded(np.array([0.039, 0.999])).tolist() == [0.039, 0.999]
    fast = folder(4000, 2000)
    assert np.array_equal(fast.indices_at(fast.unrounded(fast.times)), np.arange(4000))


def test_nearest_takes_the_closer_frame_and_the_earlier_of_two(tmp_path):
    with avfeed.open_video(write_marked(tmp_path / "a.mp4", stamps=[0, 1, 2, 10, 11])) as video:
        times = [0, 0.019, 0.02, 0.021, 0.23, 0.25, 0.48]
        assert read_marks(video.frames_at(times, nearest=True)) == [0, 0, 0, 1, 2, 3, 4]
        assert read_marks(video.frames_at(times)) == [0, 0, 0, 0, 2, 2, 4]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("listed", ["end", "duration"])
def test_a_span_with_rounded_edges_holds_its_own_frames(clip, rounding, listed):
    (path, fps), rounded = clip, ROUNDINGS[rounding]
    first, stop = np.triu_indices(61, 1)
    offsets = rounded(first / fps)
    durations = rounded(stop / fps) - offsets if listed == "end" else rounded((stop - first) / fps)
    with VideoFile(path) as video:
        assert np.array_equal(span_frames(video.index, offsets, durations), [first, stop])
    with VideoFile(path, offsets[150], durations[150]) as span:
        assert read_marks(span.frames([0, -1])) == [first[150], stop[150] - 1]
        assert span.start == video.times[first[150]]
    first, stop = first + 50_000, stop + 50_000
    offsets = rounded(first / fps)
    durations = rounded(stop / fps) - offsets if listed == "end" else rounded((stop - first) / fps)
    assert np.array_equal(span_frames_at_rate(fps, 60_000, offsets, durations), [first, stop])


def test_a_span_whose_edges_are_no_roundings_holds_the_frames_that_start_within_it():
    first, stop = span_frames_at_rate(30, 90, [1.034, 0, 1.0337], [1, 1.034, np.nan])
    assert (first.tolist(), stop.tolist()) == ([32, 0, 32], [62, 32, 90])


def test_frames_without_a_rate_have_only_spans_from_zero():
    first, stop = span_frames_at_rate(np.nan, 90, [0, 0, 1], [np.nan, 1, 1])
    assert (first.tolist(), stop.tolist()) == ([0, 0, 0], [90, 90, 0])


@pytest.mark.parametrize("packed", [False, True], ids=["file", "pack"])
@pytest.mark.parametrize("drawn", [{"times": [0.033, 0.067, 0.1, 0.133]}, {"start": 0.033}], ids=["times", "start"])
def test_rounded_times_from_a_users_draw_select_their_frames(tmp_path, drawn, packed):
    class Listed(Sample):
        def draw(self, item, rng):
            return drawn

    recipe = Listed(Window(frames=4, fps=30), video=Video())
    (source := tmp_path / "clips").mkdir()
    write_marked(source / "a.mp4", frames=12, rate=30)
    if packed:
        avfeed.pack(source, tmp_path / "pack", recipe)
        source = tmp_path / "pack"
    with avfeed.Loader(source, recipe, batch_size=1) as loader:
        assert read_marks(np.asarray(next(iter(loader))["video"][0])) == [1, 2, 3, 4]
