"""CSV and TSV: a header row that names a column of paths, then a row for each item.

Fields are split at tabs, commas, semicolons or bars, whichever the header has. Rows above the header are titles.
A header further down starts a file that was joined on, whose columns may be in another order.
"""

import csv
import importlib.util
import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import from_numbers
from avfeed._base.errors import ManifestError
from avfeed._catalog.arrays import flat
from avfeed._catalog.kinds import MEDIA_SUFFIXES, ending_in
from avfeed._scan.column_names import PATH_NAMES, path_columns, plain, recognise
from avfeed._scan.manifests.rows import MAX_COLUMNS, Rows, is_total
from avfeed._scan.manifests.text import MAX_LINE_BYTES, each_line, line_blocks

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
    line: int  # counted from 1; 0 if the names are not in the file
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
        elif any(is_media_name(cell) for header in options for cell in header.names):
            break
    return single


def is_media_name(cell: str) -> bool:
    return cell.strip().lower().endswith(MEDIA_SUFFIXES)


def split(line: str, separator: str) -> list[str]:
    reader = _csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def read(address: str, header: Header, quoted: bool | None = None) -> Rows:
    """Read the rows below a header. If `quoted` is None, a quote that spans whole rows is not taken as quoting."""
    named = [plain(name) for name in header.names if name]
    if len(header.names) > MAX_COLUMNS:
        raise ManifestError(f"{address}, line {header.line}: over {MAX_COLUMNS} columns, which is the limit")
    if twice := [name for name in named if named.count(name) > 1]:
        raise ManifestError(f"{address}, line {header.line}: two columns are called {twice[0]!r}")
    if (rows := _read_plain(address, header, quoted)) is not None:
        return rows
    try:
        return _table(address, header, quoted)
    except _BadQuotesError:
        if quoted is not None or header.separator not in "\t|":
            raise
    # Programs write tab-separated text without quoting, and then a quote mark is only a character of the text.
    return _table(address, header, False)


def _read_plain(address: str, header: Header, quoted: bool | None) -> Rows | None:
    """The fast path, by Arrow's parser, for a file whose every line is a row of unquoted fields that names media."""
    import pyarrow.csv

    path = (path_columns(header.names, None) or header.names)[0]
    if not all(header.names):
        return None
    read_block = partial(
        pyarrow.csv.read_csv,
        read_options=pyarrow.csv.ReadOptions(
            column_names=header.names, use_threads=False, block_size=2 * MAX_LINE_BYTES
        ),
        parse_options=pyarrow.csv.ParseOptions(delimiter=header.separator, quote_char=False, ignore_empty_lines=False),
        convert_options=pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(header.names, pa.large_string())),
    )
    parts: dict[str, list[pa.Array]] = {name: [] for name in header.names}
    above = header.line
    for lines in line_blocks(address):
        text, above = "\n".join(lines[above:]), max(above - len(lines), 0)
        if "\ufeff" in text or (quoted is not False and '"' in text) or (lines and not lines[-1].strip()):
            return None
        if not text:
            continue
        try:
            block = read_block(pa.py_buffer(text.encode()))
        except pa.ArrowInvalid:
            return None
        for name, arrays in parts.items():
            arrays.append(pc.utf8_trim_whitespace(flat(block[name])))
        if ending_in(parts[path][-1], MEDIA_SUFFIXES).false_count:
            return None
    if not parts[path]:
        return None
    table = pa.table({name: pa.concat_arrays(parts.pop(name)) for name in header.names})
    return Rows(address, table, from_numbers(header.line + 1 + np.arange(len(table))), separator=header.separator)


def _table(address: str, header: Header, quoted: bool | None) -> Rows:
    records = _records(address, header, quoted)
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
    if last and is_total(last[0]) and not any(is_media_name(cell) or "/" in cell for cell in last):
        table = table[:-1]
    return Rows(address, table, pa.concat_arrays(lines), separator=header.separator)


def _records(address: str, header: Header, quoted: bool | None) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and its cells, as many as the header has and in its order."""
    separator, quoting = header.separator, csv.QUOTE_NONE if quoted is False else csv.QUOTE_MINIMAL
    after_quote = re.compile(rf'(?<=[^"]") +(?={re.escape(separator)}|$)')
    lines = (
        # Joining files that each begin with a BOM leaves some at the starts of lines.
        (after_quote.sub("", line) if '" ' in line and quoted is not False else line).lstrip("\ufeff") + "\n"
        for line in islice(each_line(address), header.line, None)
    )
    reader = _csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    header_cells = _header_cells(header)
    current, order = header, None
    number = header.line + 1
    try:
        for cells in reader:
            following = header.line + reader.line_num + 1
            if following > number + 1 and quoted is None:
                _refuse_swallowed_rows(cells, current)
            if not header_cells.isdisjoint(cells) and _is_header(cells, header):
                current = Header(number, separator, [cell.strip() for cell in cells])
                order = _column_order(address, current, header)
            elif "".join(cells).strip():
                if len(cells) != len(current.names):
                    cells = _fit_to_header(cells, current, f"{address}, line {number}")
                yield number, cells if order is None else [cells[place] for place in order]
            number = following
    except _csv.Error as error:
        raise _BadQuotesError(
            f'{address}, line {number}: {error}; a quote inside a quoted field is written ""'
        ) from None


def _refuse_swallowed_rows(cells: list[str], header: Header) -> None:
    """An open quote swallows whole rows, up to the next quote mark. Raise if a field of several lines holds one."""
    separator = header.separator
    inner = [cell for cell in cells if "\n" in cell and separator in cell]
    names_media = any(is_media_name(cell) for cell in cells if "\n" not in cell)
    for field in inner:
        pieces = [piece for line in field.split("\n") if separator in line for piece in line.split(separator)]
        if names_media:
            swallowed = any(map(is_media_name, pieces))
        else:  # The paths are folders or have no suffix, so go by the shape of the lines.
            lines = separator.join(cells).split("\n")
            swallowed = all(line.count(separator) >= len(header.names) - 1 for line in lines if line.strip())
        if swallowed or separator in "\t|":
            raise _csv.Error(
                "a quote opens here and closes rows later; if that is one field, say so with format='csv'; otherwise "
                "put the field in quotes"
            )


def _header_cells(header: Header) -> frozenset[str]:
    """Cells of which a header has at least one. Few rows do, so the others need no closer look."""
    names = {*PATH_NAMES, *filter(None, header.names)}
    return frozenset(form for name in names for form in (name, name.lower(), name.upper(), name.title()))


def _is_header(cells: list[str], first: Header) -> bool:
    names = [cell.strip() for cell in cells if cell.strip()]
    own = {plain(name) for name in first.names if name}
    if set(map(plain, names)) == own:
        return True
    if any(is_media_name(name) or "/" in name or name[0].isdigit() for name in names):
        return False
    known = recognise(names, {}, None)
    return "path" in known.values() and len({*known, *(name for name in names if plain(name) in own)}) > 1


def _column_order(address: str, later: Header, first: Header) -> list[int] | None:
    """Where each of the first header's columns is under a later header, or None if in the same place."""

    def meanings(header: Header) -> list[str]:
        known = recognise(header.names, {}, None)
        return [known.get(name, plain(name)) for name in header.names]

    wanted, given = meanings(first), meanings(later)
    if wanted == given:
        return None
    if sorted(filter(None, wanted)) != sorted(filter(None, given)):
        raise ManifestError(
            f"{address}, line {later.line}: a second header, with the columns {later.names} in place of "
            f"{first.names}; keep the files apart, and give a list of them as the source"
        )
    return [given.index(name) if name else 0 for name in wanted]


def _fit_to_header(cells: list[str], header: Header, place: str) -> list[str]:
    """Pad or trim a row to the header's width, allowing spare separators at the end of a row or of the header."""
    width = len(header.names)
    needed = max(number for number, name in enumerate(header.names, 1) if name)
    if len(cells) < needed or "".join(cells[width:]).strip():
        hint = f"; put quotes around a field that has a {header.separator!r} in it" if len(cells) > width else ""
        raise _BadQuotesError(
            f"{place}: expected {needed} fields, as in {'the header' if header.line else 'names='}, got {len(cells)}: "
            f"{header.separator.join(cells)[:200]!r}{hint}"
        )
    return (cells + [""] * width)[:width]
