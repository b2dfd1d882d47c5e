"""The batches that the plain loaders and the peers of the waveform workloads all take: fairseq's."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Job:
    """A training set-up: clips are cropped to their batch's shortest, and to `max_samples`."""

    max_samples: int
    max_tokens: int
    normalize: bool = False
    clones: int = 0
    prob: float = 0.5
    adjust: float = 0.05
    length: int = 5


def count_frames(samples: int) -> int:
    """Frames of wav2vec's encoder."""
    return (samples - 400) // 320 + 1


def read_tsv(folder: Path) -> tuple[list[str], list[int]]:
    root, *lines = (folder / "train.tsv").read_text().splitlines()
    rows = [line.split("\t") for line in lines]
    return [f"{root}/{name}" for name, _ in rows], [int(size) for _, size in rows]


class SortedBatches:
    """Clips of like length, up to the budget; the batches come in a new order each epoch."""

    def __init__(self, sizes: list[int], job: Job) -> None:
        capped = np.minimum(sizes, job.max_samples)
        self.rng = np.random.default_rng(0)
        order = np.lexsort([self.rng.permutation(len(sizes)), capped])[::-1].tolist()
        self.batches, at = [], 0
        while at < len(order):
            self.batches.append(order[at : at + job.max_tokens // capped[order[at]]])
            at += len(self.batches[-1])

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[list[int]]:
        return (self.batches[number] for number in self.rng.permutation(len(self.batches)))
