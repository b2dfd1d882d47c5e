"""Cache entries of float32 rows, of which a reader fetches and validates only those that it wants.

The payload is a run of blocks, each followed by its CRC-32: first the number of rows as 8 bytes, then the rows, 32 to a
block. A checksum also covers the entry's name and the block's offset, so a block in the wrong place fails it.
"""

import os
import zlib
from collections.abc import Callable
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from avfeed._base.lru import LRU
from avfeed._storage.cache import entry_path, store_entry

Rows = NDArray[np.float32]

_BLOCK_ROWS = 32
_COUNT_SIZE, _CHECKSUM_SIZE = 8, 4

# By path: an entry's number of rows, or the rows themselves where they could not be stored.
_known = LRU(64 << 20, weigh=lambda known: (4 << 10) + (0 if isinstance(known, int) else known.nbytes))


class CachedRows:
    """The rows `[N, width]` under `key`. They are computed and stored if absent, and again if a read meets damage.

    `folder` takes the place of the cache folder.
    """

    def __init__(
        self, kind: str, key: str, width: int, compute: Callable[[], Rows], *, folder: str | None = None
    ) -> None:
        self._path, self._width, self._compute = entry_path(kind, key, folder), width, compute
        self._known: int | Rows = _known.get(self._path, self._open)

    def __len__(self) -> int:
        return self._known if isinstance(self._known, int) else len(self._known)

    def read(self, first: int, count: int) -> Rows:
        """`count` rows from `first` on, or fewer where they end. Treat them as read-only."""
        if isinstance(self._known, int):
            rows = self._read_stored(first, min(first + count, len(self)))
            if rows is not None:
                return rows
            self._known = self._compute()
            _known.put(self._path, self._store(self._known))
        return self._known[first : first + count]

    def _open(self) -> int | Rows:
        count = self._read_blocks(0, _COUNT_SIZE, _COUNT_SIZE)
        return self._store(self._compute()) if count is None else int.from_bytes(count, "little")

    def _store(self, rows: Rows) -> int | Rows:
        def write(file: BinaryIO) -> None:
            self._write_block(file, len(rows).to_bytes(_COUNT_SIZE, "little"))
            for start in range(0, len(rows), _BLOCK_ROWS):
                self._write_block(file, rows[start : start + _BLOCK_ROWS].astype("<f4", copy=False).tobytes())

        return len(rows) if store_entry(self._path, write) else rows

    def _write_block(self, file: BinaryIO, block: bytes) -> None:
        file.write(block + self._checksum(block, file.tell()))

    def _read_stored(self, first: int, stop: int) -> Rows | None:
        if stop <= first:
            return np.zeros((0, self._width), np.float32)
        row_size = 4 * self._width
        block, block_size = first // _BLOCK_ROWS, _BLOCK_ROWS * row_size
        low, high = block * _BLOCK_ROWS, min(stop + -stop % _BLOCK_ROWS, len(self))
        offset = _COUNT_SIZE + _CHECKSUM_SIZE + block * (block_size + _CHECKSUM_SIZE)
        data = self._read_blocks(offset, (high - low) * row_size, block_size)
        return None if data is None else np.frombuffer(data, "<f4").reshape(-1, self._width)[first - low : stop - low]

    def _read_blocks(self, offset: int, length: int, block_size: int) -> bytes | None:
        """`length` bytes from the blocks at `offset`, without their checksums. None if one is absent or damaged."""
        blocks = []
        try:
            fd = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                for start in range(0, length, block_size):
                    size = min(block_size, length - start)
                    data = os.pread(fd, size + _CHECKSUM_SIZE, offset)
                    blocks.append(data[:size])
                    if data[size:] != self._checksum(blocks[-1], offset):
                        return None
                    offset += len(data)
            finally:
                os.close(fd)
        except OSError:
            return None
        return b"".join(blocks)

    def _checksum(self, block: bytes, offset: int) -> bytes:
        place = zlib.crc32(f"{os.path.basename(self._path)}@{offset}".encode())
        return zlib.crc32(block, place).to_bytes(_CHECKSUM_SIZE, "little")
