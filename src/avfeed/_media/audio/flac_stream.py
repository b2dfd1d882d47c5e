"""Parses the structure of a FLAC stream without decoding it.

A stream is "fLaC", metadata blocks that start with STREAMINFO, and frames. A frame has a sync code, its block size,
its number (or its first sample's, if the block size varies) and a CRC-8. The samples and a CRC-16 of it all follow.
"""

import re
from collections.abc import Iterator

from avfeed._media.audio.edited_blob import Edits, Piece
from avfeed._media.audio.tags import end_of_audio
from avfeed._media.containers.framing import REPEATED
from avfeed._storage import Blob

SIGNATURE = b"fLaC"
STREAMINFO_END = 42

_STREAM_START = re.compile(rb"fLaC[\x00\x80]\x00\x00\x22")
_SYNC = re.compile(rb"\xff[\xf8\xf9]")
_COUNT_FIELD = range(18, 26)  # the sample rate, channels and bits, and then 36 bits for the number of samples
_COUNT_MASK = (1 << 36) - 1
_MAX_HEADER = 16
_MAX_BLOCKS = 1024
_CHUNK = 1 << 20
_TAG_ROOM = 256  # bytes after the last frame that do not hide it


def stated_count(head: bytes) -> int:
    """Return the number of samples in the stream's header, or 0 if it is unknown."""
    return int.from_bytes(head[_COUNT_FIELD.start : _COUNT_FIELD.stop], "big") & _COUNT_MASK


def last_frame_stop(blob: Blob, head: bytes) -> int | None:
    """Return the sample at which the last frame ends, by its header. Returns None if no frame is near the end."""
    block = int.from_bytes(head[10:12], "big")
    fields = int.from_bytes(head[20:22], "big")
    channels, bits = (fields >> 9 & 7) + 1, (fields >> 4 & 31) + 1
    largest = int.from_bytes(head[15:18], "big") or block * channels * (bits + 1) // 8
    tail = blob.read(max(blob.size - largest - _TAG_ROOM, 0))
    for match in reversed(list(_SYNC.finditer(tail))):
        samples = _frame_samples(tail[match.start() : match.start() + _MAX_HEADER], block, channels)
        if samples is not None:
            return samples.stop
    return None


def frames_offset(blob: Blob, start: int) -> int:
    """Where the metadata of the stream at `start` ends."""
    offset = start + len(SIGNATURE)
    for _ in range(_MAX_BLOCKS):
        if offset + 4 > blob.size:
            break
        header = blob.read(offset, 4)
        offset += 4 + int.from_bytes(header[1:], "big")
        if header[0] & 0x80:
            break
    return min(offset, blob.size)


def later_headers(blob: Blob, start: int) -> Iterator[range]:
    """Yield the byte range of each repeated signature and its metadata. This reads the whole file."""
    for begin in range(frames_offset(blob, start), blob.size, _CHUNK):
        for match in _STREAM_START.finditer(blob.read(begin, min(_CHUNK + 7, blob.size - begin))):
            yield range(begin + match.start(), frames_offset(blob, begin + match.start()))


def is_joined(blob: Blob, start: int) -> bool:
    """Whether another stream, whose frames are numbered from 0 again, follows the frames of the one at `start`."""
    end_of_headers = frames_offset(blob, start)
    for header in later_headers(blob, start):
        if header.start == end_of_headers:
            end_of_headers = header.stop
        elif header.stop + 5 <= blob.size and blob.read(header.stop + 4, 1) == b"\0":
            return True
    return False


def repair_flac(blob: Blob, start: int) -> Edits:
    """Clear the header's sample count, and remove repeated headers and tags."""
    field = range(start + _COUNT_FIELD.start, start + _COUNT_FIELD.stop)
    uncounted = int.from_bytes(blob.read(field.start, len(field)), "big") & ~_COUNT_MASK
    pieces: list[Piece] = [range(start, field.start), uncounted.to_bytes(len(field), "big")]
    offset, flaw = field.stop, None
    for header in later_headers(blob, start):
        pieces.append(range(offset, header.start))
        offset, flaw = max(offset, header.stop), REPEATED
    return Edits([*pieces, range(offset, end_of_audio(blob))], flaw)


def possible_frame_sizes(data: bytes) -> Iterator[int]:
    """Yield each length at which `data` ends in the CRC-16 of the bytes before it."""
    crc = 0
    for size, byte in enumerate(data, 1):
        previous, crc = crc, (crc << 8 & 0xFFFF) ^ _CRC16[crc >> 8 ^ byte]
        if previous and not crc:
            yield size
            if data[size : size + 1] == b"\0":  # The CRC's own second byte may be 0.
                yield size + 1


def _frame_samples(header: bytes, block: int, channels: int) -> range | None:
    """The samples of the frame with this header, or None if it is no header of this stream."""
    header = header.ljust(_MAX_HEADER, b"\0")
    block_code, rate_code = divmod(header[2], 16)
    layout = header[3] >> 4
    length = 8 - (header[4] ^ 0xFF).bit_length()  # The number is coded as in UTF-8.
    if not block_code or length in (1, 8) or header[3] & 1 or (layout + 1 if layout < 8 else 2) != channels:
        return None
    number, at = header[4] & 0x7F >> length, 4 + max(length, 1)
    for byte in header[5:at]:
        if byte >> 6 != 2:
            return None
        number = number << 6 | byte & 63
    count = 192 if block_code == 1 else 144 << block_code if block_code <= 5 else 1 << block_code
    if block_code in (6, 7):
        count = int.from_bytes(header[at : at + block_code - 5], "big") + 1
        at += block_code - 5
    crc = 0
    for byte in header[: at + {12: 1, 13: 2, 14: 2}.get(rate_code, 0) + 1]:
        crc = _CRC8[crc ^ byte]
    first = number if header[1] & 1 else number * block
    return range(first, first + count) if crc == 0 and count <= block else None


def _crc_table(polynomial: int, bits: int) -> list[int]:
    table = []
    for byte in range(256):
        crc = byte << bits - 8
        for _ in range(8):
            crc = crc << 1 ^ (polynomial if crc >> bits - 1 else 0)
        table.append(crc)
    return table


_CRC8, _CRC16 = _crc_table(0x107, 8), _crc_table(0x18005, 16)
