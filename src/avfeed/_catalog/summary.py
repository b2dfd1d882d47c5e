"""A catalog's one-line `repr` and its `Summary`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import printable
from avfeed._base.wording import counted, duration
from avfeed._catalog.item import Items
from avfeed._catalog.table import Table

_SHOWN = 5
TITLES = {
    "size": "sizes",
    "fps": "frame rates",
    "video_codec": "video codecs",
    "sample_rate": "sample rates",
    "channels": "channels",
    "audio_codec": "audio codecs",
    "array_type": "array types",
}


@dataclass(frozen=True)
class Summary:
    """Statistics of a catalog, as `avfeed scan` prints them and `CheckReport.summary` holds them.

    `str(summary)` returns the text, and `dataclasses.asdict(summary)` returns data that can be saved as JSON.

    Attributes:
        kind: What one item is, as in `Catalog.kind`.
        root: The folder that holds all items, or `""` if they share none.
        items: The number of rows.
        unreadable: The number of rows that have an `error`.
        hours: The total duration of the readable rows, or None if no duration is known.
        seconds: The `"min"`, `"median"` and `"max"` duration of an item. It is empty if no duration is known.
        frames: The same for the number of frames. It is empty for audio.
        values: For each property, such as `"size"`, `"sample_rate"` or `"video_codec"`, how many rows have each
            value. The most common value comes first.
        columns: The names of the catalog's columns.
        errors: The `"path"` and `"cause"` of the first five unreadable rows.
        passed_over: How many files of a folder the scan skipped, by suffix. These became neither a row nor a column.
    """

    kind: str
    root: str
    items: int
    unreadable: int
    hours: float | None
    seconds: dict[str, float]
    frames: dict[str, float]
    values: dict[str, dict[str, int]]
    columns: list[str]
    errors: list[dict[str, str]]
    passed_over: dict[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        rows = [("length", _spread(self.seconds, " s")), ("frames", _spread(self.frames, ""))]
        rows += [(TITLES[name], _shares(counts)) for name, counts in self.values.items()]
        rows += [
            ("columns", ", ".join(self.columns)),
            ("skipped", ", ".join(f"{count:,} {suffix}" for suffix, count in self.passed_over.items())),
            ("unreadable", f"{self.unreadable:,}" if self.unreadable else ""),
        ]
        lines = [_headline(self.items, self.kind, self.hours) + (f", in {self.root}" if self.root else "")]
        lines += [f"  {title:<13} {text}" for title, text in rows if text]
        lines += [f"    {error['path']}: {error['cause']}" for error in self.errors]
        if self.unreadable > len(self.errors):
            lines.append(f"    and {self.unreadable - len(self.errors):,} more; `avfeed check` lists them all")
        return "\n".join(map(printable, lines))


def describe(catalog: Table) -> str:
    bad = catalog.errors()
    parts = [_headline(len(catalog), catalog.kind, _hours(catalog.seconds()[~bad]))]
    if bad.any():
        parts.append(f"{int(bad.sum()):,} unreadable")
    return printable(f"<Catalog of {', '.join(parts)}; columns: {', '.join(catalog.column_names())}>")


def summarise(catalog: Table) -> Summary:
    bad = catalog.errors()
    columns = {name: catalog.column(name) for name in (*TITLES, "width", "height") if catalog.has(name)}
    if "width" in columns and "height" in columns:
        columns["size"] = pc.binary_join_element_wise(*(columns[n].cast(pa.string()) for n in ("width", "height")), "x")
    else:
        columns.pop("size", None)
    if "fps" in columns and pa.types.is_floating(columns["fps"].type):
        columns["fps"] = pc.round(columns["fps"], 2)
    values = {name: value_counts(columns[name]) for name in TITLES if name in columns}
    failed = Items(catalog, np.flatnonzero(bad)[:_SHOWN])
    return Summary(
        kind=catalog.kind,
        root=catalog.root,
        items=len(catalog),
        unreadable=int(bad.sum()),
        hours=_hours(catalog.seconds()[~bad]),
        seconds=_range(catalog.seconds()[~bad]),
        frames={} if catalog.kind == "audio" else _range(catalog.numbers(catalog.shown("num_frames"), np.nan)[~bad]),
        values={name: counts for name, counts in values.items() if counts},
        columns=catalog.column_names(),
        errors=[{"path": item.path, "cause": item["error"]} for item in failed],
        passed_over=dict(catalog.meta.get("passed_over", {})),
    )


def _headline(items: int, kind: str, hours: float | None) -> str:
    text = counted(items, f"{kind} item")
    return text if hours is None else f"{text}, {duration(hours * 3600)}"


def _hours(seconds: Any) -> float | None:
    return None if np.isnan(seconds).all() else float(np.nansum(seconds)) / 3600


def _range(values: Any) -> dict[str, float]:
    known = values[~np.isnan(values)]
    if not len(known):
        return {}
    return {"min": float(known.min()), "median": float(np.median(known)), "max": float(known.max())}


def _spread(span: dict[str, float], unit: str) -> str:
    low, middle, high = (f"{round(span.get(name, 0), 2):,.10g}" for name in ("min", "median", "max"))
    return f"{low} to {high}{unit}, median {middle}" if span else ""


def value_counts(column: pa.Array) -> dict[str, int]:
    """How often each value occurs, the commonest first."""
    if pa.types.is_nested(column.type):
        return {}
    pairs = sorted(pc.value_counts(column.drop_null()).to_pylist(), key=lambda pair: -pair["counts"])
    return {f"{p['values']:g}" if isinstance(p["values"], float) else str(p["values"]): p["counts"] for p in pairs}


def _shares(counts: dict[str, int]) -> str:
    if len(counts) == 1:
        return next(iter(counts))
    text = ", ".join(f"{value} ({count:,})" for value, count in list(counts.items())[:_SHOWN])
    return text + (f", and {len(counts) - _SHOWN:,} more" if len(counts) > _SHOWN else "")
