"""Blobs: a known number of bytes that can be read at any offset."""

import io
from typing import Any, BinaryIO

from typing_extensions import Self

from avfeed._base.errors import MediaError


class Blob:
    """The bytes at an address. Reads have no position, so threads may share a blob."""

    address: str
    size: int
    remote = False
    path = ""  # of the local file whose descriptor `local` gives
    _start = 0

    @property
    def stamp(self) -> str:
        """Text that changes when the bytes do."""
        raise NotImplementedError

    @property
    def local(self) -> tuple[int, int] | None:
        """`(descriptor, start)` if the bytes are stored uncompressed in a local file. Valid until `close`."""
        return None

    def read(self, offset: int = 0, length: int | None = None) -> bytes:
        """Exactly `length` bytes from `offset`; by default all that follow it."""
        if length is None:
            length = max(self.size - offset, 0)
        self._check(offset, length)
        return self._read(offset, length) if length else b""

    def read_into(self, offset: int, buffer: Any) -> None:
        """Fill a writable, contiguous buffer with the bytes from `offset`."""
        view = memoryview(buffer)
        self._check(offset, view.nbytes)
        if view.nbytes:
            self._read_into(offset, view.cast("B"))

    def prefetch(self, offset: int = 0, length: int | None = None) -> None:
        """Fetch a range into memory, if the blob is remote."""

    def narrow(self, start: int, size: int) -> None:
        """Restrict the blob, in place, to `size` bytes from `start`."""
        self._check(start, size)
        self._start += start
        self.size = size

    def file(self) -> BinaryIO:
        """A seekable file object with a position of its own. Closing it leaves the blob open."""
        return io.BufferedReader(_Cursor(self), 8192)  # Python 3.14's default would fetch 128 KiB at each seek

    def close(self) -> None:
        """Release the blob's descriptor or buffers."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Blob {self.address!r}>"

    def _read(self, offset: int, length: int) -> bytes:
        raise NotImplementedError

    def _read_into(self, offset: int, view: memoryview) -> None:
        view[:] = self._read(offset, len(view))

    def _check(self, offset: int, length: int) -> None:
        if offset < 0 or length < 0 or offset + length > self.size:
            raise cut_short(self.address, offset, length, self.size)


def cut_short(address: str, offset: int, length: int, size: int) -> MediaError:
    """The error for a read past the end of a file."""
    return MediaError(address, f"cut short: bytes {offset} to {offset + length} are needed, but it has {size}")


class _Cursor(io.RawIOBase):
    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._blob.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self._blob.size - self._position)]
        if len(view):
            self._blob.read_into(self._position, view)
        self._position += len(view)
        return len(view)

    def readall(self) -> bytes:
        data = self._blob.read(self._position) if self._position < self._blob.size else b""
        self._position += len(data)
        return data
