"""JSON and JSON Lines: an object for each item, whose keys are columns.

The objects are one on each line (NeMo, Hugging Face), in a list (Amphion), in a list that is a member of the
top object (SALMONN's `annotation`), or as the values of the top object, under their ids (SpeechBrain).
"""

import json
import re
from array import array
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from avfeed._base.errors import ManifestError
from avfeed._scan.manifests.rows import Rows, from_records
from avfeed._scan.manifests.text import each_line, read_blocks

Entry = dict[str, Any]
MAX_DOCUMENT_BYTES = 2 << 30  # Parsed whole, it takes several times its size in memory.
_MAX_VALUE_BYTES = 256 << 20
_BETWEEN_VALUES = re.compile(r"[\s,]+")
_LISTS = ("annotation", "annotations", "data", "items")


def read(address: str, head: str) -> Rows:
    if not is_lines(address, head):
        return Rows(address, from_records(address, _entries(address, read_document(address))))
    lines = array("q")

    def entries() -> Iterator[Entry]:
        for number, entry in read_json_lines(address):
            lines.append(number)
            yield entry

    return Rows(address, from_records(address, entries()), pa.array(lines, pa.int64()))


def is_json(head: str) -> bool:
    return re.match(r"""\s*(\{\s*["}']|\[\s*[]{"[])""", head) is not None


def is_lines(address: str, head: str) -> bool:
    """Whether each line is an object. NeMo calls such files `.json`, so the name alone cannot tell."""
    first, _, rest = head.strip().partition("\n")
    named = address.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))
    try:
        return isinstance(json.loads(first), dict) and (named or bool(rest))
    except (ValueError, RecursionError):
        return named and first.strip() != "{" and not first.startswith("[")


def read_entries(address: str, head: str) -> Iterator[tuple[str, Entry]]:
    """`(location, object)` for each entry. The location is for error messages."""
    if is_lines(address, head):
        return ((f"{address}, line {number}", entry) for number, entry in read_json_lines(address))
    entries = _entries(address, read_document(address))
    return ((f"{address}, entry {number}", entry) for number, entry in enumerate(entries, 1))


def read_json_lines(address: str) -> Iterator[tuple[int, Entry]]:
    for number, line in enumerate(each_line(address), 1):
        if line := line.strip("\ufeff \t\x1a"):
            entry = _loads(address, line, number)
            if not isinstance(entry, dict):
                raise ManifestError(f"{address}, line {number}: expected a JSON object, got {line[:200]!r}")
            yield number, entry


def read_document(address: str) -> Any:
    """A whole JSON file, in any encoding that manifests may have."""
    blocks, size = [], 0
    for block in read_blocks(address):
        size += len(block)
        if size > MAX_DOCUMENT_BYTES:
            raise ManifestError(f"{address}: over {MAX_DOCUMENT_BYTES >> 20} MiB, the limit for JSON; use JSON Lines")
        blocks.append(block)
    return _loads(address, "".join(blocks), 1)


def read_list_member(address: str, key: str) -> Iterator[Any]:
    """The values of the first list that stands under `key`, parsed one at a time, so the file may have any size."""
    blocks, decoder = read_blocks(address), json.JSONDecoder()
    text = next(blocks)
    opening = re.search(rf'"{key}"\s*:\s*\[', text)
    if opening is None:
        raise ManifestError(f"{address}: expected a JSON object with a list under {key!r} near its start")
    position, lines_before = opening.end(), 0
    while True:
        between = _BETWEEN_VALUES.match(text, position)
        position = between.end() if between else position
        if text.startswith("]", position):
            return
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:  # Perhaps the value goes on in the next blocks.
            more = "".join(islice(blocks, 1 + (len(text) - position >> 20)))
            if not more or len(text) - position > _MAX_VALUE_BYTES:
                raise _not_json(address, error, 1 + lines_before) from None
            lines_before += text.count("\n", 0, position)
            text, position = text[position:] + more, 0
        else:
            yield value


def _not_json(address: str, error: json.JSONDecodeError, first_line: int) -> ManifestError:
    place = f"{address}, line {first_line + error.lineno - 1}"
    return ManifestError(f"{place}: not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}")


def _loads(address: str, text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise _not_json(address, error, first_line) from None
    except (RecursionError, ValueError):
        raise ManifestError(f"{address}, line {first_line}: the JSON nests too deep, or has a huge number") from None


def _entries(address: str, document: Any) -> Iterator[Entry]:
    if isinstance(document, dict):
        document = _entries_of_object(address, document)
    if not isinstance(document, list):
        raise ManifestError(f"{address}: expected a JSON list of objects, got {json.dumps(document)[:200]}")
    for number, entry in enumerate(document, 1):
        if not isinstance(entry, dict | str):
            raise ManifestError(
                f"{address}, entry {number}: expected an object or a path, got {json.dumps(entry)[:200]}"
            )
        yield entry if isinstance(entry, dict) else {"path": entry}


def _entries_of_object(address: str, document: Entry) -> list[Any]:
    """The entries of a file whose top is an object."""
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    tables = [key for key, value in lists.items() if value and isinstance(value[0], dict)]
    candidates = [key for key in lists if key.lower() in _LISTS]
    if len(tables) == 1:
        candidates += tables
    if candidates and candidates[0]:
        return lists[candidates[0]]
    if tables:
        raise ManifestError(f"{address}: it holds several lists of entries ({', '.join(tables)}); keep one in a file")
    if all(isinstance(value, dict) for value in document.values()):
        return [{"id": key, **value} for key, value in document.items()]
    return [document]
