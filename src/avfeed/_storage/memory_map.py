"""Takes snapshots of files, which stay valid if the files are later changed or deleted.

A map of the file itself would show later writes, and end in SIGBUS once the file is truncated, or replaced by another
NFS client. So a small file is read, and a large one is copied to a file with no name, which is mapped. That is a sealed
memfd on Linux, and a temporary file elsewhere. It is freed when its last process ends, even after a crash.

Worker processes inherit its descriptor. Other ranks find it through a small directory of slots, each of which holds the
`/proc` path of a descriptor. A slot is only a hint: a memfd's own name says what it holds.
"""

import contextlib
import errno
import fcntl
import functools
import hashlib
import mmap
import os
import time
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._base import nameless_files
from avfeed._base.libc import map_memory

_SHARE_FROM = 1 << 20  # bytes
_MAX_DESCRIPTORS = 64  # A further snapshot is as safe, but other processes cannot have it.
_LARGE = 32 << 20  # bytes, from which twice as many are allowed, so that archives' tables leave room for a catalog
_CHUNK = 1 << 19
_SLOTS, _SLOT_BYTES = 4096, 32
_SLOWEST_COPY = 20e6  # bytes a second; a process that takes longer is not waited for
_DIRECTORY = "/dev/shm/avfeed-snapshots-{user}"


class Place(NamedTuple):
    """Where some memory lies in a snapshot."""

    descriptor: int
    offset: int


class _Map:
    def __init__(self, fd: int, size: int) -> None:
        # Older kernels map a sealed file only privately. Its pages are shared all the same.
        self.address, self.size = map_memory(self, size, mmap.PROT_READ, mmap.MAP_PRIVATE, fd), size
        self.__array_interface__ = {"version": 3, "data": (self.address, True), "shape": (size,), "typestr": "|u1"}


_shared: dict[int, weakref.ref[_Map]] = {}  # snapshots, by descriptor


def map_live(fd: int, size: int) -> NDArray[np.uint8]:
    """A map of the file itself, which outlasts the descriptor. Only C code that survives SIGBUS may read it."""
    return np.asarray(_Map(fd, size))


def map_file(fd: int, size: int) -> NDArray[np.uint8]:
    """A read-only snapshot of the first `size` bytes of an open file. The caller sees to writes during the call.

    A file that is shorter raises `OSError` with ESTALE. Processes share the snapshot of a large file that has the same
    inode and times.
    """
    if size >= _SHARE_FROM:
        status = os.fstat(fd)
        version = f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        digest = hashlib.blake2b(f"{size} {version}".encode(), digest_size=16).hexdigest()
        copy = _shared_copy(fd, size, digest)
        if copy is not None:
            return _map_snapshot(copy)
    data = np.empty(size, np.uint8)
    _read_into(data.data, fd, 0)
    data.flags.writeable = False
    return data


def place_of(address: int, size: int) -> Place | None:
    """The place of some memory, if a child process can inherit it. It is valid for as long as the memory is."""
    for descriptor, reference in _shared.copy().items():
        if (found := reference()) and found.address <= address <= found.address + found.size - size:
            return Place(descriptor, address - found.address)
    return None


@functools.cache
def inherited(descriptor: int) -> NDArray[np.uint8]:
    """The snapshot whose descriptor this process's parent has passed to it."""
    os.set_inheritable(descriptor, False)
    return _map_snapshot(descriptor)


def _map_snapshot(descriptor: int) -> NDArray[np.uint8]:
    """Map the whole of a nameless file, and take over its descriptor."""
    size = os.fstat(descriptor).st_size
    try:
        mapped = _Map(descriptor, size)
    except OSError as error:
        os.close(descriptor)
        advice = "raise `ulimit -v`, if that is set"
        raise MemoryError(f"cannot map a table of {size:,} bytes ({error.strerror}); {advice}") from None
    if len(_shared) < _MAX_DESCRIPTORS * (2 if size >= _LARGE else 1):
        _shared[descriptor] = weakref.ref(mapped)
        weakref.finalize(mapped, _close, descriptor).atexit = False
    else:
        os.close(descriptor)
    return np.asarray(mapped)


def _close(descriptor: int) -> None:
    del _shared[descriptor]
    os.close(descriptor)


def _read_into(view: memoryview, fd: int, offset: int) -> None:
    while len(view):
        count = os.preadv(fd, [view[: 1 << 30]], offset)
        if not count:
            raise OSError(errno.ESTALE, "it was cut short while it was being read")
        view, offset = view[count:], offset + count


def _shared_copy(fd: int, size: int, digest: str) -> int | None:
    """The descriptor of a nameless copy: the one that the machine has, or a new one. None if there is no room."""
    name, offset = f"avfeed-{digest}", int(digest, 16) % _SLOTS * _SLOT_BYTES
    with _locked_slot(offset, 2 + size / _SLOWEST_COPY) as directory:
        if directory is None:
            return _copy(fd, size, name)
        with contextlib.suppress(OSError, ValueError):
            return _open_memfd(os.pread(directory, _SLOT_BYTES, offset).decode().strip(), name)
        copy = _copy(fd, size, name)
        with contextlib.suppress(OSError):
            os.pwrite(directory, f"/proc/{os.getpid()}/fd/{copy}".ljust(_SLOT_BYTES).encode(), offset)
        return copy


@contextlib.contextmanager
def _locked_slot(offset: int, patience: float) -> Iterator[int | None]:
    """The directory's descriptor, if it can be had. With the lock, ranks that start together make one copy."""
    try:
        directory = os.open(_DIRECTORY.format(user=os.getuid()), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError:
        directory = None
    if directory is None:
        yield None
        return
    try:
        is_ours = os.fstat(directory).st_uid == os.geteuid()
        deadline = time.monotonic() + patience
        while is_ours and _is_taken(directory, offset) and time.monotonic() < deadline:
            time.sleep(0.01)
        yield directory if is_ours else None
    finally:
        os.close(directory)


def _is_taken(directory: int, offset: int) -> bool:
    """Lock a slot, unless another process has."""
    try:
        fcntl.lockf(directory, fcntl.LOCK_EX | fcntl.LOCK_NB, _SLOT_BYTES, offset)
    except OSError as error:
        return error.errno in (errno.EAGAIN, errno.EACCES)
    return False


def _open_memfd(path: str, name: str) -> int:
    """Open a descriptor of another process, if it still is that of the finished memfd with this name."""
    link = f"/memfd:{name} (deleted)"
    if nameless_files.HAS_MEMFD and os.readlink(path) == link:
        copy = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        if os.readlink(f"/proc/self/fd/{copy}") == link and nameless_files.is_sealed(copy):
            return copy
        os.close(copy)
    raise FileNotFoundError(path)


def _copy(fd: int, size: int, name: str) -> int | None:
    try:
        with open(nameless_files.create(name), "wb", buffering=0) as copy:
            buffer = memoryview(bytearray(_CHUNK))
            for offset in range(0, size, _CHUNK):
                chunk = buffer[: size - offset]
                _read_into(chunk, fd, offset)
                if os.write(copy.fileno(), chunk) != len(chunk):
                    return None
            nameless_files.seal(copy.fileno())
            return os.dup(copy.fileno())
    except OSError:  # If the fault was the file's, reading it into memory raises it again.
        return None
