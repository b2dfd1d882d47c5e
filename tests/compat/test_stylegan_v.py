import importlib
import io
import pickle
import warnings
import zipfile
from itertools import islice

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from PIL import Image
from torch.utils.data import DataLoader

from avfeed import AvfeedWarning, Loader, ManifestError, MediaError
from avfeed.compat import stylegan_v
from avfeed.compat.stylegan_v import (
    Dataset,
    ImageFolderDataset,
    InfiniteSampler,
    VideoFramesFolderDataset,
    load_image_from_buffer,
    remove_root,
    sample_frames,
    video_to_image_dataset_kwargs,
)
from tests.support import AWKWARD
from tests.support.frame_cases import (
    CASES,
    REFERENCES,
    ROOT,
    assert_same_distribution,
    assert_same_times,
    load_case,
    write_tree,
    zip_tree,
)
from tests.support.recorded import from_a_worker

pytestmark = pytest.mark.filterwarnings("ignore:.*ordered by name as text")

CFG = {"max_num_frames": 100}


def build(case, path):
    cfg = [OmegaConf.create(case["cfg"])] if "cfg" in case else []
    return getattr(stylegan_v, case["class"])(str(path), *cfg, **case["kwargs"])


def videos(path, **options):
    return VideoFramesFolderDataset(path, CFG, **{"load_n_consecutive": 2, **options})


def offsets_that_fit(item, frames, expected, index):
    """The window offsets at which the reference's frames are exactly the item's."""
    video = frames[expected["first_row"][index] :][: expected["frame_count"][index]]
    image = item["image"][..., ::-1] if expected["xflip"][index] else item["image"]
    return [at for at in range(len(video) - item["times"][-1]) if np.array_equal(video[at + item["times"]], image)]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", CASES)
def test_items_and_attributes_equal_the_reference(name):
    case, path, expected, frames = load_case(name)
    dataset = pickle.loads(pickle.dumps(build(case, path)))
    assert len(dataset) == case["length"]
    assert {key: getattr(dataset, key) for key in case["attributes"]} == case["attributes"]
    for index in range(len(dataset)):
        item, details = dataset[np.int64(index - len(dataset))], dataset.get_details(index)
        assert (details.raw_idx, details.xflip) == (expected["raw_idx"][index], expected["xflip"][index])
        np.testing.assert_array_equal(details.raw_label, expected["raw_label"][index], strict=True)
        np.testing.assert_array_equal(item["label"], expected["label"][index], strict=True)
        assert item["image"].flags.c_contiguous and item["image"].flags.writeable
        if "cfg" not in case:
            np.testing.assert_array_equal(item["image"], expected["image"][index], strict=True)
            continue
        assert (item["image"].shape, item["image"].dtype) == (expected["image"][index].shape, np.uint8)
        assert item["times"].dtype == np.int64 and type(item["video_len"]) is int
        assert item["video_len"] == dataset.get_video_len(index) == expected["video_len"][index]
        room = 0 if dataset.load_n_consecutive else expected["frame_count"][index] - item["video_len"]
        assert min(offsets_that_fit(item, frames, expected, index)) <= room
        if not dataset.load_n_consecutive_random_offset:
            assert np.array_equal(item["times"], expected["times"][index])
        assert dataset.compute_max_num_frames() == case["compute_max_num_frames"]
    with pytest.raises(IndexError):
        dataset[len(dataset)]


@pytest.mark.parametrize("name", CASES)
def test_a_dataloaders_batch_equals_the_reference(name):
    case, path, expected, frames = load_case(name)
    batch = from_a_worker(build(case, path), range(case["length"]))
    np.testing.assert_array_equal(batch["label"].numpy(), expected["label"], strict=True)
    if "cfg" not in case:
        np.testing.assert_array_equal(batch["image"].numpy(), expected["image"], strict=True)
        return
    for index in range(case["length"]):
        item = {key: values[index].numpy() for key, values in batch.items()}
        assert offsets_that_fit(item, frames, expected, index)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "distribution" in case])
def test_drawn_frames_are_distributed_as_in_the_reference(name):
    case, path, expected, frames = load_case(name)
    dataset, index = build(case, path), case["distribution"]["index"]
    items = [dataset[index] for _ in range(800)]
    assert_same_times([item["times"] for item in items], expected, "hist")
    assert_same_distribution(
        [offsets_that_fit(item, frames, expected, index)[0] for item in items], expected["hist_window"]
    )


@pytest.mark.parametrize("table", REFERENCES["sample_frames"]["tables"], ids=lambda table: table["key"])
def test_sample_frames_is_distributed_as_in_the_reference(table):
    options = {key: table[key] for key in ("total_video_len", "use_fractional_t")}
    times = np.array([sample_frames(table["cfg"], **options) for _ in range(4000)])
    assert times.dtype == table["dtype"] and (times % 1 > 0).any() == table["use_fractional_t"]
    assert_same_times(times, np.load(ROOT / REFERENCES["sample_frames"]["expected"]), table["key"])


@pytest.mark.parametrize("entry", REFERENCES["subsets"])
def test_subsets_equal_the_reference(entry):
    dataset = Dataset("d", [entry["count"], 1, 1, 1], max_size=entry["max_size"], random_seed=entry["random_seed"])
    assert [dataset.get_details(index).raw_idx for index in range(len(dataset))] == entry["raw_idx"]


@pytest.mark.parametrize("entry", REFERENCES["infinite_sampler"])
def test_the_infinite_sampler_drives_a_data_loader_in_the_reference_order(entry):
    options = {key: value for key, value in entry.items() if key not in ("length", "first")}
    dataset = range(entry["length"])
    loader = DataLoader(dataset, sampler=InfiniteSampler(dataset, **options), batch_size=None)
    assert list(islice(loader, len(entry["first"]))) == entry["first"]


@pytest.mark.parametrize("entry", REFERENCES["remove_root"])
def test_remove_root_equals_the_reference(entry):
    assert remove_root(entry["fname"], entry["root_name"]) == entry["result"]


def test_image_arguments_name_a_class_that_builds(tmp_path):
    given = {"path": str(write_tree(tmp_path, {"a": 3})), "use_labels": False, "xflip": True, "resolution": None}
    kwargs = video_to_image_dataset_kwargs(OmegaConf.create({**given, "max_size": 1}))
    module, _, name = kwargs.class_name.rpartition(".")
    del kwargs["class_name"]
    assert kwargs == {**given, "random_seed": None}
    assert len(getattr(importlib.import_module(module), name)(**kwargs)) == 6


def test_a_subclass_supplies_images_and_labels():
    class Ramps(Dataset):
        def _load_raw_image(self, raw_idx):
            return np.arange(2, dtype=np.uint8).reshape(1, 1, 2) + np.uint8(raw_idx)

        def _load_raw_labels(self):
            return np.array([[0, 2], [1, 1]])

    ramps = Ramps("ramps", [2, 1, 1, 2], use_labels=True, xflip=True)
    assert [item["image"].ravel().tolist() for item in ramps] == [[0, 1], [1, 2], [1, 0], [2, 1]]
    assert ramps.get_label(2).tolist() == [1, 0, 1]
    with pytest.raises(AssertionError, match="2x1"):
        _ = ramps.resolution


def test_single_float_labels_are_scalars(tmp_path):
    dataset = videos(write_tree(tmp_path, {"a": 2}, [["a/000.png", 0.5]]), use_labels=True)
    assert (dataset.label_shape, dataset.has_labels, dataset[0]["label"]) == ([], False, 0.5)


@pytest.mark.parametrize(
    ("labels", "error", "cause"),
    [
        ([["a/000.png", 0], ["a/001.png", 1], ["b/000.png", 0]], ManifestError, r"dataset\.json.*a"),
        ([["a/000.png", 0]], ManifestError, "no label for 'b'"),
        ([["a/000.png", 0], ["b/000.png", -1]], ManifestError, "negative"),
        ([["a/000.png", [0.5]], ["b/000.png", [1, 2]]], ManifestError, "differ in length"),
        ([["a/000.png", "cat"], ["b/000.png", "dog"]], NotImplementedError, "numbers"),
    ],
)
def test_bad_labels_raise_on_first_need(tmp_path, labels, error, cause):
    write_tree(tmp_path, {"a": 2, "b": 2}, labels)
    assert videos(tmp_path).label_shape == [0]
    dataset = videos(tmp_path, use_labels=True)
    with pytest.raises(error, match=cause):
        dataset.get_label(0)


def test_two_label_files_are_an_error(tmp_path):
    write_tree(tmp_path, {"a": 2}, [["a/000.png", 0]])
    (tmp_path / "a/dataset.json").write_text("{}")
    with pytest.raises(ManifestError, match="more than one"):
        videos(tmp_path, use_labels=True).get_label(0)


def test_unusable_paths_are_os_errors(tmp_path):
    (tmp_path / "junk.zip").write_text("no zip")
    for path in (tmp_path, tmp_path / "absent", tmp_path / "junk.zip", AWKWARD / "grey.jpg"):
        with pytest.raises(OSError, match=path.name):
            videos(path)
    write_tree(tmp_path, {"a": 2})
    with pytest.raises(OSError, match="no video has 3 frames"):
        videos(tmp_path, load_n_consecutive=3, discard_short_videos=True)
    with pytest.raises(OSError, match="6x4"):
        ImageFolderDataset(tmp_path, resolution=6)


def test_short_videos_odd_shapes_and_no_sampling_raise_when_read(tmp_path):
    write_tree(tmp_path, {"a": 3, "b": 2})
    Image.new("L", (6, 4)).save(tmp_path / "b/001.png")
    with pytest.raises(AssertionError, match=r"/a: .*4 frames.* has 3"):
        videos(tmp_path, subsample_factor=2)[0]
    with pytest.raises(MediaError, match=r"b/001\.png: its shape is \[1, 4, 6\]"):
        videos(tmp_path)[1]
    unsampled = VideoFramesFolderDataset(tmp_path, CFG)
    with pytest.raises(ValueError, match=r"cfg\.sampling"):
        unsampled[0]
    with pytest.raises(NotImplementedError, match="load_n_consecutive"):
        VideoFramesFolderDataset(tmp_path, CFG, subsample_factor=2)


@pytest.mark.parametrize("name", ["grey16.png", "rgb16.png"])
def test_sixteen_bit_images_are_an_error(name):
    with open(AWKWARD / name, "rb") as file, pytest.raises(MediaError, match=f"{name}: .*more than 8 bits"):
        load_image_from_buffer(file)


@pytest.mark.parametrize("name", ["exif_6.jpg", "cmyk.jpg", "grey.jpg", "progressive.jpg", "alpha.png", "lossy.webp"])
def test_images_are_decoded_as_pillow_does_with_no_turning(name):
    with open(AWKWARD / name, "rb") as file:
        image = load_image_from_buffer(file, use_pyspng=True)
    assert np.array_equal(image, np.atleast_3d(Image.open(AWKWARD / name)).transpose(2, 0, 1))


def test_text_order_is_warned_of_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(videos(ROOT / "inputs/grey.zip"))
        list(videos(ROOT / "inputs/clips"))
    assert [warning.category for warning in caught] == [AvfeedWarning]


def test_interpolations_in_the_config_are_resolved(tmp_path):
    sampling = {"type": "random", "num_frames_per_video": 2, "max_dist": "${max_num_frames}", "total_dists": ["${d}"]}
    cfg = OmegaConf.create({"max_num_frames": 9, "d": 3, "sampling": sampling, "unused": "${nowhere}"})
    resolved = VideoFramesFolderDataset(write_tree(tmp_path, {"a": 5}), cfg).sampling_dict
    assert type(resolved) is dict and resolved == {**sampling, "max_dist": 9, "total_dists": [3]}


@pytest.mark.parametrize(
    ("context", "persistent"),
    [(None, False), ("fork", False), ("fork", True), pytest.param("spawn", True, marks=pytest.mark.slow)],
)
def test_revisits_of_a_zip_draw_fresh_clips_that_repeat_under_the_seed(tmp_path, context, persistent):
    dataset = videos(zip_tree(write_tree(tmp_path / "t", {"a": 60}), tmp_path / "t.zip", "t/", zipfile.ZIP_DEFLATED))
    dataset[0]  # the parent has read the zip before any worker starts

    def run(context):
        torch.manual_seed(3)
        options = {"num_workers": 2, "multiprocessing_context": context} if context else {}
        loader = DataLoader(dataset, 6, sampler=[0] * 12, persistent_workers=persistent, **options)
        batches = [batch for _ in range(2) for batch in loader]
        assert all(torch.equal(batch["image"][:, :, 1, 0, 0].long(), batch["times"]) for batch in batches)
        return [tuple(batch["times"][:, 0].tolist()) for batch in batches]

    starts = run(context)
    assert len(set(starts)) == 4
    assert starts == run(context and "fork")


def test_on_avfeeds_loader_clips_follow_its_seed_and_not_torchs(tmp_path):
    dataset = videos(write_tree(tmp_path, dict.fromkeys("abcd", 30)))

    def run(workers):
        with Loader(dataset, torch.utils.data.default_collate, batch_size=4, workers=workers) as loader:
            return [batch["times"].tolist() for _ in range(2) for batch in loader]

    first, second = run(0)
    assert sorted(first) != sorted(second) and run(2) == [first, second]


def spans(cfg, length):
    return {int(np.ptp(sample_frames(cfg, length))) for _ in range(100)}


def test_uniform_sampling_takes_a_list_of_steps():
    cfg = {"type": "uniform", "num_frames_per_video": 3, "dists_between_frames": [1, 2, 4, 8]}
    assert spans(cfg, 9) == {2, 4, 8}
    assert spans(cfg, 8) == spans({**cfg, "max_dist_between_frames": 3}, 99) == {2, 4}


def test_random_sampling_works_where_only_the_least_span_fits(tmp_path):
    cfg = {"type": "random", "num_frames_per_video": 3}
    assert sample_frames(cfg, 3).tolist() == [0, 1, 2]
    assert spans(cfg, 5) == {2, 3}
    assert {sample_frames({**cfg, "num_frames_per_video": 1, "max_dist": 0}, 4).item() for _ in range(99)} == {
        0,
        1,
        2,
        3,
    }
    with pytest.raises(ValueError, match=r"/tiny: .* 3 frames.* has 2"):
        VideoFramesFolderDataset(write_tree(tmp_path, {"tiny": 2}), {**CFG, "sampling": cfg})[0]


def test_any_sequence_is_a_list_and_null_is_no_limit():
    cfg = OmegaConf.create({"type": "random", "num_frames_per_video": 2, "total_dists": [2, 4, 8], "max_dist": None})
    assert spans(cfg, 20) == {2, 4, 8}
    with pytest.raises(NotImplementedError, match="'other'"):
        sample_frames({**cfg, "type": "other"}, 20)


@pytest.mark.parametrize("top", ["", "set/", "other/"])
@pytest.mark.parametrize("label_root", ["", "set/"])
@pytest.mark.parametrize("names", ["a", "ab"])
def test_zips_and_label_paths_work_with_and_without_their_root(tmp_path, top, label_root, names):
    labels = [[f"{label_root}{name}/00{frame}.png", 1 + names.index(name)] for name in names for frame in range(2)]
    path = zip_tree(write_tree(tmp_path / "set", dict.fromkeys(names, 2), labels), tmp_path / "renamed.ZIP", top)
    for dataset, repeats in ((videos(path, use_labels=True), 1), (ImageFolderDataset(path, use_labels=True), 2)):
        found = [(item["image"].flat[0], item["label"].argmax()) for item in dataset]
        assert found == [(number, number + 1) for number in range(len(names)) for _ in range(repeats)]


def test_stray_files_and_odd_folder_names_are_no_obstacle(tmp_path):
    write_tree(tmp_path, {"clip-2": 2, "clip": 3, "empty": 0, "x.mpg": 4})
    (tmp_path / "clip/.DS_Store").write_text("junk")
    Image.new("RGB", (9, 9)).save(tmp_path / "preview.png")
    assert [(item["image"].flat[0], item["video_len"]) for item in videos(tmp_path)] == [(0, 2), (1, 3), (3, 4)]


def test_a_trailing_slash_changes_nothing_and_construction_is_silent(tmp_path, capfd):
    path = f"{write_tree(tmp_path / 'set.v2', {'a': 2})}/"
    assert [(each.name, len(each)) for each in (videos(path), ImageFolderDataset(path))] == [("set", 1), ("set", 2)]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("mode", "expected"), [("P", [255, 255, 255]), ("1", [255]), ("LA", [255, 255])])
def test_palettes_become_rgb_and_one_bit_grey_in_both_datasets(tmp_path, mode, expected):
    (tmp_path / "a").mkdir()
    Image.new("RGB", (2, 2), "white").convert(mode).save(tmp_path / "a/0.png")
    assert videos(tmp_path, load_n_consecutive=1)[0]["image"][0, :, 0, 0].tolist() == expected
    assert ImageFolderDataset(tmp_path)[0]["image"][:, 0, 0].tolist() == expected
    assert load_image_from_buffer(io.BytesIO((tmp_path / "a/0.png").read_bytes()))[:, 0, 0].tolist() == expected


def test_discarding_short_videos_says_what_it_needs(tmp_path):
    with pytest.raises(ValueError, match="needs load_n_consecutive"):
        VideoFramesFolderDataset(tmp_path, CFG, discard_short_videos=True)
