"""Validates an Ogg file's pages, and repairs what FFmpeg would reject or silently skip.

A page is "OggS", flags, a position, the stream's number, the page's, a CRC, a table of the body's size, and the body.
The header pages come first, and have the position 0.
"""

import struct
import zlib
from typing import NamedTuple

from avfeed._base.errors import MediaError
from avfeed._media.audio.edited_blob import Edits, Piece
from avfeed._media.audio.tags import end_of_audio
from avfeed._media.containers.framing import CUT, REPEATED, broken, occurs_after, spare_bytes
from avfeed._storage import Blob

_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_HEADER = struct.Struct("<4sxBqII4sB")
_CRC_OFFSET = 22
_FIRST_PAGE, _LAST_PAGE = 2, 4
_MARKER = b"OggS\0"


class _Page(NamedTuple):
    flags: int
    granule: int
    stream: int
    number: int
    size: int
    body: bytes
    crc: bytes  # of its bytes as they are
    is_intact: bool


def repair_ogg(blob: Blob, start: int) -> Edits:
    """Remove repeated headers and an incomplete end. Fix wrong page CRCs, so that FFmpeg still lists those packets."""
    pieces: list[Piece] = []
    damaged, flaw = [], None
    position = kept_from = left_out = start
    expected: dict[int, set[int]] = {}  # the numbers that each stream's next page may have
    headers: set[bytes] = set()
    has_ended: dict[int, bool] = {}
    begun, finished, end = False, False, end_of_audio(blob)
    while (page := _read_page(blob, position, end)) is not None:
        if not page.is_intact and not page.flags & _LAST_PAGE and not occurs_after(blob, position + 1, _MARKER):
            break  # It was cut, and something was appended.
        is_repeat = page.granule == 0 and page.body in headers and page.stream in expected and not finished
        if page.is_intact and is_repeat:
            pieces.append(range(kept_from, position))
            kept_from, left_out, flaw = position + page.size, left_out + page.size, REPEATED
            expected[page.stream] |= {page.number + 1} if page.number >= max(expected[page.stream]) else set()
            position += page.size
            continue
        if page.is_intact and page.flags & _FIRST_PAGE and begun:
            raise MediaError(blob.address, "it is several Ogg files joined together; convert it to one stream")
        if page.number not in expected.get(page.stream, {page.number}):
            # A capture of a live stream has the headers, and then the pages of the moment.
            if begun or page.granule <= 0 or not page.is_intact:
                raise broken(blob, position)
            flaw = "it begins in the middle of a stream"
        if not page.is_intact:
            if not begun or page.stream not in expected:
                raise broken(blob, position)
            pieces += [range(kept_from, position + _CRC_OFFSET), page.crc]
            kept_from = position + _CRC_OFFSET + len(page.crc)
            damaged.append(range(position - left_out, position - left_out + page.size))
        if page.granule == 0 and not begun:
            headers.add(page.body)
        begun = begun or page.granule > 0
        has_ended[page.stream] = bool(page.flags & _LAST_PAGE)
        finished = all(has_ended.values())
        expected[page.stream] = {page.number + 1}
        position += page.size
    if position < end:
        if not begun or (not finished and occurs_after(blob, position + 1, _MARKER)):
            raise broken(blob, position)
        is_cut = not finished and b"OggS".startswith(blob.read(position, min(4, end - position)))
        flaw = CUT if is_cut else spare_bytes(end - position)
    elif not finished:
        flaw = flaw or "it ends without its last page"
    return Edits([*pieces, range(kept_from, position)], flaw, damaged)


def _read_page(blob: Blob, position: int, end: int) -> _Page | None:
    """Parse the page at `position`. Returns None unless a complete page fits before `end`."""
    head = blob.read(position, min(_HEADER.size + 255, end - position))
    if len(head) < _HEADER.size or not head.startswith(b"OggS"):
        return None
    _, flags, granule, stream, number, stated_crc, segments = _HEADER.unpack_from(head)
    header_size = _HEADER.size + segments
    size = header_size + sum(head[_HEADER.size : header_size])
    if position + size > end:
        return None
    body = blob.read(position + header_size, size - header_size)
    crc = _crc(head[:_CRC_OFFSET] + bytes(4) + head[_CRC_OFFSET + 4 : header_size] + body)
    return _Page(flags, granule, stream, number, size, body, crc, crc == stated_crc)


def _crc(page: bytes) -> bytes:
    """Ogg's CRC-32: zlib's polynomial, but with the opposite bit order and no inversion."""
    return (zlib.crc32(page.translate(_REVERSED), 0xFFFFFFFF) ^ 0xFFFFFFFF).to_bytes(4, "big").translate(_REVERSED)
