"""Repairs harmless flaws in image files: extra bytes, a missing end marker or a wrong size field."""

import struct

from avfeed._media.containers.framing import MISCOUNTED, NO_END_MARKER, spare_bytes
from avfeed._media.image import jpeg, png
from avfeed._storage import Blob

_TAIL = 12


def looks_regular(blob: Blob) -> bool:
    """Whether a file's first and last bytes match its format. If not, only decoding can tell what is wrong."""
    head, tail = blob.read(0, min(blob.size, 12)), blob.read(max(blob.size - _TAIL, 0))
    if head.startswith(jpeg.SIGNATURE):
        return tail.endswith(jpeg.END) and any(tail[:-2]) and jpeg.header_is_regular(blob.file())
    if head.startswith(png.SIGNATURE):
        return tail == png.END
    if head.startswith(b"GIF8"):
        return tail.endswith(b"\x00;")
    return _stated_size(head) in (None, blob.size)


def mend(data: bytes, address: str) -> tuple[bytes, str | None]:
    """Return the repaired file and a description of its flaw. Real corruption is left for the decoder to find."""
    if data.startswith(jpeg.SIGNATURE):
        return jpeg.mend(data, address)
    if data.startswith(png.SIGNATURE):
        return png.mend(data)
    if data.startswith(b"GIF8") and not data.endswith(b"\x00;"):
        end = data.rfind(b"\x00;")
        return data, NO_END_MARKER if end < 0 else spare_bytes(len(data) - end - 2)
    stated = _stated_size(data[:12])
    if stated is None or stated == len(data):
        return data, None
    return _mend_webp(data, stated) if data.startswith(b"RIFF") else (data, MISCOUNTED)


def _stated_size(head: bytes) -> int | None:
    """The size of a BMP or WebP file, by its header."""
    if head.startswith(b"BM"):
        return int.from_bytes(head[2:6], "little")
    return 8 + int.from_bytes(head[4:8], "little") if head.startswith(b"RIFF") and head[8:] == b"WEBP" else None


def _mend_webp(data: bytes, stated: int) -> tuple[bytes, str | None]:
    """Chunks: four letters, a 32-bit size and a body padded to even length."""
    end = 12
    while end + 8 <= len(data) and end != stated:
        kind, size = struct.unpack_from("<4sI", data, end)
        if not kind.replace(b" ", b"0").isalnum() or end + 8 + size > len(data):
            break
        end += 8 + size + size % 2
    if end == stated < len(data):
        return data, spare_bytes(len(data) - end)
    if stated - len(data) > 1 and stated - end not in (1, 8) and stated != 8 + 0xFFFFFFFF:
        return data, None
    return b"RIFF" + struct.pack("<I", end - 8) + data[8:end].ljust(end - 8, b"\x00"), MISCOUNTED
