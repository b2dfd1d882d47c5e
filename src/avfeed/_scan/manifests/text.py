"""Reads text files: UTF-8, or UTF-16 or UTF-32 with a BOM; with any line endings; gzipped or not."""

import codecs
import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError
from avfeed._storage import open_blob

MAX_LINE_BYTES = 16 << 20
# Gzip shrinks a repetitive manifest some 30 times, and a run of one byte 1,000 times.
MAX_EXPANSION, _ALWAYS_ALLOWED = 200, 64 << 20
_BLOCK = 1 << 20


def encoding_of(head: bytes) -> str:
    """The codec for a file that starts with these bytes: that of its BOM, or else UTF-8. It drops the BOM."""
    encoding = json.detect_encoding(head)
    # Without a BOM, "utf-16-le" and the like are guessed from null bytes, which any binary file has.
    return encoding if encoding in ("utf-16", "utf-32") else "utf-8-sig"


def read_blocks(address: str) -> Iterator[str]:
    """The file's text in pieces, with "\\n" for every line end."""
    with _opened(address) as (file, limit):
        data = file.read(_BLOCK)
        encoding = encoding_of(data)
        decoder = codecs.getincrementaldecoder(encoding)()
        line, total, held = 1, 0, ""
        while True:
            total += len(data)
            if total > limit:
                raise ManifestError(f"{address}: it expands to over {MAX_EXPANSION} times its size, which is the limit")
            try:
                text = held + decoder.decode(data, final=not data)
            except UnicodeDecodeError as error:
                before = _normalize_newlines(held + error.object[: error.start].decode(error.encoding, "ignore"))
                raise ManifestError(
                    f"{address}, line {line + before.count(chr(10))}: byte 0x{error.object[error.start]:02x} "
                    f"is not {error.encoding.upper()} text; save the file as UTF-8"
                ) from None
            if "\0" in text:
                line += text.count("\n", 0, text.index("\0"))
                raise ManifestError(
                    f"{address}, line {line}: not text, or UTF-16 without a byte-order mark; save the file as UTF-8"
                )
            held = "\r" if data and text.endswith("\r") else ""  # The next block may begin with its "\n".
            text = _normalize_newlines(text.removesuffix(held))
            line += text.count("\n")
            yield text
            if not data:
                return
            data = file.read(_BLOCK)


def read_head(address: str) -> str:
    """The first megabyte or so, for detecting the format."""
    return next(read_blocks(address))


def line_blocks(address: str) -> Iterator[list[str]]:
    """All lines, without their ends, many at a time."""
    rest, done = "", 0
    for text in read_blocks(address):
        *lines, rest = (rest + text).split("\n")
        if len(lines[0] if lines else rest) > MAX_LINE_BYTES:
            raise ManifestError(
                f"{address}, line {done + 1}: longer than {MAX_LINE_BYTES >> 20} MiB, which is the limit"
            )
        done += len(lines)
        yield lines
    if rest:
        yield [rest]


def each_line(address: str) -> Iterator[str]:
    for lines in line_blocks(address):
        yield from lines


def read_lines(address: str) -> pa.Array:
    """All lines, stripped. Line n is at index n - 1."""
    parts = [pa.array(lines, pa.large_string()) for lines in line_blocks(address)]
    # Joining files that each begin with a BOM leaves some at the starts of lines.
    return pc.utf8_trim(pa.concat_arrays([pa.array([], pa.large_string()), *parts]), " \t\v\f\u00a0\ufeff\x1a")


def filled_lines(address: str) -> tuple[pa.Array, pa.Array]:
    """The lines that are not blank, stripped, and their numbers."""
    lines = read_lines(address)
    filled = pc.not_equal(lines, "")
    return lines.filter(filled), pa.array(np.flatnonzero(filled.to_numpy(zero_copy_only=False)) + 1)


def refuse_unmatched(
    address: str, lines: pa.Array, numbers: pa.Array, fields: pa.Array, expected: str, advice: str = ""
) -> None:
    """Raise for the first of some numbered lines whose `fields`, extracted by a regular expression, are null."""
    if fields.null_count:
        row = pc.index(fields.is_null(), True).as_py()
        message = f"{address}, line {numbers[row]}: expected {expected}, got {lines[row].as_py()[:200]!r}"
        raise ManifestError(f"{message}; {advice}" if advice else message)


def unquoted(cells: pa.Array) -> pa.Array:
    """Undo the quotes that a spreadsheet puts around a cell."""
    quoted = pc.match_substring_regex(cells, r'^"([^"]|"")*"$')
    if not quoted.true_count:
        return cells
    return pc.if_else(quoted, pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"'), cells)


@contextmanager
def _opened(address: str) -> Iterator[tuple[IO[bytes] | Any, int]]:
    """The file's bytes, unzipped if need be, and how many there may be."""
    with open_blob(address) as blob:
        if blob.read(0, min(2, blob.size)) != b"\x1f\x8b":
            yield blob.file(), blob.size
            return
        try:
            yield gzip.GzipFile(fileobj=blob.file()), max(MAX_EXPANSION * blob.size, _ALWAYS_ALLOWED)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ManifestError(f"{address}: the gzip stream is damaged or cut short ({error})") from error


def _normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
