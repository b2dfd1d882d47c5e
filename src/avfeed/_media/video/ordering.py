"""Finds which packets produce frames, and the display order of those frames.

If each packet is known to be one frame with its own PTS, the timestamps determine the order. Any other file (AVI,
elementary streams, interlaced H.264, disordered timestamps) is decoded once, and its frames are counted.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from avfeed._base.errors import MediaError
from avfeed._base.shortage import raise_if_short
from avfeed._media.containers.demuxing import UNKNOWN, container_name, frame_seconds, open_container
from avfeed._media.containers.timeline import JUMP_SECONDS, Ticks
from avfeed._media.video.decoders import configure
from avfeed._media.video.mpeg4_headers import IS_PACKED
from avfeed._media.video.nal import NAL_CODECS, NalReader
from avfeed._media.video.packet_list import PacketList, video_stream
from avfeed._media.video.picture_headers import HeaderTimes, starts_with_header
from avfeed._storage import Blob

_ONE_FRAME_A_PACKET = ("h264", "hevc", "vp9", "av1", "mpeg1video", "mpeg2video")
_ALWAYS_GIVES_FRAME = ("h264", "hevc", "mpeg4", "mpeg1video", "mpeg2video")  # for any non-empty packet
_FRAMED = ("mov", "matroska", "flv", "avi", "mxf", "ivf", "gif", "apng")  # their structure shows that no packet is lost
_TIMED = ("mpeg", "mpegts", "nut", "ogg", "asf", "rm", "wtv")  # their timestamps show that
SHORT_PACKET = 32  # bytes; a packet this short may produce no frame without being corrupt
_REPEAT_PACKET = 8  # bytes with which MPEG-4 repeats a frame
_PACKED_RUN = 4  # packets from a frame that is packed with a B-frame to the N-VOP after them, as a rule at most
MAX_REORDER = 32  # packets between a frame's place in decode order and in display order
_HOLE = bytes(32)


class Order(NamedTuple):
    """The packets that give frames, in display order, and what is known to be wrong with them."""

    packets: Ticks
    first_damaged: int | None = None  # a packet
    misplaced: tuple[int, ...] = ()  # packets whose place is a guess, because a frame near them is lost


def stores_display_times(container: InputContainer) -> bool:
    """Whether the format gives each packet a PTS of its own."""
    return container_name(container) in ("mov", "matroska", "mpegts", "flv", "nut", "ivf")


def reorder_depth(order: Ticks) -> int:
    """Return the number of frames that a decoder must buffer for reordering. A stream does not always declare it."""
    decoded_by_then = np.maximum.accumulate(order.argsort().argsort())
    return min(int((decoded_by_then - np.arange(len(order))).max()), 16)


def times_are_trusted(container: InputContainer, stream: VideoStream, packets: PacketList, interlaced: bool) -> bool:
    """Whether each packet is one frame, whose PTS is its display time."""
    codec = stream.codec_context.codec
    if (packets.pts == UNKNOWN).any():
        return False
    if codec.intra_only:
        return True
    if codec.canonical_name not in _ONE_FRAME_A_PACKET or not stores_display_times(container):
        return False
    if interlaced and codec.name in ("h264", "hevc"):  # each field may be a packet
        return False
    # A stream copied from AVI has B-frames but only DTS.
    in_order = (np.diff(packets.pts) > 0).all()
    delayed = container_name(container) == "mov" and packets.pts[0] != packets.dts[0]
    return not (stream.codec_context.reorder_depth and in_order and not delayed)


def order_by_time(packets: PacketList, pts: Ticks, first_pts: int | None) -> Order | None:
    """Order packets by PTS, or return None if that is inconsistent. `first_pts` is the first decoded frame's."""
    if first_pts is None:
        return None
    start = int(packets.key.argmax())
    # Packets that a stream-copy cut left before the first frame cannot be decoded.
    usable = start + np.flatnonzero((pts[start:] >= first_pts) | packets.hidden[start:])
    usable = usable[~np.isin(usable, packets.headers)] if packets.headers else usable
    places = np.argsort(pts[usable], kind="stable")
    order = usable[places]
    times = pts[order[~packets.hidden[order]]]
    if not len(times) or times[0] != first_pts or (np.diff(times) <= 0).any():
        return None
    if pts[start] < times[0] and not packets.hidden[start]:
        return None
    return Order(order) if np.abs(places - np.arange(len(places))).max() <= MAX_REORDER else None


@dataclass
class _Pass:
    """The result of decoding the whole stream once."""

    times: HeaderTimes  # filled only if the decoder may conceal errors
    order: list[int] = field(default_factory=list)
    frames_before: dict[int, int] = field(default_factory=dict)  # for each packet, the frames that had come by then
    failed: set[int] = field(default_factory=set)  # packets on which the decoder raised
    patched: set[int] = field(default_factory=set)
    has_hole: bool = False
    is_packed: bool = False  # MPEG-4 whose B-frames come a packet late


def order_by_decoding(
    blob: Blob, end: int, container: InputContainer, stream: VideoStream, packets: PacketList, *, interlaced: bool
) -> Order:
    """Order packets by decoding them all. Corrupt frames keep their indices. Raises if indices would be uncertain."""
    whole = len(packets.size) - packets.ends_partial
    decoded = _decode_all(blob, end, packets, strict=True)
    damaged = decoded.failed | decoded.patched
    if damaged:  # A decoder that may conceal errors still says where most damaged frames belong.
        decoded = _decode_all(blob, end, packets, strict=False)
    order = decoded.order
    if not order or len(set(order)) < len(order):
        raise MediaError(blob.address, "its frames cannot be told apart; encode it again")
    codec = stream.codec_context.name
    fields_apart = interlaced and len(order) < 0.75 * whole
    frameless = _frameless(packets, decoded)
    if codec in _ALWAYS_GIVES_FRAME and not interlaced:
        damaged |= {number for number in frameless if packets.size[number] > SHORT_PACKET}
    damaged = {number for number in damaged | decoded.failed | decoded.patched if number < whole}
    if not damaged:
        return Order(np.array(order, np.int64))

    lost = frameless & decoded.failed
    if codec in _ALWAYS_GIVES_FRAME and not fields_apart:
        lost |= {number for number in frameless if codec != "mpeg4" or packets.size[number] > _REPEAT_PACKET}
    if decoded.is_packed:  # A lost B-frame shows only at the N-VOP that should have given the last of its run.
        lost |= {number for number in frameless if not damaged.isdisjoint(range(number - _PACKED_RUN, number))}
    # Near a lost frame, a packet that gives none may be lost too, or may be a field or a frame that is never shown.
    gops = np.cumsum(packets.key)
    is_unsure = codec != "mpeg4" and np.isin(gops[list(frameless - lost)], gops[list(lost)]).any()
    # A damaged header may show only in the next packet.
    suspects = {number - back for number in damaged | lost for back in (0, 1)}
    sure_times = packets.pts[[number for number in order if number not in suspects]]
    if stores_display_times(container) and UNKNOWN not in packets.pts and (np.diff(sure_times) > 0).all():
        placed, misplaced = sorted({*order, *lost}, key=packets.pts.item), set[int]()
    else:
        lost |= {each for at, each in enumerate(order) if each in suspects and decoded.times.contradicts(order, at)}
        placed, misplaced = _place_lost(decoded, lost, packets)
    if is_unsure or _may_lack_packets(container, stream, packets, bool(lost) or decoded.has_hole):
        raise MediaError(blob.address, f"video packet {min(damaged)} is damaged, and frames may be missing there")
    return Order(np.array(placed, np.int64), min(damaged), tuple(sorted(misplaced)))


def _decode_all(blob: Blob, end: int, packets: PacketList, *, strict: bool) -> _Pass:
    """A `strict` pass stops at the first damage."""
    first, last, headers = int(packets.key.argmax()), len(packets.size) - 1, set(packets.headers)
    with open_container(blob, end) as container:
        stream = video_stream(container, blob.address)
        decoder = configure(stream.codec_context, strict=strict)
        result = _Pass(HeaderTimes(decoder.name, decoder.extradata or b"", 1 / frame_seconds(stream)))
        nal = NalReader(decoder.name, decoder.extradata or b"") if decoder.name in NAL_CODECS else None

        def decode(number: int, packet: "av.Packet[VideoStream] | None") -> None:
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError as error:
                raise_if_short(error)
                frames = []
                result.failed.update({number} - headers)
            for frame in frames:
                if frame.pts is None:
                    raise MediaError(blob.address, f"frame {len(result.order)} is damaged")
                result.order.append(frame.pts)
                if frame.is_corrupt:
                    result.patched.add(frame.pts)

        for number, packet in zip(
            range(last + 1), (each for each in container.demux(stream) if each.size), strict=False
        ):
            if number < first and number not in headers:
                continue
            if nal is not None and nal.has_hole(bytes(packet)):  # The decoder may not notice.
                result.patched.add(number)
            if number == first and decoder.name == "mpeg4":
                result.is_packed = bool(IS_PACKED.search((decoder.extradata or b"") + bytes(packet)))
            if result.is_packed and packet.size > SHORT_PACKET and not starts_with_header(bytes(packet)):
                result.patched.add(number)  # The decoder gives the frame that it held back, and drops this one.
            if not strict:
                result.has_hole |= number < last and _HOLE in bytes(packet)
                result.times.add(number, bytes(packet))
            elif result.failed or result.patched:
                return result
            packet.pts, packet.dts = number, None
            result.frames_before[number] = len(result.order)
            decode(number, packet)
        decode(last, None)
        if decoder.name == "mpeg4" and decoder.reorder_depth and packets.size[last] <= _REPEAT_PACKET:
            _relabel_last(result, packets)
    return result


def _relabel_last(decoded: _Pass, packets: PacketList) -> None:
    """If MPEG-4 with B-frames ends with an N-VOP, the frame that the decoder held back comes with that one's number."""
    order, last = decoded.order, len(packets.size) - 1
    if len(order) > 1 and order[-1] == last:
        coded = {number for number in range(order[1], last) if packets.size[number] > _REPEAT_PACKET}
        order[-1] = max(coded - decoded.failed - set(order), default=last)


def _frameless(packets: PacketList, decoded: _Pass) -> set[int]:
    """Return the complete packets that the container marks for display, but that produced no frame."""
    start, order = int(packets.key.argmax()), decoded.order
    frameless = ~packets.hidden
    frameless[order] = frameless[list(packets.headers)] = False
    frameless[-1] &= not packets.ends_partial
    # Packets before the first keyframe, and its leading frames, are left over from a stream-copy cut.
    frameless[:start] = False
    leading = range(start + 1, min(order[1:], default=len(frameless)))
    if not frameless[start] and decoded.failed.isdisjoint(leading):
        frameless[leading.start : leading.stop] = False
    return set(np.flatnonzero(frameless).tolist())


def _may_lack_packets(container: InputContainer, stream: VideoStream, packets: PacketList, is_grave: bool) -> bool:
    """Whether corruption may have removed whole frames, which would shift the indices of all later frames.

    An elementary stream has no way to show that, so the answer is then `is_grave`.
    """
    name = container_name(container)
    if name in _FRAMED:
        return False
    numbers = np.flatnonzero(packets.dts != UNKNOWN)
    if name not in _TIMED or len(numbers) < 3:
        return is_grave
    gaps, counts = np.diff(packets.dts[numbers]), np.diff(numbers)
    step = np.median(gaps / counts)
    is_splice = np.abs(gaps) * float(stream.time_base or 0) > JUMP_SECONDS
    return bool((np.abs(gaps - counts * step) > 0.75 * step)[~is_splice].any())


def _place_lost(decoded: _Pass, lost: set[int], packets: PacketList) -> tuple[list[int], set[int]]:
    """Insert the lost packets into the order. Also returns the packets whose positions are a guess."""
    order = [number for number in decoded.order if number not in lost]
    if order == sorted(order):
        return sorted([*order, *lost]), set()
    # A lost frame belongs among those that came after it was sent, and before the next keyframe.
    is_key = packets.key & (not packets.key.all())  # some muxers mark every packet
    placed, misplaced = list(decoded.order), set(lost)
    for number in sorted(lost, reverse=True):
        start = decoded.frames_before[number]
        if number not in decoded.order:
            placed.insert(start, number)
        for later in decoded.order[start:]:
            if is_key[later] and later > number:
                break
            misplaced.add(later)
    return placed, misplaced
