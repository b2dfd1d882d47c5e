"""The C library, for the system calls that Python wraps badly or not at all.

Before Python 3.13, `mmap.mmap` holds a file descriptor for each map, so a process with many maps runs out of them. It
also cannot replace a map in place.
"""

import ctypes
import os
import weakref

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_ssize_t
libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def checked(result: int) -> int:
    """Return the result of a C call, or raise its `errno` as an `OSError` if the call failed."""
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def map_memory(owner: object, size: int, protection: int, flags: int, fd: int, offset: int = 0) -> int:
    """Call `mmap` and return the address. The memory is unmapped when `owner` is garbage-collected."""
    address = checked(libc.mmap(None, size, protection, flags, fd, offset))
    weakref.finalize(owner, libc.munmap, address, size).atexit = False
    return address
