import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeed import transforms as T
from avfeed._ops import native
from avfeed._ops.log_mel import log_mel
from avfeed.outputs import Audio, Video
from tests.support.needs import NO_C, needs_c
from tests.support.speech import RATE, gap, hiss, rng, voice

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

KALDI_OPTIONS = [
    {},
    {"snip_edges": True, "high_freq": 0},
    {"window_type": "hamming", "preemph_coeff": 0.0, "remove_dc_offset": False, "low_freq": 0},
    {"window_type": "blackman", "frame_length": 0.032, "frame_shift": 0.0125},
    {"window_type": "rectangular", "round_to_power_of_two": False},
    {"window_type": "hanning", "high_freq": 3800},
]


def lhotse_features(kind, wave, rate=RATE, **options):
    lhotse = pytest.importorskip("lhotse")
    config = getattr(lhotse, f"{kind}Config")(sampling_rate=rate, **options)
    return getattr(lhotse, kind)(config).extract(wave, rate)


@pytest.mark.parametrize("options", KALDI_OPTIONS, ids=str)
def test_fbank_is_lhotses(kernels, options):
    wave = voice(30_123) + np.float32(0.01)
    assert gap(T.Fbank(**options)(wave), lhotse_features("Fbank", wave, **options)) < 2e-3


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_fbank_follows_the_rate(kernels, rate):
    wave = voice(rate + 77, rate=rate)
    assert gap(T.Fbank(40, sample_rate=rate)(wave), lhotse_features("Fbank", wave, rate, num_filters=40)) < 2e-3


def test_mfcc_is_lhotses(kernels):
    wave = voice(30_123)
    assert gap(T.Mfcc()(wave), lhotse_features("Mfcc", wave)) < 5e-3
    options = {"num_filters": 40, "num_ceps": 30, "cepstral_lifter": 10}
    assert gap(T.Mfcc(30, num_bins=40, cepstral_lifter=10)(wave), lhotse_features("Mfcc", wave, **options)) < 5e-3


def test_scale_gives_the_features_of_unscaled_samples():
    wave = voice(8000)
    assert gap(T.Fbank(scale=32768)(wave), T.Fbank()(wave * 32768)) < 1e-4


def test_dither_lifts_silence_to_its_own_level_and_is_repeatable():
    dithered = T.Fbank(dither=1.0, scale=32768)
    features = dithered(np.zeros(RATE), rng(1))
    assert features.mean() == pytest.approx(T.Fbank()(rng(2).standard_normal(RATE)).mean(), abs=0.1)
    assert np.array_equal(features, dithered(np.zeros(RATE), rng(1)))
    assert not np.array_equal(features, dithered(np.zeros(RATE), rng(2)))


LIBROSA_OPTIONS = [
    {},
    {"n_fft": 400, "hop_length": 160, "n_mels": 64, "pad_mode": "reflect", "fmin": 50, "fmax": 7000},
    {"n_fft": 1024, "win_length": 601, "hop_length": 275, "window": "hamming", "power": 1.0, "htk": True, "norm": None},
    {"n_fft": 1102, "hop_length": 441, "center": False, "power": 1.5, "n_mels": 41},
    {"n_fft": 441, "hop_length": 1000, "pad_mode": "edge", "n_mels": 30, "window": "blackman"},
    {"n_fft": 2 * 521, "pad_mode": "symmetric", "n_mels": 30, "window": "bartlett"},
    {"n_fft": 256, "win_length": 200, "center": False, "n_mels": 20, "window": np.kaiser(200, 5)},
]


@pytest.fixture(scope="module")
def librosa():
    """librosa, without the half minute in which it compiles ufuncs that its spectrograms do not call."""
    module, numba = pytest.importorskip("librosa"), pytest.importorskip("numba")
    with pytest.MonkeyPatch.context() as patch:
        for compiler in "vectorize", "guvectorize":
            patch.setattr(numba, compiler, lambda *_, **__: lambda function: function)
        yield module  # It imports its parts when they are first used.


@pytest.mark.slow
@pytest.mark.parametrize("options", LIBROSA_OPTIONS, ids=lambda options: str(options.get("n_fft")))
def test_mel_is_librosas(kernels, librosa, options):
    wave = voice(20_011)
    expected = librosa.feature.melspectrogram(y=wave.astype(np.float64), sr=RATE, **options).T
    assert gap(T.Mel(**options)(wave), np.log(np.maximum(expected, 1e-10))) < 2e-3
    assert gap(T.Mel(**options, log="log10", amin=1e-3)(wave), np.log10(np.maximum(expected, 1e-3))) < 2e-3
    np.testing.assert_allclose(T.Mel(**options, log=None)(wave), expected, rtol=2e-3)


@pytest.mark.slow
def test_decibels_are_librosas(kernels, librosa):
    wave = voice(20_011)
    power, magnitude = (librosa.feature.melspectrogram(y=wave, sr=RATE, power=power).T for power in (2, 1))
    assert gap(T.Mel(log="db", top_db=40)(wave), librosa.power_to_db(power, top_db=40)) < 2e-3
    assert gap(T.Mel(log="db", power=1, top_db=40)(wave), librosa.amplitude_to_db(magnitude, top_db=40)) < 2e-3


def magnitudes(wave, margin, epsilon):
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave.astype(np.float64), margin, "reflect"), 1024)[::256]
    return np.sqrt(np.abs(np.fft.rfft(frames * np.hanning(1025)[:-1])) ** 2 + epsilon)


@pytest.mark.slow
def test_the_vocoders_mels_follow_their_definitions(kernels, librosa):
    filters = librosa.filters.mel
    wave = voice(8192 + 255, rate=24000)
    for fmax in 8000, None:
        expected = magnitudes(wave, 384, 1e-9) @ filters(sr=22050, n_fft=1024, n_mels=80, fmax=fmax).T
        assert len(expected) == 32
        assert gap(T.Mel.hifigan(fmax=fmax, sample_rate=22050)(wave), np.log(np.maximum(expected, 1e-5))) < 2e-3
    expected = magnitudes(wave, 512, 0) @ filters(sr=24000, n_fft=1024, n_mels=100, htk=True, norm=None).T
    assert gap(T.Mel.vocos()(wave), np.log(np.maximum(expected, 1e-5))) < 2e-3


@pytest.mark.parametrize("count", [1, 160, 161, 17_005, 479_990, 480_000])
def test_whispers_mel_is_audio_texts(kernels, count):
    wave = voice(count)
    expected = log_mel(wave, 128).T
    assert np.array_equal(T.Mel.whisper(128, pad=True)(wave), expected)
    assert np.array_equal(T.Mel.whisper(128)(wave), expected[: math.ceil(count / 160)])


def test_whispers_mel_is_cut_at_30_seconds_only_if_it_is_padded():
    wave = hiss(500_000)
    assert np.array_equal(T.Mel.whisper(pad=True)(wave), log_mel(wave).T)
    long = T.Mel.whisper()(wave)
    assert long.shape == (3125, 80) and gap(long[:2990], log_mel(wave).T[:2990]) < 1e-5


@needs_c
@given(st.integers(2, 700), st.integers(1, 400), st.integers(0, 1500), st.data())
def test_the_kernel_equals_its_twin_for_any_sizes(n_fft, hop, count, data):
    pad_mode = data.draw(st.sampled_from(["constant", "reflect", "symmetric", "edge"]))
    options = {"n_fft": n_fft, "hop_length": hop, "win_length": data.draw(st.integers(1, n_fft)), "pad_mode": pad_mode}
    mel = T.Mel(data.draw(st.integers(1, 50)), **options, center=data.draw(st.booleans()), amin=1e-6)
    seconds = {"frame_length": n_fft / RATE + 1e-9, "frame_shift": hop / RATE + 1e-9}
    fbank = T.Fbank(9, **seconds, round_to_power_of_two=data.draw(st.booleans()), snip_edges=data.draw(st.booleans()))
    for step in mel, fbank:
        fast = step(hiss(count))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(native, "lib", None)
            np.testing.assert_allclose(fast, step(hiss(count)), atol=2e-3, rtol=0)


@pytest.mark.parametrize("count", [700, 2600, 40_001, 480_000])
def test_avx512_gives_the_bits_of_avx2(count):
    if native.lib is None:
        pytest.skip(NO_C)
    if not native.lib.use_avx512(True):
        pytest.skip("this processor has no AVX-512; run these on an x86-64 processor that has it")
    wave = voice(count)
    steps = T.Fbank(), T.Mfcc(), T.Mel.vocos(), T.Mel(20, n_fft=441, top_db=30), T.Mel.whisper(), log_mel
    wide = [step(wave) for step in steps]
    native.lib.use_avx512(False)
    try:
        assert all(np.array_equal(step(wave), expected) for step, expected in zip(steps, wide, strict=True))
    finally:
        native.lib.use_avx512(True)


def test_channels_and_int16_are_taken(kernels):
    pcm = (np.stack([voice(4000), voice(4000, 1)]) * 32767).astype(np.int16)
    assert np.array_equal(T.Fbank()(pcm), [T.Fbank()(channel / 32768) for channel in pcm])


@pytest.mark.parametrize("step", [T.Fbank(), T.Mel.vocos(), T.Mel.whisper()], ids=["fbank", "vocos", "whisper"])
def test_a_nan_is_not_hidden(kernels, step):
    wave = voice(4000)
    wave[2000] = np.nan
    assert np.isnan(step(wave)).any()


def test_steps_pickle_and_compare():
    for step in T.Fbank(40), T.Mfcc(), T.Mel.whisper(pad=True), T.Mel(n_fft=4, window=[1, 2, 2, 1]), T.SpecAugment():
        copy = pickle.loads(pickle.dumps(step))
        assert copy == step and hash(copy) == hash(step)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.Fbank(0), "num_bins must be at least 1"),
        (lambda: T.Fbank(window_type="hann"), "window_type must be 'povey'"),
        (lambda: T.Mfcc(30), "at most num_bins, 23"),
        (lambda: T.Mel(win_length=4096), "win_length must be from 1 to 2048"),
        (lambda: T.Mel(window=[1, 2]), "2048 finite numbers"),
        (lambda: T.Mel(log=None, top_db=80), "needs a logarithm"),
        (lambda: Audio(RATE, T.Fbank(frame_length=25)), "are in seconds"),
        (lambda: Audio(8000, T.Fbank(high_freq=7600)), "within 0 to 4000 Hz"),
        (lambda: Audio(8000, T.Mel.hifigan()), "within 0 to 4000 Hz"),
        (lambda: Audio(RATE, T.Mel.vocos()), "is for 24000 Hz, but its Audio is at 16000 Hz"),
        (lambda: Audio(RATE, T.SpecAugment()), "must come after Fbank"),
        (lambda: Audio(RATE, T.Fbank(), T.Gain()), "Gain takes a waveform, so it must come before Fbank"),
        (lambda: Audio(RATE, T.Fbank(), T.Mfcc()), "Mfcc takes a waveform"),
        (lambda: Video(T.Fbank()), "a step for audio"),
        (lambda: T.Fbank()(np.zeros((2, 2, 400))), r"takes float or int16 \[N\]"),
    ],
)
def test_bad_options_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
