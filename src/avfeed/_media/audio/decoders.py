"""Setting up FFmpeg's audio decoders, and how much pre-roll each needs before a window."""

import contextlib
import math
import sys
from collections.abc import Iterator, Sequence
from typing import cast

import av
import numpy as np
from av.audio.codeccontext import AudioCodecContext
from av.audio.plane import AudioPlane

from avfeed._media.audio.index import SoundFormat
from avfeed._media.audio.pcm import Samples
from avfeed._media.containers.demuxing import open_container
from avfeed._media.pyav_faults import check_decodable
from avfeed._storage import Blob

FIXED_FRAMES = {"aac", "aac_latm", "mp1", "mp2", "mp3", "ac3"}  # every packet decodes to the same number of samples
LOSSLESS = {"flac", "alac", "wavpack", "tta", "ape", "truehd", "mlp", "wmalossless", "shorten"}

# These need only the extradata. Any other decoder is set up by the container, which has to be opened for it.
_SELF_CONTAINED = {*FIXED_FRAMES, "eac3", "opus", "vorbis", "flac", "alac"}
_CHECKSUMMED = {"flac", "ac3", "eac3", "wavpack", "tta"}
# Each sample is coded as a difference from the last, and no packet resets the predictor.
_DECODE_FROM_START = {
    "adpcm_yamaha",
    "adpcm_ima_oki",
    "adpcm_ima_ws",
    "adpcm_sbpro_2",
    "adpcm_sbpro_3",
    "adpcm_sbpro_4",
}
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_OPUS_FRAMES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4  # RFC 6716, section 3.1


@contextlib.contextmanager
def open_decoder(blob: Blob, format: SoundFormat) -> Iterator[AudioCodecContext]:
    """A new decoder, which trims nothing.

    One that is flushed and used again would keep the state of its noise generator, and so give other bytes for the
    same window.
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
    """`[C, N]` from frames of one format and layout. It takes a fraction of the time of `to_ndarray` on each."""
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


def opus_samples(start: bytes) -> int:
    """The samples in an Opus packet, from its first two bytes."""
    code = start[0] & 3
    return _OPUS_FRAMES[start[0] >> 3] * (1 if code == 0 else 2 if code < 3 else start[-1] & 63)


def preroll_packets(format: SoundFormat, count: int, smallest: int) -> int:
    """How many packets, of `count` samples and at least `smallest` bytes, to decode before a window."""
    if format.codec in ("flac", "alac", "wavpack", "tta") or format.codec.startswith("pcm_"):
        return 0
    if format.codec in _DECODE_FROM_START:
        return sys.maxsize
    if format.codec == "mp3":  # The bit reservoir reaches 511 bytes back, not counting headers of up to 38.
        return 3 + math.ceil(511 / max(smallest - 38, 8))
    if format.codec in ("vorbis", "mp1", "mp2", "ac3", "eac3") or (format.codec == "aac" and count <= 1024):
        return 2
    # HE-AAC waits for an SBR header, which encoders repeat about twice a second.
    seconds = 0.5 if format.codec == "opus" else 1.0
    min_packets = 24 if format.codec == "aac_latm" else 2  # LATM repeats its set-up every 20 packets or so.
    return max(min_packets, math.ceil(seconds * format.sample_rate / max(count, 1)))
