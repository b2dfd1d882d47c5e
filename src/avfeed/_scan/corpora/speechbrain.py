"""SpeechBrain: a CSV whose header starts `ID,duration`, or a JSON object of entries under their ids.

A path starts with a placeholder such as `{data_root}/` or `$data_root/`, which `root=` replaces. A span is counted in
samples: as the columns `start` and `stop`, as `{"file": ..., "start": ..., "stop": ...}` in place of a path, or as
`start:0 stop:16000` in `wav_opts`. SpeechBrain itself only sorts by `duration`, which is often a dummy.
"""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError
from avfeed._catalog import json_column
from avfeed._catalog.arrays import flat, is_text, with_column
from avfeed._catalog.kinds import MEDIA_SUFFIXES
from avfeed._catalog.paths import PLACEHOLDER
from avfeed._scan.column_names import recognise
from avfeed._scan.manifests import delimited, json_entries
from avfeed._scan.manifests.format import Format, Manifest
from avfeed._scan.manifests.rows import SAMPLE_SPAN, Rows, with_copies
from avfeed._scan.number_parsing import numbers

_OPTIONS = r"start:(?P<start>\d+)\s+stop:(?P<stop>\d+)"
_LONGEST_SECONDS = 600  # of a span that has no `duration`; as samples, that is under a tenth of a second


def _header(manifest: Manifest) -> delimited.Header | None:
    for number, line in enumerate(manifest.lines[:50], 1):
        for separator in delimited.SEPARATORS:
            if len(names := delimited.split(line, separator)) > 2 and names[:2] == ["ID", "duration"]:
                return delimited.Header(number, separator, names)
    return None


def _has_placeholder(manifest: Manifest) -> bool:
    return re.search(rf'[",;\t]\s*{PLACEHOLDER}', manifest.head[:100_000]) is not None


def _recognises(manifest: Manifest) -> bool:
    if json_entries.is_json(manifest.head):
        return _has_placeholder(manifest) or re.search(r'"wav"\s*:\s*\{\s*"file"\s*:', manifest.head) is not None
    return _header(manifest) is not None or (_has_placeholder(manifest) and _any_header(manifest) is not None)


def _any_header(manifest: Manifest) -> delimited.Header | None:
    return _header(manifest) or manifest.header


def _read(manifest: Manifest) -> Rows:
    if json_entries.is_json(manifest.head):
        rows = json_entries.read(manifest.address, manifest.head)
    elif header := _any_header(manifest):
        rows = delimited.read(manifest.address, header._replace(names=list(map(str.lower, header.names))))
    else:
        raise ManifestError(f"{manifest.address}, line 1: expected JSON, or a header that starts with ID,duration")
    known = recognise(rows.table.column_names, manifest.options.rename, "audio")
    name = next((old for old, new in known.items() if new == "path"), None) or _first_of_files(rows.table)
    if name is None:
        return rows
    table, span = _without_spans(rows, name, manifest.options.spans)
    if "duration" in table.column_names and (span or name not in known or _has_placeholder(manifest)):
        table = table.rename_columns({"duration": "stated_duration"})
    for column, samples in zip(SAMPLE_SPAN, span, strict=False):
        table = table.append_column(column, numbers(samples, "sample number", rows, whole=True))
    if name not in known:
        table = table.append_column("path", table[name])
    table = with_copies(table, speaker=("spk_id",), **({} if "text" in known.values() else {"text": ("words",)}))
    return replace(rows, table=table)


def _first_of_files(table: pa.Table) -> str | None:
    """With no `wav`, as in separation and enhancement, the first column of media: `mix_wav`, or `noisy_wav`."""
    first = table.slice(0, 1).to_pylist()
    cells = first[0].items() if first else ()
    files = ((name, cell.get("file") if isinstance(cell, dict) else cell) for name, cell in cells)
    return next((name for name, file in files if str(file).lower().endswith(MEDIA_SUFFIXES)), None)


def _without_spans(rows: Rows, name: str, wanted: bool) -> tuple[pa.Table, list[pa.Array]]:
    """The table with plain paths in the column `name`; and its rows' first and last samples, if it has any."""
    table, span = rows.table, []
    if not is_text(table[name]):
        files, *span = _files_and_ends(table[name])
        table = with_column(table, name, files)
        # A row's span applies to all its media, so others can be read only if they have the same.
        for other in (each for each in table.column_names if each != name and not is_text(table[each])):
            files, *ends = _files_and_ends(table[other])
            if is_text(files) and ends == span:
                table = with_column(table, other, files)
    elif {"start", "stop"} <= set(table.column_names) and _counts_samples(rows):
        span = [flat(table["start"]), flat(table["stop"])]
        table = table.rename_columns({"start": "start_sample", "stop": "stop_sample"})
    elif f"{name}_opts" in table.column_names and is_text(table[f"{name}_opts"]):
        options = pc.extract_regex(flat(table[f"{name}_opts"]), _OPTIONS)
        span = [pc.struct_field(options, "start"), pc.struct_field(options, "stop")]
    return table, span if wanted and any(ends.null_count < len(ends) for ends in span) else []


def _files_and_ends(column: pa.ChunkedArray) -> list[pa.Array]:
    """The files, first samples and last samples of cells that are paths, or objects with those three."""
    cells = [cell if isinstance(cell, dict) else {"file": cell} for cell in column.to_pylist()]
    files = [cell.get("file", cell.get("files")) for cell in cells]
    ends = ([cell.get(key) for cell in cells] for key in ("start", "stop"))
    return list(map(json_column.from_python, (files, *ends)))


def _counts_samples(rows: Rows) -> bool:
    """Whether `start` and `stop` are too far apart to be seconds."""
    names = [name for name in ("start", "stop", "duration") if name in rows.table.column_names]
    start, stop, *duration = (numbers(flat(rows.table[name]), name, rows, whole=False) for name in names)
    if duration:
        return bool(pc.greater(pc.subtract(stop, start), pc.add(duration[0], 1)).true_count)
    is_whole = not any(pc.not_equal(ends, pc.floor(ends)).true_count for ends in (start, stop))
    return is_whole and bool(pc.greater(pc.subtract(stop, start), _LONGEST_SECONDS).true_count)


FORMAT = Format("speechbrain", _read, _recognises)
