import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import avfeed
from avfeed._loader import prefetch
from avfeed._prepare.synthetic import write_face_clip
from avfeed.recipes import Clips, Frames, LipSync
from tests.support import AWKWARD
from tests.support.lipsync_cases import load
from tests.support.marked_videos import decode_in_order, write_marked
from tests.support.picture_marks import read_marks
from tests.support.s3 import s3, s3_server  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

RECIPES = {
    "lipsync": LipSync(48, num_frames=5, samples_per_item=3),
    "lipsync-odd": LipSync(33, num_frames=5, samples_per_item=3),
    "clips": Clips(0.5, fps=20, size=32, resize=36, xflip=True, sample_rate=22050, samples_per_item=3),
}
PICTURES = "video", "masked_video", "reference"


def psnr(a, b):
    """Of the worst frame, for floats from -1 to 1."""
    return 10 * np.log10(4 / max(np.square(a - b).mean(axis=(-3, -2, -1)).max(), 1e-30))


def assert_same(packed, source, *, least_psnr=None):
    assert packed.keys() == source.keys()
    for name, array in source.items():
        if least_psnr and name in PICTURES:
            assert psnr(packed[name], array) > least_psnr
        else:
            np.testing.assert_array_equal(packed[name], array, err_msg=name, strict=True)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    write_face_clip(folder / "face.mp4", seconds=1, size=48)
    rows = [{"path": "face.mp4"}, {"path": str(AWKWARD / "no_audio.mp4")}]
    for name in "rotate_90.mp4", "fps_29.97.mp4", "variable_rate.webm", "ten_bit.mp4", "audio_late.mkv", "pcm.mov":
        rows.append({"path": str(AWKWARD / name), "offset": 0.53, "duration": 0.9})
    lines = [json.dumps({**row, "speaker": f"{number:03}"}) + "\n" for number, row in enumerate(rows)]
    (folder / "rows.jsonl").write_text("".join(lines))
    return folder / "rows.jsonl"


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("name", RECIPES)
def test_a_pack_gives_the_same_windows_and_sound_and_exact_or_close_pixels(corpus, tmp_path, name, lossless):
    recipe = RECIPES[name]
    report = avfeed.pack(corpus, tmp_path / "pack", recipe, lossless=lossless)
    assert (report.items, len(report.left_out)) == (7, 1)
    packed, source = (load(where, recipe, seed=5, on_error="raise") for where in (tmp_path / "pack", corpus))
    if (
        name == "clips"
    ):  # Lossy sound differs by a trifle with where decoding starts, and a crop may hold the worst part.
        assert np.abs(packed.pop("audio") - source.pop("audio")).max() < 0.02
    assert_same(packed, source, least_psnr=None if lossless else 38 if name == "clips" else 40)
    assert avfeed.scan(tmp_path / "pack").table["speaker"].to_pylist() == [f"{number:03}" for number in range(8)]


@pytest.mark.parametrize("lossless", [False, True])
def test_a_pack_needs_neither_its_source_nor_a_cache_and_holds_ordinary_files(tmp_path, monkeypatch, lossless):
    (tmp_path / "source").mkdir()
    write_face_clip(source := tmp_path / "source/face.mp4", seconds=1, size=64)
    recipe = LipSync(64, num_frames=5, samples_per_item=4)
    with avfeed.open_video(source) as video:
        expected, frames, sound = load([source], recipe), video.frames(range(25)), video.audio()
    avfeed.pack([source], tmp_path / "made", recipe, lossless=lossless)
    source.unlink()
    pack = shutil.move(tmp_path / "made", tmp_path / "moved")
    monkeypatch.setenv("AVFEED_CACHE", str(tmp_path / "cache"))
    assert_same(load(pack, recipe), expected, least_psnr=None if lossless else 40)
    assert {entry.name for entry in (tmp_path / "cache").iterdir() if entry.is_dir()} == {"packs"}

    item = avfeed.scan(pack)[0]
    assert (item["video_codec"], item["keyframes"]) == (("rawvideo", 25) if lossless else ("h264", 4))
    (tmp_path / "alone.mov").write_bytes(item.read_bytes())
    with item.open_video() as packed, avfeed.open_video(item.path) as ordinary:
        stored = packed.frames(range(25))
        assert np.abs(decode_in_order(tmp_path / "alone.mov") - stored.astype(int)).max() <= 2
        np.testing.assert_array_equal(ordinary.frames(range(25)), stored)
        np.testing.assert_allclose(ordinary.times, packed.times)
        for video in packed, ordinary:
            np.testing.assert_array_equal(video.audio(-0.25, 1.0), np.pad(sound, (4000, 0)))
        assert len(packed.audio(0, 0.5, 8000)) == 4000
    if lossless:
        np.testing.assert_array_equal(stored, frames)
    else:
        assert item["psnr"] == pytest.approx(psnr(stored / 127.5, frames / 127.5))


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("name", ["bt709.mp4", "full_range.mp4", "full_range.webm", "size_change.ts"])
def test_colour_tags_survive_at_the_sources_own_size(tmp_path, name, lossless):
    recipe = Clips(4, fps=5, size=(96, 128), audio=False)
    avfeed.pack([AWKWARD / name], tmp_path / "pack", recipe, lossless=lossless)
    packed, source = load(tmp_path / "pack", recipe), load([AWKWARD / name], recipe)
    assert_same(packed, source, least_psnr=None if lossless else 40)


@pytest.mark.parametrize("size", [None, (24, 40)])
def test_video_files_pack_for_frames_too(tmp_path, size):
    (sources := tmp_path / "source").mkdir()
    shutil.copy(AWKWARD / "rotate_90.mp4", sources)
    recipe = Frames(4, size=size, xflip=True, samples_per_item=4)
    avfeed.pack(sources, tmp_path / "pack", recipe, lossless=True)
    assert_same(load(tmp_path / "pack", recipe), load(sources, recipe))


def test_pictures_that_no_lossy_form_keeps_above_40_db_are_stored_more_finely(tmp_path):
    def noise(mark, width, height):
        return np.random.default_rng(mark).integers(0, 256, (height, width, 3), dtype=np.uint8)

    (tmp_path / "source").mkdir()
    source = write_marked(tmp_path / "source/noise.mov", "png", frames=9, size=(32, 32), pix_fmt="rgb24", draw=noise)
    recipe = LipSync(32, num_frames=3, audio=False, samples_per_item=8)
    avfeed.pack([source], tmp_path / "pack", recipe)
    assert_same(load(tmp_path / "pack", recipe), load([source], recipe), least_psnr=40)


def test_sixteen_bit_sound_at_the_recipes_rate_stays_sixteen_bit_and_exact(tmp_path):
    source = AWKWARD / "pcm.mov"
    recipe = Clips(1, size=16, sample_rate=avfeed.scan([source])[0]["sample_rate"], samples_per_item=3)
    avfeed.pack([source], tmp_path / "pack", recipe)
    assert avfeed.scan(tmp_path / "pack")[0]["audio_codec"] == "pcm_s16le"
    np.testing.assert_array_equal(load(tmp_path / "pack", recipe)["audio"], load([source], recipe)["audio"])


def test_another_size_is_said_and_a_clips_pack_serves_lipsync(tmp_path):
    avfeed.pack([AWKWARD / "plain.mp4"], tmp_path / "pack", Clips(size=48))
    with pytest.warns(avfeed.AvfeedWarning, match="other options: size="):
        batch = load(tmp_path / "pack", LipSync(32))
    assert read_marks(batch["video"][:, 0]) == batch["start_frame"].tolist()
    assert np.abs(batch["mel"] - load([AWKWARD / "plain.mp4"], LipSync(32))["mel"])[..., :60, :].mean() < 0.02


def test_clips_never_enlarge_a_packs_pictures_or_sound_in_silence(tmp_path, recwarn):
    avfeed.pack([AWKWARD / "plain.mp4"], tmp_path / "pack", Clips(size=16))
    for options in {"size": 64}, {"resize": 32}, {"sample_rate": 48000}:
        with pytest.warns(avfeed.AvfeedWarning, match=f"other options: {next(iter(options))}="):
            avfeed.Loader(tmp_path / "pack", Clips(**{"size": 16} | options))
    avfeed.Loader(tmp_path / "pack", Clips(0.5, size=16, audio=False, sample_rate=8000))
    assert not [warning for warning in recwarn if warning.category is avfeed.AvfeedWarning]


@pytest.mark.parametrize(("recipe", "option"), [(Frames(size=64), "size"), (LipSync(16), "sample_rate")])
def test_the_other_video_recipes_say_so_too(recipe, option, tmp_path):
    avfeed.pack([AWKWARD / "plain.mp4"], tmp_path / "pack", Clips(size=16, sample_rate=8000))
    with pytest.warns(avfeed.AvfeedWarning, match=f"other options: {option}="):
        avfeed.Loader(tmp_path / "pack", recipe)


def test_a_damaged_index_is_a_bad_item(corpus, tmp_path):
    avfeed.pack([corpus.with_name("face.mp4")], tmp_path / "pack", RECIPES["lipsync"])
    with open(tmp_path / "pack/shard-00000.tar", "r+b") as shard:
        shard.seek(avfeed.scan(tmp_path / "pack")[0].get("_index_start") + 700)
        shard.write(b"\xff\xfe")
    with pytest.raises(avfeed.MediaError, match="index in the pack is damaged"):
        load(tmp_path / "pack", RECIPES["lipsync"], on_error="raise")


@pytest.mark.slow
@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize(("recipe", "requests"), [(LipSync(48, num_frames=5), 4), (Clips(0.5, size=32), 3)])
def test_a_remote_item_takes_a_few_requests(corpus, tmp_path, s3, recipe, requests, lossless, monkeypatch):  # noqa: F811
    # Prefetching runs first and on this thread. A worker that overtook it would ask for raw frames one by one.
    at_once = SimpleNamespace(put=lambda task: task(), grow=lambda count: None, stop=lambda: None)
    monkeypatch.setattr(prefetch, "ThreadPool", lambda count, name: at_once)
    avfeed.pack(corpus, tmp_path / "pack", recipe, lossless=lossless)
    catalog = avfeed.scan(s3.put_folder(tmp_path / "pack"))
    s3.proxy.reset()
    with avfeed.Loader(catalog, recipe, batch_size=7, shuffle=False, workers=1) as loader:
        assert_same(next(iter(loader)), load(tmp_path / "pack", recipe, batch_size=7, shuffle=False))
    assert len(s3.proxy.log) <= 7 * (requests + 1)


@pytest.mark.slow
def test_remote_source_files_give_the_local_batches(tmp_path, s3):  # noqa: F811
    write_face_clip(tmp_path / "face.mp4", seconds=1, size=48)
    recipe = RECIPES["lipsync"]
    assert_same(load(s3.put_folder(tmp_path), recipe, workers=2), load(tmp_path, recipe))
