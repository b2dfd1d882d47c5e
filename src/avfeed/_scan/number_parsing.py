"""Parses numbers in a manifest's cells, which may have decimal commas, digit groups, gaps, or the form h:mm:ss."""

import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError
from avfeed._catalog.arrays import is_number, is_text
from avfeed._scan.manifests.rows import Rows

_NOTHING = ("", "na", "n/a", "nan", "null", "none", "-")

_GAP = r"^(|na|#?n/a|nan|null)$"  # as R, pandas, spreadsheets and databases write a missing number
_INTEGER = r"(0|-?[1-9][0-9]{0,17})"
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[,.' \u00a0\u202f\u2019])\d{3}((?P=mark)\d{3})*(?P<rest>[.,]\d+)?")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d+)?)")


def inferred(column: pa.Array, *, decimal_comma: bool = False, is_id: bool = False) -> pa.Array:
    """Convert a text column to numbers if every cell is a plainly formatted number. So `007` stays text.

    Decimals stay text if converting would lose information: if both `1.1` and `1.10` occur, or `1.10` in an id.
    """
    filled = pc.if_else(pc.match_substring_regex(column, _GAP, ignore_case=True), None, column)
    if filled.null_count == len(filled):
        return column
    if _all_match(filled, _INTEGER):
        return filled.cast(pa.int64())
    for mark, thousands in ((".", ","), (",", ".")) if decimal_comma else ((".", ","),):
        group = f"[{thousands} \u00a0\u202f']"
        grouped = rf"-?[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+[{mark}][0-9]+"
        ungrouped = rf"(-0|{_INTEGER})([{mark}][0-9]+([eE][-+]?[0-9]+)?)?"
        if _all_match(filled, f"{ungrouped}|{grouped}"):
            decimals = pc.replace_substring(pc.replace_substring_regex(filled, group, ""), mark, ".")
            return column if _are_names(decimals, is_id) else decimals.cast(pa.float64())
    return column


def _all_match(cells: pa.Array, pattern: str) -> bool:
    """Whether all cells that are not null match. The first few settle it for most columns of text."""
    parts = (cells[:64], cells)
    return not any(pc.match_substring_regex(part, f"^({pattern})$").false_count for part in parts)


def _are_names(decimals: pa.Array, is_id: bool) -> bool:
    # "3" and "3.0" are one number, also as an id: pandas writes the second for a column of integers with gaps.
    spellings = pc.unique(pc.replace_substring_regex(decimals.drop_null(), r"\.0$", ""))
    if is_id:
        return any(repr(float(text)).removesuffix(".0") != text for text in spellings.to_pylist())
    fractions = spellings.filter(pc.match_substring_regex(spellings, r"\.[0-9]*[1-9][0-9]*$"))
    return bool(pc.count_distinct(fractions.cast(pa.float64())).as_py() < len(fractions))


def numbers(column: pa.Array, name: str, rows: Rows, *, whole: bool) -> pa.Array:
    """A column of counts (int64) or seconds (float64), none negative, with nulls for empty cells."""
    if is_text(column):
        column = _parsed(column, name, rows, whole)
    elif not (is_number(column) or pa.types.is_null(column.type) or pa.types.is_decimal(column.type)):
        raise ManifestError(f"{rows.source}: column {name!r} should hold numbers, but holds {column.type}")
    lowest = 1 if name == "sample_rate" else 0
    if pa.types.is_signed_integer(column.type) and whole and (pc.min(column).as_py() or 0) >= lowest:
        return column.cast(pa.int64())
    values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    wrong = (values < lowest) | (values > (2**53 if whole else 1e9))
    if whole:
        wrong |= np.floor(values) < values
    if wrong.any():
        row = int(wrong.argmax())
        raise ManifestError(f"{rows.place(row)}: {values[row]:g} is not a possible {name}")
    column = pa.array(values, from_pandas=True)
    return column.cast(pa.int64()) if whole else column


def _parsed(column: pa.Array, name: str, rows: Rows, whole: bool) -> pa.Array:
    if pc.all(pc.match_substring_regex(column, r"^[0-9]{1,15}$" if whole else r"^[0-9]+(\.[0-9]+)?$")).as_py():
        return column.cast(pa.int64() if whole else pa.float64())
    cells = [(cell or "").strip() for cell in column.to_pylist()]
    # "1,234" may be either of two numbers. The column's other cells, or semicolons between fields, can tell which.
    marks = {match[1] for cell in cells if not _EITHER.fullmatch(cell) and (match := re.search(r"([.,])\d+$", cell))}
    decimal = None if whole or len(marks) > 1 else next(iter(marks), "," if rows.separator == ";" else ".")
    values: list[float | None] = []
    for row, cell in enumerate(cells):
        if _EITHER.fullmatch(cell) and ("." in cell if whole else decimal is None or decimal not in cell):
            raise ManifestError(
                f"{rows.place(row)}: {name} {cell!r} could be {re.sub('[.,]', '', cell)} or {cell.replace(',', '.')}; "
                "write numbers with a decimal point and no thousands separator"
            )
        try:
            values.append(None if cell.lower() in _NOTHING else _number(cell, whole))
        except ValueError:
            unit = "a whole number" if whole else "seconds"
            raise ManifestError(f"{rows.place(row)}: expected {unit} for {name}, got {cell[:80]!r}") from None
    return pa.array(values, pa.float64())


def _number(cell: str, whole: bool) -> float:
    if not whole and (clock := _CLOCK.fullmatch(cell)):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    if (whole or not _EITHER.fullmatch(cell)) and (match := _GROUPED.fullmatch(cell)):
        if (match["rest"] or "_")[0] == match["mark"]:
            raise ValueError(cell)
        cell = cell.replace(match["mark"], "")
    cell = cell.replace(",", ".")
    if not _PLAIN.fullmatch(cell) or math.isinf(value := float(cell)):
        raise ValueError(cell)
    return value
