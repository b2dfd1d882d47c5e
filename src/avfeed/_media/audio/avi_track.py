"""Probes and indexes the audio of an ordinary AVI file from its chunks, with the same result as FFmpeg's demuxer.

Call these functions through `unless_unusual`.
"""

from array import array
from collections import deque
from fractions import Fraction
from struct import unpack_from
from typing import Any

from avfeed._media.audio.index import AudioFormat, AudioIndex
from avfeed._media.audio.indexing import index_whole_packets
from avfeed._media.audio.mp3 import COMPARED_FRAMES, MPEG_AUDIO, is_zero_filled
from avfeed._media.audio.packets import Packets
from avfeed._media.audio.timestamps import ContainerInfo
from avfeed._media.containers.avi import AudioChunk, Avi, Header
from avfeed._media.containers.unusual import Unusual, require
from avfeed._storage import Blob

_PCM, _MP3 = 1, 0x55
_MP3_RATES = (44100, 48000, 32000)  # of MPEG-1; each later version halves them
_WAVE_HEADER = 18  # bytes before the extradata


def soundtrack_columns(header: Header, chunks: list[AudioChunk], origin: float) -> dict[str, Any]:
    """Return the same columns as `probe_soundtrack`, for 16-bit PCM or for MP3 with one frame per chunk."""
    format, block = _stated_format(header)
    ticks = _count_ticks(format, block, chunks)
    duration = (header.start + ticks) * float(header.tick)  # FFmpeg counts a delay as part of the stream.
    return format.catalog_columns(0.0 - origin, duration)


def index_avi_track(blob: Blob) -> AudioIndex:
    """Return the same index as `index_container`, for MP3 with one frame per chunk."""
    file = Avi(blob)
    if (header := file.audio) is None:
        raise Unusual
    format, block = _stated_format(header)
    require(format.codec == "mp3")
    chunks: list[AudioChunk] = []
    deque(file.walk(chunks), maxlen=0)
    pts = range(header.start, header.start + _count_ticks(format, block, chunks))
    require(not is_zero_filled(blob, [blob.read(chunk.position, chunk.size) for chunk in chunks[-COMPARED_FRAMES:]]))
    positions, sizes, _ = zip(*chunks, strict=True)
    packets = Packets(array("q", positions), array("q", sizes), array("q", pts))
    source = ContainerInfo("avi", 0, float(header.tick), may_be_spliced=False, has_video=True)
    return index_whole_packets(blob, source, format, packets)


def _stated_format(header: Header) -> tuple[AudioFormat, int]:
    """Return the format in the header, and the largest number of bytes per tick."""
    tag, channels, rate, block, bits = unpack_from("<HHI4xHH", header.format)
    require(rate and channels in (1, 2))
    layout = "mono" if channels == 1 else "stereo"
    if (tag, bits) == (_PCM, 16):
        require(header.sample_size == block == 2 * channels and header.tick == Fraction(1, rate))
        return AudioFormat("pcm_s16le", rate, channels, layout, bits), block
    require(tag == _MP3 and not header.sample_size and header.tick == Fraction(1152 if rate >= 32000 else 576, rate))
    return AudioFormat("mp3", rate, channels, layout, None, header.format[_WAVE_HEADER:].hex()), block


def _count_ticks(format: AudioFormat, block: int, chunks: list[AudioChunk]) -> int:
    require(chunks)
    if format.codec == "mp3":
        distinct = {(head, size) for _, size, head in chunks}
        require(all(size <= block and _is_mp3_frame(head, size, format) for head, size in distinct))
        return len(chunks)
    require(not any(chunk.size % block for chunk in chunks))
    return sum(chunk.size for chunk in chunks) // block


def _is_mp3_frame(head: bytes, size: int, format: AudioFormat) -> bool:
    if size < 4 or MPEG_AUDIO.frame_size(head[:3]) != size or head[1] >> 1 & 3 != 1:
        return False
    halvings = (2, 0, 1, 0)[head[1] >> 3 & 3]
    rate, channels = _MP3_RATES[head[2] >> 2 & 3] >> halvings, 1 if head[3] >> 6 == 3 else 2
    return (rate, channels) == (format.sample_rate, format.channels)
