"""The audio of a video, aligned with its frames."""

import contextlib
import math
from typing import Any, Literal

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard
from numpy.typing import NDArray

from avfeed._base.errors import MediaError, warn
from avfeed._base.lru import LRU
from avfeed._base.shortage import raise_if_short
from avfeed._media.audio.decoders import to_samples
from avfeed._media.audio.index import AudioFormat
from avfeed._media.audio.packet_reader import PacketReader, open_packets
from avfeed._media.audio.reader import checked_rate
from avfeed._media.containers.demuxing import clock_may_jump, container_name
from avfeed._media.containers.timeline import splice
from avfeed._media.limits import check_decoded_size
from avfeed._media.pyav_faults import new_resampler, take_layout, to_native_order
from avfeed._ops.resample import resampled_length
from avfeed._storage import open_blob
from avfeed._storage.failures import Unavailable

_MIX_SECONDS = 600  # decoded at a time

_warned = LRU(1 << 16)  # the addresses of videos that are out of sync


def read_soundtrack(
    address: str,
    origin: float,
    start: float,
    stop: float | None,
    sample_rate: int,
    *,
    mix: Literal["mean", "ffmpeg", "all"] | int = "mean",
    stamp: str | None = None,
) -> NDArray[np.float32]:
    """Read mono audio `[round((stop - start) * sample_rate)]`, silent where the file has none.

    `start` and `stop` are seconds from `origin`, the container's time at the first frame; `stop=None` is the end of
    the audio. `mix="mean"` averages the channels and resamples with soxr. `mix="ffmpeg"` leaves both to libswresample,
    whose stereo is (L + R) / sqrt(2); it decodes the whole stream, whatever the window. A number picks one channel,
    and "all" gives `[C, N]`. `stamp` is that of the file whose frames the audio goes with.
    """
    rate = checked_rate(sample_rate)
    if mix not in ("mean", "ffmpeg", "all") and not isinstance(mix, int):
        raise ValueError(f"mix must be 'mean', 'ffmpeg', 'all' or a channel's number, got {mix!r}")
    if not math.isfinite(start) or not (stop is None or start <= stop < math.inf):
        raise ValueError(f"expected start <= stop, in seconds; got start={start!r}, stop={stop!r}")
    with open_blob(address) as blob:
        if stamp not in (None, blob.stamp):
            raise Unavailable(address, "the file changed while it was being read")
        reader = open_packets(blob)
        ffmpeg_mix, first, length = np.zeros(0, np.float32), 0, 0
        if reader is not None:
            if reader.is_out_of_sync:
                _warned.get(address, lambda: warn(f"{address}: {reader.flaw}, so it may be out of sync with the video"))
            first = round(start * rate) - round((reader.start - origin) * rate)
            length = resampled_length(reader.num_samples, reader.sample_rate, rate)
            if mix == "ffmpeg":
                ffmpeg_mix = _mix_as_ffmpeg(reader, rate)
                length = len(ffmpeg_mix)
        count = max(length - first, 0) if stop is None else round((stop - start) * rate)
        shape = (reader.channels if reader else 1, count) if mix == "all" else (count,)
        check_decoded_size(blob.address, 4 * math.prod(shape))
        out = np.zeros(shape, np.float32)
        begin, end = max(first, 0), min(first + count, length)
        if reader is not None and begin < end:
            samples = ffmpeg_mix[begin:end] if mix == "ffmpeg" else reader.read_channels(begin, end, rate, mix)
            out[..., begin - first : end - first] = samples
        return out


def probe_soundtrack(container: InputContainer, origin: float) -> dict[str, Any]:
    """The catalog's columns for a video's audio, or {} if it has none. It may seek in the container."""
    if not container.streams.audio:
        return {}
    stream = container.streams.audio[0]
    if stream.codec_context is None:
        return {}
    time_base = float(stream.time_base or 0)
    if container_name(container) == "mov" and stream.frames and stream.duration and stream.start_time is not None:
        start, end = stream.start_time, stream.start_time + stream.duration
    else:
        stream.discard = Discard.default
        may_jump = clock_may_jump(container)
        try:
            container.seek(0, unsupported_byte_offset=container_name(container) in ("mpegts", "mpeg"))
        except av.FFmpegError as error:  # Some demuxers refuse a time before their first keyframe.
            raise_if_short(error)
            container.seek(0, backward=False)
        rows = []
        for packet in container.demux(stream):
            if packet.pts is not None:
                rows.append((packet.pts, packet.duration or 0))
                if not stream.codec_context.sample_rate:  # The stream starts after the part that FFmpeg probed.
                    with contextlib.suppress(av.InvalidDataError):
                        packet.decode()
        if not rows:
            return {}
        pts, durations = np.array(rows, np.int64).T
        start = int(pts[0]) if may_jump or stream.start_time is None else stream.start_time
        shifts = splice(pts, durations, time_base) if may_jump else 0
        end = int((pts + durations + shifts).max())
    context = stream.codec_context
    format = AudioFormat(context.codec.canonical_name, context.sample_rate, *take_layout(context))
    return format.catalog_columns(start * time_base - origin, (end - start) * time_base)


def _mix_as_ffmpeg(reader: PacketReader, rate: int) -> NDArray[np.float32]:
    is_stereo = reader.layout == "stereo"

    def read(start: int, stop: int) -> NDArray[Any]:
        """Stereo is mixed here: libswresample would resample both channels first, which is twice the work."""
        samples = reader.read(start, stop)
        return (samples * np.float32(math.sqrt(0.5))).sum(axis=0, keepdims=True) if is_stereo else samples

    if (reader.channels == 1 or is_stereo) and reader.sample_rate == rate:
        return read(0, reader.num_samples).reshape(-1)
    check_decoded_size(reader.address, 4 * resampled_length(reader.num_samples, reader.sample_rate, rate))
    mixer = new_resampler("mono", rate)
    layout, order = to_native_order(reader.address, "mono" if is_stereo else reader.layout)
    frames = []
    step = _MIX_SECONDS * reader.sample_rate
    for at in range(0, reader.num_samples, step):
        interleaved = read(at, min(at + step, reader.num_samples))[order].T.reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(interleaved), "flt", layout)
        frame.sample_rate = reader.sample_rate
        try:
            frames += mixer.resample(frame)
        except av.ArgumentError as error:
            cause = f"FFmpeg cannot mix its channel layout, {reader.layout}, to mono; convert it to a standard one"
            raise MediaError(reader.address, cause) from error
    frames += mixer.resample(None)
    return to_samples(frames)[0] if frames else np.zeros(0, np.float32)
