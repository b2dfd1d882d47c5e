import json
import os
import pickle
import shutil
from types import SimpleNamespace

import av
import numpy as np
import pytest

import avfeed
from avfeed._prepare.synthetic import write_face_clip
from avfeed.recipes import LipSync
from avfeed.recipes._lipsync_windows import Windows
from tests.support import AWKWARD
from tests.support.lipsync_cases import CASES, FOLDER, INPUTS, assert_mel, assert_pixels, expected_of, find_window, load
from tests.support.picture_marks import read_marks

torch = pytest.importorskip("torch")

from avfeed.compat.latentsync import SyncNetDataset, UNetDataset  # noqa: E402
from tests.support.recorded import from_a_worker  # noqa: E402

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
GOOD = INPUTS / "mono16k.mp4"


def namespace(tree):
    return json.loads(json.dumps(tree), object_hook=lambda fields: SimpleNamespace(**fields))


def list_file(folder, paths):
    (folder / "list.txt").write_text("".join(f"{path}\n" for path in paths))
    return str(folder / "list.txt")


def unet(folder, *paths, mel=True, directory="", wrap=namespace, **changes):
    data = {**CASES["standard"]["config"]["data"], "mask_image_path": str(INPUTS / "mask.png"), "num_frames": 5}
    data.update(train_fileslist=list_file(folder, paths) if paths else "", audio_mel_cache_dir=str(folder / "mels/new"))
    config = {"data": {**data, **changes}, "model": {"add_audio_layer": True}, "run": {"use_syncnet": mel}}
    return UNetDataset(directory, wrap(config))


def build(case, folder, monkeypatch):
    monkeypatch.chdir(FOLDER)
    directory = case.get("data_dir", "")
    listed = "" if directory else list_file(folder, [case["video"]])
    config = namespace(case["config"])
    config.data.audio_mel_cache_dir = str(folder / "mels")
    if case["class"] == "SyncNetDataset":
        return SyncNetDataset(directory, listed, config)
    config.data.train_fileslist = listed
    return UNetDataset(directory, config)


def recipe_of(case, **options):
    data = case["config"]["data"]
    options.update(num_frames=data["num_frames"], fps=data["video_fps"], audio=case["has_mel"])
    if case["class"] == "SyncNetDataset":
        return LipSync(data["resolution"], mask=None, reference=False, mismatched=0.5, **options)
    return LipSync(data["resolution"], mask=FOLDER / data["mask_image_path"], **options)


@each_case
@pytest.mark.usefixtures("empty_cache")  # or the recipe would find a mel that other kernels have rounded
def test_the_reference_item_comes_out_for_its_choices_and_the_recipe_agrees(case, tmp_path, monkeypatch, kernels):
    dataset, expected, choices = build(case, tmp_path, monkeypatch), expected_of(case), case["choices"]
    start = choices["start_idx"]
    drawn = Windows(start, start if choices.get("positive", True) else choices["wrong_start"], choices.get("ref_start"))
    monkeypatch.setattr("avfeed.recipes._lipsync.draw_windows", lambda *_, **__: drawn)
    assert dataset.video_paths == case.get("video_paths", [case["video"]])
    assert (len(dataset), dataset.mel_window_length) == (case.get("length", 1), case["mel_window_length"])
    item, batch = dataset[dataset.video_paths.index(case["video"])], load([case["video"]], recipe_of(case))
    if case["class"] == "SyncNetDataset":
        names = {"frames": "video", "audio_samples": "mel"}
        assert item.keys() == {*names, "y"}
        np.testing.assert_array_equal(item["y"].numpy(), expected["item_y"], strict=True)
    else:
        names = {"gt_pixel_values": "video", "masked_pixel_values": "masked_video", "ref_pixel_values": "reference"}
        assert item.keys() == {*names, "mel", "masks", "video_path", "start_idx"}
        assert (item["video_path"], item["start_idx"], type(item["start_idx"])) == (case["video"], start, int)
        assert item["masks"].shape == expected["item_masks"].shape
        assert (
            np.abs(item["masks"].numpy() - expected["item_masks"]).max() * 255 <= case["tolerance"]["mask_levels_max"]
        )
        np.testing.assert_array_equal(item["masks"][:1], batch["visible"][0])
        assert dataset.load_audio_data == case["has_mel"]
        if case["has_mel"]:
            names["mel"] = "mel"
        else:
            assert item["mel"] == []
    collated = from_a_worker(dataset, [dataset.video_paths.index(case["video"])])
    for theirs, ours in names.items():
        (assert_mel if ours == "mel" else assert_pixels)(case, item[theirs].numpy(), expected[f"item_{theirs}"])
        np.testing.assert_array_equal(item[theirs].numpy(), batch[ours][0], strict=True)
        assert torch.equal(collated[theirs][0], item[theirs])


@each_case
def test_just_the_reference_starts_are_drawn_each_with_its_frames_and_mel(case, tmp_path, monkeypatch):
    dataset, expected = build(case, tmp_path, monkeypatch), expected_of(case)
    count, width, frames = dataset.num_frames, dataset.mel_window_length, expected["frames"]
    batch = load([case["video"]], recipe_of(case, samples_per_item=300))
    heard = batch.get("mel_start_frame", batch["start_frame"]).tolist()
    assert sorted(set(heard)) == expected["valid_starts"].tolist()
    whole = dataset.read_audio(case["video"]) if case["has_mel"] else None
    for place, start in enumerate(expected["valid_starts"].tolist()):
        row = heard.index(start)
        shown = batch["start_frame"][row]
        assert_pixels(case, batch["video"][row], frames[shown : shown + count] / 127.5 - 1)
        if "reference" in batch:
            other = find_window(batch["reference"][row], frames)
            assert abs(other - start) >= count
            assert_pixels(case, batch["reference"][row], frames[other : other + count] / 127.5 - 1)
        if case["has_mel"]:
            assert_mel(case, batch["mel"][row, 0], expected["mel_full"][:, expected["mel_columns"][place] :][:, :width])
            np.testing.assert_array_equal(dataset.crop_audio_window(whole, start), batch["mel"][row])
    if case["has_mel"]:
        assert whole.shape == expected["mel_full"].shape


def test_syncnet_tosses_a_fair_coin_and_labels_what_it_shows(tmp_path, monkeypatch):
    case = CASES["sync_tree"]
    dataset, expected = build(case, tmp_path, monkeypatch), expected_of(case)
    torch.manual_seed(0)
    items = [dataset[1] for _ in range(200)]
    assert 75 < sum(item["y"].item() for item in items) < 125
    for item in items:
        column = expected["mel_columns"][find_window(item["frames"], expected["frames"])]
        own = np.abs(item["audio_samples"][0].numpy() - expected["mel_full"][:, column : column + 16]).max() < 0.01
        assert own == item["y"].item()


def test_item_i_comes_from_entry_i_with_no_worker_set_up(tmp_path):
    paths = [str(GOOD), str(AWKWARD / "plain.mp4"), str(GOOD)]
    dataset = unet(tmp_path, *paths)
    assert [dataset[i]["video_path"] for i in (0, 0, 0, 1, 1, 1, 2, -2)] == [paths[i] for i in (0, 0, 0, 1, 1, 1, 2, 1)]
    with pytest.raises(IndexError):
        dataset[3]


def test_an_unusable_entry_has_one_stand_in_and_is_reported_once(tmp_path):
    dataset = unet(tmp_path, INPUTS / "mixed/broken.mp4", GOOD, INPUTS / "mixed/good.mp4", AWKWARD / "plain.mp4")
    with pytest.warns(avfeed.AvfeedWarning, match="broken.mp4.*in its place") as caught:
        assert len({dataset[0]["video_path"] for _ in range(8)}) == 1
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("path", "changes", "cause"),
    [
        (GOOD, {"num_frames": 18}, "52 frames.* 54 are needed"),
        (INPUTS / "missing.mp4", {}, "no such file"),
        (INPUTS / "silent.mp4", {}, "no audio stream"),
        (INPUTS / "short_audio.mp4", {"num_frames": 13, "video_fps": 24}, "25 fps.* 24"),
        (INPUTS / "fps30.mp4", {}, "30 fps.* 25"),
        (AWKWARD / "variable_rate.mp4", {}, "varying"),
    ],
)
def test_nothing_usable_is_an_error_with_the_file_and_the_cause(tmp_path, path, changes, cause):
    with pytest.raises(avfeed.MediaError, match=f"(?i){path.name}: .*{cause}"):
        unet(tmp_path, path, **changes)[0]


def test_29_97_fps_passes_for_30_with_consecutive_frames(tmp_path):
    item = unet(tmp_path, AWKWARD / "fps_29.97.mp4", video_fps=30, num_frames=40)[0]
    assert read_marks(item["gt_pixel_values"]) == list(range(item["start_idx"], item["start_idx"] + 40))


def test_no_videos_is_said_on_construction(tmp_path):
    for paths, directory in ((), ""), (("", " "), ""), ((), str(tmp_path)):
        with pytest.raises(ValueError, match="empty"):
            unet(tmp_path, *paths, directory=directory)


def test_blank_lines_are_skipped_and_the_list_wins_over_the_folder(tmp_path):
    dataset = unet(tmp_path, "a.mp4 \t", "", "b c.mp4\r", " ", "a.mp4", directory=str(INPUTS))
    assert dataset.video_paths == ["a.mp4", "b c.mp4", "a.mp4"]


def test_syncnet_searches_depth_first_in_sorted_order(tmp_path):
    names = ["a/z.mp4", "a.mp4", "b/a/x.mp4", "b/b.mp4", "c.mp4"]
    for name in *names, "b/UPPER.MP4":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b/loop").symlink_to(tmp_path)
    config = namespace(CASES["sync_16"]["config"])
    config.data.audio_mel_cache_dir = str(tmp_path / "mels")
    assert SyncNetDataset(str(tmp_path), "", config).video_paths == [str(tmp_path / name) for name in names]


def test_mels_follow_the_file_and_not_its_name(tmp_path):
    for folder, source in ("a", GOOD), ("b", AWKWARD / "plain.mp4"):
        (tmp_path / folder).mkdir()
        shutil.copy(source, tmp_path / folder / "1.mp4")
    dataset = unet(tmp_path, GOOD)
    torch.save(torch.zeros(80, 169), tmp_path / "mels/new/1_mel.pt")
    a, b = (dataset.read_audio(str(tmp_path / folder / "1.mp4")) for folder in "ab")
    assert_mel(CASES["standard"], a.numpy(), expected_of(CASES["standard"])["mel_full"])
    assert b.shape[1] > 300
    os.replace(tmp_path / "b/1.mp4", tmp_path / "a/1.mp4")
    assert torch.equal(dataset.read_audio(str(tmp_path / "a/1.mp4")), b)


def test_a_cache_beside_the_videos_touches_none_of_them(tmp_path):
    (videos := tmp_path / "videos").mkdir()
    path = shutil.copy(GOOD, videos / "c.MP4")
    assert unet(tmp_path, path, audio_mel_cache_dir=str(videos))[0]["mel"].shape == (1, 80, 16)
    assert path.read_bytes() == GOOD.read_bytes()
    assert sorted(os.listdir(videos)) == ["c.MP4", "lipsync-mel"]


def test_another_sample_rate_is_refused_only_when_a_mel_is_needed(tmp_path):
    with pytest.raises(ValueError, match="32000"):
        unet(tmp_path, GOOD, audio_sample_rate=32000)
    assert unet(tmp_path, GOOD, audio_sample_rate=32000, mel=False)[0]["mel"] == []


def test_late_sound_stays_late(tmp_path):
    mel = unet(tmp_path, GOOD).read_audio(str(AWKWARD / "audio_late.mp4"))
    assert abs(int((mel.mean(0) > -2).nonzero()[0]) - 0.7 * 80) <= 2


def test_frames_hidden_by_an_edit_list_are_not_counted(tmp_path):
    marks = json.loads((AWKWARD / "expected.json").read_text())["copy_cut.mp4"]["marks"]
    dataset = unet(tmp_path, AWKWARD / "copy_cut.mp4", num_frames=22)
    for item in (dataset[0] for _ in range(5)):
        assert read_marks(item["gt_pixel_values"]) == marks[item["start_idx"] :][:22]
    with pytest.raises(avfeed.MediaError, match="67 frames"):
        unet(tmp_path, AWKWARD / "copy_cut.mp4", num_frames=23)[0]


@pytest.mark.parametrize("rate", [22050, 44100, 48000])
def test_resampled_sound_has_no_glitch_and_no_delay(tmp_path, rate):
    def mel_at(rate):
        times = np.arange(rate) / rate
        tone = (np.sin(2 * np.pi * 1000 * times) * np.sin(2 * np.pi * 7 * times) / 2).astype(np.float32)
        with av.open(GOOD) as source, av.open(tmp_path / f"{rate}.mov", "w") as container:
            picture = container.add_stream_from_template(source.streams.video[0])
            sound = container.add_stream("pcm_f32le", rate, layout="mono")
            frame = av.AudioFrame.from_ndarray(tone[None], "flt", "mono")
            frame.sample_rate, frame.pts = rate, 0
            container.mux(sound.encode(frame))
            for packet in filter(lambda packet: packet.size, source.demux(video=0)):
                packet.stream = picture
                container.mux(packet)
        return unet(tmp_path, GOOD).read_audio(str(tmp_path / f"{rate}.mov"))[:, 3:-3]

    assert (mel_at(rate) - mel_at(16000)).abs().max() < 0.01


def test_a_small_video_loads_from_any_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_face_clip("small.mp4", seconds=0.8, size=48)
    assert unet(tmp_path, "small.mp4")[0]["gt_pixel_values"].shape == (5, 3, 32, 32)


def test_an_omegaconf_tree_serves_and_the_dataset_pickles_with_its_method(tmp_path):
    dataset = unet(tmp_path, GOOD, wrap=pytest.importorskip("omegaconf").OmegaConf.create)
    copy, method = pickle.loads(pickle.dumps((dataset, dataset.worker_init_fn)))
    method(0)
    settings = copy.resolution, copy.num_frames, copy.audio_sample_rate, copy.video_fps, copy.audio_mel_cache_dir
    assert settings == (32, 5, 16000, 25, str(tmp_path / "mels/new"))
    assert copy[0]["mel"].shape == (1, 80, 16)


@pytest.mark.parametrize(
    ("context", "persistent"),
    [
        (None, False),
        ("fork", False),
        ("fork", True),
        *(pytest.param("spawn", p, marks=pytest.mark.slow) for p in (0, 1)),
    ],
)
def test_each_pass_of_a_data_loader_has_fresh_clips_that_repeat_under_the_seed(tmp_path, context, persistent):
    dataset = unet(tmp_path, *[GOOD] * 8, mel=False)
    dataset[0]  # A forked worker inherits this process's decoders.

    def run(context):
        torch.manual_seed(3)
        workers = {"num_workers": 1, "multiprocessing_context": context, "persistent_workers": bool(persistent)}
        options = {"worker_init_fn": dataset.worker_init_fn, **workers} if context else {}
        loader = torch.utils.data.DataLoader(dataset, batch_size=8, **options)
        batches = [batch for _ in range(2) for batch in loader]
        assert batches[0]["mel"] == []
        return [batch["start_idx"].tolist() for batch in batches]

    first, second = passes = run(context)
    assert first != second
    assert len(set(first)) > 3
    assert run(context and "fork") == passes
