"""The shared memory between a worker process and the trainer.

An arena is one sparse, anonymous file that grows as needed. Each side maps only the blocks that are in use, so it takes
no more address space than the batches do. The file disappears with its last user, even after a crash. On Linux it is a
memfd, so the size of /dev/shm does not limit it.
"""

import errno
import mmap
import os
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base import nameless_files
from avfeed._base.buffers import Block, PrivateMemory
from avfeed._base.errors import AvfeedError
from avfeed._loader.pages import Pages, punch_hole

# While a worker process retries items one at a time: its current request and item (-1 for none), and a step counter.
_MARKER = np.dtype([(name, np.int64) for name in ("request", "source", "row", "progress")])


class Arena:
    """One worker process's shared-memory file. It owns the descriptor, and only the worker allocates in it.

    Each block has a `serial` attribute, which distinguishes it from earlier blocks at the same offset.
    """

    kind = "shared memory"

    def __init__(self, fd: int) -> None:
        self.fd = fd
        weakref.finalize(self, os.close, fd).atexit = False
        # The trainer reads it if the worker dies.
        self.marker: NDArray[Any] = np.ndarray((), _MARKER, self.map(0, mmap.PAGESIZE))
        self.freed: deque[int] = deque()  # serials that the trainer has not been told of
        self._end = mmap.PAGESIZE
        self._free_offsets: defaultdict[int, list[int]] = defaultdict(list)
        self._serials = count()

    @classmethod
    def create(cls) -> "Arena":
        fd = nameless_files.create("avfeed")
        try:
            os.ftruncate(fd, _MARKER.itemsize)
        except OSError as error:
            os.close(fd)
            raise AvfeedError(f"cannot set up shared memory for processes=: {error}; check `ulimit -f`") from error
        return cls(fd)

    def map(self, offset: int, size: int) -> Block:
        return Pages(size, self.fd, offset).buffer()

    def allocate(self, size: int) -> Block:
        """A shared block; or a private one, which must be sent by value, if the file cannot grow."""
        offsets = self._free_offsets[size]
        offset = offsets[-1] if offsets else self._end
        block = self.map(offset, size)
        try:
            if hasattr(os, "posix_fallocate"):  # an error here, rather than SIGBUS on the first write
                os.posix_fallocate(self.fd, offset, size)
            elif not offsets:
                os.ftruncate(self.fd, offset + size)
        except OSError as error:
            if error.errno not in (errno.EFBIG, errno.ENOSPC):
                raise
            return PrivateMemory().allocate(size)
        if offsets:
            offsets.pop()
        else:
            self._end += size
        block.serial = next(self._serials)
        return block

    def free(self, block: Block) -> None:
        if hasattr(block, "serial"):
            punch_hole(self.fd, block.pages.offset, len(block))
            self._free_offsets[len(block)].append(block.pages.offset)
            self.freed.append(block.serial)

    def free_all_but(self, kept: Iterable[Pages]) -> None:
        """Once the worker has ended, free the memory of all other blocks."""
        start = mmap.PAGESIZE
        for pages in sorted(kept, key=lambda pages: pages.offset):
            punch_hole(self.fd, start, pages.offset - start)
            start = pages.offset + pages.size
        punch_hole(self.fd, start, os.fstat(self.fd).st_size - start)
