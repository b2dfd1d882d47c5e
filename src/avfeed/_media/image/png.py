"""PNG: a signature, then chunks of length, type, data and checksum, up to one of type IEND."""

import struct
import threading
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._base.shortage import raise_if_short
from avfeed._media.containers.framing import NO_END_MARKER, spare_bytes
from avfeed._media.limits import check_picture_size

SIGNATURE = b"\x89PNG\r\n\x1a\n"
END = b"\x00\x00\x00\x00IEND\xaeB`\x82"

_TRUE_COLOUR = bytes([8, 2, 0, 0, 0])  # depth, colour type, compression, filter, interlacing
_INFLATED_AT_ONCE = 1 << 14  # bytes, which may grow a thousandfold
_CHANGES_PIXELS = {b"eXIf", b"tRNS", b"acTL"}


class _Decoder(threading.local):
    context: Any = None


_decoder = _Decoder()


def check_chunks(data: bytes, address: str) -> set[bytes]:
    """Validate the chunks' lengths and CRCs, which Pillow may not. Return the set of chunk types."""
    view, at, kinds = memoryview(data), len(SIGNATURE), set[bytes]()
    while b"IEND" not in kinds:
        stop = at + 8 + int.from_bytes(view[at : at + 4], "big")
        if stop + 4 > len(data):
            raise MediaError(address, "the image is cut off")
        kind = data[at + 4 : at + 8]
        if kind[:1].isupper() and zlib.crc32(view[at + 4 : stop]) != int.from_bytes(view[stop : stop + 4], "big"):
            raise MediaError(address, f"the image is damaged (a wrong checksum at byte {stop})")
        kinds.add(kind)
        at = stop + 4
    return kinds


def mend(data: bytes) -> tuple[bytes, str | None]:
    """The file without ancillary chunks that fail their CRC and with an IEND, if its pixels are whole; and its flaw."""
    chunks, at, flaw = [], len(SIGNATURE), None
    while (kind := data[at + 4 : at + 8]) != b"IEND":
        stop = at + 12 + int.from_bytes(data[at : at + 4], "big")
        if stop > len(data) or not kind.isalpha():
            if kind == b"IDAT" or b"IEND" in data[at:]:
                return data, None
            break
        if zlib.crc32(data[at + 4 : stop - 4]) == int.from_bytes(data[stop - 4 : stop], "big"):
            chunks.append(data[at:stop])
        elif kind[:1].isupper():
            return data, None
        else:
            flaw = f"its {kind.decode()} chunk has a wrong checksum"
        at = stop
    spare = _spare_in_stream(b"".join(chunk[8:-4] for chunk in chunks if chunk[4:8] == b"IDAT"))
    if spare is None:
        return data, None
    flaw = flaw or (spare_bytes(len(data) - at - len(END)) if data.startswith(END, at) else NO_END_MARKER)
    return b"".join([SIGNATURE, *chunks, END]), flaw or ("it has spare bytes after its pixels" if spare else None)


def _spare_in_stream(stream: bytes) -> int | None:
    """The bytes that follow a zlib stream; None if it is not whole."""
    inflater = zlib.decompressobj()
    try:
        for start in range(0, len(stream), _INFLATED_AT_ONCE):
            inflater.decompress(stream[start : start + _INFLATED_AT_ONCE])
    except zlib.error:
        return None
    return len(inflater.unused_data) if inflater.eof else None


def decode_plain_png(data: bytes, address: str) -> NDArray[np.uint8] | None:
    """Validate any PNG, and decode the usual kind, 8-bit RGB, to [H, W, 3]. FFmpeg does that faster than Pillow."""
    if check_chunks(data, address) & _CHANGES_PIXELS or data[12:16] != b"IHDR" or data[24:29] != _TRUE_COLOUR:
        return None
    check_picture_size(address, *struct.unpack_from(">II", data, 16))
    import av  # It is slow to load, and every catalog imports this module.

    from avfeed._media.pyav_faults import padded_packet

    if _decoder.context is None:
        _decoder.context = av.CodecContext.create("png", "r")
        _decoder.context.thread_count = 1
        _decoder.context.options = {"err_detect": "explode"}
    packet = padded_packet(data)
    packet.is_keyframe = True  # otherwise a reused decoder treats it as a delta from the previous image
    try:
        frames = _decoder.context.decode(packet)
    except av.FFmpegError as error:
        raise_if_short(error)
        return None
    if len(frames) != 1 or frames[0].format.name != "rgb24":
        return None
    plane: Any = frames[0].planes[0]
    return np.ndarray((plane.height, plane.width, 3), np.uint8, plane, 0, (plane.line_size, 3, 1))
