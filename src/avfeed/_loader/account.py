"""Tracks the memory of one batch while it is built, against the allowance that `backlog.py` gave it."""

import math
import sys
from collections import UserDict
from collections.abc import Iterable
from dataclasses import dataclass, is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avfeed._base.buffers import SMALL, Pool, block_size, root_of
from avfeed._fill.output import Slots
from avfeed._fill.protocol import Allocate

_MAX_DEPTH = 6  # of containers within containers
_SCALARS = frozenset({int, float, str, bool, type(None)})


@dataclass(frozen=True, slots=True)
class Paused:
    """The outcome of a batch that has paused until it gets a larger allowance. Both fields are in bytes."""

    needs: int
    holds: int


class OverAllowance(BaseException):
    """Aborts a batch before it is read. Its argument is the number of bytes needed.

    It is a `BaseException` so that `except Exception` in users' code does not catch it.
    """


def layout_bytes(layout: Slots, rows: int) -> int:
    """The memory that the arrays of a layout take."""
    total = 0
    for slot in layout.values():
        if slot and slot[0]:
            size = rows * int(math.prod(slot[0])) * np.dtype(slot[1]).itemsize
            total += size if size < SMALL else block_size(size)
    return total


class Account:
    """Wraps the pool and counts what one batch allocates.

    Rows that are waiting to be collated count in addition to the batch's arrays, unless `is_lone` is set. That means
    there is only one worker thread. It holds the rows of one batch at a time, so they count as its working memory.
    """

    def __init__(self, pool: Pool, allowance: float, *, is_lone: bool) -> None:
        self._pool, self.allowance, self.is_lone = pool, allowance, is_lone
        self.strict = True  # whether an array past the allowance raises `OverAllowance`
        self.arrays = 0  # the bytes of the batch's arrays, if all had new blocks
        self.excess = 0  # what reused blocks have beyond that
        self.rows = 0  # the bytes of samples and rows that are not in those arrays
        self.planned = 0  # `arrays`, once those of the layout are there
        self._owners: dict[int, object] = {}  # by id: the arrays' blocks, or the small arrays themselves

    def needs(self, more: int = 0) -> int:
        """Return the batch's peak memory, if it allocates `more` further bytes of arrays."""
        return max(self.arrays + more, self.rows) if self.is_lone else self.arrays + more + self.rows

    def plan(self, size: int) -> Allocate:
        """Announce arrays of `size` bytes in total, and return the function to allocate them with."""
        self.planned = self.arrays + size
        if self.strict and self.planned > self.allowance:
            raise OverAllowance(self.planned)
        if size >= SMALL:
            return self.empty
        self.arrays += size
        return np.empty

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """As `Pool.empty`."""
        size = block_size(int(math.prod(shape)) * np.dtype(dtype).itemsize)
        self.arrays += size
        if self.strict and self.arrays > self.allowance:
            raise OverAllowance(self.arrays)
        if size < SMALL:
            array = np.empty(shape, dtype)
        else:
            array = self._pool.empty(shape, dtype, max(self.allowance / max(self.planned, self.needs()), 1))
        owner: Any = array if array.base is None else array.base
        self._owners[id(owner)] = owner
        self.excess += 0 if owner is array else len(owner) - size
        return array

    def close(self) -> None:
        self._owners.clear()

    def outside(self, values: Iterable[Any], depth: int = _MAX_DEPTH) -> int:
        """Return the bytes of arrays, tensors and byte strings in `values` that this account did not allocate."""
        size, owners = 0, self._owners
        for value in values:  # This runs for each row, so the usual types come first.
            kind = type(value)
            if kind in _SCALARS:
                continue
            if kind is np.ndarray:
                if not owners or not (id(root := root_of(value)) in owners or id(root.base) in owners):
                    size += value.nbytes
            elif kind is dict:
                size += self.outside(value.values(), depth - 1) if depth else 0
            else:
                size += self._inside(value, depth - 1) if depth else 0
        return size

    def _inside(self, value: Any, depth: int) -> int:
        if isinstance(value, list | tuple):
            if not value or type(value[0]) in (int, float, str):
                return 8 * len(value)
            base = getattr(value[0], "base", None)
            if type(base) is np.ndarray and base is getattr(value[-1], "base", None) and not self.outside([base]):
                return 0  # the rows of a ragged array
            return self.outside(value, depth)
        if isinstance(value, dict):  # not by a subclass's `values`, which might load what nobody asks for
            return self.outside(dict.values(value), depth)
        if isinstance(value, np.ndarray):
            return value.nbytes
        if isinstance(value, bytes | bytearray):
            return len(value)
        if _is_tensor(value):
            return int(value.numel() * value.element_size()) if value.is_cpu else 0
        is_record = isinstance(value, UserDict | SimpleNamespace) or is_dataclass(value)
        return self.outside(getattr(value, "__dict__", {}).values(), depth) if is_record else 0


def _is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))
