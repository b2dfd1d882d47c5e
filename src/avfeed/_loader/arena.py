"""Shared memory between a worker process and the trainer, and pickling that passes arrays in it without a copy.

The arena is one sparse, nameless file that both sides map whole, once. Pages exist only where they are written, and
the file vanishes with its last user, so nothing is left behind however the processes end. On Linux it is a memfd,
which the size of /dev/shm does not limit.
"""

import importlib
import io
import mmap
import os
import pickle
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from avfeed._base.buffers import SMALL, Block, Pool
from avfeed._base.errors import AvfeedError

_HEADER = 1 << 16
# While a worker process retries items one at a time: its current request and item (-1 for none), and a step counter.
_MARKER = np.dtype([(name, np.int64) for name in ("request", "source", "row", "progress")])


def room() -> int:
    """The bytes of shared memory available now."""
    if not hasattr(os, "memfd_create"):
        disk = os.statvfs(tempfile.gettempdir())
        return disk.f_bavail * disk.f_frsize
    limits = [os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE]
    with suppress(OSError, ValueError, IndexError):
        limits.append(int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024)
    for name in "memory.max", "memory/memory.limit_in_bytes":
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


class Arena:
    """One worker process's shared-memory file. Only the worker allocates in it."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self.pages = mmap.mmap(fd, 0)
        self._end = _HEADER
        self._free_offsets: defaultdict[int, list[int]] = defaultdict(list)
        self.marker: NDArray[Any] = np.ndarray((), _MARKER, self.pages)  # read by the trainer if the worker dies
        self._address = self.marker.ctypes.data

    @staticmethod
    def create() -> int:
        """Make the file, and return its descriptor."""
        if hasattr(os, "memfd_create"):
            fd = os.memfd_create("avfeed")
        else:
            with tempfile.TemporaryFile() as file:
                fd = os.dup(file.fileno())
        try:
            os.ftruncate(fd, 2 * os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE)
        except OSError as error:
            os.close(fd)
            raise AvfeedError(f"cannot set up shared memory for processes=: {error}; check `ulimit -f`") from error
        return fd

    def allocate(self, size: int) -> Block:
        if self._free_offsets[size]:
            offset = self._free_offsets[size].pop()
        else:
            offset, self._end = self._end, self._end + size
        try:
            if offset + size > len(self.pages):
                raise OSError("the pool is full")
            if hasattr(os, "posix_fallocate"):  # an error here, rather than SIGBUS on the first write
                os.posix_fallocate(self._fd, offset, size)
        except OSError as error:
            raise AvfeedError(
                f"out of shared memory for {size >> 20} MB more ({error}); keep fewer batches, or lower prefetch="
            ) from error
        return Block(self.pages, offset, size)

    def free(self, block: Block) -> None:
        if hasattr(mmap, "MADV_REMOVE"):
            self.pages.madvise(mmap.MADV_REMOVE, block.offset, block.size)
        self._free_offsets[block.size].append(block.offset)

    def dumps(self, value: Any, pool: Pool, lend: Callable[[NDArray[Any]], int]) -> bytes:
        """Pickle, with large arrays and tensors as offsets into the arena. `lend` keeps one alive, under an id."""
        tensor = getattr(sys.modules.get("torch"), "Tensor", None)

        def place(array: Any) -> Any:
            was_tensor = type(array) is tensor
            if was_tensor:
                try:
                    array = array.numpy()
                except (TypeError, RuntimeError):  # no NumPy form, such as bfloat16: torch pickles it
                    return None
            if type(array) is not np.ndarray or array.dtype.kind not in "biufc":
                return None
            if array.nbytes < SMALL:
                return (array.tobytes(), 0, array.shape, array.dtype.str, was_tensor)
            offset = array.ctypes.data - self._address
            if not (array.flags.c_contiguous and 0 <= offset < len(self.pages)):
                original, array = array, pool.empty(array.shape, array.dtype)
                array[...] = original
                offset = array.ctypes.data - self._address
            return (lend(array), offset, array.shape, array.dtype.str, was_tensor)

        file = io.BytesIO()
        _Pickler(file, place).dump(value)
        return file.getvalue()

    def loads(self, data: bytes, borrow: Callable[[NDArray[Any], int], None]) -> Any:
        """Undo `dumps`. `borrow` is called with each array that is a view of the arena, and its id."""

        def find(place: Any) -> Any:
            held, offset, shape, dtype, was_tensor = place
            array: NDArray[Any]
            if isinstance(held, bytes):
                array = np.frombuffer(held, dtype).reshape(shape).copy()
            else:
                array = np.ndarray(shape, dtype, self.pages, offset)
                borrow(array, held)
            return importlib.import_module("torch").from_numpy(array) if was_tensor else array

        return _Unpickler(data, find).load()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, place: Callable[[Any], Any]) -> None:
        self._place = place
        super().__init__(file)

    def persistent_id(self, value: Any) -> Any:
        return self._place(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, find: Callable[[Any], Any]) -> None:
        self._find = find
        super().__init__(io.BytesIO(data))

    def persistent_load(self, place: Any) -> Any:
        return self._find(place)
