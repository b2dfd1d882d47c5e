import json
import subprocess

import numpy as np
import pytest
import soundfile

import avfeed
from avfeed._base.errors import AvfeedWarning
from avfeed._ops.log_mel import log_mel
from avfeed._waves.decoding import read_joined_files
from avfeed.recipes import AudioText
from tests.recipes.speech_files import RATE, assert_same_batches, epoch, noise, write_clips, write_jsonl
from tests.support import AWKWARD, REFERENCE
from tests.support.engine import sent_to_device
from tests.support.needs import needs_espeak
from tests.support.sound_marks import assert_marked

FOLDER = REFERENCE / "audio_text"
ITEMS = [case for case in json.loads((FOLDER / "cases.json").read_text())["cases"] if case["op"] == "item"]
ENTRIES = json.loads((FOLDER / "ann.json").read_text())["annotation"]
SOUNDS = {
    name: facts for name, facts in json.loads((AWKWARD / "expected.json").read_text()).items() if "samples" in facts
}
long_clips = pytest.mark.filterwarnings("ignore:.*over 30 s")


@long_clips
@pytest.mark.parametrize("num_mels", [80, 128])
def test_batches_are_salmonns(kernels, num_mels):
    [batch] = epoch(FOLDER / "ann.json", AudioText(num_mels=num_mels), batch_size=12)
    assert np.array_equal(batch["padding_mask"], np.arange(480000) >= batch["lengths"][:, None])
    assert not batch["audio"][batch["padding_mask"]].any()
    cases = [case for case in ITEMS if case["args"]["whisper_path"] == f"whisper{num_mels}"]
    assert len(cases) >= 6
    for case in cases:
        row = case["args"]["index"]
        with np.load(FOLDER / case["expected_file"]) as expected:
            assert np.array_equal(batch["audio"][row, : batch["lengths"][row]], expected["item/raw_wav"])
            assert np.abs(batch["mel"][row] - expected["item/spectrogram"]).max() < 1e-4
        for name in ("text", "task", "Q"):
            assert batch[name][row] == case["expect"][f"item/{name}"]


@pytest.mark.parametrize("case", ITEMS, ids=lambda case: case["name"])
def test_joined_files_are_salmonns_waveform(case, monkeypatch):
    monkeypatch.chdir(FOLDER)
    entry = ENTRIES[case["args"]["index"]]
    wave, rate = read_joined_files(entry["path"], entry.get("expand_wav", ()))
    with np.load(case["expected_file"]) as expected:
        assert (rate, wave.dtype) == (RATE, np.float64)
        assert np.array_equal(wave, expected["item/raw_wav"])


def test_joined_files_must_share_a_rate_even_past_30_seconds():
    with pytest.raises(avfeed.MediaError, match=r"rate8k\.wav: .*8000 Hz"):
        read_joined_files(str(FOLDER / "audio/long.flac"), [str(FOLDER / "audio/rate8k.wav")])


@long_clips
def test_a_batch_is_as_wide_as_its_longest_joined_clip():
    batches = epoch(FOLDER / "ann.json", AudioText(), batch_size=2)
    for batch in batches:
        assert batch["audio"].shape == batch["padding_mask"].shape == (2, batch["lengths"].max())
    assert batches[1]["lengths"].max() < 100000


@long_clips
def test_joined_files_stay_within_the_budget_and_the_fixed_widths():
    batches = epoch(FOLDER / "ann.json", AudioText(pad_to=(32000, 480000)), max_tokens=500000)
    assert {batch["audio"].shape[1] for batch in batches} == {32000, 480000}
    assert max(batch["audio"].size for batch in batches) <= 500000


def test_joined_files_at_other_rates_are_resampled(tmp_path):
    write_clips(tmp_path, [RATE])
    soundfile.write(tmp_path / "fast.wav", noise(48000), 48000)
    rows = [{"path": "000.wav", "text": "a", "expand_wav": ["fast.wav"]}]
    [batch] = epoch(write_jsonl(tmp_path / "a.jsonl", rows), AudioText())
    wanted = avfeed.read_audio(tmp_path / "fast.wav", sample_rate=RATE).samples[0]
    assert np.array_equal(batch["audio"][0, RATE + 1600 :], wanted)


@pytest.mark.parametrize("bad", ["missing.wav", "nan.wav"])
def test_a_bad_joined_file_is_named(tmp_path, bad):
    write_clips(tmp_path, [RATE])
    soundfile.write(tmp_path / "nan.wav", np.float32([0, np.nan]), RATE, "FLOAT")
    manifest = write_jsonl(tmp_path / "a.jsonl", [{"path": "000.wav", "text": "a", "expand_wav": [bad]}])
    with pytest.raises(avfeed.MediaError, match=bad):
        epoch(manifest, AudioText(), on_error="raise")


def test_spans_short_and_empty_clips_are_filled_to_one_second(kernels, tmp_path):
    waves = write_clips(tmp_path, [0, 3 * RATE, 300], [".wav"])
    rows = [{"path": "000.wav"}, {"path": "001.wav", "offset": 1.5, "duration": 1.25}, {"path": "002.wav"}]
    [batch] = epoch(write_jsonl(tmp_path / "a.jsonl", [{**row, "text": ""} for row in rows]), AudioText(), batch_size=3)
    assert batch["lengths"].tolist() == (~batch["padding_mask"]).sum(axis=1).tolist() == [RATE, 20000, RATE]
    for audio, mel, wave in zip(batch["audio"], batch["mel"], [waves[0], waves[1][24000:44000], waves[2]], strict=True):
        assert np.array_equal(audio, np.pad(wave, (0, 20000 - len(wave))))
        assert np.array_equal(mel, log_mel(wave))


def test_a_stand_in_brings_its_own_text(tmp_path):
    waves = write_clips(tmp_path, [20000, 18000])
    rows = [{"path": "000.wav", "text": "first"}, {"path": "001.flac", "text": "second"}]
    catalog = avfeed.scan(write_jsonl(tmp_path / "a.jsonl", rows))
    (tmp_path / "000.wav").unlink()
    with pytest.warns(AvfeedWarning, match=r"000\.wav"):
        [batch] = epoch(catalog, AudioText(), batch_size=2)
    assert (batch["text"], batch["failed"].tolist()) == (["second", "second"], [True, False])
    assert np.array_equal(batch["mel"][0], log_mel(waves[1]))


def test_missing_texts_and_cut_clips_are_reported(tmp_path):
    write_clips(tmp_path, [100, 100], [".wav"])
    manifest = write_jsonl(tmp_path / "a.jsonl", [{"path": "000.wav"}, {"path": "001.wav", "text": "007"}])
    with pytest.warns(AvfeedWarning, match="1 no text"):
        assert [batch["text"] for batch in epoch(manifest, AudioText())] == [["007"]]
    with pytest.warns(AvfeedWarning, match="no 'text' column"):
        assert epoch(tmp_path / "train.tsv", AudioText(), batch_size=2)[0]["text"] == ["", ""]
    with pytest.warns(AvfeedWarning, match="1 of 12 clips last over 30 s"):
        avfeed.Loader(FOLDER / "ann.json", AudioText()).close()


@pytest.mark.filterwarnings("ignore:.*resampled")
def test_every_awkward_file_gives_its_first_channel_from_any_offset(tmp_path):
    rows = [{"path": str(AWKWARD / name), "text": name, "offset": 1.7, "duration": 1.1} for name in SOUNDS]
    rows = [{**row, "sample_rate": SOUNDS[row["text"]]["sample_rate"]} for row in rows]
    [batch] = epoch(write_jsonl(tmp_path / "a.jsonl", rows), AudioText(), batch_size=len(rows), on_error="raise")
    assert batch["text"] == list(SOUNDS)
    for audio, facts in zip(batch["audio"], SOUNDS.values(), strict=True):
        tolerance = facts["tolerance"] + facts["unrecorded_delay"]
        assert_marked(audio[:2000], RATE, facts["marks_at_zero"][0] + 1.7, tolerance=tolerance)


@long_clips
def test_a_device_ends_with_the_same_bytes(kernels):
    pytest.importorskip("torch")
    source = FOLDER / "ann.json"
    assert {"audio/pcm" in batch for batch in sent_to_device(source, AudioText(), batch_size=2)} == {True, False}
    assert_same_batches(
        epoch(source, AudioText(), batch_size=2, device="cpu"), epoch(source, AudioText(), batch_size=2)
    )


@pytest.mark.parametrize("options", [{"num_mels": 0}, {"num_mels": 80.5}, {"pad_to": -1}])
def test_senseless_options_are_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        AudioText(**options)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*resampled")
@needs_espeak
def test_whisper_hears_the_same_words_as_from_transformers_features(tmp_path):
    transformers = pytest.importorskip("transformers")
    try:
        processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
        model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    except OSError as error:
        pytest.skip(
            f"openai/whisper-tiny cannot be downloaded ({type(error).__name__}); allow access to huggingface.co"
        )
    said = "The weather is very nice today, and we are going to the park."
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", tmp_path / "a.wav", said], check=True)
    [batch] = epoch(write_jsonl(tmp_path / "a.jsonl", [{"path": "a.wav", "text": said}]), AudioText(), output="torch")
    wave = avfeed.read_audio(tmp_path / "a.wav", sample_rate=RATE).samples[0]
    theirs = processor(wave, sampling_rate=RATE, return_tensors="pt")["input_features"]
    assert (batch["mel"] - theirs).abs().max() < 5e-4
    heard = [
        processor.batch_decode(model.generate(mel, language="en", max_new_tokens=30), skip_special_tokens=True)[0]
        for mel in (batch["mel"], theirs)
    ]
    assert heard[0] == heard[1]
    assert "going to the park" in heard[0]


def test_in_a_mix_joined_files_get_their_room_whichever_source_comes_first(tmp_path):
    write_clips(tmp_path, [20000, 18000])
    row = {"path": "000.wav", "text": "a"}
    sources = {
        "plain": write_jsonl(tmp_path / "a.jsonl", [row] * 4),
        "joined": write_jsonl(tmp_path / "b.jsonl", [{**row, "expand_wav": ["001.flac"]}] * 4),
    }
    [batch] = epoch(avfeed.mix(sources, weights={"plain": 1, "joined": 1}), AudioText(), batch_size=8)
    assert set(zip(batch["source"], batch["lengths"].tolist(), strict=True)) == {("plain", 20000), ("joined", 39600)}
