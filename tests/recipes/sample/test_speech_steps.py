import math
import pickle
import re

import numpy as np
import pytest
import soxr

import avfeed
from avfeed import Loader, Sample, Window
from avfeed import transforms as T
from avfeed._fill.waves import outputs
from avfeed._ops.levels import loudness_levels
from avfeed._waves.reader import WaveReader
from avfeed.outputs import Array, Audio, Video
from tests.recipes.sample.corpus import epochs, left_out, load, write_manifest
from tests.support.loading import digests
from tests.support.speech import RATE, gap, hiss, response, voice, write_floats

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

COUNTS = [9000, 16_001, 30_000, 12_345, 40_000, 20_000]
WAVES = [voice(count, seed) for seed, count in enumerate(COUNTS)]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return write_floats(tmp_path_factory.mktemp("clips"), **{str(n): wave for n, wave in enumerate(WAVES)})


@pytest.fixture(scope="module")
def augmenting(tmp_path_factory):
    rooms = write_floats(tmp_path_factory.mktemp("rooms"), a=response(900), b=response(2000, 1))
    noises = write_floats(tmp_path_factory.mktemp("noises"), 8000, a=hiss(3000), b=hiss(50_000, 1))
    return T.Speed(), T.Reverb(rooms, p=0.5), T.Noise(noises, p=0.5), T.Gain()


def rows_of(batch, name="x"):
    return [row[:length] for row, length in zip(batch[name], batch[f"{name}_lengths"], strict=True)]


def played(wave, factor):
    return T.Speed([factor])(wave, np.random.default_rng(0))


def copy(array, rng):
    return array.copy()


@pytest.mark.parametrize(
    ("step", "padding"),
    [
        (T.Fbank(), math.log(1e-10)),
        (T.Mfcc(padding_value=0), 0),
        (T.Mel.hifigan(), math.log(1e-5)),
        (T.Mel.whisper(), -1.5),
    ],
    ids=["fbank", "mfcc", "hifigan", "whisper"],
)
def test_features_are_those_of_each_row_padded_with_the_steps_value(clips, kernels, step, padding):
    batch = load(clips, Sample(x=Audio(RATE, step)))
    assert batch["x"].dtype == np.float32 and batch["x"].shape[1] == batch["x_lengths"].max()
    for row, length, wave in zip(batch["x"], batch["x_lengths"], WAVES, strict=True):
        assert np.array_equal(row[:length], step(wave)) and (row[length:] == np.float32(padding)).all()


def test_whisper_padded_to_30_seconds_has_lengths_and_counts_in_full(clips):
    step = T.Mel.whisper(pad=True)
    batch = load(clips, Sample(x=Audio(RATE, step, lambda mel, rng: mel.T)))
    assert np.array_equal(batch["x"], [step(wave).T for wave in WAVES])
    assert batch["x_lengths"].tolist() == [math.ceil(count / 160) for count in COUNTS]
    for output in Audio(RATE, step), Audio(RATE, copy, step):
        assert [len(batch["x"]) for batch in epochs(clips, Sample(x=output), 1, max_seconds=89)] == [2, 2, 2]
    with pytest.raises(ValueError, match=r"changes the shape to \(1500, 80\)"):
        load(clips, Sample(x=Audio(RATE, step, lambda mel, rng: mel[::2])))


@pytest.mark.parametrize("features", [T.Fbank(), T.Mel.whisper(pad=True)], ids=["fbank", "whisper"])
def test_spec_augment_never_touches_padding(clips, features):
    batch = load(clips, Sample(x=Audio(RATE, features, T.SpecAugment(p=1)), plain=Audio(RATE, features)))
    for row, plain, length in zip(batch["x"], batch["plain"], batch["x_lengths"], strict=True):
        assert np.array_equal(row[length:], plain[length:]) and not np.array_equal(row, plain)


def test_each_step_keeps_its_draws_whatever_follows_or_stands_between(clips, augmenting, kernels):
    tail = T.Fbank(), T.SpecAugment()
    batch = load(
        clips,
        Sample(
            wave=Audio(RATE, *augmenting),
            fbank=Audio(RATE, *augmenting, T.Fbank()),
            x=Audio(RATE, *augmenting, *tail),
            unfused=Audio(RATE, *[step for each in (*augmenting, *tail) for step in (copy, each)]),
            other=Audio(RATE, *augmenting, stream="other"),
        ),
    )
    for wave, fbank in zip(rows_of(batch, "wave"), rows_of(batch, "fbank"), strict=True):
        assert np.array_equal(T.Fbank()(wave), fbank)
    assert gap(batch["x"], batch["unfused"]) < 2e-3 < gap(batch["x"], batch["fbank"])
    assert batch["other_lengths"].tolist() != batch["wave_lengths"].tolist()


def test_a_seed_keeps_its_draws(clips, augmenting):
    batch = load(clips, Sample(x=Audio(RATE, *augmenting, T.Fbank(), T.SpecAugment())), seed=3)
    assert batch["x_lengths"].tolist() == [56, 91, 208, 70, 227, 139]
    assert [row.mean() for row in rows_of(batch)] == pytest.approx(
        [-3.257, -3.965, -5.083, -3.186, -3.081, -4.954], abs=2e-3
    )
    budgeted = epochs(clips, Sample(x=Audio(RATE, T.Speed())), 2, max_seconds=4, seed=3)
    assert [batch["x"].shape[1] for batch in budgeted] == [18182, 44444, 27273, 13717, 18182, 44444, 11223, 27273]


def test_batches_do_not_depend_on_workers_processes_or_how_many_rows_run_together(clips, augmenting, monkeypatch):
    recipe = Sample(x=Audio(RATE, *augmenting, T.Fbank(), T.SpecAugment()))
    expected = digests(epochs(clips, recipe, 2, max_seconds=6))
    assert digests(epochs(clips, recipe, 2, max_seconds=6, workers=2)) == expected
    assert digests(epochs(clips, recipe, 2, max_seconds=6, workers=1, processes=1)) == expected
    monkeypatch.setattr(outputs, "_RUN_SAMPLES", 15_000)
    assert digests(epochs(clips, recipe, 2, max_seconds=6)) == expected


def test_a_users_step_may_write_into_its_input_and_reuse_its_result(clips):
    memory = np.empty(200_000, np.float32)

    def doubled(wave, rng):
        wave *= 2
        memory[: len(wave)] = wave
        return memory[: len(wave)]

    batch = load(clips, Sample(x=Audio(RATE, doubled, T.Gain(20)), y=Audio(RATE, T.Gain(20)), plain=Audio(RATE)))
    assert all(map(np.array_equal, rows_of(batch, "plain"), WAVES))
    assert gap(batch["x"], 20 * batch["plain"]) < 1e-5 and gap(batch["y"], 10 * batch["plain"]) < 1e-5


def test_outputs_of_the_same_samples_decode_them_once(clips, monkeypatch):
    calls, fill = [], WaveReader.fill
    monkeypatch.setattr(WaveReader, "fill", lambda *args, **options: calls.append(1) or fill(*args, **options))
    batch = load(clips, Sample(Window(8192 / RATE), audio=Audio(RATE), mel=Audio(RATE, T.Mel.hifigan())))
    assert len(calls) == 1 and batch["mel"].shape == (6, 32, 80)
    assert np.array_equal(batch["mel"], [T.Mel.hifigan()(row) for row in batch["audio"]])
    for row, start, wave in zip(batch["audio"], batch["start_seconds"], WAVES, strict=True):
        assert np.array_equal(row, wave[round(start * RATE) :][:8192])


def test_speed_and_the_rate_change_in_one_pass(clips, kernels):
    batch = load(clips, Sample(x=Audio(24000, T.Speed([1.1]))))
    for row, wave in zip(rows_of(batch), WAVES, strict=True):
        expected = soxr.resample(wave, RATE * 1.1, 24000)
        assert abs(len(row) - len(expected)) <= 1 and gap(row[16:9000], expected[16:9000]) < 1e-6


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("steps", [(T.Speed(),), (T.Gain(0), T.Speed(), copy)], ids=["first", "later"])
def test_under_a_budget_a_batch_has_one_speed_and_the_slowest_fits(clips, steps, ragged):
    speeds = []
    for batch in epochs(clips, Sample(x=Audio(RATE, *steps)), 12, max_seconds=3.8, ragged=ragged):
        assert sum(map(len, batch["x"])) <= 3.8 * RATE
        [speed] = set((np.take(COUNTS, batch["index"]) / batch["x_lengths"]).round(2))
        speeds.append(speed)
    assert set(speeds) == {0.9, 1.0, 1.1}


def test_a_subclass_that_fills_its_rows_gets_the_batchs_speed(clips):
    class Own(Sample):
        def fill(self, item, rng, row):
            super().fill(item, rng, row)

    own, plain = (epochs(clips, kind(x=Audio(RATE, T.Speed())), 4, max_seconds=6) for kind in (Own, Sample))
    assert digests(own) == digests(plain)


def test_outputs_with_different_speeds_get_a_warning():
    with pytest.warns(avfeed.AvfeedWarning, match="'noisy' and 'clean' have different Speeds"):
        Sample(noisy=Audio(RATE, T.Speed()), clean=Audio(RATE, source="clean"))


def test_steps_may_be_subclassed_and_may_follow_a_step_that_gives_int16(clips):
    class Narrow(T.Fbank):
        def __init__(self):
            super().__init__(40)

    def to_pcm(wave, rng):
        return (wave * 32767).astype(np.int16)

    batch = load(clips, Sample(wave=Audio(8000, to_pcm, T.Gain(0)), x=Audio(8000, to_pcm, Narrow())))
    assert np.array_equal(rows_of(batch)[0], T.Fbank(40, sample_rate=8000)(rows_of(batch, "wave")[0]))


def test_without_a_budget_each_item_has_its_own_speed(clips):
    batch = load(clips, Sample(x=Audio(RATE, T.Speed())))
    assert len(set((COUNTS / batch["x_lengths"]).round(2))) > 1


def test_a_batchs_speed_is_the_same_on_any_number_of_ranks_and_after_a_resume(clips):
    recipe, options = Sample(x=Audio(RATE, T.Speed(np.arange(90, 111) / 100))), {"max_seconds": 2.9, "workers": 0}
    alone = digests(Loader(clips, recipe, **options))
    ranks = [digests(Loader(clips, recipe, rank=rank, world_size=2, **options)) for rank in (0, 1)]
    assert [digest for step in zip(*ranks, strict=True) for digest in step][: len(alone)] == alone
    first, second = (Loader(clips, recipe, **options) for _ in range(2))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert digests(second) == alone[1:]


def test_the_batches_of_a_shape_group_share_a_speed(clips):
    batches = epochs(clips, Sample(x=Audio(RATE, T.Speed())), 8, max_seconds=2.9, shape_group=2)
    speeds = [round(COUNTS[batch["index"][0]] / batch["x_lengths"][0], 2) for batch in batches]
    assert speeds[::2] == speeds[1::2] and len(set(speeds)) == 3


@pytest.mark.parametrize("options", [{"batch_size": 3}, {"max_seconds": 2.1}], ids=str)
def test_a_window_counts_seconds_of_output(clips, kernels, options):
    recipe = Sample(Window(1), x=Audio(RATE, T.Speed((0.8, 1.25))), plain=Audio(RATE))
    assert left_out(clips, recipe) == {"shorter than 1.25 s (short='pad' keeps them)": 3}
    seen = set()
    for batch in epochs(clips, recipe, 6, **options):
        assert batch["x"].shape[1] == RATE and (batch["x_lengths"] == RATE).all()
        for row, plain, start, index in zip(
            batch["x"], batch["plain"], batch["start_seconds"], batch["index"], strict=True
        ):
            assert np.array_equal(plain, WAVES[index][round(start * RATE) :][:RATE])
            windows = {f: played(WAVES[index][round(start * RATE) :], f)[:RATE] for f in (0.8, 1.25)}
            [factor] = [
                f for f, window in windows.items() if len(window) == RATE and gap(row[200:], window[200:]) < 1e-6
            ]
            seen.add(factor)
    assert seen == {0.8, 1.25}


@pytest.mark.parametrize("factor", [0.9, 1.1])
@pytest.mark.parametrize("before", [(), (T.Gain(0),)], ids=["first", "later"])
def test_a_short_item_is_padded_or_looped_as_it_is_played(clips, factor, before):
    output = Audio(RATE, *before, T.Speed([factor]))
    padded, looped = (load(clips, Sample(Window(2, start="first", short=short), x=output)) for short in ("pad", "loop"))
    assert padded["x"].shape == looped["x"].shape == (6, 2 * RATE) and (looped["x_lengths"] == 2 * RATE).all()
    for row, loop, wave in zip(rows_of(padded), looped["x"], WAVES, strict=True):
        expected = played(wave, factor)[: 2 * RATE]
        assert len(row) == len(expected) and gap(row[:-200], expected[:-200]) < 1e-6
        assert gap(loop[200 : len(row) - 200], expected[200:-200]) < 1e-6 and loop[-500:].std() > 5e-4


def test_a_span_is_played_from_its_own_first_sample(clips, tmp_path, kernels):
    source = write_manifest(
        tmp_path / "spans.jsonl", [{"path": str(clips / "4.wav"), "offset": 0.7131, "duration": 0.6}]
    )
    [row] = load(source, Sample(x=Audio(RATE, T.Speed([1.1]))))["x"]
    assert gap(row[200:-200], played(WAVES[4][11_410:][:9600], 1.1)[200:-200]) < 1e-6


def test_pad_to_rounds_frames_and_the_budget_counts_them(clips):
    for batch in epochs(clips, Sample(x=Audio(RATE, T.Fbank())), 1, max_seconds=3.9, pad_to=128):
        assert batch["x"].shape[1] % 128 == 0 and batch["x"].shape[0] * batch["x"].shape[1] <= 390


def test_a_bad_file_gets_a_stand_in_and_an_absent_one_is_padding(tmp_path):
    write_floats(tmp_path, a=WAVES[0], nan=np.full(9000, np.nan), tiny=WAVES[0][:50])
    rows = [{"path": "a.wav", "more": "a.wav"}, {"path": "nan.wav"}, {"path": "a.wav"}, {"path": "tiny.wav"}]
    recipe = Sample(x=Audio(RATE, T.Fbank()), more=Audio(RATE, T.Fbank(), source="more", optional=True))
    source = write_manifest(tmp_path / "rows.jsonl", rows)
    assert left_out(source, recipe) == {"'x' too short for one frame": 1}
    batch = load(source, recipe)
    assert batch["failed"].tolist() == [False, True, False] and np.array_equal(batch["x"][1], batch["x"][0])
    assert batch["more_lengths"][[0, 2]].tolist() == [56, 0] and (batch["more"][2] == np.float32(math.log(1e-10))).all()


def test_normalising_sets_each_rows_level_before_its_steps(tmp_path, kernels):
    write_floats(tmp_path, a=[WAVES[2], -2 * WAVES[2]], b=np.zeros((2, 9000)), c=[WAVES[0], WAVES[0] / 9])
    batch = load(
        tmp_path,
        Sample(
            peak=Audio(RATE, channels="all", normalize="peak"),
            lower=Audio(RATE, T.Gain(-14), channels="all", normalize="peak", level=-6),
            x=Audio(RATE, normalize="loudness"),
        ),
    )
    assert np.abs(batch["peak"]).max(axis=2) == pytest.approx(np.array([[0.5, 1], [0, 0], [1, 1 / 9]]))
    assert gap(batch["lower"], batch["peak"] / 10) < 1e-6
    assert loudness_levels([row[None] for row in rows_of(batch)], RATE) == pytest.approx([-23, -np.inf, -23], abs=0.01)


def test_a_videos_audio_takes_the_steps_too(face_folder):
    window, video = Window(1), Video(T.Resize(8))
    batch = load(face_folder, Sample(window, video=video, wave=Audio(RATE), x=Audio(RATE, T.Gain(20), T.Fbank())))
    assert gap(batch["x"], np.array([T.Fbank()(10 * wave) for wave in batch["wave"]])) < 2e-3


def test_stats_give_each_steps_time(clips, augmenting):
    recipe = Sample(x=Audio(RATE, *augmenting, copy, T.Fbank(), normalize="peak"))
    with Loader(clips, recipe, batch_size=3, workers=2) as loader:
        list(loader)
    stats = loader.stats
    assert set(stats.step_seconds) - {"resampling"} == {"normalize", "Reverb", "Noise", "Gain", "copy", "Fbank"}
    assert 0 < sum(stats.step_seconds.values()) <= stats.convert_seconds and "Fbank " in str(stats)


def test_a_missing_noise_source_stops_the_loader_from_being_made(clips):
    with pytest.raises(avfeed.ManifestError, match=r"the source of Noise: .*no-such-folder"):
        Loader(clips, Sample(x=Audio(RATE, T.Noise("no-such-folder"))))


def test_such_a_recipe_is_packed_checked_and_previewed(clips, augmenting, tmp_path):
    recipe = Sample(Window(0.5), x=Audio(RATE, *augmenting, T.Fbank(), T.SpecAugment()))
    pack = avfeed.pack(clips, tmp_path / "pack", recipe).path
    assert digests(epochs(pack, recipe, 2, batch_size=3)) == digests(epochs(clips, recipe, 2, batch_size=3))
    assert avfeed.check(clips, recipe).ok
    avfeed.preview(clips, recipe, max_seconds=2).save(tmp_path / "page.html")
    assert re.search(r"50\sby\s80", (tmp_path / "page.html").read_text())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Sample(a=Audio(RATE, T.Speed()), v=Video()), "Speed of 'a' would put it out of step with 'v'"),
        (lambda: Sample(a=Audio(RATE, T.Speed()), u=Array(source="km", rate=50)), "out of step with 'u'"),
        (lambda: Audio(RATE, T.Speed(), T.Speed()), "one Speed"),
        (lambda: Sample(Window(0.01), a=Audio(RATE, T.Fbank(snip_edges=True))), "160 samples is too short for one"),
        (lambda: Audio(RATE, normalize=True), "normalize must be 'peak', 'loudness' or None"),
        (lambda: Audio(RATE, level=-3), "needs normalize="),
        (lambda: Audio(RATE, normalize="peak", level=0.95), "level, in dB, must be from -100 to 0"),
    ],
)
def test_impossible_recipes_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_pickled_audio_holds_its_options_and_not_its_mel_filters():
    audio = Audio(16000, T.Speed(), T.Mel())
    data = pickle.dumps(audio)
    assert len(data) < 10_000 and pickle.loads(data) == audio
    assert pickle.loads(data)._chain.features == audio._chain.features
