import numpy as np
import pytest
import soundfile

import avfeed
from avfeed import Sample, Window
from avfeed._waves.reader import WaveReader
from avfeed.outputs import Array, Audio, Text
from avfeed.recipes import Waveform
from tests.recipes.sample.corpus import (
    RATE,
    epochs,
    left_out,
    load,
    ramp,
    steps_of,
    write_manifest,
    write_pairs,
    write_ramp,
)
from tests.support.engine import sent_to_device
from tests.support.needs import needs_c

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")


@pytest.fixture
def pairs(tmp_path):
    return write_pairs(tmp_path)


def test_with_no_window_rows_are_whole_and_padded_with_zeros(pairs, kernels):
    batch = load(pairs, Sample(wave=Audio(RATE)))
    assert list(batch) == ["wave", "wave_lengths", "start_seconds", "index", "valid", "failed"]
    assert batch["wave"].dtype == np.float32
    assert batch["wave_lengths"].tolist() == [8000, 12000, 16000, 9600]
    assert not batch["start_seconds"].any()
    for row, length in zip(batch["wave"], batch["wave_lengths"], strict=True):
        np.testing.assert_array_equal(steps_of(row), np.pad(ramp(length), (0, 16000 - length)))


def test_paired_files_share_one_window(pairs, kernels):
    recipe = Sample(Window(0.5), noisy=Audio(RATE), clean=Audio(RATE, source="clean"))
    starts = set()
    for batch in epochs(pairs, recipe, 5, batch_size=4):
        for noisy, clean, start in zip(batch["noisy"], batch["clean"], batch["start_seconds"], strict=True):
            np.testing.assert_array_equal(steps_of(noisy), ramp(4000, 1 + round(start * RATE)))
            np.testing.assert_array_equal(steps_of(clean), steps_of(noisy) + 10_000)
            starts.add(start)
    assert len(starts) == 20


def test_a_window_takes_the_crops_that_waveform_does(pairs):
    ours = epochs(pairs, Sample(Window(0.5), audio=Audio(RATE)), 3, batch_size=2, seed=5)
    theirs = epochs(pairs, Waveform(sample_rate=RATE, max_samples=4000), 3, batch_size=2, seed=5)
    np.testing.assert_array_equal([batch["audio"] for batch in ours], [batch["audio"] for batch in theirs])


def test_a_seed_keeps_its_draws(pairs):
    batch = load(pairs, Sample(Window(0.5), audio=Audio(RATE)), seed=3)
    assert np.rint(batch["start_seconds"] * RATE).tolist() == [2424, 7797, 5634, 4587]


@pytest.mark.parametrize(("start", "expected"), [("first", [0, 0, 0, 0]), ("center", [0.25, 0.5, 0.75, 0.35])])
def test_a_start_can_be_fixed(pairs, start, expected):
    assert load(pairs, Sample(Window(0.5, start=start), audio=Audio(RATE)))["start_seconds"].tolist() == expected


def test_every_start_that_fits_is_drawn(tmp_path):
    source = [write_ramp(tmp_path / "a.wav", 83)]
    starts = {
        round(batch["start_seconds"][0] * RATE) for batch in epochs(source, Sample(Window(0.01), a=Audio(RATE)), 60)
    }
    assert starts == {0, 1, 2, 3}


def test_outputs_at_two_rates_start_on_a_sample_of_both(pairs):
    recipe = Sample(Window(0.5), low=Audio(RATE), high=Audio(12000))
    whole = avfeed.read_audio(pairs.parent / "noisy/2.wav", sample_rate=12000).samples[0]
    for batch in epochs(avfeed.scan(pairs).filter([False, False, True, False]), recipe, 5):
        first = batch["start_seconds"][0] * 12000
        assert first == pytest.approx(round(first)) and round(first) % 3 == 0
        np.testing.assert_allclose(batch["high"][0], whole[round(first) :][:6000], atol=1e-5)


def test_short_items_are_left_out_padded_or_looped(pairs, kernels):
    def recipe(short):
        return Sample(Window(1.5, short=short, start="first"), noisy=Audio(RATE), clean=Audio(RATE, source="clean"))

    assert left_out(pairs, recipe("skip")) == {"shorter than 1.5 s (short='pad' keeps them)": 2}
    padded, looped = load(pairs, recipe("pad"), batch_size=1), load(pairs, recipe("loop"))
    assert (padded["noisy"].shape, padded["noisy_lengths"].tolist()) == ((1, 12000), [8000])
    np.testing.assert_array_equal(steps_of(padded["clean"][0]), np.pad(ramp(8000, 10_001), (0, 4000)))
    assert looped["noisy_lengths"].tolist() == [12000] * 4
    for row, count in zip(looped["clean"], (8000, 12000, 16000, 9600), strict=True):
        np.testing.assert_array_equal(steps_of(row), np.resize(ramp(count, 10_001), 12000))


def test_a_span_cuts_both_files(tmp_path, kernels):
    write_ramp(tmp_path / "a.wav", 16000)
    write_ramp(tmp_path / "b.wav", 16000, 10_001)
    source = write_manifest(tmp_path / "m.jsonl", [{"path": "a.wav", "clean": "b.wav", "offset": 1.0, "duration": 0.5}])
    for batch in epochs(source, Sample(Window(0.25), a=Audio(RATE), b=Audio(RATE, source="clean")), 5):
        start = batch["start_seconds"][0]
        assert 0 <= start <= 0.25
        np.testing.assert_array_equal(steps_of(batch["a"][0]), ramp(2000, 8001 + round(start * RATE)))
        np.testing.assert_array_equal(steps_of(batch["b"][0]), steps_of(batch["a"][0]) + 10_000)


def test_channels_are_averaged_chosen_or_kept(tmp_path, kernels):
    stereo = np.stack([ramp(800), ramp(800, 2001)])
    for name in "a.wav", "b.flac":
        soundfile.write(tmp_path / name, stereo.T, RATE)
    write_ramp(tmp_path / "mono.wav", 800)
    recipe = Sample(mean=Audio(RATE), right=Audio(RATE, channels=1), both=Audio(RATE, channels="all"))
    assert sum(left_out(tmp_path, recipe).values()) == 1
    batch = load(tmp_path, recipe)
    for name, expected in {"mean": ramp(800, 1001), "right": stereo[1], "both": stereo}.items():
        np.testing.assert_array_equal(steps_of(batch[name]), [expected] * 2)
    assert batch["both_lengths"].tolist() == [800, 800]


def test_a_missing_second_file_leaves_its_row_out_and_is_named(pairs):
    (pairs.parent / "clean/1.flac").unlink()
    with pytest.warns(avfeed.AvfeedWarning, match=r"1 of the files in 'clean' could not be read, such as .*1\.flac"):
        assert left_out(pairs, Sample(a=Audio(RATE), b=Audio(RATE, source="clean"))) == {"'clean' could not be read": 1}


def test_a_second_file_that_breaks_later_gets_a_stand_in(pairs):
    with avfeed.Loader(
        pairs, Sample(a=Audio(RATE), b=Audio(RATE, source="clean")), batch_size=4, shuffle=False
    ) as loader:
        (pairs.parent / "clean/1.flac").write_bytes(b"gone")
        [batch] = loader
        assert batch["failed"].tolist() == [False, True, False, False]
        assert loader.failures[0].path.endswith("clean/1.flac")
        assert batch["a_lengths"].tolist() == batch["b_lengths"].tolist()


def test_a_second_file_that_ends_early_is_left_out_or_padded(pairs):
    write_ramp(pairs.parent / "clean/0.flac", 4000, 10_001)
    outputs = {"a": Audio(RATE), "b": Audio(RATE, source="clean")}
    assert left_out(pairs, Sample(Window(1), **outputs)) == {"'b' ends before 'a'": 1}
    assert load(pairs, Sample(Window(1, short="pad"), **outputs))["b_lengths"].tolist() == [4000, 8000, 8000, 8000]


@pytest.mark.parametrize("window", [None, Window(0.5), Window(1.5, short="loop")], ids=repr)
def test_an_optional_medium_has_length_zero_where_it_is_absent(tmp_path, window, kernels):
    write_ramp(tmp_path / "a.wav", 8000)
    source = write_manifest(tmp_path / "m.jsonl", [{"path": "a.wav"}, {"path": "a.wav", "clean": "a.wav"}])
    assert left_out(source, Sample(window, a=Audio(RATE), b=Audio(RATE, source="clean"))) == {
        "no 'clean' (optional=True keeps them)": 1
    }
    batch = load(source, Sample(window, a=Audio(RATE), b=Audio(RATE, source="clean", optional=True)))
    assert batch["b_lengths"].tolist() == [0, batch["a_lengths"][1]]
    assert not batch["b"][0].any()
    np.testing.assert_array_equal(batch["b"][1], batch["a"][1])


def test_a_step_sees_an_unpadded_row_and_may_change_its_axes(pairs):
    def frames(wave, rng):
        assert wave.all()
        return wave[: len(wave) // 80 * 80].reshape(-1, 80).astype(np.float16)

    batch = load(pairs, Sample(features=Audio(RATE, frames)))
    assert (batch["features"].shape, batch["features"].dtype) == ((4, 200, 80), np.float16)
    assert batch["features_lengths"].tolist() == [100, 150, 200, 120]
    assert not batch["features"][0, 100:].any()
    bins_first = load(pairs, Sample(Window(1.5, short="pad"), x=Audio(RATE, frames, lambda x, rng: x.T)), batch_size=1)
    assert (bins_first["x"].shape, bins_first["x_lengths"].tolist()) == ((1, 80, 150), [100])


def test_a_step_may_need_the_windows_own_length(pairs):
    batch = load(pairs, Sample(Window(0.5), x=Audio(RATE, lambda wave, rng: wave.reshape(50, 80))))
    assert batch["x"].shape == (4, 50, 80)


def test_a_steps_draws_follow_the_sample_and_not_the_batch_or_the_name(pairs):
    def gain(wave, rng):
        return wave * np.float32(rng.random())

    one = epochs(pairs, Sample(Window(0.5), a=Audio(RATE, gain)), 1, batch_size=1)
    recipe = Sample(Window(0.5), b=Audio(RATE, gain), c=Audio(RATE, gain, stream="own"))
    [together] = epochs(pairs, recipe, 1, batch_size=4, workers=2)
    np.testing.assert_array_equal(np.concatenate([batch["a"] for batch in one]), together["b"])
    assert not np.array_equal(together["b"], together["c"])


def test_under_a_budget_a_step_may_not_lengthen_a_row(pairs):
    recipe = Sample(a=Audio(RATE, lambda wave, rng: np.tile(wave, 2)))
    assert load(pairs, recipe)["a"].shape == (4, 32000)
    with pytest.raises(ValueError, match="under max_tokens a step may not lengthen"):
        load(pairs, recipe, max_tokens=40000)


def test_max_tokens_and_pad_to_count_the_medium_in_path(pairs):
    recipe = Sample(ids=Text(str.encode), audio=Audio(RATE))
    batches = epochs(pairs, recipe, 1, max_tokens=30000, pad_to=5000)
    assert sorted(batch["audio"].shape for batch in batches) == [(1, 15000), (1, 20000), (2, 10000)]
    batch = load(pairs, recipe, pad_to={"ids": 16})
    assert (batch["ids"].shape, batch["audio"].shape) == ((4, 16), (4, 16000))
    with pytest.raises(ValueError, match="pad_to names 'wave'"):
        load(pairs, recipe, pad_to={"wave": 16})


@needs_c
def test_plain_files_never_reach_the_python_reader(pairs, monkeypatch):
    monkeypatch.delattr(WaveReader, "_fill_row")
    for window in None, Window(0.5), Window(1.5, short="pad"), Window(1.5, short="loop"):
        assert load(pairs, Sample(window, a=Audio(RATE), b=Audio(RATE, source="clean")))["valid"].all()


def test_a_device_is_sent_int16(pairs):
    pytest.importorskip("torch")
    [sent] = sent_to_device(pairs, Sample(Window(0.5), a=Audio(RATE)), batch_size=4)
    assert "a" not in sent and sent["a/pcm"].dtype == np.int16


def test_text_beside_a_window_of_audio_warns_once(pairs):
    with pytest.warns(avfeed.AvfeedWarning) as said:
        epochs(avfeed.mix({"a": pairs, "b": pairs}), Sample(Window(0.5), audio=Audio(RATE), words=Text()), 2)
    assert ["'words' is the text of the whole item" in str(warning.message) for warning in said] == [True]


def test_a_step_that_truncates_keeps_its_time_axis(pairs):
    batch = load(pairs, Sample(a=Audio(RATE, lambda wave, rng: wave[:9000])))
    assert batch["a_lengths"].tolist() == [8000, 9000, 9000, 9000]


def test_a_budget_counts_the_one_length_that_a_step_pads_to(pairs):
    recipe = Sample(a=Audio(RATE, lambda wave, rng: np.resize(wave, 20000)))
    assert {batch["a"].shape for batch in epochs(pairs, recipe, 1, max_tokens=45000)} == {(2, 20000)}


def test_a_step_that_sometimes_changes_the_type_is_refused(pairs):
    recipe = Sample(a=Audio(RATE, lambda wave, rng: wave if len(wave) == 8000 else steps_of(wave).astype(np.int16)))
    with pytest.raises(ValueError, match=r"0\.wav.*made float32.*first gave int16"):
        load(pairs, recipe)


def test_a_step_gets_a_whole_window_where_a_manifest_rounded_up(tmp_path):
    write_ramp(tmp_path / "a.wav", 8000)
    source = write_manifest(tmp_path / "m.jsonl", [{"path": "a.wav", "duration": 1.05}])
    for batch in epochs(source, Sample(Window(1), x=Audio(RATE, lambda wave, rng: wave.reshape(100, 80))), 5):
        first = round(batch["start_seconds"][0] * RATE)
        np.testing.assert_array_equal(steps_of(batch["x"].ravel()), np.pad(ramp(8000)[first:], (0, first)))


def test_an_optional_column_need_not_be_in_all_sources_of_a_mix(pairs):
    bare = write_manifest(pairs.with_name("bare.jsonl"), [{"path": "noisy/0.wav"}] * 4)
    optional = {"b": Audio(RATE, source="clean", optional=True), "km": Array(source="km", optional=True)}
    batch = load(avfeed.mix({"full": pairs, "bare": bare}), Sample(a=Audio(RATE), **optional), batch_size=8)
    full = np.array(batch["source"]) == "full"
    assert (batch["b_lengths"] == batch["a_lengths"] * full).all() and ((batch["km_lengths"] > 0) == full).all()
    assert not batch["b"][~full].any()
