"""WAV and RF64 files of PCM samples, read straight from the blob."""

import struct
from typing import NamedTuple

import numpy as np

from avfeed._media.audio.data_chunk import DataChunk
from avfeed._media.audio.pcm import Samples, from_bytes, pcm_bits
from avfeed._media.audio.reader import AudioReader, check_format, native_file
from avfeed._ops import native
from avfeed._storage import Blob

_INTEGER, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_PLAIN_GUID = bytes.fromhex("000000001000800000aa00389b71")
_FORMAT = struct.Struct("<HHIIHH")  # encoding, channels, sample rate, byte rate, block align, bits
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


def open_flawless_wav(blob: Blob, head: bytes) -> WavReader | None:
    """The fast path. Returns a reader if the C parser finds plain PCM and a header with no flaw."""
    fields = native.lib and native.lib.wav_parse(native_file(blob, head))
    if not fields or fields[-1]:
        return None
    return WavReader(blob, WavHeader(*fields[:-1]))


def plain_header(address: str, chunk: DataChunk, size: int) -> WavHeader | None:
    """The header of a WAV file with `size` bytes of samples, or None if they are not plain integers or floats."""
    encoding, channels, sample_rate, _, block_align, bits = _FORMAT.unpack_from(chunk.description)
    check_format(address, sample_rate, channels)
    if encoding == _EXTENSIBLE and chunk.description[26:40] == _PLAIN_GUID:
        encoding = int.from_bytes(chunk.description[24:26], "little")
    has_padded_samples = bits == 24 and block_align == 4 * channels
    if (encoding, bits) not in _CODECS or has_padded_samples:
        return None
    return WavHeader(sample_rate, channels, encoding, bits, chunk.offset, size // chunk.stride)


def format_flaw(chunk: DataChunk) -> str | None:
    """Return the flaw in the header's redundant fields, block align and byte rate, if any."""
    _, _, sample_rate, byte_rate, block_align, _ = _FORMAT.unpack_from(chunk.description)
    if block_align != chunk.stride:
        return "its header states a wrong block align"
    return None if byte_rate == sample_rate * chunk.stride else "its header states a wrong byte rate"
