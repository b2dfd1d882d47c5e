"""Finds the samples in the formats that hold them in one block: WAV, RF64, Wave64, AIFF, CAF, AU and NIST SPHERE.

The first five are sequences of chunks: a name, a size, and that many bytes, padded. In WAV and Wave64, "fmt " describes
the samples and "data" holds them, and RF64 keeps sizes of 8 bytes in "ds64". AIFF has "COMM" and "SSND", and CAF has
"desc" and "data". AU has a header of 32-bit numbers, and SPHERE one of text.
"""

import dataclasses
import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from avfeed._storage import Blob

Read = Callable[[int, int], bytes]

_MAX_CHUNKS = 1024
_MAX_HEADER = 1 << 17  # bytes of a "fmt " chunk or of a SPHERE header
_AU_WIDTHS = {1: 1, 2: 1, 3: 2, 4: 3, 5: 4, 6: 4, 7: 8, 27: 1}  # bytes per sample, by encoding
_WAV_UNCOMPRESSED = (1, 3, 6, 7, 0xFFFE)  # integers, floats, A-law, µ-law, "extensible"
_WAV_IN_BLOCKS = (2, 0x11, 0x31)  # Microsoft's and IMA's ADPCM, GSM
_AIFF_PCM = (b"", b"NONE", b"sowt", b"twos")
_SPHERE_FIELD = re.compile(rb"^(\w+) -\w+ (\S+)", re.MULTILINE)


class ChunkStyle(NamedTuple):
    """How a format lays out its chunks."""

    header: struct.Struct  # the name and the size
    alignment: int
    counts_header: bool = False


RIFF = ChunkStyle(struct.Struct("<4sI"), 2)
_IFF = ChunkStyle(struct.Struct(">4sI"), 2)
_CAF = ChunkStyle(struct.Struct(">4sQ"), 1)
_WAVE64 = ChunkStyle(struct.Struct("<4s12xQ"), 8, counts_header=True)


class SizeField(NamedTuple):
    """The header field that holds the size of the sample data."""

    offset: int
    format: str  # as `struct` takes it
    extra: int = 0  # bytes that it counts besides the samples


@dataclasses.dataclass(frozen=True)
class DataChunk:
    """The position and layout of the sample data, according to the header."""

    offset: int
    size: int  # in bytes, as stated
    stride: int  # bytes per sample of all channels, or per compressed block; 1 if unknown
    field: SizeField | None
    style: ChunkStyle | None = None  # None if the format has no chunks
    file_size: int | None = None  # as stated
    description: bytes = b""  # the body of a little-endian "fmt " chunk

    @property
    def is_streamed(self) -> bool:
        """Whether the size field has all bits set, which by convention means that the size is unknown."""
        field = self.field
        return field is not None and self.size + field.extra == 256 ** struct.calcsize(field.format) - 1

    @property
    def may_wrap(self) -> bool:
        """Whether the size has only 32 bits."""
        return self.field is not None and self.field.format.endswith("I")


def find_data_chunk(blob: Blob, head: bytes) -> DataChunk | None:
    """Parse the header of a file that starts with `head`. Returns None for another format or a broken header."""

    def read(offset: int, length: int) -> bytes:
        if offset + length <= len(head):
            return head[offset : offset + length]
        return blob.read(offset, min(length, blob.size - offset)) if offset < blob.size else b""

    parse = _PARSERS.get(head[:4])
    try:
        return parse(read) if parse else None
    except struct.error:  # The file ends within a field.
        return None


def _chunks(read: Read, offset: int, style: ChunkStyle) -> Iterator[tuple[bytes, int, int]]:
    """Each chunk's name, and the offset and size of its body."""
    for _ in range(_MAX_CHUNKS):
        name, size = style.header.unpack(read(offset, style.header.size))
        offset += style.header.size
        size = max(size - style.counts_header * style.header.size, 0)
        yield name, offset, size
        offset += size + -size % style.alignment


def _wav(read: Read) -> DataChunk | None:
    order, style = (">", _IFF) if read(0, 4) == b"RIFX" else ("<", RIFF)
    riff_size, form = struct.unpack(order + "I4s", read(4, 8))
    description, long_field = b"", None
    for name, offset, size in _chunks(read, 12, style) if form == b"WAVE" else ():
        if name == b"fmt " and size >= 16:
            description = read(offset, min(size, _MAX_HEADER))
        elif name == b"ds64":
            (riff_size,) = struct.unpack("<Q", read(offset, 8))
            long_field = SizeField(offset + 8, "<Q")
        elif name == b"data" and description:
            field = long_field if long_field and size == 0xFFFFFFFF else SizeField(offset - 4, order + "I")
            (size,) = struct.unpack(field.format, read(field.offset, struct.calcsize(field.format)))
            stride = _wav_stride(description, order)
            return DataChunk(offset, size, stride, field, style, riff_size + 8, description * (style is RIFF))
    return None


def _wav_stride(description: bytes, order: str) -> int:
    encoding, channels, block_align, bits = struct.unpack_from(order + "HH8xHH", description)
    frame_size = channels * -(-bits // 8)
    if encoding in _WAV_UNCOMPRESSED:  # whose block align is redundant, and often wrong
        return max(frame_size, 1)
    return max(block_align, 1) if encoding in _WAV_IN_BLOCKS else 1


def _wave64(read: Read) -> DataChunk | None:
    (file_size,) = struct.unpack("<Q", read(16, 8))
    description = b""
    for name, offset, size in _chunks(read, 40, _WAVE64):
        if name == b"fmt " and size >= 16:
            description = read(offset, min(size, _MAX_HEADER))
        elif name == b"data" and description:
            field = SizeField(offset - 8, "<Q", _WAVE64.header.size)
            return DataChunk(offset, size, _wav_stride(description, "<"), field, _WAVE64, file_size, description)
    return None


def _aiff(read: Read) -> DataChunk | None:
    form_size, form = struct.unpack(">I4s", read(4, 8))
    stride = 1
    for name, offset, size in _chunks(read, 12, _IFF) if form in (b"AIFF", b"AIFC") else ():
        if name == b"COMM" and read(offset + 18, 4 * (form == b"AIFC")) in _AIFF_PCM:
            channels, bits = struct.unpack(">H4xH", read(offset, 8))
            stride = max(channels * -(-bits // 8), 1)
        elif name == b"SSND":
            extra = 8 + struct.unpack(">I", read(offset, 4))[0]
            field = SizeField(offset - 4, ">I", extra)
            return DataChunk(offset + extra, max(size - extra, 0), stride, field, _IFF, form_size + 8)
    return None


def _caf(read: Read) -> DataChunk | None:
    stride = 1
    for name, offset, size in _chunks(read, 8, _CAF):
        if name == b"desc":
            stride = max(struct.unpack(">I", read(offset + 16, 4))[0], 1)
        elif name == b"data":  # An edit count comes first.
            return DataChunk(offset + 4, max(size - 4, 0), stride, SizeField(offset - 8, ">Q", 4), _CAF)
    return None


def _au(read: Read) -> DataChunk | None:
    order = ">" if read(0, 4) == b".snd" else "<"
    offset, size, encoding, _, channels = struct.unpack(order + "5I", read(4, 20))
    stride = max(_AU_WIDTHS.get(encoding, 0) * channels, 1)
    return DataChunk(offset, size, stride, SizeField(8, order + "I")) if offset >= 24 else None


def _sphere(read: Read) -> DataChunk | None:
    try:
        offset = int(read(8, 8))
        fields = dict(_SPHERE_FIELD.findall(read(0, min(offset, _MAX_HEADER)).partition(b"end_head")[0]))
        stride = int(fields.get(b"channel_count", 1)) * int(fields.get(b"sample_n_bytes", 1))
        count = int(fields.get(b"sample_count", 0))
    except ValueError:
        return None
    is_compressed = b"," in fields.get(b"sample_coding", b"")
    return None if is_compressed or min(offset, stride) < 1 else DataChunk(offset, max(count, 0) * stride, stride, None)


_PARSERS: dict[bytes, Callable[[Read], DataChunk | None]] = {
    **dict.fromkeys((b"RIFF", b"RIFX", b"RF64", b"BW64"), _wav),
    **dict.fromkeys((b".snd", b"dns."), _au),
    b"riff": _wave64,
    b"FORM": _aiff,
    b"caff": _caf,
    b"NIST": _sphere,
}
SIGNATURES = tuple(_PARSERS)
