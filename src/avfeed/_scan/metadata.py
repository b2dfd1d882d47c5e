"""Add the files' metadata to rows: use the manifest's if it is complete, and otherwise probe the files."""

import copy
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import from_strings, is_valid
from avfeed._base.errors import warn
from avfeed._catalog.arrays import digest, flat
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.kinds import FACTS, SUFFIXES, VIDEO_OR_FRAMES, ending_in
from avfeed._catalog.listing import (
    LONG_SECONDS,
    TOLERANCE,
    AudioFacts,
    audio_faults,
    counted_rate,
    disagreement,
    listings,
    played_facts,
    with_errors,
)
from avfeed._catalog.paths import spread
from avfeed._catalog.video_spans import with_checked_spans
from avfeed._scan.caching import cached_catalog
from avfeed._scan.deferring import deferral, sample_probe
from avfeed._scan.probing import facts_of, map_files, stamps_of

_PROBES = 16  # files that stand for all of a manifest, or for all of its long rows
_BLOCK = 1 << 16  # rows that are searched at a time, so that a large manifest takes no more memory
_CLAIMS = ("num_samples", "sample_rate", "offset", "duration")


def with_metadata(rows: ItemTable, key: str | None, ray: bool | str) -> ItemTable:
    """Add the columns that recipes need. `key` identifies the rows in the cache; with None the result is not cached."""
    states_lengths = rows.kind == "audio" and (_has_all(rows, "num_samples") or _has_all(rows, "duration"))
    if states_lengths and (trusted := _trusted(rows, ray)) is not None:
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
        key = f"probed 2 {key} {rows.kind} {rows.root} {rows.names_digest()} {digest(stamps)}"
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
    facts = _facts_by_row(rows, names, stamps, ray)
    if rows.kind != "audio":
        return with_checked_spans(with_facts(rows, facts))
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


def _has_all(rows: ItemTable, name: str) -> bool:
    return (array := rows.array(name)) is not None and not array.null_count


def _facts_by_row(rows: ItemTable, names: pa.Array, stamps: pa.Array, ray: bool | str) -> dict[str, pa.Array]:
    facts = facts_of(rows.kind, rows.root, names, stamps, ray).take(pc.index_in(rows.array("path"), names))
    return {name: flat(facts[name]) for name in facts.column_names}


def _trusted(rows: ItemTable, ray: bool | str) -> ItemTable | None:
    """Rows of audio with the lengths that they state, and errors where a few probes show those to be wrong.

    None if all files must be probed for their sample rates. Loading validates each row in any case.
    """
    is_sample_wrong = False
    if not _has_all(rows, "sample_rate"):
        if rows.has("sample_rate"):
            return None
        sample = _sampled_facts(rows)
        count = rows.reader("num_samples")
        rates = {
            file.sample_rate if count(row) is None else counted_rate(count(row), file) for row, file in sample.items()
        }
        if len(rates) > 1:
            return None
        rows = copy.copy(rows)
        rows.constants = {"sample_rate": rates.pop()} if rates else {}
        is_sample_wrong = any(disagreement(listings(rows)(row), file) for row, file in sample.items())
    if deferral.get():
        return rows
    faults = _faults(rows, np.arange(len(rows)), ray) if is_sample_wrong else _outliers_faults(rows, ray)
    return rows.with_stored(with_errors(rows.stored, faults)) if faults else rows


def _sampled_facts(rows: ItemTable) -> dict[int, AudioFacts]:
    """Probe the files of a few rows, evenly spread. Those that cannot be read are left out."""
    numbers = np.linspace(0, len(rows) - 1, min(_PROBES, len(rows))).astype(np.int64).tolist()
    names = dict(zip(numbers, spread(rows.array("path"), _PROBES), strict=True))
    distinct = list(dict.fromkeys(names.values()))
    parts = map_files(partial(sample_probe(), "audio"), rows.root, from_strings(distinct), "Probing audio")
    found = dict(zip(distinct, (facts for part in parts for facts in part), strict=True))
    if all("error" in facts for facts in found.values()):
        cause = found[distinct[0]]["error"]
        warn(f"none of the {len(found)} listed files that were tried can be read; {rows[0].path}: {cause}")
    files = {
        name: AudioFacts(facts["num_samples"], facts["sample_rate"], facts["channels"], facts["audio_codec"])
        for name, facts in found.items()
        if "error" not in facts
    }
    return {row: files[name] for row, name in names.items() if name in files}


def _outliers_faults(rows: ItemTable, ray: bool | str) -> dict[int, str]:
    """Verify the rows that contradict themselves, and the longest; if one of those is wrong, all that are long."""
    long, contradictory, seconds_of_long = [], [], []
    columns = [rows.numbers(name, 0) for name in ("num_samples", "sample_rate", "offset", "duration")]
    has_span = rows.array("duration") is not None or rows.array("offset") is not None
    for start in range(0, len(rows), _BLOCK):
        count, rate, offset, duration = (column[start : start + _BLOCK] for column in columns)
        if not has_span and count.max() <= LONG_SECONDS * rate.min():
            continue
        whole = count / np.where(rate > 0, rate, np.inf)
        seconds = np.where(duration > 0, duration, whole - offset)
        is_outside = (whole > 0) & ((offset >= whole) | (offset + duration > whole + TOLERANCE))
        contradictory.append(start + np.flatnonzero(is_outside))
        long.append(start + np.flatnonzero(seconds > LONG_SECONDS))
        seconds_of_long.append(seconds[seconds > LONG_SECONDS])
    if not long:
        return {}
    long_rows = np.concatenate(long)
    faults = _faults(rows, long_rows[np.argsort(np.concatenate(seconds_of_long), kind="stable")[-_PROBES:]], ray)
    suspects = np.concatenate([*contradictory, long_rows] if faults else contradictory)
    return _faults(rows, np.unique(suspects), ray)


def _faults(rows: ItemTable, numbers: NDArray[np.int64], ray: bool | str) -> dict[int, str]:
    """Probe the files of some rows, and give the error of each row that disagrees with its file."""
    if not len(numbers):
        return {}
    part = rows.take(numbers)
    names = pc.unique(part.array("path"))
    facts = _facts_by_row(part, names, stamps_of("audio", rows.root, names), ray if len(names) > _PROBES else False)
    return {numbers.item(row): cause for row, cause in audio_faults(part, facts).items()}
