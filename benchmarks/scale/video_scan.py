"""What scanning a folder of videos costs, and the cache files that it leaves, against another revision.

    python -m benchmarks.scale.video_scan [--media FOLDER] [--work FOLDER] [--revision e86bbb7] [--rounds 3]

The revision is exported from git and compiled. Each reading is a fresh process on one core with an empty cache. It
first scans two other files, which leaves imports out. The two sides take turns, and must list the same frame counts and
sizes.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.scale.engine import FIRST_RELEASE, ROOT, export


def measure(folder: str, warm_up: str, cache: str) -> None:
    """One side's reading, printed as JSON."""
    import avfeed

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["AVFEED_CACHE"] = f"{cache}/warm-up"
    avfeed.scan(warm_up)
    os.environ["AVFEED_CACHE"] = f"{cache}/timed"
    start = time.process_time()
    catalog = avfeed.scan(folder)
    seconds = (time.process_time() - start) / len(catalog)
    facts = [[item[name] for name in ("num_frames", "height", "width")] for item in catalog]
    files = [path for path in Path(cache, "timed").rglob("*") if path.is_file()]
    print(json.dumps({"seconds": seconds, "facts": facts, "files": len(files)}))


def reading(tree: Path, folder: Path, warm_up: Path) -> dict:
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(tree / "src"), str(ROOT)])}
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "benchmarks.scale.video_scan", "--measure", folder, warm_up, cache]
        return json.loads(subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    from benchmarks.harness.corpora import WORK, corpora_for
    from benchmarks.video import footage

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--media", type=Path)
    parser.add_argument("--work", type=Path, default=WORK)
    parser.add_argument("--revision", default=FIRST_RELEASE)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    corpora = corpora_for(arguments.work, arguments.media)
    kinds = [
        ("MP4, 720p, 10 s", partial(footage.scenes, kind="720p"), 100),
        ("MP4, 340x256, 10 s", partial(footage.scenes, kind="small"), 200),
        ("MP4, 720p, 10 minutes", footage.ten_minutes, 8),
        ("XviD AVI, 7 s", footage.xvid, 100),
        ("VP9 WebM, 4 s", footage.vp9, 100),
    ]
    print("| Files | Number | Baseline, CPU ms per file | Now | Cheaper by | Cache files: baseline, now |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        trees = export(arguments.revision, Path(name, "baseline")), ROOT
        for number, (title, make_sources, count) in enumerate(kinds):
            sources = make_sources(corpora)
            folder, warm_up = (corpora.copies(f"scan-{number}-{size}", sources, size) for size in (count, 2))
            pairs = [[reading(tree, folder, warm_up) for tree in trees] for _ in range(arguments.rounds)]
            old, new = pairs[0]
            if old["facts"] != new["facts"]:
                sys.exit(f"{title}: the two revisions list other frame counts or sizes")
            before, now = (statistics.median(pair[side]["seconds"] for pair in pairs) * 1e3 for side in (0, 1))
            cells = (
                title,
                count,
                f"{before:.3g}",
                f"{now:.3g}",
                f"{before / now:.1f}x",
                f"{old['files']}, {new['files']}",
            )
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main()
