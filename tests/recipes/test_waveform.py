import json
import os
import pickle
import warnings
import zipfile
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import soundfile

import avfeed
from avfeed._base.errors import AvfeedWarning
from avfeed._ops import native
from avfeed._waves import decoding, reader
from avfeed.recipes import Masking, Waveform
from tests.recipes.speech_files import (
    RATE,
    assert_same_batches,
    crop_start,
    epoch,
    noise,
    normalised,
    write_clips,
    write_jsonl,
)
from tests.support import AWKWARD, REFERENCE
from tests.support.engine import sent_to_device
from tests.support.needs import needs_c
from tests.support.sound_marks import assert_marked

COUNTS = [9000, 401, 20011, 4096, 12345, 8000, 2026, 16000]
DATA2VEC = Waveform(max_samples=10000, normalize=True, masking=Masking(adjust=0.05, clones=3))
SOUNDS = {
    name: facts
    for name, facts in json.loads((AWKWARD / "expected.json").read_text()).items()
    if facts["kind"] == "audio"
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech")
    return folder, write_clips(folder, COUNTS)


@pytest.mark.parametrize(("normalize", "case", "tolerance"), [(False, "plain", 2e-7), (True, "normalized", 1e-5)])
def test_samples_are_fairseqs(kernels, monkeypatch, normalize, case, tolerance):
    monkeypatch.chdir(REFERENCE / "waveform")
    [batch] = epoch("train.tsv", Waveform(normalize=normalize), batch_size=10)
    with np.load(f"expected/items_{case}.npz") as expected:
        for row, length in enumerate(batch["lengths"]):
            assert length == len(expected[f"{row}/source"])
            assert np.abs(batch["audio"][row, :length] - expected[f"{row}/source"]).max() <= tolerance


def test_a_clip_is_normalised_whole_then_cropped_padded_and_masked(kernels, corpus):
    folder, waves = corpus
    [batch] = epoch(folder, DATA2VEC, batch_size=8)
    assert batch["lengths"].tolist() == [min(count, 10000) for count in COUNTS]
    assert (batch["audio"].shape, batch["time_mask"].shape) == ((8, 10000), (8, 3, 31))
    assert np.array_equal(batch["padding_mask"], np.arange(10000) >= batch["lengths"][:, None])
    assert not batch["audio"][batch["padding_mask"]].any()
    for audio, length, masks, wave in zip(batch["audio"], batch["lengths"], batch["time_mask"], waves, strict=True):
        crop_start(audio[:length], normalised(wave))
        frames = (length - 400) // 320 + 1
        assert masks.sum(axis=1).tolist() == masks[:, :frames].sum(axis=1).tolist() == [frames // 2] * 3


def test_without_padding_all_rows_have_the_shortest_length_and_equal_mask_counts(kernels, tmp_path):
    waves = write_clips(tmp_path, [8000, 16000])
    with pytest.warns(AvfeedWarning, match="discards 33%") as said:
        [batch] = epoch(tmp_path, Waveform(pad=False, masking={"clones": 8}), batch_size=2)
    assert len(said) == 1
    assert batch["lengths"].tolist() == [8000, 8000]
    assert not batch["padding_mask"].any()
    assert batch["time_mask"].shape == (2, 8, 24)
    assert (batch["time_mask"].sum(axis=2) == 12).all()
    crop_start(batch["audio"][1], waves[1], 0)


def test_crops_are_uniform_and_reach_both_ends(kernels, tmp_path):
    [wave] = write_clips(tmp_path, [104])
    [batch] = epoch([tmp_path / "000.wav"] * 600, Waveform(max_samples=100), batch_size=600)
    starts = np.bincount([crop_start(row, wave, 0) for row in batch["audio"]])
    assert starts.tolist() == pytest.approx([120] * 5, abs=40)


def test_each_epoch_draws_new_crops_and_masks(corpus):
    with avfeed.Loader(corpus[0], DATA2VEC, batch_size=8, shuffle=False) as loader:
        [first] = loader
        loader.set_epoch(1)
        [second] = loader
    assert not np.array_equal(first["audio"][2], second["audio"][2])
    assert not np.array_equal(first["time_mask"][2], second["time_mask"][2])


@pytest.mark.parametrize(
    "recipe", [Waveform(), Waveform(max_samples=3001), DATA2VEC], ids=["whole", "crop", "data2vec"]
)
def test_every_set_of_kernels_gives_the_same_bytes(kernels, corpus, recipe):
    batches = epoch(corpus[0], recipe, batch_size=3, workers=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "lib", None)
        assert_same_batches(batches, epoch(corpus[0], recipe, batch_size=3))


@needs_c
@pytest.mark.parametrize("compression", [None, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_ordinary_files_never_leave_the_c_kernel(corpus, tmp_path, monkeypatch, compression):
    source = corpus[0]
    if compression is not None:
        with zipfile.ZipFile(source := tmp_path / "speech.zip", "w", compression) as archive:
            for path in sorted(corpus[0].glob("0*")):
                archive.write(path, path.name)
    wanted = epoch(corpus[0] / "train.tsv", DATA2VEC, batch_size=4)
    monkeypatch.delattr(reader.WaveReader, "_fill_row")
    assert_same_batches(epoch(source, DATA2VEC, batch_size=4), wanted)


def test_slices_of_an_archive_are_read_in_place(kernels, monkeypatch):
    monkeypatch.chdir(REFERENCE / "waveform")
    with np.load("expected/items_zip.npz") as expected:
        for row, batch in enumerate(epoch("zip.tsv", Waveform())):
            assert np.abs(batch["audio"][0] - expected[f"{row}/source"]).max() <= 1e-5
        assert row + 1 == len(expected)


@pytest.mark.parametrize(("pad_to", "widths"), [(4000, {4000, 8000, 12000}), ((5000, 11000), {5000, 11000})])
def test_pad_to_gives_few_widths_within_the_budget(corpus, pad_to, widths):
    batches = epoch(corpus[0], replace(DATA2VEC, pad_to=pad_to), max_tokens=24000)
    assert {batch["audio"].shape[1] for batch in batches} <= widths
    assert max(batch["audio"].size for batch in batches) <= 24000
    assert sorted(np.concatenate([batch["lengths"] for batch in batches])) == sorted(np.minimum(COUNTS, 10000))
    assert all(batch["time_mask"].shape[2] == (batch["audio"].shape[1] - 80) // 320 for batch in batches)


@pytest.mark.parametrize("suffix", [".wav", ".flac"])
def test_a_span_is_a_clip_of_its_own(kernels, tmp_path, suffix):
    [wave] = write_clips(tmp_path, [5 * RATE], [suffix])
    spans = [(0, 0.5), (1.25, 2.0), (4.5, 0.55)]
    rows = [{"path": f"000{suffix}", "offset": offset, "duration": duration} for offset, duration in spans]
    recipe = replace(DATA2VEC, max_samples=RATE)
    [batch] = epoch(write_jsonl(tmp_path / "spans.jsonl", rows), recipe, batch_size=3)
    assert batch["lengths"].tolist() == [8000, 16000, 8000]
    assert batch["time_mask"][:, 0].sum(axis=1).tolist() == [12, 24, 12]
    for audio, length, (offset, duration) in zip(batch["audio"], batch["lengths"], spans, strict=True):
        crop_start(audio[:length], normalised(wave[round(offset * RATE) : round((offset + duration) * RATE)]))


def test_a_rounded_duration_gives_the_true_length(kernels, tmp_path):
    [wave] = write_clips(tmp_path, [7990])
    manifest = write_jsonl(tmp_path / "nemo.json", [{"audio_filepath": "000.wav", "duration": 0.5}])
    [batch] = epoch(manifest, Waveform())
    assert batch["lengths"].tolist() == [7990]
    assert np.array_equal(batch["audio"][0][~batch["padding_mask"][0]], wave)


def test_cached_statistics_change_no_byte_and_never_go_stale(kernels, tmp_path, monkeypatch, empty_cache):
    write_clips(tmp_path, [30000])
    recipe, source = Waveform(max_samples=500, normalize=True), tmp_path / "train.tsv"
    uncached = epoch(source, recipe)
    monkeypatch.setattr(decoding, "_CHUNK", 7000)
    assert_same_batches(epoch(source, recipe), uncached)
    assert any((empty_cache).rglob("moments*"))
    assert_same_batches(epoch(source, recipe), uncached)
    soundfile.write(tmp_path / "000.wav", noise(30000) // 2, RATE)
    os.utime(tmp_path / "000.wav", (1, 1))
    crop_start(epoch(source, recipe)[0]["audio"][0], normalised(noise(30000) // 2 / 32768))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda path: soundfile.write(path, noise(24001), RATE), "24001 samples.*16000"),
        (lambda path: soundfile.write(path, noise(7999), RATE), "7999 samples.*16000"),
        (lambda path: soundfile.write(path, noise(16000), 8000), "8000 Hz"),
        (lambda path: path.write_bytes(path.read_bytes()[:-400]), ""),
        (lambda path: path.write_bytes(b""), ""),
        (lambda path: path.unlink(), ""),
        (lambda path: (path.unlink(), os.mkfifo(path)), ""),
    ],
    ids=["longer", "shorter", "other rate", "cut off", "empty", "missing", "a pipe"],
)
@pytest.mark.parametrize("name", ["000.wav", "001.flac"])
def test_a_file_that_is_not_as_listed_is_an_error(kernels, tmp_path, name, change, cause):
    write_clips(tmp_path, [16000, 16000])
    catalog = avfeed.scan(tmp_path / "train.tsv")
    change(tmp_path / name)
    with pytest.raises(avfeed.MediaError, match=f"{name}: .*{cause}"):
        epoch(catalog, Waveform(), batch_size=2, on_error="raise")


def test_a_file_at_another_rate_with_the_resampled_length_is_noticed(kernels, tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(4000), 8000)
    catalog = avfeed.scan(tmp_path)
    soundfile.write(tmp_path / "a.wav", noise(8000), RATE)
    with pytest.raises(avfeed.MediaError, match="listed at 8000 Hz"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        epoch(catalog, Waveform(), on_error="raise")


def test_a_bad_row_gets_a_stand_in_and_leaves_the_others_alone(kernels, tmp_path):
    write_clips(tmp_path, COUNTS)
    catalog = avfeed.scan(tmp_path)
    [good] = epoch(catalog, DATA2VEC, batch_size=8)
    (tmp_path / "003.flac").write_bytes(b"junk")
    with pytest.warns(AvfeedWarning, match=r"003\.flac"):
        [batch] = epoch(catalog, DATA2VEC, batch_size=8)
    assert np.flatnonzero(batch["failed"]).tolist() == [3]
    for name in ("audio", "lengths", "padding_mask", "time_mask"):
        assert np.array_equal(batch[name][batch["valid"]], good[name][batch["valid"]])


def test_nan_is_an_error_that_names_the_file(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.float32([0, np.nan, 0.5] * 200), RATE, "FLOAT")
    with pytest.raises(avfeed.MediaError, match=r"a\.wav: .*NaN"):
        epoch(tmp_path, Waveform(), on_error="raise")


@pytest.mark.parametrize(
    ("recipe", "reason", "kept"),
    [
        (Waveform(), "1 no samples", [1, 2, 3]),
        (Waveform(min_samples=800), "3 shorter than min_samples=800", [3]),
        (Waveform(masking={}), "2 shorter than one frame", [2, 3]),
    ],
)
def test_short_clips_are_left_out_and_counted(tmp_path, recipe, reason, kept):
    write_clips(tmp_path, [0, 399, 400, 800], [".wav"])
    with pytest.warns(AvfeedWarning, match=reason):
        assert epoch(tmp_path / "train.tsv", recipe, batch_size=4)[0]["index"].tolist() == kept


def test_other_rates_are_resampled_and_that_is_said_once(tmp_path):
    for rate in (8000, 16000, 44100):
        soundfile.write(tmp_path / f"{rate}.flac", noise(rate), rate)
    with pytest.warns(AvfeedWarning, match="2 of 3 clips are at 8000, 44100 Hz") as said:
        [batch] = epoch(tmp_path, Waveform(max_samples=5000), batch_size=3)
    assert len(said) == 1
    for audio, path in zip(batch["audio"], sorted(tmp_path.iterdir()), strict=True):
        crop_start(audio, avfeed.read_audio(path, sample_rate=RATE).samples[0], 1e-5)


@pytest.mark.filterwarnings("ignore:.*resampled")
@pytest.mark.parametrize("name", [name for name, facts in SOUNDS.items() if "error" not in facts])
def test_every_awkward_file_gives_the_right_sound(name):
    facts, path = SOUNDS[name], AWKWARD / name
    rate = facts["sample_rate"]
    whole = epoch([path], Waveform(sample_rate=rate))[0]["audio"][0]
    assert 0 <= len(whole) - facts["samples"] <= facts["extra_samples"]
    channels = avfeed.read_audio(path).samples
    assert np.abs(whole - channels.mean(axis=0)).max() < 1e-6
    mixed = avfeed.read_audio(path, sample_rate=RATE).samples.mean(axis=0)
    crop = epoch([path], Waveform(max_samples=4000), seed=1)[0]["audio"][0]
    start = int(np.correlate(mixed, crop).argmax())
    assert np.abs(crop - mixed[start : start + 4000]).max() < 0.01
    if facts["channels"] == 1:
        mark = facts["marks_at_zero"][0] + start / RATE
        assert_marked(crop, RATE, mark, tolerance=facts["tolerance"] + facts["unrecorded_delay"])


@pytest.mark.parametrize("name", [name for name, facts in SOUNDS.items() if "error" in facts])
def test_a_damaged_file_is_named(name):
    with pytest.raises(avfeed.AvfeedError, match=name):
        epoch([AWKWARD / name], Waveform(), on_error="raise")


def test_a_subclass_can_fill_row_by_row(corpus):
    class Louder(Waveform):
        def fill(self, item, rng, row):
            super().fill(item, rng, row)
            row["audio"] *= 2

    pytest.importorskip("torch")
    [batch] = epoch(corpus[0], Louder(), batch_size=8, device="cpu")
    assert np.array_equal(batch["audio"], 2 * epoch(corpus[0], Waveform(), batch_size=8)[0]["audio"])


@pytest.mark.parametrize("recipe", [Waveform(pad_to=1000), DATA2VEC], ids=["plain", "data2vec"])
def test_a_device_gets_int16_where_that_is_exact_and_ends_with_the_same_bytes(kernels, tmp_path, recipe):
    pytest.importorskip("torch")
    write_clips(tmp_path, COUNTS[:4])
    soundfile.write(tmp_path / "003.wav", noise(5000) / 1e5, RATE, "FLOAT")
    soundfile.write(tmp_path / "004.wav", noise(5000) / 32768, RATE, "FLOAT")
    sent = sent_to_device(tmp_path, recipe, batch_size=2)
    forms = [sorted({"audio/pcm", "audio", "padding_mask"} & set(batch)) for batch in sent]
    assert forms == [["audio/pcm"], ["audio/pcm"], ["audio"]]
    assert_same_batches(epoch(tmp_path, recipe, batch_size=2, device="cpu"), epoch(tmp_path, recipe, batch_size=2))


def test_recipes_compare_hash_and_pickle_by_their_options():
    recipe = replace(DATA2VEC, masking={"adjust": 0.05, "clones": 3})
    assert {recipe, DATA2VEC, pickle.loads(pickle.dumps(DATA2VEC))} == {DATA2VEC}


@pytest.mark.parametrize(
    "options",
    [
        {"sample_rate": 0},
        {"max_samples": 2.5},
        {"max_samples": 0},
        {"min_samples": -1},
        {"normalize": "yes"},
        {"pad_to": 100, "pad": False},
        {"masking": {"mask_prob": 0.5}},
        {"masking": 0.5},
        {"max_samples": 399, "masking": {}},
    ],
)
def test_senseless_options_are_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Waveform(**options)


def test_an_absurd_listed_length_takes_no_memory(tmp_path):
    write_clips(tmp_path, [500, 500])
    (tmp_path / "train.tsv").write_text(f"{tmp_path}\n000.wav\t500\n001.flac\t{10**13}\n")
    with pytest.warns(AvfeedWarning, match="1 could not be read .* has 500 samples"):
        assert len(epoch(tmp_path / "train.tsv", Waveform())) == 1
    unverified = pa.table({"path": ["000.wav", "001.flac"], "num_samples": [500, 10**13], "sample_rate": [RATE] * 2})
    catalog = avfeed.Catalog(unverified, "audio", root=str(tmp_path))
    with pytest.warns(AvfeedWarning, match="1 longer than .* set max_samples"):
        assert len(epoch(catalog, Waveform())) == 1
    with pytest.raises(avfeed.MediaError, match="has 500 samples"):
        epoch(catalog, DATA2VEC, on_error="raise")


def test_files_and_members_of_archives_can_share_a_source(corpus, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(corpus[0] / "001.flac", "001.flac")
    for paths in (
        [corpus[0] / "000.wav", tmp_path / "a.zip/001.flac"],
        [tmp_path / "a.zip/001.flac", corpus[0] / "000.wav"],
    ):
        for batch, path in zip(epoch(paths, Waveform()), paths, strict=True):
            assert np.array_equal(batch["audio"][0], corpus[1][int(path.stem)])


def test_no_file_stays_open_after_good_or_bad_rows(kernels, tmp_path):
    psutil = pytest.importorskip("psutil")
    write_clips(tmp_path, COUNTS)
    catalog = avfeed.scan(tmp_path)
    (tmp_path / "001.flac").write_bytes(b"junk")
    soundfile.write(tmp_path / "002.wav", noise(300, channels=2), RATE)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert epoch(catalog, DATA2VEC, batch_size=8)[0]["failed"].sum() == 2
    assert [file.path for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))] == []
