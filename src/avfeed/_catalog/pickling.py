"""Pickling for a child process, which then needs none of the files that catalogs were opened from.

An ordinary pickle of a catalog names its file, which may be gone or different by the time that the child starts.
"""

import io
from typing import Any, NamedTuple

import cloudpickle
import pyarrow as pa

from avfeed._base.memo import Memoising
from avfeed._catalog.table import Table
from avfeed._storage.memory_map import inherited, place_of


class Pickled(NamedTuple):
    data: bytes
    descriptors: list[int]  # which the child must inherit under the same numbers
    buffers: list[pa.Buffer]  # which keep those open


def pickle_for_child(value: object) -> Pickled:
    """Pickle with cloudpickle. What lies in a shared snapshot goes by descriptor, and the rest by value."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(value)
    return Pickled(file.getvalue(), list(pickler.shared), list(pickler.shared.values()))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.shared: dict[int, pa.Buffer] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Table):
            return object.__new__, (type(value),), Memoising.__getstate__(value)
        if isinstance(value, pa.Buffer) and value.size and (place := place_of(value.address, value.size)):
            self.shared[place.descriptor] = value
            return _inherited_buffer, (*place, value.size)
        return super().reducer_override(value)


def _inherited_buffer(descriptor: int, offset: int, size: int) -> pa.Buffer:
    return pa.py_buffer(inherited(descriptor)[offset : offset + size])
