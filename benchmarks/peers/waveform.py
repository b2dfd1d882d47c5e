"""wav2vec and data2vec batches on a peer's decoder, with the rest in vectorised NumPy, straight into the batch."""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Run, on_threads
from benchmarks.peers.audio_readers import Read, unit
from benchmarks.plain.speech_batches import Job, SortedBatches, count_frames, read_tsv


def draw_masks(rows: int, frames: int, job: Job, rng: np.random.Generator) -> np.ndarray:
    """All of a batch's masks at once."""
    starts = np.zeros((rows, frames + job.length - 1), bool)
    centres = rng.integers(frames, size=(rows, int(frames * ((job.prob + job.adjust) / job.length))))
    starts[np.arange(rows)[:, None], centres + (job.length - 1) // 2] = True
    laid = starts[:, :frames].copy()
    for shift in range(1, job.length):
        laid |= starts[:, shift : shift + frames]
    # Rank the frames of the blocks first, in random order, and keep as many as are wanted.
    ranks = rng.random((rows, frames)) - laid
    wanted = int(frames * job.prob)
    return ranks < np.partition(ranks, wanted, axis=1)[:, wanted, None]


class Batches:
    def __init__(self, run: Run, job: Job, read: Read) -> None:
        self.run, self.job, self.read = run, job, read
        self.paths, self.sizes = read_tsv(run.data)
        self.batches = SortedBatches(self.sizes, job)
        self.rng = np.random.default_rng(0)

    def __iter__(self) -> Iterator[dict]:
        return on_threads(self.make, self.batches, self.run)

    def make(self, indices: list[int]) -> dict:
        job, sizes = self.job, [self.sizes[index] for index in indices]
        width = min(job.max_samples, *sizes)
        audio = np.empty((len(indices), width), np.float32)
        starts = self.rng.integers(np.array(sizes) - width + 1).tolist()
        for row, index, size, start in zip(audio, indices, sizes, starts, strict=True):
            if not job.normalize:
                samples = self.read(self.paths[index], size, start, start + width)
                np.multiply(samples, unit(samples), out=row)
                continue
            samples = self.read(self.paths[index], size, 0, size)
            wave, scale = samples.astype(np.float32, copy=False), unit(samples)
            mean = np.einsum("i->", wave) / size
            variance = (np.dot(wave, wave) / size - mean * mean) * scale * scale
            np.subtract(wave[start : start + width], mean, out=row)
            row *= scale / np.sqrt(variance + 1e-5)
        batch = {"index": indices, "audio": audio}
        if job.clones:
            batch["time_mask"] = draw_masks(len(indices) * job.clones, count_frames(width), job, self.rng)
        return batch
