"""Counts the samples in each packet, decoding as little as the codec allows."""

from typing import NamedTuple

import av
import numpy as np
from av.audio.codeccontext import AudioCodecContext
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._base.shortage import raise_if_short
from avfeed._media.audio.decoders import FIXED_FRAMES, LOSSLESS, can_seek, decoded_format, decoder_delay, open_decoder
from avfeed._media.audio.index import AudioFormat
from avfeed._media.audio.packets import Packets
from avfeed._media.audio.pcm import PCM_TYPES, pcm_width
from avfeed._media.audio.reader import check_format
from avfeed._media.containers.demuxing import UNKNOWN
from avfeed._media.pyav_faults import padded_packet
from avfeed._storage import Blob

Integers = NDArray[np.int64]

_FIRST_PACKETS = 24  # a broadcast or a stream copy may start with packets that depend on earlier ones
_MAX_BROKEN = 16  # packets that fail to decode; more are no longer a flaw
_STAMPS_COMPARED = 1024  # on each side of broken packets


class Counts(NamedTuple):
    format: AudioFormat  # as decoded
    samples: Integers  # in each packet
    delay: int = 0  # samples that the decoder reports as priming
    can_seek: bool = True  # whether decoding may begin at any packet


def count_samples(blob: Blob, format: AudioFormat, packets: Packets, tick: float, *, may_start_midway: bool) -> Counts:
    """Count each packet's samples. Packets that fail to decode are added to `packets.broken`."""
    if format.codec in PCM_TYPES:
        check_format(blob.address, format.sample_rate, format.channels)
        samples, rest = np.divmod(np.asarray(packets.sizes), format.channels * pcm_width(format.codec))
        if rest.any():
            raise MediaError(blob.address, "cut off or damaged: an audio packet ends within a sample")
        return Counts(format, samples)
    with open_decoder(blob, format) as decoder:
        counts = _by_decoding(blob, decoder, format, packets, tick, may_start_midway)
    if packets.broken:
        _count_broken(blob, counts, packets, tick)
    return counts


def _by_decoding(
    blob: Blob, decoder: AudioCodecContext, format: AudioFormat, packets: Packets, tick: float, may_start_midway: bool
) -> Counts:
    total, failures = len(packets.sizes), 0
    samples = np.zeros(total, np.int64)
    counts: Counts | None = None

    def decode(i: int) -> list[av.AudioFrame]:
        frames = decoder.decode(padded_packet(packets.read(blob, i)))
        samples[i] = sum(frame.samples for frame in frames)
        return frames

    for i in range(total):
        try:
            frames = [] if i in packets.broken else decode(i)
        except av.FFmpegError as error:
            raise_if_short(error)
            if not decoder.is_open:  # The header is at fault, and PyAV 19.0 cannot try to open a decoder twice.
                raise
            if counts is None and may_start_midway and i < _FIRST_PACKETS and format.codec not in LOSSLESS:
                packets.sizes[i] = 0
                continue
            failures += 1
            if failures > _MAX_BROKEN or i == total - 1:
                raise
            packets.broken.add(i)
            continue
        if counts is not None or not frames:
            continue
        counts = _from_first_frame(format, frames[0], samples, decoder)
        if format.codec in FIXED_FRAMES and counts.can_seek:
            samples[i:] = samples[i]
            return counts
        if format.codec == "opus" and decoder.name == "libopus":
            samples[i:] = packets.counts[i:]
            return counts
        if format.codec in ("flac", "alac") and _evenly_stamped(packets, samples[0] / frames[0].sample_rate, tick):
            samples[:] = samples[0]
            if total - 1 not in packets.broken:
                decode(total - 1)
            return counts
    held_back = decoder.decode(None)
    if counts is None and not held_back:
        raise MediaError(blob.address, "damaged: none of its audio can be decoded")
    counts = counts or _from_first_frame(format, held_back[0], samples, decoder)
    if not held_back:
        return counts
    packets.offsets.append(0)
    packets.sizes.append(0)
    packets.pts.append(UNKNOWN)
    return counts._replace(samples=np.append(samples, sum(frame.samples for frame in held_back)))


def _from_first_frame(
    stated: AudioFormat, frame: av.AudioFrame, samples: Integers, decoder: AudioCodecContext
) -> Counts:
    format = decoded_format(stated, frame)
    return Counts(format, samples, decoder_delay(frame), can_seek(format, decoder))


def _evenly_stamped(packets: Packets, seconds: float, tick: float) -> bool:
    """Whether the timestamps, to within their rounding, show that each packet lasts `seconds`."""
    pts = np.asarray(packets.pts).astype(np.float64)
    return len(pts) > 1 and bool(np.abs(pts - pts[0] - np.arange(len(pts)) * seconds / tick).max() <= 1)


def _count_broken(blob: Blob, counts: Counts, packets: Packets, tick: float) -> None:
    """Infer the sample counts of the broken packets from nearby timestamps or from the other packets' counts.

    Raises if neither works, because the position of every later sample is then unknown.
    """
    samples, pts, sizes = counts.samples, np.asarray(packets.pts), np.asarray(packets.sizes)
    broken = np.array(sorted(packets.broken))
    lost = MediaError(blob.address, f"cut off or damaged: audio packet {broken[0]} cannot be decoded")
    is_good = sizes > 0
    is_good[broken] = False
    usual = np.unique(samples[is_good][1:-1])
    if len(usual) == 1 and sizes[broken].max() < 1.5 * sizes[is_good].max():
        samples[broken] = usual[0]
        return
    samples_per_tick = tick * counts.format.sample_rate
    if samples_per_tick > 1.001:
        raise lost
    samples[broken] = 0
    stamped = np.flatnonzero(is_good & (pts != UNKNOWN) & (samples > 0))
    runs = np.split(broken, np.flatnonzero(np.diff(broken) > 1) + 1)
    for run, stop in zip(runs, [*(run[0] for run in runs[1:]), len(samples)], strict=True):
        drift = pts * samples_per_tick - (np.cumsum(samples) - samples)
        before = stamped[stamped < run[0]][-_STAMPS_COMPARED:]
        after = stamped[(stamped > run[-1]) & (stamped < stop)][:_STAMPS_COMPARED]
        if run[-1] == len(samples) - 1 and len(before):  # No sample's position depends on these.
            samples[run] = np.median(samples[before])
            break
        if not len(before) or not len(after):
            raise lost
        missing = round(np.median(drift[after]) - np.median(drift[before]))
        # FFmpeg's FLAC parser may hand over a damaged frame and several of its neighbours as one packet.
        frames = max(len(run), sizes[run].sum() / np.median(sizes[is_good]))
        if not 0 < missing <= 2 * frames * samples.max():
            raise lost
        samples[run] = np.diff(missing * np.arange(len(run) + 1) // len(run))
