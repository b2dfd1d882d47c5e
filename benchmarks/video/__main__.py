"""Video jobs from a cold start, with keyframes and from packs, beside torchcodec, SPDL and decord. Linux only.

Each contender is a process with torch loaded, and all are pinned to one core. They take turns batch by batch: avfeed
draws the frames, and the peers read the same ones, with each file's frame times and keyframes given to them for free. A
round is one epoch over files that no process has seen, with an empty cache, and avfeed's time includes its scan. Before
the rounds everyone reads one batch of other files, which leaves imports out. The later epoch and the pack give the same
frames as the first epoch. Ratios are the median over the rounds, against the best peer that decodes exactly from the
source. The first and last batch of each round are checked against a sequential decode. Exits 1 if avfeed fails a check.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from avfeed._base.cores import usable_cores
from benchmarks.harness import machine
from benchmarks.harness.corpora import WORK, corpora_for
from benchmarks.harness.process import environment
from benchmarks.harness.results import publish, save
from benchmarks.video import report
from benchmarks.video.jobs import JOBS
from benchmarks.video.packs import pack_of
from benchmarks.video.race import PEERS, Race


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.video", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, names = parser.add_argument, [job.name for job in JOBS]
    add("--media", type=Path, metavar="FOLDER", help="real media, in scenes/ and faces/ (default: synthetic)")
    add("--only", nargs="+", choices=names, default=names, help="run only these jobs")
    add("--skip", nargs="+", choices=["keyframes", "pack"], default=[], help="leave out these columns")
    add("--rounds", type=int, metavar="N", help="timed rounds (default: 3, or 1 with --quick)")
    add("--quick", action="store_true", help="one batch a round, and short files: a check, not a measurement")
    add("--work", type=Path, metavar="FOLDER", default=WORK, help="keeps corpora, packs and results between runs")
    add("--publish", type=Path, metavar="PAGE", help="also put the tables in this page")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--prepare", action="store_true", help="only build the corpora and packs")
    mode("--no-run", action="store_true", help="only report the results that are kept")
    return parser


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    rounds = (1 if options.quick else 3) if options.rounds is None else options.rounds
    if rounds < 1:
        parser.error(f"--rounds must be at least 1, got {rounds}")
    if options.media and not options.media.is_dir():
        parser.error(f"--media: {options.media} is not a folder")
    corpora = corpora_for(options.work, options.media, options.quick)
    kept = corpora.root / "video-results"
    kept.mkdir(parents=True, exist_ok=True)
    jobs = [job for job in JOBS if job.name in options.only]
    media = "Corpora copied and encoded from real media" if options.media else "Synthetic media"
    setting = f"{machine.describe(usable_cores())} {media}{', cut down' if options.quick else ''}; warm page cache."

    with tempfile.TemporaryDirectory(dir=kept) as name:
        scratch = Path(name)
        os.environ.update(AVFEED_CACHE=str(scratch / "packing"), SVT_LOG="1")
        variables = environment(scratch)
        for job in () if options.no_run else jobs:
            start = time.perf_counter()
            job = replace(job, targets={key: value for key, value in job.targets.items() if key not in options.skip})
            for number in (None, *range(rounds)):
                job.corpus(corpora, number)
            pack = pack_of(job, corpora) if "pack" in job.targets else None
            if not options.prepare:
                figures = Race(job, corpora, pack, scratch, variables).run(rounds)
                save(kept / f"{job.name}.json", {**figures, "rounds": rounds, "setting": setting})
            print(f"{job.name} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
    if options.prepare:
        return 0

    results = [(job, json.loads(path.read_text())) for job in jobs if (path := kept / f"{job.name}.json").exists()]
    if not results:
        parser.error(f"{kept} holds no results yet")
    text = report.markdown(results)
    print(text)
    if options.publish:
        publish(options.publish, f"{text}\n")
    columns = [column for _, figures in results for column in figures["columns"].values()]
    return int(any("absent" in each for column in columns for name, each in column.items() if name not in PEERS))


if __name__ == "__main__":
    sys.exit(main())
