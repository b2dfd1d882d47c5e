"""Fetched ranges of remote objects, kept on disk up to `AVFEED_REMOTE_CACHE_SIZE` and shared by all processes.

An object is divided into cells of 1 MiB. A cell is a folder, and each range fetched in it is a cache entry named
`start-stop-cell`. One counter file, changed under a lock, holds the space in use. Reading takes no lock.
"""

import contextlib
import os
import random
import re
import shutil
from collections.abc import Iterator

from avfeed._storage.cache import cache_folder, entry_path, exclusively, load_entry, store_entry

_KIND = "remote-1"
_CELL = 1 << 20
_BLOCK = 4096
# A shuffled epoch over a corpus larger than the cache would evict every range before its next use. A full cache that
# admits only a few new ranges keeps nearly all its hits, and still adapts when the corpus changes.
_ADMITTED_WHEN_FULL = 1 / 8
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_random = random.SystemRandom()


def disk_limit() -> int:
    """The size of the disk cache in bytes; 0 if there is none."""
    text = os.environ.get("AVFEED_REMOTE_CACHE_SIZE")
    if not text:
        return 0
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *([kmgt]i?|)b?", text.strip().lower())
    if match is None:
        raise ValueError(f"AVFEED_REMOTE_CACHE_SIZE must be a size such as 50GB, got {text!r}")
    return int(float(match[1]) * _UNITS[match[2]])


def load(version: str, position: int) -> tuple[int, bytes] | None:
    """`(start, bytes)` of the stored range that contains `position` and ends last."""
    cell = entry_path(_KIND, f"{version}\n{position // _CELL}")
    found = []
    for name in _names(cell):
        if (match := re.fullmatch(r"([0-9]+)-([0-9]+)-\w+", name)) and int(match[1]) <= position < int(match[2]):
            found.append((int(match[2]), int(match[1]), name))
    for stop, start, name in sorted(found, reverse=True):
        if (data := load_entry(f"{cell}/{name}")) is not None and len(data) == stop - start:
            return start, data.tobytes()
    return None


def store(version: str, start: int, data: bytes, limit: int) -> None:
    """Keep a range, if the limit and the folder allow."""
    root = f"{cache_folder()}/{_KIND}"
    may_evict = _random.random() < _ADMITTED_WHEN_FULL
    with exclusively(f"{root}/lock"), contextlib.suppress(OSError):
        used = _read_counter(root)
        for first, last in _cells(start, start + len(data)):
            cell = entry_path(_KIND, f"{version}\n{first // _CELL}")
            path = f"{cell}/{first}-{last}-{os.path.basename(cell)}"
            needed = _space(last - first + 64)
            if needed > limit or (used + needed > limit >= used and not may_evict):
                break
            while used + needed > limit:
                freed = _evict(root)
                used = max(0, used - freed) if freed else 0
            # Counted before it is written: a process that is killed leaves the count too high, never too low.
            before = _space_of(cell)
            _write_counter(root, used + needed)
            piece = memoryview(data)[first - start : last - start]
            store_entry(path, lambda file: file.write(piece))  # noqa: B023
            used += _space_of(cell) - before
            _write_counter(root, used)


def _cells(start: int, stop: int) -> Iterator[tuple[int, int]]:
    for edge in range(start - start % _CELL, stop, _CELL):
        yield max(start, edge), min(stop, edge + _CELL)


def _evict(root: str) -> int:
    """Delete a cell chosen at random, which needs no record of use, and return the space freed."""
    groups = _names(root)
    _random.shuffle(groups)
    for group in groups:
        if cells := _names(f"{root}/{group}"):
            cell = f"{root}/{group}/{_random.choice(cells)}"
            freed = _space_of(cell)
            if os.path.isdir(cell):
                shutil.rmtree(cell)
            else:
                os.unlink(cell)
            return max(freed, 1)
    return 0


def _read_counter(root: str) -> int:
    with contextlib.suppress(OSError), open(f"{root}/used", "rb") as file:
        words = file.read(64).split()
        if len(words) == 2 and words[0] == words[1] and words[0].isdigit():
            return int(words[0])
    return sum(_space_of(f"{root}/{group}/{cell}") for group in _names(root) for cell in _names(f"{root}/{group}"))


def _write_counter(root: str, used: int) -> None:
    fd = os.open(f"{root}/used", os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        os.pwrite(fd, b"%31d %31d\n" % (used, used), 0)  # Twice, so that damage shows.
    finally:
        os.close(fd)


def _space(size: int) -> int:
    """A file's disk usage in bytes: whole blocks, plus one for its share of the folder."""
    return -(-size // _BLOCK) * _BLOCK + _BLOCK


def _space_of(cell: str) -> int:
    return sum(_space(os.path.getsize(f"{cell}/{name}")) for name in _names(cell))


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
