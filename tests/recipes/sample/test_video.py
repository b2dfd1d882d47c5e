import json

import numpy as np
import pytest
import soundfile
from PIL import Image as Picture

import avfeed
from avfeed import Sample, Window
from avfeed import transforms as T
from avfeed._media.video import files
from avfeed.outputs import Array, Audio, Column, Image, Video
from avfeed.recipes import Clips
from tests.recipes.sample.corpus import (
    RATE,
    epochs,
    left_out,
    load,
    ramp,
    steps_of,
    write_frame_folder,
    write_manifest,
    write_ramp,
)
from tests.support import AWKWARD
from tests.support.engine import sent_to_device
from tests.support.marked_videos import write_marked
from tests.support.picture_marks import draw_picture, read_marks
from tests.support.sound_marks import assert_soundtrack

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

EXPECTED = json.loads((AWKWARD / "expected.json").read_text(encoding="utf-8"))
PLAIN = AWKWARD / "plain.mp4"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def test_with_no_window_all_frames_come_padded_with_zeros(videos):
    batch = load(videos, Sample(video=Video()))
    assert (batch["video"].shape, batch["video"].dtype) == ((3, 60, 3, 64, 96), np.uint8)
    assert batch["video_lengths"].tolist() == [40, 10, 60]
    assert read_marks(batch["video"][1, :10]) == list(range(10)) and not batch["video"][1, 10:].any()
    np.testing.assert_allclose(batch["video_times"][2], np.arange(60) / 30, atol=1e-3)


def test_stride_picks_frames_by_number_and_reaches_both_ends(videos):
    firsts = set()
    for batch in epochs([videos / "a.mp4"], Sample(Window(frames=4, stride=12), video=Video()), 40):
        first, *_ = marks = read_marks(batch["video"][0])
        assert marks == list(range(first, first + 48, 12))
        np.testing.assert_allclose(batch["video_times"][0], np.array(marks) / 25, atol=1e-6)
        assert batch["start_seconds"][0] == batch["video_times"][0, 0]
        firsts.add(first)
    assert firsts == {0, 1, 2, 3}


@pytest.mark.parametrize("name", ["plain.mp4", "fps_29.97.mp4", "variable_rate.mp4", "open_gop.mp4", "rotate_90.mp4"])
def test_fps_picks_the_frames_on_display_and_audio_covers_them(name):
    recipe = Sample(Window(frames=6, fps=10), video=Video(), audio=Audio(16000))
    with avfeed.open_video(AWKWARD / name) as video:
        for batch in epochs([AWKWARD / name], recipe, 6):
            start = batch["start_seconds"][0]
            np.testing.assert_array_equal(batch["video"][0], video.frames_at(start + np.arange(6) / 10))
            np.testing.assert_array_equal(batch["video_times"][0], video.times[read_marks(batch["video"][0])])
            assert batch["audio_lengths"].tolist() == [9600]
            assert_soundtrack(batch["audio"][0], 16000, start, EXPECTED[name]["audio"])


@pytest.mark.parametrize("name", ["audio_late.mkv", "audio_early.mp4"])
def test_audio_is_on_the_clock_of_the_frames(name):
    for batch in epochs([AWKWARD / name], Sample(Window(frames=5, stride=3), v=Video(), a=Audio(16000)), 4):
        assert batch["a"].shape == (1, 9600)
        assert_soundtrack(batch["a"][0], 16000, batch["v_times"][0, 0], EXPECTED[name]["audio"])


def test_seconds_alone_give_each_sources_own_frames(videos):
    batch = load(videos, Sample(Window(1, start="center"), video=Video()))
    assert batch["video_lengths"].tolist() == [25, 30]
    assert read_marks(batch["video"][0, :25]) == list(range(7, 32))
    assert read_marks(batch["video"][1]) == list(range(15, 45))


def test_fps_alone_takes_the_whole_item(videos):
    batch = load(videos, Sample(Window(fps=5), video=Video()))
    assert batch["video_lengths"].tolist() == [8, 2, 10]
    assert read_marks(batch["video"][2]) == list(range(0, 60, 6))


@pytest.mark.parametrize("choice", [{"stride": 2}, {"fps": 12.5}], ids=str)
def test_a_short_video_is_left_out_held_or_looped(videos, choice):
    def recipe(short):
        return Sample(Window(frames=8, short=short, start="first", **choice), video=Video())

    assert sum(left_out(videos, recipe("skip")).values()) == 1
    padded, looped = load(videos, recipe("pad")), load(videos, recipe("loop"))
    assert padded["video_lengths"].tolist() == [8, 5, 8]
    assert read_marks(padded["video"][1]) == [0, 2, 4, 6, 8, 8, 8, 8]
    assert looped["video_lengths"].tolist() == [8, 8, 8]
    assert read_marks(looped["video"][1]) == [0, 2, 4, 6, 8, 0, 2, 4]
    np.testing.assert_allclose(looped["video_times"][1] * 25, [0, 2, 4, 6, 8, 0, 2, 4], atol=1e-6)


def test_audio_is_padded_or_looped_with_its_video():
    with avfeed.open_video(PLAIN) as video:
        whole, seconds = video.audio(), video.duration
    outputs = {"video": Video(T.Resize((8, 8))), "audio": Audio(16000)}
    padded, looped = (
        load([PLAIN], Sample(Window(seconds + 1, fps=5, short=short), **outputs)) for short in ("pad", "loop")
    )
    assert (padded["audio_lengths"][0], looped["audio_lengths"][0]) == (len(whole), len(whole) + 16000)
    np.testing.assert_array_equal(padded["audio"][0], np.pad(whole, (0, 16000)))
    np.testing.assert_array_equal(looped["audio"][0], np.resize(whole, len(whole) + 16000))


def test_a_video_without_audio_is_left_out_unless_that_is_optional():
    source, window = [PLAIN, AWKWARD / "no_audio.mp4"], Window(frames=2, fps=5)
    assert left_out(source, Sample(window, v=Video(), a=Audio(16000))) == {
        "no audio stream (optional=True keeps them)": 1
    }
    batch = load(source, Sample(window, v=Video(), a=Audio(16000, optional=True)))
    assert batch["a_lengths"].tolist() == [6400, 0] and not batch["a"][1].any()


def test_a_sample_gives_the_pixels_of_clips():
    steps = T.Resize(48), T.CenterCrop(48), T.Normalize(0.5, 0.5)
    ours = load([PLAIN], Sample(Window(1, fps=10, start="first"), video=Video(*steps), audio=Audio(16000)))
    theirs = load([PLAIN], Clips(1, fps=10, size=48, crop="center", random_start=False))
    np.testing.assert_allclose(ours["video"], theirs["video"], atol=1e-6)
    np.testing.assert_array_equal(ours["audio"], theirs["audio"])


@pytest.mark.parametrize("layout", ["TCHW", "CTHW", "THWC"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_fused_steps_give_what_the_steps_give_on_decoded_frames(videos, layout, dtype, kernels):
    steps = T.CenterCrop((40, 50)), T.RandomHorizontalFlip(1.0), T.Normalize(MEAN, STD)
    recipe = Sample(Window(frames=3, start="first"), video=Video(*steps, layout=layout, dtype=dtype))
    with avfeed.open_video(videos / "a.mp4") as video:
        expected = video.frames(range(3))
    for step in steps:
        expected = step(expected, np.random.default_rng(0))
    got = load([videos / "a.mp4"], recipe)["video"][0]
    assert got.dtype == dtype
    np.testing.assert_array_equal(got, expected.transpose(["TCHW".index(axis) for axis in layout]).astype(dtype))


def test_outputs_of_one_video_share_a_crop_and_one_decoding_pass(videos, monkeypatch):
    passes, decode = [], files.decode_frames
    monkeypatch.setattr(files, "decode_frames", lambda *arguments: passes.append(1) or decode(*arguments))
    crop = T.RandomCrop(32)
    recipe = Sample(Window(frames=4), a=Video(crop), b=Video(crop, T.Normalize(0, 1)), c=Video(crop, stream=1))
    batches = epochs([videos / "a.mp4"], recipe, 4)
    assert len(passes) == 4
    for batch in batches:
        np.testing.assert_allclose(batch["a"] / 255, batch["b"], atol=1e-6)
    assert any(not np.array_equal(batch["a"], batch["c"]) for batch in batches)


def test_a_step_sees_frames_first_whatever_the_layout(videos):
    def every_other(clip, rng):
        assert clip.shape[1] == 3
        return clip[::2, :1]

    batch = load(videos, Sample(video=Video(T.Resize((8, 12)), every_other, layout="CTHW")))
    assert (batch["video"].shape, batch["video_lengths"].tolist()) == ((3, 1, 30, 8, 12), [20, 5, 30])


def test_pictures_of_several_sizes_need_a_step_that_evens_them_or_a_batch_of_one(tmp_path):
    write_marked(tmp_path / "a.mp4", frames=4)
    write_marked(tmp_path / "b.mp4", frames=4, size=(64, 48))
    with pytest.raises(ValueError, match=r"2 sizes, such as 64x48, 96x64.*batch_size=1"):
        avfeed.Loader(tmp_path, Sample(video=Video()), batch_size=2)
    shapes = [batch["video"].shape[-2:] for batch in epochs(tmp_path, Sample(video=Video()), 1, shuffle=False)]
    assert shapes == [(64, 96), (48, 64)]
    assert load(tmp_path, Sample(video=Video(lambda clip, rng: clip[..., :8, :8])))["video"].shape == (2, 4, 3, 8, 8)
    assert left_out(tmp_path, Sample(v=Video(T.RandomCrop(56)))) == {"an image smaller than the crop of 'v'": 1}


@pytest.mark.parametrize("window", [None, Window(fps=7), Window(0.3, stride=2), Window(frames=4)], ids=repr)
def test_max_tokens_bounds_frames_times_pixels(videos, tmp_path, window):
    rows = [{"path": str(path), "offset": 0.03 * n, "duration": 0.33} for path in videos.iterdir() for n in range(3)]
    rows += [{"path": str(path)} for path in (*videos.iterdir(), AWKWARD / "variable_rate.mp4")]
    source, recipe = write_manifest(tmp_path / "m.jsonl", rows), Sample(window, video=Video(T.Resize((4, 5))))
    catalog = avfeed.scan(source)
    sizes = recipe.sizes(catalog)
    for batch in epochs(catalog, recipe, 2):
        assert 0 < batch["video_lengths"][0] * 20 <= sizes[batch["index"][0]]
    assert all(batch["video"][:, :, 0].size <= 3000 for batch in epochs(catalog, recipe, 1, max_tokens=3000))


def test_frame_folders_pictures_and_files_are_all_videos(videos, tmp_path):
    write_frame_folder(tmp_path / "folder", 6, 100)
    Picture.fromarray(draw_picture(200, 96, 64)).save(tmp_path / "still.png")
    rows = [{"path": "folder", "fps": 25}, {"path": "still.png"}, {"path": str(videos / "b.mp4")}]
    source = write_manifest(tmp_path / "m.jsonl", rows)
    for choice in {"stride": 2}, {"fps": 12.5}:
        batch = load(source, Sample(Window(frames=4, start="first", short="pad", **choice), video=Video()))
        assert [read_marks(clip) for clip in batch["video"]] == [[100, 102, 104, 104], [200] * 4, [0, 2, 4, 6]]
        assert batch["video_lengths"].tolist() == [3, 1, 4]


def test_a_frame_folder_with_no_fps_serves_windows_of_frames_only(tmp_path):
    write_frame_folder(tmp_path / "a", 6)
    marks = {
        tuple(read_marks(b["video"][0])) for b in epochs(tmp_path, Sample(Window(frames=3, stride=2), video=Video()))
    }
    assert marks == {(0, 2, 4), (1, 3, 5)}
    with pytest.raises(avfeed.ManifestError, match="give the rows an fps"):
        avfeed.Loader(tmp_path, Sample(Window(0.1), video=Video()))


def test_a_second_video_shows_the_same_moments(videos, tmp_path):
    write_marked(tmp_path / "double.mp4", frames=80, rate=50, size=(64, 48))
    source = write_manifest(tmp_path / "m.jsonl", [{"path": str(videos / "a.mp4"), "other": "double.mp4"}])
    for window in Window(frames=3, stride=2), Window(frames=3, fps=12.5), Window(0.2):
        for batch in epochs(source, Sample(window, a=Video(), b=Video(source="other")), 4):
            assert read_marks(batch["b"][0]) == [2 * mark for mark in read_marks(batch["a"][0])]


@pytest.mark.parametrize("window", [None, Window(frames=5), Window(frames=5, fps=25)], ids=repr)
@pytest.mark.parametrize("span", [{}, {"offset": 0.21, "duration": 0.8}], ids=["whole", "span"])
def test_other_files_start_with_the_frames(videos, tmp_path, window, span):
    write_ramp(tmp_path / "a.wav", RATE * 2)
    np.save(tmp_path / "a.npy", np.arange(100))
    row = {"path": str(videos / "a.mp4"), "wav": "a.wav", "units": "a.npy", **span}
    recipe = Sample(window, video=Video(), audio=Audio(RATE, source="wav"), units=Array(source="units", rate=50))
    for batch in epochs(write_manifest(tmp_path / "m.jsonl", [row]), recipe, 6):
        [first] = read_marks(batch["video"][0, :1])
        np.testing.assert_array_equal(steps_of(batch["audio"][0, :1280]), ramp(1280, 1 + first * 320))
        assert batch["units"][0, :8].tolist() == list(range(2 * first, 2 * first + 8))


def test_a_video_follows_a_clock_of_audio(videos, tmp_path):
    write_ramp(tmp_path / "a.wav", RATE)
    source = write_manifest(tmp_path / "m.jsonl", [{"path": "a.wav", "face": str(videos / "a.mp4")}])
    for batch in epochs(source, Sample(Window(frames=5, fps=25), audio=Audio(RATE), video=Video(source="face")), 6):
        first = (steps_of(batch["audio"][0, 0]) - 1) // 320
        assert read_marks(batch["video"][0]) == list(range(first, first + 5))


def test_images_are_cropped_and_pair_with_their_masks(tmp_path):
    rng = np.random.default_rng(0)
    for name, size in ("a", (30, 40)), ("b", (50, 30)):
        pixels = rng.integers(0, 256, (*size, 3), np.uint8)
        Picture.fromarray(pixels).save(tmp_path / f"{name}.png")
        Picture.fromarray(255 - pixels).save(tmp_path / f"{name}_mask.png")
    rows = [{"path": "a.png", "mask": "a_mask.png", "label": 3}, {"path": "b.png", "mask": "b_mask.png", "label": 5}]
    source = write_manifest(tmp_path / "m.jsonl", [*rows, {"path": "a.png", "label": 7}])
    steps = T.RandomCrop(20), T.RandomHorizontalFlip()
    batch = load(
        source, Sample(image=Image(*steps), mask=Image(*steps, source="mask", optional=True), y=Column("label"))
    )
    assert list(batch)[:5] == ["image", "mask", "mask_lengths", "y", "start_seconds"]
    assert (batch["image"].shape, batch["mask_lengths"].tolist()) == ((3, 3, 20, 20), [1, 1, 0])
    np.testing.assert_array_equal(batch["mask"][:2], 255 - batch["image"][:2])
    assert not batch["mask"][2].any() and batch["y"].tolist() == [3, 5, 7]


def test_an_image_goes_with_a_window_of_its_audio(tmp_path):
    Picture.new("RGB", (8, 8), "red").save(tmp_path / "a.png")
    soundfile.write(tmp_path / "a.wav", ramp(RATE), RATE)
    batch = load(
        [tmp_path / "a.png"], Sample(Window(0.5, start="center"), image=Image(), audio=Audio(RATE, source=".wav"))
    )
    assert batch["image"][0, :, 0, 0].tolist() == [255, 0, 0]
    np.testing.assert_array_equal(steps_of(batch["audio"][0]), ramp(4000, 2001))


def test_a_device_is_sent_bytes_and_bfloat16_needs_torch(videos):
    torch = pytest.importorskip("torch")
    window, steps = Window(frames=4), (T.Resize((8, 8)), T.Normalize(MEAN, STD))
    recipe = Sample(window, video=Video(*steps, dtype=torch.bfloat16))
    assert sent_to_device(videos, recipe)[0]["video"].dtype == np.uint8
    expected = load(videos, Sample(window, video=Video(*steps)), output="torch")["video"].bfloat16()
    for options in {"output": "torch"}, {"device": "cpu"}, {"device": "cpu", "transform": lambda batch, rng: batch}:
        assert torch.equal(load(videos, recipe, **options)["video"], expected)
    seen = load(videos, recipe, output="torch", transform=lambda batch, rng: {"video": -batch["video"]})
    assert torch.equal(seen["video"], -expected)
    with pytest.raises(ValueError, match='output="torch"'):
        avfeed.Loader(videos, recipe)


@pytest.mark.parametrize("clock", ["video", "audio"])
@pytest.mark.parametrize("window", [{"seconds": 0.8, "fps": 12.5}, {"seconds": 0.8, "stride": 2}], ids=str)
def test_a_longer_second_video_loops_and_stops_with_the_clock(videos, tmp_path, clock, window):
    path = videos / "b.mp4" if clock == "video" else write_ramp(tmp_path / "a.wav", RATE * 2 // 5)
    source = write_manifest(tmp_path / "m.jsonl", [{"path": str(path), "other": str(videos / "a.mp4")}])
    outputs = {"clock": Video() if clock == "video" else Audio(RATE), "other": Video(source="other")}
    looped, padded = (load(source, Sample(Window(**window, short=short), **outputs)) for short in ("loop", "pad"))
    assert read_marks(looped["other"][0]) == [0, 2, 4, 6, 8] * 2
    assert read_marks(padded["other"][0, : padded["other_lengths"][0]]) == [0, 2, 4, 6, 8]


def test_audio_covers_the_frames_of_a_variable_rate():
    with avfeed.open_video(AWKWARD / "variable_rate.mp4") as video:
        times = np.append(video.times, video.duration)
    for batch in epochs([AWKWARD / "variable_rate.mp4"], Sample(Window(frames=8), v=Video(), a=Audio(16000)), 10):
        first = read_marks(batch["v"][0])[0]
        assert batch["a_lengths"][0] == pytest.approx((times[first + 8] - times[first]) * 16000, abs=1)


def test_starts_stay_dense_where_an_arrays_grid_seldom_meets_the_frames(videos, tmp_path):
    source = write_manifest(tmp_path / "m.jsonl", [{"path": str(videos / "c.mp4"), "x": list(range(98))}])
    batches = epochs(source, Sample(Window(frames=2), video=Video(), x=Array(source="x", rate=49)))
    assert len({batch["x"][0, 0] for batch in batches}) > 10


@pytest.mark.parametrize(
    "steps", [(T.Resize((4, 6)), T.Resize((16, 24))), (lambda clip, rng: clip, T.CenterCrop((16, 24)))]
)
def test_a_budget_counts_the_pixels_after_all_steps(videos, steps):
    batches = epochs(videos, Sample(Window(frames=2), video=Video(*steps)), 1, max_tokens=2 * 2 * 16 * 24)
    assert sorted(batch["video"].shape for batch in batches) == [(1, 2, 3, 16, 24), (2, 2, 3, 16, 24)]


@pytest.mark.parametrize("window", [None, Window(frames=16, short="pad")], ids=repr)
@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_device_pads_an_optional_video_as_the_host_does(videos, tmp_path, window, batch_size):
    pytest.importorskip("torch")
    rows = [{"path": str(videos / "b.mp4")}, {"path": str(videos / "b.mp4"), "other": str(videos / "b.mp4")}]
    source = write_manifest(tmp_path / "m.jsonl", rows)
    recipe = Sample(window, a=Video(), b=Video(T.Normalize(MEAN, STD), source="other", optional=True))
    host, device = (epochs(source, recipe, 1, batch_size=batch_size, device=device) for device in (None, "cpu"))
    for got, expected in zip(device, host, strict=True):
        np.testing.assert_array_equal(got["b"].numpy(), expected["b"], strict=True)
