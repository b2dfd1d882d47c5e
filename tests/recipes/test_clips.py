import json

import numpy as np
import pytest

import avfeed
from avfeed._ops.resize import resize_bicubic
from avfeed._plan.keys import generator
from avfeed._prepare.synthetic import write_face_clip
from avfeed._storage import forget_remote, traffic
from avfeed.recipes import Clips
from tests.support import AWKWARD
from tests.support.engine import prefetch, sent_to_device
from tests.support.marked_videos import write_marked
from tests.support.picture_marks import read_marks, read_picture
from tests.support.s3 import s3, s3_server  # noqa: F401
from tests.support.sound_marks import assert_soundtrack

EXPECTED = json.loads((AWKWARD / "expected.json").read_text(encoding="utf-8"))
GOOD = [name for name, entry in EXPECTED.items() if entry["kind"] == "video" and not entry.get("error")]
BFRAMES = str(AWKWARD / "bframes.mp4")
WHOLE = (48, 64)  # the awkward videos' proportions, so that nothing is cropped


def first_batch(source, recipe, rows=1, **options):
    with avfeed.Loader(source, recipe, batch_size=rows, **{"workers": 0, "on_error": "raise", **options}) as loader:
        return next(iter(loader))


def assert_aligned(batch, row, expected, fps, rate, offset=0.0):
    start = offset + batch["start_seconds"][row]
    times = start + np.arange(batch["video"].shape[1]) / fps
    # A time within the corpus's tolerance of a frame's start may fall on either side.
    early, late = (np.searchsorted(expected["times"], times + slack, "right") - 1 for slack in (-0.0021, 0.0021))
    for mark, *either in zip(read_marks(batch["video"][row]), early, late, strict=True):
        assert mark in [expected["marks"][number] for number in either]
    if expected["audio"]:
        assert_soundtrack(batch["audio"][row], rate, start, expected["audio"])


@pytest.mark.parametrize("name", GOOD)
def test_every_awkward_video_gives_picture_and_sound_of_the_same_moment(name):
    expected = EXPECTED[name]
    size = (expected["size"][1] * 3 // 4, expected["size"][0] * 3 // 4)
    recipe = Clips(1.0, fps=12, size=size, sample_rate=22050, audio=bool(expected["audio"]))
    batch = first_batch([str(AWKWARD / name)], recipe, seed=GOOD.index(name))
    assert batch["video"].shape == (1, 12, 3, *size)
    assert_aligned(batch, 0, expected, 12, 22050)
    assert read_picture(batch["video"][0, 0], expected["grey"]).colour_error <= expected["colour_tolerance"]


def test_the_default_batch():
    batch = first_batch([BFRAMES], Clips())
    described = {name: (batch[name].shape, batch[name].dtype) for name in ("video", "audio", "start_seconds")}
    assert described == {
        "video": ((1, 50, 3, 224, 224), np.float32),
        "audio": ((1, 32000), np.float32),
        "start_seconds": ((1,), np.float64),
    }
    assert (batch["video"].min(), batch["video"].max()) == (-1, 1)


@pytest.mark.parametrize(("name", "fps"), [("h264.mkv", 30000 / 1001), ("bframes.mp4", 25)])
def test_at_the_videos_own_rate_frames_are_consecutive_and_any_start_may_be_drawn(name, fps):
    frames = EXPECTED[name]["frames"] - 3
    recipe = Clips(frames / fps, fps=fps, size=WHOLE, dtype="uint8", audio=False, samples_per_item=16)
    batch = first_batch([str(AWKWARD / name)], recipe, 16)
    firsts = np.rint(batch["start_seconds"] * fps).astype(int)
    assert set(firsts) == {0, 1, 2, 3}
    for row in np.unique(firsts, return_index=True)[1]:
        assert read_marks(batch["video"][row]) == list(range(firsts[row], firsts[row] + frames))


def test_a_higher_rate_repeats_frames():
    batch = first_batch([BFRAMES], Clips(0.12, fps=50, size=WHOLE, random_start=False))
    assert read_marks(batch["video"][0]) == [0, 0, 1, 1, 2, 2]


def test_several_samples_of_an_item_each_have_their_own_window_and_flip():
    batch = first_batch([BFRAMES], Clips(1.0, size=WHOLE, xflip=True, samples_per_item=6), 6)
    assert len(set(batch["start_seconds"])) > 3
    assert set(batch["flipped"]) == {False, True}
    batch["video"][batch["flipped"]] = batch["video"][batch["flipped"]][..., ::-1]
    for row in range(6):
        assert_aligned(batch, row, EXPECTED["bframes.mp4"], 25, 16000)


def test_a_crop_that_needs_no_resizing_has_the_videos_own_pixels_at_any_place():
    recipe = Clips(0.08, size=(94, 126), resize=96, random_start=False, dtype="uint8", samples_per_item=64)
    with avfeed.open_video(BFRAMES) as video:
        frames = video.frames([0, 1])
    crops = {frames[..., top : top + 94, left : left + 126].tobytes() for top in range(3) for left in range(3)}
    assert {clip.tobytes() for clip in first_batch([BFRAMES], recipe, 64)["video"]} == crops


@pytest.mark.parametrize(("resize", "resized", "corner"), [(None, (48, 64), (0, 8)), (72, (72, 96), (12, 24))])
def test_the_centre_crop_is_that_of_the_resized_picture(resize, resized, corner, tmp_path, kernels):
    def smooth(mark, width, height):
        y, x = np.mgrid[:height, :width]
        return (128 + 100 * np.sin(np.stack([x / 17, y / 13, (x + y) / 23], -1))).astype(np.uint8)

    path = write_marked(tmp_path / "smooth.mp4", frames=1, size=(256, 192), draw=smooth, options={"qp": "4"})
    recipe = Clips(0.04, size=48, resize=resize, crop="center", audio=False, dtype="uint8")
    with avfeed.open_video(path) as video:
        wanted = resize_bicubic(video.frames([0])[0], resized)[:, corner[0] :, corner[1] :][:, :48, :48]
    assert np.abs(first_batch([str(path)], recipe)["video"][0, 0].astype(int) - wanted).max() <= 4


def test_clips_stay_within_a_span_and_count_from_its_start(tmp_path):
    (manifest := tmp_path / "spans.jsonl").write_text(json.dumps({"path": BFRAMES, "offset": 2.0, "duration": 1.2}))
    batch = first_batch(manifest, Clips(1.0, size=WHOLE, samples_per_item=4), 4)
    assert batch["start_seconds"].max() <= 0.2 + 1e-9
    for row in range(4):
        assert_aligned(batch, row, EXPECTED["bframes.mp4"], 25, 16000, offset=2.0)


def test_a_span_just_as_long_as_a_clip_loads_at_any_frame_rate(tmp_path):
    rows = [{"path": str(AWKWARD / "fps_29.97.mp4"), "offset": offset, "duration": 1.0} for offset in (0.001, 0.52, 3)]
    (manifest := tmp_path / "spans.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert first_batch(manifest, Clips(1.0, size=WHOLE), 3)["valid"].tolist() == [True] * 3


def test_short_and_silent_videos_are_left_out_with_their_reasons():
    catalog = avfeed.scan([BFRAMES, str(AWKWARD / "copy_cut.mp4"), str(AWKWARD / "no_audio.mp4")])
    assert {reason: rows.tolist() for reason, rows in Clips(4.0).select(catalog).items()} == {
        "shorter than 4 s": [False, True, False],
        "no sound (audio=False needs none)": [False, False, True],
    }
    assert list(Clips(4.0, audio=False).select(catalog)) == ["shorter than 4 s"]


@pytest.mark.parametrize(("name", "cause"), [("copy_cut.mp4", "lasts 2.68 s"), ("no_audio.mp4", "pass audio=False")])
def test_what_the_catalog_did_not_tell_is_found_out_on_loading(name, cause):
    (item,) = avfeed.scan([str(AWKWARD / name)]).batch(np.arange(1))
    with pytest.raises(avfeed.MediaError, match=cause):
        Clips(3.0).fill(item, np.random.default_rng(0), {})


def test_damage_within_a_clip_is_a_bad_item():
    with pytest.raises(avfeed.MediaError, match=r"bad_zeroed\.mp4"):
        first_batch([str(AWKWARD / "bad_zeroed.mp4")], Clips(4.0, size=WHOLE, audio=False))


def test_threads_change_no_byte():
    paths, recipe = [str(AWKWARD / name) for name in GOOD[:6]], Clips(0.4, size=40, resize=56, xflip=True)
    inline, threaded = (first_batch(paths, recipe, 6, workers=workers) for workers in (0, 3))
    assert all(np.array_equal(inline[name], threaded[name]) for name in inline)


@pytest.mark.slow
def test_finishing_on_a_device_gives_the_same_batch():
    torch = pytest.importorskip("torch")
    recipe = Clips(0.4, size=40, xflip=True)
    assert sent_to_device([BFRAMES], recipe)[0]["video"].dtype == np.uint8
    plain, finished = first_batch([BFRAMES], recipe), first_batch([BFRAMES], recipe, output="torch", device="cpu")
    assert finished["video"].dtype == torch.float32
    assert all(np.array_equal(plain[name], finished[name]) for name in plain)


@pytest.mark.slow
def test_after_fetching_a_remote_clip_needs_no_request(s3, tmp_path):  # noqa: F811
    write_face_clip(tmp_path / "face.mp4", seconds=4, size=64, gop=10)
    (item,) = avfeed.scan([s3.put("face.mp4", tmp_path / "face.mp4")]).batch(np.arange(1))
    recipe = Clips(1.0, size=32)
    row = {name: np.zeros((1, *shape), dtype) for name, (shape, dtype) in recipe.layout([item]).items()}
    forget_remote()
    prefetch(recipe, item, 7)
    requests = traffic().requests
    recipe.fill(item, generator(7), row)
    assert traffic().requests == requests
    assert row["audio"].any()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"seconds": 0}, "seconds must be a positive number"),
        ({"fps": float("nan")}, "fps must be a positive number"),
        ({"seconds": 0.01}, "holds no frame"),
        ({"size": (224,)}, "size must be"),
        ({"size": True}, "size must be"),
        ({"size": 224, "resize": 200}, "resize must be at least 224"),
        ({"crop": "middle"}, "'random' or 'center'"),
        ({"dtype": "float16"}, "'float32' or 'uint8'"),
        ({"sample_rate": 16000.5}, "sample_rate must be"),
        ({"samples_per_item": 0}, "samples_per_item must be"),
        ({"xflip": "no"}, "True or False"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, words):
    with pytest.raises(ValueError, match=words):
        Clips(**options)
