"""Add the files' metadata to rows: use the manifest's if it is complete, and otherwise probe the files."""

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import is_valid
from avfeed._catalog.arrays import digest, flat
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.kinds import FACTS, SUFFIXES, VIDEO_OR_FRAMES, ending_in
from avfeed._catalog.listing import audio_faults, played_facts, with_errors
from avfeed._catalog.video_spans import lacks_span_frames, with_checked_spans
from avfeed._scan.caching import cached_catalog
from avfeed._scan.deferring import deferral
from avfeed._scan.listed_lengths import with_listed_lengths
from avfeed._scan.probe_cache import facts_of
from avfeed._scan.probing import stamps_of
from avfeed._storage.cache import do_not_cache

_CLAIMS = ("num_samples", "sample_rate", "offset", "duration")


def with_metadata(rows: ItemTable, key: str | None, ray: bool | str) -> ItemTable:
    """Add the columns that recipes need. `key` identifies the rows in the cache; with None the result is not cached."""
    if rows.kind == "audio" and (listed := with_listed_lengths(rows, key, ray)) is not None:
        return listed
    asked = rows.kind
    rows = rows.with_kind(kind_to_probe(asked, rows.array("path")))
    if deferral.get():
        return with_facts(rows, {})
    names = pc.unique(rows.array("path"))
    stamps = stamps_of(rows.kind, rows.root, names)
    if key is None:
        catalog = with_probed_facts(rows, names, stamps, ray)
    else:
        key = f"probed 3 {key} {rows.kind} {rows.root} {rows.names_digest()} {digest(stamps)}"
        catalog = cached_catalog(key, lambda: with_probed_facts(rows, names, stamps, ray))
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
    by_row = facts_of(rows.kind, rows.root, names, stamps, ray).take(pc.index_in(rows.array("path"), names))
    facts = {name: flat(by_row[name]) for name in by_row.column_names}
    if rows.kind != "audio":
        catalog = with_checked_spans(with_facts(rows, facts))
        if lacks_span_frames(catalog):
            do_not_cache()
        return catalog
    catalog = with_facts(rows, played_facts(rows, facts))
    return catalog.with_stored(with_errors(catalog.stored, audio_faults(rows, facts)))


def with_facts(rows: ItemTable, facts: dict[str, pa.Array]) -> ItemTable:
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
