"""The shards of a local pack in the form that the C kernels take: memory-mapped if possible, and otherwise by path.

Only the kernels may read a mapping, because only they survive the SIGBUS of a truncated file.
"""

import os
import resource
import weakref
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from avfeed._ops import native
from avfeed._ops.file_states import file_state
from avfeed._storage import local_range
from avfeed._storage.memory_map import map_live
from avfeed._storage.pins import Version

Shard = tuple[memoryview | str, int]
"""A mapped file or a path, and where the shard starts in that file. The path is empty if it needs `open_blob`."""

_MAX_MAPS = 16_384  # Linux allows a process 65,530.
_maps: "weakref.WeakValueDictionary[int, NDArray[np.uint8]]" = weakref.WeakValueDictionary()


class ShardMaps(dict[int, Shard]):
    """Each shard by its number, mapped on first use. None keeps a descriptor open."""

    def __init__(self, addresses: Sequence[str], versions: Sequence[Version]) -> None:
        self._addresses, self._versions = addresses, versions

    def __missing__(self, number: int) -> Shard:
        path, start = self._by_name(number)
        mapped = _map(path, self._versions[number]) if _has_room() else None
        return self.setdefault(number, (path if mapped is None else mapped, start))

    def use_name(self, number: int) -> None:
        """Stop using a shard's map, since its name may now lead to another file."""
        self[number] = self._by_name(number)

    def _by_name(self, number: int) -> tuple[str, int]:
        return (local_range(self._addresses[number]) or ("", 0))[:2]


def _has_room() -> bool:
    """Under `ulimit -v`, the address space is left to the batches."""
    if native.lib is None or resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return False
    return len(_maps) < _MAX_MAPS


def _map(path: str, version: Version) -> memoryview | None:
    """Map a file if it is this version. If not, the reader of the row says what is wrong."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            status = os.fstat(descriptor)
            if file_state(os.fsencode(path), status) != version:
                return None
            mapped = map_live(descriptor, status.st_size)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    _maps[id(mapped)] = mapped
    return mapped.data
