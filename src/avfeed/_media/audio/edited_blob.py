"""A repaired view of a flawed file, for libraries that would reject or misread the original."""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from avfeed._storage import Blob

Piece = range | bytes  # a range of the file's bytes, or new bytes


class Edits(NamedTuple):
    """The pieces that make up the repaired file, and what was wrong with the original."""

    pieces: list[Piece]
    flaw: str | None = None
    damaged: Sequence[range] = ()  # bytes of the result that fail a checksum


def edit(blob: Blob, pieces: list[Piece]) -> Blob:
    """Return a blob that joins `pieces`, or `blob` itself if they are empty or cover the whole file."""
    return blob if pieces in ([], [range(blob.size)]) else EditedBlob(blob, pieces)


class EditedBlob(Blob):
    """The concatenation of `pieces`. Closing it closes the file."""

    def __init__(self, blob: Blob, pieces: Iterable[Piece]) -> None:
        self._blob = blob
        self._pieces = [piece for piece in pieces if len(piece)]
        self._starts = [0, *itertools.accumulate(map(len, self._pieces))]
        self.address, self.remote, self.size = blob.address, blob.remote, self._starts[-1]

    @property
    def stamp(self) -> str:
        return self._blob.stamp

    def close(self) -> None:
        self._blob.close()

    def _read(self, offset: int, length: int) -> bytes:
        parts = []
        number = bisect.bisect_right(self._starts, offset) - 1
        while length:
            skipped = offset - self._starts[number]
            piece = self._pieces[number][skipped : skipped + length]
            parts.append(self._blob.read(piece.start, len(piece)) if isinstance(piece, range) else piece)
            offset, length, number = offset + len(piece), length - len(piece), number + 1
        return b"".join(parts)
