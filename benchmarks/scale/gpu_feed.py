"""Batches on a GPU: `device="cuda"` against `pin_memory` plus `.cuda()` on finished host batches.

    python -m benchmarks.scale.gpu_feed [--media FOLDER] [--work FOLDER] [--rounds 3] [--workers 8]

All sides are the same loader, and their batches are checked against each other first. "By hand" takes `output="torch"`,
pins each batch on a thread of its own, as torch's DataLoader does, and calls `.cuda(non_blocking=True)`. The trainers:

- idle: takes batches as fast as they come.
- GPU step: matrix products that last as long as a batch takes by hand when idle, and then reads a number back.

`--device cpu` only shows that the script runs.
"""

import argparse
import os
import statistics
import tempfile
import time
import warnings
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

import numpy as np
import torch

import avfeed
from avfeed import transforms as T
from avfeed.outputs import Video
from avfeed.recipes import Clips, LipSync, Waveform
from benchmarks.harness.corpora import WORK, corpora_for

CHECKED = 6  # batches
ACTION = avfeed.Sample(avfeed.Window(frames=16), video=Video(T.RandomResizedCrop(224), T.Normalize(0.45, 0.225)))


def on_tensors(batch, change):
    return {name: change(value) for name, value in batch.items() if torch.is_tensor(value)}


def by_hand(batches, device):
    def pinned():
        return on_tensors(next(batches), lambda tensor: tensor.pin_memory() if device == "cuda" else tensor.clone())

    with ThreadPoolExecutor(1) as thread:
        ahead = deque(thread.submit(pinned) for _ in range(2))
        while True:
            batch = ahead.popleft().result()
            ahead.append(thread.submit(pinned))
            yield on_tensors(batch, lambda tensor: tensor.to(device, non_blocking=True))


def with_gain(batch, rng):
    return {**batch, "audio": batch["audio"] * np.float32(rng.uniform(0.5, 1))}


def gpu_step(weights, count):
    """Matrix products. Reading the result back waits for them, and for the copies that the batch needed."""
    product = weights
    for _ in range(count):
        product = torch.mm(weights, weights)
    return product[0, 0].item()


def rate(batches, weights, count, arguments):
    """Batches a second, with `count` matrix products for each."""
    for _ in range(arguments.workers + 4):  # use up what was loaded ahead
        next(batches)
    gpu_step(weights, 0)
    start, steps = time.perf_counter(), 0
    while not steps or time.perf_counter() - start < arguments.seconds:
        next(batches)
        if count:
            gpu_step(weights, count)
        steps += 1
    gpu_step(weights, 0)
    return steps / (time.perf_counter() - start)


def compare(title, source, recipe, options, arguments):
    device = arguments.device
    side = 4096 if device == "cuda" else 32
    weights = torch.randn(side, side, device=device, dtype=torch.bfloat16)
    gpu_step(weights, 20)
    start = time.perf_counter()
    gpu_step(weights, 200)
    product_seconds = (time.perf_counter() - start) / 200
    with ExitStack() as stack:

        def forever(**more):
            loader = avfeed.Loader(source, recipe, workers=arguments.workers, **options, **more)
            return stack.enter_context(loader).forever()

        host = stack.enter_context(closing(by_hand(forever(output="torch", processes=0), device)))
        streams = host, forever(device=device, processes=0), forever(device=device, processes=min(arguments.workers, 2))
        for expected, *batches in islice(zip(*streams, strict=True), CHECKED):
            for batch in batches:
                torch.testing.assert_close(on_tensors(batch, lambda tensor: tensor), expected, atol=1e-5, rtol=0)
        busy = max(round(1 / rate(host, weights, 0, arguments) / product_seconds), 1)
        for trainer, count in ("idle", 0), ("GPU step", busy):
            runs = [[rate(batches, weights, count, arguments) for batches in streams] for _ in range(arguments.rounds)]
            cells = [f"{statistics.median(run[0] for run in runs):.0f}"]
            for side in 1, 2:
                ratios = sorted(run[side] / run[0] for run in runs)
                cells.append(f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})")
            print(f"| {title} | {trainer} | {' | '.join(cells)} |", flush=True)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--media", type=Path)
    parser.add_argument("--work", type=Path, default=WORK)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="of each measurement")
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--only", default="", help="the workloads whose names hold this")
    arguments = parser.parse_args(argv)
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("this needs a CUDA device")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", avfeed.AvfeedWarning)
    name = torch.cuda.get_device_name() if arguments.device == "cuda" else "No GPU"
    print(f"{name}, torch {torch.__version__}, {arguments.workers} workers")
    print("| Workload | Trainer | By hand, batches/s | `device=`: ratio (range) | With `processes=2` |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AVFEED_CACHE"] = f"{folder}/cache"
        corpora = corpora_for(arguments.work, arguments.media, quick=True)

        def faces():
            return corpora.copies("faces-256-x16", corpora.face_sources(256), 16)

        def packed_faces():
            avfeed.pack(faces(), f"{folder}/faces.pack", LipSync())
            return f"{folder}/faces.pack"

        def speech():
            return corpora.speech(".flac", 2, 15) / "train.tsv"

        for title, source, recipe, options in [
            ("Lip-sync 256", faces, LipSync(), {"batch_size": 4}),
            ("Lip-sync 256, packed", packed_faces, LipSync(), {"batch_size": 4}),
            ("Clips 224", faces, Clips(seconds=1.0, size=224), {"batch_size": 8}),
            ("`Sample`, 16 frames of 224", faces, ACTION, {"batch_size": 8}),
            ("Speech, FLAC", speech, Waveform(normalize=True), {"batch_size": 32}),
            ("Speech, with a transform", speech, Waveform(), {"batch_size": 32, "transform": with_gain}),
        ]:
            if arguments.only in title:
                compare(title, source(), recipe, options, arguments)


if __name__ == "__main__":
    main()
