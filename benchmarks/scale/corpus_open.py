"""Opening LibriSpeech's and Common Voice's layouts at growing sizes, beside a plain Python reader of each.

    python -m benchmarks.scale.corpus_open [--files 100000 1000000] [--repeats 1] [--work FOLDER]

Each reader gives every file's path, text, speaker and length, and the results are compared. Each run is a new process,
timed after its imports. The files are hard links to a few hundred clips, so the disk's cache holds them all.
"""

import argparse
import csv
import importlib
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import soundfile

CLIPS, CHAPTER = 250, 100  # distinct clips; utterances in a chapter
WORDS = ["THE", "QUICK", "BROWN", "FOX", "JUMPS", "OVER", "A", "LAZY", "DOG", "AND", "THEN", "SLEEPS"]
VOICE_HEADER = "client_id path sentence_id sentence sentence_domain up_votes down_votes age gender accents locale"

Row = tuple[str, str, str, float]  # path, text, speaker, seconds


def write_clips(folder: Path, suffix: str, rates: list[int]) -> list[tuple[Path, float]]:
    folder.mkdir()
    rng = np.random.default_rng(0)
    clips = []
    for number in range(CLIPS):
        path, rate, seconds = folder / f"{number}{suffix}", rates[number % len(rates)], int(rng.integers(2, 9))
        soundfile.write(path, rng.integers(-999, 999, seconds * rate, np.int16), rate)
        clips.append((path, float(seconds)))
    return clips


def sentence(number: int) -> str:
    return " ".join(WORDS[number % 5 :] * (1 + number % 2)) + f" {number}"


def write_librispeech(folder: Path, count: int) -> Path:
    clips = write_clips(folder / "clips", ".flac", [16000])
    for start in range(0, count, CHAPTER):
        speaker, chapter = divmod(start // CHAPTER, 4)
        home = folder / f"LibriSpeech/train/{speaker}/{chapter}"
        home.mkdir(parents=True)
        numbers = range(start, min(start + CHAPTER, count))
        ids = {number: f"{speaker}-{chapter}-{number - start:04d}" for number in numbers}
        for number, name in ids.items():
            os.link(clips[number % CLIPS][0], home / f"{name}.flac")
        lines = (f"{name} {sentence(number)}\n" for number, name in ids.items())
        (home / f"{speaker}-{chapter}.trans.txt").write_text("".join(lines))
    return folder / "LibriSpeech"


def write_common_voice(folder: Path, count: int) -> Path:
    clips = write_clips(folder / "clips", ".mp3", [32000, 48000, 48000])
    (folder / "en/clips").mkdir(parents=True)
    with (folder / "en/train.tsv").open("w") as split, (folder / "en/clip_durations.tsv").open("w") as durations:
        split.write(VOICE_HEADER.replace(" ", "\t") + "\n")
        durations.write("clip\tduration[ms]\n")
        for number in range(count):
            name, (clip, seconds) = f"common_voice_en_{number}.mp3", clips[number % CLIPS]
            os.link(clip, folder / "en/clips" / name)
            split.write(f'f{number // 50:0127x}\t{name}\te{number:063x}\t"{sentence(number)}\t\t2\t0\t\t\t\ten\n')
            durations.write(f"{name}\t{round(seconds * 1000)}\n")
    return folder / "en/train.tsv"


def plain_librispeech(source: Path) -> list[Row]:
    rows = []
    for transcript in sorted(source.rglob("*.trans.txt")):
        for line in transcript.read_text().splitlines():
            name, text = line.split(" ", 1)
            path = f"{transcript.parent}/{name}.flac"
            rows.append((path, text, name.partition("-")[0], soundfile.info(path).duration))
    return rows


def plain_common_voice(source: Path) -> list[dict[str, object]]:
    with (source.parent / "clip_durations.tsv").open() as file:
        seconds = {row["clip"]: int(row["duration[ms]"]) / 1000 for row in csv.DictReader(file, delimiter="\t")}
    with source.open() as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [
            {**row, "path": f"{source.parent}/clips/{row['path']}", "seconds": seconds[row["path"]]} for row in rows
        ]


def checksum(rows: Iterable[Row]) -> int:
    """A sum over the rows, so that their order does not matter."""
    return sum(zlib.crc32(f"{path} {text} {speaker} {seconds:.3f}".encode()) for path, text, speaker, seconds in rows)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def contend(contender: str, source: Path) -> dict[str, float]:
    for module in ("avfeed._scan.scan", "avfeed._media.audio.files", "avfeed._media.video.files"):
        importlib.import_module(module)
    from avfeed import scan

    readers = {"ours": scan, "plain": plain_librispeech if source.is_dir() else plain_common_voice}
    start, before = time.perf_counter(), peak_megabytes()
    opened = readers[contender](source)
    result = {"seconds": time.perf_counter() - start, "peak": peak_megabytes() - before}
    return {**result, "checksum": checksum(rows_of(opened))}


def rows_of(opened: object) -> Iterator[Row]:
    if isinstance(opened, list):
        keys = ("path", "sentence", "client_id", "seconds")
        yield from (row if isinstance(row, tuple) else tuple(row[key] for key in keys) for row in opened)
        return
    for batch in opened.table.select(["path", "text", "speaker", "duration"]).to_batches(1 << 15):
        yield from zip(*batch.to_pydict().values(), strict=True)


def measure(source: Path, cache: Path, repeats: int) -> dict[str, dict[str, float]]:
    """The fastest of a few interleaved runs of each contender."""
    runs: dict[str, list[dict[str, float]]] = {"plain reader": [], "avfeed, empty cache": [], "avfeed, again": []}
    for _ in range(repeats):
        shutil.rmtree(cache, ignore_errors=True)
        for results, contender in zip(runs.values(), ("plain", "ours", "ours"), strict=True):
            command = [sys.executable, __file__, "--run", contender, str(source)]
            results.append(json.loads(subprocess.check_output(command, env={**os.environ, "AVFEED_CACHE": str(cache)})))
    if len({result["checksum"] for results in runs.values() for result in results}) != 1:
        raise SystemExit(f"the contenders read different rows: {runs}")
    return {name: min(results, key=lambda result: result["seconds"]) for name, results in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--work", type=Path, help="where to write the corpora for the length of the run")
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        print(json.dumps(contend(arguments.run[0], Path(arguments.run[1]))))
        return
    print("| Layout | Files | Reader | Seconds | Share of plain | µs per file | Added MB at the peak |")
    print("|---|---|---|---|---|---|---|")
    for layout, write in ("LibriSpeech", write_librispeech), ("Common Voice", write_common_voice):
        for count in arguments.files:
            with tempfile.TemporaryDirectory(dir=arguments.work) as name:
                results = measure(write(Path(name), count), Path(name) / "cache", arguments.repeats)
            for reader, result in results.items():
                seconds, share = result["seconds"], result["seconds"] / results["plain reader"]["seconds"]
                figures = f"{seconds:.2f} | {share:.2f} | {seconds / count * 1e6:.1f} | {result['peak']:.0f}"
                print(f"| {layout} | {count:,} | {reader} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
