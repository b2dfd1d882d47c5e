"""Turns the figures of `measure.py` into Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import Any

from benchmarks.harness.results import runs_of

Figures = dict[str, Any]

_MEASURES = {
    "cpu": ("one core", "cost", "CPU time"),
    "start": ("one core", "start", "time to the first batch"),
    "wall": ("all cores", "cost", "wall time"),
    "memory": ("all cores", "memory", "peak memory"),
    "one-core memory": ("one core", "memory", "peak memory on one thread"),
}
_RIVALS = {"plain": "the plain loader", "peer": "the best peer", "limit": "the limit"}


def figure(contender: Figures, label: str, key: str) -> float | None:
    """One figure, unless the contender is missing or failed its check."""
    return None if "absent" in contender else contender.get(label, {}).get(key)


def best(result: Figures, who: str, label: str = "one core", key: str = "cost") -> tuple[float, str] | None:
    """The figure and name of the contender called `who`, or else of the best in that role."""
    contenders = result["contenders"]
    names = [who] if who in contenders else [name for name, each in contenders.items() if each["role"] == who]
    return min(((value, name) for name in names if (value := figure(contenders[name], label, key))), default=None)


def ratio(value: float) -> str:
    return f"{value:.{0 if value >= 20 else 1 if value >= 2 else 2}f}x"


def markdown(results: Sequence[Figures]) -> str:
    """The targets of all workloads, each workload's tables, and what they were measured on."""
    targets = [_target_row(result, target) for result in results for target in result["targets"]]
    head = ["Workload", "Contender", "Against", "In", "Target", "Measured", "Result"]
    parts = ["## Targets", _repeatability(results), table(head, targets)]
    for result in results:
        parts += [f"## {_text(result['title'])}", result["note"], *_workload_tables(result)]
    parts.append("## Measured on")
    for setting in (settings := dict.fromkeys(result["setting"] for result in results)):
        titles = "; ".join(result["title"] for result in results if result["setting"] == setting)
        parts.append(setting if len(settings) == 1 else f"{_text(titles)}: {setting}")
    if controls := [result["gil controls"] for result in results if result["gil controls"]]:
        parts.append(
            f"The GIL sampler reads at most {max(each['free'] for each in controls):.1%} for a control that releases "
            f"the GIL, and at least {min(each['held'] for each in controls):.1%} for pure Python."
        )
    else:
        parts.append("The share of time that the GIL is held was not measured, because there was no C compiler.")
    return "\n\n".join(filter(None, parts)) + "\n"


def _measured(result: Figures, target: Figures) -> tuple[float, str] | None:
    """The ratio that a target is about, and the name of the contender on its other side."""
    name, against = target["contender"], target["against"]
    if target["measure"] == "size":
        size, source = (figure(result["contenders"].get(name, {}), "prepared", key) for key in ("size", "source"))
        return (size / source, against) if size and source else None
    if against == "one thread":
        ours, theirs = best(result, name, "all cores"), best(result, name, "one thread")
    else:
        label, key, _ = _MEASURES[target["measure"]]
        ours, theirs = best(result, name, label, key), best(result, against, label, key)
    return (theirs[0] / ours[0], theirs[1]) if ours and theirs else None


def _ratio_of_each_run(result: Figures, target: Figures) -> list[float]:
    return [found[0] for run in runs_of(result) if (found := _measured(run, target))]


def _target_row(result: Figures, target: Figures) -> list[str]:
    against, goal, is_size = target["against"], target["ratio"], target["measure"] == "size"
    latest = _measured(result, target)
    if is_size:
        description = ["its source", "size", f"at most {ratio(goal)}"]
    elif against == "one thread":
        description = ["itself on one thread", "wall time", ratio(goal)]
    else:
        rival = _RIVALS.get(against, against) + (f", {latest[1]}" if latest and against in ("peer", "limit") else "")
        description = [rival, _MEASURES[target["measure"]][2], ratio(goal)]
    row = [result["title"], target["contender"], *description]
    if not latest:
        return [*row, "", "not measured"]
    values = _ratio_of_each_run(result, target)
    met = [value <= goal if is_size else value >= goal for value in values]
    verdict = "met" if all(met) else "met in one run" if any(met) else "missed"
    absent = [name for name, each in result["contenders"].items() if each["role"] == against and "absent" in each]
    return [*row, ", ".join(map(ratio, values)), verdict + (f", without {' and '.join(absent)}" if absent else "")]


def _repeatability(results: Sequence[Figures]) -> str:
    """How far the CPU ratios of the targets differ between the two runs."""
    differences = []
    for result in results:
        for target in result["targets"]:
            values = _ratio_of_each_run(result, target)
            if target["measure"] == "cpu" and len(values) == 2:
                differences.append(max(values) / min(values) - 1)
    if not differences:
        return ""
    return (
        "Where two figures are given, the second is from the previous run. Between the two runs, "
        f"the {len(differences)} ratios of CPU time differ by {median(differences):.0%} at the median, "
        f"and by {max(differences):.0%} at most. The tables below the targets are from the latest run."
    )


def _workload_tables(result: Figures) -> Iterator[str]:
    contenders = result["contenders"]
    rivals = {role: found[0] for role in ("plain", "peer") if (found := best(result, role))}
    head = ["CPU ms per item", "Rounds", *(f"vs {role}" if role == "plain" else "vs best peer" for role in rivals)]
    head += ["First batch, ms", "Peak MB", "GIL held"]

    def row(name: str, figures: Figures) -> list[str]:
        cost, rounds = figures.get("cost"), figures.get("rounds")
        return [
            name,
            milliseconds(cost),
            f"{milliseconds(min(rounds))} to {milliseconds(max(rounds))}" if rounds else "",
            *(ratio(rival / cost) if cost else "" for rival in rivals.values()),
            milliseconds(figures["start"]),
            megabytes(figures.get("memory")),
            f"{figures['gil']:.0%}" if "gil" in figures else "",
        ]

    same_files, packed = [], []
    for name, each in contenders.items():
        rows = packed if each["role"] == "pack" else same_files
        if "absent" in each:
            rows.append([name, each["absent"]])
            continue
        rows.append(row(f"Limit: {name}" if each["role"] == "limit" else name, each["one core"]))
        if "empty cache" in each:
            rows.append(row(f"{name}, first epoch with an empty cache", each["empty cache"]))
        if each["role"] == "pack" and (pack := each.get("prepared")):
            rows[-1] += [
                f"{megabytes(pack['size'])} ({ratio(pack['size'] / pack['source'])})",
                f"{pack['seconds']:.1f}",
            ]
    yield table(["One thread, files unchanged", *head], same_files)
    yield table(["One thread, from a pack", *head, "Pack MB (of the source)", "Packing, s"], packed)
    yield _all_cores_table(result)


def _all_cores_table(result: Figures) -> str:
    plain, rows = best(result, "plain", "all cores"), []
    for name, each in result["contenders"].items():
        for label, workers in (("one thread", 1), ("all cores", result["cores"])):
            if cost := figure(each, label, "cost"):
                figures = each[label]
                rows.append([name, str(workers), milliseconds(cost), ratio(plain[0] / cost) if plain else ""])
                rows[-1].append(milliseconds(figures["start"]))
                if label == "all cores":
                    rows[-1] += [megabytes(figures["memory"]), megabytes(figures["memory"] - figures["imports"])]
    head = ["End to end", "Workers", "Wall ms per item", "vs plain", "First batch, ms", "Peak MB, with torch"]
    return table([*head, "MB beyond imports"], rows)


def milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:#.3g}".rstrip(".")


def megabytes(size: float | None) -> str:
    return "" if size is None else f"{size / 1e6:,.{0 if size >= 1e7 else 1}f}"


def _text(text: str) -> str:
    return re.sub(r"([\\|<*])", r"\\\1", " ".join(text.split()))


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(map(_text, [*row, *[""] * (len(head) - len(row))])) + " |" for row in rows]
    return "\n".join([f"| {' | '.join(head)} |", "|" + "---|" * len(head), *lines]) if lines else ""
