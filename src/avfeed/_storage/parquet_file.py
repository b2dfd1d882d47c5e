"""The columns of a Parquet file that hold media files, and reading their cells in order.

Hugging Face writes such a column as `struct<bytes, path>`, or as a list of those; other writers use plain binary.
Parquet stores each leaf, such as `audio.bytes`, in one *column chunk* for each *row group*. Cells are numbered through
the file: one for each row, or one for each element of the lists.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import MediaError
from avfeed._storage.blob import Blob
from avfeed._storage.signatures import suffix_of

_BUFFER = 1 << 20
_BATCH_BYTES, _BATCH_ROWS = 4 << 20, 1024
_SAMPLE = 8  # cells of a plain binary column, of which half must be media


class MediaColumn(NamedTuple):
    name: str
    leaf: int  # the number of the leaf that holds its bytes

    @property
    def folder(self) -> str:
        """Its name as a part of an address."""
        return re.sub(r"[^\w-]", lambda match: f"%{ord(match[0]):02X}", self.name) or "%"


@contextlib.contextmanager
def parquet_errors(address: str) -> Iterator[None]:
    """Turn Arrow's errors about a file's content into a `MediaError`."""
    try:
        yield
    except MemoryError:  # Arrow's own is an `ArrowException` too, but says nothing about the file.
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise MediaError(address, f"the Parquet file is damaged or cut short ({error})") from error


class ParquetFile:
    """A Parquet file that is read a page at a time."""

    def __init__(self, blob: Blob) -> None:
        import pyarrow.parquet

        self.blob = blob
        with parquet_errors(blob.address):
            self.reader = pyarrow.parquet.ParquetFile(
                blob.file(), buffer_size=_BUFFER, pre_buffer=False, page_checksum_verification=True
            )
            self.schema = self.reader.schema_arrow
            self.leaves = [self.reader.schema.column(leaf).path for leaf in range(len(self.reader.schema))]
        self.groups = range(self.reader.num_row_groups)

    def media_columns(self) -> list[MediaColumn]:
        """The columns that are made to hold media. Their cells may yet all be empty."""
        columns = []
        for field in self.schema:
            if _is_binary(field.type):
                leaf = self.leaves.index(field.name)
                if self._holds_media(leaf):
                    columns.append(MediaColumn(field.name, leaf))
            elif (suffix := _bytes_suffix(field.type)) is not None:
                pattern = re.compile(re.escape(field.name) + suffix)
                columns += [MediaColumn(field.name, n) for n, leaf in enumerate(self.leaves) if pattern.fullmatch(leaf)]
        return columns

    def chunk(self, leaf: int, group: int) -> Any:
        """A column chunk's metadata."""
        return self.reader.metadata.row_group(group).column(leaf)

    def cells(self, leaf: int, group: int) -> Iterator[bytes]:
        """The cells of a column chunk. Nulls are empty."""
        with parquet_errors(self.blob.address):
            rows = self.reader.metadata.row_group(group).num_rows
            size = max(self.chunk(leaf, group).total_uncompressed_size, 1)
            # A dictionary holds a repeated cell once, so its size understates that of the rows.
            limit = 16 if self.chunk(leaf, group).has_dictionary_page else _BATCH_ROWS
            step = min(max(_BATCH_BYTES * rows // size, 1), limit)
            for batch in self.reader.iter_batches(step, [group], [self.leaves[leaf]], use_threads=False):
                values = pc.list_flatten(batch[0]) if is_list(batch[0].type) else batch[0]
                if pa.types.is_struct(values.type):
                    values = pc.struct_field(values, "bytes")
                for cell in values.to_pylist():
                    yield cell or b""

    def _holds_media(self, leaf: int) -> bool:
        filled = (cell for group in self.groups for cell in self.cells(leaf, group) if cell)
        known = [bool(suffix_of(cell)) for cell in itertools.islice(filled, _SAMPLE)]
        return 2 * sum(known) >= len(known) > 0


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _is_binary(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind))


def _bytes_suffix(kind: pa.DataType) -> str | None:
    """For one of Hugging Face's two types, a pattern for what follows the column's name in that of its leaf."""
    cell = kind.value_type if is_list(kind) else kind
    fields = {field.name: field.type for field in cell} if pa.types.is_struct(cell) else {}
    if "bytes" not in fields or not _is_binary(fields["bytes"]):
        return None
    if not is_list(kind):
        return r"\.bytes"
    return r"(\.\w+){1,2}\.bytes" if "path" in fields else None
