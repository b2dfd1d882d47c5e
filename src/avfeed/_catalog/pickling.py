"""Pickles catalogs for a worker process, sharing their memory by file descriptor.

An ordinary pickle of a catalog names its file, which may be gone or changed when the worker starts. A catalog with no
file, such as a filtered one, would be copied into each worker.
"""

import io
import os
import weakref
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle
import pyarrow as pa

from avfeed._base import nameless_files
from avfeed._base.memo import Memoising
from avfeed._catalog.table import Table
from avfeed._storage.known_objects import known_addresses
from avfeed._storage.memory_map import Place, inherited, place_of

_COPY_FROM = 1 << 18  # bytes
_ALIGNMENT = 64


class Pickled(NamedTuple):
    data: bytes
    descriptors: list[int]  # which the child must inherit under the same numbers
    owners: list[object]  # which keep those open


def pickle_for_child(value: object) -> Pickled:
    """Pickle with cloudpickle. Large Arrow buffers go by descriptor, so that all children share them."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(value)
    return Pickled(file.getvalue(), list(pickler.shared), list(pickler.shared.values()))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.shared: dict[int, object] = {}
        self._copies: _Copies | None = None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Table):
            return (
                object.__new__,
                (type(value),),
                Memoising.__getstate__(value) | {"known_addresses": known_addresses()},
            )
        if isinstance(value, pa.Buffer) and value.size and (place := self._place(value)):
            return _inherited_buffer, (*place, value.size)
        return super().reducer_override(value)

    def _place(self, buffer: pa.Buffer) -> Place | None:
        """Where a buffer lies in a snapshot, or else in a nameless file that it is copied to now."""
        if place := place_of(buffer.address, buffer.size):
            self.shared[place.descriptor] = buffer
            return place
        if buffer.size < _COPY_FROM:
            return None
        with suppress(OSError):  # as under `ulimit -f`
            self._copies = self._copies or _Copies()
            place = self._copies.append(buffer)
            self.shared[place.descriptor] = self._copies
        return place


class _Copies:
    def __init__(self) -> None:
        self._fd = nameless_files.create("avfeed-catalogs")
        weakref.finalize(self, os.close, self._fd).atexit = False

    def append(self, buffer: pa.Buffer) -> Place:
        with open(self._fd, "ab", closefd=False) as file:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            place = Place(self._fd, file.tell())
            file.write(buffer)
        return place


def _inherited_buffer(descriptor: int, offset: int, size: int) -> pa.Buffer:
    return pa.py_buffer(inherited(descriptor)[offset : offset + size])
