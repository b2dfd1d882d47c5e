"""Blobs in local files."""

import os
import stat

from avfeed._errors import MediaError
from avfeed._storage.blob import Blob, cut_short
from avfeed._storage.failures import retried


def file_stamp(status: os.stat_result) -> str:
    """What tells one version of a file from another."""
    return f"{status.st_size}-{status.st_mtime_ns}"


class LocalBlob(Blob):
    """A regular file, or a range of one."""

    _fd = -1

    def __init__(self, path: str, address: str, start: int = 0, length: int | None = None) -> None:
        self.address = address
        # O_NONBLOCK: opening a pipe must not wait for a writer.
        self._fd = retried(address, lambda: os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        self._status = os.fstat(self._fd)
        if not stat.S_ISREG(self._status.st_mode):
            self.close()
            raise MediaError(address, "not a regular file")
        self._start = start
        self.size = self._status.st_size if length is None else length
        if start + self.size > self._status.st_size:
            self.close()
            raise cut_short(address, start, self.size, self._status.st_size)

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

    def _read(self, offset: int, length: int) -> bytes:
        data = retried(self.address, lambda: os.pread(self._fd, length, self._start + offset))
        if len(data) < length:
            raise cut_short(self.address, offset, length, offset + len(data))
        return data
