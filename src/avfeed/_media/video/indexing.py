"""Builds a video's index: which packets are displayed, in which order, at what time and in which orientation.

Timestamps give the order where each packet is known to be one frame with a time of its own. Any other file (AVI,
bare streams, interlaced H.264, disordered timestamps) is decoded once, and its frames are counted as they come.
"""

from collections.abc import Iterable
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._media.audio.soundtrack import probe_soundtrack
from avfeed._media.containers.demuxing import UNKNOWN, clock_may_jump, container_name, frame_seconds, open_container
from avfeed._media.containers.timeline import Ticks, frame_rate, make_increasing, splice
from avfeed._media.limits import check_picture_size
from avfeed._media.pyav_faults import codec_tag, display_matrix
from avfeed._media.video.decoders import DIRECT_CODECS, configure
from avfeed._media.video.index import PACKET, StreamInfo, VideoIndex
from avfeed._media.video.listing import PacketList, PacketLister, video_stream
from avfeed._storage import Blob

_ONE_FRAME_A_PACKET = ("h264", "hevc", "vp9", "av1", "mpeg1video", "mpeg2video")
_ALWAYS_GIVES_FRAME = ("h264", "hevc", "mpeg4", "mpeg1video", "mpeg2video")  # for any non-empty packet
_EMPTY_PACKET = 32  # bytes; MPEG-4 repeats a frame with fewer
_MAX_REORDER = 32  # packets between a frame's place in decode order and in display order
_MAX_SLACK = 0.002


def build_index(blob: Blob) -> VideoIndex:
    """Index the first video stream of a blob."""
    with open_container(blob) as container:
        stream = video_stream(container, blob.address)
        context = stream.codec_context
        if context.width and context.height:  # a broadcast stream may tell them only later
            check_picture_size(blob.address, context.width, context.height)
        color_range, colorspace = context.color_range, context.colorspace  # before decoding changes them
        lister = PacketLister(blob, container, stream)
        first = _first_frame(stream, lister, blob.address)
        packets = lister.finish()
        tick = float(stream.time_base or 0)
        pts = _spliced(packets, tick) if clock_may_jump(container) else packets.pts

        order = _order_by_time(packets, pts, first) if _times_are_trusted(container, stream, packets, first) else None
        if order is None:
            order = _order_by_decoding(blob)
            if context.name in _ALWAYS_GIVES_FRAME and not first.interlaced_frame:
                _check_none_lost(packets, order, blob.address)
        shown = order[~packets.hidden[order]]
        timing = _timing(container, stream, packets, pts, shown)
        times = timing.pop("times")
        turn = _orientation(first)
        height, width = first.height, max(1, round(first.width * (stream.sample_aspect_ratio or 1)))
        check_picture_size(blob.address, width, height)
        info = StreamInfo(
            codec=context.name,
            codec_tag=codec_tag(context),
            extradata=(context.extradata or b"").hex(),
            stored=(first.height, first.width),
            reorder_depth=max(context.reorder_depth, _reorder_depth(order)),
            direct=_is_direct(stream, first, packets, order),
            seek=_seek_method(container, packets),
            shown=(width, height) if turn[0] else (height, width),
            turn=turn,
            soundtrack=probe_soundtrack(container, timing["origin"]),
            color_range=color_range,
            colorspace=colorspace,
            **timing,
        )
    return _build_tables(info, packets, order, shown, times)


def _first_frame(stream: VideoStream, packets: Iterable["av.Packet[Any]"], address: str) -> av.VideoFrame:
    """Decode up to the first displayed frame, which alone tells the size and the rotation."""
    decoder = configure(stream.codec_context)
    started, frames = False, []
    for packet in packets:
        started = started or packet.is_keyframe
        if started and (frames := decoder.decode(packet)):
            break
    frames = frames or decoder.decode(None)
    if not frames or frames[0].is_corrupt:
        raise MediaError(address, "the video stream is empty, or its first frame is damaged")
    return frames[0]


def _spliced(packets: PacketList, tick: float) -> Ticks:
    if (packets.pts == UNKNOWN).any():
        return packets.pts
    stamps = np.where(packets.dts == UNKNOWN, packets.pts, packets.dts)
    return packets.pts + splice(stamps, packets.duration, tick)


def _times_are_trusted(
    container: InputContainer, stream: VideoStream, packets: PacketList, first: av.VideoFrame
) -> bool:
    codec = stream.codec_context.codec
    if (packets.pts == UNKNOWN).any():
        return False
    if codec.intra_only:
        return True
    if codec.canonical_name not in _ONE_FRAME_A_PACKET or not _stores_display_times(container):
        return False
    if first.interlaced_frame and codec.name in ("h264", "hevc"):  # each field may be a packet
        return False
    # A stream copied from AVI has B-frames but only DTS.
    in_order = (np.diff(packets.pts) > 0).all()
    delayed = container_name(container) == "mov" and packets.pts[0] != packets.dts[0]
    return not (stream.codec_context.reorder_depth and in_order and not delayed)


def _stores_display_times(container: InputContainer) -> bool:
    return container_name(container) in ("mov", "matroska", "mpegts", "flv", "nut", "ivf")


def _order_by_time(packets: PacketList, pts: Ticks, first: av.VideoFrame) -> Ticks | None:
    """The packets that give frames, in display order; None if the timestamps cannot be right."""
    if first.pts is None:
        return None
    start = int(packets.key.argmax())
    # Packets that a stream-copy cut left before the first frame cannot be decoded.
    usable = start + np.flatnonzero((pts[start:] >= first.pts) | packets.hidden[start:])
    places = np.argsort(pts[usable], kind="stable")
    order = usable[places]
    times = pts[order[~packets.hidden[order]]]
    if not len(times) or times[0] != first.pts or (np.diff(times) <= 0).any():
        return None
    if pts[start] < times[0] and not packets.hidden[start]:
        return None
    return order if np.abs(places - np.arange(len(places))).max() <= _MAX_REORDER else None


def _order_by_decoding(blob: Blob) -> Ticks:
    order: list[int] = []

    def note(frames: list[av.VideoFrame]) -> None:
        for frame in frames:
            if frame.is_corrupt or frame.pts is None:
                raise MediaError(blob.address, f"frame {len(order)} is damaged")
            order.append(frame.pts)

    with open_container(blob) as container:
        stream = video_stream(container, blob.address)
        decoder, started = configure(stream.codec_context), False
        for number, packet in enumerate(packet for packet in container.demux(stream) if packet.size):
            packet.pts, packet.dts = number, None
            started = started or packet.is_keyframe
            if started:
                note(decoder.decode(packet))
        note(decoder.decode(None))
    if not order or len(set(order)) < len(order):
        raise MediaError(blob.address, "its frames cannot be told apart; encode it again")
    return np.array(order, np.int64)


def _check_none_lost(packets: PacketList, order: Ticks, address: str) -> None:
    lost = (packets.size > _EMPTY_PACKET) & ~packets.hidden
    lost[order] = False
    # Packets before the first keyframe, and its leading frames, are left over from a stream-copy cut.
    lost[packets.key.argmax() + 1 : order[1:].min(initial=len(lost))] = False
    lost[: packets.key.argmax()] = False
    if lost.any():
        raise MediaError(address, f"video packet {lost.argmax()} is damaged")


def _timing(
    container: InputContainer, stream: VideoStream, packets: PacketList, pts: Ticks, shown: Ticks
) -> dict[str, Any]:
    """The frames' times, and the `StreamInfo` fields derived from them."""
    tick = float(stream.time_base or 0)
    declared = stream.average_rate, stream.guessed_rate
    step = frame_seconds(stream)
    stamps = pts[shown]
    if container_name(container) == "avi":
        # The k-th chunk's time is the k-th frame's, whichever frame the chunk holds.
        stamps = np.sort(packets.dts[shown])
    elif (np.diff(pts[np.sort(shown)]) > 0).all():  # the PTS values are really DTS
        stamps = np.sort(stamps)
    times: NDArray[Any]
    if (stamps == UNKNOWN).any():
        origin = 0.0 if stamps[0] == UNKNOWN else stamps[0] * tick
        times = np.arange(len(shown)) * step
    else:
        origin = stamps[0] * tick
        times = make_increasing((stamps - stamps[0]) * tick, step)
    last = float(packets.duration[shown[-1]] * tick)
    times = times.astype(np.float64, copy=False)
    fps, variable = frame_rate(times, declared, tick) if len(times) > 1 else (1 / (last or step), False)
    if last <= 0 or not variable:
        last = 1 / fps
    exact = not variable and np.abs(times - np.arange(len(times)) / fps).max() < 1e-7
    return {
        "times": times,
        "origin": float(origin),
        "duration": round(float(times[-1]) + last, 9),
        "slack": 1e-6 if exact else max(1e-6, min(tick, _MAX_SLACK)),
        "fps": fps,
        "variable_rate": variable,
    }


def _orientation(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
    """The nearest of the eight right-angled orientations to the display matrix."""
    matrix = display_matrix(frame)
    if matrix is None:
        return False, False, False
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    return (True, b < 0, c < 0) if abs(b) + abs(c) > abs(a) + abs(d) else (False, d < 0, a < 0)


def _is_direct(stream: VideoStream, first: av.VideoFrame, packets: PacketList, order: Ticks) -> bool:
    codec = stream.codec_context.codec.canonical_name
    if packets.data_start is None:
        return False
    if codec == "rawvideo":
        return _is_raw_yuv420(stream, first, packets)
    fields_apart = first.interlaced_frame and len(order) < len(packets.size)
    return codec in DIRECT_CODECS and not fields_apart


def _is_raw_yuv420(stream: VideoStream, first: av.VideoFrame, packets: PacketList) -> bool:
    if first.format.name != "yuv420p" or codec_tag(stream.codec_context) not in ("I420", "IYUV", "\0\0\0\0"):
        return False
    even = first.height % 2 == first.width % 2 == 0
    whole = bool((packets.size == first.height * first.width * 3 // 2).all())
    return even and whole and not first.interlaced_frame and first.planes[0].line_size > 0


def _reorder_depth(order: Ticks) -> int:
    """At least how many frames a decoder must hold back: a stream need not say so itself."""
    decoded_by_then = np.maximum.accumulate(np.argsort(np.argsort(order)))
    return min(int((decoded_by_then - np.arange(len(order))).max()), 16)


def _seek_method(container: InputContainer, packets: PacketList) -> str:
    known = packets.position[packets.position != UNKNOWN]
    if packets.reconfigures or not len(known) or (np.diff(known) < 0).any():
        return "never"
    return "bytes" if container_name(container) in ("mpegts", "mpeg") else "time"


def _build_tables(
    info: StreamInfo, packets: PacketList, order: Ticks, shown: Ticks, times: NDArray[np.float64]
) -> VideoIndex:
    numbers = np.arange(len(packets.size))
    place = np.full(len(numbers), -1)
    place[order] = np.arange(len(order))
    # Some muxers mark every packet as a keyframe. A true one is displayed after all that came before it.
    starts = packets.key & (place >= 0) & (place == np.maximum.accumulate(place))
    starts[packets.key.argmax()] = True
    keys = np.flatnonzero(starts)
    gop = np.maximum(np.searchsorted(keys, numbers, "right") - 1, 0)
    leading = (place < place[keys[gop]]) & (numbers != keys[gop])

    table = np.zeros(len(numbers), PACKET)
    table["start"] = packets.data_start if info.direct else packets.position
    table["stamp"] = np.where(packets.dts == UNKNOWN, packets.pts, packets.dts)
    table["size"], table["leading"], table["frame"] = packets.size, leading, -1
    table["frame"][shown] = np.arange(len(shown))
    entries = keys[np.maximum(gop - leading, 0)]
    return VideoIndex(info, table, times, np.stack([shown, entries[shown]], 1).astype(np.int32), keys.astype(np.int32))
