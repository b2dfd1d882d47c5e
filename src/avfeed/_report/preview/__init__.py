"""`avfeed.preview`: one HTML page with a summary of the dataset and real batches, as the model receives them."""

import dataclasses
import math
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from avfeed._base.arguments import check_count
from avfeed._base.errors import printable
from avfeed._base.wording import as_written, counted
from avfeed._fill.binding import samples_per_item, scan_kind
from avfeed._fill.ragged import is_ragged
from avfeed._loader.inspection import LoaderParts, parts_of, trace_batches
from avfeed._loader.loader import Loader
from avfeed._loader.stats import bucket_lines, by_label, padding_line, padding_share
from avfeed._report.outputs import default_options, ragged_text
from avfeed._report.preview.batches import Row, SplitBatch, split_batch
from avfeed._report.preview.corpus import corpus_section, describe
from avfeed._report.preview.declared import declared_views
from avfeed._report.preview.guessing import add_guesses
from avfeed._report.preview.markup import OPENING, Html, framed, page, shortened, tag
from avfeed._report.preview.positions import vague_position
from avfeed._report.preview.rows import Card
from avfeed._report.preview.views import RowViews, as_text, value_range
from avfeed._storage import absolute, exists, is_folder, open_blob, refuse_unwritable, write_bytes


@dataclass(frozen=True)
class Preview:
    """The result of [`preview`][avfeed.preview]: an HTML page with all of its images, video and audio embedded.

    A notebook displays it when it is the last value of a cell.

    Attributes:
        html: The page.
        items: The number of items that the recipe uses.
        left_out: The number of skipped items, by reason.
        rows: A dict for each row on the page, with the keys `step`, `row`, `source`, `index`, `path`, `position`,
            `valid` and `error`. `error` is `None` unless the row failed to load.
        buckets: The number of used items in each bucket, by the bucket's label as text.
        padding: The fraction of the shown batches that is padding.
    """

    html: str = field(repr=False)
    items: int
    left_out: dict[str, int]
    rows: list[dict[str, Any]] = field(repr=False)
    buckets: dict[str, int] = field(default_factory=dict)
    padding: float = 0.0

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to a file.

        Args:
            path: A path or URL that ends in `.html`.

        Raises:
            ValueError: The file exists, and is neither empty nor an earlier preview.
        """
        write_bytes(check_destination(path), self.html.encode())

    def _repr_html_(self) -> str:
        return framed(self.html)

    def __str__(self) -> str:
        steps = len({row["step"] for row in self.rows})
        lines = [
            f"{counted(len(self.rows), 'row')} of {counted(steps, 'batch', 'es')}, from {counted(self.items, 'item')}"
        ]
        lines += [f"  left out: {count:,} {reason}" for reason, count in self.left_out.items()]
        lines += [f"  {line}" for line in [padding_line(self.padding), *bucket_lines(self.buckets)]]
        lines += dict.fromkeys(f"  failed: {row['path']}: {row['error']}" for row in self.rows if row["error"])
        return "\n".join(map(printable, lines))


def preview(source: Any, recipe: Any = None, *, batches: int = 2, max_rows: int = 12, **options: Any) -> Preview:
    """Load a few batches, and render what the model will see and hear as an HTML page.

    Args:
        source: Anything that [`Loader`][avfeed.Loader] accepts as its source. It can also be a `Loader`, whose next
            batches are then shown without advancing it.
        recipe: The recipe or function to load with. Omit it if `source` is a `Loader`.
        batches: The number of batches to show, up to the end of the epoch.
        max_rows: The number of rows to show per batch. Failed rows and one filler row are chosen first.
        **options: Any other arguments of `Loader`. The default batch size is 4, or 12 for images.

    Returns:
        The page, with a list of the rows on it.

    Examples:
        >>> page = avfeed.preview("speech/", avfeed.recipes.Waveform(), batches=1)
        >>> len(page.rows)
        4
        >>> page.save("speech.html")
    """
    batches, max_rows = check_count("batches", batches), check_count("max_rows", max_rows)
    if isinstance(source, Loader):
        if recipe is not None or options:
            raise TypeError(
                f"a Loader has its own recipe and options, so leave out {', '.join(options) or 'the recipe'}"
            )
        return _render(source, batches, max_rows)
    if all(options.get(name) is None for name in ("batch_size", "max_tokens", "max_seconds")):
        unit = math.lcm(samples_per_item(recipe), options.get("batch_multiple", 1))
        options["batch_size"] = math.ceil((12 if scan_kind(recipe) == "image" else 4) / unit) * unit
    with Loader(source, recipe, **(default_options(recipe) | options)) as loader:
        return _render(loader, batches, max_rows)


def check_destination(path: str | os.PathLike[str]) -> str:
    """Return the address to write a page to. Raise if writing there would overwrite the user's data."""
    address = absolute(os.path.expanduser(path))
    if is_folder(address) or not address.lower().endswith((".html", ".htm")):
        raise ValueError(f"{os.fspath(path)}: a preview is one HTML file; give a file name that ends in .html")
    if exists(address):
        with open_blob(address) as blob:
            if blob.size and blob.read(0, min(blob.size, len(OPENING))) != OPENING.encode():
                raise ValueError(f"{os.fspath(path)} exists and is not a preview; choose another name, or delete it")
    refuse_unwritable(address)
    return address


def _render(loader: Loader, batches: int, max_rows: int) -> Preview:
    parts = parts_of(loader)
    sources, shares = parts.sources, parts.schedule.shares
    sections, listed, used, width = [], [], 0, 0
    for traced in trace_batches(loader, batches):
        batch = split_batch(parts, traced)
        rows = [(row, _views(parts, row)) for row in _choose(batch.rows, max_rows)]
        used, width = used + batch.padding[0], width + batch.padding[1]
        sections.append(_batch_section(loader.epoch, batch, rows))
        listed += [_listing(batch.step, row, views.position) for row, views in rows]
    title = " + ".join(source.name or describe(source).rstrip("/").rpartition("/")[2] or "/" for source in sources)
    header = tag(
        "header.top",
        tag("p.brand", "avfeed preview"),
        tag("h1", title, title=None if shares else describe(sources[0])),
        tag("p", tag("code", _recipe_text(parts)), _plan_text(parts, len(loader))),
        tag("label.slow", Html('<input type="checkbox" id="slow">'), "Half speed"),
    )
    corpus = [corpus_section(source, shares[n] / sum(shares) if shares else None) for n, source in enumerate(sources)]
    left_out: dict[str, int] = {}
    for source in sources:
        for reason, count in source.selection.left_out.items():
            left_out[reason] = left_out.get(reason, 0) + count
    html = page(f"{title} · avfeed preview", header, *corpus, *sections)
    buckets = by_label(sources, [source.bucket_counts() for source in sources])
    return Preview(html, sum(map(len, sources)), left_out, listed, buckets, padding_share(used, width))


def _choose(rows: list[Row], max_rows: int) -> list[Row]:
    """Choose the failed rows and one filler, and then the first of the others."""
    filler = next((row for row in rows if row.filler), None)
    first = sorted(rows, key=lambda row: not (row.cause or row is filler))[:max_rows]
    return sorted(first, key=lambda row: row.number)


def _views(parts: LoaderParts, row: Row) -> RowViews:
    if parts.bound is None:
        views = RowViews(position=vague_position(row.loaded.item))
        add_guesses(views, row, parts.recipe, [])
    else:
        views, lost = declared_views(parts.bound, row)
        add_guesses(views, row, parts.recipe, lost)
    return views


def _listing(step: int, row: Row, position: str) -> dict[str, Any]:
    return {
        "step": step,
        "row": row.number,
        "source": row.planned.source.name or None,
        "index": row.planned.index,
        "path": row.planned.path,
        "position": "" if row.cause else position,
        "valid": not (row.filler or row.cause),
        "error": row.cause,
    }


def _batch_section(epoch: int, batch: SplitBatch, rows: list[tuple[Row, RowViews]]) -> Html:
    ranges, keys = {}, []
    for name, value in batch.values.items():
        form, array, span, not_finite = type(value).__name__, None, None, 0
        if is_ragged(value):
            form = ragged_text(value, batch.dtypes[name])
            array = np.concatenate([row.ravel() for row in value])[None]
        elif isinstance(value, np.ndarray):
            form, array = f"{batch.dtypes.get(name, value.dtype)} {list(value.shape)}", value
        if array is not None and array.size and array.dtype.kind in "biuf":
            low, high, not_finite = value_range(array)
            ranges[name] = low, high
            if array.ndim > 1 and array.dtype != bool:
                span = f"{low:.3g} to {high:.3g}" if array.dtype.kind == "f" else f"{low:.0f} to {high:.0f}"
        if rows and name not in rows[0][0].values:
            span = span or shortened(as_text(value), 80)
        alarm = tag("span.badge.bad", f"{not_finite:,} not finite") if not_finite else None
        keys.append(tag("li", tag("code", name), f" {form} ", span and tag("small", span), alarm))
    shown = counted(len(batch.rows), "row")
    heading = f"epoch {epoch}, " + (shown if len(rows) == len(batch.rows) else f"{len(rows)} of {shown}")
    heading += "" if batch.bucket is None else f", bucket {shortened(str(batch.bucket), 80)}"
    heading += f", {share:.1%} padding" if (share := padding_share(*batch.padding)) else ""
    return tag(
        "section.batch",
        tag("h2", f"Step {batch.step:,}", tag("small", heading)),
        tag("ul.keys", *keys),
        tag("div.cards", *(Card(row, views, ranges).html() for row, views in rows)),
    )


def _recipe_text(parts: LoaderParts) -> str:
    recipe = parts.recipe
    if recipe is None:
        return "padded and stacked"
    if dataclasses.is_dataclass(recipe):
        return as_written(recipe)
    return repr(recipe) if parts.bound is not None else str(getattr(recipe, "__name__", type(recipe).__name__))


def _plan_text(parts: LoaderParts, steps: int) -> str:
    schedule = parts.schedule
    batching = schedule.batching
    rows = [size * parts.samples_per_item for size in batching.batch_sizes()]
    phrases = [
        batching.batch_size and "batches of " + " to ".join(f"{size:,}" for size in sorted({min(rows), max(rows)})),
        batching.max_tokens and f"max_tokens {batching.max_tokens:,}",
        batching.max_seconds and f"max_seconds {batching.max_seconds:g}",
        parts.sources[0].weights is not None and "weighted",
        batching.ragged and "ragged",
        batching.shape_group > 1 and f"shape_group {batching.shape_group}",
        batching.in_blocks and "in blocks",
        f"seed {batching.seed}" if batching.shuffle else "in order",
        schedule.world_size > 1 and f"rank {schedule.rank} of {schedule.world_size}",
        f"{counted(steps, 'step')} per epoch",
    ]
    return " · ".join(str(phrase) for phrase in phrases if phrase)
