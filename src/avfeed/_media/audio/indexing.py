"""Builds the index of a container's audio: how many samples each packet holds, and at which position."""

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer

from avfeed._base.errors import MediaError
from avfeed._base.shortage import raise_if_short
from avfeed._media.audio import flac_stream
from avfeed._media.audio.decoders import FROM_START, LOSSLESS, preroll_packets
from avfeed._media.audio.edited_blob import Edits, edit
from avfeed._media.audio.elementary_stream import SYNTAXES
from avfeed._media.audio.index import AudioFormat, AudioIndex, Notes
from avfeed._media.audio.last_packet import trim_last_packet
from avfeed._media.audio.missing_packets import check_packets, check_unstamped, mark_damaged, mark_missing_frames
from avfeed._media.audio.mp3 import index_mp3
from avfeed._media.audio.ogg import repair_ogg
from avfeed._media.audio.packets import Packets, list_frames, list_packets
from avfeed._media.audio.pcm import PCM_TYPES, pcm_bits
from avfeed._media.audio.reader import check_format
from avfeed._media.audio.sample_counts import Counts, count_samples
from avfeed._media.audio.tags import end_of_audio, start_of_audio
from avfeed._media.audio.timestamps import ContainerInfo, follow_edits, time_packets
from avfeed._media.containers.checks import check_framing
from avfeed._media.containers.demuxing import clock_may_jump, container_name, first_video_stream, open_container
from avfeed._media.containers.edit_list import audio_corrections
from avfeed._media.containers.framing import Framing, broken, occurs_after, spare_bytes
from avfeed._media.containers.unusual import Unusual, require
from avfeed._media.pyav_faults import take_layout
from avfeed._storage import Blob

_BARE = ("aac", "loas", "ac3", "eac3", "amr")  # elementary streams, which have no container
# Their last packet may be unfinished though the file is not truncated: they state no length, or theirs was checked.
_OPEN_ENDED = ("mpegts", "mpeg", "flac", "mp3", "dts", "truehd", "wav", "w64", "avi", "ircam")
_UNSTAMPED = ("dts", "truehd", "wav", "w64")  # FFmpeg derives their timestamps, so these show no loss.
_COUNTED = ("nistsphere", "tta", "ape", "tak", "wv")  # Their header states the number of samples.


def index_container(blob: Blob) -> AudioIndex | None:
    """Index the first audio stream, if there is one with any packets."""
    edits = _repair(blob)
    repaired = edit(blob, edits.pieces)
    with open_container(repaired) as container:
        if not container.streams.audio:
            return None
        name = container_name(container)
        if name == "mp3" and (index := index_mp3(blob, None)) is not None:
            return index
        framing = check_framing(repaired, name)
        if framing.end == repaired.size:
            return _index_stream(repaired, container, edits, framing)
    with open_container(repaired, framing.end) as container:
        return _index_stream(repaired, container, edits, framing) if container.streams.audio else None


def index_whole_packets(blob: Blob, source: ContainerInfo, format: AudioFormat, packets: Packets) -> AudioIndex:
    """Index the packets that one of our container parsers has listed. Raises `Unusual` if they have a flaw."""
    try:
        counts = count_samples(blob, format, packets, source.tick, may_start_midway=False)
    except (av.FFmpegError, MediaError) as error:
        raise_if_short(error)
        raise Unusual from None
    timing, priming = time_packets(blob, source, packets, counts), _priming(packets, counts)
    require(not packets.broken and not timing.flaw and counts.can_seek and counts.format == format)
    return AudioIndex.build(
        format,
        offsets=packets.offsets,
        sizes=packets.sizes,
        positions=timing.positions - priming,
        counts=counts.samples,
        padding=packets.padding,
        start=timing.start + priming / format.sample_rate,
        preroll=preroll_packets(format, int(np.median(counts.samples)), min(packets.sizes)),
        notes=Notes(),
        has_video=source.has_video,
    )


def _repair(blob: Blob) -> Edits:
    head = blob.read(0, min(blob.size, 64))
    start, body = start_of_audio(blob, head)
    if body.startswith(flac_stream.SIGNATURE):
        return flac_stream.repair_flac(blob, start)
    if body.startswith(b"OggS"):
        return repair_ogg(blob, start)
    return _repair_wavpack(blob, start) if body.startswith(b"wvpk") else Edits([range(start, blob.size)])


def _repair_wavpack(blob: Blob, start: int) -> Edits:
    """Remove whatever follows the last block, because FFmpeg rejects it. A block starts with "wvpk" and a size."""
    end, file = start, blob.file()
    while True:
        file.seek(end)
        header = file.read(8)
        if not header.startswith(b"wvpk"):
            break
        end += 8 + int.from_bytes(header[4:], "little")
    if end > blob.size or occurs_after(blob, end, b"wvpk"):
        raise broken(blob, min(end, blob.size))
    return Edits([range(start, end)], spare_bytes(end_of_audio(blob) - end))


def _index_stream(blob: Blob, container: InputContainer, edits: Edits, framing: Framing) -> AudioIndex | None:
    stream, name = container.streams.audio[0], container_name(container)
    format = _stated_format(blob.address, stream)
    video = first_video_stream(container)
    source = ContainerInfo(name, stream.id, float(stream.time_base or 0), clock_may_jump(container), video is not None)
    packets, flaw = _list(blob, container, format, source, framing)
    if not packets.sizes or not source.tick:
        return None
    mark_damaged(packets, edits.damaged)
    may_start_midway = source.may_be_spliced or name in (*_BARE, "mp3", "dts")
    counts = count_samples(blob, format, packets, source.tick, may_start_midway=may_start_midway)
    format, samples = counts.format, counts.samples
    check_format(blob.address, format.sample_rate, format.channels)
    if name == "flac":
        mark_missing_frames(blob, packets, samples)
    stated = stream.duration or 0
    if name in _COUNTED and samples.sum() < stated * source.tick * format.sample_rate - 1:
        raise MediaError(blob.address, f"cut off: its header promises {stated} samples, and there are {samples.sum()}")
    if (name, format.codec) == ("ogg", "vorbis") and stated:
        # If all the audio is in one page, FFmpeg counts the silent first packet, and so trims the end too much.
        padding = max(int(samples[1:].sum()) - stated, 0)
        if packets.pts[0] == 0 or packets.padding == padding + samples[0]:
            packets.padding = padding
    timing = time_packets(blob, source, packets, counts)
    if name == "mov" and video is not None:
        corrections = audio_corrections(blob, stream.index, video.index)
        timing = follow_edits(timing, packets, corrections, source.tick, format.sample_rate)
    if framing.ending == "cut" and not packets.sizes[-1]:  # What the decoder held back lacks its overlap.
        packets.padding = int(samples[-1])
    priming = _priming(packets, counts)
    damaged = sorted(packets.broken)
    if damaged:
        flaw = f"its audio is damaged at {max(timing.positions[damaged[0]] - priming, 0) / format.sample_rate:.2f} s"
    flaw = timing.flaw or flaw or edits.flaw or framing.flaw
    preroll = preroll_packets(format, int(np.median(samples)), min(packets.sizes)) if counts.can_seek else FROM_START
    return AudioIndex.build(
        format,
        offsets=packets.offsets,
        sizes=packets.sizes,
        positions=timing.positions - priming,
        counts=samples,
        padding=packets.padding,
        start=timing.start + priming / format.sample_rate,
        preroll=preroll,
        spill=packets.spill,
        notes=Notes(flaw, damaged, timing.is_out_of_sync, edits.pieces),
        has_video=source.has_video,
    )


def _list(
    blob: Blob, container: InputContainer, format: AudioFormat, source: ContainerInfo, framing: Framing
) -> tuple[Packets, str | None]:
    """Return the complete packets, and any flaw that was found while listing them."""
    if source.name in _BARE and format.codec in SYNTAXES:
        packets, flaw = list_frames(blob, SYNTAXES[format.codec])
        if packets.sizes:
            return packets, flaw
    is_cut_mp4 = source.name == "mov" and framing.ending == "cut"
    packets, flaw = list_packets(blob, container, container.streams.audio[0], is_cut_mp4=is_cut_mp4), None
    if is_cut_mp4 and packets.flagged == [len(packets.sizes) - 1]:
        packets.drop_last()
    if source.name in _OPEN_ENDED and len(packets.sizes) > 1:
        last = len(packets.sizes) - 1
        ends_early = any(packets.byte_positions[i] == packets.byte_positions[last] for i in packets.flagged[-1:])
        flaw = trim_last_packet(blob, format, packets, is_cut=ends_early)
        packets.flagged = [i for i in packets.flagged if i != last]
    if source.name in _UNSTAMPED and packets.sizes:
        check_unstamped(blob, packets, is_contiguous=source.name in ("dts", "truehd"))
    if not source.may_be_spliced:
        check_packets(blob, packets)
    return packets, flaw


def _stated_format(address: str, stream: AudioStream) -> AudioFormat:
    """The format as the container states it. Rate and channels are 0 if the audio starts beyond FFmpeg's probe."""
    context = stream.codec_context
    if context is None:
        raise MediaError(address, "its audio is in a codec that FFmpeg cannot decode")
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
    return AudioFormat(codec, context.sample_rate, channels, layout, bits, extradata.hex())


def _priming(packets: Packets, counts: Counts) -> int:
    """Return the number of samples to drop from the start. As in FFmpeg, the container overrides the decoder."""
    format = counts.format
    if format.codec == "vorbis":  # Its first packet only starts the overlap.
        return max(packets.priming or 0, int(counts.samples[0]))
    if format.codec == "opus" and packets.priming is None:
        return int.from_bytes(bytes.fromhex(format.extradata)[10:12], "little")
    return counts.delay if packets.priming is None else packets.priming
