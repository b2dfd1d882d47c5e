"""JPEG: segments, each a marker (0xFF and a code) and a 16-bit size. Coded data follows each scan's segment."""

import re
from typing import BinaryIO

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._media.containers.framing import NO_END_MARKER, spare_bytes
from avfeed._media.limits import check_picture_size

SIGNATURE, END = b"\xff\xd8\xff", b"\xff\xd9"

_SCAN, _PROGRESSIVE = 0xDA, 0xC2
_HUFFMAN_FRAMES = (0xC0, 0xC1, _PROGRESSIVE)  # only their decoder notices that coded data ends too soon
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # but not those that lie within coded data, or have no size
_MAX_PADDING = 64  # bytes that a camera may leave after the last block; more means that blocks were lost
_SPARE_INSIDE = "it has spare bytes before a marker"


def colour_space(data: bytes, address: str) -> str | None:
    """Validate a JPEG's size and return its colour space. None if simplejpeg cannot read the header."""
    if data[:3] != SIGNATURE:
        return None
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError) as error:  # KeyError: a rare chroma subsampling
        if _extraneous(str(error)):  # This warning would hide any later one.
            raise MediaError(address, f"the image is damaged ({error})") from None
        return None
    check_picture_size(address, width, height)
    return str(space)


def decode(data: bytes, address: str, space: str) -> NDArray[np.uint8] | None:
    """Decode with libjpeg-turbo. Corrupt data is a `MediaError`; a valid file that it cannot decode gives None."""
    try:
        pixels: NDArray[np.uint8] = simplejpeg.decode_jpeg(data, space)
    except ValueError as error:
        message = str(error)
        if "Premature end" in message:
            raise MediaError(address, "the image is cut off") from None
        if "Corrupt JPEG data" in message and not 0 < _extraneous(message) <= _MAX_PADDING:
            raise MediaError(address, f"the image is damaged ({message})") from None
        return None
    return pixels


def header_is_regular(file: BinaryIO) -> bool:
    """Whether each segment before the first scan starts where the one before it ends."""
    file.seek(2)
    while len(head := file.read(4)) == 4 and head[0] == 0xFF and head[1] != _SCAN:
        file.seek(max(int.from_bytes(head[2:], "big") - 2, 0), 1)
    return head[:2] == b"\xff\xda"


def mend(data: bytes, address: str) -> tuple[bytes, str | None]:
    """The file without spare bytes and with its end marker, and its flaw. Any other damage is left in it."""
    segments: list[bytes] = []  # a scan's includes its coded data
    position, flaw, marker = 2, None, _MARKER.search(data, 2)
    while marker is not None:
        if data[position : marker.start()].strip(b"\xff"):
            flaw = _SPARE_INSIDE
        if marker[0] == END:
            flaw = flaw or spare_bytes(len(data) - marker.end())
            break
        start, is_scan = marker.start(), marker[0][1] == _SCAN
        position = start + 2 + max(int.from_bytes(data[start + 2 : start + 4], "big"), 2)
        marker = _MARKER.search(data, position)
        if is_scan:
            position = len(data) if marker is None else marker.start()
        segments.append(data[start:position])
    if not segments or (marker is None and not _has_all_scans(segments)):
        return data, None
    if marker is None and data.endswith(b"\x00\x00"):  # The decoder would take zeros for the missing coded data.
        coded = segments[-1].rstrip(b"\x00")
        segments[-1] = coded + b"\x00" * coded.endswith(b"\xff")
    mended = b"".join([data[:2], *segments, END])
    flaw = NO_END_MARKER if marker is None else flaw
    warning = _warning(mended, address)
    if _extraneous(warning):
        # Padding is one byte, repeated. The first two of a run may yet be coded data.
        unpadded = b"".join([data[:2], *map(_unpadded, segments), END])
        remaining = _warning(unpadded, address)
        if not remaining or 0 < _extraneous(remaining) <= 2:
            return unpadded, flaw or _SPARE_INSIDE
        flaw = flaw or _SPARE_INSIDE
    return (data, None) if warning and marker is None else (mended, flaw)


def _unpadded(segment: bytes) -> bytes:
    return segment[: len(segment.rstrip(segment[-1:])) + 2] if segment[1] == _SCAN else segment


def _has_all_scans(segments: list[bytes]) -> bool:
    """Whether the scans give every coefficient of every component in full, so that no further scan was to come."""
    frame = next((segment for segment in segments if segment[1] in _HUFFMAN_FRAMES), None)
    if frame is None:
        return False
    missing = {(component, coefficient) for component in frame[10::3] for coefficient in range(64)}
    for scan in (segment for segment in segments if segment[1] == _SCAN and len(segment) > 4):
        header = scan[: 8 + 2 * scan[4]]
        first, last, precision = header[-3:] if frame[1] == _PROGRESSIVE else (0, 63, 0)
        if not precision & 15:
            missing -= {(component, each) for component in header[5:-3:2] for each in range(first, last + 1)}
    return not missing


def _warning(data: bytes, address: str) -> str:
    """The decoder's first complaint, if it has any."""
    colour_space(data, address)
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_factor=8)
    except (ValueError, KeyError) as error:
        return str(error)
    return ""


def _extraneous(message: str) -> int:
    """The number of bytes that the decoder says it passed over."""
    spare = re.search(r"(\d+) extraneous bytes", message)
    return int(spare[1]) if spare else 0
