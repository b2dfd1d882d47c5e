"""Handles streams that state no length: whether the last packet is complete, and which frames survive truncation."""

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from avfeed._base.shortage import raise_if_short
from avfeed._media.containers.demuxing import UNKNOWN, container_name, open_container
from avfeed._media.containers.framing import Framing
from avfeed._media.containers.mpegts import ends_whole
from avfeed._media.containers.timeline import Ticks
from avfeed._media.pyav_faults import forget_transfer, padded_packet
from avfeed._media.video.decoders import configure, decode_leading
from avfeed._media.video.packet_list import PacketList, video_stream
from avfeed._storage import Blob

_SHORT_PACKET = 32  # bytes; MPEG-4 repeats a frame with fewer
_NOISE = bytes(range(129, 255, 3))  # holds no start code
# These decoders read past the end of a packet without complaint.
_OVERREADING = ("h264", "hevc", "vvc")


def ends_in_partial_packet(
    blob: Blob, container: InputContainer, stream: VideoStream, packets: PacketList, framing: Framing, interlaced: bool
) -> bool:
    """Whether the demuxer gave only a part of the stream's last packet."""
    name = container_name(container)
    if name == "dv":
        return int(packets.position[-1]) + int(packets.size[-1]) > blob.size
    if framing.ending == "whole" or (name == "mpegts" and ends_whole(blob, stream.id, framing.end)):
        return False
    if framing.ending == "cut":
        # In MPEG streams a frame spans many of the container's packets; others have left out the unfinished one.
        return name in ("mpegts", "mpeg") or (name == "mov" and packets.ends_corrupt)
    plain = _decode_last(blob, framing.end, packets, b"")
    if plain is None:
        return True
    if not plain:  # A second field, or a repeated frame; otherwise only the next frame's headers.
        return not (interlaced or (stream.codec_context.name == "mpeg4" and packets.size[-1] <= _SHORT_PACKET))
    if stream.codec_context.name not in _OVERREADING:
        return False
    # A whole frame is the same whatever follows it. H.264 may refuse such noise after a whole frame too.
    noisy = _decode_last(blob, framing.end, packets, _NOISE)
    return noisy != plain and not (noisy is None and stream.codec_context.name == "h264")


def frames_before_cut(shown: Ticks, partial: int | None, pts: Ticks | None, depth: int) -> int:
    """Count the `shown` packets that are displayed before the first frame lost to truncation.

    With B-frames, up to `depth` of the last frames may be displayed after a frame that was never written.
    """
    places = np.flatnonzero(shown == partial)
    count = int(places[0]) if len(places) else len(shown)
    if pts is None or (pts[shown] == UNKNOWN).any() or (np.diff(pts[shown]) <= 0).any():
        return count if len(places) else max(count - depth, 0)
    steps = np.diff(pts[shown])
    if len(steps) < 2 + depth:  # too few to show the frame rate
        return min(count, max(len(shown) - depth, 1))
    unsure = len(steps) - depth
    holes = np.flatnonzero(steps[unsure:] > 1.5 * steps.min())
    return min(count, unsure + int(holes[0]) + 1) if len(holes) else count


def _decode_last(blob: Blob, end: int, packets: PacketList, suffix: bytes) -> bytes | None:
    """Decode the last packet with `suffix` appended. Returns its pixels; empty if it has no frame; None on failure."""
    last = len(packets.size) - 1
    keys = np.flatnonzero(packets.key & (not packets.key.all()))
    first = int(keys[-2]) if len(keys) > 1 else 0  # an open GOP needs the one before it
    with open_container(blob, end) as container:
        stream = video_stream(container, blob.address)
        decoder = configure(stream.codec_context)
        if decoder.codec.intra_only:
            first = last
        for number, packet in enumerate(packet for packet in container.demux(stream) if packet.size):
            packet.pts, packet.dts = number, None
            if number == last:
                break
            if number >= first or number == 0:  # the first may hold the only headers
                decode_leading(decoder, packet)
        # Zeros would keep the suffix from the decoder. A NAL unit never ends with one.
        data = bytes(packet).rstrip(b"\x00") if decoder.name in _OVERREADING else bytes(packet)
        final = padded_packet(data + suffix)
        final.pts, final.is_keyframe = last, packet.is_keyframe
        try:
            frames = decoder.decode(final) + decoder.decode(None)
        except av.FFmpegError as error:
            raise_if_short(error)
            return None
        own = [frame for frame in frames if frame.pts == last]
        if any(frame.is_corrupt for frame in own or frames if frame.pts in (last, last - 1)):
            return None
        return b"".join(forget_transfer(frame).to_ndarray(format="rgb24", threads=1).tobytes() for frame in own)
