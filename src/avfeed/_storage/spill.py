"""Parquet cells that cannot be read in place, copied to the cache.

To reach one compressed cell, its whole page must be decompressed, which is often a hundred cells. So each column chunk
is copied to a cache entry: its cells in order, each followed by a CRC-32 for every 64 KiB of it. A read verifies only
the blocks that it touches. An entry that is missing or damaged is made again from the Parquet file.
"""

import contextlib
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from typing import Final

from avfeed._base import timing
from avfeed._base.errors import warn
from avfeed._base.lru import LRU
from avfeed._storage import cache_limit
from avfeed._storage.blob import Blob
from avfeed._storage.cache import cache_folder, entry_path, exclusively, store_entry
from avfeed._storage.members import Member
from avfeed._storage.parquet_file import ParquetFile

_KIND: Final = "parquet-1"
_BLOCK = 64 << 10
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
    """A cell that is read from its entry. It owns `parquet`, and touches the entry only when it is read.

    It gives out no descriptor, only bytes that it has validated, since the entry may change at any moment.
    """

    def __init__(self, parquet: Blob, key: str, member: Member) -> None:
        self.address, self.size = parquet.address, member.size
        self._entry = entry_of(key, member.leaf, member.group)
        self._parquet, self._member = parquet, member
        self._held = 0, b""  # the blocks that were read last, and their offset in the cell

    @property
    def stamp(self) -> str:
        return self._parquet.stamp

    def prefetch(self, offset: int = 0, length: int | None = None) -> None:
        self._read(0, 1)

    def close(self) -> None:
        self._held = 0, b""
        self._parquet.close()

    def _read(self, offset: int, length: int) -> bytes:
        start = self._start + offset
        first, data = self._held
        if start < first or start + length > first + len(data):
            blocks = range(start // _BLOCK, -(-(start + length) // _BLOCK))
            first, data = blocks.start * _BLOCK, self._stored(blocks) or self._remade(blocks)
            self._held = first, data
        return data[start - first : start - first + length]

    def _span(self, blocks: range) -> tuple[int, int]:
        """Where these blocks of the cell start and stop in the entry."""
        cell = self._member.start
        return cell + blocks.start * _BLOCK, cell + min(blocks.stop * _BLOCK, self._member.size)

    def _stored(self, blocks: range) -> bytes | None:
        """None if they are absent or damaged."""
        start, stop = self._span(blocks)
        try:
            with timing.stage("read"):
                fd = os.open(self._entry, os.O_RDONLY | os.O_NONBLOCK)
                try:
                    data = os.pread(fd, stop - start, start)
                    checksums = os.pread(fd, 4 * len(blocks), self._member.start + self._member.size + 4 * blocks.start)
                finally:
                    os.close(fd)
        except OSError:
            return None
        return data if len(data) == stop - start and _checksums(data) == checksums else None

    def _remade(self, blocks: range) -> bytes:
        leaf, group = self._member.leaf, self._member.group
        chunk = _in_memory.peek(self._entry)
        if chunk is None:
            with exclusively(self._entry + ".lock"):
                if data := self._stored(blocks):  # Another reader has just made it.
                    return data
                cache_limit.note_loss(_KIND)
                file = ParquetFile(self._parquet)
                size = file.chunk(leaf, group).total_uncompressed_size
                stored = cache_limit.admits(_KIND) and store(self._entry, file.cells(leaf, group), size)
                if stored and (data := self._stored(blocks)):
                    return data
            chunk = _in_memory.get(self._entry, lambda: b"".join(_with_checksums(file.cells(leaf, group))))
        start, stop = self._span(blocks)
        return bytes(chunk[start:stop])


def _with_checksums(cells: Iterable[bytes]) -> Iterator[bytes]:
    for data in cells:
        yield data
        yield _checksums(data)


def _checksums(data: bytes) -> bytes:
    view = memoryview(data)
    return b"".join(zlib.crc32(view[at : at + _BLOCK]).to_bytes(4, "little") for at in range(0, len(data), _BLOCK))
