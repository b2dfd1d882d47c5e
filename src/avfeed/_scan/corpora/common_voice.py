"""Mozilla Common Voice.

train.tsv, dev.tsv, ...    a header that starts `client_id`, `path`; never quoted, so a quote mark is part of the text
clip_durations.tsv         `clip`, `duration[ms]`; older releases lack it
clips/PATH
"""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError
from avfeed._catalog.arrays import flat, prefixed
from avfeed._catalog.paths import stems
from avfeed._scan.column_names import plain
from avfeed._scan.columns import normalise
from avfeed._scan.corpora import transcripts
from avfeed._scan.corpora.transcripts import KEY, Transcripts
from avfeed._scan.manifests import delimited
from avfeed._scan.manifests.format import Format, Manifest
from avfeed._scan.manifests.rows import Rows, concatenated, with_copies
from avfeed._scan.number_parsing import numbers
from avfeed._scan.options import ScanOptions
from avfeed._storage import exists

# A clip can be listed in several of these, and the first sets its `split`.
_SPLITS = ("train", "dev", "test", "validated", "invalidated", "other")
_DURATIONS = "clip_durations.tsv"


def _recognises(manifest: Manifest) -> bool:
    header = delimited.find_header(manifest.lines, {})
    return header is not None and list(map(plain, header.names[:2])) == ["client_id", "path"]


def _read_split(manifest: Manifest) -> Rows:
    header = manifest.header
    if header is None:
        raise ManifestError(f"{manifest.address}, line 1: expected a header that starts with client_id and path")
    # With another separator, or a quoted header, it has been through a program that does quote.
    is_original = header.separator == "\t" and '"' not in manifest.lines[header.line - 1]
    rows = delimited.read(manifest.address, header, False if is_original else None)
    table = with_copies(rows.table, speaker=tuple(header.names[:1]))
    return replace(rows, table=table, subfolder="clips")


def _read(manifest: Manifest) -> Rows:
    rows, address = _read_split(manifest), manifest.beside(_DURATIONS)
    names = {plain(name): name for name in rows.table.column_names}
    if "duration" in names or "path" not in names or not exists(address):
        return rows
    listed = _read_durations(Manifest(address, ScanOptions()))
    seconds = listed["duration"].take(pc.index_in(rows.table[names["path"]], flat(listed["clip"])))
    return replace(rows, table=rows.table.append_column("duration", seconds), rates_vary=True)


def _read_durations(manifest: Manifest) -> pa.Table:
    header = delimited.find_header(manifest.lines, {"clip": "path"})
    if header is None or list(map(plain, header.names[:2])) != ["clip", "duration[ms]"]:
        raise ManifestError(f'{manifest.address}, line 1: expected the header "clip<TAB>duration[ms]"')
    rows = delimited.read(manifest.address, header)
    milliseconds = numbers(flat(rows.table.column(1)), "duration in milliseconds", rows, whole=True)
    return pa.table({"clip": rows.table.column(0), "duration": pc.divide(milliseconds.cast(pa.float64()), 1000)})


def _read_folder(root: str, files: pa.Array, audio: pa.Array) -> pa.Table:
    tables = []
    for name in sorted(files.to_pylist(), key=lambda name: _SPLITS.index(_split(name))):
        manifest = Manifest(root + name, ScanOptions())
        if _recognises(manifest) and len(table := _read_split(manifest).table):
            table = table.rename_columns([column.lower() for column in table.column_names])
            paths = prefixed(transcripts.folder_of(name) + "clips/", flat(table["path"]))
            table = table.set_column(table.column_names.index("path"), "path", paths)
            tables.append(table.append_column("split", pa.repeat(_split(name), len(table))))
    if not tables:
        return pa.table({})
    table = normalise(Rows(root, concatenated(tables), separator="\t"), {}, "audio", spans=False)
    table = table.append_column(KEY, stems(flat(table["path"]))).drop_columns("path")
    return transcripts.matched(table, stems(audio), root)


def _split(name: str) -> str:
    return name.rpartition("/")[2].removesuffix(".tsv")


TRANSCRIPTS = Transcripts("common_voice", rf"/({'|'.join(_SPLITS)})\.tsv$", r"/clips/[^/]+$", _read_folder)
FORMAT = Format("common_voice", _read, _recognises, lambda manifest: [manifest.beside(_DURATIONS)])
