"""WebDataset's sidecars: small files that share a media file's stem, and become its columns.

`a.txt` gives `text`, `a.cls` gives `label`, and each key of the object in `a.json` gives a column. In an archive the
stem ends at the name's first dot, so `a.speaker.txt` belongs to `a.wav` and gives `speaker`.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError, MediaError, warn
from avfeed._catalog import paths
from avfeed._catalog.arrays import flat, is_text, with_column
from avfeed._catalog.kinds import IN_ARCHIVE
from avfeed._scan.caching import do_not_cache_if_unavailable
from avfeed._scan.column_names import recognise, renamed, with_synonyms_merged
from avfeed._scan.manifests.json_entries import read_document
from avfeed._scan.manifests.rows import Rows, from_records
from avfeed._scan.manifests.text import MAX_LINE_BYTES, read_blocks
from avfeed._scan.number_parsing import inferred
from avfeed._scan.probing import map_files

SUFFIXES = (".txt", ".text", ".transcript", ".lab", ".wrd", ".cls", ".json")
_COLUMN_OF_SUFFIX = {"txt": "text", "lab": "transcript"}
# A sidecar describes its file, and often the recording that it was cut from: it never makes the item a span.
_RESERVED = ("path", "row_id", "offset", "duration", "error", "num_samples", "sample_rate", "expand_wav")


def read_sidecars(root: str, names: pa.Array, sidecars: pa.Table, rename: Mapping[str, str]) -> pa.Table:
    """A row for each of the media files `names`, from the listing `sidecars`; no columns if none has a sidecar."""
    if not len(sidecars) and not rename:
        return pa.table({})
    stems = paths.stems(names)
    # `a.left.wav` goes with `a.txt`, unless it has an `a.left.txt`.
    short = _without_suffixes(names)
    own = pc.is_in(stems, paths.stems(flat(sidecars["name"])))
    stems = pc.if_else(pc.and_not(_archived(root, names), own), short, stems)
    sidecars = sidecars.append_column("owner", _owners(root, flat(sidecars["name"]), stems)).drop_null()
    if len(huge := sidecars.filter(pc.greater(sidecars["size"], MAX_LINE_BYTES))):
        warn(f"{root}{huge['name'][0]}: sidecars over {MAX_LINE_BYTES >> 20} MiB are skipped ({len(huge)} in all)")
        sidecars = sidecars.filter(pc.less_equal(sidecars["size"], MAX_LINE_BYTES))
    sidecars = sidecars.sort_by("owner")
    files, owners = flat(sidecars["name"]), flat(sidecars["owner"])
    table = from_records(root, _records(root, files, owners))
    found = recognise(table.column_names, rename, None)
    found = {old: new for old, new in found.items() if new in ("text", "label") or new in rename.values()}
    table = renamed(with_synonyms_merged(Rows(root, table), found, rename, None), rename, found, root)
    if "cls" in found and is_text(table[found["cls"]]):
        table = with_column(table, found["cls"], inferred(flat(table[found["cls"]])))
    table = table.rename_columns([f"stated_{name}" if name in _RESERVED else name for name in table.column_names])
    return table.take(pc.index_in(stems, pc.unique(owners))) if table.num_columns else table


def read_text(address: str) -> str:
    """A sidecar's text, without the white space around it."""
    text = ""
    for block in read_blocks(address):
        text += block
        if len(text) > MAX_LINE_BYTES:
            raise ManifestError(f"{address}: longer than {MAX_LINE_BYTES >> 20} MiB, which is the limit")
    return text.strip()


def _owners(root: str, sidecars: pa.Array, stems: pa.Array) -> pa.Array:
    """For each sidecar, the stem of the media file that it belongs to, or null."""
    owners = paths.stems(sidecars)
    by_key = pc.and_not(_archived(root, sidecars), pc.is_in(owners, stems))
    owners = pc.if_else(by_key, _without_suffixes(sidecars), owners)
    return pc.if_else(pc.is_in(owners, stems), owners, None)


def _archived(root: str, names: pa.Array) -> pa.Array:
    return pc.match_substring_regex(names, "" if re.search(IN_ARCHIVE, root) else IN_ARCHIVE)


def _without_suffixes(names: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(names, r"\.[^/]*$", "")


def _records(root: str, files: pa.Array, owners: pa.Array) -> Iterator[dict[str, Any]]:
    """One record for each distinct owner."""
    contents = (content for part in map_files(_read, root, files, "Reading sidecars") for content in part)
    record: dict[str, Any] = {}
    last, failures = None, []
    for file, stem, content in zip(files.to_pylist(), owners.to_pylist(), contents, strict=True):
        if last not in (None, stem):
            yield record
            record = {}
        last, suffix = stem, file[len(stem) + 1 :].lower()
        if isinstance(content, Exception):
            failures.append(content)
        elif isinstance(content, dict) and suffix == "json":
            record.update(content)
        else:
            key = _COLUMN_OF_SUFFIX.get(suffix) or suffix.rpartition(".")[0] or suffix  # "speaker.txt" gives "speaker"
            record[key] = content
    if last is not None:
        yield record
    if failures:
        do_not_cache_if_unavailable(failures)
        warn(f"{len(failures)} sidecar(s) cannot be read, so their columns are empty; {failures[0]}")


def _read(address: str) -> Any:
    try:
        return read_document(address) if address.lower().endswith(".json") else read_text(address)
    except (ManifestError, MediaError) as error:
        return error
