"""Builds the index of a container's sound: how many samples each packet holds, and where in time they go.

Timestamps are too coarse to place samples by (Matroska's are in milliseconds), so samples are counted. A timestamp
moves the count only where the two part by more than jitter: at a gap or an overlap.
"""

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer
from numpy.typing import NDArray

from avfeed._errors import MediaError
from avfeed._media.audio_reader import check_format
from avfeed._media.container import open_container
from avfeed._media.pcm import PCM_TYPES, pcm_bits, pcm_width
from avfeed._media.sound_codecs import FIXED_FRAMES, LOSSLESS, open_decoder, preroll_packets
from avfeed._media.sound_index import SoundFormat, SoundIndex
from avfeed._media.sound_packets import NO_STAMP, Packets, is_mp4, list_packets
from avfeed._storage import Blob

Integers = NDArray[np.int64]

_JITTER = 0.04  # seconds
_MAX_POSITION = 1 << 48
_FIRST_PACKETS = 8  # a broadcast or a stream copy may start with packets that lean on earlier ones


def index_container(blob: Blob) -> SoundIndex | None:
    """Index the first sound stream, if there is one with any packets."""
    with open_container(blob) as container:
        if not container.streams.audio:
            return None
        stream = container.streams.audio[0]
        format = stated_format(blob.address, stream)
        packets = list_packets(blob, container, stream)
        if not packets.sizes:
            return None
        tick = float(stream.time_base or 0)
        format, counts = _count_samples(blob, format, packets, exact_tick=tick if is_mp4(container) else 0.0)
        check_format(blob.address, format.sample_rate, format.channels)
        priming = _priming(format, packets, counts)
        stamps = np.asarray(packets.stamps)
        times = np.where(stamps == NO_STAMP, np.nan, stamps * tick)
        start, positions = _place(times, counts, format)
        _check_unbroken(blob, container, packets, positions, counts)
    return SoundIndex.build(
        format,
        offsets=packets.offsets,
        sizes=packets.sizes,
        positions=positions - priming,
        counts=counts,
        padding=packets.padding,
        start=start + priming / format.sample_rate,
        preroll=preroll_packets(format, int(np.median(counts)), min(packets.sizes)),
        spill=packets.spill,
    )


def stated_format(address: str, stream: AudioStream) -> SoundFormat:
    """The format as the container gives it."""
    context = stream.codec_context
    if context is None:
        raise MediaError(address, "its sound is in a codec that FFmpeg cannot decode")
    codec = context.codec.canonical_name
    check_format(address, context.sample_rate, context.channels)
    extradata = context.extradata or b""
    bits = None
    if codec in PCM_TYPES:
        bits = pcm_bits(codec)
    elif codec == "flac" and len(extradata) >= 34:
        bits = (int.from_bytes(extradata[-22:-20]) >> 4 & 31) + 1
    elif codec == "alac" and len(extradata) >= 36:
        bits = extradata[17]
    elif (codec in LOSSLESS or codec.startswith("pcm_")) and context.format and context.format.name[0] in "su":
        bits = context.format.bits
    return SoundFormat(codec, context.sample_rate, context.channels, context.layout.name, bits, extradata.hex())


def _count_samples(
    blob: Blob, format: SoundFormat, packets: Packets, exact_tick: float
) -> tuple[SoundFormat, Integers]:
    """The format as decoded, and the samples in each packet, with no more decoding than the codec demands."""
    total = len(packets.sizes)
    if format.codec in PCM_TYPES:
        counts, rest = np.divmod(np.asarray(packets.sizes), format.channels * pcm_width(format.codec))
        if not rest.any():
            return format, counts
        raise MediaError(blob.address, "cut off or damaged: a packet of its sound ends within a sample")
    counts = np.zeros(total, np.int64)
    first: av.AudioFrame | None = None
    with open_decoder(blob, format) as decoder:

        def decode(i: int) -> list[av.AudioFrame]:
            frames = decoder.decode(av.Packet(packets.read(blob, i)))
            counts[i] = sum(frame.samples for frame in frames)
            return frames

        for i in range(total):
            try:
                frames = decode(i)
            except av.FFmpegError:
                if first is not None or i >= _FIRST_PACKETS or exact_tick or format.codec in LOSSLESS:
                    raise
                packets.sizes[i] = 0
                continue
            if first is not None or not frames:
                continue
            first = frames[0]
            if format.codec in FIXED_FRAMES:
                counts[i:] = counts[i]
                break
            if format.codec == "opus" and decoder.name == "libopus":
                counts[i:] = packets.counts[i:]
                break
            if format.codec in ("flac", "alac") and total > 1:
                if _count_by_stamps(packets, counts, exact_tick * first.sample_rate):
                    decode(total - 1)
                    break
        else:
            if held_back := sum(frame.samples for frame in decoder.decode(None)):
                packets.offsets.append(0)
                packets.sizes.append(0)
                packets.stamps.append(NO_STAMP)
                counts = np.append(counts, held_back)
    if first is None:
        raise MediaError(blob.address, "damaged: none of its sound can be decoded")
    layout = first.layout
    return format._replace(sample_rate=first.sample_rate, channels=layout.nb_channels, layout=layout.name), counts


def _count_by_stamps(packets: Packets, counts: Integers, samples_per_tick: float) -> bool:
    """Fill in all counts but the last, if the timestamps count samples and show that each packet is as the first."""
    if abs(samples_per_tick - 1) > 1e-9 or (np.diff(np.asarray(packets.stamps)) != counts[0]).any():
        return False
    counts[:] = counts[0]
    return True


def _priming(format: SoundFormat, packets: Packets, counts: Integers) -> int:
    if format.codec == "vorbis":  # Its first packet only starts the overlap.
        return max(packets.priming or 0, int(counts[0]))
    if format.codec == "opus" and packets.priming is None:
        return int.from_bytes(bytes.fromhex(format.extradata)[10:12], "little")
    return packets.priming or 0


def _place(times: NDArray[np.float64], counts: Integers, format: SoundFormat) -> tuple[float, Integers]:
    """The time of the first decoded sample, and each packet's position from there."""
    positions = np.cumsum(counts) - counts
    stamped = np.flatnonzero(~np.isnan(times) & (counts > 0))
    if not len(stamped):
        return 0.0, positions
    start = float(times[stamped[0]] - positions[stamped[0]] / format.sample_rate)
    drift = ((times[stamped] - start) * format.sample_rate - positions[stamped]).clip(-_MAX_POSITION, _MAX_POSITION)
    # Muxers differ on which part of a Vorbis packet's overlap its timestamp means.
    tolerance = max(_JITTER * format.sample_rate, counts.max() if format.codec == "vorbis" else 0)
    if np.abs(drift).max() > tolerance:
        steps, shift = np.zeros(len(counts), np.int64), 0
        for i, wanted in zip(stamped.tolist(), drift.tolist(), strict=True):
            if abs(wanted - shift) > tolerance:
                steps[i], shift = round(wanted) - shift, round(wanted)
        positions += np.cumsum(steps)
    return start, positions


def _check_unbroken(
    blob: Blob, container: InputContainer, packets: Packets, positions: Integers, counts: Integers
) -> None:
    pass
