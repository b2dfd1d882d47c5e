"""Fetched ranges of remote objects, kept in the cache folder up to `AVFEED_REMOTE_CACHE_SIZE`.

An object is divided into cells, and a range is cut at their edges. Each piece is a record, and each cell has a record
that lists its pieces. Short ranges have smaller cells, which keeps those lists short.
"""

import os
import struct
import threading

from avfeed._storage.cache_limit import admits
from avfeed._storage.cache_limit import remote_limit as disk_limit
from avfeed._storage.segments import Record

__all__ = ["disk_limit", "load", "store"]

_LARGE_CELL, _SMALL_CELL = 1 << 20, 1 << 15
_PIECE = struct.Struct("<II")  # its start and stop within the cell
_MAX_PIECES = 256

_lock = threading.Lock()  # Threads often fetch neighbouring ranges, and would drop each other's from the list.


def load(version: str, position: int) -> tuple[int, bytes] | None:
    """`(start, bytes)` of the stored range that contains `position` and ends last."""
    found = []
    for cell in _LARGE_CELL, _SMALL_CELL:
        edge = position - position % cell
        pieces = _pieces(_listing(version, cell, edge))
        found += [(edge + stop, edge + start) for start, stop in pieces if start <= position - edge < stop]
    for stop, start in sorted(found, reverse=True):
        if (data := _piece(version, start, stop).load()) is not None:
            return start, data.tobytes()
    return None


def store(version: str, start: int, data: bytes) -> None:
    """Keep a range, if the limit and the folder allow."""
    if not admits("remote-2"):
        return
    stop = start + len(data)
    cell = _SMALL_CELL if len(data) < _SMALL_CELL else _LARGE_CELL
    for edge in range(start - start % cell, stop, cell):
        first, last = max(start, edge), min(stop, edge + cell)
        if _piece(version, first, last).store(memoryview(data)[first - start : last - start]) is None:
            return
        listing, new = _listing(version, cell, edge), (first - edge, last - edge)
        with _lock:
            others = [piece for piece in _pieces(listing) if piece[0] < new[0] or piece[1] > new[1]]
            listing.store(b"".join(_PIECE.pack(*piece) for piece in [*others, new][-_MAX_PIECES:]))


def _piece(version: str, start: int, stop: int) -> Record:
    return Record("remote-2", f"{version}\n{start}-{stop}")


def _listing(version: str, cell: int, edge: int) -> Record:
    return Record("remote-2", f"{version}\n{edge}+{cell}")


def _pieces(listing: Record) -> list[tuple[int, int]]:
    return list(_PIECE.iter_unpack(listing.load() or b""))


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
