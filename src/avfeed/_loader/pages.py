"""Shared memory maps that hold no file descriptor, so a trainer can keep any number of batches."""

import ctypes
import mmap
import sys
from typing import Any

import numpy as np

from avfeed._base.libc import checked, libc, map_memory

_MAP_FIXED = 0x10
_MADV_POPULATE_WRITE = 23  # Linux 5.14
_PUNCH_HOLE = 3  # FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE


class Pages:
    """A shared map of part of a file, or of no file. It is unmapped when this object and its buffers are gone."""

    def __init__(self, size: int, fd: int = -1, offset: int = 0) -> None:
        self.size, self.offset, self._fd = size, offset, fd
        flags = mmap.MAP_SHARED | (mmap.MAP_ANONYMOUS if fd < 0 else 0)
        self.address = map_memory(self, size, _READ_WRITE, flags, fd, offset)

    def buffer(self) -> Any:
        """A buffer to build arrays on. Its attribute `pages` is this object."""
        buffer: Any = (ctypes.c_uint8 * self.size).from_address(self.address)
        buffer.pages = self
        return buffer

    def make_private(self) -> None:
        """Replace the map with a copy at the same address, which later writes to the file do not reach."""
        checked(libc.mmap(self.address, self.size, _READ_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED, self._fd, self.offset))
        # A private page follows the file until it is first written.
        if sys.platform != "linux" or libc.madvise(self.address, self.size, _MADV_POPULATE_WRITE):
            np.frombuffer(self.buffer(), np.uint8)[:: mmap.PAGESIZE] |= 0


def punch_hole(fd: int, offset: int, size: int) -> None:
    """Free the memory behind part of a file, where the system can. Private copies of it stay."""
    if size > 0 and hasattr(libc, "fallocate"):
        libc.fallocate(fd, _PUNCH_HOLE, ctypes.c_int64(offset), ctypes.c_int64(size))
