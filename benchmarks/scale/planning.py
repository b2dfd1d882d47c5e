"""Time and memory that one of 1,024 ranks spends up to its first batch, and the cost of resuming, for each order.

    python -m benchmarks.scale.planning [--items 1000000 10000000 100000000] [--orders ragged weights]

Each run is a new process with a whole `Loader`, fingerprint included. Sizes, weights and buckets are memory-mapped, as
a catalog's columns are, and the items are their own numbers, so that nothing but planning is measured. Clips last 1 to
30 s, a budget is 200 s, a tenth of the weights are 0, and there are 60 buckets of unequal size.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from numpy.random import default_rng

from avfeed import Loader, mix

RANKS, RATE, SECONDS, BUCKETS, SOURCES = 1024, 16_000, 200, 60, 100
FIXED, BUDGET = {"batch_size": 16}, {"max_tokens": SECONDS * RATE, "sizes": "sizes"}
WEIGHTED, BUCKETED = {"weights": "weights"}, {"buckets": "buckets"}
ORDERS = {
    "fixed size": FIXED,
    "max_tokens": BUDGET,
    "max_seconds": {"max_seconds": SECONDS, "sizes": "seconds"},
    "weights": FIXED | WEIGHTED,
    "weights, budget": BUDGET | WEIGHTED,
    "buckets": FIXED | BUCKETED,
    "buckets, budget": BUDGET | BUCKETED,
    "shape_group": BUDGET | {"shape_group": 8},
    "ragged": BUDGET | {"ragged": True},
    "ragged, weights, buckets": BUDGET | WEIGHTED | BUCKETED | {"ragged": True},
    "mix of 100, budget": BUDGET,
}
COLUMNS = {
    "sizes": lambda count: default_rng(0).integers(RATE, 30 * RATE, count),
    "seconds": lambda count: COLUMNS["sizes"](count) / RATE,
    "weights": lambda count: (default_rng(1).random(count) - 0.1).clip(0),
    "buckets": lambda count: (default_rng(2).random(count) ** 2 * BUCKETS).astype(np.int64),
}


class Numbers:
    """A dataset whose items are their own numbers, with an attribute for each column."""

    def __init__(self, columns, start, stop):
        self._rows = range(start, stop)
        vars(self).update({name: column[start:stop] for name, column in columns.items()})

    def __len__(self):
        return len(self._rows)

    def __getitem__(self, row):
        return self._rows[row]


def status_bytes(name):
    return int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0]) * 1024


def check(rows, columns, options):
    sizes = columns["sizes"][rows]
    if "batch_size" not in options:
        assert (sizes.sum() if options.get("ragged") else len(rows) * sizes.max()) <= SECONDS * RATE
    assert "weights" not in options or columns["weights"][rows].all()
    assert "buckets" not in options or len(set(columns["buckets"][rows])) == 1


def measure(folder, order):
    columns = {name: np.load(Path(folder, f"{name}.npy"), mmap_mode="r") for name in COLUMNS}
    for column in columns.values():
        column.sum()  # with the files resident from the start, all growth is private memory
    count, options = len(columns["sizes"]), ORDERS[order]
    source = Numbers(columns, 0, count)
    if order.startswith("mix"):
        bounds = (np.linspace(0, 1, SOURCES + 1) ** 2 * count).astype(int).tolist()
        source = mix({str(n): Numbers(columns, bounds[n], bounds[n + 1]) for n in range(SOURCES)}, temperature=2)
    before, start = status_bytes("VmRSS"), time.process_time()
    loader = Loader(source, rank=RANKS - 1, world_size=RANKS, workers=0, **options)
    first = next(iter(loader))
    result = {"seconds": time.process_time() - start, "bytes": status_bytes("VmHWM") - before}
    check(first["data"], columns, options)

    state, times = loader.state_dict(), {1: [], 99: []}
    for percent in [*times] * 15:
        step = len(loader) * percent // 100
        extra = json.dumps(json.loads(state["extra"]) | {"step": step})
        loader.set_epoch(1)
        start = time.process_time()
        loader.load_state_dict(state | {"cursor": state["cursor"] * step, "extra": extra})
        batch = next(iter(loader))
        times[percent].append(time.process_time() - start)
        loader.set_epoch(2)
        assert np.array_equal(batch["data"], loader.batch_at(0, step)["data"])
        check(batch["data"], columns, options)
    return result | {"resume": [float(np.median(seconds)) for seconds in times.values()]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--items", type=int, nargs="+", default=[10**6, 10**7, 10**8])
    parser.add_argument("--orders", nargs="+", choices=ORDERS, default=list(ORDERS))
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        print(json.dumps(measure(*arguments.run)))
        return
    runs = {order: [] for order in arguments.orders}
    with tempfile.TemporaryDirectory() as folder:
        for items in arguments.items:
            for name, make in COLUMNS.items():
                np.save(Path(folder, name), make(items))
            for order, own in runs.items():
                run = json.loads(subprocess.check_output([sys.executable, "-m", __spec__.name, "--run", folder, order]))
                resume = "/".join(f"{seconds * 1e3:.1f}" for seconds in run["resume"])
                own.append([f"{run['seconds'] / items * 1e6:.3f}", f"{run['bytes'] / items:.1f}", resume])
    print(f"Each cell is for {', '.join(f'{items:,}' for items in arguments.items)} items.\n")
    print("| Order | CPU µs per item | Peak private bytes per item | Resume at 1% / 99%, ms |")
    print("|---|---|---|---|")
    for order, own in runs.items():
        print(f"| {order} | {' | '.join(', '.join(cells) for cells in zip(*own, strict=True))} |")


if __name__ == "__main__":
    main()
