"""Lengths, rates, channels and speeds as manifests state them, on every path that reads audio."""

import numpy as np
import pyarrow as pa
import pytest
import soundfile
import soxr

import avfeed
from avfeed import MediaError, Sample, Window
from avfeed._ops import native
from avfeed._scan.metadata import with_metadata
from avfeed._waves import decoding
from avfeed._waves.reader import WaveReader
from avfeed.outputs import Audio, Video
from avfeed.recipes import AudioText, Clips, Frames, LipSync, Waveform
from tests.recipes.speech_files import RATE, epoch, noise, normalised, write_jsonl
from tests.scan.corpus import column, write_frames
from tests.support import AWKWARD
from tests.support.needs import needs_c
from tests.support.sound_files import Kind, write_sound

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

RECIPES = {
    "waveform": Waveform(),
    "audio-text": AudioText(),
    "sample": Sample(audio=Audio(RATE)),
    "two-rates": Sample(audio=Audio(RATE), low=Audio(8000)),  # Its pack holds the source's own samples.
}


def invert(samples, rng):
    return -samples


def write(path, samples, rate=RATE):
    soundfile.write(path, samples, rate)
    return samples / 32768


def unverified(folder, **columns):
    """A catalog that no scan has looked at, as an earlier version may have saved it."""
    return avfeed.Catalog(pa.table(columns), "audio", root=str(folder))


def loaded(source, recipe):
    """The samples that count in each row."""
    batches = epoch(source, recipe, batch_size=64, on_error="raise")
    lengths = "lengths" if "lengths" in batches[0] else "audio_lengths"
    return [row[..., :count] for batch in batches for row, count in zip(batch["audio"], batch[lengths], strict=True)]


def assert_on_every_path(source, expected, tmp_path, tolerance=0.0):
    """The rows are as expected from items, recipes, packs and a saved catalog, and pass a deep check."""
    catalog = avfeed.scan(source)
    catalog.filter([True] * len(catalog)).save(tmp_path / "saved.arrow")
    found = {"item": [item.read_audio(sample_rate=RATE).samples.mean(axis=0) for item in catalog]}
    found["saved"] = loaded(tmp_path / "saved.arrow", Waveform())
    for name, recipe in RECIPES.items():
        found[name] = loaded(catalog, recipe)
        found[f"{name} pack"] = loaded(avfeed.pack(catalog, f"{tmp_path}-{name}", recipe).path, recipe)
    for name, rows in found.items():
        assert [len(row) for row in rows] == [len(row) for row in expected], name
        for row, wanted in zip(rows, expected, strict=True):
            np.testing.assert_allclose(row, wanted, rtol=0, atol=tolerance, err_msg=name)
    assert avfeed.check(catalog).ok


@pytest.mark.parametrize("unit", ["num_samples", "duration"])
def test_a_length_within_half_a_second_loads_true_samples_and_no_more_than_listed(tmp_path, unit):
    waves = [write(tmp_path / name, noise(32007, seed)) for seed, name in enumerate(["a.wav", "b.flac"])]
    counts = [32000, 32007 + 1152, 32007 + 7900, 32007 - 7900]
    rows = [
        {"path": name, unit: count if unit == "num_samples" else count / RATE, "text": "t"}
        for count in counts
        for name in ("a.wav", "b.flac")
    ]
    expected = [wave[:count] for count in counts for wave in waves]
    assert_on_every_path(write_jsonl(tmp_path / "m.jsonl", rows), expected, tmp_path)


def test_a_span_that_overshoots_by_half_a_second_is_clipped(tmp_path):
    wave = write(tmp_path / "a.wav", noise(48000))
    rows = [{"path": "a.wav", "offset": 1.5, "duration": seconds, "text": "t"} for seconds in (1.7, 2.0)]
    assert_on_every_path(write_jsonl(tmp_path / "m.jsonl", rows), [wave[24000:]] * 2, tmp_path)


@needs_c
def test_a_tolerated_length_stays_in_the_kernel_and_equals_the_plain_reader(tmp_path, monkeypatch):
    write(tmp_path / "a.wav", noise(20007))
    catalog = unverified(tmp_path, path=["a.wav"] * 2, num_samples=[20000, 21000], sample_rate=[RATE] * 2)
    recipe = Waveform(max_samples=9000, normalize=True, masking={})
    with monkeypatch.context() as patch:
        patch.setattr(WaveReader, "read", lambda *_: pytest.fail("a row left the kernel"))
        [fast] = epoch(catalog, recipe, batch_size=2)
    monkeypatch.setattr(native, "lib", None)
    [plain] = epoch(catalog, recipe, batch_size=2)
    for name in "audio", "lengths", "time_mask":
        np.testing.assert_array_equal(fast[name], plain[name])


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"num_samples": 24001}, "16000 samples, but is listed with 24001"),
        ({"duration": 0.49}, "listed with 0.49 s"),
        ({"offset": 0.5, "duration": 1.01}, "span reaches 1.51 s"),
        ({"offset": 1.0, "duration": 0.1}, "span reaches 1.1 s"),
        ({"num_samples": 8000, "sample_rate": 8000}, "listed at 8000 Hz"),
    ],
)
def test_beyond_the_tolerance_a_row_is_bad(kernels, tmp_path, claims, cause):
    write(tmp_path / "a.wav", noise(16000))
    catalog = unverified(tmp_path, **{k: [v] for k, v in {"path": "a.wav", "sample_rate": RATE, **claims}.items()})
    with pytest.raises(MediaError, match=cause):
        catalog[0].read_audio()
    with pytest.raises(MediaError, match=cause):
        loaded(catalog, Waveform())
    assert not avfeed.check(catalog).ok


def test_an_empty_file_never_passes_for_a_short_one(tmp_path):
    write(tmp_path / "a.wav", noise(0))
    with pytest.raises(MediaError, match=r"listed with 0\.3 s"):
        loaded(unverified(tmp_path, path=["a.wav"], duration=[0.3], sample_rate=[RATE]), AudioText())


def test_silence_that_fills_an_overstated_length_is_never_counted(tmp_path):
    wave = write(tmp_path / "a.wav", noise(12000))
    catalog = unverified(tmp_path, path=["a.wav"], duration=[1.0], sample_rate=[RATE])
    [stepped] = loaded(catalog, Sample(Window(1.0), audio=Audio(RATE, invert)))
    np.testing.assert_array_equal(stepped, -wave)
    [looped] = loaded(catalog, Sample(Window(2.0, short="loop"), audio=Audio(RATE)))
    np.testing.assert_array_equal(looped, np.resize(wave, 2 * RATE))


@pytest.mark.parametrize("rate", [8000, 16000, 24000])
def test_opus_may_be_listed_at_any_rate(tmp_path, rate):
    tone = 0.3 * np.sin(np.arange(3 * rate) * 1500 / rate)
    soundfile.write(tmp_path / "a.opus", tone, rate, format="OGG", subtype="OPUS")
    whole = avfeed.read_audio(tmp_path / "a.opus", sample_rate=RATE).samples[0]
    row = {"path": "a.opus", "num_samples": 3 * rate, "sample_rate": rate, "offset": 1, "duration": 1.5, "text": "t"}
    manifest = write_jsonl(tmp_path / "m.jsonl", [row])
    assert_on_every_path(manifest, [whole[16000:40000]], tmp_path, tolerance=1e-5)
    audio = avfeed.scan(manifest)[0].read_audio()
    assert (audio.sample_rate, audio.samples.shape) == (rate, (1, 1.5 * rate))
    (tmp_path / "train.tsv").write_text(f"{tmp_path}\na.opus\t{3 * rate}\n")
    assert column(avfeed.scan(tmp_path / "train.tsv"), "duration") == [3.0]
    np.testing.assert_array_equal(loaded(tmp_path / "train.tsv", Waveform())[0], whole)
    assert avfeed.check(tmp_path / "train.tsv").ok


@pytest.mark.parametrize("rate", [{}, {"sample_rate": RATE}], ids=["no rate", "rate"])
@pytest.mark.parametrize("wrong", [[1], list(range(1, 100, 2)), list(range(100))], ids=["one", "half", "all"])
def test_durations_in_milliseconds_are_errors_after_the_scan(tmp_path, wrong, rate):
    write(tmp_path / "a.wav", noise(8000))
    rows = [{"path": "a.wav", "duration": 500 if row in wrong else 0.5, **rate} for row in range(100)]
    assert np.flatnonzero(avfeed.scan(write_jsonl(tmp_path / "m.jsonl", rows)).errors()).tolist() == wrong


def test_a_large_manifests_outliers_are_found_again_when_it_is_reopened(tmp_path):
    write(tmp_path / "a.wav", noise(8000))
    (tmp_path / "train.tsv").write_text(".\n" + "a.wav\t8000\n" * 70_000 + "a.wav\t8000000\na.wav\t8000\n")
    for _ in range(2):
        assert np.flatnonzero(avfeed.scan(tmp_path / "train.tsv").errors()).tolist() == [70_000]


def test_a_span_past_its_listed_recording_is_an_error_after_the_scan(tmp_path):
    write(tmp_path / "a.wav", noise(16000))
    row = {"path": "a.wav", "num_samples": 16000, "sample_rate": RATE, "offset": 0.5}
    catalog = avfeed.scan(write_jsonl(tmp_path / "m.jsonl", [{**row, "duration": 0.9}, {**row, "duration": 1.1}]))
    assert column(catalog, "error") == [None, "it lasts 1.000 s, but its span reaches 1.6 s"]


@pytest.mark.parametrize("recipe", [Waveform(), Waveform(pad=False), Sample(audio=Audio(RATE, invert))])
def test_a_wild_length_that_no_scan_saw_sizes_no_batch(kernels, tmp_path, recipe, monkeypatch):
    write(tmp_path / "a.wav", noise(8000))
    widths, fill = [], WaveReader.fill

    def record(self, table, reads, out, **options):
        widths.append(out.width)
        return fill(self, table, reads, out, **options)

    monkeypatch.setattr(WaveReader, "fill", record)
    claims = {"path": ["a.wav"] * 4, "sample_rate": [RATE] * 4}
    [batch] = epoch(unverified(tmp_path, **claims, duration=[0.5, 500, 0.5, 0.5]), recipe, batch_size=4)
    assert batch["failed"].tolist() == [False, True, False, False] and batch["audio"].shape == (4, 8000)
    with pytest.raises(MediaError, match="listed with 500 s"):
        epoch(unverified(tmp_path, **claims, duration=[500.0] * 4), recipe, batch_size=4)
    assert max(widths) == 8000


def test_a_long_recording_that_is_as_listed_loads_whole(tmp_path):
    wave = write(tmp_path / "a.wav", noise(70_000), 1000)
    manifest = write_jsonl(tmp_path / "m.jsonl", [{"path": "a.wav", "duration": 70}])
    np.testing.assert_array_equal(loaded(manifest, Waveform(sample_rate=1000))[0], wave)


def test_spans_outside_their_videos_and_frame_folders_are_errors_after_the_scan(tmp_path):
    write_frames(tmp_path / "frames", 40)
    spans = [(3, 1.5), (3, 1.6), (4, 0.1)]
    for path, kind in (str(AWKWARD / "plain.mp4"), "video"), ("frames", "frames"):
        rows = [{"path": path, "offset": offset, "duration": length, "fps": 10} for offset, length in spans]
        catalog = avfeed.scan(write_jsonl(tmp_path / "m.jsonl", rows), kind=kind)
        assert catalog.errors().tolist() == [False, True, True] and "span reaches 4.6 s" in catalog[1]["error"]
        assert catalog[0]["duration"] == 1


@pytest.mark.parametrize("lengths", [{}, {"duration": 1.25}], ids=["probed", "listed"])
def test_an_integer_channel_picks_that_channel_and_a_mono_file_ignores_it(tmp_path, lengths):
    three = write(tmp_path / "three.wav", noise(20000, channels=3))
    mono = write(tmp_path / "mono.flac", noise(20000))
    picks = [("three.wav", 2), ("three.wav", 0), ("mono.flac", 7), ("mono.flac", None)]
    rows = [{"path": path, "channel": channel, "text": "t", **lengths} for path, channel in picks]
    manifest = write_jsonl(tmp_path / "m.jsonl", rows)
    assert_on_every_path(manifest, [three[:, 2], three[:, 0], mono, mono], tmp_path)
    assert [row.shape for row in loaded(manifest, Sample(audio=Audio(RATE, channels="all")))] == [(1, 20000)] * 4


def test_each_channel_of_a_long_file_is_normalised_by_its_own_moments(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_CHUNK", 1000)
    pair = write(tmp_path / "a.wav", noise(9000, channels=2) // np.int16([1, 8]))
    manifest = write_jsonl(tmp_path / "m.jsonl", [{"path": "a.wav", "channel": channel} for channel in (0, 1)])
    for channel, crop in enumerate(loaded(manifest, Waveform(max_samples=3000, normalize=True))):
        assert crop.std() == pytest.approx(normalised(pair[:, channel]).std(), abs=0.05)


def test_a_channel_that_is_null_or_text_picks_none_and_a_missing_one_names_rename(tmp_path):
    write(tmp_path / "a.wav", noise(8000, channels=2))
    catalog = avfeed.scan(write_jsonl(tmp_path / "m.jsonl", [{"path": "a.wav", "channel": c} for c in (None, 2, -1)]))
    assert len(catalog[0].read_audio().samples) == 2
    assert all("rename=" in error for error in column(catalog, "error")[1:])
    with pytest.raises(MediaError, match=r"2 channels.*rename="):
        unverified(tmp_path, path=["a.wav"], channel=[2])[0].read_audio()
    [item] = avfeed.scan(write_jsonl(tmp_path / "m.jsonl", [{"path": "a.wav", "channel": "B"}]))
    assert len(item.read_audio().samples) == 2


def test_a_pack_that_mixed_the_channels_of_rows_that_pick_one_warns(tmp_path):
    write(tmp_path / "a.wav", noise(800, channels=2))
    pack = avfeed.scan(avfeed.pack([tmp_path / "a.wav"], f"{tmp_path}-pack", Waveform()).path)
    older = pack.with_stored(pack.stored.append_column("channel", pa.array([1])))
    with pytest.warns(avfeed.AvfeedWarning, match="without regard to 'channel'"):
        epoch(older, Waveform())


def test_a_videos_row_picks_a_channel_of_its_audio(tmp_path):
    pair = np.stack([np.zeros(2 * RATE), noise(2 * RATE) / 32768]).astype(np.float32)
    write_sound(tmp_path / "a.mov", pair, Kind(".mov", "pcm_s16le", RATE, "stereo"), picture_seconds=2)
    catalog = avfeed.scan(write_jsonl(tmp_path / "m.jsonl", [{"path": "a.mov", "channel": c} for c in (0, 1, 40)]))
    np.testing.assert_array_equal(catalog[1].read_audio().samples, pair[1:])
    with catalog[1].open_video() as video:
        np.testing.assert_array_equal(video.audio(0, 1), pair[1, :RATE])
    clips, sample = (
        Clips(1, size=16, random_start=False),
        Sample(Window(1, start="first"), v=Video(), audio=Audio(RATE)),
    )
    pack = avfeed.pack(catalog, f"{tmp_path}-pack", clips).path
    for source, recipe in (catalog, clips), (catalog, sample), (pack, clips):
        [batch] = epoch(source, recipe, batch_size=3, on_error="raise")
        np.testing.assert_array_equal(batch["audio"], pair[:, :RATE])
    [batch] = epoch(catalog.filter([True, True, False]), LipSync(16, num_frames=2), batch_size=2)
    assert np.ptp(batch["mel"][0]) == 0 < np.ptp(batch["mel"][1])
    assert len(epoch(catalog, Frames(2), batch_size=3, on_error="raise")[0]["video"]) == 3


@pytest.mark.parametrize("is_probed", [False, True])
def test_a_speed_resamples_the_file_and_its_times_are_those_played(tmp_path, is_probed):
    wave = write(tmp_path / "a.wav", noise(48000)).astype(np.float32)
    fast, slow = (soxr.resample(wave, round(RATE * speed), RATE, "HQ") for speed in (1.1, 0.9))
    columns = {"path": ["a.wav"] * 3, "_speed": [1.1, 0.9, None], "offset": [0, 2.0, 1.0], "duration": [None, 1.3, 1.0]}
    if not is_probed:
        columns |= {"num_samples": [43636, 53333, 48000], "sample_rate": [RATE] * 3}
    catalog = with_metadata(unverified(tmp_path, **columns, text=["t"] * 3), None, False)
    assert column(catalog, "num_samples") == [43636, 53333, 48000] and "_speed" not in catalog.table.column_names
    assert_on_every_path(catalog, [fast, slow[32000:52800], wave[16000:32000]], tmp_path, tolerance=1e-5)
    report = avfeed.check(catalog, deep=True)
    assert report.ok and column(report.catalog, "duration") == column(catalog, "duration")
