"""Uses the lengths that an audio manifest lists, probing a few files to find the sample rate and wrong lengths."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import from_strings
from avfeed._base.errors import warn
from avfeed._catalog.arrays import flat, with_column
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.listing import (
    LONG_SECONDS,
    TOLERANCE,
    AudioFacts,
    audio_faults,
    counted_rate,
    disagreement,
    listings,
    with_errors,
)
from avfeed._scan.deferring import deferral, sample_probe
from avfeed._scan.missing import ROOT_ADVICE, missing_files, sample_rows, source_name
from avfeed._scan.probe_cache import facts_of
from avfeed._scan.probing import map_files, stamp_if_present, stamps_of
from avfeed._storage import cached_array

_PROBES = 16  # files that stand for all of a manifest, or for all of its long rows
_BLOCK = 1 << 16  # rows that are searched at a time, so that a large manifest takes no more memory

Seconds = NDArray[Any]
Test = Callable[[Seconds, Seconds, Seconds], NDArray[np.bool_]]  # of the whole file, the offset and the duration


def with_listed_lengths(rows: ItemTable, key: str | None, ray: bool | str) -> ItemTable | None:
    """Return the rows with their listed lengths, and with errors where a few probes show those to be wrong.

    Returns None if all files must be probed for their lengths or rates. Loading validates each row in either case.
    """
    if not (_has_all(rows, "num_samples") or _has_all(rows, "duration")):
        return None
    if rows.meta.get("may_lack_files") and not deferral.get():
        rows = _with_missing_marked(rows)
    is_sample_wrong = False
    if not _has_all(rows, "sample_rate"):
        if rows.has("sample_rate"):
            return None
        sample = _sampled_facts(rows)
        count = rows.reader("num_samples")
        rates = {
            file.sample_rate if count(row) is None else counted_rate(count(row), file) for row, file in sample.items()
        }
        if len(rates) > 1 and not rows.meta.get("rates_vary"):
            return None
        rows = copy.copy(rows)
        rows.constants = {"sample_rate": rates.pop()} if len(rates) == 1 else {}
        is_sample_wrong = any(disagreement(listings(rows)(row), file) for row, file in sample.items())
    if deferral.get():
        return rows
    faults = _faults(rows, np.arange(len(rows)), ray) if is_sample_wrong else _outliers_faults(rows, key, ray)
    return rows.with_stored(with_errors(rows.stored, faults)) if faults else rows


def _with_missing_marked(rows: ItemTable) -> ItemTable:
    """Give an error to the rows whose files do not exist. That takes no probe, which for Opus reads the whole file."""
    names = pc.unique(rows.array("path"))
    parts = map_files(partial(stamp_if_present, "audio"), rows.root, names, "Looking for files")
    causes = pa.array([None if stamp is not None else "no such file" for part in parts for stamp in part], pa.string())
    if causes.null_count == len(causes):
        return rows
    return rows.with_stored(with_column(rows.stored, "error", causes.take(pc.index_in(rows.array("path"), names))))


def _sampled_facts(rows: ItemTable) -> dict[int, AudioFacts]:
    """Probe the files of a few rows, evenly spread. Those that cannot be read are left out."""
    paths = rows.array("path")
    names = {row: paths[row].as_py() for row in sample_rows(rows, _PROBES)}
    distinct = list(dict.fromkeys(names.values()))
    parts = map_files(partial(sample_probe(), "audio"), rows.root, from_strings(distinct), "Probing audio")
    found = dict(zip(distinct, (facts for part in parts for facts in part), strict=True))
    if all("error" in facts for facts in found.values()):
        cause = found[distinct[0]]["error"]
        advice = f"; {ROOT_ADVICE}" if missing_files(rows) else ""
        tried = f"none of the {len(found)} listed files that were tried can be read"
        warn(f"{source_name(rows)}: {tried}; {rows.root}{distinct[0]}: {cause}{advice}")
    files = {
        name: AudioFacts(facts["num_samples"], facts["sample_rate"], facts["channels"], facts["audio_codec"])
        for name, facts in found.items()
        if "error" not in facts
    }
    return {row: files[name] for row, name in names.items() if name in files}


def _outliers_faults(rows: ItemTable, key: str | None, ray: bool | str) -> dict[int, str]:
    """Verify the rows that contradict themselves, and the longest; if one of those is wrong, all that are long."""
    long, suspects = _rows_where(rows, key, _is_long), _rows_where(rows, key, _is_outside)
    longest = long[np.argsort(rows.take(long).seconds(), kind="stable")[-_PROBES:]] if len(long) else long
    if _faults(rows, longest, ray):
        suspects = np.union1d(suspects, long)
    return _faults(rows, suspects, ray)


def _is_long(whole: Seconds, offset: Seconds, duration: Seconds) -> NDArray[np.bool_]:
    return np.asarray(np.where(duration > 0, duration, whole - offset) > LONG_SECONDS)


def _is_outside(whole: Seconds, offset: Seconds, duration: Seconds) -> NDArray[np.bool_]:
    return np.asarray((whole > 0) & ((offset >= whole) | (offset + duration > whole + TOLERANCE)))


def _rows_where(rows: ItemTable, key: str | None, test: Test) -> NDArray[np.int64]:
    """The rows whose listed times pass a test. It is cached, so that reopening a large manifest reads no column."""

    def search() -> NDArray[np.int64]:
        columns = [rows.numbers(name, 0) for name in ("num_samples", "sample_rate", "offset", "duration")]
        found = [np.zeros(0, np.int64)]
        for start in range(0, len(rows), _BLOCK):
            count, rate, offset, duration = (column[start : start + _BLOCK] for column in columns)
            found.append(start + np.flatnonzero(test(count / np.where(rate > 0, rate, np.inf), offset, duration)))
        return np.concatenate(found)

    if key is None or len(rows) <= _BLOCK:
        return search()
    return cached_array("outliers", f"{test.__name__} {key} {len(rows)} {rows.constants}", search)


def _faults(rows: ItemTable, numbers: NDArray[np.int64], ray: bool | str) -> dict[int, str]:
    """Probe the files of some rows, and give the error of each row that disagrees with its file."""
    if not len(numbers):
        return {}
    part = rows.take(numbers)
    names = pc.unique(part.array("path"))
    stamps = stamps_of("audio", rows.root, names)
    facts = facts_of("audio", rows.root, names, stamps, ray if len(names) > _PROBES else False)
    by_row = facts.take(pc.index_in(part.array("path"), names))
    faults = audio_faults(part, {name: flat(by_row[name]) for name in by_row.column_names})
    return {numbers.item(row): cause for row, cause in faults.items()}


def _has_all(rows: ItemTable, name: str) -> bool:
    return (array := rows.array(name)) is not None and not array.null_count
