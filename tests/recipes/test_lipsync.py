import json
import os
import shutil
import warnings

import numpy as np
import pytest

import avfeed
from avfeed._ops.lipsync_mel import lipsync_mel
from avfeed._prepare.synthetic import write_face_clip
from avfeed.recipes import LipSync
from avfeed.recipes._lipsync_windows import draw_windows
from tests.support import AWKWARD
from tests.support.cache import count_records
from tests.support.engine import sent_to_device
from tests.support.lipsync_cases import FOLDER, INDEX, INPUTS, load
from tests.support.marked_videos import decode_in_order
from tests.support.picture_marks import read_marks, read_picture
from tests.support.sound_files import Kind, write_kind
from tests.support.sound_marks import marked_sound

EXPECTED = json.loads((AWKWARD / "expected.json").read_text())
VIDEOS = {name: facts for name, facts in EXPECTED.items() if facts["kind"] == "video"}
PLAIN = AWKWARD / "plain.mp4"

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")


def spans(folder, path, *listed):
    manifest = folder / "spans.jsonl"
    rows = [{"path": str(path), "offset": offset, "duration": duration} for offset, duration in listed]
    manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return manifest


def test_a_batch_holds_frames_of_a_sequential_decode(kernels, tmp_path):
    write_face_clip(tmp_path / "a.mp4", seconds=2.4, size=64)
    frames = decode_in_order(tmp_path / "a.mp4") / np.float32(127.5) - 1
    batch = load(tmp_path, LipSync(64), epochs=3)
    shapes = {name: (array.shape[1:], array.dtype) for name, array in batch.items()}
    assert shapes == {
        **dict.fromkeys(("video", "masked_video", "reference"), ((16, 3, 64, 64), np.float32)),
        "visible": ((1, 1, 64, 64), np.float32),
        "mel": ((1, 80, 52), np.float32),
        **dict.fromkeys(("start_frame", "index"), ((), np.int64)),
        **dict.fromkeys(("valid", "failed"), ((), bool)),
    }
    for video, start in zip(batch["video"], batch["start_frame"], strict=True):
        np.testing.assert_allclose(video, frames[start : start + 16], rtol=0, atol=2 / 127.5)
    assert batch["visible"][..., :32, :].all()
    assert not batch["visible"][..., 32:, :].any()
    np.testing.assert_array_equal(batch["masked_video"], batch["video"] * batch["visible"])


@pytest.mark.parametrize("name", [name for name, facts in VIDEOS.items() if not facts.get("error")])
def test_every_awkward_video_gives_the_frames_on_display_and_their_sound(name, tmp_path):
    facts = VIDEOS[name]
    path = shutil.copy(AWKWARD / name, tmp_path / facts.get("open_as", name))
    recipe = LipSync(48, mask=None, audio=bool(facts["audio"]), dtype="uint8", samples_per_item=2)
    batch = load([path], recipe, on_error="raise")
    ticks = np.arange(np.ceil(facts["end"] * 25 - 0.1)) / 25
    # A frame that comes on just after a tick, within the rounding of timestamps, is as right as the one before it.
    early, late = (
        np.take(facts["marks"], np.searchsorted(facts["times"], ticks + slack, "right") - 1)
        for slack in (1e-6, 2 * facts["time_tolerance"])
    )

    def shows(frames, start):
        marks = read_marks(frames)
        return ((marks == early[start : start + 16]) | (marks == late[start : start + 16])).all()

    for row, start in enumerate(batch["start_frame"].tolist()):
        assert shows(batch["video"][row], start)
        assert any(
            shows(batch["reference"][row], other) for other in range(len(ticks) - 15) if abs(other - start) >= 16
        )
        assert read_picture(batch["video"][row, 0], facts["grey"]).colour_error <= facts["colour_tolerance"]
        if facts["audio"]:
            assert_heard(batch["mel"][row, 0].T, 80 * start // 25, facts["audio"])


def assert_heard(mel, column, sound):
    """The window fits the marked sound at its own column better than at any near it, and is silent outside it."""
    (begin, end), times = sound["spans"][0], (column + np.arange(len(mel))) / 80
    assert (mel[times < begin - 0.1] == -4).all()
    assert times[-1] < end + 0.1
    if (inside := (times > begin + 0.1) & (times < end - 0.1)).sum() > 15:
        samples = marked_sound(sound["mark_at_zero"] + (column - 8) / 80, 200 * (len(mel) + 16), 16000)
        wide = lipsync_mel(samples.astype(np.float32))
        errors = [(wide[lag : lag + len(mel)] - mel)[inside, 8:45].std() for lag in range(4, 13)]
        assert np.argmin(errors) == 4


@pytest.mark.parametrize("name", [name for name, facts in VIDEOS.items() if facts.get("error")])
def test_a_damaged_video_is_an_error_that_names_it(name):
    with pytest.raises(avfeed.AvfeedError, match=name):
        load([AWKWARD / name], LipSync(16, num_frames=33), epochs=4, on_error="raise")


@pytest.mark.parametrize("table", INDEX["distributions"]["tables"], ids=lambda table: table["key"])
def test_windows_are_drawn_as_latentsync_draws_them(table):
    theirs = np.load(FOLDER / INDEX["distributions"]["expected"])[table["key"]]
    unet, rng, ours = table["class"] == "UNetDataset", np.random.default_rng(0), np.zeros(theirs.shape)
    for _ in range(20_000):
        drawn = draw_windows(rng, len(ours), len(ours), table["num_frames"], reference=unet, mismatched=not unet)
        ours[drawn.mel, drawn.reference if unet else drawn.video] += 1
    possible = theirs > 0
    np.testing.assert_array_equal(ours > 0, possible)
    a, b = ours[possible], theirs[possible]
    ratio = np.sqrt(b.sum() / a.sum())
    chi_square, freedom = ((a * ratio - b / ratio) ** 2 / (a + b)).sum(), len(a) - 1
    assert chi_square < freedom + 4 * np.sqrt(2 * freedom)


def test_pairs_are_matched_half_of_the_time_and_say_which_windows_they_hold():
    options = {"num_frames": 5, "mask": None, "reference": False, "samples_per_item": 200}
    batch = load([PLAIN], LipSync(32, mismatched=0.5, **options))
    assert batch.keys() == {"video", "mel", "matched", "start_frame", "mel_start_frame", "index", "valid", "failed"}
    assert 70 < batch["matched"].sum() < 130
    np.testing.assert_array_equal(batch["matched"], batch["start_frame"] == batch["mel_start_frame"])
    assert read_marks(batch["video"][:, 0]) == batch["start_frame"].tolist()
    for mel, start in zip(batch["mel"][:10], batch["mel_start_frame"].tolist(), strict=False):
        assert_heard(mel[0].T, 80 * start // 25, VIDEOS["plain.mp4"]["audio"])
    matched = load([PLAIN], LipSync(32, **options))
    mels = dict(zip(matched["start_frame"].tolist(), matched["mel"], strict=True))
    shared = [row for row, start in enumerate(batch["mel_start_frame"].tolist()) if start in mels]
    np.testing.assert_array_equal(batch["mel"][shared], [mels[start] for start in batch["mel_start_frame"][shared]])


def test_several_samples_of_an_item_differ_and_the_first_is_the_single_one():
    sources = [PLAIN, AWKWARD / "bframes.mp4"]
    one, four = load(sources, LipSync(32)), load(sources, LipSync(32, samples_per_item=4), batch_size=8)
    assert len(set(four["start_frame"].tolist())) > 4
    for name, array in one.items():
        np.testing.assert_array_equal(four[name][::4], array)
    assert read_marks(four["video"][:, -1]) == (four["start_frame"] + 15).tolist()
    np.testing.assert_array_equal(four["masked_video"], four["video"] * four["visible"])


def test_a_span_keeps_to_its_frames_and_takes_its_mel_from_the_whole_file(tmp_path):
    whole = load([PLAIN], LipSync(16, num_frames=5, samples_per_item=600))
    mels = dict(zip(whole["start_frame"].tolist(), whole["mel"], strict=True))
    batch = load(spans(tmp_path, PLAIN, (1.32, 0.8)), LipSync(32, num_frames=5, samples_per_item=100))
    assert set(batch["start_frame"].tolist()) == set(range(16))
    assert read_marks(batch["video"][:, 0]) == (33 + batch["start_frame"]).tolist()
    assert set(read_marks(batch["reference"][:, 0])) <= set(range(33, 49))
    np.testing.assert_array_equal(batch["mel"], [mels[33 + start] for start in batch["start_frame"].tolist()])


def test_unusable_rows_are_counted_by_reason_and_other_rates_are_said_once():
    sources = [PLAIN, *(AWKWARD / name for name in ("fps_30.mp4", "fps_50.mp4", "no_audio.mp4")), INPUTS / "fps30.mp4"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batch = load(sources, LipSync(16), epochs=2)
    said = [str(warning.message) for warning in caught]
    assert sorted(batch["index"].tolist()) == [0, 0, 1, 1, 2, 2]
    assert sum("2 of 5 videos are not at a steady 25 fps" in text for text in said) == 1
    assert sum("shorter than 48 frames" in text and "no sound" in text for text in said) == 1
    assert sorted(load(sources, LipSync(16, audio=False))["index"].tolist()) == [0, 1, 2, 3]


def test_a_span_without_sound_is_left_out(tmp_path):
    manifest = spans(tmp_path, AWKWARD / "audio_short.mp4", (0, 1), (2.5, 1))
    assert load(manifest, LipSync(16, num_frames=5))["index"].tolist() == [0]


@pytest.mark.parametrize("packed", [False, True])
def test_no_mel_is_drawn_from_before_the_audio_starts(packed, tmp_path):
    (folder := tmp_path / "source").mkdir()
    path, _ = write_kind(folder, Kind(".mkv", "pcm_s16le", 16000), 1.5, picture_seconds=3, shift=lambda t: 1.5)
    recipe = LipSync(16, num_frames=5, mismatched=0.5, samples_per_item=200)
    source = spans(folder, path, (0, 3), (1, 1), (0.6, 1), (2, 0.8))
    if packed:
        avfeed.pack(source, source := tmp_path / "a.pack", recipe)
    batch = load(source, recipe, on_error="raise")
    first_frames = {int(i): batch["mel_start_frame"][batch["index"] == i].min() for i in np.unique(batch["index"])}
    assert list(first_frames.values()) == [38, 13, 0]
    assert (batch["mel"].max(axis=(1, 2)) > -3).all()


def test_a_mel_is_cached_once_and_a_replaced_file_gets_its_own(tmp_path, empty_cache):
    path, recipe = shutil.copy(PLAIN, tmp_path / "a.mp4"), LipSync(16)

    def entries():
        return {file: file.stat().st_mtime_ns for file in (empty_cache / "lipsync-mel").rglob("*") if file.is_file()}

    first, written = load([path], recipe), entries()
    load([path], recipe, epochs=3, seed=1)
    assert count_records(empty_cache, "lipsync-mel") == 1
    assert entries() == written
    os.remove(path)
    shutil.copy(AWKWARD / "bframes.mp4", path)
    second = load([path], recipe)
    assert not np.array_equal(second["mel"], first["mel"])
    np.testing.assert_array_equal(second["mel"], load([AWKWARD / "bframes.mp4"], recipe)["mel"])


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("mask", ["lower_half", INPUTS / "mask_colour.png", None])
def test_a_device_is_sent_bytes_and_finishes_them_to_the_same_batch(dtype, mask):
    pytest.importorskip("torch")
    recipe = LipSync(32, num_frames=5, mask=mask, dtype=dtype)
    [sent] = sent_to_device([PLAIN], recipe)
    assert {name for name, array in sent.items() if array.dtype == np.uint8} == {"video", "reference"}
    assert "masked_video" not in sent
    host, device = load([PLAIN] * 2, recipe, batch_size=2), load([PLAIN] * 2, recipe, batch_size=2, device="cpu")
    assert device.keys() == host.keys()
    for name, array in host.items():
        np.testing.assert_array_equal(device[name], array, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {"size": 0},
        {"size": 2.5},
        {"num_frames": True},
        {"fps": 0},
        {"fps": "25"},
        {"dtype": "float16"},
        {"mask": "lower-half"},
        {"mask": AWKWARD / "bad_cut_short.jpg"},
        {"audio": "no"},
        {"mismatched": 1.5},
        {"mismatched": 0.5, "audio": False},
        {"samples_per_item": 0},
    ],
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LipSync(**options)
