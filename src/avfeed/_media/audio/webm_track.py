"""Probes and indexes the Opus track of an ordinary WebM video from its blocks, with the same result as FFmpeg.

The track must be mono or stereo, with one packet per block. Call these functions through `unless_unusual`.
"""

import struct
from array import array
from typing import Any

from avfeed._media.audio.decoders import opus_samples
from avfeed._media.audio.index import AudioFormat, AudioIndex
from avfeed._media.audio.indexing import index_whole_packets
from avfeed._media.audio.packets import Packets
from avfeed._media.audio.timestamps import ContainerInfo
from avfeed._media.containers.ebml import Elements, number_in, split_elements
from avfeed._media.containers.timeline import is_rising
from avfeed._media.containers.unusual import Unusual, require
from avfeed._media.containers.webm import CODEC, EXTRADATA, FRAME_TIME, IN_TRACK, LACED, NANOSECONDS, Blocks, Webm
from avfeed._storage import Blob

_AUDIO, _SAMPLE_RATE, _CHANNELS, _CODEC_DELAY, _PREROLL = 0xE1, 0xB5, 0x9F, 0x56AA, 0x56BB
_IN_AUDIO_TRACK = {_AUDIO, _CODEC_DELAY, _PREROLL, *IN_TRACK}
_RATE = 48000
_SCALE, _TICK = 10**6, 0.001  # the usual tick, in nanoseconds and in seconds
_PROBED = 1 << 20  # bytes; FFmpeg may not look for the start of audio that lies further in


def soundtrack_columns(track: Elements, scale: int, blocks: Blocks, origin: float) -> dict[str, Any]:
    """Return the same columns as `probe_soundtrack`."""
    format, priming = _stated_format(track, scale)
    _require_plain(blocks)
    first, last = blocks.time.item(0), blocks.time.item(-1)
    require(first * _TICK < origin + 1 and blocks.start[0] < _PROBED and not blocks.duration[:-1].any())
    frame_time = number_in(track, FRAME_TIME) or _samples(blocks.head.item(-1)) * NANOSECONDS // _RATE
    # FFmpeg moves every packet back by the priming, and starts the stream after that.
    end = last + (blocks.duration.item(-1) or frame_time // _SCALE) - _ticks(priming)
    return format.catalog_columns(first * _TICK - origin, (end - first) * _TICK)


def index_webm_track(blob: Blob) -> AudioIndex:
    """Return the same index as `index_container`."""
    file = Webm(blob)
    if file.audio is None:
        raise Unusual
    format, priming = _stated_format(file.audio, file.scale)
    (blocks,) = file.blocks(file.audio)
    _require_plain(blocks)
    require(not blocks.padding[:-1].any() and blocks.padding[-1] >= 0)
    packets = Packets(
        offsets=array("q", blocks.start.tolist()),
        sizes=array("q", blocks.size.tolist()),
        pts=array("q", (blocks.time - _ticks(priming)).tolist()),
        counts=array("q", map(_samples, blocks.head.tolist())),
        priming=priming,
        padding=(blocks.padding.item(-1) * _RATE + NANOSECONDS // 2) // NANOSECONDS,
    )
    source = ContainerInfo("matroska", 0, _TICK, may_be_spliced=False, has_video=True)
    return index_whole_packets(blob, source, format, packets)


def _stated_format(track: Elements, scale: int) -> tuple[AudioFormat, int]:
    """The format, and the samples of priming."""
    require(track[CODEC] == b"A_OPUS" and track.keys() <= _IN_AUDIO_TRACK and scale == _SCALE)
    audio, opus_head = split_elements(track[_AUDIO]), track[EXTRADATA]
    channels, priming, mapping = struct.unpack("<9xBH6xB", opus_head)
    require(0 < channels == number_in(audio, _CHANNELS, 1) <= 2 and not mapping)
    require(audio[_SAMPLE_RATE] in (struct.pack(">d", _RATE), struct.pack(">f", _RATE)))
    require(number_in(track, _CODEC_DELAY) * _RATE == priming * NANOSECONDS)
    return AudioFormat("opus", _RATE, channels, "mono" if channels == 1 else "stereo", None, opus_head.hex()), priming


def _require_plain(blocks: Blocks) -> None:
    require(blocks.time[0] >= 0 and is_rising(blocks.time))
    require(blocks.size.min() > 1 and not (blocks.flags & LACED).any())


def _samples(head: int) -> int:
    return opus_samples(head.to_bytes(2, "big"))


def _ticks(samples: int) -> int:
    return (samples * NANOSECONDS // _RATE + _SCALE // 2) // _SCALE
