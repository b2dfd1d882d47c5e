"""A table with no header, whose columns `names=` gives. Its fields are split as a CSV's are, or else at spaces."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._catalog.kinds import MEDIA_SUFFIXES
from avfeed._scan.column_names import recognise
from avfeed._scan.manifests import delimited
from avfeed._scan.manifests.format import Manifest
from avfeed._scan.manifests.rows import Rows
from avfeed._scan.manifests.text import filled_lines, refuse_unmatched, unquoted

_CLASS_NAME = r"[^\d\s].*?|\S+"  # words, or one number
_MEDIA_PATH = f".+?(?i:{'|'.join(map(re.escape, MEDIA_SUFFIXES))})"


def read(manifest: Manifest, separators: str = delimited.SEPARATORS, quoted: bool | None = None) -> Rows:
    names = list(manifest.options.names or ())
    sample = manifest.filled_lines[:20]
    known = recognise(names, manifest.options.rename, manifest.options.kind)
    place = next((names.index(old) for old, new in known.items() if new == "path"), 0)
    paths = {each: [row[place] for line in sample if (row := _fields(line, each, len(names)))] for each in separators}
    # A separator of fields leaves the files' names whole, and is in nearly every line. A comma of the text is not.
    whole = {each: sum(map(delimited.is_media_name, cells)) for each, cells in paths.items()}
    best = max(separators, key=lambda each: (whole[each], len(paths[each]), each in "\t|"))
    separated = len(names) > 1 and 2 * len(paths[best]) > len(sample) and not _splits_a_sentence(paths[best][0], best)
    if len(separators) > 1 and not separated:
        return _split_at_spaces(manifest.address, names, known)
    return delimited.read(manifest.address, delimited.Header(0, best, names), quoted)


def _fields(line: str, separator: str, width: int) -> list[str] | None:
    """A line's fields, if it has this many. Between tabs or bars, a quote mark may be only a character of the text."""
    splits = [delimited.split(line, separator), *([line.split(separator)] if separator in "\t|" else [])]
    return next((cells for cells in splits if len(cells) >= width and not any(cells[width:])), None)


def _splits_a_sentence(path: str, separator: str) -> bool:
    """Whether the field of the path goes on after a file's suffix, as in "a.wav Well, hello"."""
    return separator in ",;" and any(map(delimited.is_media_name, path.split()[:-1]))


def _split_at_spaces(address: str, names: list[str], known: dict[str, str]) -> Rows:
    """One column may hold spaces: the text, or without one the path. So may a path that ends in a media suffix."""
    lines, numbers = filled_lines(address)
    by_meaning = {new: old for old, new in known.items()}
    path, text = by_meaning.get("path"), by_meaning.get("text")
    cells = _extracted(lines, names, {text or path: ".+?"})
    if path == names[0]:  # Its suffix ends it, so a text after it can hold spaces too, or else the name of a class.
        patterns = {path: _MEDIA_PATH, text or by_meaning.get("label"): ".+?" if text else _CLASS_NAME}
        cells = pc.coalesce(_extracted(lines, names, patterns), cells)
    refuse_unmatched(address, lines, numbers, cells, f"{len(names)} fields, as in names=")
    columns = {name: cells.field(place) for place, name in enumerate(names) if name}
    if path:
        columns[path] = unquoted(columns[path])
    return Rows(address, pa.table(columns), numbers, separator=" ")


def _extracted(lines: pa.Array, names: list[str], patterns: dict[str | None, str]) -> pa.Array:
    """Each line's fields. A field with no pattern of its own is one word, and any field may be quoted."""
    word = r"\S+"
    fields = (f'(?P<f{place}>"[^"]*"|{patterns.get(name, word)})' for place, name in enumerate(names))
    return pc.extract_regex(lines, "^" + r"\s+".join(fields) + "$")
