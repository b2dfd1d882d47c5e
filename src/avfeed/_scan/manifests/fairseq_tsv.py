"""fairseq's `<split>.tsv`.

Line 1 is the root folder, and may be empty. Every other line is `name<TAB>samples`; a name may be absolute, or a
byte range `archive:offset:length`. Beside it, `<split>.wrd`, `.ltr` and `.phn` have a line of labels for each.
"""

import re
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import from_numbers, from_strings, text_array
from avfeed._base.errors import ManifestError
from avfeed._base.parallel import map_chunks
from avfeed._catalog.kinds import MEDIA_SUFFIXES
from avfeed._ops.tsv import Lines, split_lines
from avfeed._scan.manifests.rows import Rows, is_total
from avfeed._scan.manifests.text import each_line, filled_lines, read_lines, refuse_unmatched, unquoted
from avfeed._scan.number_parsing import numbers
from avfeed._storage import Blob, exists, open_blob

_LABELS = ("wrd", "ltr", "phn")
_BLOCK, _LONGEST_PATH = 1 << 20, 1 << 13
_ROW = re.compile(r"""[^\t]*[./:][^\t]*?\s*([\t;,])[\s"]*\d[\d.,' \u00a0\u202f]*[\s";,]*|[^\t]+(\t)\d+\s*""")
_MEANT_AS_ROW = re.compile(rf"\t|({'|'.join(map(re.escape, MEDIA_SUFFIXES))})\b", re.IGNORECASE)


class Tsv(NamedTuple):
    root: str  # as written
    names: pa.Array  # text
    lengths: NDArray[np.int64]


def looks_like(lines: list[str]) -> bool:
    """Whether the first lines of a file that has no header are a tsv's: rows of a name and a number follow a root."""
    first = next((number for number, line in enumerate(lines[:20]) if _separator(line)), None)
    return first is not None and (first > 0 or _separator(lines[0]) == "\t")


def read_tsv(address: str) -> Tsv:
    """Parse a tsv, touching none of the files that it names."""
    return _read_clean(address) or _read_any(address)


def read_tsv_strictly(address: str) -> Tsv:
    """Parse a tsv in which row k must be line k + 2, since label files are matched to it by line number."""
    if tsv := _read_clean(address):
        return tsv
    root, *lines = [line.strip() for line in each_line(address)] or [""]
    while lines and not lines[-1]:
        lines.pop()
    rows = [line.partition("\t") for line in lines]
    for number, (_, _, length) in enumerate(rows):
        if not length.strip(" ").isdecimal() or len(length) > 18:
            raise ManifestError(
                f'{address}, line {number + 2}: expected "path<TAB>samples", got {lines[number][:200]!r}'
            )
    return Tsv(root, from_strings(row[0] for row in rows), np.array([int(row[2]) for row in rows], np.int64))


def companions(address: str) -> list[str]:
    stem = re.sub(r"\.[^./]*$", "", address.removesuffix(".gz"))
    return [f"{stem}.{suffix}" for suffix in _LABELS]


def read(address: str) -> Rows:
    return labelled(address, read_tsv(address))


def labelled(address: str, tsv: Tsv) -> Rows:
    """The rows of a split, with the labels beside it."""
    columns = {"path": tsv.names, "num_samples": from_numbers(tsv.lengths), **read_labels(address, len(tsv.names))}
    return Rows(address, pa.table(columns), root=tsv.root, kind="audio", paths_checked=True)


def read_labels(address: str, count: int) -> dict[str, pa.Array]:
    """The columns that the label files beside a split of `count` rows give."""
    columns = {}
    for name, file in zip(_LABELS, companions(address), strict=True):
        if exists(file):
            labels = read_lines(file)
            if len(labels) < count or pc.not_equal(labels[count:], "").true_count:
                raise ManifestError(f"{file}: it has {len(labels)} lines, but {address} lists {count} files")
            columns[name] = labels[:count]
    if "ltr" in columns and "wrd" not in columns:
        words = pc.replace_substring(pc.replace_substring(columns["ltr"], " ", ""), "|", " ")
        columns["text"] = pc.utf8_trim_whitespace(words)
    return columns


def _read_clean(address: str) -> Tsv | None:
    """The fast path for a well-formed file: parse blocks on all cores. None if it needs the tolerant parser."""
    with open_blob(address) as blob:
        head, newline, _ = blob.read(0, min(blob.size, 4096)).partition(b"\n")
        root = head.decode("utf-8-sig", "replace").strip()
        if not newline or re.search(rb'[\0\t";,]|\r.|^# ', head) or "\ufffd" in root or blob.size == len(head) + 1:
            return None
        # Page faults cost more than parsing, so blocks go straight into the final arrays. Untouched pages are free.
        max_rows = blob.size // len("a\t1\n") + 1
        count = 0
        text, lengths = np.empty(blob.size, np.uint8), np.empty(max_rows, np.int64)
        offsets: NDArray[Any] = np.zeros(max_rows + 1, np.int32 if blob.size < 2**31 else np.int64)
        starts = range(len(head) + 1, blob.size, _BLOCK)
        with closing(map_chunks(partial(_read_block, blob), starts, description="Reading")) as blocks:  # type: ignore[type-var]
            for lines in blocks:
                if lines is None:
                    return None
                rows = slice(count, count + len(lines.ends))
                text[offsets[count] :][: len(lines.text)] = lines.text
                lengths[rows] = lines.numbers
                np.add(lines.ends, offsets[count], out=offsets[1:][rows], dtype=offsets.dtype)
                count = rows.stop
    names = text_array(offsets[: count + 1], pa.py_buffer(text[: offsets[count]]))
    return None if is_total(names[-1].as_py()) else Tsv(root, names, lengths[:count])


def _read_block(blob: Blob, start: int) -> Lines | None:
    """The lines that begin in one block."""
    data = blob.read(start - 1, min(_BLOCK + _LONGEST_PATH, blob.size - start + 1))
    first, end = (data.find(b"\n", place) + 1 or len(data) for place in (0, _BLOCK))
    return None if end == len(data) < blob.size - start + 1 else split_lines(memoryview(data)[first:end])


def _read_any(address: str) -> Tsv:
    lines, numbered = filled_lines(address)
    filled = pc.match_substring_regex(lines, r'[^\s;,"]')  # A spreadsheet's empty row is all separators.
    lines, numbered = lines.filter(filled), numbered.filter(filled)
    head = lines[:20].to_pylist()
    first = next((number for number, line in enumerate(head) if _separator(line)), min(1, len(head)))
    # The root and perhaps titles come before the first row. A malformed row must not be mistaken for them.
    first = next((number for number in range(1, first) if _MEANT_AS_ROW.search(head[number])), first)
    separator = next(filter(None, map(_separator, head)), "\t")
    root = _root(address, [line.rstrip(separator + " ").strip('"') for line in head[:first]], numbered)
    lines, numbered = lines[first:], numbered[first:]
    cell = rf'"(?:[^"]|"")*"|[^{separator}]+'
    fields = pc.extract_regex(lines, rf"^(?P<name>{cell}) *{separator} *(?P<length>{cell})[ {separator}]*$")
    rows = Rows(address, pa.table({}), numbered, separator=separator)
    refuse_unmatched(address, lines, numbered, fields, '"path<TAB>samples"')
    names, lengths = (pc.utf8_trim_whitespace(unquoted(fields.field(name))) for name in ("name", "length"))
    if len(names) and is_total(names[-1].as_py()):
        names, lengths = names[:-1], lengths[:-1]
    lengths = numbers(lengths, "length", rows, whole=True)
    row = pc.index(pc.or_(lengths.is_null(), pc.equal(names, "")), True).as_py()
    if row >= 0:
        raise ManifestError(f'{rows.place(row)}: expected "path<TAB>samples", got {lines[row].as_py()[:200]!r}')
    return Tsv(root, names, lengths.to_numpy())


def _root(address: str, above: list[str], numbered: pa.Array) -> str:
    options = [line for line in above if not line.startswith("# ")]
    if len(options) > 1:
        options = [line for line in options if re.match(r"[./~]|\S*$", line)] or options
    if len(options) > 1:
        raise ManifestError(
            f"{address}, line {numbered[above.index(options[1])]}: the root folder could be {options[0][:200]!r} or "
            f"{options[1][:200]!r}; leave only the root above the rows"
        )
    return options[0] if options else ""


def _separator(line: str) -> str | None:
    match = _ROW.fullmatch(line) if len(line) < 4096 else None
    return match and (match[1] or match[2])
