"""Memory maps from the C library.

Python's `mmap` keeps a file descriptor for each map, which a trainer that keeps many batches would run out of. Nor can
it replace a map in place.
"""

import ctypes
import mmap
import os
import sys
import weakref
from typing import Any

import numpy as np

_MAP_FIXED = 0x10
_MADV_POPULATE_WRITE = 23  # Linux 5.14
_PUNCH_HOLE = 3  # FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
_libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Pages:
    """A shared map of part of a file, or of no file. It is unmapped when this object and its buffers are gone."""

    def __init__(self, size: int, fd: int = -1, offset: int = 0) -> None:
        self.size, self.offset, self._fd = size, offset, fd
        self.address = self._map(None, mmap.MAP_SHARED | (mmap.MAP_ANONYMOUS if fd < 0 else 0))
        weakref.finalize(self, _libc.munmap, self.address, size).atexit = False

    def _map(self, address: int | None, flags: int) -> int:
        mapped: int = _libc.mmap(address, self.size, mmap.PROT_READ | mmap.PROT_WRITE, flags, self._fd, self.offset)
        if mapped == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return mapped

    def buffer(self) -> Any:
        """A buffer to build arrays on. Its attribute `pages` is this object."""
        buffer: Any = (ctypes.c_uint8 * self.size).from_address(self.address)
        buffer.pages = self
        return buffer

    def make_private(self) -> None:
        """Replace the map with a copy at the same address, which later writes to the file do not reach."""
        self._map(self.address, mmap.MAP_PRIVATE | _MAP_FIXED)
        # A private page follows the file until it is first written.
        if sys.platform != "linux" or _libc.madvise(self.address, self.size, _MADV_POPULATE_WRITE):
            np.frombuffer(self.buffer(), np.uint8)[:: mmap.PAGESIZE] |= 0


def punch_hole(fd: int, offset: int, size: int) -> None:
    """Free the memory behind part of a file, where the system can. Private copies of it stay."""
    if size > 0 and hasattr(_libc, "fallocate"):
        _libc.fallocate(fd, _PUNCH_HOLE, ctypes.c_int64(offset), ctypes.c_int64(size))
