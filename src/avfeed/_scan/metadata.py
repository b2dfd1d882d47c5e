"""Add the files' metadata to rows: use the manifest's if it is complete, and otherwise probe the files."""

import copy
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import from_strings, is_valid
from avfeed._base.errors import warn
from avfeed._catalog.arrays import digest, flat, with_column
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.item import disagreement
from avfeed._catalog.kinds import FACTS, SUFFIXES, VIDEO_OR_FRAMES, ending_in
from avfeed._catalog.paths import spread
from avfeed._scan.caching import cached_catalog
from avfeed._scan.deferring import deferral, sample_probe
from avfeed._scan.probing import facts_of, map_files, stamps_of

_RATE_PROBES = 16
_CLAIMS = ("num_samples", "sample_rate", "offset", "duration")


def with_metadata(rows: ItemTable, key: str | None, ray: bool | str) -> ItemTable:
    """Add the columns that recipes need. `key` identifies the rows in the cache; with None the result is not cached."""
    if rows.kind == "audio" and (_has_all(rows, "num_samples") or _has_all(rows, "duration")):
        if _has_all(rows, "sample_rate"):
            return rows
        if (trusted := _with_assumed_rate(rows)) is not None:
            return trusted
    asked = rows.kind
    rows = rows.with_kind(kind_to_probe(asked, rows.array("path")))
    if deferral.get():
        return with_facts(rows, {})
    names = pc.unique(rows.array("path"))
    stamps = stamps_of(rows.kind, rows.root, names)
    if key is None:
        catalog = with_probed_facts(rows, names, stamps, ray)
    else:
        key = f"probed {key} {rows.kind} {rows.root} {rows.names_digest()} {digest(stamps)}"
        catalog = cached_catalog(key, lambda _: with_probed_facts(rows, names, stamps, ray))
        catalog.meta = rows.meta  # The cached one has the working directory of an earlier scan.
    return video_if_all_are(catalog) if asked == VIDEO_OR_FRAMES else catalog


def kind_to_probe(kind: str, names: pa.Array) -> str:
    """Where frame folders are allowed, choose "video" if all names are those of video files, and else "frames"."""
    if kind not in ("frames", VIDEO_OR_FRAMES):
        return kind
    return "frames" if ending_in(names, SUFFIXES["video"]).false_count else "video"


def video_if_all_are(catalog: ItemTable) -> ItemTable:
    """Turn "frames" into "video" if probing found only video files, whatever their names."""
    codecs = catalog.array("video_codec")
    if catalog.kind == "frames" and codecs is not None and (is_valid(codecs) | catalog.errors()).all():
        return catalog.with_kind("video")
    return catalog


def with_probed_facts(rows: ItemTable, names: pa.Array, stamps: pa.Array, ray: bool | str) -> ItemTable:
    """Probe the files, and add their facts to each row. `names` are the distinct paths."""
    table = rows.stored
    facts = facts_of(rows.kind, rows.root, names, stamps, ray).take(pc.index_in(table["path"], names))
    if rows.kind == "audio" and "num_samples" in facts.column_names:
        facts = _validated(table, facts)
    return with_facts(rows, dict(zip(facts.column_names, facts, strict=True)))


def with_facts(rows: ItemTable, facts: dict[str, pa.ChunkedArray]) -> ItemTable:
    """Insert these columns after `path`. A source's own column of such a name becomes `stated_NAME`."""
    table = rows.stored
    columns = {name: table[name] for name in ("row_id", "path")} | facts
    for name in table.column_names:
        # Recipes trust these names, so a manifest's `width` or `fps` must not be mistaken for a probed value.
        if name in FACTS and not (rows.kind == "audio" and name in _CLAIMS):
            columns[f"stated_{name}"] = table[name]
        else:
            columns.setdefault(name, table[name])
    return rows.with_stored(pa.table(columns))


def _has_all(rows: ItemTable, name: str) -> bool:
    return (array := rows.array(name)) is not None and not array.null_count


def _with_assumed_rate(rows: ItemTable) -> ItemTable | None:
    """Assume that all files have the sample rate of a few, or return None if those differ. Loading validates it."""
    names = from_strings(dict.fromkeys(spread(rows.array("path"), _RATE_PROBES)))
    parts = map_files(partial(sample_probe(), "audio"), rows.root, names, "Probing audio")
    found = [facts for part in parts for facts in part]
    rates = {facts["sample_rate"] for facts in found if "error" not in facts}
    if len(rates) > 1 or rows.has("sample_rate"):
        return None
    rows = copy.copy(rows)
    if rates:
        rows.constants = {"sample_rate": rates.pop()}
    else:
        warn(f"none of the {len(names)} listed files that were tried can be read; {rows[0].path}: {found[0]['error']}")
    return rows


def _validated(table: pa.Table, facts: pa.Table) -> pa.Table:
    """Give an error to each row whose stated length, rate or span disagrees with its file."""
    claims = table.select([name for name in _CLAIMS if name in table.column_names])
    if not claims.num_columns:
        return facts
    errors: list[str | None] = []
    for start in range(0, len(table), 1 << 15):
        for row, file in zip(*(part.slice(start, 1 << 15).to_pylist() for part in (claims, facts)), strict=True):
            errors.append(file.get("error") or disagreement(row, file["num_samples"], file["sample_rate"]))
    return with_column(facts, "error", flat(pa.array(errors, pa.string()))) if any(errors) else facts
