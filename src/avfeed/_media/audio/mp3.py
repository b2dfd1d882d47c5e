"""Indexes an MP3 (or layer 2) file by walking its frames, since no header of it can be trusted for the length.

Each frame begins with 4 bytes that give its size. The first may be a silent "Xing" or "Info" frame that states the
number of frames and, after an encoder's name, how many samples of delay and padding surround the audio.
"""

import array
import re
import struct
from typing import NamedTuple

import numpy as np

from avfeed._base.errors import MediaError
from avfeed._media.audio.decoders import preroll_packets
from avfeed._media.audio.index import SoundFormat, SoundIndex
from avfeed._storage import Blob

_KILOBITS = {
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (False, 3): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_DECODER_DELAY = 529
_CHUNK = 1 << 20
_LARGEST_FRAME = 1729
_MAX_BREAKS = 64
_SYNC = re.compile(rb"\xff(?=[\xe2-\xfd])")


class _Frame(NamedTuple):
    layer: int
    sample_rate: int
    samples: int
    size: int


def _frames() -> dict[bytes, _Frame]:
    """Every valid header, by its first three bytes."""
    table = {}
    for version, divisor in ((3, 1), (2, 2), (0, 4)):
        for layer in (2, 3):
            samples = 576 if layer == 3 and version != 3 else 1152
            for i, kilobits in enumerate(_KILOBITS[version == 3, layer], 1):
                for j, rate in enumerate((44100 // divisor, 48000 // divisor, 32000 // divisor)):
                    for flags in range(8):  # checksum, padding, private
                        second = 0xE0 | version << 3 | (4 - layer) << 1 | flags >> 2
                        size = samples * kilobits * 125 // rate + (flags >> 1 & 1)
                        table[bytes([0xFF, second, i << 4 | j << 2 | flags & 3])] = _Frame(layer, rate, samples, size)
    return table


_FRAMES = _frames()


def id3_size(head: bytes) -> int:
    """The size of the ID3v2 tag at the start of these bytes, or 0."""
    if len(head) < 10 or not head.startswith(b"ID3"):
        return 0
    size = sum((byte & 127) << 7 * (3 - i) for i, byte in enumerate(head[6:10]))
    return size + (20 if head[5] & 0x10 else 10)


def first_frame(head: bytes) -> int | None:
    """Where the frames begin, if these bytes are MP3 after any zeros."""
    start = len(head) - len(head.lstrip(b"\0"))
    return start if _has_consecutive_frames(head, start, 2) else None


def index_mp3(blob: Blob, start: int) -> SoundIndex:
    """Index the frames from byte `start` on."""
    offsets, sizes, kinds, breaks = _walk(blob, start)
    layer, rate, samples, _ = next(iter(kinds))
    if any(kind[:2] != (layer, rate) for kind in kinds):
        raise MediaError(blob.address, "its sample rate changes midway; convert it to one rate")
    first = blob.read(offsets[0], sizes[0])
    is_header, stated, delay, padding = _read_xing(first)
    count = len(offsets) - is_header
    if breaks and count != stated:  # Junk between frames means lost frames, unless the count matches.
        raise MediaError(blob.address, f"damaged: the frames break off at byte {breaks[0]} and go on later")
    if count < max(stated - 1, 1):  # Some encoders count the header's own frame.
        raise MediaError(blob.address, f"cut off: its header promises {stated} frames, and there are {count}")
    if stated and count > stated:  # Several files joined together: the padding is not that of the last.
        padding = 0
    channels = 1 if first[3] >> 6 == 3 else 2
    format = SoundFormat(f"mp{layer}", rate, channels, "mono" if channels == 1 else "stereo")
    return SoundIndex.build(
        format,
        offsets=offsets[is_header:],
        sizes=sizes[is_header:],
        positions=np.arange(count) * samples - delay,
        counts=np.full(count, samples),
        padding=padding,
        preroll=preroll_packets(format, samples, min(kind.size for kind in kinds)),
    )


def _walk(blob: Blob, offset: int) -> tuple["array.array[int]", "array.array[int]", set[_Frame], list[int]]:
    """The frames' offsets, sizes and kinds, and the offsets at which junk lies between two of them."""
    offsets, sizes, kinds, breaks = array.array("q"), array.array("q"), set(), []
    while offset < blob.size:
        data, at = blob.read(offset, min(_CHUNK, blob.size - offset)), 0
        while frame := _FRAMES.get(data[at : at + 3]):
            offsets.append(offset + at)
            sizes.append(frame.size)
            kinds.add(frame)
            at += frame.size
        offset += at
        if offset > blob.size:
            raise MediaError(blob.address, "cut off: it ends in the middle of a frame")
        if at == 0 and (size := _tag_size(data)):
            offset += size
        elif at == 0:
            junk, offset = offset, _next_frames(blob, offset)
            if offset < blob.size:
                breaks.append(junk)
            if len(breaks) > _MAX_BREAKS:
                break
    return offsets, sizes, kinds, breaks


def _tag_size(data: bytes) -> int:
    if data.startswith(b"APETAGEX") and len(data) >= 32:
        return 32 + int.from_bytes(data[12:16], "little")
    return 128 if data.startswith(b"TAG") else id3_size(data)


def _next_frames(blob: Blob, offset: int) -> int:
    """Where the next run of frames begins, or the size of the file."""
    for begin in range(offset, blob.size, _CHUNK - 4 * _LARGEST_FRAME):
        data = blob.read(begin, min(_CHUNK, blob.size - begin))
        for match in _SYNC.finditer(data):
            if _has_consecutive_frames(data, match.start(), 4):
                return begin + match.start()
    return blob.size


def _has_consecutive_frames(data: bytes, at: int, length: int) -> bool:
    for _ in range(length):
        if not (frame := _FRAMES.get(data[at : at + 3])):
            return False
        at += frame.size
    return True


def _read_xing(frame: bytes) -> tuple[bool, int, int, int]:
    """Whether this is a Xing, Info or VBRI frame; its frame count; and the delay and padding in samples."""
    frame = frame.ljust(192, b"\0")
    if frame[36:40] == b"VBRI":
        return True, int.from_bytes(frame[50:54], "big"), 0, 0
    mono, version_1 = frame[3] >> 6 == 3, frame[1] >> 3 & 3 == 3
    at = 4 + ((17 if mono else 32) if version_1 else (9 if mono else 17))
    name, flags, stated = struct.unpack_from(">4sII", frame, at)
    if name not in (b"Xing", b"Info"):
        return False, 0, 0, 0
    at += 8 + sum(size for bit, size in ((1, 4), (2, 4), (4, 100), (8, 4)) if flags & bit)
    stated = stated if flags & 1 else 0
    if frame[at : at + 4] not in (b"LAME", b"Lavf", b"Lavc"):
        return True, stated, 0, 0
    delay, padding = divmod(int.from_bytes(frame[at + 21 : at + 24], "big"), 4096)
    return True, stated, delay + _DECODER_DELAY, max(padding - _DECODER_DELAY, 0)
