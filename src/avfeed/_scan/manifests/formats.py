"""Detecting a manifest's format from its content and name."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from avfeed._base.errors import ManifestError
from avfeed._catalog.kinds import ARCHIVE_SUFFIXES, MEDIA_SUFFIXES
from avfeed._scan.caching import NameStore
from avfeed._scan.manifests import (
    delimited,
    fairseq_binarized,
    fairseq_tsv,
    file_list,
    json_entries,
    kaldi,
    lhotse,
    parquet,
)
from avfeed._scan.manifests.rows import Rows
from avfeed._scan.manifests.text import read_head

_JSON = re.compile(r'\s*(\{\s*["}\']|\[\s*[]{"[])')
_NOT_READ = {
    b"PK\x03\x04": "a workbook, or a zip under another name; save a workbook as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
}


class Format(NamedTuple):
    read: Callable[[NameStore], Rows]
    companions: Sequence[str] = ()  # other files that the rows depend on, whether they exist or not


def detect(address: str, magic: bytes, rename: Mapping[str, str]) -> Format:
    """How to read the manifest that begins with the bytes `magic`."""
    name = address.rpartition("/")[2].lower().removesuffix(".gz")
    if magic.startswith(parquet.MAGIC):
        return Format(_call(parquet.read, address))
    if magic.startswith(fairseq_binarized.MAGICS):
        return Format(_call(fairseq_binarized.read, address), fairseq_binarized.companions(address))
    for start, what in _NOT_READ.items():
        if magic.startswith(start):
            raise ManifestError(f"{address}: this is {what}")
    if name.endswith((".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")):
        raise ManifestError(f"{address}: only zip and uncompressed tar archives can be read in place; unpack it")
    if name.endswith(".scp"):
        return Format(_call(kaldi.read, address), kaldi.companions(address))
    head = read_head(address)
    if not head.strip():
        raise ManifestError(f"{address}: it lists no items")
    if _JSON.match(head) or name.endswith((".json", ".jsonl", ".ndjson")):
        if lhotse.looks_like(address, head):
            return Format(_call(lhotse.read, address), lhotse.companions(address))
        return Format(_call(json_entries.read, address, head))
    return _of_lines(address, name, head.split("\n", 100)[:100], rename)


def _call(read: Callable[..., Rows], *arguments: object) -> Callable[[NameStore], Rows]:
    """Adapt a reader that does not take a `NameStore`."""
    return lambda _: read(*arguments)


def _of_lines(address: str, name: str, lines: list[str], rename: Mapping[str, str]) -> Format:
    header = delimited.find_header(lines, rename)
    filled = [line for line in lines if line.strip(delimited.SEPARATORS + " ")] or lines
    tsv = Format(partial(fairseq_tsv.read, address), fairseq_tsv.companions(address))
    if header is not None and sum(map(bool, header.names)) > 1:
        return Format(_call(delimited.read, address, header))
    # A root called "audio" is no header. And a lone row may as well hold a class number as a length.
    if fairseq_tsv.looks_like(lines) and (name.endswith(".tsv") or not _has_fields(filled[0])):
        return tsv
    if name.endswith(".tsv") and len(filled) > 1 and not _has_fields(filled[0]) and _has_fields(filled[1]):
        return tsv  # which will say what is wrong with its rows
    if header is not None:
        return Format(_call(delimited.read, address, header))
    if any(map(_has_fields, filled[:50])) and not any(map(_is_path, filled[:50])):
        number, line = next((n, line) for n, line in enumerate(lines, 1) if line in filled and _has_fields(line))
        raise ManifestError(
            f"{address}, line {number}: expected a header that names a column of paths, got {line[:200]!r}; "
            "add a header with `path` in it, or name the column with rename={'column': 'path'} or --rename column=path"
        )
    return Format(_call(file_list.read, address))


def _is_path(line: str) -> bool:
    """Whether a line is one file's name, whatever commas that has."""
    line = line.strip().strip('"').lower()
    suffixes = (*MEDIA_SUFFIXES, *ARCHIVE_SUFFIXES)
    fields = (field for separator in delimited.SEPARATORS for field in delimited.split(line, separator)[:-1])
    # "noisy.wav,clean.wav" is a row of two files.
    return line.endswith(suffixes) and "\t" not in line and not any(field.endswith(suffixes) for field in fields)


def _has_fields(line: str) -> bool:
    return any(sum(map(bool, delimited.split(line, separator))) > 1 for separator in delimited.SEPARATORS)
