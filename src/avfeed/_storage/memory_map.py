"""Memory maps that keep no file open."""

import ctypes
import mmap
import os
import weakref

import numpy as np
from numpy.typing import NDArray

# Before Python 3.13 the mmap module holds a descriptor for every map, and a corpus has more indexes than descriptors.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_FAILED = ctypes.c_void_p(-1).value


class _Map:
    def __init__(self, pointer: int, size: int) -> None:
        self.__array_interface__ = {"version": 3, "data": (pointer, True), "shape": (size,), "typestr": "|u1"}
        weakref.finalize(self, _libc.munmap, pointer, size).atexit = False


def map_file(fd: int, size: int) -> NDArray[np.uint8]:
    """The first `size` bytes of an open file as a read-only array, which stays valid after the file is closed."""
    if size == 0:
        return np.frombuffer(b"", np.uint8)
    pointer = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, fd, 0)
    if pointer == _FAILED:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return np.asarray(_Map(pointer, size))
