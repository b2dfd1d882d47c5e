"""Walks the boxes of an MP4 or QuickTime file, reading only their headers.

A box is a 32-bit size, a four-letter type and a body, which may hold further boxes. A size of 1 means that a 64-bit
size follows the type. A size of 0 means that the box extends to the end of its parent, or of the file.
"""

import struct
from collections.abc import Iterator

from avfeed._media.containers.unusual import Unusual
from avfeed._storage import Blob

ByteRange = tuple[int, int]  # start, stop

_MAX_BOXES = 256  # at one level; a file with more is fragmented or unusual


def box_at(blob: Blob, position: int, stop: int | None = None) -> tuple[bytes, int, int]:
    """Return a box's type, its size and the size of its header. The type is empty if there is no room for a box.

    `stop` is the end of the parent box, and defaults to the end of the file.
    """
    room = (blob.size if stop is None else stop) - position
    head = blob.read(position, min(16, room))
    if len(head) < 8:
        return b"", 0, 8
    size, kind = struct.unpack_from(">I4s", head)
    if size == 1:
        return kind, int.from_bytes(head[8:], "big"), 16
    return kind, size or room, 8


def child_boxes(blob: Blob, body: ByteRange) -> Iterator[tuple[bytes, ByteRange]]:
    """Yield the type and the body of each box within `body`. Raises `Unusual` if one does not fit."""
    start, stop = body
    for _ in range(_MAX_BOXES):
        if start + 8 > stop:
            return
        kind, size, header = box_at(blob, start, stop)
        if not header <= size <= stop - start:
            break
        yield kind, (start + header, start + size)
        start += size
    raise Unusual


def find_box(blob: Blob, body: ByteRange, *path: bytes) -> ByteRange:
    """Follow a path of box types down from `body`, and return the last box's body. Raises `Unusual` if it is absent."""
    for wanted in path:
        found = next((inner for kind, inner in child_boxes(blob, body) if kind == wanted), None)
        if found is None:
            raise Unusual
        body = found
    return body
