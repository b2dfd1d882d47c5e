"""Cache entries of float32 rows, of which a reader fetches and validates only those that it wants.

The record's payload is the rows in blocks of 32, each followed by its CRC-32. A checksum also covers the key's digest
and the block's number, so a block in the wrong place fails it.
"""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._base.lru import LRU
from avfeed._base.shortage import WORKING_BYTES, has_room
from avfeed._storage.cache_files import Kind
from avfeed._storage.segment_index import Place
from avfeed._storage.segments import Record

Rows = NDArray[np.float32]

_BLOCK_ROWS = 32
_CHECKSUM_SIZE = 4


class _Stored(NamedTuple):
    place: Place
    rows: int


# Where an entry lies, or the rows themselves where they were not stored.
_known = LRU(64 << 20, weigh=lambda known: (4 << 10) + (0 if isinstance(known, _Stored) else known.nbytes))


class CachedRows:
    """The rows `[N, width]` under `key`. They are computed and stored if absent, and again if a read meets damage.

    `folder` takes the place of the cache folder.
    """

    def __init__(
        self, kind: Kind, key: str, width: int, compute: Callable[[], Rows], *, folder: str | None = None
    ) -> None:
        self._record, self._width, self._compute = Record(kind, key, folder), width, compute
        self._name = self._record.folder, self._record.digest
        self._row_size = 4 * width
        self._block_size = _BLOCK_ROWS * self._row_size + _CHECKSUM_SIZE
        self._known: _Stored | Rows = _known.get(self._name, lambda: self._find() or self._store(compute()))

    def __len__(self) -> int:
        return self._known.rows if isinstance(self._known, _Stored) else len(self._known)

    def read(self, first: int, count: int) -> Rows:
        """`count` rows from `first` on, or fewer where they end. Treat them as read-only."""
        known = self._known
        if not isinstance(known, _Stored):
            return known[first : first + count]
        rows = self._read_stored(known, first, count)
        if rows is None and (moved := self._find()) and moved != known:  # Another process has made it again.
            rows = self._read_stored(moved, first, count)
            self._known = moved
            _known.put(self._name, moved)
        if rows is None:
            self._known = whole = self._compute()
            _known.put(self._name, self._store(whole))
            rows = whole[first : first + count]
        return rows

    def _find(self) -> _Stored | None:
        if (found := self._record.find()) is None:
            return None
        place, length = found
        blocks = -(-length // self._block_size)
        return _Stored(place, (length - blocks * _CHECKSUM_SIZE) // self._row_size)

    def _store(self, rows: Rows) -> _Stored | Rows:
        # Short of memory, a decoder may have passed over part of the source.
        if not (self._record.is_wanted() and has_room(WORKING_BYTES)):
            return rows
        parts: list[bytes] = []
        for number, start in enumerate(range(0, len(rows), _BLOCK_ROWS)):
            block = rows[start : start + _BLOCK_ROWS].astype("<f4", copy=False).tobytes()
            parts += block, self._checksum(block, number)
        place = self._record.store(b"".join(parts))
        return rows if place is None else _Stored(place, len(rows))

    def _read_stored(self, stored: _Stored, first: int, count: int) -> Rows | None:
        """None if a block is absent or damaged."""
        stop = min(first + count, stored.rows)
        if stop <= first:
            return np.zeros((0, self._width), np.float32)
        numbers = range(first // _BLOCK_ROWS, -(-stop // _BLOCK_ROWS))
        low, high = numbers.start * _BLOCK_ROWS, min(numbers.stop * _BLOCK_ROWS, stored.rows)
        length = (high - low) * self._row_size + len(numbers) * _CHECKSUM_SIZE
        data = self._record.read(stored.place, numbers.start * self._block_size, length)
        if data is None:
            return None
        blocks = []
        for number, start in zip(numbers, range(0, length, self._block_size), strict=True):
            block = memoryview(data)[start : start + self._block_size]
            blocks.append(block[:-_CHECKSUM_SIZE])
            if block[-_CHECKSUM_SIZE:] != self._checksum(blocks[-1], number):
                return None
        return np.frombuffer(b"".join(blocks), "<f4").reshape(-1, self._width)[first - low : stop - low]

    def _checksum(self, block: bytes | memoryview, number: int) -> bytes:
        place = zlib.crc32(self._record.digest + number.to_bytes(4, "little"))
        return zlib.crc32(block, place).to_bytes(_CHECKSUM_SIZE, "little")
