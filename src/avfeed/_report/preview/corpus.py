"""Builds the page's dataset summary: the items that the recipe uses, histograms, and the skipped items by reason."""

import math
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import muted
from avfeed._base.wording import counted, duration
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.summary import TITLES, value_counts
from avfeed._loader.sources import UNREADABLE, Source
from avfeed._loader.stats import by_label
from avfeed._report.preview.batches import Origin
from avfeed._report.preview.markup import Html, shortened, tag

_VALUES, _BUCKETS, _EXAMPLES = 5, 64, 3
_CLASSES = "label", "speaker", "language"


def corpus_section(source: Source, share: float | None) -> Html:
    """`share` is the source's in a mix."""
    catalog, total = source.catalog, len(source.data)
    used = np.zeros(total, bool)
    used[slice(None) if source.selection.rows is None else source.selection.rows] = True
    figures = [_figure(f"{len(source):,}", "items used" if len(source) == total else f"of {total:,} items used")]
    panels: list[Html | None] = []
    notes: list[str] = []
    masks: Any = {}
    if catalog is not None:
        seconds = catalog.seconds()
        if np.isfinite(seconds[used]).any():
            figures.append(_figure(duration(float(np.nansum(seconds[used]))), "in all"))
            figures.append(_figure(duration(float(np.nanmedian(seconds[used]))), "median length"))
        # Selecting again gives the rows behind each count, and the recipe's warnings about this corpus.
        with muted() as notes:
            masks = source.selector.select(catalog)
        panels += _distributions(catalog, used)
    if buckets := by_label([source], [source.bucket_counts()]):
        panels.append(_shares("Buckets", dict(Counter(buckets).most_common()), _BUCKETS))
    panels.append(_left_out(source, used, masks))
    if share is not None:
        figures.append(_figure(f"{share:.0%}", "of the mix"))
    return tag(
        "section.corpus",
        tag("h2", source.name, tag("small", describe(source))) if source.name else None,
        tag("div.panels", tag("div.panel.figures", *figures), *panels),
        *(tag("p.note", note) for note in notes),
    )


def describe(source: Source) -> str:
    """Where the items are."""
    return type(source.data).__name__ if source.catalog is None else source.catalog.root or "listed files"


def _figure(value: str, meaning: str) -> Html:
    return tag("p", tag("b", value), " ", meaning)


def _distributions(catalog: ItemTable, used: NDArray[np.bool_]) -> list[Html | None]:
    """Histograms and bars for what differs between rows, and a list of what does not."""
    panels: list[Html | None] = []
    alike: dict[str, str] = {}
    for title, unit, values in _measures(catalog):
        known = np.isfinite(values)
        if known.any() and np.ptp(values[known]) > 1e-6 * values[known].max():
            panels.append(_histogram(title, unit, values[known].astype(np.float64), used[known]))
        elif known.any():
            alike[title.lower()] = f"{values[known][0]:,.6g}{unit}"
    catalog = catalog if used.all() else catalog.take(np.flatnonzero(used))
    found = {TITLES[name]: counts for name, counts in catalog.summary().values.items()}
    found |= {f"{name}s": value_counts(catalog.column(name)) for name in _CLASSES if catalog.has(name)}
    for title, counts in found.items():
        if len(counts) > 1:
            panels.append(_shares(title.capitalize(), counts))
        elif counts:
            alike[title if title == "channels" else title.removesuffix("s")] = next(iter(counts))
    lines = [tag("p", tag("span", title), tag("b", shortened(value, 40))) for title, value in alike.items()]
    return [*panels, tag("div.panel.alike", tag("h3", "Same for all items"), *lines) if lines else None]


def _measures(catalog: ItemTable) -> list[tuple[str, str, NDArray[Any]]]:
    """The title, unit and values of each histogram. NaN is unknown."""
    if catalog.kind == "image":
        return [("Shorter side", " px", np.minimum(*(catalog.numbers(side, np.nan) for side in ("width", "height"))))]
    if np.isnan(catalog.seconds()).all():
        return [("Rows" if catalog.kind == "array" else "Frames", "", catalog.numbers("num_frames", np.nan))]
    phones = [("Phones", "", catalog.numbers("num_phones", np.nan))] if catalog.kind == "tokens" else []
    return [("Length", " s", catalog.seconds()), *phones]


def _histogram(title: str, unit: str, values: NDArray[np.float64], used: NDArray[np.bool_]) -> Html:
    low, high, bins = float(values.min()), float(values.max()), 12 if len(values) < 100 else 32
    edges: NDArray[Any]
    if wide := low > 0 and high > 100 * low:  # a few very long items would push all others into one bar
        edges = np.geomspace(low, high, bins + 1)
    elif unit != " s":  # counts: bars that span unequal numbers of integers would show a false comb
        step = math.ceil((high - low + 1) / bins)
        edges = low + step * np.arange(2 * math.ceil((high - low + 1) / step / 2) + 1)
    else:
        edges = np.linspace(low, high, bins + 1)
    kept, out = (np.histogram(values[part], edges)[0] for part in (used, ~used))
    tallest = int((kept + out).max())
    bars = (
        tag(
            "div",
            *(tag(name, style=f"height:{n / tallest:.1%}") for name, n in (("i.out", lost), ("i", good)) if n),
            title=f"{start:,.4g} to {stop:,.4g}{unit}: {good:,} used" + (f", {lost:,} left out" if lost else ""),
        )
        for start, stop, good, lost in zip(edges, edges[1:], kept, out, strict=False)
    )
    axis = (tag("span", f"{round(edge, 2):,.10g}{unit}") for edge in edges[:: len(edges) // 2])
    heading = tag("h3", title, tag("small", f"{'log scale, ' * wide}tallest bar {tallest:,}"))
    return tag("div.panel.wide", heading, tag("div.histogram", *bars), tag("div.axis", *axis))


def _shares(title: str, counts: dict[str, int], shown: int = _VALUES) -> Html:
    most = max(counts.values())
    bars = (
        tag("p", tag("span", shortened(value, 40)), tag("i", style=f"width:{n / most:.1%}"), tag("b", f"{n:,}"))
        for (value, n), _ in zip(counts.items(), range(shown), strict=False)
    )
    more = tag("small", f"{shown} of {len(counts):,}") if len(counts) > shown else None
    return tag("div.panel", tag("h3", title, more), tag("div.shares", *bars))


def _left_out(source: Source, used: NDArray[np.bool_], masks: Any) -> Html | None:
    """Each row counts under the first reason that holds for it, as in the loader."""
    unexplained, lines = ~used, []
    for reason, count in source.selection.left_out.items():
        unreadable = reason == UNREADABLE and source.catalog is not None
        rows = unexplained & (source.data.errors() if unreadable else np.asarray(masks.get(reason, True)))
        unexplained = unexplained & ~rows
        examples = []
        for origin in (Origin(source, row) for row in np.flatnonzero(rows)[:_EXAMPLES].tolist()):
            item = origin.item
            cause = item["error"].removeprefix(f"{item.path}: ") if item and unreadable else None
            examples.append(tag("li", tag("code", origin.name), cause and f" {shortened(cause, 200)}"))
        more = tag("li", f"and {count - _EXAMPLES:,} more") if count > _EXAMPLES else None
        lines.append(tag("div", tag("p", tag("b", counted(count, "item")), f": {reason}"), tag("ul", *examples, more)))
    return tag("div.panel.left-out", tag("h3", "Left out"), tag("div", *lines)) if lines else None
