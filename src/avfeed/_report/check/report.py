"""The result of a check, as data, text and JSON."""

import json
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import from_strings, to_numbers
from avfeed._base.errors import printable
from avfeed._base.wording import counted
from avfeed._catalog.arrays import flat, prefixed
from avfeed._catalog.catalog import Catalog, ItemTable
from avfeed._catalog.summary import Summary
from avfeed._fill.binding import DeclaredRecipe
from avfeed._prepare.estimate import estimate
from avfeed._report.check.findings import BAD, LEFT_OUT, ODD, OMITTED, Findings

_SHOWN = 10
_BATCH = 1 << 13


@dataclass(frozen=True, repr=False)
class Problem:
    """One kind of problem that [`check`][avfeed.check] found, with all the items that have it.

    Attributes:
        name: The problem's identifier, such as `"missing"` or `"duplicate"`.
        bad: Whether the problem fails the check. It is false for oddities and for skipped items.
        title: A short description.
        advice: A suggested fix.
        items: An Arrow table with the columns `row_id`, `path` and `detail`. `row_id` is null for a file that is not
            an item, such as an archive or a shard. For a pack, `path` is the item's name in the pack's source.
    """

    name: str
    bad: bool
    title: str
    advice: str
    items: pa.Table

    def __repr__(self) -> str:
        return f"<Problem {self.name!r} of {counted(len(self.items), 'item')}: {self.title}>"

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines("")))

    def _lines(self, root: str) -> Iterator[str]:
        level = "BAD" if self.bad else "odd" if self.name in ODD else "out"
        yield f"{level}  {self.name}: {self.title} ({len(self.items):,})"
        shown = self.items.slice(0, _SHOWN if self.bad else _SHOWN // 2).to_pylist()
        for item in shown:
            row = "" if item["row_id"] is None else f" (row {item['row_id']})"
            detail = "" if self.name == LEFT_OUT else f": {item['detail']}"  # It is in the title.
            yield f"       {item['path'].removeprefix(root)}{row}{detail}"
        if len(self.items) > len(shown):
            yield f"       and {len(self.items) - len(shown):,} more, which --json lists"
        yield f"     to do: {self.advice}"


@dataclass(frozen=True, repr=False)
class CheckReport:
    """The result of [`check`][avfeed.check]. Print it for the text that `avfeed check` shows.

    Attributes:
        ok: Whether nothing is bad and at least one item is good.
        deep: Whether everything was decoded.
        items: The number of items in the source.
        good: The number of items that are not bad, not skipped by the recipe and not excluded by `drop`.
        bad: The number of items that cannot be loaded.
        odd: The number of items that are not bad but have an oddity.
        summary: Total hours, durations, rates, sizes and codecs, as `avfeed scan` reports them.
        problems: Each problem that was found, with the bad ones first.
        catalog: The good items, with their original row ids and their probed metadata. Pass it to a `Loader`, or
            save it with `report.catalog.save(path)`.
    """

    ok: bool
    deep: bool
    items: int
    good: int
    bad: int
    odd: int
    summary: Summary
    problems: tuple[Problem, ...]
    catalog: Catalog

    def __repr__(self) -> str:
        found = ", ".join(f"{problem.name} ({len(problem.items):,})" for problem in self.problems)
        return f"<CheckReport: {self._verdict()}; {found}>" if found else f"<CheckReport: {self._verdict()}>"

    def __str__(self) -> str:
        lines = str(replace(self.summary, unreadable=0, errors=[], columns=[])).split("\n")
        for problem in self.problems:
            lines += ["", *map(printable, problem._lines(self.summary.root))]
        lines.append("")
        if not self.deep:
            lines.append("Files were probed but not fully decoded; --deep may find more.")
        return "\n".join([*lines, self._verdict()])

    def _verdict(self) -> str:
        counts = f"{self.good:,} good, {self.bad:,} bad"
        if left_out := self.items - self.good - self.bad:
            counts += f", {left_out:,} left out"
        if self.odd:
            counts += f"; {self.odd:,} with oddities"
        return f"{'ok' if self.ok else 'FAILED'}: of {counted(self.items, 'item')}, {counts}"


def json_pieces(report: CheckReport) -> Iterator[str]:
    """The whole report as JSON, a piece at a time."""
    head = {name: getattr(report, name) for name in ("ok", "deep", "items", "good", "bad", "odd")}
    summary = {name: value for name, value in asdict(report.summary).items() if name != "errors"}
    yield _opened({**head, "summary": summary}, "problems", "")
    for number, problem in enumerate(report.problems):
        fields = {name: getattr(problem, name) for name in ("name", "bad", "title", "advice")}
        yield "," * bool(number) + "\n" + _opened({**fields, "count": len(problem.items)}, "items", "    ")
        for start in range(0, len(problem.items), _BATCH):
            items = problem.items.slice(start, _BATCH).to_pylist()
            yield "," * bool(start) + ",".join(f"\n        {json.dumps(item)}" for item in items)
        yield "\n      ]\n    }"
    yield "\n  ]\n}"


def make_report(
    catalog: ItemTable, found: Findings, dropped: Collection[str], deep: bool, recipe: object
) -> CheckReport:
    bad, odd, out = np.zeros((3, len(catalog)), bool)
    problems = []
    for name, table in found.tables():
        rows = to_numbers(flat(table["row"]))
        bad[rows] |= name in BAD
        odd[rows] |= name in ODD
        out[rows] |= name not in ODD or name in dropped
        title, advice = (BAD | ODD | OMITTED)[name]
        can_pack = name == "sample-rate" and isinstance(recipe, DeclaredRecipe) and not catalog.store.packed
        if can_pack and (cost := estimate(recipe, catalog)):
            advice += f"; `avfeed pack` does it once, and takes {cost}"
        if name == LEFT_OUT:
            for reason in pc.unique(table["detail"]):
                items = _items(catalog, table.filter(pc.equal(table["detail"], reason)), [])
                problems.append(Problem(name, False, f"{title}: {reason.as_py()}", advice, items))
        else:
            problems.append(Problem(name, name in BAD, title, advice, _items(catalog, table, found.files[name])))
    good = catalog.take(np.flatnonzero(~out)) if out.any() else catalog
    return CheckReport(
        ok=len(good) > 0 and not any(problem.bad for problem in problems),
        deep=deep,
        items=len(catalog),
        good=len(good),
        bad=int(bad.sum()),
        odd=int(odd.sum()),
        summary=catalog.summary(),
        problems=tuple(problems),
        catalog=good,
    )


def _names(catalog: ItemTable, rows: pa.Array) -> pa.Array:
    """What to call these rows: their addresses, or in a pack the names that they had in its source."""
    if catalog.store.packed:
        return catalog.array("source_path").take(rows).cast(pa.large_string())
    return prefixed(catalog.root, catalog.array("path").take(rows)).cast(pa.large_string())


def _items(catalog: ItemTable, table: pa.Table, files: list[tuple[str, str]]) -> pa.Table:
    rows, names = flat(table["row"]), ["row_id", "path", "detail"]
    items = [catalog.array("row_id").take(rows).cast(pa.int64()), _names(catalog, rows), flat(table["detail"])]
    others = [pa.nulls(len(files), pa.int64()), *(from_strings([file[side] for file in files]) for side in (0, 1))]
    return pa.concat_tables([pa.Table.from_arrays(columns, names) for columns in (others, items)])


def _opened(fields: dict[str, object], name: str, indent: str) -> str:
    """A JSON object, up to the opening of one more field that is a list."""
    text = json.dumps({**fields, name: []}, indent=2, allow_nan=False)
    return textwrap.indent(text[: text.rindex("]")], indent)
