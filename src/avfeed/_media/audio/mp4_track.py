"""Probes and indexes the AAC track of an ordinary MP4 video from its header, with the same result as FFmpeg.

Call these functions through `unless_unusual`.
"""

import functools
from struct import unpack_from
from typing import Any

import av
import numpy as np

from avfeed._base.shortage import raise_if_short
from avfeed._media.audio.decoders import can_seek, decoded_format, decoder_delay, open_decoder, preroll_packets
from avfeed._media.audio.drift import TOLERANCE
from avfeed._media.audio.index import AudioFormat, AudioIndex, Notes
from avfeed._media.containers.mp4_movie import Samples, Track, box_types, esds_extradata, read_movie, split_boxes
from avfeed._media.containers.unusual import Unusual, require
from avfeed._media.pyav_faults import padded_packet
from avfeed._storage import Blob

_IN_DESCRIPTION = box_types("esds btrt wave chan")
_IN_WAVE = box_types("frma mp4a esds \0\0\0\0")
_DESCRIPTION_SIZES = (28, 44)  # before its boxes, by version
_MPEG4_AUDIO = 0x40
_LOW_COMPLEXITY, _PROFILES = 2, (2, 5, 29)  # AAC-LC, and the two versions of HE-AAC
_RATES = (96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000)
_LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1"}
_NO_SBR = b"\x56\xe5\x00"  # an extension of the set-up which says that the stream is not HE-AAC
_MAX_CORE_RATE = 24000  # of HE-AAC, which decodes to twice that
_FRAME = 1024


def soundtrack_columns(blob: Blob, track: Track, origin: float) -> dict[str, Any]:
    """Return the same columns as `probe_soundtrack`."""
    format, is_certain = _stated_format(track)
    if not is_certain:
        format, _, _ = _decode_first(blob, format, track.samples())
    delay, duration = 0, min(track.stated_duration, track.duration)
    if track.edit is not None:
        require(track.edit.start < track.duration)
        delay, duration = track.edit.delay, min(duration, track.edit.delay + track.edit.duration)
    require(duration)
    tick = 1 / track.timescale
    return format.catalog_columns(delay * tick - origin, duration * tick)


def index_mp4_track(blob: Blob, *, drops_padding: bool) -> AudioIndex:
    """Return the same index as `index_container`. `drops_padding` says if FFmpeg drops the last frame's padding."""
    track = read_movie(blob).audio
    if track is None or track.display_offsets() is not None:
        raise Unusual
    samples = track.samples()
    delay, priming, duration = track.edit or (0, 0, track.duration)
    format, is_certain = _stated_format(track)
    frame, own_priming = _FRAME, 0
    if not (is_certain and priming):  # If the container states no priming, ask the decoder.
        format, frame, own_priming = _decode_first(blob, format, samples)
    rate, end = format.sample_rate, priming + duration
    require(rate == track.timescale and priming <= rate)  # FFmpeg keeps only a second before the edit's start.
    count = int(samples.dts.searchsorted(end))
    positions = np.arange(count) * frame
    # Timestamps that stray further move the samples.
    require(np.abs(samples.dts[:count] - positions).max() < TOLERANCE * rate - 1)
    require(min(end, track.duration) - priming > 2 * frame and track.keyframes().all())
    padding = 0
    if drops_padding:
        padding = count * frame - min(end, track.duration)
        is_regular = track.stated_duration == track.duration and (samples.dts[:count] == positions).all()
        require(is_regular and not delay and frame == _FRAME and 0 <= padding < frame and (track.edit or not padding))
    start = (delay - priming) * (1 / rate)
    priming = priming or own_priming
    return AudioIndex.build(
        format,
        offsets=samples.offset[:count],
        sizes=samples.size[:count],
        positions=positions - priming,
        counts=np.full(count, frame),
        padding=padding,
        start=start + priming / rate,
        preroll=preroll_packets(format, frame, 0),
        notes=Notes(),
    )


def _stated_format(track: Track) -> tuple[AudioFormat, bool]:
    """Return the header's format, and whether it is certain. HE-AAC may reveal its true format only in a packet."""
    (version,) = unpack_from(">8xH", track.description)
    require(track.codec_tag == b"mp4a")
    boxes = split_boxes(track.description[_DESCRIPTION_SIZES[version] :], _IN_DESCRIPTION)
    if b"wave" in boxes:
        boxes = split_boxes(boxes[b"wave"], _IN_WAVE)
    return _parse_set_up(esds_extradata(boxes[b"esds"], _MPEG4_AUDIO))


@functools.lru_cache(64)
def _parse_set_up(set_up: bytes) -> tuple[AudioFormat, bool]:
    """Parse an AudioSpecificConfig. It starts with the profile (5 bits), rate (4), channels (4) and three flags."""
    (bits,) = unpack_from(">H", set_up)
    profile, rate, channels = bits >> 11, _RATES[bits >> 7 & 15], bits >> 3 & 15
    require(profile in _PROFILES)
    is_plain = profile == _LOW_COMPLEXITY and not bits & 7 and channels <= 2
    is_certain = is_plain and (set_up[2:] == _NO_SBR or (not any(set_up[2:]) and rate > _MAX_CORE_RATE))
    return AudioFormat("aac", rate, channels, _LAYOUTS[channels], None, set_up.hex()), is_certain


def _decode_first(blob: Blob, stated: AudioFormat, samples: Samples) -> tuple[AudioFormat, int, int]:
    """The format as it is decoded, the samples in a packet, and the priming that the decoder reports."""
    packet = padded_packet(blob.read(samples.offset.item(0), samples.size.item(0)))
    with open_decoder(blob, stated) as decoder:
        try:
            frame = decoder.decode(packet)[0]
        except av.FFmpegError as error:
            raise_if_short(error)
            raise Unusual from None
        format = decoded_format(stated, frame)
        require(can_seek(format, decoder))
        return format, frame.samples, decoder_delay(frame)
