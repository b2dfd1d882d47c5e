"""From a fairseq tsv of millions of lines to its first batch, beside a plain Python reader and sort.

    python -m benchmarks.scale.manifest_open [--lines 1000000 10000000] [--repeats 3]

Each run is a new process, timed after its imports. The plain reader stops once it has sorted the lengths, as fairseq
does before batching; avfeed goes on to plan the epoch and load a batch. Every name is a different path to a real file.
"""

import argparse
import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import soundfile

CLIPS, FOLDERS = 250, 400
RATE, MAX_TOKENS = 16000, 1_400_000


def write_corpus(folder: Path) -> list[int]:
    """Write clips, and links back to their folder through which each has any number of names."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    lengths = rng.integers(2 * RATE, 15 * RATE, CLIPS).tolist()
    for number, length in enumerate(lengths):
        soundfile.write(folder / f"utterance-{number:04d}.wav", rng.integers(-999, 999, length, np.int16), RATE)
    for number in range(FOLDERS):
        (folder / f"speaker{number:03d}").symlink_to(".")
        (folder / f"book{number:03d}").symlink_to(".")
    return lengths


def write_manifest(path: Path, root: Path, lengths: list[int], lines: int) -> None:
    clips = [f"utterance-{number:04d}.wav\t{length}\n" for number, length in enumerate(lengths)]
    with path.open("w") as file:
        file.write(f"{root}\n")
        for start in range(0, lines, CLIPS):
            speaker, book = divmod(start // CLIPS, FOLDERS)
            folder = f"speaker{speaker % FOLDERS:03d}/book{book:03d}/"
            file.write("".join(folder + clip for clip in clips[: lines - start]))


def plain(manifest: str) -> dict[str, float]:
    start, cpu = time.perf_counter(), time.process_time()
    names, lengths = [], []
    with open(manifest) as file:
        file.readline()
        for line in file:
            name, length = line.strip().split("\t")
            names.append(name)
            lengths.append(int(length))
    sizes = np.array(lengths, np.int64)
    np.lexsort([np.random.permutation(len(sizes)), sizes])
    result = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu, "private": private_megabytes()}
    return {**result, "rows": len(names), "samples": int(sizes.sum())}


def ours(manifest: str) -> dict[str, float]:
    from avfeed import Loader, scan
    from avfeed.recipes import Waveform

    for module in ("avfeed._media.audio.files", "avfeed._media.video.files"):  # `scan` imports these on first use
        importlib.import_module(module)
    start, cpu = time.perf_counter(), time.process_time()
    catalog = scan(manifest, kind="audio")
    result = {"scan": time.perf_counter() - start, "private": private_megabytes()}
    with Loader(catalog, Waveform(), max_tokens=MAX_TOKENS) as loader:
        batch = next(iter(loader))
        result.update(seconds=time.perf_counter() - start, cpu=time.process_time() - cpu)
    for row, audio, length in zip(batch["index"], batch["audio"], batch["lengths"], strict=True):
        np.testing.assert_array_equal(audio[:length], soundfile.read(catalog[row].path, dtype="float32")[0])
    return {**result, "rows": len(catalog), "samples": int(catalog.numbers("num_samples").sum())}


def private_megabytes() -> float:
    """All of this process's resident memory that no file backs, the interpreter and its imports included."""
    memory = psutil.Process().memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 1e6


def run(contender: str, manifest: Path, cache: Path) -> dict[str, float]:
    command = [sys.executable, __file__, "--run", contender, str(manifest)]
    output = subprocess.check_output(command, env={**os.environ, "AVFEED_CACHE": str(cache)})
    return json.loads(output)


def measure(manifest: Path, cache: Path, repeats: int) -> dict[str, dict[str, float]]:
    """The fastest of a few interleaved runs of each contender."""
    runs: dict[str, list[dict[str, float]]] = {
        "plain reader and sort": [],
        "avfeed, empty cache": [],
        "avfeed, again": [],
    }
    for _ in range(repeats):
        shutil.rmtree(cache, ignore_errors=True)
        for results, contender in zip(runs.values(), ("plain", "ours", "ours"), strict=True):
            results.append(run(contender, manifest, cache))
    if len({(result["rows"], result["samples"]) for results in runs.values() for result in results}) != 1:
        raise SystemExit(f"the contenders read different rows: {runs}")
    return {name: min(results, key=lambda result: result["seconds"]) for name, results in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lines", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        print(json.dumps({"plain": plain, "ours": ours}[arguments.run[0]](arguments.run[1])))
        return
    print("| Lines | Reader | Seconds | Share of plain | CPU seconds | In `scan` | Private MB once read |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lengths = write_corpus(folder / "audio")
        for lines in arguments.lines:
            write_manifest(folder / "train.tsv", folder / "audio", lengths, lines)
            results = measure(folder / "train.tsv", folder / "cache", arguments.repeats)
            for reader, result in results.items():
                share = result["seconds"] / results["plain reader and sort"]["seconds"]
                scanning = f"{result['scan']:.2f}" if "scan" in result else ""
                times = f"{result['seconds']:.2f} | {share:.2f} | {result['cpu']:.2f} | {scanning}"
                print(f"| {lines:,} | {reader} | {times} | {result['private']:.0f} |", flush=True)


if __name__ == "__main__":
    main()
