"""Drops the incomplete last packet of a stream whose writer was interrupted."""

import av

from avfeed._base.shortage import raise_if_short
from avfeed._media.audio.decoders import can_seek, open_decoder
from avfeed._media.audio.elementary_stream import SYNTAXES
from avfeed._media.audio.flac_stream import possible_frame_sizes
from avfeed._media.audio.index import AudioFormat
from avfeed._media.audio.mp3 import COMPARED_FRAMES, MPEG_AUDIO, is_zero_filled
from avfeed._media.audio.packets import Packets
from avfeed._media.audio.pcm import PCM_TYPES, pcm_width
from avfeed._media.containers.framing import CUT, spare_bytes
from avfeed._media.pyav_faults import padded_packet
from avfeed._storage import Blob

_MPEG_CODECS = ("mp2", "mp3")
_LEAD = 130  # packets decoded before the last one; TrueHD has a sync point every 128


def trim_last_packet(blob: Blob, format: AudioFormat, packets: Packets, *, is_cut: bool) -> str | None:
    """Trim or drop an incomplete last packet, and return the flaw. `is_cut` says if the container is truncated."""
    flaw = _trim(blob, format, packets, is_cut)
    if format.codec not in _MPEG_CODECS:
        return flaw
    last_numbers = range(len(packets.sizes))[-COMPARED_FRAMES:]
    if not is_zero_filled(blob, [packets.read(blob, i) for i in last_numbers]):
        return flaw
    packets.drop_last()
    return CUT


def _trim(blob: Blob, format: AudioFormat, packets: Packets, is_cut: bool) -> str | None:
    data = packets.read(blob, len(packets.sizes) - 1)
    size = _whole_size(blob, format, packets, data, is_cut)
    if size == len(data):
        # FLAC's decoder ignores what follows a frame.
        frames_size = max(possible_frame_sizes(data), default=size) if format.codec == "flac" else size
        return spare_bytes(size - frames_size)
    if size:
        packets.sizes[-1] = size
    else:
        packets.drop_last()
    return spare_bytes(len(data) - size) if size and format.codec not in PCM_TYPES else CUT


def _whole_size(blob: Blob, format: AudioFormat, packets: Packets, data: bytes, is_cut: bool) -> int:
    """How many of the last packet's bytes are whole frames."""
    if format.codec in PCM_TYPES:
        return len(data) - len(data) % max(format.channels * pcm_width(format.codec), 1)
    syntax = MPEG_AUDIO if format.codec in _MPEG_CODECS else SYNTAXES.get(format.codec)
    if syntax is not None and syntax.frame_size(packets.read(blob, len(packets.sizes) // 2)[: syntax.header_size]):
        size = 0
        while (frame_size := syntax.frame_size(data[size : size + syntax.header_size])) is not None:
            if not 0 < frame_size <= len(data) - size:
                break
            size += frame_size
        return size
    if format.codec == "opus":  # Any bytes decode.
        return 0 if is_cut else len(data)
    if _decodes(blob, format, packets, data):
        return len(data)
    sizes = possible_frame_sizes(data) if format.codec == "flac" else ()
    return next((size for size in sizes if _decodes(blob, format, packets, data[:size])), 0)


def _decodes(blob: Blob, format: AudioFormat, packets: Packets, last: bytes) -> bool:
    """Whether `last` decodes in place of the last packet."""
    total = len(packets.sizes)
    with open_decoder(blob, format) as decoder:
        lead = 0 if format.codec == "flac" else _LEAD if can_seek(format, decoder) else total
        for i in range(max(total - 1 - lead, 0), total - 1):
            try:
                decoder.decode(padded_packet(packets.read(blob, i)))
            except av.FFmpegError as error:
                raise_if_short(error)
                continue
        try:
            decoder.decode(padded_packet(last))
        except av.FFmpegError as error:
            raise_if_short(error)
            return False
    return True
