"""Reads through a file in large blocks, for a parser that steps from one small header to the next."""

from avfeed._storage import Blob

_BLOCK = 1 << 22


def is_quick_to_read(blob: Blob) -> bool:
    """Whether all of it is one block on a local disk."""
    return blob.size <= _BLOCK and not blob.remote


class ReadAhead:
    """`data` holds the file's bytes from `start` to `stop`."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self.data, self.start, self.stop = b"", 0, 0

    def move(self, position: int, length: int) -> tuple[bytes, int, int]:
        """Hold `length` bytes from `position` on, as far as the file has them. Gives `data`, `start` and `stop`."""
        stop = min(position + length, self._blob.size)
        if position < self.start or stop > self.stop:
            self.start, self.stop = position, min(max(stop, position + _BLOCK), self._blob.size)
            self.data = self._blob.read(position, self.stop - position)
        return self.data, self.start, self.stop

    def read(self, position: int, length: int) -> bytes:
        """Up to `length` bytes."""
        data, start, _ = self.move(position, length)
        return data[position - start : position - start + length]
