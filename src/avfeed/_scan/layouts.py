"""Finding the layouts of public corpora in a listing, and joining their transcripts to its rows."""

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError, MediaError, warn
from avfeed._catalog import json_column
from avfeed._catalog.arrays import flat, is_text, prefixed
from avfeed._scan import corpora
from avfeed._scan.caching import do_not_cache_if_unavailable
from avfeed._scan.corpora.transcripts import Transcripts
from avfeed._scan.formats import FOLDER

Found = list[tuple[Transcripts, pa.Array]]  # each layout, with the names of its files of text


def find(root: str, others: pa.Array, media: pa.Array, kind: str, format: str | None) -> Found:
    """The layouts whose files of text are among `others`, and whose audio is among `media`."""
    found = []
    if kind == "audio" and format != FOLDER and len(others):
        texts = prefixed("/", others)
        for layout in corpora.TRANSCRIPTS:
            if format in (None, layout.name):
                files = others.filter(pc.match_substring_regex(texts, layout.files))
                if len(files) and _is_audio_of(layout, media).true_count:
                    found.append((layout, files))
    if format not in (None, FOLDER) and not found:
        raise ManifestError(
            f"{root}: this folder is not laid out as format={format!r} says; if a manifest lists its files, give that"
        )
    return found


def files_among(names: pa.Array, found: Found) -> pa.Array:
    """Which of these names are the layouts' files of text."""
    return pc.is_in(names, pa.concat_arrays([names[:0], *(files for _, files in found)]))


def read(root: str, media: pa.Array, found: Found, *, strict: bool) -> pa.Table:
    """A row for each of `media`. Unless `strict`, unreadable transcripts cause a warning and no columns."""
    tables = []
    for layout, files in found:
        own = _is_audio_of(layout, media)
        try:
            table = layout.read(root, files, media.filter(own))
        except (ManifestError, MediaError) as error:
            if strict:
                raise
            do_not_cache_if_unavailable([error])
            warn(f"{error}. So the {layout.name} transcripts are not read, and their columns are missing")
            continue
        if table.num_columns and own.false_count:
            table = table.take(pc.if_else(own, pc.subtract(pc.cumulative_sum(own.cast(pa.int64())), 1), None))
        tables.append(table)
    return merged(tables)


def merged(tables: list[pa.Table]) -> pa.Table:
    """The columns of tables of the same rows. Where several have a column, a row takes the first value that it has."""
    columns: dict[str, pa.Array] = {}
    for table in tables:
        for name in table.column_names:
            first, other = columns.get(name), flat(table[name])
            if first is None:
                columns[name] = other
            elif is_text(first) and is_text(other):
                columns[name] = pc.coalesce(first.cast(pa.large_string()), other.cast(pa.large_string()))
            elif first.null_count:
                cells = zip(first.to_pylist(), other.to_pylist(), strict=True)
                columns[name] = json_column.from_python([second if one is None else one for one, second in cells])
    return pa.table(columns)


def _is_audio_of(layout: Transcripts, media: pa.Array) -> pa.Array:
    return pc.match_substring_regex(prefixed("/", media), layout.media)
