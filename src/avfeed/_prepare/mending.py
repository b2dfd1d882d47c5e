"""Repairs a pack that lacks items: a new pack is written to a subfolder, from the old bytes and the missing items.

The old pack stays usable until the new one is complete. Its files are then replaced, never modified in place.
"""

import os
import shutil
import tarfile
import tempfile
import zlib

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._pack.format import CATALOG, FORMAT, JOURNAL, MANIFEST, Pack, Parts, part_names, path_column, shard_name
from avfeed._prepare.destination import Journal, files_in, read_json
from avfeed._prepare.packers.packer import Packed
from avfeed._prepare.shards import shards_from
from avfeed._storage import delete, exists, is_remote, join, open_blob, upload

MENDING = "mending"
_READ_BYTES = 8 << 20


class EarlierRows:
    """The rows that an earlier run processed, in a finished or unfinished pack.

    `tried` marks the rows that it attempted, and `held` marks those that it stored.
    """

    def __init__(self, folder: str, rows: NDArray[np.int64], table: pa.Table, count: int) -> None:
        """`table` has the columns that packing gave for `rows`, of a source of `count` rows."""
        self._folder, self._table, self._parts = folder, table, part_names(table)
        self._positions = np.full(count, -1)
        self._positions[rows] = np.arange(len(rows))
        self.tried = self._positions >= 0
        self.held = np.zeros(count, bool)
        self.held[rows] = table["error"].is_null().to_numpy()
        self._window = -1, 0, b""  # a shard's number, an offset and the bytes there

    def errors(self, rows: NDArray[np.int64]) -> pa.ChunkedArray:
        """Return the error of each of these rows, which must have been tried. It is null for a row that was packed."""
        return self._table["error"].take(self._positions[rows])

    def read(self, row: int) -> Packed | None:
        """Read a stored row as its packers returned it. Return None if it is corrupt or its columns are unknown."""
        columns = self._table.slice(self._positions[row], 1).to_pylist()[0]
        if "_crc32" not in columns:
            return None
        shard, expected = columns.pop("_shard"), columns.pop("_crc32")
        places = [(columns.pop(f"_{name}_start"), columns.pop(f"_{name}_size"), name) for name in self._parts]
        parts, checksum = Parts(), 0
        try:
            for start, size, name in sorted(place for place in places if place[0] is not None):
                member = self._bytes(shard, start - tarfile.BLOCKSIZE, tarfile.BLOCKSIZE + size)
                header, data = member[: tarfile.BLOCKSIZE], member[tarfile.BLOCKSIZE :]
                member_name = tarfile.TarInfo.frombuf(header, "utf-8", "surrogateescape").name
                parts[name] = member_name.partition(f".{name}.")[2], data
                checksum = zlib.crc32(data, checksum)
        except (MediaError, tarfile.HeaderError):
            return None
        for name in self._parts:
            columns.pop(path_column(name), None)
        return (parts, columns) if checksum == (expected or 0) else None

    def _bytes(self, shard: int, start: int, size: int) -> bytes:
        """Rows are asked for in order, so one large read serves many."""
        number, offset, data = self._window
        if number != shard or not offset <= start <= offset + len(data) - size:
            with open_blob(join(self._folder, shard_name(shard))) as blob:
                offset, data = start, blob.read(start, max(size, min(_READ_BYTES, blob.size - start)))
            self._window = shard, offset, data
        return data[start - offset : start - offset + size]


def install_mended(folder: str) -> None:
    """Replace the folder's pack with the repaired one, if that is complete. It is safe to interrupt and rerun."""
    mended, journal = join(folder, MENDING), Journal(join(folder, JOURNAL))
    if FORMAT not in (read_json(join(folder, MANIFEST)).get("format"), journal.job().get("format")):
        return  # Only in a pack is a folder of that name ours.
    if exists(join(mended, MANIFEST)):
        shards = Pack(mended).shard_files
        Journal(join(mended, JOURNAL)).remove()  # Without its manifest, it would pass for unfinished.
        if not journal.started():
            journal.open(folder, {"format": FORMAT})  # Readers are told that the pack is unfinished.
        delete(join(folder, MANIFEST))
        for name in shards_from(files_in(folder), len(shards)):
            delete(join(folder, name))
        for name in [*(shard.name for shard in shards), CATALOG, MANIFEST]:
            if exists(join(mended, name)):
                _move(join(mended, name), join(folder, name))
        journal.remove()
    elif not exists(join(folder, MANIFEST)) or exists(join(mended, f"{JOURNAL}/job.json")):
        return
    Journal(join(mended, JOURNAL)).remove()
    if not is_remote(mended) and not files_in(mended):
        shutil.rmtree(mended, ignore_errors=True)


def _move(source: str, target: str) -> None:
    if not is_remote(source):
        os.replace(source, target)
        return
    with open_blob(source) as blob, tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(blob.file(), copy, _READ_BYTES)
        copy.flush()
        upload(copy.name, target)
    delete(source)
