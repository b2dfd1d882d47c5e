"""Batches on a GPU: `device="cuda"` against moving finished host batches there yourself.

    python -m benchmarks.scale.gpu_feed [--media FOLDER] [--work FOLDER] [--rounds 5] [--workers 8]

Both sides are the same loader. "By hand" takes `output="torch"` and calls `.to("cuda")` on each tensor. The trainers:

- idle: takes batches as fast as they come.
- GPU step: matrix products that last as long as a batch takes by hand when idle, and then reads a number back.
"""

import argparse
import os
import statistics
import tempfile
import time
import warnings
from itertools import islice
from pathlib import Path

import torch

import avfeed
from avfeed import transforms as T
from avfeed.outputs import Video
from avfeed.recipes import Clips, LipSync, Waveform
from benchmarks.harness.corpora import WORK, corpora_for

SECONDS = 1.0
ACTION = avfeed.Sample(avfeed.Window(frames=16), video=Video(T.RandomResizedCrop(224), T.Normalize(0.45, 0.225)))


def by_hand(batches):
    for batch in batches:
        yield {name: value.to("cuda") for name, value in batch.items()}


def gpu_step(weights, count):
    product = weights
    for _ in range(count):
        product = torch.mm(weights, weights)
    return product[0, 0].item()


def rate(batches, weights, count):
    """Batches a second, with `count` matrix products for each."""
    for _ in range(8):  # use up what was loaded ahead
        next(batches)
    torch.cuda.synchronize()
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        next(batches)
        if count:
            gpu_step(weights, count)
        steps += 1
    torch.cuda.synchronize()
    return steps / (time.perf_counter() - start)


def compare(title, source, recipe, options, rounds):
    weights = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
    gpu_step(weights, 20)
    start = time.perf_counter()
    gpu_step(weights, 200)
    product_seconds = (time.perf_counter() - start) / 200
    with (
        avfeed.Loader(source, recipe, output="torch", **options) as host,
        avfeed.Loader(source, recipe, device="cuda", **options) as device,
    ):
        streams = by_hand(host.forever()), device.forever()
        for expected, batch in islice(zip(*streams, strict=True), len(host)):  # this also fills the caches
            torch.testing.assert_close(batch, expected, atol=1e-5, rtol=0)
        busy = max(round(1 / rate(streams[0], weights, 0) / product_seconds), 1)
        for trainer, count in ("idle", 0), ("GPU step", busy):
            runs = [[rate(batches, weights, count) for batches in streams] for _ in range(rounds)]
            plain, moved = (statistics.median(rates) for rates in zip(*runs, strict=True))
            ratios = sorted(second / first for first, second in runs)
            spread = f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            print(f"| {title} | {trainer} | {plain:.0f} | {moved:.0f} | {spread} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--media", type=Path)
    parser.add_argument("--work", type=Path, default=WORK)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--workers", type=int, default=8)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA device")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", avfeed.AvfeedWarning)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {arguments.workers} workers")
    print('| Workload | Trainer | By hand, batches/s | `device="cuda"`, batches/s | Ratio (range) |')
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AVFEED_CACHE"] = f"{folder}/cache"
        corpora = corpora_for(arguments.work, arguments.media)
        faces, speech = corpora.faces(256), corpora.speech(".flac", 2, 15) / "train.tsv"
        avfeed.pack(faces, f"{folder}/faces.pack", LipSync())
        for title, source, recipe, batching in [
            ("Lip-sync 256", faces, LipSync(), {"batch_size": 4}),
            ("Lip-sync 256, packed", f"{folder}/faces.pack", LipSync(), {"batch_size": 4}),
            ("Clips 224", faces, Clips(seconds=1.0, size=224), {"batch_size": 8}),
            ("`Sample`, 16 frames of 224", faces, ACTION, {"batch_size": 8}),
            ("Speech, FLAC", speech, Waveform(normalize=True), {"max_tokens": 8_000_000}),
        ]:
            compare(title, source, recipe, batching | {"workers": arguments.workers}, arguments.rounds)


if __name__ == "__main__":
    main()
