"""The GIL in both directions: the loader's rate beside a busy trainer, and the trainer's step beside the loader.

    python -m benchmarks.scale.busy_trainer [--media FOLDER] [--work FOLDER] [--rounds 3]

The trainer has one core and the loader's one worker, a thread or a worker process, has another. The trainers:

- idle: takes batches as fast as they come. The other rates are shares of this one's, with threads.
- Python step: a fixed amount of pure Python per batch, sized to 80% of the time that a batch takes to load.
- torch step: the same with tiny torch operations, which release the GIL, as a step that launches GPU kernels does.
- busy thread: idle, but another thread of the trainer's process runs pure Python without pause.
"""

import argparse
import os
import statistics
import tempfile
import threading
import time
import warnings
from pathlib import Path

import psutil
import torch

import avfeed
from avfeed.recipes import LipSync, Waveform
from benchmarks.harness.corpora import WORK, corpora_for

SECONDS = 2.0


def python_step(count):
    for _ in range(count):
        sum(range(100))


def torch_step(count, x=torch.ones(8)):  # noqa: B008
    for _ in range(count):
        x.add(1)


def seconds_for(step, count):
    start = time.perf_counter()
    step(count)
    return time.perf_counter() - start


def pin(trainer_core, loader_core):
    me = psutil.Process()
    for process in [me, *me.children()]:
        for thread in process.threads():
            os.sched_setaffinity(thread.id, {loader_core})
    os.sched_setaffinity(0, {trainer_core})


def train(batches, step=python_step, count=0):
    """Batches a second, and the mean time of a step."""
    for _ in range(3):  # use up what was loaded ahead
        next(batches)
    start, steps = time.perf_counter(), []
    while time.perf_counter() - start < SECONDS:
        next(batches)
        steps.append(seconds_for(step, count))
    return len(steps) / (time.perf_counter() - start), statistics.mean(steps)


def beside_busy_thread(batches):
    done = threading.Event()

    def spin():
        while not done.is_set():
            python_step(100)

    (thread := threading.Thread(target=spin)).start()
    try:
        return train(batches)
    finally:
        done.set()
        thread.join()


def compare(title, source, recipe, batching, rounds, cores):
    loaders = {
        "threads": avfeed.Loader(source, recipe, workers=1, **batching),
        "processes=1": avfeed.Loader(source, recipe, workers=1, processes=1, **batching),
    }
    for batch, other in zip(*loaders.values(), strict=True):  # this also fills the caches
        assert all((batch[name] == other[name]).all() for name in batch)
    streams = {name: loader.forever() for name, loader in loaders.items()}
    pin(*cores)
    rows = {}
    for _ in range(rounds):
        idle = train(streams["threads"])[0]
        for name, batches in streams.items():
            results = {"idle": (train(batches)[0], None), "busy thread": (beside_busy_thread(batches)[0], None)}
            for trainer, step in ("Python step", python_step), ("torch step", torch_step):
                count = max(int(0.8 / idle / (seconds_for(step, 20_000) / 20_000)), 1)
                rate, seconds = train(batches, step, count)
                time.sleep(0.3)  # the loader fills its queue and falls quiet
                results[trainer] = (
                    rate,
                    seconds / statistics.mean(seconds_for(step, count) for _ in range(int(idle) + 1)),
                )
            for trainer, (rate, slowdown) in results.items():
                rows.setdefault((trainer, name), []).append((rate / idle, slowdown))
    for (trainer, name), runs in sorted(rows.items(), key=lambda row: row[0][0].lower()):
        rates, slowdowns = zip(*runs, strict=True)
        slowdown = "" if slowdowns[0] is None else f"{statistics.median(slowdowns):.2f}x"
        print(f"| {title} | {trainer} | {name} | {statistics.median(rates):.0%} | {slowdown} |", flush=True)
    for loader in loaders.values():
        loader.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--media", type=Path)
    parser.add_argument("--work", type=Path, default=WORK)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        parser.error("this needs two cores")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", avfeed.AvfeedWarning)
    print("| Workload | Trainer | Loader | Share of the idle rate | Step time over a step alone |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AVFEED_CACHE"] = f"{folder}/cache"
        corpora = corpora_for(arguments.work, arguments.media)
        compare("Lip-sync 256", corpora.faces(256), LipSync(), {"batch_size": 4}, arguments.rounds, cores)
        speech = corpora.speech(".flac", 2, 15) / "train.tsv"
        compare("Speech, FLAC", speech, Waveform(normalize=True), {"max_tokens": 8_000_000}, arguments.rounds, cores)


if __name__ == "__main__":
    main()
