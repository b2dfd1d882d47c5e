"""Pickling that lends a worker process's arrays to the trainer without a copy.

A reply makes one loan for each arena block that holds any of its arrays. The trainer builds one root array on the
block, and the batch's arrays as views of it. When the root is garbage-collected, the loan is returned. Before the
trainer forks, its borrowed blocks become private copies, so that parent and child each have their own batch.
"""

import io
import os
import pickle
import threading
import weakref
from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from avfeed._base.buffers import SMALL, Block, Pool, root_of
from avfeed._base.memory import OutOfMemoryError
from avfeed._loader.arena import Arena
from avfeed._loader.host_arrays import as_array, as_tensor
from avfeed._loader.pages import punch_hole
from avfeed._loader.pinning import Pinner

# Linux allows a process 65,530 maps, so a trainer that keeps more blocks than this, from all workers, gets copies.
_MAX_LOANS = 8192


class Lender:
    """The worker's side."""

    def __init__(self, arena: Arena, pool: Pool) -> None:
        self._arena, self._pool = arena, pool
        self._loans: dict[int, NDArray[Any]] = {}
        self._numbers = count()

    def dumps(self, value: Any) -> bytes:
        loans: dict[int, tuple[int, NDArray[Any]]] = {}  # by the block's serial

        def place(value: Any) -> Any:
            array, tensor_type = as_array(value)
            if array is None:
                return None
            root = root_of(array)
            if array.nbytes >= SMALL and not (hasattr(root.base, "serial") and array.flags.writeable):
                root = self._pool.empty(array.shape, array.dtype)
                root[...] = array
                array = root
            block: Block = root.base
            if not (hasattr(block, "serial") and array.flags.writeable and array.size):
                return array.tobytes(), array.shape, array.dtype.str, tensor_type
            number, _ = loans.setdefault(block.serial, (next(self._numbers), root))
            start = array.ctypes.data - block.pages.address
            where = number, block.serial, block.pages.offset, len(block), start, array.strides
            return where, array.shape, array.dtype.str, tensor_type

        file = io.BytesIO()
        _Pickler(file, place).dump(value)
        self._loans.update(loans.values())
        return file.getvalue()

    def release(self, numbers: list[int]) -> None:
        for number in numbers:
            del self._loans[number]


class Borrower:
    """The trainer's side. With a `pinner`, the blocks are pinned in place."""

    def __init__(self, arena: Arena, pinner: Pinner | None) -> None:
        self._arena, self._pinner = arena, pinner
        self._pid, self._closed = os.getpid(), False
        self._blocks: dict[int, Block] = {}  # by serial; mapping a block anew for each batch would fault its pages in
        self._loans: dict[int, tuple[weakref.ref[NDArray[Any]], int]] = {}
        self._dropped: deque[weakref.ref[NDArray[Any]]] = deque()
        self._ended: list[int] = []
        if pinner is None:  # pinned blocks do not reach the user
            with _lock:
                _borrowers.add(self)

    def loads(self, data: bytes) -> Any:
        """Undo `Lender.dumps`."""
        roots: dict[int, NDArray[Any]] = {}

        def find(place: Any) -> Any:
            where, shape, dtype, tensor_type = place
            array: NDArray[Any]
            if isinstance(where, bytes):
                array = np.frombuffer(where, dtype).reshape(shape).copy()
            else:
                number, serial, offset, size, start, strides = where
                if number not in roots:
                    roots[number] = self._borrow(number, serial, offset, size)
                array = np.ndarray(shape, dtype, roots[number], start, strides)
            return as_tensor(array, tensor_type)

        return _Unpickler(data, find).load()

    def _borrow(self, number: int, serial: int, offset: int, size: int) -> NDArray[Any]:
        with _lock:
            if (block := self._blocks.get(serial)) is None:
                try:
                    block = self._blocks[serial] = self._arena.map(offset, size)
                except OSError as error:
                    raise OutOfMemoryError.of(size, self._arena.kind, error.strerror) from None
                block.serial, block.borrower = serial, self
                if self._pinner:
                    self._pinner.pin_later(block)
            root: NDArray[Any] = np.ndarray((size,), np.uint8, block)
            if self._has_too_many_loans():
                self._ended.append(number)
                return root.copy()
            reference = weakref.ref(root, self._dropped.append)
            self._loans[id(reference)] = reference, number
        return root

    def _has_too_many_loans(self) -> bool:
        if self._pinner or len(self._loans) * len(_borrowers) < _MAX_LOANS:
            return False
        return sum(len(borrower._loans) for borrower in list(_borrowers)) >= _MAX_LOANS

    def forget(self, serials: list[int]) -> None:
        """Unmap blocks that the worker has freed."""
        for serial in serials:
            self._blocks.pop(serial, None)

    def ended_loans(self) -> list[int]:
        """The loans that have ended since the last call."""
        with _lock:
            while self._dropped:
                if loan := self._loans.pop(id(self._dropped.popleft()), None):
                    self._ended.append(loan[1])
            ended, self._ended = self._ended, []
        return ended

    def _held(self) -> dict[int, Block]:
        roots = [reference() for reference, _ in self._loans.values()]
        return {id(root.base): root.base for root in roots if root is not None}

    def make_private(self) -> None:
        """Copy each borrowed block in place, and end its loan."""
        if self._pid != os.getpid():
            return
        for block in self._held().values():
            block.pages.make_private()
            self._blocks.pop(block.serial, None)
            if self._closed:
                self._discard(block.pages.offset, len(block))
        self._ended += [number for _, number in self._loans.values()]
        self._loans.clear()

    def close(self) -> None:
        """Once the worker has ended, free each block as soon as nothing refers to it."""
        with _lock:
            held, self._closed = self._held().values(), True
            self._blocks.clear()
            self._arena.free_all_but(block.pages for block in held)
            for block in held:
                weakref.finalize(block, self._discard, block.pages.offset, len(block)).atexit = False

    def _discard(self, offset: int, size: int) -> None:
        if self._pid == os.getpid():
            punch_hole(self._arena.fd, offset, size)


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


_borrowers: "weakref.WeakSet[Borrower]" = weakref.WeakSet()
_lock = threading.RLock()  # any thread may fork


def _before_fork() -> None:
    _lock.acquire()
    for borrower in list(_borrowers):
        borrower.make_private()


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=lambda: _lock.release(), after_in_child=_in_child)
