"""Pools of memory for arrays. Writing to memory that is already mapped is several times quicker than to fresh pages.

Each array is built directly on a buffer that is not itself an array. NumPy then makes that array the `base` of every
view of it, and tensors and DLPack exports hold it too, so it dies exactly when the user can no longer reach the
memory. A weak reference then returns the block to the pool.
"""

import errno
import math
import mmap
import os
import threading
import weakref
from collections import deque
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avfeed._base.memory import OutOfMemoryError, available_bytes
from avfeed._base.wording import byte_size

SMALL = 1 << 17  # below this, malloc reuses memory by itself
_IDLE_TAKES = 256  # a block that stays unused for this many requests is freed
_MAX_IDLE_BLOCKS = 64
_CHECK_EVERY = 1 << 25  # bytes of new blocks between two looks at how much memory is left

Block = Any  # a writable buffer of whole pages, whose `len` is its size


class Memory(Protocol):
    """Where a pool's blocks come from."""

    kind: str  # for messages

    def allocate(self, size: int) -> Block: ...
    def free(self, block: Block) -> None: ...


class PrivateMemory:
    """Anonymous pages of this process."""

    kind = "memory"

    def allocate(self, size: int) -> Block:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        with suppress(AttributeError, OSError):  # huge pages are Linux's, and a kernel may be built without them
            pages.madvise(mmap.MADV_HUGEPAGE)
        return pages

    def free(self, block: Block) -> None:
        """Nothing to do: the pages are unmapped when their last reference is dropped."""


def block_size(size: int) -> int:
    """The memory that a new array of so many bytes takes. Rounding up lets its block serve slightly larger ones."""
    if size < SMALL:
        return size
    grain = max(1 << size.bit_length() - 4, 1 << 16)
    return -(-size // grain) * grain


def root_of(array: NDArray[Any]) -> NDArray[Any]:
    """The array that a view was taken from. If that came from a pool, its `base` is the block."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class Pool:
    """Hands out arrays, and takes their memory back when nothing refers to them. It never blocks.

    It does not grow past `limit` while it has idle blocks that it could free instead.
    """

    def __init__(self, memory: Memory, limit: float = math.inf) -> None:
        self._memory, self.limit = memory, limit
        self._lock = threading.Lock()
        self._lent: dict[int, tuple[weakref.ref[NDArray[Any]], Block]] = {}
        # The collector may call back on any thread, even one that holds the lock, so all it does is append here.
        self._returned: deque[weakref.ref[NDArray[Any]]] = deque()
        self._idle: list[tuple[Block, int]] = []
        self._takes = self._unchecked = 0
        self.nbytes = 0  # of all blocks, lent or idle

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike, stretch: float = 2.0) -> NDArray[Any]:
        """An array with undefined contents. It may get an idle block of up to `stretch` times the size of a new one."""
        dtype = np.dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        if size < SMALL or dtype.hasobject:
            return np.empty(shape, dtype)
        with self._lock:
            block = self._take(size, 2 * size if stretch >= 2 else min(2 * size, stretch * block_size(size)))
            array: NDArray[Any] = np.ndarray(shape, dtype, block)
            reference = weakref.ref(array, self._returned.append)
            self._lent[id(reference)] = reference, block
        return array

    def trim(self, spare: int, limit: float | None = None) -> None:
        """Free idle blocks, down to `spare` bytes of them, while the pool is larger than `limit` or its own limit."""
        limit = self.limit if limit is None else limit
        if self.nbytes <= limit:
            return
        with self._lock:
            self._collect()
            idle = sum(len(block) for block, _ in self._idle)
            while idle > spare and self.nbytes > limit:
                idle -= self._free(0)

    def _collect(self) -> None:
        while self._returned:
            _, block = self._lent.pop(id(self._returned.popleft()))
            self._idle.append((block, self._takes))

    def _take(self, size: int, largest: float) -> Block:
        self._takes += 1
        self._collect()
        idle = self._idle
        # The most recently used block is the likeliest to be in the processor's cache.
        for at in range(len(idle) - 1, -1, -1):
            if size <= len(idle[at][0]) <= largest:
                block = idle.pop(at)[0]
                break
        else:
            block = self._grow(size)
        while idle and (len(idle) > _MAX_IDLE_BLOCKS or self._takes - idle[0][1] > _IDLE_TAKES):
            self._free(0)
        return block

    def _grow(self, size: int) -> Block:
        idle, rounded, ceiling = self._idle, block_size(size), max(self.limit, self.nbytes)
        # The new block will also serve the requests that a slightly smaller one did.
        outgrown = next((at for at, (block, _) in enumerate(idle) if size <= 2 * len(block) < 2 * size), None)
        if outgrown is not None:
            self._free(outgrown)
        while idle and self.nbytes + rounded > ceiling:
            self._free(0)
        while True:
            try:
                block = self._allocate(rounded)
                break
            except (OSError, OverflowError) as error:
                if not idle:
                    raise OutOfMemoryError.of(size, self._memory.kind, getattr(error, "strerror", error)) from None
                while idle:
                    self._free(0)
        self.nbytes += rounded
        return block

    def _allocate(self, size: int) -> Block:
        # Linux grants memory that it does not have, and kills the process when that is used.
        self._unchecked += size
        if self._unchecked >= _CHECK_EVERY:
            self._unchecked = 0
            if size + _CHECK_EVERY > (left := available_bytes()):
                raise OSError(errno.ENOMEM, f"only {byte_size(left)} are left")
        return self._memory.allocate(size)

    def _free(self, at: int) -> int:
        block = self._idle.pop(at)[0]
        self.nbytes -= len(block)
        self._memory.free(block)
        return len(block)


# For memory that is no loader's batch: the rows between steps, and the drop-ins' items.
_pool = Pool(PrivateMemory())


def _reset_pool() -> None:
    """A forked child would have to copy each of its parent's blocks, and may have inherited a held lock."""
    global _pool
    _pool = Pool(PrivateMemory())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_pool)


def empty_array(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array with undefined contents, whose memory is reused once nothing refers to it."""
    return _pool.empty(shape, dtype)
