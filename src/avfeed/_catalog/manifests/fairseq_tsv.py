"""fairseq's `<split>.tsv`.

Line 1 is the root folder, and may be empty. Every other line is `name<TAB>samples`; a name may be absolute, or a
byte range `archive:offset:length`. Beside it, `<split>.wrd`, `.ltr` and `.phn` have a line of labels for each.
"""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from avfeed._catalog.arrays import flat, text_buffers
from avfeed._catalog.columns import numbers
from avfeed._catalog.manifests.rows import Rows
from avfeed._catalog.manifests.text import MAX_LINE_BYTES, filled_lines, read_lines, unquoted
from avfeed._errors import ManifestError
from avfeed._storage import exists, open_blob

_LABELS = ("wrd", "ltr", "phn")
_ROW = re.compile(r"""[^\t]*[./:][^\t]*?\s*([\t;,])[\s"]*\d[\d.,' \u00a0\u202f]*[\s";,]*|[^\t]+(\t)\d+\s*""")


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


def companions(address: str) -> list[str]:
    stem = re.sub(r"\.[^./]*$", "", address.removesuffix(".gz"))
    return [f"{stem}.{suffix}" for suffix in _LABELS]


def read(address: str) -> Rows:
    return labelled(address, read_tsv(address))


def labelled(address: str, tsv: Tsv) -> Rows:
    """The rows of a split, with the labels beside it."""
    columns = {"path": tsv.names, "num_samples": pa.array(tsv.lengths)}
    for name, file in zip(_LABELS, companions(address), strict=True):
        if exists(file):
            labels = read_lines(file)
            if len(labels) < len(tsv.names) or pc.not_equal(labels[len(tsv.names) :], "").true_count:
                raise ManifestError(f"{file}: it has {len(labels)} lines, but {address} lists {len(tsv.names)} files")
            columns[name] = labels[: len(tsv.names)]
    if "ltr" in columns and "wrd" not in columns:
        words = pc.replace_substring(pc.replace_substring(columns["ltr"], " ", ""), "|", " ")
        columns["text"] = pc.utf8_trim_whitespace(words)
    return Rows(address, pa.table(columns), root=tsv.root, kind="audio", paths_checked=True)


def _read_clean(address: str) -> Tsv | None:
    """Read a file as a program writes it, at Arrow's speed. None if it needs any care."""
    with open_blob(address) as blob:
        head, newline, _ = blob.read(0, min(blob.size, 4096)).partition(b"\n")
        if not newline or re.search(rb'[\0\t";,\x1f]|\r.', head):
            return None
        file = blob.file()
        file.seek(len(head) + 1)
        try:
            root = head.decode("utf-8-sig").strip()
            table = pyarrow.csv.read_csv(
                file,
                pyarrow.csv.ReadOptions(column_names=["name", "length"], block_size=MAX_LINE_BYTES // 8),
                pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
                pyarrow.csv.ConvertOptions(column_types={"name": pa.string(), "length": pa.int64()}, null_values=[]),
            )
        except (pa.ArrowInvalid, UnicodeError):
            return None
    names, lengths = flat(table["name"]), flat(table["length"]).to_numpy()
    offsets, data = text_buffers(names)
    if not len(names) or lengths.min() < 0 or (offsets[1:] == offsets[:-1]).any():
        return None
    text = np.frombuffer(data, np.uint8)
    if min(text[offsets[:-1]].min(), text[offsets[1:] - 1].min()) <= ord('"'):  # a space or a quote around a name
        return None
    return Tsv(root, names, lengths)


def _read_any(address: str) -> Tsv:
    lines, numbered = filled_lines(address)
    filled = pc.match_substring_regex(lines, r'[^\s;,"]')  # A spreadsheet's empty row is all separators.
    lines, numbered = lines.filter(filled), numbered.filter(filled)
    head = lines[:20].to_pylist()
    first = next((number for number, line in enumerate(head) if _separator(line)), min(1, len(head)))
    # What stands between the root and the first row is a bad row; what stands above the root is a title.
    first = next((number for number in range(1, first) if "\t" in head[number]), first)
    separator = next(filter(None, map(_separator, head)), "\t")
    root = head[first - 1].rstrip(separator + " ").strip('"') if first else ""
    lines, numbered = lines[first:], numbered[first:]
    cell = rf'"(?:[^"]|"")*"|[^{separator}]+'
    fields = pc.extract_regex(lines, rf"^(?P<name>{cell}) *{separator} *(?P<length>{cell})[ {separator}]*$")
    rows = Rows(address, pa.table({}), numbered, separator=separator)
    if fields.null_count:
        row = pc.index(fields.is_null(), True).as_py()
        raise ManifestError(f'{rows.place(row)}: expected "path<TAB>samples", got {lines[row].as_py()[:200]!r}')
    names, lengths = (pc.utf8_trim_whitespace(unquoted(fields.field(name))) for name in ("name", "length"))
    lengths = numbers(lengths, "the length", rows, whole=True)
    if (row := pc.index(pc.or_(lengths.is_null(), pc.equal(names, "")), True).as_py()) >= 0:
        raise ManifestError(f'{rows.place(row)}: expected "path<TAB>samples", got {lines[row].as_py()[:200]!r}')
    return Tsv(root, names, lengths.to_numpy())


def _separator(line: str) -> str | None:
    match = _ROW.fullmatch(line) if len(line) < 4096 else None
    return match and (match[1] or match[2])
