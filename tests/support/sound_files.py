"""Writes sound in many containers and codecs, with or without a picture beside it."""

import functools
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
import soundfile

from tests.support.sound_marks import marked_sound

MARK = 2.0  # the mark time at which channel 0 starts; each further channel is a second later


class Kind(NamedTuple):
    suffix: str
    codec: str  # FFmpeg's encoder, or in capitals libsndfile's subtype
    rate: int
    layout: str = "mono"
    sample_format: str | None = None

    def __str__(self):
        return f"{self.codec}-{self.rate}-{self.layout}{self.suffix}"


@functools.cache
def marked_channels(rate, channels, seconds):
    """Float32 `[C, N]` on the grid of 16-bit samples. N is not a round number."""
    count = int(seconds * rate) + 39
    whole = np.round(marked_sound(MARK, count + (channels - 1) * rate, rate) * 32768) / 32768
    return np.stack([whole[c * rate : c * rate + count] for c in range(channels)]).astype(np.float32)


def write_kind(folder, kind, seconds=2.0, **options):
    """Write the marked sound as `kind`, and return the path and the samples."""
    samples = marked_channels(kind.rate, av.AudioLayout(kind.layout).nb_channels, seconds)
    path = folder / str(kind)
    if kind.codec.isupper():
        soundfile.write(path, samples.T, kind.rate, kind.codec)
    else:
        write_sound(path, samples, kind, **options)
    return path, samples


def write_sound(
    path, samples, kind, *, picture_seconds=0.0, first_picture=0, shift=lambda seconds: 0.0, muxer=None, encoder=None
):
    """Encode float32 `[C, N]`. `shift(t)` is added to the timestamps of the sound at time t."""
    with av.open(str(path), "w", options=muxer or {}) as container:
        stream = container.add_stream(kind.codec, kind.rate, {"strict": "experimental", **(encoder or {})})
        stream.layout, stream.time_base = kind.layout, Fraction(1, kind.rate)
        if kind.sample_format:
            stream.format = kind.sample_format
        if kind.codec.startswith("wma"):
            stream.bit_rate = 96000
        packets = _grey_pictures(container, first_picture, picture_seconds) if picture_seconds else []
        sound = []
        for at in range(0, samples.shape[1], 1000):
            interleaved = np.ascontiguousarray(samples[:, at : at + 1000].T).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(interleaved, "flt", kind.layout)
            frame.sample_rate, frame.pts, frame.time_base = kind.rate, at, Fraction(1, kind.rate)
            sound += stream.encode(frame)
        for packet in sound + stream.encode(None):
            if packet.pts is not None:
                packet.pts += round(shift(float(packet.pts * packet.time_base)) / packet.time_base)
                packet.dts = packet.pts
            packets.append(packet)
        container.mux(sorted(packets, key=lambda p: np.inf if p.dts is None else p.dts * p.time_base))


def _grey_pictures(container, first, seconds):
    codec = {"flv": "flv", "webm": "libvpx", "mpeg": "mpeg2video"}.get(container.format.name, "mpeg4")
    stream = container.add_stream(codec, 25)
    stream.width = stream.height = 32
    frame = av.VideoFrame.from_ndarray(np.full((48, 32), 128, np.uint8), "yuv420p")
    packets = []
    for i in range(round(25 * seconds)):
        frame.pts = first + i
        packets += stream.encode(frame)
    return packets + stream.encode(None)
