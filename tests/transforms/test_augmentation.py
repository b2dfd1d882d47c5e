import pickle
from collections import Counter

import numpy as np
import pytest
import soxr

import avfeed
from avfeed import transforms as T
from avfeed._ops.augment import spec_augment
from avfeed._ops.levels import loudness_levels
from tests.support.speech import RATE, gap, hiss, response, rng, voice, write_floats


def power(wave):
    return np.mean(np.square(wave, dtype=np.float64))


@pytest.mark.parametrize("factor", [0.9, 1.0, 1.1, 0.95, 1.013, 2])
def test_speed_resamples_as_if_the_rate_were_another(kernels, factor):
    wave = np.stack([voice(20_003), hiss(20_003)])
    played = T.Speed([factor])(wave, rng())
    assert played.shape == (2, int(20_003 / factor + 0.5))
    expected = soxr.resample(wave.T, RATE * factor, RATE).T
    assert gap(played[:, 16:9900], expected[:, 16:9900]) < 1e-6


def test_speeds_and_gains_are_uniform():
    lengths = Counter(len(T.Speed()(np.zeros(99), rng(seed))) for seed in range(600))
    assert sorted(lengths) == [90, 99, 110] and min(lengths.values()) > 160
    gains = [20 * np.log10(T.Gain((-6, 2))(np.ones(1), rng(seed))[0]) for seed in range(600)]
    assert gap(np.quantile(gains, [0, 0.25, 0.5, 1]), np.array([-6, -4, -2, 2])) < 0.5


def test_gain_scales_all_channels_and_leaves_its_input(kernels):
    wave = np.stack([hiss(1001), hiss(1001, 1)])
    before = wave.copy()
    assert gap(T.Gain(20)(wave, rng()), 10 * before) < 1e-6 and np.array_equal(wave, before)


@pytest.mark.parametrize(("count", "taps"), [(1, 1), (50, 3000), (9000, 2), (9001, 777), (70_001, 9000)])
def test_reverb_convolves_shifts_and_keeps_the_power(kernels, tmp_path, count, taps):
    room, wave = response(taps), np.stack([voice(count), hiss(count)])
    wet = T.Reverb(write_floats(tmp_path, room=[room, hiss(taps, 5)]))(wave, rng())
    for got, dry in zip(wet, wave, strict=True):
        expected = np.convolve(dry.astype(np.float64), room)[room.argmax() :][:count]
        assert gap(got, expected * np.sqrt(power(dry) / power(expected))) < 1e-5


@pytest.mark.filterwarnings("ignore")
def test_reverb_is_lhotses(tmp_path):
    lhotse = pytest.importorskip("lhotse")
    room = hiss(4000) * np.linspace(1, 0, 4000, dtype=np.float32)
    room[100] = -0.9  # The peak is the highest sample, not the largest.
    wave, folder = voice(RATE), write_floats(tmp_path, room=room)
    reference = lhotse.augmentation.ReverbWithImpulseResponse(lhotse.Recording.from_file(folder / "room.wav"))
    assert gap(T.Reverb(folder)(wave, rng()), reference(wave[None], RATE)[0]) < 1e-4


@pytest.mark.parametrize("size", [700, 5000, 40_000])
def test_noise_is_a_stretch_of_the_file_looped_if_short_at_the_snr(kernels, tmp_path, size):
    source, wave, starts = hiss(size), voice(5000), set()
    step = T.Noise(write_floats(tmp_path, noise=source), snr=7)
    for seed in range(5):
        added = step(wave, rng(seed)) - wave
        assert 10 * np.log10(power(wave) / power(added)) == pytest.approx(7, abs=0.01)
        start = np.correlate(np.resize(source, size + 299), added[:300]).argmax()
        stretch = np.resize(np.roll(source, -start), 5000)
        assert gap(added, stretch * np.sqrt(power(added) / power(stretch))) < 1e-6
        assert size < 5000 or start + 5000 <= size
        starts.add(start)
    assert len(starts) == (1 if size == 5000 else 5)


def test_noise_follows_its_probability_its_range_and_all_its_files(tmp_path):
    tones = {str(hertz): np.sin(np.arange(8000) * 2 * np.pi * hertz / 8000) for hertz in (500, 1000, 2000)}
    step, wave = T.Noise(write_floats(tmp_path, 8000, **tones), snr=(0, 10), p=0.3), hiss(1600)
    added = [noise for seed in range(600) if (noise := step(wave, rng(seed)) - wave).any()]
    assert 150 < len(added) < 210
    snrs = [10 * np.log10(power(wave) / power(noise)) for noise in added]
    assert gap(np.quantile(snrs, [0, 0.5, 1]), np.array([0, 5, 10])) < 1
    pitches = Counter(10 * np.abs(np.fft.rfft(noise)).argmax() for noise in added)
    assert sorted(pitches) == [500, 1000, 2000] and min(pitches.values()) > 40


@pytest.mark.parametrize("kind", [T.Noise, T.Reverb])
def test_bad_and_silent_files_are_passed_over(kernels, tmp_path, kind):
    wave = voice(3000)
    silent = {f"silent{number}": np.zeros(3000) for number in range(30)}
    folder = write_floats(tmp_path / "many", good=response(3000), nan=np.full(3000, np.nan), gone=hiss(3000), **silent)
    (folder / "junk.wav").write_bytes(b"RIFF and nothing else")
    options = {"snr": 5} if kind is T.Noise else {}
    step = kind(folder, **options)
    with pytest.warns(avfeed.AvfeedWarning, match=r"skips 1 of its 34 files, such as .*junk\.wav"):
        step._prepare()
    (folder / "gone.wav").unlink()
    expected = kind([folder / "good.wav"], **options)(wave, rng())
    with pytest.warns(avfeed.AvfeedWarning) as caught:
        assert all(np.array_equal(step(wave, rng(seed)), expected) for seed in range(12))
    assert sorted("gone.wav" in str(warning.message) for warning in caught) == [False, True]


def test_a_source_with_nothing_to_use_is_an_error_about_that_source(tmp_path):
    with pytest.raises(avfeed.ManifestError, match=r"Noise: each file that was tried is silent.*hush\.wav"):
        T.Noise(write_floats(tmp_path, hush=np.zeros(100)))(hiss(100), rng())
    with pytest.raises(avfeed.ManifestError, match=r"the source of Reverb: .*nowhere"):
        T.Reverb(tmp_path / "nowhere")(hiss(100), rng())


def test_a_source_is_anything_that_scan_takes_and_survives_pickling(tmp_path):
    folder, wave = write_floats(tmp_path / "noise", a=hiss(9000), b=hiss(7000, 1)), voice(3000)
    rows = [{"path": str(folder / name)} for name in ("a.wav", "b.wav")]
    pack = avfeed.pack(folder, tmp_path / "pack", avfeed.Sample(audio=avfeed.outputs.Audio(RATE))).path
    expected = [T.Noise(folder)(wave, rng(seed)) for seed in range(4)]
    for source in str(folder / "*.wav"), rows, avfeed.scan(folder), pack:
        step = T.Noise(source)
        for each in step, pickle.loads(pickle.dumps(step)):
            assert np.array_equal([each(wave, rng(seed)) for seed in range(4)], expected)


def test_silence_stays_silent(kernels, tmp_path):
    folder = write_floats(tmp_path, a=response(500))
    for step in T.Noise(folder), T.Reverb(folder), T.Speed([0.9]), T.Gain():
        assert not step(np.zeros(900), rng()).any()
        assert step(np.zeros(0), rng()).shape == (0,)


@pytest.mark.parametrize(("centre", "warped"), [(81, 1), (100, 180), (219, 140), (150, 151)])
def test_the_warp_is_torchs_bicubic(kernels, centre, warped):
    torch = pytest.importorskip("torch")
    features = hiss(300 * 23).reshape(300, 23)

    def resized(part, count):
        return torch.nn.functional.interpolate(torch.tensor(part[None, None]).double(), (count, 23), mode="bicubic")[
            0, 0
        ]

    expected = np.concatenate([resized(features[:centre], warped), resized(features[centre:], 300 - warped)])
    spec_augment([features], np.array([[centre, warped]]), [np.zeros((0, 4), np.int32)])
    assert gap(features, expected) < 1e-6


def mask_statistics(results, features):
    """The share of rows that changed; then the means of their masked bins and frames, and of how far a warp moved."""
    changed = [result for result in results if not np.array_equal(result, features)]
    rows = []
    for result in changed:
        values, counts = np.unique(result, return_counts=True)
        is_masked = result == values[counts.argmax()]
        moved = np.abs(result - features)[~is_masked]
        rows.append([is_masked.all(axis=0).sum(), is_masked.all(axis=1).sum(), moved.max()])
    return np.array([len(changed) / len(results), *np.mean(rows, axis=0)])


@pytest.mark.parametrize("frames", [120, 900])
def test_spec_augment_is_lhotses_in_distribution(frames):
    dataset, torch = pytest.importorskip("lhotse.dataset"), pytest.importorskip("torch")
    features = (np.arange(frames)[:, None] + np.linspace(0.01, 0.4, 40)).astype(np.float32)
    reference = T.Seeded(lambda array: dataset.SpecAugment()(torch.from_numpy(array)[None])[0])
    ours, theirs = ([step(features, rng(seed)) for seed in range(500)] for step in (T.SpecAugment(), reference))
    np.testing.assert_allclose(mask_statistics(ours, features), mask_statistics(theirs, features), rtol=0.1)


def test_masks_hold_the_mean_and_keep_their_bounds(kernels):
    features = hiss(2000 * 80).reshape(2000, 80) + np.float32(3)
    for seed in range(20):
        result = T.SpecAugment(time_warp_factor=None, p=1)(features, rng(seed))
        is_masked = result != features
        assert np.ptp(result[is_masked]) == 0 and result[is_masked][0] == pytest.approx(features.mean(), abs=1e-5)
        bins, frames = is_masked.all(axis=0), is_masked.all(axis=1)
        assert bins.sum() < 2 * 27 and frames.sum() < 300 and np.array_equal(is_masked, bins | frames[:, None])


@pytest.mark.parametrize("shape", [(0, 80), (1, 1), (5, 13), (162, 13), (2, 170, 13)])
def test_spec_augment_takes_small_rows_and_treats_channels_alike(kernels, shape):
    features = np.broadcast_to(rng().random(shape[-2:]), shape)
    for seed in range(10):
        result = T.SpecAugment()(features, rng(seed))
        assert result.shape == shape and np.isfinite(result).all()
        assert len(shape) == 2 or np.array_equal(result[0], result[1])


@pytest.mark.parametrize("rate", [16000, 22050, 48000])
def test_loudness_is_that_of_bs_1770(kernels, rate):
    meter = pytest.importorskip("pyloudnorm").Meter(rate, filter_class="DeMan")
    quiet_then_loud = np.concatenate([hiss(rate) / 30, np.zeros(rate, np.float32), voice(2 * rate, rate=rate)])
    waves = [quiet_then_loud[None], np.stack([voice(rate, rate=rate), hiss(rate)])]
    assert gap(loudness_levels(waves, rate), np.array([meter.integrated_loudness(wave.T) for wave in waves])) < 0.01


def test_the_standards_tone_has_its_loudness_however_short(kernels):
    tone = np.sin(np.arange(48000) * 2 * np.pi * 997 / 48000).astype(np.float32)[None]
    assert gap(loudness_levels([tone, tone[:, :9600].copy()], 48000), np.full(2, -3.01)) < 0.01


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.Speed([]), "at least one factor"),
        (lambda: T.Speed([0]), "a factor must be from 0.1 to 10"),
        (lambda: T.Gain((6, -6)), r"\(low, high\)"),
        (lambda: T.Noise("x", snr=(1, 2, 3)), r"\(low, high\)"),
        (lambda: T.Reverb("x", p=1.5), "p must be from 0 to 1"),
        (lambda: T.Reverb(0.5), "source must be a folder"),
        (lambda: T.SpecAugment(features_mask_size=0), "at least 1"),
        (lambda: T.SpecAugment()(np.zeros(9), rng()), r"takes float \[frames, bins\]"),
    ],
)
def test_bad_options_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_step_that_draws_needs_a_generator():
    with pytest.raises(TypeError, match="with a NumPy Generator, got 0"):
        T.Gain()(np.zeros(8, np.float32), 0)
    with pytest.raises(TypeError, match=r"call it as step\(array, rng\)"):
        T.Gain()(np.ones(3))
