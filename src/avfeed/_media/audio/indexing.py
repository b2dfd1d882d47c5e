"""Builds the index of a container's audio: how many samples each packet holds, and at which position.

Timestamps are too coarse to place samples by (Matroska's are in milliseconds), so samples are counted. A timestamp
overrides the count only where the two differ by more than jitter: at a gap or an overlap.
"""

import av
import numpy as np
from av.audio.stream import AudioStream
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._media.audio.clock import undo_resets
from avfeed._media.audio.damage import check_container, check_joins, check_packets, check_pauses
from avfeed._media.audio.decoders import FIXED_FRAMES, LOSSLESS, open_decoder, preroll_packets
from avfeed._media.audio.index import SoundFormat, SoundIndex
from avfeed._media.audio.packets import Packets, list_packets
from avfeed._media.audio.pcm import PCM_TYPES, pcm_bits, pcm_width
from avfeed._media.audio.reader import check_format
from avfeed._media.containers.demuxing import UNKNOWN, clock_may_jump, container_name, open_container
from avfeed._media.containers.timeline import JUMP_SECONDS, splice
from avfeed._media.pyav_faults import take_layout
from avfeed._storage import Blob

Integers = NDArray[np.int64]

_JITTER = 0.04  # seconds
_MAX_POSITION = 1 << 48
_FIRST_PACKETS = 8  # a broadcast or a stream copy may start with packets that depend on earlier ones


def index_container(blob: Blob) -> SoundIndex | None:
    """Index the first audio stream, if there is one with any packets."""
    with open_container(blob) as container:
        if not container.streams.audio:
            return None
        stream = container.streams.audio[0]
        format = _stated_format(blob.address, stream)
        name = container_name(container)
        joinable = clock_may_jump(container)
        stream_id = stream.id
        check_container(blob, name)
        packets = list_packets(blob, container, stream)
        tick = float(stream.time_base or 0)
        if not packets.sizes or not tick:
            return None
        check_packets(blob, name, packets, joinable=joinable)
        format, counts = _count_samples(blob, format, packets, tick, joinable=joinable)
        if (name, format.codec) == ("ogg", "vorbis") and stream.duration:
            # If all the audio is in one page, FFmpeg counts the silent first packet, and so trims the end too much.
            padding = max(int(counts[1:].sum()) - stream.duration, 0)
            if packets.stamps[0] == 0 or packets.padding == padding + counts[0]:
                packets.padding = padding
    check_format(blob.address, format.sample_rate, format.channels)
    priming = _priming(format, packets, counts)
    stamped = np.flatnonzero((np.asarray(packets.stamps) != UNKNOWN) & (counts > 0))
    stamps = np.asarray(packets.stamps)[stamped]
    fresh = np.diff(stamps, prepend=stamps[:1] - 1) != 0  # Some muxers give a run of packets one time.
    stamped, stamps = stamped[fresh], stamps[fresh]
    positions = np.cumsum(counts) - counts
    start = 0.0
    if len(stamped):
        durations = np.diff(positions[stamped], append=counts.sum()) / format.sample_rate
        ticks = np.rint(durations / tick).astype(np.int64)
        if joinable:
            lost = np.zeros(len(counts))
            lost[stamped[1:]] = np.diff(stamps) * tick - durations[:-1]
            check_joins(blob, packets, lost)
            if name == "mpegts":
                frames = np.where(lost <= JUMP_SECONDS, lost, 0) * format.sample_rate / counts.max()
                check_pauses(blob, stream_id, packets, frames)
            stamps = stamps + _splice(stamps, ticks, packets, tick)
        else:
            stamps = stamps + undo_resets(blob, stamps, ticks, tick)
        start = float(stamps[0] * tick - positions[stamped[0]] / format.sample_rate)
        drift = (stamps * tick - start) * format.sample_rate - positions[stamped]
        positions += _shifts(drift, stamped, counts, format)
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


def _stated_format(address: str, stream: AudioStream) -> SoundFormat:
    """The format as the container states it. Rate and channels are 0 if the audio starts beyond FFmpeg's probe."""
    context = stream.codec_context
    if context is None:
        raise MediaError(address, "its sound is in a codec that FFmpeg cannot decode")
    codec = context.codec.canonical_name
    extradata = context.extradata or b""
    bits = None
    if codec in PCM_TYPES:
        bits = pcm_bits(codec)
    elif codec == "flac" and len(extradata) >= 34:
        bits = (int.from_bytes(extradata[-22:-20], "big") >> 4 & 31) + 1
    elif codec == "alac" and len(extradata) >= 36:
        bits = extradata[17]
    elif (codec in LOSSLESS or codec.startswith("pcm_")) and context.format and context.format.name[0] in "su":
        bits = context.format.bits
    channels, layout = take_layout(context)
    return SoundFormat(codec, context.sample_rate, channels, layout, bits, extradata.hex())


def _count_samples(
    blob: Blob, format: SoundFormat, packets: Packets, tick: float, *, joinable: bool
) -> tuple[SoundFormat, Integers]:
    """The format as decoded, and the samples in each packet, with no more decoding than the codec demands."""
    total = len(packets.sizes)
    if format.codec in PCM_TYPES:
        check_format(blob.address, format.sample_rate, format.channels)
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
                if first is not None or i >= _FIRST_PACKETS or not joinable or format.codec in LOSSLESS:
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
            if format.codec in ("flac", "alac") and _evenly_stamped(packets, counts[0] / first.sample_rate, tick):
                counts[:] = counts[0]
                decode(total - 1)
                break
        else:
            if held_back := sum(frame.samples for frame in decoder.decode(None)):
                packets.offsets.append(0)
                packets.sizes.append(0)
                packets.stamps.append(UNKNOWN)
                counts = np.append(counts, held_back)
    if first is None:
        raise MediaError(blob.address, "damaged: none of its sound can be decoded")
    layout = first.layout
    return format._replace(sample_rate=first.sample_rate, channels=layout.nb_channels, layout=layout.name), counts


def _evenly_stamped(packets: Packets, seconds: float, tick: float) -> bool:
    """Whether the timestamps, to within their rounding, show that each packet lasts `seconds`."""
    stamps = np.asarray(packets.stamps).astype(np.float64)
    return len(stamps) > 1 and bool(np.abs(stamps - stamps[0] - np.arange(len(stamps)) * seconds / tick).max() <= 1)


def _priming(format: SoundFormat, packets: Packets, counts: Integers) -> int:
    if format.codec == "vorbis":  # Its first packet only starts the overlap.
        return max(packets.priming or 0, int(counts[0]))
    if format.codec == "opus" and packets.priming is None:
        return int.from_bytes(bytes.fromhex(format.extradata)[10:12], "little")
    return packets.priming or 0


def _splice(stamps: Integers, durations: Integers, packets: Packets, tick: float) -> Integers:
    """Offsets that remove timestamp discontinuities: the video's if possible, or each splice would shift A/V sync."""
    own = splice(stamps, durations, tick)
    video_dts = np.asarray(packets.video_stamps)
    if len(video_dts) < 2:
        return own
    video_offsets = splice(video_dts, np.full(len(video_dts), int(np.median(np.diff(video_dts)))), tick)
    offsets = np.concatenate([[0], video_offsets[1:][np.diff(video_offsets) != 0]])
    segment = np.concatenate([[0], np.cumsum(np.diff(own) != 0)])
    if len(offsets) == 1:  # The video is continuous, so a jump is a gap in the audio.
        return np.zeros_like(own)
    return offsets[segment] if len(offsets) == segment[-1] + 1 else own


def _shifts(drift: NDArray[np.float64], stamped: Integers, counts: Integers, format: SoundFormat) -> Integers:
    """Each packet's shift in samples. `drift` is the PTS minus the counted position of each `stamped` packet."""
    # Muxers differ on which part of a Vorbis packet's overlap its timestamp means.
    tolerance = max(_JITTER * format.sample_rate, counts.max() if format.codec == "vorbis" else 0)
    steps, shift = np.zeros(len(counts), np.int64), 0
    if np.abs(drift).max() > tolerance:
        for i, wanted in zip(stamped.tolist(), drift.clip(-_MAX_POSITION, _MAX_POSITION).tolist(), strict=True):
            if abs(wanted - shift) > tolerance:
                steps[i] = round(wanted) - shift
                shift = round(wanted)
    return np.cumsum(steps)
