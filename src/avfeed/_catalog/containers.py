"""The files that hold many of a catalog's rows: archives, Parquet files, and those that byte ranges lie in.

When one is made again, a row's name or place may lead to another item's media, and nothing in that media shows it.
"""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import StorageError
from avfeed._catalog.paths import LOOKS, spread
from avfeed._catalog.table import Table
from avfeed._storage.address import ARCHIVE_SUFFIX, split_archives
from avfeed._storage.pins import Pins, Version

# What follows the container's own name in an address. Arrow and Python read it alike.
_INSIDE = rf"(?is)({ARCHIVE_SUFFIX}|\.(?:parquet|parq|pq))/.*|:[0-9]+:[0-9]+$"
_PATTERN = re.compile(_INSIDE)
_CHUNK_ROWS = 1 << 16


class Containers:
    """The containers of a table's rows, as they are now."""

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
            if pinned is not None and _content(pinned) != _content(version):
                raise StorageError(
                    f"{self._addresses[number]}: it was {'deleted' if version is None else 'changed'} after it was "
                    "scanned, so its items may not be those in the catalog; scan it again, or restart the run"
                )


def _content(version: Version) -> object:
    """A version without its ctime, which a `chmod` or a new hard link moves too."""
    return version[:3] if isinstance(version, tuple) else version


def _container_name(name: str) -> str | None:
    match = _PATTERN.search(name)
    return match and name[: match.start()] + (match[1] or "")


def _container_names(names: pa.Array) -> list[str]:
    """The distinct containers. A table is searched only if a sample of its rows has any."""
    if not any(map(_container_name, spread(names, LOOKS))):
        return []
    found: dict[str, None] = {}
    for start in range(0, len(names), _CHUNK_ROWS):
        found.update(dict.fromkeys(_chunk_containers(names.slice(start, _CHUNK_ROWS).drop_null())))
    return list(found)


def _chunk_containers(names: pa.Array) -> list[str]:
    found = []
    # Rows tend to come container by container, and a prefix is much quicker to test than a pattern.
    while len(names) and len(found) < 16 and (name := _container_name(first := names[0].as_py())):
        found.append(name)
        names = names.filter(pc.invert(pc.starts_with(names, first[: len(name) + 1])))
    stripped = pc.replace_substring_regex(names, _INSIDE, r"\1", max_replacements=1)
    return found + list(pc.unique(stripped.filter(pc.not_equal(stripped, names))).to_pylist())
