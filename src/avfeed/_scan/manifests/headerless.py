"""A table with no header, whose columns `names=` gives. Its fields are split as a CSV's are, or else at spaces."""

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError
from avfeed._scan.column_names import recognise
from avfeed._scan.manifests import delimited
from avfeed._scan.manifests.format import Manifest
from avfeed._scan.manifests.rows import Rows
from avfeed._scan.manifests.text import filled_lines, unquoted


def read(manifest: Manifest, separators: str = delimited.SEPARATORS, quoted: bool | None = None) -> Rows:
    names = list(manifest.options.names or ())
    sample = manifest.filled_lines[:20]
    # A separator of fields is in nearly every line, and a comma of the text is not.
    fitting = {each: sum(_fits(line, each, len(names)) for line in sample) for each in separators}
    best = max(fitting, key=fitting.__getitem__)
    known = recognise(names, manifest.options.rename, manifest.options.kind)
    separated = len(names) > 1 and 2 * fitting[best] > len(sample) and not _splits_a_sentence(sample[0], best)
    if len(separators) > 1 and not separated:
        return _split_at_spaces(manifest.address, names, known)
    return delimited.read(manifest.address, delimited.Header(0, best, names), quoted)


def _fits(line: str, separator: str, width: int) -> bool:
    cells = delimited.split(line, separator)
    return len(cells) >= width and not any(cells[width:])


def _splits_a_sentence(line: str, separator: str) -> bool:
    """Whether the first field goes on after a file's suffix, as in "a.wav Well, hello"."""
    return separator == "," and any(delimited.is_media_name(word) for word in line.partition(",")[0].split()[:-1])


def _split_at_spaces(address: str, names: list[str], known: dict[str, str]) -> Rows:
    """Only one column can hold spaces: the text, or without one the path."""
    lines, numbers = filled_lines(address)
    by_meaning = {new: old for old, new in known.items()}
    wide = by_meaning.get("text") or by_meaning.get("path")
    patterns = (".+?" if name == wide else r"\S+" for name in names)
    fields = (f'(?P<f{place}>"[^"]*"|{pattern})' for place, pattern in enumerate(patterns))
    cells = pc.extract_regex(lines, "^" + r"\s+".join(fields) + "$")
    rows = Rows(address, pa.table({}), numbers)
    if cells.null_count:
        row = pc.index(cells.is_null(), True).as_py()
        raise ManifestError(
            f"{rows.place(row)}: expected {len(names)} fields, as in names=, got {lines[row].as_py()[:200]!r}"
        )
    columns = {name: cells.field(place) for place, name in enumerate(names) if name}
    if path := by_meaning.get("path"):
        columns[path] = unquoted(columns[path])
    return Rows(address, pa.table(columns), numbers, separator=" ")
