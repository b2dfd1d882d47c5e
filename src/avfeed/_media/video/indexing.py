"""Builds any video's index with FFmpeg: which packets are displayed, in which order, when and in which orientation."""

from dataclasses import replace
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard
from av.video.stream import VideoStream

from avfeed._base.errors import MediaError
from avfeed._base.shortage import raise_if_short
from avfeed._base.wording import counted
from avfeed._media.audio.ogg import repair_ogg
from avfeed._media.audio.soundtrack import probe_soundtrack
from avfeed._media.containers.checks import check_framing
from avfeed._media.containers.demuxing import UNKNOWN, clock_may_jump, container_name, frame_seconds, open_container
from avfeed._media.containers.framing import CUT, MISCOUNTED, Framing, broken
from avfeed._media.containers.mp4_timing import edit_lead
from avfeed._media.containers.timeline import Ticks, make_increasing, splice
from avfeed._media.limits import check_picture_size
from avfeed._media.pyav_faults import codec_tag
from avfeed._media.video.appearance import oddity_columns, orientation
from avfeed._media.video.decoders import DIRECT_CODECS, configure, decode_leading
from avfeed._media.video.index import StreamInfo, VideoIndex
from avfeed._media.video.ordering import (
    Order,
    order_by_decoding,
    order_by_time,
    reorder_depth,
    stores_display_times,
    times_are_trusted,
)
from avfeed._media.video.packet_list import PacketList, PacketLister, video_stream
from avfeed._media.video.tables import Packets, Timing, build_tables, timing_of
from avfeed._media.video.truncation import ends_in_partial_packet, frames_before_cut
from avfeed._storage import Blob

_FEW_PACKETS = 8  # too few to show how far frames are reordered


class _Start(NamedTuple):
    """The first frame that decodes cleanly, which alone tells the size and the rotation."""

    frame: av.VideoFrame
    follows_damage: bool


def build_index(blob: Blob) -> VideoIndex:
    """Index the first video stream of a blob."""
    with open_container(blob) as container:
        framing = _framing(blob, container)
        if framing.end == blob.size:
            return _index(blob, container, framing)
    with open_container(blob, framing.end) as container:
        return _index(blob, container, framing)


def _framing(blob: Blob, container: InputContainer) -> Framing:
    name, stream = container_name(container), video_stream(container, blob.address)
    context = stream.codec_context
    if context.width and context.height:  # a broadcast stream may tell them only later
        check_picture_size(blob.address, context.width, context.height)
    if name == "ogg" and (damaged := repair_ogg(blob, 0).damaged):  # FFmpeg would skip the page and its frames.
        raise broken(blob, damaged[0].start)
    try:
        return check_framing(blob, name)
    except MediaError:
        # Some AVI writers are careless with their chunks, which does no harm if every frame is found.
        if name == "avi" and len(stream.index_entries) == stream.frames:
            return Framing(blob.size, MISCOUNTED)
        raise


def _index(blob: Blob, container: InputContainer, framing: Framing) -> VideoIndex:
    stream = video_stream(container, blob.address)
    context = stream.codec_context
    # Decoding changes these.
    color_range, colorspace, transfer = context.color_range, context.colorspace, context.color_trc
    lister = PacketLister(blob, container, stream, framing)
    start = _first_frame(stream, lister, blob.address)
    first, packets = start.frame, lister.finish()
    if ends_in_partial_packet(blob, container, stream, packets, framing, first.interlaced_frame):
        packets, framing = replace(packets, ends_partial=True), framing._replace(flaw=CUT, ending="cut")
    pts = _spliced(packets, float(stream.time_base or 0)) if clock_may_jump(container) else packets.pts
    found = _order(blob, container, stream, packets, pts, start, framing)
    order = found.packets
    shown = order[~packets.hidden[order]]
    depth = max(context.reorder_depth, reorder_depth(order))
    count = len(shown)
    has_pts = stores_display_times(container)
    if framing.ending == "cut" or (framing.ending == "unknown" and framing.flaw and has_pts):
        partial = len(pts) - 1 if packets.ends_partial else None
        held = reorder_depth(order) if len(order) > _FEW_PACKETS else depth
        count = frames_before_cut(shown, partial, pts if has_pts else None, held)
    if not count:
        raise MediaError(blob.address, "the file is cut off before its first whole frame")
    stamps, shown = _stamps(container, packets, pts, shown, found.misplaced)[:count], shown[:count]
    origin, timing = _timing(stream, stamps, int(packets.duration[shown[-1]]))
    if packets.ends_partial:
        packets, order = packets.without_last(), order[order < len(pts) - 1]
    if container_name(container) == "mov" and packets.hidden.any():
        # The demuxer moves the first whole frame back to the edit's start, but leaves the audio where it is.
        origin += edit_lead(blob, stream.index) * float(stream.time_base or 0)
    turn = orientation(first)
    height, width = first.height, max(1, round(first.width * (stream.sample_aspect_ratio or 1)))
    check_picture_size(blob.address, width, height)
    oddities = oddity_columns(stream, first, transfer)
    if flaw := _flaw(framing, packets, found, shown):
        oddities["_flaw"] = flaw
    if container_name(container) == "mov" and framing.ending == "cut":
        stream.discard = Discard.all  # or its missing samples would end the audio early
    info = StreamInfo(
        codec=context.name,
        codec_tag=codec_tag(context),
        extradata=(context.extradata or b"").hex(),
        stored=(first.height, first.width),
        reorder_depth=depth,
        direct=_is_direct(stream, first, packets, order),
        seek=_seek_method(container, packets),
        shown=(width, height) if turn[0] else (height, width),
        turn=turn,
        soundtrack=probe_soundtrack(container, origin),
        color_range=color_range,
        colorspace=colorspace,
        oddities=oddities,
        end=framing.end,
        headers=packets.headers,
        misplaced=tuple(np.flatnonzero(np.isin(shown, found.misplaced)).tolist()) if found.misplaced else (),
        origin=origin,
        duration=timing.duration,
        slack=timing.slack,
        fps=timing.fps,
        variable_rate=timing.variable_rate,
    )
    starts = packets.data_start if info.direct and packets.data_start is not None else packets.position
    seek_times = np.where(packets.dts == UNKNOWN, packets.pts, packets.dts)
    return build_tables(info, Packets(starts, packets.size, seek_times, packets.key), order, shown, timing.times)


def _first_frame(stream: VideoStream, packets: PacketLister, address: str) -> _Start:
    """Decode up to the first displayed frame. If that is damaged, try again from each keyframe."""
    decoder = configure(stream.codec_context)
    started = damaged = False
    for packet in packets:
        if packets.holds_no_picture(packet):
            decode_leading(decoder, packet)
            continue
        started = started or packet.is_keyframe
        try:
            frames = decoder.decode(packet) if started else []
        except av.FFmpegError as error:
            raise_if_short(error)
            frames = None
        if frames and not frames[0].is_corrupt:
            return _Start(frames[0], damaged)
        if frames is None or frames:
            started, damaged = False, True
            decoder.flush_buffers()
    frames = decoder.decode(None)
    if not frames or frames[0].is_corrupt:
        raise MediaError(address, "the video stream is empty, or its first frame is damaged")
    return _Start(frames[0], damaged)


def _order(
    blob: Blob,
    container: InputContainer,
    stream: VideoStream,
    packets: PacketList,
    pts: Ticks,
    start: _Start,
    framing: Framing,
) -> Order:
    interlaced = start.frame.interlaced_frame
    if times_are_trusted(container, stream, packets, interlaced):
        key, first_pts = int(packets.key.argmax()), start.frame.pts
        if start.follows_damage:
            first_pts = int(pts[(pts >= pts[key]) & ~packets.hidden].min(initial=pts.max()))
        if found := order_by_time(packets, pts, first_pts):
            return found._replace(first_damaged=key) if start.follows_damage else found
    return order_by_decoding(blob, framing.end, container, stream, packets, interlaced=interlaced)


def _flaw(framing: Framing, packets: PacketList, order: Order, shown: Ticks) -> str | None:
    """The worst of what is wrong with a file that can be read."""
    if order.first_damaged is not None:
        frame = int(np.abs(shown - order.first_damaged).argmin())
        return f"it is damaged near frame {frame}; the frames that depend on that are refused"
    if count := len(packets.headers) + packets.empty:
        return framing.flaw or f"it has {counted(count, 'video packet')} with no picture"
    return framing.flaw


def _spliced(packets: PacketList, tick: float) -> Ticks:
    if (packets.pts == UNKNOWN).any():
        return packets.pts
    stamps = np.where(packets.dts == UNKNOWN, packets.pts, packets.dts)
    return packets.pts + splice(stamps, packets.duration, tick)


def _stamps(
    container: InputContainer, packets: PacketList, pts: Ticks, shown: Ticks, misplaced: tuple[int, ...]
) -> Ticks:
    """The timestamp of each frame, in display order. `misplaced` packets get theirs from their neighbours."""
    stamps = pts[shown]
    if container_name(container) == "avi":
        # The k-th chunk's time is the k-th frame's, whichever frame the chunk holds.
        return np.sort(packets.dts[shown])
    if (np.diff(pts[np.sort(shown)]) > 0).all():  # the PTS values are really DTS
        return np.sort(stamps)
    if not misplaced or UNKNOWN in stamps:
        return stamps
    sure = np.flatnonzero(~np.isin(shown, misplaced))
    if len(sure) < 2:
        return np.sort(stamps)
    steady = np.arange(len(shown)) * np.median(np.diff(stamps[sure]))
    spread: Ticks = np.rint(steady + np.interp(range(len(shown)), sure, (stamps - steady)[sure])).astype(np.int64)
    return spread


def _timing(stream: VideoStream, stamps: Ticks, last_duration: int) -> tuple[float, Timing]:
    """The container's time at the first frame, and the frames' times from there."""
    tick, step = float(stream.time_base or 0), frame_seconds(stream)
    origin = 0.0 if stamps[0] == UNKNOWN else float(stamps[0] * tick)
    if (stamps == UNKNOWN).any():
        times = np.arange(len(stamps), dtype=np.float64) * step
    else:
        times = make_increasing((stamps - stamps[0]) * tick, step)
    last = last_duration * tick or (step if len(times) == 1 else 0)
    return origin, timing_of(times, (stream.average_rate, stream.guessed_rate), tick, last)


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


def _seek_method(container: InputContainer, packets: PacketList) -> str:
    known = packets.position[packets.position != UNKNOWN]
    if packets.reconfigures or not len(known) or (np.diff(known) < 0).any():
        return "never"
    return "bytes" if container_name(container) in ("mpegts", "mpeg") else "time"
