"""A corpus in which a clip's length tells which item it is, and the record of what runs trained on."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import soundfile

from tests.integrations.ranks import launch

CORRUPT = 17, 52, 90
GOOD = [item for item in range(104) if item not in CORRUPT]
MAX_TOKENS = 4200


def items(lengths):
    return ((lengths - 400) // 16).tolist()


def write(folder):
    """101 good clips, and three whose damage shows only on loading. Returns the manifest."""
    rng, lines = np.random.default_rng(0), [str(folder)]
    for item in range(104):
        path, length = folder / f"{item:03d}.wav", 400 + 16 * item
        soundfile.write(path, rng.uniform(-0.5, 0.5, length) * np.linspace(1, 0, length), 16000)
        if item in CORRUPT:
            path.write_bytes(b"\0" * path.stat().st_size)
        lines.append(f"{path.name}\t{length}")
    (folder / "train.tsv").write_text("\n".join(lines) + "\n")
    return folder / "train.tsv"


@dataclass
class Run:
    """One training run of an example, over as many launches as it takes."""

    example: str
    source: Path
    folder: Path
    steps: list = field(default_factory=list)  # for each optimizer step in the weights, each rank's trained batches
    weights: list | None = None
    launches: int = 0

    def prepare(self, *options, epochs=2, accumulate=2):
        """Give the next launch's record folder and command line."""
        self.launches += 1
        (record := self.folder / f"record-{self.launches}").mkdir(parents=True)
        line = [self.source, self.folder / "output", "--max-tokens", MAX_TOKENS, "--epochs", epochs]
        return record, [*map(str, [*line, "--accumulate", accumulate, "--save-every", 2, *options])]

    def collect(self, record):
        """Add a launch's steps. They replace those that an earlier launch took after its last checkpoint."""
        ranks = [[*map(json.loads, path.read_text().splitlines())] for path in sorted(record.glob("*.jsonl"))]
        for step in zip(*ranks, strict=True):
            number, self.weights = step[0]["step"], step[0]["weights"]
            assert all((rank["step"], rank["weights"]) == (number, self.weights) for rank in step), "ranks diverged"
            assert number <= len(self.steps)
            self.steps[number:] = [[rank["batches"] for rank in step]]
        return ranks[0][0]["step"] if ranks else None

    def go(self, world_size, kill_after=None, **options):
        """Launch, and kill every rank once the weights hold `kill_after` steps. Returns the step that it began at."""
        record, line = self.prepare(**options)
        killed = kill_after is not None
        _, self.printed = launch(world_size, "watched:run", self.example, line, record, kill_after, killed=killed)
        return self.collect(record)

    def epochs(self):
        """The trained items in order, cut into epochs' worths and sorted within each."""
        order = [item for step in self.steps for rank in step for batch in rank for item in batch]
        return [sorted(order[start : start + len(GOOD)]) for start in range(0, len(order), len(GOOD))]
