"""Local files and folders."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import TypeVar

from avfeed._base import timing
from avfeed._base.errors import MediaError, warn
from avfeed._ops.file_states import is_modified
from avfeed._storage.address import escaped, unescaped
from avfeed._storage.blob import Blob, cut_short
from avfeed._storage.expired_login import note_opened
from avfeed._storage.failures import Missing, Unavailable, retried

T = TypeVar("T")

_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY  # A pipe must not wait for a writer.


class Replaced(Unavailable):
    """The file is no longer the version that was opened."""


def file_stamp(status: os.stat_result) -> str:
    """A string that identifies the file's version: its size and modification time."""
    stamp = f"{status.st_size}-{status.st_mtime_ns}"
    if status.st_mode & stat.S_IROTH or (status.st_mode & stat.S_IRUSR and status.st_uid == os.geteuid()):
        return stamp
    return f"{stamp}-{status.st_mode:o}-{status.st_gid}"  # A cached "permission denied" must not outlive a chmod.


def system_path(path: str) -> str:
    """The path to pass to the OS: escapes become bytes again, unless a file has the escaped name itself."""
    if "\0" in path:
        raise Missing(path.replace("\0", "\\0"), "no such file (the name holds a null character)")
    return unescaped(path) if "\\x" in path and not os.path.lexists(path) else path


class LocalBlob(Blob):
    """One version of a regular file, or a range of it. Each read is validated against the size and the mtime."""

    _fd = -1

    def __init__(self, path: str, address: str) -> None:
        self.address = address
        self.path = system_path(path)
        began = perf_counter()
        self._status = retried(address, self._open)
        timing.add("read", perf_counter() - began)
        self.size = self._status.st_size
        if not stat.S_ISREG(self._status.st_mode):
            self.close()
            if stat.S_ISDIR(self._status.st_mode):
                raise Missing(address, "this is a folder, not a file")
            raise MediaError(address, "not a regular file")

    @property
    def stamp(self) -> str:
        return file_stamp(self._status)

    @property
    def local(self) -> tuple[int, int]:
        return self._fd, self._start

    def close(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    __del__ = close

    def with_descriptor(self, read: Callable[[int], T]) -> T:
        """Call `read` with the descriptor, with retries. What it gives is of the version that was opened."""
        is_stale = False

        def attempt() -> T:
            nonlocal is_stale
            if is_stale:
                self._reopen()
            try:
                result = read(self._fd)
                self._refuse_modified(self._fd)
            except OSError as error:
                is_stale = error.errno == errno.ESTALE
                raise
            return result

        return retried(self.address, attempt)

    def _open(self) -> os.stat_result:
        self.close()
        self._fd = os.open(self.path, _FLAGS)
        note_opened(self.path)
        return os.fstat(self._fd)

    def _reopen(self) -> None:
        """A stale NFS handle stays stale. The new one takes its number, which other threads may be using."""
        fresh = os.open(self.path, _FLAGS)
        try:
            self._refuse_modified(fresh)
            if self._fd >= 0:
                os.dup2(fresh, self._fd, inheritable=False)
        finally:
            os.close(fresh)

    def _refuse_modified(self, fd: int) -> None:
        if is_modified(fd, self._status):
            change = "was cut short" if os.fstat(fd).st_size < self._status.st_size else "changed"
            raise Replaced(self.address, f"the file {change} while it was being read")

    def _read(self, offset: int, length: int) -> bytes:
        began = perf_counter()
        try:
            data = os.pread(self._fd, length, self._start + offset)
            self._refuse_modified(self._fd)
        except OSError:
            data = b""
        timing.add("read", perf_counter() - began)
        if len(data) == length:
            return data
        buffer = bytearray(length)
        self._read_into(offset, memoryview(buffer))
        return bytes(buffer)

    def _read_into(self, offset: int, view: memoryview) -> None:
        done = 0
        while done < len(view):
            with timing.stage("read"):
                count = self.with_descriptor(partial(_read_at, view[done:], self._start + offset + done))
            if count == 0:
                raise cut_short(self.address, offset, len(view), offset + done)
            done += count


def _read_at(view: memoryview, offset: int, fd: int) -> int:
    return os.preadv(fd, [view], offset)


def status_of(path: str) -> os.stat_result | None:
    """`os.stat` with retries, or None if the path is missing or inaccessible."""
    try:
        return retried(path, lambda: os.stat(system_path(path)))
    except MediaError:
        return None


def folder_names(folder: str) -> list[str]:
    """The files directly inside a folder, as `walk` would list them."""
    return [
        escaped(entry.name)
        for entry in _entries(system_path(folder))
        if entry.is_file(follow_symlinks=False) or _is_listed(status_of(entry.path))
    ]


def walk(root: str) -> Iterator[tuple[str, int, str]]:
    """`(relative name, size, stamp)` of each file below a folder, in no order.

    Symbolic links are followed, except to their own ancestors. A broken link is listed, so that it gets reported.
    """
    root = system_path(root)
    top = retried(root, lambda: os.stat(root))
    pending = [(root, "", frozenset({(top.st_dev, top.st_ino)}))]
    while pending:
        folder, prefix, ancestors = pending.pop()
        try:
            entries = _entries(folder)
        except MediaError as error:
            if not prefix:
                raise
            warn(f"skipped the folder {error}")
            continue
        for entry in entries:
            try:
                status: os.stat_result | None = entry.stat()
            except OSError:
                status = status_of(entry.path)
            name = prefix + escaped(entry.name)
            if status is None:
                yield name, 0, ""
            elif stat.S_ISREG(status.st_mode):
                yield name, status.st_size, file_stamp(status)
            elif stat.S_ISDIR(status.st_mode):
                identity = status.st_dev, status.st_ino
                if identity not in ancestors and not (entry.is_symlink() and _contains(entry.path, root)):
                    pending.append((entry.path, name + "/", ancestors | {identity}))


def _contains(outer: str, inner: str) -> bool:
    return os.path.realpath(inner).startswith(os.path.realpath(outer).rstrip("/") + "/")


def _is_listed(status: os.stat_result | None) -> bool:
    return status is None or stat.S_ISREG(status.st_mode)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    def read() -> list[os.DirEntry[str]]:
        with os.scandir(folder) as entries:
            note_opened(folder)
            return [entry for entry in entries if entry.name[0] != "." and entry.name != "__MACOSX"]

    return retried(escaped(folder), read)
