"""Detects changes to containers: the archives, Parquet files and byte-range files that hold many rows each.

If a container is rebuilt, a row's name or offset may point to another item's media, which decoding cannot detect.
"""

import itertools
import os
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import StorageError
from avfeed._catalog.paths import SAMPLE_FILES, spread
from avfeed._catalog.table import Table
from avfeed._storage.address import ARCHIVE_SUFFIX, split_archives
from avfeed._storage.local import status_of
from avfeed._storage.pins import Pins, Version

# The end of a container's name, and the start of what lies in it.
_PATTERN = re.compile(rf"({ARCHIVE_SUFFIX}|\.(?:parquet|parq|pq))/|:[0-9]+:[0-9]+\Z", re.IGNORECASE)
_MAX_CONTAINERS = 1 << 16  # More would take too long to look at, so they are taken as loose files are.
_CHUNK_ROWS = 1 << 16


class Containers:
    """Records the versions of a table's containers, to compare with later."""

    def __init__(self, table: Table) -> None:
        self._root = table.root
        around = [path for path, _ in split_archives(self._root)]
        self._addresses, self._pins = around, Pins(around)
        self._numbers: dict[str, int] | None = None  # by name in the root, unless the root itself lies in one
        if not any(self._pins.versions):
            names = _container_names(table.array("path"))
            self._numbers = {name: number for number, name in enumerate(names)}
            self._addresses = [self._root + name for name in names]
            self._pins = Pins(self._addresses)
        self._inodes = list(map(_inode, self._pins.versions))

    def refuse_changed(self, table: Table, rows: Sequence[int]) -> None:
        if not self._addresses:
            return
        numbers = set(range(len(self._addresses)) if self._numbers is None else ())
        if self._numbers is not None:
            path = table.reader("path")
            names = {_container_name((path(row) or "").removeprefix(self._root)) for row in rows}
            numbers = {self._numbers[name] for name in names if name in self._numbers}
        for number, version in self._pins.changed(numbers).items():
            pinned = self._pins.versions[number]
            if pinned is None:
                continue
            if _content(pinned) != _content(version):
                raise StorageError(
                    f"{self._addresses[number]}: it was {'deleted' if version is None else 'changed'} after it was "
                    "scanned, so its items may not be those in the catalog; scan it again, or restart the run"
                )
            if _inode(version) != self._inodes[number]:
                raise StorageError(
                    f"{self._addresses[number]}: it was changed after it was scanned, for a file of the same size and "
                    "modification time; `touch` it if it holds other items, as scans go by those, and restart the run"
                )


def _content(version: Version) -> object:
    """A version without its ctime, which a `chmod` or a new hard link moves too."""
    return version[:3] if isinstance(version, tuple) else version


def _inode(version: Version) -> int | None:
    """The file's inode. It is compared only after the ctime has changed, since some mounts renumber their files."""
    status = status_of(os.fsdecode(version[0])) if isinstance(version, tuple) else None
    return None if status is None else status.st_ino


def _container_name(name: str) -> str | None:
    match = _PATTERN.search(name)
    return match and name[: match.start()] + (match[1] or "")


def _container_names(names: pa.Array) -> list[str]:
    """The distinct containers. Only the forms of address that a sample of the rows has are searched for."""
    matches = filter(None, map(_PATTERN.search, spread(names, SAMPLE_FILES)))
    tails = {"/" if match[1] else ":0:0" for match in matches}
    found: set[str | None] = set()
    for tail, start in itertools.product(tails, range(0, len(names), _CHUNK_ROWS)):
        # Splitting is several times as fast as a pattern, and leaves few distinct heads for that.
        splits = tail.count(tail[0])
        parts = pc.split_pattern(names.slice(start, _CHUNK_ROWS), tail[0], max_splits=splits, reverse=True)
        heads = pc.unique(pc.list_element(parts.filter(pc.greater(pc.list_value_length(parts), splits)), 0))
        found.update(_container_name(head + tail) for head in heads.to_pylist())
        if len(found) > _MAX_CONTAINERS:
            return []
    return sorted(filter(None, found))
