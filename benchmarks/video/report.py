"""Turns the figures of `race.py` into Markdown."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

from benchmarks.harness.results import runs_of
from benchmarks.harness.tables import megabytes, milliseconds, ratio, table
from benchmarks.video.jobs import Job
from benchmarks.video.race import LATER, OURS, PEERS

Figures = dict[str, Any]
_COLUMNS = {"cold": "Exact, cold", "keyframes": "With keyframes", "pack": "From a pack"}


def markdown(results: Sequence[tuple[Job, Figures]]) -> str:
    head = ["Workload", "Best peer, CPU ms", "Exact, cold (target)", "First epoch over a later one"]
    head += ["With keyframes (target)", "A peer, same frames", "From a pack (target)", "A peer, same files"]
    summary = table([*head, "Pack size"], [_summary_row(*each) for each in results])
    head = ["Workload", "Column", "Contender", "CPU ms per item", "Of which the scan", "Against the best peer"]
    details = table([*head, "Rounds", "Peak MB"], [row for each in results for row in _detail_rows(*each)])
    head = ["Workload", "Rounds", "Items per round", "Files per round", "Cache files left", "Packing, CPU s per file"]
    sizes = table(head, [_size_row(*each) for each in results])
    settings = dict.fromkeys(figures["setting"] for _, figures in results)
    key = "A target is in bold if a run missed it. Where two figures are given, the second is from the previous run."
    return "\n\n".join([key, summary.replace(r"\*", "*"), details, sizes, *settings])


def _best_peer(contenders: Figures) -> str | None:
    present = [name for name in PEERS if "rounds" in contenders[name]]
    return min(present, key=lambda name: sum(contenders[name]["rounds"]), default=None)


def _ratios(figures: Figures, column: str, name: str | None, rival: str | None = None) -> list[float]:
    """For each round, the cold column's best peer's time, or `rival`'s, over this contender's."""
    cold = figures["columns"]["cold"]
    theirs, ours = cold.get(rival or _best_peer(cold), {}), figures["columns"][column].get(name, {})
    return [them / us for them, us in zip(theirs.get("rounds", ()), ours.get("rounds", ()), strict=False)]


def _beside(values: list[float], target: float, met: bool) -> str:
    measured = ", ".join(map(ratio, values))
    return f"{measured} ({target:g})" if met else f"{measured} (**{target:g}**)"


def _summary_row(job: Job, figures: Figures) -> list[str]:
    def ours(column: str) -> str:
        if column not in figures["columns"]:
            return ""
        if not _ratios(figures, column, OURS):
            return "not measured"
        runs = [run for run in runs_of(figures) if column in run["columns"]]
        values = [median(ratios) for run in runs if (ratios := _ratios(run, column, OURS))]
        return _beside(values, job.targets[column], min(values) >= job.targets[column])

    def theirs(column: str) -> str:
        name = column in figures["columns"] and _best_peer(figures["columns"][column])
        ratios = name and _ratios(figures, column, name)
        return f"{ratio(median(ratios))}, {name}" if ratios else ""

    cold, size = figures["columns"]["cold"], figures["pack"] and figures["pack"]["size"]
    best, first = _best_peer(cold), _ratios(figures, "cold", LATER, rival=OURS)
    row = [job.title, f"{milliseconds(median(cold[best]['rounds']))}, {best}" if best else "", ours("cold")]
    if not first:
        row.append("not measured")
    elif job.form.sound == "mel":  # The first epoch fills the cache of mels.
        row.append(ratio(median(first)))
    else:
        row.append(_beside([median(first)], 1.1, median(first) <= 1.1))
    row += [ours("keyframes"), theirs("keyframes"), ours("pack"), theirs("pack")]
    if size:
        row.append(_beside([size], job.largest_pack, size <= job.largest_pack) if job.largest_pack else f"{size:.2g}x")
    return row


def _detail_rows(job: Job, figures: Figures) -> Iterator[list[str]]:
    for column, contenders in figures["columns"].items():
        for name, each in contenders.items():
            row = [job.name, _COLUMNS[column], name]
            if "absent" in each:
                yield [*row, each["absent"]]
                continue
            row += [milliseconds(median(each["rounds"])), milliseconds(median(each["scans"]) or None)]
            ratios = _ratios(figures, column, name)
            row += [ratio(median(ratios)), f"{ratio(min(ratios))} to {ratio(max(ratios))}"] if ratios else ["", ""]
            yield [*row, megabytes(each["memory"])]


def _size_row(job: Job, figures: Figures) -> list[str]:
    packing = f"{figures['pack']['seconds']:.2f}" if figures["pack"] else ""
    return [job.name, *(str(figures[key]) for key in ("rounds", "items", "files", "cache files")), packing]
