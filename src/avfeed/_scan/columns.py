"""From a manifest's columns to a catalog's: their usual names, and numbers as people write them."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError
from avfeed._catalog.arrays import flat, is_number, is_text
from avfeed._catalog.kinds import VIDEO_OR_FRAMES
from avfeed._scan.manifests.rows import Rows

_PATHS = {
    "audio": ("audio_filepath", "audio_path", "audio_file", "audio", "wav", "wav_path", "wav_file", "wav_filename"),
    "video": ("video_filepath", "video_path", "video_file", "video"),
    "image": ("image_filepath", "image_path", "image_file", "image", "img"),
}
_ANY_PATH = ("file_name", "filename", "filepath", "file_path", "file")
_USUAL = {
    "text": ("transcript", "transcription", "sentence", "caption", "txt", "wrd", "tgt_text", "normalized_text"),
    "label": ("class", "cls"),
    "offset": ("start", "start_time", "start_seconds", "begin"),
    "end": ("end_time", "end_seconds", "stop"),
    "duration": ("duration_seconds", "duration_s", "dur"),
    "num_samples": ("n_samples", "nsamples"),
    "sample_rate": ("sampling_rate", "samplerate", "sr"),
    "task": (),
    "Q": (),
    "expand_wav": (),
}
_SECONDS = ("offset", "end", "duration", "file_duration")
_COUNTS = ("num_samples", "sample_rate")
_TEXTS = ("path", "text", "task", "Q")
_NOTHING = ("", "na", "n/a", "nan", "null", "none", "-")

_GAP = r"^(|na|#?n/a|nan|null)$"  # as R, pandas, spreadsheets and databases write a missing number
_INTEGER = r"(0|-?[1-9][0-9]{0,17})"
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[,.' \u00a0\u202f\u2019])\d{3}((?P=mark)\d{3})*(?P<rest>[.,]\d+)?")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d+)?)")


def plain(name: str) -> str:
    """A column's name without regard to letter case or spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def recognise(names: Iterable[str], rename: Mapping[str, str], kind: str | None) -> dict[str, str]:
    """Map a manifest's known column names, such as `audio` or `sentence`, to the catalog's."""
    spelt = {plain(name): name for name in sorted(names)}  # Of "Path" and "path", the second.
    found = {spelt[plain(old)]: new for old, new in rename.items() if plain(old) in spelt}
    kinds = ("video", "image") if kind == VIDEO_OR_FRAMES else (kind,)
    # A column named for the wanted kind comes first, then `file` and the like, then those named for other kinds.
    preferred = _PATHS.get(kinds[0] or "", ())
    fallbacks = (name for other in (*kinds, *_PATHS) for name in _PATHS.get(other or "", ()))
    paths = (*preferred, *_ANY_PATH, *fallbacks, "url")
    for target, others in {"path": paths, **_USUAL}.items():
        free = [spelt[name] for name in (target.lower(), *others) if name in spelt and spelt[name] not in found]
        if free and target not in found.values():
            found[free[0]] = target
    return found


def renamed(table: pa.Table, rename: Mapping[str, str], found: Mapping[str, str], source: str) -> pa.Table:
    """Validate `rename`, and apply the mapping `found`. A column whose name is taken becomes `stated_NAME`."""
    if missing := [old for old in rename if plain(old) not in map(plain, table.column_names)]:
        raise ManifestError(
            f"{source}: rename= maps the source's column names to avfeed's, "
            f"but there is no column {missing[0]!r} among {table.column_names}"
        )
    taken = set(found.values())
    return table.rename_columns([found.get(n, f"stated_{n}" if n in taken else n) for n in table.column_names])


def normalise(rows: Rows, rename: Mapping[str, str], kind: str | None) -> pa.Table:
    """Give a manifest's columns their catalog names and types, or raise an error that names the line."""
    if not rows.table.num_rows:
        raise ManifestError(f"{rows.source}: it lists no items")
    found = recognise(rows.table.column_names, rename, kind)
    table = renamed(rows.table, rename, found, rows.source)
    if "path" not in table.column_names:
        raise ManifestError(
            f"{rows.source}: none of the columns {table.column_names} is known to hold paths; "
            "say which does with rename={'column': 'path'} or --rename column=path"
        )
    columns = {}
    for name in sorted(table.column_names, key=lambda name: name != "path"):
        column = flat(table[name])
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if name in (*_SECONDS, *_COUNTS):
            column = numbers(column, name, rows, whole=name in _COUNTS)
        elif name in _TEXTS:
            column = _texts(column, name, rows)
        elif rows.separator is not None:
            column = inferred(column, decimal_comma=rows.separator == ";")
            name = name if name in found.values() else name.lower()
        columns[name] = column
    _check_paths(columns, rows)
    _settle_spans(columns, rows)
    if "row_id" in columns and not _are_ids(columns["row_id"]):
        columns["stated_row_id"] = columns.pop("row_id")
    if "error" in columns:
        columns["stated_error"] = columns.pop("error")
    return pa.table(columns)


def inferred(column: pa.Array, *, decimal_comma: bool = False) -> pa.Array:
    """Text as numbers, if every cell is a number as a program would write it. So `007` stays text."""
    filled = pc.if_else(pc.match_substring_regex(column, _GAP, ignore_case=True), None, column)
    if filled.null_count == len(filled):
        return column
    if pc.all(pc.match_substring_regex(filled, f"^{_INTEGER}$")).as_py():
        return filled.cast(pa.int64())
    for mark, thousands in ((".", ","), (",", ".")) if decimal_comma else ((".", ","),):
        group = f"[{thousands} \u00a0\u202f']"
        grouped = rf"-?[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+[{mark}][0-9]+"
        ungrouped = rf"(-0|{_INTEGER})([{mark}][0-9]+([eE][-+]?[0-9]+)?)?"
        if pc.all(pc.match_substring_regex(filled, f"^({ungrouped}|{grouped})$")).as_py():
            return pc.replace_substring(pc.replace_substring_regex(filled, group, ""), mark, ".").cast(pa.float64())
    return column


def numbers(column: pa.Array, name: str, rows: Rows, *, whole: bool) -> pa.Array:
    """A column of counts (int64) or seconds (float64), none negative, with nulls for empty cells."""
    if is_text(column):
        column = _parsed(column, name, rows, whole)
    elif not (is_number(column) or pa.types.is_null(column.type) or pa.types.is_decimal(column.type)):
        raise ManifestError(f"{rows.source}: column {name!r} should hold numbers, but holds {column.type}")
    if pa.types.is_signed_integer(column.type) and whole and (pc.min(column).as_py() or 0) >= (name == "sample_rate"):
        return column.cast(pa.int64())
    values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    wrong = (values < (name == "sample_rate")) | (values > (2**53 if whole else 1e9))
    if (wrong := wrong | (whole & (np.floor(values) < values))).any():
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


def _texts(column: pa.Array, name: str, rows: Rows) -> pa.Array:
    if name == "path" and pa.types.is_struct(column.type) and column.type.get_field_index("path") >= 0:
        column = pc.struct_field(column, "path")  # as Hugging Face writes its audio and video columns
    if pa.types.is_nested(column.type):
        if name != "path":
            return column
        raise ManifestError(f"{rows.source}: the paths should be text, but are {column.type}")
    try:
        return column if is_text(column) else column.cast(pa.string())
    except pa.ArrowException as error:
        raise ManifestError(f"{rows.source}: column {name!r} should be text, but is {column.type}") from error


def _check_paths(columns: dict[str, pa.Array], rows: Rows) -> None:
    if not rows.paths_checked:
        columns["path"] = pc.utf8_trim_whitespace(columns["path"])
        if (row := pc.index(columns["path"].fill_null(""), "").as_py()) >= 0:
            raise ManifestError(f"{rows.place(row)}: this item has no path")
    if (more := columns.get("expand_wav")) is not None:
        try:
            columns["expand_wav"] = more.cast(pa.list_(pa.string()))
        except pa.ArrowException:
            raise ManifestError(f"{rows.source}: expand_wav should hold lists of paths, not {more.type}") from None
        if columns["expand_wav"].flatten().null_count:
            raise ManifestError(f"{rows.source}: expand_wav should hold lists of paths, but has a null among them")


def _settle_spans(columns: dict[str, pa.Array], rows: Rows) -> None:
    """Express each span as `offset` and `duration`, computing them from `end` if there is one."""
    if "end" in columns:
        columns.setdefault("offset", pa.array(np.zeros(len(columns["end"]))))
    if "offset" in columns:
        columns["offset"] = columns["offset"].fill_null(0.0)
    if "end" not in columns:
        return
    length = pc.round(pc.subtract(columns["end"], columns["offset"]), 9)
    if (row := _first(pc.less(length, 0))) is not None:
        raise ManifestError(f"{rows.place(row)}: the span ends at {columns['end'][row]}, before it starts")
    stated = columns.get("duration", length)
    if (row := _first(pc.greater(pc.abs(pc.subtract(stated, length)), 0.1))) is not None:
        raise ManifestError(
            f"{rows.place(row)}: from start to end is {length[row]} s, but the duration is {stated[row]} s; "
            "use rename= to set aside whichever columns are not this item's span in seconds"
        )
    columns["duration"] = pc.coalesce(length, stated)


def _first(mask: pa.Array) -> int | None:
    row: int = pc.index(mask.fill_null(False), True).as_py()
    return None if row < 0 else row


def _are_ids(column: Any) -> bool:
    if column.type != pa.int64() or column.null_count:
        return False
    return bool(pc.min(column).as_py() >= 0 and pc.count_distinct(column).as_py() == len(column))
