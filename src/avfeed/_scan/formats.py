"""The formats that `format=` names, and detecting a manifest's format from its content and name."""

import re

from avfeed._base.errors import ManifestError
from avfeed._catalog.kinds import ARCHIVE_SUFFIXES, MEDIA_SUFFIXES
from avfeed._scan import corpora
from avfeed._scan.corpora import kaldi
from avfeed._scan.manifests import (
    delimited,
    fairseq_binarized,
    fairseq_tsv,
    file_list,
    headerless,
    json_entries,
    parquet,
)
from avfeed._scan.manifests.format import Format, Manifest
from avfeed._scan.manifests.rows import Rows

FOLDER = "folder"  # the media files of a folder, whatever layout it seems to have
HUGGING_FACE = "hugging_face"

_NOT_READ = {
    b"PK\x03\x04": "a workbook, or a zip under another name; save a workbook as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
}


def _read_table(manifest: Manifest, quoted: bool | None = None, separators: str = delimited.SEPARATORS) -> Rows:
    if manifest.options.names:
        return headerless.read(manifest, separators, quoted)
    header = manifest.header
    if header is None:
        first = next(filter(_has_fields, manifest.filled_lines), manifest.filled_lines[0])
        number = next(number for number, line in enumerate(manifest.lines, 1) if first in line)
        raise ManifestError(
            f"{manifest.address}, line {number}: expected a header that names a column of paths, got {first[:200]!r}; "
            "if there is no header, give the columns with names=['path', ...] or --names path,...; otherwise name the "
            "column with rename={'column': 'path'} or --rename column=path, or the corpus with format="
        )
    return delimited.read(manifest.address, header, quoted)


_TABLE = Format("table", _read_table)
_LIST = Format("list", lambda manifest: file_list.read(manifest.address))
_JSON = Format("json", lambda manifest: json_entries.read(manifest.address, manifest.head))
_PARQUET = Format("parquet", lambda file: parquet.read(file.address, file.options.kind, file.options.rename))
_FAIRSEQ = Format(
    "fairseq",
    lambda manifest: fairseq_tsv.read(manifest.address),
    companions=lambda manifest: fairseq_tsv.companions(manifest.address),
)
_BINARIZED = Format(
    "fairseq_binarized",
    lambda manifest: fairseq_binarized.read(manifest.address),
    companions=lambda manifest: fairseq_binarized.companions(manifest.address),
)
_CSV = Format("csv", lambda manifest: _read_table(manifest, True))
_TSV = Format("tsv", lambda manifest: _read_table(manifest, False, "\t"))
_BY_NAME = {each.name: each for each in (_LIST, _CSV, _TSV, _JSON, _PARQUET, _FAIRSEQ, _BINARIZED, *corpora.MANIFESTS)}
NAMES = tuple(dict.fromkeys([*_BY_NAME, *(layout.name for layout in corpora.TRANSCRIPTS), HUGGING_FACE, FOLDER]))
_OTHER_NAMES = {"jsonl": "json", "nemo": "json", "opensora": "csv", **corpora.OTHER_NAMES}


def checked_format(name: str | None) -> str | None:
    """The format's name as `NAMES` spells it. Letter case and the marks between words do not matter."""
    if name is None:
        return None
    known = {each.replace("_", ""): each for each in NAMES} | _OTHER_NAMES
    found = known.get(re.sub(r"[\s_-]", "", name.lower())) if isinstance(name, str) else None
    if found is None:
        raise ValueError(f"format must be one of {', '.join(NAMES)}; got {name!r}")
    return found


def detect(manifest: Manifest, magic: bytes) -> Format:
    """How to read the manifest that begins with the bytes `magic`."""
    address, options = manifest.address, manifest.options
    for start, what in _NOT_READ.items():
        if magic.startswith(start):
            raise ManifestError(f"{address}: this is {what}")
    if manifest.name.endswith((".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")):
        raise ManifestError(f"{address}: only zip and uncompressed tar archives can be read in place; unpack it")
    if options.format not in (None, HUGGING_FACE, *_BY_NAME):
        raise ManifestError(f"{address}: format={options.format!r} reads a folder; give that in place of this file")
    found = _BY_NAME.get(options.format or "") or _by_content(manifest, magic)
    if options.names and found not in (_TABLE, _CSV, _TSV):
        raise ManifestError(f"{address}: names= is for a table of text with no header, and this is {found.name}")
    return found


def _by_content(manifest: Manifest, magic: bytes) -> Format:
    if magic.startswith(parquet.MAGIC):
        return _PARQUET
    if magic.startswith(fairseq_binarized.MAGICS):
        return _BINARIZED
    if manifest.name.endswith(".scp") and not manifest.options.names:
        return kaldi.FORMAT
    if not manifest.head.strip():
        raise ManifestError(f"{manifest.address}: it lists no items")
    is_json = json_entries.is_json(manifest.head) or manifest.name.endswith((".json", ".jsonl", ".ndjson"))
    if manifest.options.names and not is_json:
        return _TABLE
    for corpus in corpora.MANIFESTS:
        if corpus.recognises(manifest):
            return corpus
    return _JSON if is_json else _of_lines(manifest)


def _of_lines(manifest: Manifest) -> Format:
    header = manifest.header
    filled, named_tsv = manifest.filled_lines, manifest.name.endswith(".tsv")
    if header is not None and sum(map(bool, header.names)) > 1:
        return _TABLE
    # A root called "audio" is no header. And a lone row may as well hold a class number as a length.
    has_root = not _has_fields(filled[0]) and not delimited.is_media_name(filled[0].rstrip(delimited.SEPARATORS))
    if fairseq_tsv.looks_like(manifest.lines) and (named_tsv or has_root):
        return _FAIRSEQ
    if named_tsv and len(filled) > 1 and not _has_fields(filled[0]) and _has_fields(filled[1]):
        return _FAIRSEQ  # which will say what is wrong with its rows
    if header is not None or (any(map(_has_fields, filled[:50])) and not any(map(_is_path, filled[:50]))):
        return _TABLE  # which, without a header, will ask for one
    return _LIST


def _is_path(line: str) -> bool:
    """Whether a line is one file's name, whatever commas that has."""
    line = line.strip().strip('"').lower()
    suffixes = (*MEDIA_SUFFIXES, *ARCHIVE_SUFFIXES)
    fields = (field for separator in delimited.SEPARATORS for field in delimited.split(line, separator)[:-1])
    # "noisy.wav,clean.wav" is a row of two files.
    return line.endswith(suffixes) and "\t" not in line and not any(field.endswith(suffixes) for field in fields)


def _has_fields(line: str) -> bool:
    return any(sum(map(bool, delimited.split(line, separator))) > 1 for separator in delimited.SEPARATORS)
