"""How well each order uses its budget, how alike the ranks' widths are in a step, and what ragged loading costs.

    python -m benchmarks.scale.batch_shapes [--media FOLDER] [--work FOLDER] [--rounds 9]

The first table is of plans for 100,000 clips of 1 to 30 s, on 8 ranks. The second loads the same FLAC files padded and
ragged, in turns, with `workers=0`, and compares their samples.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import avfeed
from avfeed.outputs import Audio
from avfeed.recipes import Waveform
from benchmarks.harness.corpora import WORK, corpora_for

CLIPS, RATE, RANKS = 100_000, 16_000, 8
ORDERS = {"padded": {}, "`shape_group=8`": {"shape_group": RANKS}, "`ragged=True`": {"ragged": True}}


def plans():
    sizes = np.random.default_rng(0).integers(RATE, 30 * RATE, CLIPS)
    print("| Budget, s | Batches | Budget used | Padding | Widest over narrowest rank, median step |")
    print("|---|---|---|---|---|")
    for seconds in 30, 200, 1000:
        for name, options in ORDERS.items():
            batches = list(avfeed.Plan(sizes, max_tokens=seconds * RATE, **options).batches())
            assert set(np.concatenate(batches).tolist()) == set(range(CLIPS))
            widths = np.array([sizes[batch].max() for batch in batches])
            sums = np.array([sizes[batch].sum() for batch in batches])
            taken = sums if options.get("ragged") else widths * list(map(len, batches))
            assert taken.max() <= seconds * RATE
            steps = widths[: len(widths) // RANKS * RANKS].reshape(-1, RANKS)
            spread = "" if options.get("ragged") else f"{np.median(steps.max(axis=1) / steps.min(axis=1)):.2f}x"
            used, padding = sizes.sum() / len(batches) / (seconds * RATE), 1 - sums.sum() / taken.sum()
            print(f"| {seconds:,} | {name} | {used:.1%} | {padding:.1%} | {spread} |")


def checksums(loader):
    """Each item's samples, as their number and their sum."""
    found = {}
    for batch in loader:
        lengths = batch.get("lengths", batch.get("audio_lengths"))
        for index, audio, length in zip(batch["index"].tolist(), batch["audio"], lengths.tolist(), strict=True):
            found[index] = length, float(audio[:length].sum(dtype=np.float64))
    return found


def epoch_seconds(loader):
    start = time.process_time()
    for _ in loader:
        pass
    return time.process_time() - start


def loading(source, rounds):
    print("\n| Recipe | Padded, CPU µs per item | Ragged | Ratio (range) |")
    print("|---|---|---|---|")
    for name, recipe in ("`Waveform`", Waveform()), ("`Sample`", avfeed.Sample(audio=Audio(RATE))):
        loaders = [avfeed.Loader(source, recipe, max_seconds=200, ragged=ragged, workers=0) for ragged in (False, True)]
        padded, ragged = map(checksums, loaders)
        assert padded == ragged
        runs = [list(map(epoch_seconds, loaders)) for _ in range(rounds)]
        costs = " | ".join(f"{statistics.median(side) / len(padded) * 1e6:.0f}" for side in zip(*runs, strict=True))
        ratios = sorted(second / first for first, second in runs)
        print(f"| {name} | {costs} | {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}) |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--media", type=Path)
    parser.add_argument("--work", type=Path, default=WORK)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    plans()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AVFEED_CACHE"] = folder
        loading(corpora_for(arguments.work, arguments.media).speech(".flac", 2, 15) / "train.tsv", arguments.rounds)


if __name__ == "__main__":
    main()
