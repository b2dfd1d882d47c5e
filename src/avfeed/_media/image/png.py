"""PNG: a signature, then chunks of length, type, data and checksum, up to one of type IEND."""

import struct
import threading
import zlib
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._media.limits import check_picture_size

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_TRUE_COLOUR = bytes([8, 2, 0, 0, 0])  # depth, colour type, compression, filter, interlacing
_CHANGES_PIXELS = {b"eXIf", b"tRNS", b"acTL"}


class _Decoder(threading.local):
    def __init__(self) -> None:
        self.context = av.CodecContext.create("png", "r")
        self.context.thread_count = 1
        self.context.options = {"err_detect": "explode"}


_decoder = _Decoder()


def check_chunks(data: bytes, address: str) -> set[bytes]:
    """Validate the chunks' lengths and CRCs, which Pillow may not. Return the set of chunk types."""
    view, at, kinds = memoryview(data), len(SIGNATURE), set[bytes]()
    while b"IEND" not in kinds:
        stop = at + 8 + int.from_bytes(view[at : at + 4], "big")
        if stop + 4 > len(data):
            raise MediaError(address, "the picture is cut off")
        kind = data[at + 4 : at + 8]
        if kind[:1].isupper() and zlib.crc32(view[at + 4 : stop]) != int.from_bytes(view[stop : stop + 4], "big"):
            raise MediaError(address, f"the picture is damaged (a wrong checksum at byte {stop})")
        kinds.add(kind)
        at = stop + 4
    return kinds


def decode_plain_png(data: bytes, address: str) -> NDArray[np.uint8] | None:
    """Validate any PNG, and decode the usual kind, 8-bit RGB, to [H, W, 3]. FFmpeg does that faster than Pillow."""
    if check_chunks(data, address) & _CHANGES_PIXELS or data[12:16] != b"IHDR" or data[24:29] != _TRUE_COLOUR:
        return None
    check_picture_size(address, *struct.unpack_from(">II", data, 16))
    packet = av.Packet(len(data))
    packet.update(data)
    packet.is_keyframe = True  # otherwise a reused decoder treats it as a delta from the previous image
    try:
        frames = _decoder.context.decode(packet)
    except av.FFmpegError:
        return None
    if len(frames) != 1 or frames[0].format.name != "rgb24":
        return None
    plane: Any = frames[0].planes[0]
    return np.ndarray((plane.height, plane.width, 3), np.uint8, plane, 0, (plane.line_size, 3, 1))
