"""Layouts that keep text in files among the media. They add columns to a folder's rows, and never change the rows."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError, warn
from avfeed._base.wording import counted
from avfeed._catalog.arrays import flat
from avfeed._catalog.paths import stems
from avfeed._scan.manifests.format import Manifest
from avfeed._scan.manifests.text import each_line
from avfeed._scan.probing import map_files
from avfeed._storage import exists

KEY = "_key"
Utterance = tuple[str, str]  # its id and its text


@dataclass(frozen=True)
class Transcripts:
    name: str  # as `format=` takes it
    files: str  # a regular expression for the addresses of the files that hold the text
    media: str  # and one for those of the audio; the layout is recognised where there are both
    # From a root, the names of those files and the names of that audio, to a row for each of the audio.
    read: Callable[[str, pa.Array, pa.Array], pa.Table]


def folder_of(name: str) -> str:
    """The start of a name, up to and with its last slash."""
    return name[: name.rfind("/") + 1]


def matched(table: pa.Table, keys: pa.Array, root: str) -> pa.Table:
    """For each of `keys`, the first row of `table` that has it in the column `KEY`, or else nulls."""
    listed, keys = flat(table[KEY]).cast(pa.large_string()), keys.cast(pa.large_string())
    positions = pc.index_in(keys, listed)
    if pc.count_distinct(positions).as_py() < len(listed):
        orphans = pc.unique(listed.filter(pc.invert(pc.is_in(listed, keys))))
        if len(orphans):
            warn(f"{root}: no audio file for {counted(len(orphans), 'transcript')}, such as that of {orphans[0]}")
    return table.drop_columns(KEY).take(positions)


def id_parts(names: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """`id`, the name of each file without its suffix, and the named groups of a regular expression for that."""
    ids = pc.replace_substring_regex(stems(names), r"^.*/", "")
    parts = pc.extract_regex(ids, pattern)
    return {"id": ids, **{field.name: pc.struct_field(parts, field.name) for field in parts.type}}


def read_utterances(address: str, is_id: Callable[[str], object]) -> list[Utterance]:
    """Lines of an id, white space and the text."""
    texts: dict[str, str] = {}
    for number, line in enumerate(each_line(address), 1):
        # A spreadsheet's empty row is all separators, and joined files have a BOM at the start of each.
        if not (fields := line.lstrip("\ufeff").rstrip("\x1a").split(None, 1)) or not line.strip("\t,; "):
            continue
        name, text = fields[0], fields[1].strip() if len(fields) > 1 else ""
        if not is_id(name) or "\t" in text:
            raise ManifestError(f"{address}, line {number}: expected an utterance's id and text, got {line[:200]!r}")
        if texts.setdefault(name, text) != text:
            raise ManifestError(f"{address}, line {number}: {name} has another text on an earlier line")
    return list(texts.items())


def utterance_table(
    root: str, files: pa.Array, read: Callable[[str], list[Utterance]], key: Callable[[str, str], str]
) -> pa.Table:
    """The `text` of many files' utterances, each under `key(folder, id)`."""
    names, batches = iter(files.to_pylist()), []
    for part in map_files(read, root, files, "Reading transcripts"):
        folders = [folder_of(next(names)) for _ in part]
        keys = [key(folder, name) for folder, utterances in zip(folders, part, strict=True) for name, _ in utterances]
        texts = [text for utterances in part for _, text in utterances]
        batches.append(pa.table({KEY: pa.array(keys, pa.large_string()), "text": pa.array(texts, pa.large_string())}))
    return pa.concat_tables(batches)


def first_id(manifest: Manifest) -> str:
    return next(iter(manifest.filled_lines[0].split()), "")


def present_suffix(candidates: list[str]) -> str:
    """The suffix of the first of these addresses that exists, or else of the first."""
    return "." + next(filter(exists, candidates), candidates[0]).rpartition(".")[2]
