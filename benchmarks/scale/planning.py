"""Time and memory that one of 1,024 ranks spends up to its first batch, and the cost of resuming.

    python -m benchmarks.scale.planning [--items 1000000 10000000 100000000]

Each run is a new process with a whole `Loader`, fingerprint included. The sizes are memory-mapped, as a catalog's are,
and the items are their own numbers, so that nothing but planning is measured.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from avfeed import Loader

RANKS, MAX_TOKENS = 1024, 3_200_000
BATCHINGS = {"token budget": {"max_tokens": MAX_TOKENS}, "fixed size": {"batch_size": 16}}


def status_bytes(name):
    return int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0]) * 1024


def measure(path, batching):
    sizes = np.load(path, mmap_mode="r")
    sizes.sum()  # with the file resident from the start, all growth is private memory
    before, start = status_bytes("VmRSS"), time.process_time()
    loader = Loader(range(len(sizes)), sizes=sizes, rank=RANKS - 1, world_size=RANKS, workers=0, **BATCHINGS[batching])
    first = next(iter(loader))
    result = {"seconds": time.process_time() - start, "bytes": status_bytes("VmHWM") - before}
    assert batching != "token budget" or len(first["index"]) * sizes[first["index"]].max() <= MAX_TOKENS

    state = loader.state_dict()
    for percent in 1, 99:
        step = len(loader) * percent // 100
        there = state | {
            "cursor": state["cursor"] * step,
            "extra": json.dumps(json.loads(state["extra"]) | {"step": step}),
        }
        times = []
        for _ in range(9):
            loader.set_epoch(1)
            start = time.process_time()
            loader.load_state_dict(there)
            batch = next(iter(loader))
            times.append(time.process_time() - start)
        loader.set_epoch(2)
        assert np.array_equal(batch["index"], loader.batch_at(0, step)["index"])
        result[f"resume {percent}"] = float(np.median(times))
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--items", type=int, nargs="+", default=[10**6, 10**7, 10**8])
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        print(json.dumps(measure(*arguments.run)))
        return
    print("| Items | Batching | CPU µs per item | Peak private bytes per item | Resume at 1%, ms | At 99%, ms |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sizes.npy")
        for items in arguments.items:
            np.save(path, np.random.default_rng(0).integers(2 * 16000, 30 * 16000, items))
            for batching in BATCHINGS:
                run = json.loads(
                    subprocess.check_output([sys.executable, "-m", __spec__.name, "--run", path, batching])
                )
                costs = f"{run['seconds'] / items * 1e6:.3f} | {run['bytes'] / items:.1f}"
                resumes = f"{run['resume 1'] * 1e3:.2f} | {run['resume 99'] * 1e3:.2f}"
                print(f"| {items:,} | {batching} | {costs} | {resumes} |", flush=True)


if __name__ == "__main__":
    main()
