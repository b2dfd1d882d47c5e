"""Pools of memory for arrays. Writing to memory that is already mapped is several times quicker than to fresh pages.

Each array is built directly on a buffer that is not itself an array. NumPy then makes that array the `base` of every
view of it, and tensors and DLPack exports hold it too, so it dies exactly when the user can no longer reach the
memory. A weak reference then returns the block to the pool.
"""

import math
import mmap
import os
import threading
import weakref
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

SMALL = 1 << 17  # below this, malloc reuses memory by itself
_IDLE_TAKES = 256  # a block that stays unused for this many requests is freed
_MAX_IDLE_BLOCKS = 64


class Block(NamedTuple):
    """A byte range of a buffer."""

    buffer: Any
    offset: int
    size: int


class Memory(Protocol):
    """Where a pool's blocks come from."""

    def allocate(self, size: int) -> Block: ...
    def free(self, block: Block) -> None: ...


class PrivateMemory:
    """Anonymous pages of this process."""

    def allocate(self, size: int) -> Block:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        with suppress(AttributeError, OSError):  # huge pages are Linux's, and a kernel may be built without them
            pages.madvise(mmap.MADV_HUGEPAGE)
        return Block(pages, 0, size)

    def free(self, block: Block) -> None:
        """Nothing to do: the pages are unmapped when their last reference is dropped."""


class Pool:
    """Hands out arrays, and takes their memory back when nothing refers to them. It never blocks."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._lock = threading.Lock()
        self._lent: dict[int, tuple[weakref.ref[NDArray[Any]], Block]] = {}
        # The collector may call back on any thread, even one that holds the lock, so all it does is append here.
        self._returned: deque[weakref.ref[NDArray[Any]]] = deque()
        self._idle: list[tuple[Block, int]] = []
        self._takes = 0

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An array with undefined contents. Large ones start on a page boundary."""
        dtype = np.dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        if size < SMALL or dtype.hasobject:
            return np.empty(shape, dtype)
        with self._lock:
            block = self._take(size)
            array: NDArray[Any] = np.ndarray(shape, dtype, block.buffer, block.offset)
            reference = weakref.ref(array, self._returned.append)
            self._lent[id(reference)] = reference, block
        return array

    def _take(self, size: int) -> Block:
        self._takes += 1
        idle = self._idle
        while self._returned:
            _, block = self._lent.pop(id(self._returned.popleft()))
            idle.append((block, self._takes))
        # The most recently used block is the likeliest to be in the processor's cache.
        for at in range(len(idle) - 1, -1, -1):
            if size <= idle[at][0].size <= 2 * size:
                block = idle.pop(at)[0]
                break
        else:
            # The new block will also serve the requests that a slightly smaller one did.
            outgrown = [at for at, (block, _) in enumerate(idle) if size <= 2 * block.size < 2 * size]
            if outgrown:
                self._memory.free(idle.pop(outgrown[0])[0])
            grain = max(1 << size.bit_length() - 4, 1 << 16)
            block = self._memory.allocate(-(-size // grain) * grain)
        while idle and (len(idle) > _MAX_IDLE_BLOCKS or self._takes - idle[0][1] > _IDLE_TAKES):
            self._memory.free(idle.pop(0)[0])
        return block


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
