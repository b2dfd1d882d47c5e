"""The speech workloads' checks work out random draws from a batch, so they must be shown to refuse wrong ones."""

import dataclasses

import numpy as np
import pytest

from benchmarks.harness import Corpora, Run
from benchmarks.harness.speech_corpora import FLAC, HYBRID, SILK, clips
from benchmarks.plain.speech_steps import Job, fbank
from benchmarks.workloads.speech import CLOSE, OTHER_RESAMPLER, Ours, by_hand
from benchmarks.workloads.speech_checks import check

pytestmark = pytest.mark.slow
pytest.importorskip("scipy")
pytest.importorskip("torch")
JOB = Job(FLAC, features="fbank", augment=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech")
    return Run(clips(Corpora(folder, None, quick=True), FLAC), folder, 0)


def full(batches):
    return next(batch for batch in batches if len(batch["index"]) >= 16)


def test_avfeed_and_a_peer_pass(run):
    check(JOB, CLOSE, run, full(Ours(JOB, run)))
    check(JOB, OTHER_RESAMPLER, run, full(by_hand("soundfile", JOB, run)))


@pytest.mark.parametrize(
    ("name", "wrong", "message"),
    [
        ("speech.SPEEDS", (0.95,), "length"),
        ("speech.Reverb.__call__", lambda self, wave, rng: wave, "has reverb"),
        ("speech.Reverb.__call__", lambda self, wave, rng: wave + np.roll(wave, 99) / 9, "augmented samples"),
        ("speech.Noise.__call__", lambda self, wave, rng: wave, "has noise"),
        ("speech_effects.SNR", (22, 25), "SNR"),
        ("speech_features.Fbank.__call__", lambda self, wave: fbank(wave * 1.05), "outside the masks"),
        ("speech.spec_augment", lambda features, rng: features, "has masks"),
        ("speech_effects.WARP", 0, "has a warp"),
        ("speech_features.PADDING", {"fbank": 0}, "padding"),
    ],
)
def test_a_wrong_or_missing_step_fails(run, monkeypatch, name, wrong, message):
    monkeypatch.setattr(f"benchmarks.peers.{name}", wrong)
    with pytest.raises(AssertionError, match=message):
        check(JOB, OTHER_RESAMPLER, run, full(by_hand("soundfile", JOB, run)))


def test_opus_in_another_mode_is_no_corpus(tmp_path):
    with pytest.raises(OSError, match="0% of the packets in silk mode"):
        clips(Corpora(tmp_path, None, quick=True), dataclasses.replace(SILK, opus_configs=HYBRID.opus_configs))
