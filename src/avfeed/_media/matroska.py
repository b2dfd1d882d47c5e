"""Finds the damage in a Matroska file that FFmpeg steps over in silence, leaving what looks like a frozen picture.

An element is an id, a size and a body. Id and size are integers whose leading zero bits count their further bytes;
a size of all ones means "unknown", which streamed segments and clusters have.
"""

from avfeed._errors import MediaError
from avfeed._storage import Blob

_SEGMENT, _CLUSTER = 0x18538067, 0x1F43B675


def check_elements(blob: Blob) -> None:
    """Raise unless whole elements follow one another to the end of the segment."""
    file, position, end = blob.file(), 0, blob.size
    while position < end:
        file.seek(position)
        head = file.read(12).ljust(12, b"\xff")
        id_length = 9 - head[0].bit_length()
        size_length = 9 - head[min(id_length, 4)].bit_length()
        if id_length > 4 or size_length > 8:
            raise MediaError(blob.address, f"the file is damaged at byte {position}")
        element, unknown = int.from_bytes(head[:id_length]), (1 << 7 * size_length) - 1
        size = int.from_bytes(head[id_length : id_length + size_length]) & unknown
        position += id_length + size_length
        if position + (0 if size == unknown else size) > blob.size:
            raise MediaError(blob.address, f"the file is cut off or damaged after byte {position}")
        if element == _SEGMENT and size != unknown:
            end = position + size
        if element not in (_SEGMENT, _CLUSTER):
            position += size
