"""Pinned memory, which a GPU can copy from while it computes.

Blocks are pinned in place, with `cudaHostRegister`. torch's own allocator would round each up to a power of two
and never give it back, and could not pin a worker process's blocks without a copy.
"""

import errno
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.buffers import SMALL, Block, root_of
from avfeed._base.errors import warn
from avfeed._base.memory import OutOfMemoryError
from avfeed._fill.protocol import Allocate, Batch
from avfeed._loader.host_arrays import as_array, as_tensor, walk
from avfeed._loader.pages import Pages
from avfeed._loader.thread_pool import ThreadPool

_PORTABLE = 1  # cudaHostRegisterPortable
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_ALIGNMENT = 64


class Pinner:
    """Pins blocks, and unpins them once they are dropped. As a pool's `Memory`, it gives pinned blocks."""

    kind = "pinned memory"

    def __init__(self, torch: Any, gpu: int) -> None:
        self._torch, self._gpu = torch, gpu
        self._pinned: set[Pages] = set()  # each must be unregistered from CUDA before it is unmapped
        self._lock = threading.RLock()  # the collector may close a loader on any thread
        self._thread = ThreadPool(1, "avfeed-pin")
        self._pending: deque[Future[None]] = deque()
        self._works = True

    def allocate(self, size: int) -> Block:
        # After a fork, a write to a private page could move it away from the one that the GPU reads.
        block = Pages(size).buffer()
        self._pin(block)
        return block

    def free(self, block: Block) -> None:
        """Nothing to do: the block is unpinned when its last reference is dropped."""

    def pin_later(self, block: Block) -> None:
        """Pin a block on another thread."""
        future: Future[None] = Future()

        def pin() -> None:
            try:
                self._pin(block)
                future.set_result(None)
            except OSError as error:
                future.set_exception(OutOfMemoryError.of(len(block), self.kind, error.strerror))
            except Exception as error:  # noqa: BLE001 - `wait` raises it
                future.set_exception(error)

        self._pending.append(future)
        self._thread.put(pin)

    @property
    def busy(self) -> bool:
        return bool(self._pending) and not self._pending[-1].done()

    def wait(self) -> None:
        """Wait for all that `pin_later` was given."""
        errors = [self._pending.popleft().exception() for _ in range(len(self._pending))]
        for error in filter(None, errors):
            raise error

    def _pin(self, block: Block) -> None:
        pages, cuda = block.pages, self._torch.cuda
        with self._lock, cuda.device(self._gpu):
            if not self._works:
                return
            status = int(cuda.cudart().cudaHostRegister(pages.address, pages.size, _PORTABLE))
            if not status:
                self._pinned.add(pages)
                weakref.finalize(block, self._unpin_later, weakref.ref(pages)).atexit = False
                return
            # CUDA keeps the error for this thread, and torch would blame it on the next kernel.
            with suppress(Exception):
                self._torch.ones(1, device=self._torch.device("cuda", self._gpu))
            if status == _OUT_OF_MEMORY:
                raise OSError(errno.ENOMEM, "CUDA cannot pin it")
            self._works = False
        warn(f"CUDA cannot pin memory here (cudaHostRegister gave error {status}), so copies to the GPU will be slower")

    def _unpin_later(self, pages: "weakref.ref[Pages]") -> None:
        self._thread.put(partial(self._unpin, pages))

    def _unpin(self, reference: "weakref.ref[Pages]") -> None:
        with self._lock:
            if (pages := reference()) in self._pinned and pages is not None:
                with self._torch.cuda.device(self._gpu):
                    self._torch.cuda.cudart().cudaHostUnregister(pages.address)
                self._pinned.discard(pages)

    def close(self) -> None:
        """Unpin everything, once no copy is in flight. Blocks that are still in use become ordinary memory."""
        with self._lock:
            self._works = False
            for pages in list(self._pinned):
                self._unpin(weakref.ref(pages))
        self._thread.stop()


def gather(batch: Batch, allocate: Allocate) -> Batch:
    """Copy a batch's arrays and tensors into blocks that are or will be pinned, unless they are there already."""
    sizes: list[int] = []

    def measure(value: Any) -> None:
        if (array := _stray(value)[0]) is not None:
            sizes.append(-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT)

    walk(batch, measure)
    if not sizes:
        return batch
    parts = _parts(allocate((max(sum(sizes), SMALL),), np.uint8), sizes)

    def copy(value: Any) -> Any:
        array, tensor_type = _stray(value)
        if array is None:
            return value
        order = _axes_in_memory(array)  # so that channels-last stays so
        part = next(parts)[: array.nbytes].view(array.dtype).reshape(array.transpose(order).shape)
        part[...] = array.transpose(order)
        return as_tensor(part.transpose(np.argsort(order)), tensor_type)

    gathered: Batch = walk(batch, copy)
    return gathered


def _stray(value: Any) -> tuple[NDArray[Any] | None, str | None]:
    """Like `as_array`, but None for an array that is already contiguous and in a pinned block."""
    array, tensor_type = as_array(value)
    if array is None or not array.size:
        return None, None
    is_placed = hasattr(root_of(array).base, "pages") and array.flags.writeable
    if is_placed and array.transpose(_axes_in_memory(array)).flags.c_contiguous:
        return None, None
    return array, tensor_type


def _axes_in_memory(array: NDArray[Any]) -> list[int]:
    if array.flags.c_contiguous or 0 in array.strides:
        return list(range(array.ndim))
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def _parts(block: NDArray[np.uint8], sizes: list[int]) -> Iterator[NDArray[np.uint8]]:
    start = 0
    for size in sizes:
        yield block[start : start + size]
        start += size
