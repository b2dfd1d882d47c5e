"""Speech batches by hand: a peer's decoder, augmentation and features, in batches of clips of like length."""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Run, on_threads
from benchmarks.harness.speech_corpora import listed
from benchmarks.peers.speech_effects import Noise, Reverb, spec_augment
from benchmarks.peers.speech_features import FEATURES, collate
from benchmarks.peers.speech_readers import READERS, to_float
from benchmarks.plain import speech_batches
from benchmarks.plain.speech_steps import CHANCE, SPEEDS, Job


class Batches:
    def __init__(self, run: Run, job: Job, reader: str) -> None:
        self.run, self.job, self.read = run, job, READERS[reader](job)
        self.paths, seconds = listed(run.data)
        budget = job.max_seconds * 1000
        milliseconds = [round(each * 1000) for each in seconds]
        self.batches = speech_batches.SortedBatches(milliseconds, speech_batches.Job(budget, budget))
        self.extract = job.features and FEATURES[job.features]()
        self.effects = [Reverb(run.data), Noise(run.data)] if job.augment else []
        self.rng = np.random.default_rng(0)

    def __iter__(self) -> Iterator[dict]:
        return on_threads(self.make, self.batches, self.run)

    def make(self, indices: list[int]) -> dict:
        job, rng, waves, rows = self.job, self.rng, [], []
        for index in indices:
            row = self.read(self.paths[index], SPEEDS[rng.integers(len(SPEEDS))] if job.augment else 1.0)
            if self.extract:
                wave = to_float(row)
                for effect in self.effects:
                    wave = effect(wave, rng) if rng.random() < CHANCE else wave
                row = self.extract(wave)
            if job.augment:
                waves.append(wave)
                row = spec_augment(row, rng)
            rows.append(row)
        return {**collate(rows, job), "index": indices, "waves": lambda: waves}
