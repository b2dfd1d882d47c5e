"""What an item costs in a mix of few and of many sources.

    python -m benchmarks.scale.mix_cost [--media FOLDER] [--work FOLDER] [--sources 2 60 6000] [--rounds 5]

Every loader has the same 12,000 items, dealt to its sources, with `workers=0` and batches of 16. The loaders take
turns, an epoch each. "Numbers" loads nothing, so it shows the plan alone. "First epoch" includes what each source
prepares when it is first read. The ratio is to the same items as one source, with no mix.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import avfeed
from avfeed.recipes import Waveform
from benchmarks.harness.corpora import WORK, corpora_for

ITEMS = 12_000


def epoch(loader, key):
    """The CPU seconds of an item, and the sum of `key` over the epoch."""
    start = time.process_time()
    total = sum(int(batch[key].sum()) for batch in loader)
    return (time.process_time() - start) / ITEMS, total


def compare(title, part, recipe, key, counts, rounds):
    loaders, built = {}, {}
    for count in 0, *counts:
        parts = {str(number): part(np.arange(number, ITEMS, count)) for number in range(count)}
        source = avfeed.mix(parts) if count else part(np.arange(ITEMS))
        start = time.process_time()
        loaders[count] = avfeed.Loader(source, recipe, batch_size=16, workers=0)
        built[count] = time.process_time() - start
    first, *later = ({count: epoch(loader, key) for count, loader in loaders.items()} for _ in range(1 + rounds))
    for count in loaders:
        # A mix's shares hold over each 256 turns, and not exactly over an epoch.
        assert all(abs(run[count][1] / run[0][1] - 1) < 0.02 for run in (first, *later))
        cost = statistics.median(run[count][0] for run in later)
        ratio = statistics.median(run[count][0] / run[0][0] for run in later)
        cells = f"{cost * 1e6:.1f} | {ratio:.2f} | {first[count][0] * 1e6:.1f} | {built[count]:.2f}"
        print(f"| {title} | {f'{count:,}' if count else 'no mix'} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--media", type=Path)
    parser.add_argument("--work", type=Path, default=WORK)
    parser.add_argument("--sources", type=int, nargs="+", default=[2, 60, 6000], help="each must divide 12,000")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print("| Items | Sources | CPU µs per item | Ratio | First epoch, µs per item | Building, s |")
    print("|---|---|---|---|---|---|")
    compare("Numbers", np.ndarray.tolist, None, "data", arguments.sources, arguments.rounds)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AVFEED_CACHE"] = folder
        clips = avfeed.scan(corpora_for(arguments.work, arguments.media).speech(".flac", 2, 15))
        table = clips.table.drop_columns("row_id")

        def part(rows):
            return avfeed.scan(table.take(rows % len(clips)))

        compare("Speech, FLAC", part, Waveform(), "lengths", arguments.sources, arguments.rounds)


if __name__ == "__main__":
    main()
