"""A fast parser for machine-written lines of `name<TAB>number`, as in fairseq's manifests."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from avfeed._base.arrow import to_numbers
from avfeed._ops import native


class Lines(NamedTuple):
    text: NDArray[np.uint8]  # the names, back to back
    ends: NDArray[np.int32]  # where each ends in the text
    numbers: NDArray[np.int64]


def split_lines(data: bytes | memoryview) -> Lines | None:
    """Split whole lines of UTF-8. None if any is irregular: a space or quote around a name, or not two fields."""
    if native.lib is None:
        return _split_with_arrow(data)
    max_rows = len(data) // len("a\t1\n") + 1
    text = np.empty(len(data), np.uint8)
    ends, numbers = np.empty(max_rows, np.int32), np.empty(max_rows, np.int64)
    rows = native.lib.split_tsv(data, text, ends, numbers)
    if rows < 0:
        return None
    text = text[: ends[rows - 1] if rows else 0]
    if text.max(initial=0) > 127:
        try:
            str(data, "utf-8")
        except UnicodeError:
            return None
    return Lines(text, ends[:rows], numbers[:rows])


def _split_with_arrow(data: bytes | memoryview) -> Lines | None:
    if not len(data):
        return Lines(np.zeros(0, np.uint8), np.zeros(0, np.int32), np.zeros(0, np.int64))
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=["name", "number"]),
            pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types={"name": pa.string(), "number": pa.int64()}, null_values=[]),
        )
    except pa.ArrowInvalid:
        return None
    if not len(table):
        return None
    names, numbers = (column.chunk(0) for column in table.combine_chunks().columns)
    bounds = np.frombuffer(names.buffers()[1], np.int32, len(names) + 1)
    lines = Lines(np.frombuffer(names.buffers()[2] or b"", np.uint8, bounds[-1]), bounds[1:], to_numbers(numbers))
    if lines.numbers.min() < 0 or (bounds[1:] == bounds[:-1]).any() or not lines.text.all():
        return None
    first_bytes, last_bytes = lines.text.take(bounds[:-1]), lines.text.take(bounds[1:] - 1)
    # White space and the double quote sort at or below '"'.
    return lines if min(first_bytes.min(), last_bytes.min()) > ord('"') else None
