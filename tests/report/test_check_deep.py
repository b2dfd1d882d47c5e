"""What a check finds by decoding everything in child processes."""

import json
import os
import shutil
import socket
import tracemalloc

import numpy as np
import pytest
import soundfile

import avfeed
from avfeed._prepare.synthetic import speech, write_frame_folders
from avfeed._report.check import decoding
from avfeed._report.check.signals import AudioMeter
from avfeed._scan import children
from avfeed.recipes import Clips, CodecTTS, Frames, LipSync
from tests.report.check_corpora import (
    AWKWARD,
    cut_off,
    details,
    found,
    row_ids,
    set_traps,
    write_faulty_speech,
    write_jsonl,
    write_wavs,
)
from tests.support.clocks import time_out_only_hung_children
from tests.support.marked_videos import write_marked
from tests.support.picture_marks import draw_picture
from tests.support.token_corpus import write_tokens

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")
EXPECTED = json.loads((AWKWARD / "expected.json").read_text())


@pytest.fixture(autouse=True, scope="module")
def dismiss():
    """Starting a child costs more than most of these checks, so they share their children, as on Ray."""
    real = children.dismiss
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(children, "dismiss", lambda: None)
        yield real
    real()


NOTED = {("non-square", "wide_pixels.mp4")}


def oddities_as_built(entry):
    if entry["kind"] == "audio" and entry["sample_rate"] != 44100:
        yield "sample-rate"
    if entry["kind"] != "video":
        return
    steps = np.diff(entry["times"])
    if np.ptp(steps) > 0.002:
        yield "variable-rate"
    elif abs(steps.mean() - 1 / 25) > 0.001:
        yield "frame-rate"
    if (sound := entry["audio"]) is None:
        yield "no-sound"
        return
    yield from ["sound-start"] * (sound["spans"][0][0] != 0)
    yield from ["sound-length"] * (sound["spans"][-1][1] != pytest.approx(entry["end"]))
    yield from ["sample-rate"] * (sound["sample_rate"] < 16000)


@pytest.mark.parametrize("kind", ["video", "audio", "image"])
def test_awkward_files_give_no_miss_and_no_false_alarm(kind):
    report = avfeed.check(AWKWARD, kind=kind, deep=True)
    entries = {name: entry for name, entry in EXPECTED.items() if entry["kind"] == kind}
    bad, got = {problem.name for problem in report.problems if problem.bad}, found(report)
    assert report.items == len(entries)
    assert sorted(file for name in bad for file in got[name]) == sorted(n for n in entries if "error" in entries[n])
    odd = {(name, file) for file, entry in entries.items() if "error" not in entry for name in oddities_as_built(entry)}
    odd |= {(name, file) for name, file in NOTED if file in entries}
    assert {(name, file) for name in got.keys() - bad for file in got[name]} == odd


def test_silence_clipping_nan_and_damage_in_sound(tmp_path):
    expected, voice = write_faulty_speech(tmp_path), speech(2.0)
    voice /= abs(voice).max()
    sounds = {
        "peak.wav": voice,
        "quiet.wav": voice / 50,
        "clipped.wav": (4 * voice).clip(-1, 1),
        "clipped.mp3": (4 * voice).clip(-1, 1),
        "stops.wav": np.append(voice, np.full(48000, 0.25)),
        "one_side.wav": np.stack([voice, 0 * voice], 1),
    }
    for name, samples in sounds.items():
        soundfile.write(tmp_path / name, samples, 16000)
    for name, value in ("nan.wav", np.nan), ("inf.wav", -np.inf):
        soundfile.write(tmp_path / name, np.insert(voice, 24000, value), 16000, "FLOAT")
    report = avfeed.check(tmp_path, deep=True, drop=["silence"])
    expected |= {"nan": ["inf.wav", "nan.wav"], "clipping": ["clipped.mp3", "clipped.wav"]}
    assert found(report) == expected | {"silence": ["silent.wav", "stops.wav"]}
    assert details(report, "nan")[1] == "1 of its samples, the first at 1.50 s"
    assert details(report, "silence")[1].endswith("to 5.00 s of 5.00 s")
    assert report.good == report.items - 6


def test_a_meter_gives_the_same_for_pieces_as_for_the_whole():
    sound = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 40_017)).astype(np.float32)
    sound[:, 7000:19_500] = 0
    for step in 50, 3000, 50_000:
        meter = AudioMeter(1000, 16)
        for start in range(0, sound.shape[1], step):
            meter.add(sound[:, start : start + step])
        assert list(meter.findings()) == [("silence", "it is silent from 7.00 s to 19.50 s of 40.02 s")]


def test_an_hour_of_sound_is_decoded_in_little_memory(tmp_path):
    with soundfile.SoundFile(tmp_path / "hour.flac", "w", 8000, 1) as file:
        for _ in range(60):
            file.write(np.zeros(60 * 8000, np.int16))
    item = avfeed.scan(tmp_path)[0]
    tracemalloc.start()
    result = decoding._decode(decoding.Decoding(), item, lambda *_: None)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result == [("silence", "it is silent throughout")] and peak < 3600 * 8000  # a quarter of it as float32


def test_frozen_pictures_and_spans_of_videos(tmp_path):
    def stalling(mark, *size):
        return draw_picture(mark if not 10 <= mark < 70 else 10, *size)

    write_marked(tmp_path / "stalls.mp4", frames=80, draw=stalling)
    write_marked(tmp_path / "still.mp4", frames=30, draw=lambda mark, *size: draw_picture(0, *size))
    spans = [("stalls.mp4", 0, 3.2), ("stalls.mp4", 0, 1), ("still.mp4", 0, 1.2)]
    spans += [(str(AWKWARD / "bad_zeroed.mp4"), offset, 1) for offset in (0, 2)]
    rows = [{"video": path, "offset": offset, "duration": length} for path, offset, length in spans]
    report = avfeed.check(write_jsonl(tmp_path / "spans.jsonl", *rows), deep=True)
    assert row_ids(report) == {"damaged": [4], "no-sound": [0, 1, 2], "frozen": [0, 2]}
    assert details(report, "frozen") == [
        "it is frozen from 0.40 s to 2.80 s of 3.20 s",
        "all of its frames are the same",
    ]


def test_every_frame_of_a_folder_is_decoded_also_in_a_pack(tmp_path):
    folder = write_frame_folders(tmp_path / "frames", 3, frames=20, size=32)
    _, damaged, still = sorted(folder.iterdir())
    cut_off(frame := sorted(damaged.iterdir())[17])
    for path in sorted(still.iterdir())[1:]:
        shutil.copy(min(still.iterdir()), path)
    report = avfeed.check(folder, deep=True)
    assert row_ids(report) == {"damaged": [1], "frozen": [2]} and details(report, "damaged")[0].startswith(frame.name)
    avfeed.pack(folder, tmp_path / "pack", Frames())
    assert row_ids(avfeed.check(tmp_path / "pack", deep=True)) == {"frozen": [2], "not-packed": [1]}


@pytest.mark.parametrize(("recipe", "lossless"), [(LipSync(size=32), False), (Clips(size=32), True)])
def test_a_pack_of_video_decodes_cleanly(face_folder, tmp_path, recipe, lossless):
    avfeed.pack([min(face_folder.glob("*.mp4"))], tmp_path / "pack", recipe, lossless=lossless)
    assert avfeed.check(tmp_path / "pack", recipe, deep=True).problems == ()


def test_tokens_are_read_also_in_a_pack(tmp_path):
    written = write_tokens(folder := tmp_path / "corpus", 3)
    np.save(folder / "acoutic_tokens/u#1.npy", -1 - written[1][0])
    avfeed.pack(folder, tmp_path / "pack", CodecTTS())
    assert row_ids(avfeed.check(tmp_path / "pack", deep=True)) == {"damaged": [1]}


@pytest.mark.slow
def test_a_default_socket_timeout_does_not_reach_the_children(tmp_path, dismiss):
    dismiss()
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(60)
    try:
        child = children._Child()
        blocking = os.get_blocking(child.connection.fileno())
        child.end()
        assert blocking and found(avfeed.check(write_wavs(tmp_path, "a.wav", "b.wav"), deep=True)) == {}
    finally:
        socket.setdefaulttimeout(before)


@pytest.mark.slow
def test_a_crash_or_a_hang_names_its_file_and_the_rest_goes_on(tmp_path, monkeypatch, dismiss):
    dismiss()
    traps = set_traps(tmp_path / "traps", monkeypatch)
    time_out_only_hung_children(monkeypatch, traps / "hung")
    crashes = ["trap-crash-decoding.wav", "trap-crash-probing.wav"]
    names = ["a.wav", *crashes, "trap-hang-decoding.wav", "trap-once-decoding.wav", *(f"z{n}.wav" for n in range(6))]
    folder = write_wavs(tmp_path / "files", *names)
    soundfile.write(folder / "z0.wav", np.zeros(100), 16000)
    report = avfeed.check(folder, deep=True, timeout=77)
    assert found(report) == {"crash": crashes, "hang": ["trap-hang-decoding.wav"], "silence": ["z0.wav"]}
    assert "no progress for 77 s" in details(report, "hang")[0]
    assert "Segmentation fault" in details(report, "crash")[0] and (traps / "sprung").exists()
    for pid in (traps / "hung").read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)
