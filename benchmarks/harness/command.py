"""`python -m benchmarks`: finds the workloads, runs those asked for, and writes the tables and the chart."""

import argparse
import importlib
import json
import pkgutil
import sys
import tempfile
import time
import traceback
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from avfeed import AvfeedError
from avfeed._base.cores import usable_cores
from benchmarks.harness import chart, gil, machine, tables
from benchmarks.harness.corpora import WORK, Corpora, corpora_for
from benchmarks.harness.measure import Match, Settings
from benchmarks.harness.process import environment
from benchmarks.harness.results import publish, save
from benchmarks.harness.workload import Workload


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Measure avfeed beside plain loaders and peers, on Linux. Exits 1 if a contender fails its check.",
    )
    add = parser.add_argument
    add("--media", type=Path, metavar="FOLDER", help="real media, in faces/, scenes/ and speech/ (default: synthetic)")
    add("--only", nargs="+", action="extend", metavar="NAME", help="run only these workloads; * is a wildcard")
    add("--list", action="store_true", help="name the workloads")
    add("--quick", action="store_true", help="tiny corpora and short rounds: a check, not a measurement")
    add("--rounds", type=int, metavar="N", help="timed rounds (default: 5, or 2 with --quick)")
    add("--work", type=Path, metavar="FOLDER", default=WORK,
        help="keeps corpora, packs and results between runs (default: %(default)s)")  # fmt: skip
    add("--publish", type=Path, metavar="PAGE", help="put all kept results in this page, and the chart beside it")
    add("--no-run", action="store_true", help="only report the results that are kept")
    return parser


def _discover(package: str) -> tuple[dict[str, tuple[str, Workload]], bool]:
    """Each workload with its module, by name, and whether all modules loaded."""
    found, whole = {}, True
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        try:
            workloads = getattr(importlib.import_module(module.name), "WORKLOADS", ())
        except ImportError:
            traceback.print_exc()
            whole = False
        else:
            found.update({workload.name: (module.name, workload) for workload in workloads})
    return found, whole


def _measure(workloads: Sequence[tuple[str, Workload]], corpora: Corpora, rounds: int, kept: Path) -> bool:
    """Run the workloads and keep their results. Return whether each had its corpus."""
    whole = True
    cores = usable_cores()
    media = "Corpora cut and copied from real media" if corpora.media else "Synthetic media"
    size = ", cut down for a quick check" if corpora.quick else ""
    setting = f"{machine.describe(cores)} {media}{size}; warm page cache; medians of {rounds} interleaved rounds."
    with tempfile.TemporaryDirectory(dir=kept) as name:
        scratch = Path(name)
        sampler = gil.build_sampler(scratch)
        settings = Settings(corpora, scratch, environment(scratch), sampler, cores, rounds, 0.3 if corpora.quick else 1)
        shared = {"setting": setting, "gil controls": sampler and gil.controls(sampler)}
        for module, workload in workloads:
            print(f"{workload.name} ...", file=sys.stderr)
            start = time.perf_counter()
            file = kept / f"{workload.name}.json"
            try:
                match = Match(module, workload, settings)
            except (OSError, AvfeedError) as error:
                print(f"{workload.name} has no corpus: {error}", file=sys.stderr)
                file.unlink(missing_ok=True)
                whole = False
                continue
            save(file, {**match.run(), **shared})
            print(f"{workload.name} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
    return whole


def main(arguments: Sequence[str] | None = None, package: str = "benchmarks.workloads") -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    workloads, whole = _discover(package)
    if options.list:
        print("\n".join(f"{name:24}{workload.title}" for name, (_, workload) in workloads.items()))
        return 0 if whole else 1
    for pattern in options.only or ():
        if not any(fnmatch(name, pattern) for name in workloads):
            parser.error(f"no workload is called {pattern!r}; there are: {', '.join(workloads)}")
    if options.media and not options.media.is_dir():
        parser.error(f"--media: {options.media} is not a folder")
    if options.rounds is not None and options.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {options.rounds}")
    chosen = [name for name in workloads if any(fnmatch(name, pattern) for pattern in options.only or "*")]

    corpora = corpora_for(options.work, options.media, options.quick)
    kept = corpora.root / "results"
    kept.mkdir(parents=True, exist_ok=True)
    if not options.no_run:
        rounds = options.rounds or (2 if options.quick else 5)
        whole &= _measure([workloads[name] for name in chosen], corpora, rounds, kept)

    results = {name: json.loads(path.read_text()) for name in workloads if (path := kept / f"{name}.json").exists()}
    shown = [results[name] for name in chosen if name in results]
    if not shown:
        parser.error(f"{kept} holds no results yet")
    print(tables.markdown(shown))
    everything = list(results.values())
    for page in filter(None, [kept / "speed.md", options.publish]):
        publish(page, tables.markdown(everything))
        page.with_suffix(".svg").write_text(chart.svg(everything))
        print(f"Wrote {page} and {page.with_suffix('.svg').name}", file=sys.stderr)
    absences = [each.get("absent", "") for result in shown for each in result["contenders"].values()]
    return 0 if whole and not any(reason.startswith("failed") for reason in absences) else 1
