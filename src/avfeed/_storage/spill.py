"""Parquet cells that cannot be read in place, copied to the cache.

To reach one compressed cell, its whole page must be decompressed, which is often a hundred cells. So each column chunk
is copied to a cache entry: its cells in order, each followed by a CRC-32 for every 64 KiB of it. A read verifies only
the blocks that it touches. An entry that is missing or damaged is made again from the Parquet file.
"""

import contextlib
import shutil
import zlib
from collections.abc import Iterable, Iterator
from typing import Final

from avfeed._base.errors import MediaError, warn
from avfeed._base.lru import LRU
from avfeed._storage import cache_limit
from avfeed._storage.blob import Blob
from avfeed._storage.cache import cache_folder, entry_path, exclusively, store_entry
from avfeed._storage.local import LocalBlob
from avfeed._storage.members import Member
from avfeed._storage.parquet_file import ParquetFile

_KIND: Final = "parquet-1"
_BLOCK = 64 << 10
_MAX_LOCAL = 4 << 20  # Handing a cell to native code means verifying all of it, however little is then read.
_KEEP_FREE = 1 << 30
_MEMORY = 512 << 20

# Entries that the cache would not take. The largest counts as half, so that it is kept too.
_in_memory = LRU(_MEMORY, weigh=lambda data: min(len(data), _MEMORY // 2))
_warned: set[str] = set()


def entry_of(key: str, leaf: int, group: int) -> str:
    """The path of a column chunk's entry."""
    return entry_path(_KIND, f"{key}\n{leaf}\n{group}")


def stored_size(size: int) -> int:
    """The bytes that a cell takes in an entry."""
    return size + 4 * -(-size // _BLOCK)


def store(entry: str, cells: Iterable[bytes], size: int) -> bool:
    """Write an entry of about `size` bytes, and say whether that worked. It never fills the disk."""
    if not cache_limit.fits(_KIND, size):
        return False
    folder = str(cache_folder())
    with contextlib.suppress(OSError):
        if shutil.disk_usage(folder).free < size + _KEEP_FREE:
            if folder not in _warned:
                _warned.add(folder)
                warn(
                    f"the cache folder {folder} has no room for the media of compressed Parquet files, so reading "
                    "them at random is very slow: set AVFEED_CACHE to a larger disk, or run `avfeed pack` (for audio, "
                    "with `--audio original`), which takes about the Parquet files' room, and one pass over them"
                )
            return False
    return store_entry(entry, lambda file: file.writelines(_with_checksums(cells)), replace=False)


class SpilledCell(Blob):
    """A cell that is read from its entry. It owns `parquet`, and touches the entry only when it is read."""

    def __init__(self, parquet: Blob, key: str, member: Member) -> None:
        self.address, self.size = parquet.address, member.size
        self.path = entry_of(key, member.leaf, member.group)
        self._parquet, self._member = parquet, member
        self._sources: list[Blob] = []  # The last is in use. Another thread may still be reading an earlier one.
        self._verified: set[int] = set()

    @property
    def stamp(self) -> str:
        return self._parquet.stamp

    @property
    def local(self) -> tuple[int, int] | None:
        local = self._source(0, self.size).local if self.size <= _MAX_LOCAL else None
        return local and (local[0], self._member.start + self._start)

    def prefetch(self, offset: int = 0, length: int | None = None) -> None:
        self._source(0, 1)

    def close(self) -> None:
        for blob in (self._parquet, *self._sources):
            blob.close()

    def _read(self, offset: int, length: int) -> bytes:
        return self._source(offset, length).read(self._member.start + self._start + offset, length)

    def _source(self, offset: int, length: int) -> Blob:
        """The entry, with this range of the cell verified."""
        start = self._start + offset
        blocks = range(start // _BLOCK, -(-(start + length) // _BLOCK))
        if self._sources and self._verified.issuperset(blocks):
            return self._sources[-1]
        if not (self._sources and self._is_intact(self._sources[-1], blocks)):
            source = self._open_entry(blocks) or self._remade(blocks)
            self._verified.clear()
            self._sources.append(source)
        self._verified.update(blocks)
        return self._sources[-1]

    def _open_entry(self, blocks: range) -> Blob | None:
        try:
            entry = LocalBlob(self.path, self.address)
        except MediaError:
            return None
        if self._is_intact(entry, blocks):
            return entry
        entry.close()
        return None

    def _is_intact(self, entry: Blob, blocks: range) -> bool:
        cell, size = self._member.start, self._member.size
        start, stop = blocks.start * _BLOCK, min(blocks.stop * _BLOCK, size)
        try:
            stored = entry.read(cell + size + 4 * blocks.start, 4 * len(blocks))
            return _checksums(entry.read(cell + start, stop - start)) == stored
        except MediaError:
            return False

    def _remade(self, blocks: range) -> Blob:
        leaf, group = self._member.leaf, self._member.group
        data = _in_memory.peek(self.path)
        if data is None:
            with exclusively(self.path + ".lock"):
                if entry := self._open_entry(blocks):  # Another reader has just made it.
                    return entry
                cache_limit.note_loss(_KIND)
                file = ParquetFile(self._parquet)
                stored = store(self.path, file.cells(leaf, group), file.chunk(leaf, group).total_uncompressed_size)
                if stored and (entry := self._open_entry(blocks)):
                    return entry
            data = _in_memory.get(self.path, lambda: b"".join(_with_checksums(file.cells(leaf, group))))
        return _InMemory(self.address, data)


class _InMemory(Blob):
    def __init__(self, address: str, data: bytes) -> None:
        self.address, self.size, self._data = address, len(data), data

    def _read(self, offset: int, length: int) -> bytes:
        return self._data[offset : offset + length]


def _with_checksums(cells: Iterable[bytes]) -> Iterator[bytes]:
    for data in cells:
        yield data
        yield _checksums(data)


def _checksums(data: bytes) -> bytes:
    view = memoryview(data)
    return b"".join(zlib.crc32(view[at : at + _BLOCK]).to_bytes(4, "little") for at in range(0, len(data), _BLOCK))
