"""Opens FFmpeg's audio decoders, and knows how much pre-roll each codec needs before a window."""

import contextlib
import math
import struct
import sys
from collections.abc import Iterator, Sequence
from typing import cast

import av
import numpy as np
from av.audio.codeccontext import AudioCodecContext
from av.audio.plane import AudioPlane
from av.sidedata.sidedata import Type

from avfeed._media.audio.index import AudioFormat
from avfeed._media.audio.pcm import Samples
from avfeed._media.containers.demuxing import open_container
from avfeed._media.pyav_faults import check_decodable
from avfeed._storage import Blob

FIXED_FRAMES = {"aac", "aac_latm", "mp1", "mp2", "mp3", "ac3"}  # every packet decodes to the same number of samples
LOSSLESS = {"flac", "alac", "wavpack", "tta", "ape", "truehd", "mlp", "wmalossless", "shorten"}
FROM_START = sys.maxsize  # the pre-roll of a codec that cannot seek

# These need only the extradata. Any other decoder is set up by the container, which has to be opened for it.
_SELF_CONTAINED = {*FIXED_FRAMES, "eac3", "opus", "vorbis", "flac", "alac"}
_CHECKSUMMED = {"flac", "ac3", "eac3", "wavpack", "tta"}
# Decoding begins midway only in codecs that are known to allow it. In these, each packet stands alone.
_INDEPENDENT = {"flac", "alac", "wavpack", "tta", "ape", "adpcm_ima_wav", "adpcm_ms", "adpcm_swf", "s302m"}
# In these, the decoder's state converges within `preroll_packets`.
_SETTLING = {*FIXED_FRAMES, "eac3", "opus", "vorbis", "dts", "truehd", "mlp"}
_AAC_PROFILES = (None, "LC", "HE-AAC", "HE-AACv2", "LD", "ELD")  # not Main, LTP or xHE-AAC, which predict
_USAC = 0b11111_001010  # the first bits of its extradata
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_OPUS_FRAMES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4  # RFC 6716, section 3.1


@contextlib.contextmanager
def open_decoder(blob: Blob, format: AudioFormat) -> Iterator[AudioCodecContext]:
    """Open a new decoder that trims no samples.

    Decoders are never reused. A flushed decoder keeps the state of its noise generator, so it would return different
    bytes for the same window.
    """
    check_decodable(blob.address, format.layout)
    options = {"flags2": "+skip_manual"}
    if format.codec in _CHECKSUMMED:
        options["err_detect"] = "crccheck+explode"
    if format.codec not in _SELF_CONTAINED:
        with open_container(blob) as container:
            decoder = container.streams.audio[0].codec_context
            decoder.options = options
            yield decoder
        return
    name = {"mp1": "mp1float", "mp2": "mp2float", "mp3": "mp3float"}.get(format.codec, format.codec)
    if name == "opus" and "libopus" in av.codecs_available:
        # FFmpeg's own decoder holds samples back in speech mode, so that packets and frames do not line up.
        name, options["request_sample_fmt"] = "libopus", "flt"
    decoder = cast(AudioCodecContext, av.CodecContext.create(name, "r"))
    decoder.options = options
    decoder.thread_count = 1
    if format.sample_rate > 0 and format.channels > 0:
        decoder.sample_rate, decoder.layout = format.sample_rate, format.layout
    if format.extradata:
        decoder.extradata = bytes.fromhex(format.extradata)
    yield decoder


def to_samples(frames: Sequence[av.AudioFrame]) -> Samples:
    """Join frames of one format and layout into `[C, N]`. This is much faster than `to_ndarray` on each frame."""
    format, channels = frames[0].format, frames[0].layout.nb_channels
    dtype = np.dtype(_SAMPLE_TYPES[format.name.removesuffix("p")])
    stride = dtype.itemsize * (1 if format.is_planar else channels)
    sizes = [frame.samples * stride for frame in frames]
    # Not `frame.planes`: in PyAV 17 it reads past FFmpeg's table from 8 planes on, which can crash the process.
    parts = [
        memoryview(AudioPlane(frame, plane))[:size]
        for plane in range(channels if format.is_planar else 1)
        for frame, size in zip(frames, sizes, strict=True)
    ]
    data = bytearray().join(parts)
    samples = np.frombuffer(data, dtype)
    return samples.reshape(channels, -1) if format.is_planar else samples.reshape(-1, channels).T


def decoded_format(stated: AudioFormat, frame: av.AudioFrame) -> AudioFormat:
    """Correct the container's sample rate and channels from a decoded frame."""
    layout = frame.layout
    return stated._replace(sample_rate=frame.sample_rate, channels=layout.nb_channels, layout=layout.name)


def opus_samples(start: bytes) -> int:
    """Return the number of samples in an Opus packet, given its first two bytes."""
    code = start[0] & 3
    return _OPUS_FRAMES[start[0] >> 3] * (1 if code == 0 else 2 if code < 3 else start[-1] & 63)


def decoder_delay(first_frame: av.AudioFrame) -> int:
    """Return the number of priming samples that the decoder reports, as it does for WMA and for FAAC's AAC."""
    trims = first_frame.side_data.get(Type.SKIP_SAMPLES)
    return 0 if trims is None else int(struct.unpack_from("<I", bytes(trims))[0])


def can_seek(format: AudioFormat, decoder: AudioCodecContext) -> bool:
    """Whether decoding may begin at any packet, given a pre-roll. For AAC, `decoder` must have decoded a frame."""
    if format.codec in ("aac", "aac_latm"):
        is_usac = int(format.extradata[:4] or "0", 16) >> 5 == _USAC
        return decoder.profile in _AAC_PROFILES and not is_usac
    if format.codec == "wmav2":  # At low bit rates it adds noise from a generator that never restarts.
        bits = (decoder.bit_rate or 0) / max(format.sample_rate, 1) * (0.8 if format.channels == 2 else 1)
        return format.sample_rate >= 22050 and bits > (0.62 if format.sample_rate >= 44100 else 1.17)
    return format.codec in _SETTLING or _is_independent(format.codec)


def _is_independent(codec: str) -> bool:
    return codec in _INDEPENDENT or (codec.startswith("pcm_") and codec != "pcm_dvd")  # DVDs split samples.


def preroll_packets(format: AudioFormat, count: int, smallest: int) -> int:
    """Return how many packets to decode before a window. Each has `count` samples and at least `smallest` bytes."""
    if _is_independent(format.codec):
        return 0
    if format.codec == "mp3":  # The bit reservoir reaches 511 bytes back, not counting headers of up to 38.
        return 3 + math.ceil(511 / max(smallest - 38, 8))
    if format.codec == "aac" and count <= 512:  # AAC-ELD's window spans four frames.
        return 4
    if format.codec in ("vorbis", "mp1", "mp2", "ac3", "eac3") or (format.codec == "aac" and count <= 1024):
        return 2
    # HE-AAC waits for an SBR header, which encoders repeat about twice a second.
    seconds = 0.5 if format.codec == "opus" else 1.0
    min_packets = 24 if format.codec == "aac_latm" else 2  # LATM repeats its configuration every 20 packets or so.
    return max(min_packets, math.ceil(seconds * format.sample_rate / max(count, 1)))
