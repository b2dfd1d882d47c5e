"""WAV and RF64 files of PCM samples, read straight from the blob.

A file is "RIFF", a size, "WAVE", and then chunks: a name of 4 letters, a size of 4 bytes, and that many bytes padded
to an even number. "fmt " describes the samples and "data" holds them. RF64 keeps sizes of 8 bytes in "ds64".
"""

import struct
from typing import NamedTuple

import numpy as np

from avfeed._base.errors import MediaError
from avfeed._media.audio.pcm import Samples, from_bytes, pcm_bits
from avfeed._media.audio.reader import AudioReader, check_format, native_file
from avfeed._ops import native
from avfeed._storage import Blob

_INTEGER, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_PLAIN_GUID = bytes.fromhex("000000001000800000aa00389b71")
_MAX_CHUNKS = 1024
_CODECS = {
    (_INTEGER, 8): "pcm_u8",
    (_INTEGER, 16): "pcm_s16le",
    (_INTEGER, 24): "pcm_s24le",
    (_INTEGER, 32): "pcm_s32le",
    (_FLOAT, 32): "pcm_f32le",
    (_FLOAT, 64): "pcm_f64le",
}


class WavHeader(NamedTuple):
    sample_rate: int
    channels: int
    encoding: int
    bits: int
    data_offset: int
    num_samples: int


class WavReader(AudioReader):
    def __init__(self, blob: Blob, header: WavHeader) -> None:
        codec = _CODECS[header.encoding, header.bits]
        super().__init__(
            blob,
            sample_rate=header.sample_rate,
            channels=header.channels,
            num_samples=header.num_samples,
            codec=codec,
            bits=pcm_bits(codec),
        )
        self._offset = header.data_offset
        self._stride = header.channels * header.bits // 8

    def _decode(self, start: int, stop: int) -> Samples:
        data = np.empty((stop - start) * self._stride, np.uint8)
        self._blob.read_into(self._offset + start * self._stride, data)
        return from_bytes(data, self.codec, self.channels)


def is_wav(head: bytes) -> bool:
    return head[:4] in (b"RIFF", b"RF64", b"BW64") and head[8:12] == b"WAVE"


def parse_wav(blob: Blob, head: bytes) -> WavHeader | None:
    """The header of a WAV file that starts with `head`, or None if its samples are compressed."""
    if native.lib is not None and (fields := native.lib.wav_parse(native_file(blob, head))):
        return WavHeader(*fields)
    return _parse_plainly(blob, head)


def _parse_plainly(blob: Blob, head: bytes) -> WavHeader | None:
    """The Python equivalent of the C parser. Unlike that one, it raises errors that give the cause."""

    def read(offset: int, length: int) -> bytes:
        return head[offset : offset + length] if offset + length <= len(head) else blob.read(offset, length)

    offset, riff_size, long_size = 12, int.from_bytes(head[4:8], "little"), 0xFFFFFFFF
    description = b""
    for _ in range(_MAX_CHUNKS):
        if offset + 8 > blob.size:
            break
        name, size = struct.unpack("<4sI", read(offset, 8))
        offset += 8
        if name == b"fmt " and size >= 16:
            description = read(offset, 16 if size < 40 else 40)
        elif name == b"ds64":
            riff_size, long_size = struct.unpack("<QQ", read(offset, 16))
        elif name == b"data" and description:
            size = _data_size(blob, offset, long_size if size == 0xFFFFFFFF else size, riff_size)
            return _header(blob.address, description, offset, size)
        offset += size + size % 2
    raise MediaError(blob.address, "a WAV file that is cut off or damaged: its format or its samples are missing")


def _data_size(blob: Blob, offset: int, stated: int, riff_size: int) -> int:
    left = blob.size - offset
    if stated == 0:  # A recorder that was stopped before it filled in the sizes, unless the outer one is right.
        return 0 if riff_size == blob.size - 8 else left
    if stated <= left:
        return stated
    if stated == 0xFFFFFFFF or 0x7FFF0000 <= stated <= 0x80000000:  # What FFmpeg, SoX and arecord write to a pipe.
        return left
    raise MediaError(blob.address, f"cut off: its header promises {stated} bytes of samples, and there are {left}")


def _header(address: str, description: bytes, offset: int, size: int) -> WavHeader | None:
    encoding, channels, sample_rate, _, stride, bits = struct.unpack_from("<HHIIHH", description)
    check_format(address, sample_rate, channels)
    if encoding == _EXTENSIBLE and description[26:] == _PLAIN_GUID:
        encoding = int.from_bytes(description[24:26], "little")
    if (encoding, bits) not in _CODECS or stride != channels * bits // 8:
        return None
    return WavHeader(sample_rate, channels, encoding, bits, offset, size // stride)
