import json
import pickle
import shutil
import warnings

import numpy as np
import pytest
from PIL import Image

import avfeed
from avfeed import AvfeedWarning, MediaError
from avfeed._plan.keys import generator
from avfeed._storage import forget_remote, traffic
from avfeed.recipes import Frames
from tests.support import AWKWARD
from tests.support.engine import prefetch
from tests.support.frame_cases import (
    CASES,
    ROOT,
    assert_same_distribution,
    assert_same_times,
    epoch,
    load_case,
    write_tree,
    zip_tree,
)
from tests.support.marked_videos import write_marked
from tests.support.picture_marks import read_marks
from tests.support.s3 import s3, s3_server  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

VIDEO_CASES = [name for name, case in CASES.items() if "cfg" in case]
AWKWARD_VIDEOS = {
    name: entry
    for name, entry in json.loads((AWKWARD / "expected.json").read_text()).items()
    if entry["kind"] == "video" and not entry.get("error")
}


def recipe_for(case, **more):
    """The recipe that does what a reference case asks of the drop-in."""
    kwargs, sampling = case["kwargs"], case["cfg"].get("sampling")
    if sampling:
        more.update(
            num_frames=sampling["num_frames_per_video"],
            sampling=sampling["type"],
            distances=sampling.get("total_dists"),
            max_distance=sampling.get("max_dist"),
            max_frames=case["cfg"]["max_num_frames"],
        )
    else:
        more.update(
            num_frames=kwargs["load_n_consecutive"],
            stride=kwargs.get("subsample_factor", 1),
            random_start=kwargs.get("load_n_consecutive_random_offset", True),
        )
    return Frames(
        xflip=kwargs.get("xflip", False),
        max_size=kwargs.get("max_size"),
        subset_seed=kwargs.get("random_seed", 0),
        labels=kwargs.get("use_labels", False),
        one_hot=True,
        **more,
    )


def window_of(video, indices, clip):
    return next(at for at in range(len(video) - indices[-1]) if np.array_equal(video[at + indices], clip))


@pytest.mark.parametrize("name", VIDEO_CASES)
def test_the_recipe_gives_the_reference_items(name):
    case, path, expected, frames = load_case(name)
    batch = epoch(path, recipe_for(case))
    assert len(batch["index"]) == np.count_nonzero(~expected["xflip"])
    for row, (clip, indices) in enumerate(zip(batch["video"], batch["frame_indices"], strict=True)):
        video = frames[expected["first_row"][row] :][: expected["frame_count"][row]]
        flipped = "flipped" in batch and batch["flipped"][row]
        assert window_of(video, indices, clip[..., ::-1] if flipped else clip) <= len(video) - batch["num_frames"][row]
        assert min(batch["num_frames"][row], case["cfg"]["max_num_frames"]) == expected["video_len"][row]
        np.testing.assert_array_equal(batch["label"][row], expected["label"][row], strict=True)


@pytest.mark.parametrize("name", [name for name in VIDEO_CASES if "distribution" in CASES[name]])
def test_frames_are_distributed_as_in_the_reference(name):
    case, path, expected, frames = load_case(name)
    index = case["distribution"]["index"]
    row = epoch(path, recipe_for(case))["index"][index % np.count_nonzero(~expected["xflip"])]
    one = avfeed.scan(path, kind="frames").filter(lambda item: item.index == row)
    batch = epoch(one, recipe_for(case, samples_per_item=1000), batch_size=1000)
    assert_same_times(batch["frame_indices"], expected, "hist")
    video = frames[expected["first_row"][index] :][: expected["frame_count"][index]]
    flipped = batch.get("flipped", np.zeros(1000, bool))
    clips = np.where(flipped[:, None, None, None, None], batch["video"][..., ::-1], batch["video"])
    windows = [window_of(video, *pair) for pair in zip(batch["frame_indices"], clips, strict=True)]
    assert_same_distribution(windows, expected["hist_window"])
    assert 400 < flipped.sum() < 600 or "flipped" not in batch


@pytest.mark.usefixtures("kernels")
def test_folders_zips_and_worker_counts_give_the_same_batches(tmp_path):
    root = write_tree(tmp_path / "t", {"a": 9, "b": 12, "c": 8}, [[f"{n}/000.png", i] for i, n in enumerate("cab")])
    recipe = pickle.loads(pickle.dumps(Frames(3, stride=2, xflip=True)))
    first = epoch(root, recipe)
    assert first["label"].tolist() == [1, 2, 0] and first["label"].dtype == np.int64
    assert (np.diff(first["frame_indices"]) == 2).all()
    assert np.array_equal(first["video"][:, :, 1, 0, 0], first["frame_indices"])
    assert np.array_equal(first["video"][:, 0, 2, 0, 0], first["flipped"] * 5)
    for source, workers in (
        (root, 3),
        (zip_tree(root, tmp_path / "t.zip", "t/"), 0),
        (zip_tree(root, tmp_path / "u.zip"), 2),
    ):
        np.testing.assert_equal(epoch(source, recipe, workers=workers), first)


def test_video_files_give_their_own_frames_mirrored_or_not(tmp_path):
    path = write_marked(tmp_path / "a.mp4")
    batch = epoch(tmp_path, Frames(4, "uniform", xflip=True, samples_per_item=16), batch_size=16)
    assert batch["num_frames"].tolist() == [40] * 16 and 0 < batch["flipped"].sum() < 16
    with avfeed.open_video(path) as video:
        for clip, indices, flipped in zip(batch["video"], batch["frame_indices"], batch["flipped"], strict=True):
            assert np.array_equal(clip[..., ::-1] if flipped else clip, video.frames(indices))


@pytest.mark.slow
def test_awkward_videos_give_the_frames_that_they_name():
    paths = [str(AWKWARD / name) for name in AWKWARD_VIDEOS]
    for path, entry in zip(paths, AWKWARD_VIDEOS.values(), strict=True):
        width, height = entry["size"]
        batch = epoch([path], Frames(3, "random", size=(height // 2, width // 2)))
        assert read_marks(batch["video"][0]) == [entry["marks"][index] for index in batch["frame_indices"][0]], path


def test_resizing_crops_the_centre_of_pictures_and_of_video(tmp_path):
    wide = np.zeros((32, 96, 3), np.uint8)
    wide[:, 24:48], wide[:, 48:72] = 100, 200
    write_marked(tmp_path / "a.mp4", frames=2, size=(96, 32), draw=lambda *_: wide)
    (tmp_path / "f/a").mkdir(parents=True)
    Image.fromarray(wide).save(tmp_path / "f/a/0.png")
    for source in ([str(tmp_path / "a.mp4")], tmp_path / "f"):
        batch = epoch(source, Frames(1, size=16, xflip=True, samples_per_item=8), batch_size=8)
        edges = batch["video"][:, 0, 0, 8][:, [0, -1]].astype(int)
        assert np.abs(edges - np.where(batch["flipped"][:, None], [200, 100], [100, 200])).max() <= 4


def test_spans_limit_the_frames_of_a_video_file_and_of_a_folder(tmp_path):
    write_marked(tmp_path / "a.mp4")
    write_tree(tmp_path, {"v": 40})
    for path, numbers in (("a.mp4", lambda video: read_marks(video[:, 0])), ("v", lambda video: video[:, 0, 1, 0, 0])):
        spans = [{"path": path, "fps": 25, "offset": 0.4, "duration": seconds} for seconds in (0.2, 0.04)]
        (tmp_path / "spans.jsonl").write_text("\n".join(map(json.dumps, spans)))
        batch = epoch(tmp_path / "spans.jsonl", Frames(2, samples_per_item=40), batch_size=40)
        assert set(batch["index"]) == {0} and set(batch["num_frames"]) == {5}
        assert set(numbers(batch["video"])) == {10, 11, 12, 13}


def test_rows_are_left_out_with_their_reasons(tmp_path):
    write_tree(tmp_path, {"a": 4, "b": 4, "c": 3, "d": 4}, [[f"{name}/000.png", 1] for name in "abce"])
    write_tree(tmp_path, {"e": 4}, size=(8, 8))
    reasons = Frames(2, stride=2).select(avfeed.scan(tmp_path, kind="frames"))
    assert {reason: np.flatnonzero(mask).tolist() for reason, mask in reasons.items() if mask.any()} == {
        "fewer than 4 frames": [2],
        "no label (labels=False keeps them)": [3],
        "another size than the usual 6x4 (size= resizes them)": [4],
    }


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-20]), r"001\.png: .*cut off"),
        (lambda path: Image.new("RGB", (4, 6)).save(path), r"001\.png: its size is 4x6, not 6x4"),
        (lambda path: path.unlink(), "it has 2 frames, but is listed with 3"),
        (lambda path: shutil.rmtree(path.parent), "/a"),
    ],
)
def test_a_folder_that_went_bad_is_a_media_error(tmp_path, damage, cause):
    catalog = avfeed.scan(write_tree(tmp_path, {"a": 3}), kind="frames")
    damage(tmp_path / "a/001.png")
    with pytest.raises(MediaError, match=cause):
        epoch(catalog, Frames(3))


def test_one_source_may_hold_folders_and_video_files(tmp_path):
    write_marked(write_tree(tmp_path, {"a": 2}, size=(96, 64)) / "b.mp4")
    batch = epoch(tmp_path, Frames(2, random_start=False))
    assert batch["video"][0, :, 1, 0, 0].tolist() == read_marks(batch["video"][1]) == [0, 1]


def test_a_mix_gives_each_row_its_own_label_and_refuses_other_sizes(tmp_path):
    sources = {
        name: write_tree(tmp_path / name, {"v": 2, "w": 2}, [["v/0.png", label], ["w/0.png", label]], size)
        for name, label, size in (("a", 1, (6, 4)), ("b", 5, (8, 8)))
    }
    mixed = avfeed.mix(sources, weights={"a": 1, "b": 1})
    batch = epoch(mixed, Frames(2, size=4, one_hot=6), batch_size=4)
    assert sorted(zip(batch["source"], batch["label"].argmax(1), strict=True)) == [("a", 1)] * 2 + [("b", 5)] * 2
    with pytest.raises(ValueError, match="6x4 and 8x8; pass size="):
        epoch(mixed, Frames(2), batch_size=4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t", "t.zip", "pack", "videos"])
def test_fetching_ahead_brings_all_that_a_remote_sample_needs(tmp_path, s3, name):  # noqa: F811
    recipe = Frames(3, "random", xflip=True)
    zip_tree(write_tree(tmp_path / "t", {"a": 9, "b": 12}), tmp_path / "t.zip")
    avfeed.pack(tmp_path / "t", tmp_path / "pack", recipe)
    (tmp_path / "videos").mkdir()
    write_marked(tmp_path / "videos/a.mp4")
    catalog = avfeed.scan(f"{s3.put_folder(tmp_path)}/{name}", kind="frames")
    np.testing.assert_equal(epoch(catalog, recipe, workers=2), epoch(tmp_path / name, recipe))
    row = {key: np.empty((1, *shape), dtype) for key, (shape, dtype) in recipe.layout([catalog[0]]).items()}
    forget_remote()
    start = traffic().requests
    prefetch(recipe, catalog[0], 7)
    fetched = traffic().requests
    recipe.fill(catalog[0], generator(7), row)
    assert start < fetched == traffic().requests


def test_text_order_is_warned_of_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        epoch(ROOT / "inputs/grey.zip", Frames(2))
    assert [each.category for each in caught if "as text" in str(each.message)] == [AvfeedWarning]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"num_frames": 0}, "num_frames"),
        ({"num_frames": 2.5}, "num_frames"),
        ({"sampling": "even"}, "'even'"),
        ({"sampling": "random", "stride": 2}, "stride"),
        ({"distances": (1, 2)}, "distances"),
        ({"sampling": "random", "distances": (4, 8)}, "no room"),
        ({"sampling": "uniform", "max_distance": 0}, "no room"),
        ({"max_frames": 15}, "at least 16"),
        ({"size": (1, 2, 3)}, "size"),
        ({"channels": 5}, "channels"),
    ],
)
def test_bad_options_are_refused_at_once(options, cause):
    with pytest.raises(ValueError, match=cause):
        Frames(**options)
