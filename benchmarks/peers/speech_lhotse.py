"""Speech batches as lhotse's users make them, with its manifests in memory and each option at its quickest."""

import random
from collections.abc import Iterable
from functools import partial

import lhotse.augmentation.torchaudio
import torch
from lhotse import AudioSource, CutSet, Fbank, Recording, RecordingSet, SupervisionSegment, set_current_audio_backend
from lhotse.dataset import (
    BucketingSampler,
    CutMix,
    K2SpeechRecognitionDataset,
    OnTheFlyFeatures,
    PerturbSpeed,
    ReverbWithImpulseResponse,
    SpecAugment,
)

from benchmarks.harness import Run, torch_loader
from benchmarks.harness.speech_corpora import beside, listed
from benchmarks.peers.speech_features import Mel, collate
from benchmarks.plain.speech_steps import CHANCE, SNR, Job


class Clips(torch.utils.data.Dataset):
    """Samples or their mel. lhotse has no Vocos mel, and its `AudioSamples` pads more slowly than this."""

    def __init__(self, job: Job) -> None:
        self.job, self.extract = job, Mel() if job.features else None

    def __getitem__(self, cuts: CutSet) -> dict:
        rows = []
        for cut in cuts:
            row = cut.load_audio()
            if not self.job.stereo:
                row = row[0] if len(row) == 1 else row.mean(axis=0)
            rows.append(self.extract(row) if self.extract else row)
        return {**collate(rows, self.job), "index": [int(cut.id) for cut in cuts]}


class Utterances(K2SpeechRecognitionDataset):
    """lhotse's batch, under the names that the check reads."""

    def __getitem__(self, cuts: CutSet) -> dict:
        batch = super().__getitem__(cuts)
        labels = batch["supervisions"]
        return {
            "values": batch["inputs"],
            "values_lengths": labels["num_frames"],
            "index": [int(text) for text in labels["text"]],
            "waves": partial(_load_again, labels["cut"]),
        }


def batches(run: Run, job: Job) -> Iterable[dict]:
    # libsndfile reads no AAC, and is slow at Opus of more than 16 kHz.
    set_current_audio_backend("TorchcodecBackend" if job.encoding.name in ("aac", "hybrid") else "LibsndfileBackend")
    # lhotse takes its own resampler, which needs only torch, when it finds torchaudio, and else SciPy's slower one.
    lhotse.augmentation.torchaudio.is_torchaudio_available = lambda: True
    dataset = _utterances(run, job) if job.features == "fbank" else Clips(job)
    sampler = BucketingSampler(_cuts(run, job), max_duration=job.max_seconds, num_buckets=4, shuffle=True)
    return torch_loader(dataset, run, sampler=sampler, batch_size=None, collate_fn=lambda batch: batch)


def _load_again(cuts: list) -> list:
    return [cut.load_audio()[0] for cut in cuts]


def _cuts(run: Run, job: Job) -> CutSet:
    cuts, rate, channels = [], job.encoding.rate, list(range(job.encoding.channels))
    for index, (path, seconds) in enumerate(zip(*listed(run.data), strict=True)):
        name = str(index)
        recording = Recording(name, [AudioSource("file", channels, path)], rate, round(seconds * rate), seconds)
        cut = (recording if rate == job.rate else recording.resample(job.rate)).to_cut()
        cut.supervisions = [SupervisionSegment(name, name, 0, cut.duration, cut.channel, text=name)]
        cuts.append(cut)
    return CutSet.from_cuts(cuts)


def _utterances(run: Run, job: Job) -> Utterances:
    features = OnTheFlyFeatures(Fbank(), use_batch_extract=False)  # a clip stays in the cache, and a batch does not
    if not job.augment:
        return Utterances(return_cuts=True, input_strategy=features)
    rooms, noises = (
        RecordingSet.from_recordings(map(Recording.from_file, beside(run.data, name))) for name in ("rooms", "noises")
    )
    rng = random.Random(0)
    effects = [
        PerturbSpeed([0.9, 1.1], p=2 / 3, randgen=rng),
        ReverbWithImpulseResponse(rooms, p=CHANCE, randgen=rng),
        CutMix(CutSet.from_manifests(noises), SNR, CHANCE, pad_to_longest=False, random_mix_offset=True),
    ]
    return Utterances(True, effects, [SpecAugment()], features)
