"""CSV and TSV: a header row that names a column of paths, then a row for each item.

Fields are split at tabs, commas, semicolons or bars, whichever the header has. Rows above the header are titles.
"""

import csv
import importlib.util
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError
from avfeed._catalog.kinds import MEDIA_SUFFIXES
from avfeed._scan.columns import plain, recognise
from avfeed._scan.manifests.rows import MAX_COLUMNS, Rows, is_total
from avfeed._scan.manifests.text import MAX_LINE_BYTES, each_line

SEPARATORS = "\t,;|"
_BLOCK = 1 << 15


def _private_csv() -> Any:
    """A separate instance of the parser behind `csv`, which takes fields as long as a line may be.

    `csv.field_size_limit` is shared by the whole process, so raising and restoring it would race with other threads.
    """
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_LINE_BYTES)
    return module


_csv = _private_csv()


class Header(NamedTuple):
    line: int  # counted from 1
    separator: str
    names: list[str]


class _BadQuotesError(ManifestError):
    pass


def find_header(lines: list[str], rename: Mapping[str, str]) -> Header | None:
    """The first row near the top that names a column of paths. A multi-column row wins over a one-column row."""
    single = None
    for number, line in enumerate(lines[:50], 1):
        options = [Header(number, separator, split(line, separator)) for separator in SEPARATORS]
        headers = [header for header in options if "path" in recognise(header.names, rename, None).values()]
        if headers:
            best = max(headers, key=lambda header: len(header.names))
            if sum(map(bool, best.names)) > 1:
                return best
            single = single or best
        elif any(cell.lower().endswith(MEDIA_SUFFIXES) for header in options for cell in header.names):
            break
    return single


def split(line: str, separator: str) -> list[str]:
    reader = _csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def read(address: str, header: Header) -> Rows:
    named = [plain(name) for name in header.names if name]
    if len(header.names) > MAX_COLUMNS:
        raise ManifestError(f"{address}, line {header.line}: over {MAX_COLUMNS} columns, which is the limit")
    if twice := [name for name in named if named.count(name) > 1]:
        raise ManifestError(f"{address}, line {header.line}: two columns are called {twice[0]!r}")
    try:
        return _table(address, header, csv.QUOTE_MINIMAL)
    except _BadQuotesError:
        if header.separator not in "\t|":
            raise
    # Programs write tab-separated text without quoting, and then a quote mark is only a character of the text.
    return _table(address, header, csv.QUOTE_NONE)


def _table(address: str, header: Header, quoting: int) -> Rows:
    records = _records(address, header, quoting)
    parts: list[list[pa.Array]] = [[pa.array([], pa.large_string())] for _ in header.names]
    lines = [pa.array([], pa.int64())]
    while block := list(islice(records, _BLOCK)):
        numbers, cells = zip(*block, strict=True)
        lines.append(pa.array(numbers, pa.int64()))
        for part, column in zip(parts, zip(*cells, strict=True), strict=True):
            part.append(pc.utf8_trim_whitespace(pa.array(column, pa.large_string())))
    columns = {name: pa.concat_arrays(part) for name, part in zip(header.names, parts, strict=True) if name}
    table = pa.table(columns)
    last = [column[-1].as_py() for column in columns.values() if len(column)]
    if last and is_total(last[0]) and not any(cell.lower().endswith(MEDIA_SUFFIXES) or "/" in cell for cell in last):
        table = table[:-1]
    return Rows(address, table, pa.concat_arrays(lines), separator=header.separator)


def _records(address: str, header: Header, quoting: int) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and its cells, as many as the header has."""
    separator, width = header.separator, len(header.names)
    needed = max(number for number, name in enumerate(header.names, 1) if name)
    after_quote = re.compile(rf'(?<=[^"]") +(?={re.escape(separator)}|$)')
    lines = (
        (after_quote.sub("", line) if '" ' in line and quoting != csv.QUOTE_NONE else line) + "\n"
        for line in islice(each_line(address), header.line, None)
    )
    reader = _csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    number = header.line + 1
    try:
        for cells in reader:
            following = header.line + reader.line_num + 1
            # An open quote swallows whole rows, up to the next quote mark.
            if following > number + 1 and separator in "\t|" and any("\n" in c and separator in c for c in cells):
                raise _csv.Error("a quote is never closed")
            if "".join(cells).strip() and not (cells[0] == header.names[0] and cells == header.names):
                if len(cells) != width:
                    cells = _fit_to_header(cells, header, needed, f"{address}, line {number}")
                yield number, cells
            number = following
    except _csv.Error as error:
        raise _BadQuotesError(
            f'{address}, line {number}: {error}; a quote inside a quoted field is written ""'
        ) from None


def _fit_to_header(cells: list[str], header: Header, needed: int, place: str) -> list[str]:
    """Pad or trim a row to the header's width, allowing spare separators at the end of a row or of the header."""
    width = len(header.names)
    if len(cells) < needed or "".join(cells[width:]).strip():
        hint = f"; put quotes around a field that has a {header.separator!r} in it" if len(cells) > width else ""
        raise _BadQuotesError(
            f"{place}: expected {needed} fields, as in the header, got {len(cells)}: "
            f"{header.separator.join(cells)[:200]!r}{hint}"
        )
    return (cells + [""] * width)[:width]
