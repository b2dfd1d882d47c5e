"""Workarounds for PyAV's faults. Most are in 17.1, the last version for Python 3.10.

The worst concerns audio whose channels are not in FFmpeg's native order, such as film-order 7.1 in QuickTime. FFmpeg
keeps such a custom layout on the heap. PyAV 17 shares it between a codec context, its frames and each `AudioLayout`,
and frees it for all of them, which aborts the process. So no context or frame may be left holding one.
"""

import functools
import re
from fractions import Fraction
from typing import Any

import av
from av.audio.codeccontext import AudioCodecContext
from av.sidedata.sidedata import Type
from av.video.codeccontext import VideoCodecContext

from avfeed._base.errors import MediaError

PYAV_MAJOR = int(av.__version__.partition(".")[0])

_SHARES_LAYOUTS = PYAV_MAJOR < 18
_CHANNEL_LIST = re.compile(r"\d+ channels \(([^)]*)")  # how FFmpeg names a layout that has no name of its own
_UNSPECIFIED = 2  # FFmpeg's number for an unknown transfer function, and for unknown primaries
_SIDE_DATA_TYPES = 40  # more than the FFmpeg in PyAV 17 has


def new_resampler(layout: str, rate: int) -> av.AudioResampler:
    """Make a resampler to planar float32 that leaves no threads behind.

    From PyAV 18 on, only the garbage collector frees a filter graph. If that happens in a forked worker, FFmpeg waits
    for ever for the graph's threads. PyAV 17 frees a graph at once, and has no `threads` argument.
    """
    options: dict[str, Any] = {"threads": 1} if PYAV_MAJOR >= 18 else {}
    return av.AudioResampler("fltp", layout, rate, **options)


def padded_packet(data: bytes) -> "av.Packet[Any]":
    """Copy bytes into a packet that has the padding that FFmpeg needs, which `av.Packet(data)` lacks."""
    packet: av.Packet[Any] = av.Packet(len(data))
    packet.update(data)
    return packet


def take_layout(context: AudioCodecContext) -> tuple[int, str]:
    """Give a stream's channel count and layout name, in place of `context.channels` and `context.layout`.

    Only the first call on a context is sure to give the channels' order.
    """
    layout = context.layout
    if _SHARES_LAYOUTS and _CHANNEL_LIST.search(layout.name):
        context.layout = f"{layout.nb_channels}C"  # This frees nothing, so `layout` is left as the only owner.
    return layout.nb_channels, layout.name


def check_decodable(address: str, layout: str) -> None:
    """Refuse a layout that a decoder would pass on to its frames, if PyAV cannot hold it."""
    positions = _positions(address, layout)
    if positions != sorted(positions):
        raise _unsupported(address, layout)


def to_native_order(address: str, layout: str) -> tuple[str, list[int] | slice]:
    """Give a layout of the same channels that a frame can hold, and the order in which it takes them."""
    positions = _positions(address, layout)
    if not positions:
        return layout, slice(None)
    mask = sum(1 << position for position in positions)
    return hex(mask), sorted(range(len(positions)), key=positions.__getitem__)


def _positions(address: str, layout: str) -> list[int]:
    """Give each channel's place in the native order, or nothing for a layout that is safe as it is."""
    listed = _CHANNEL_LIST.search(layout)
    if not _SHARES_LAYOUTS or listed is None:
        return []
    names, native = listed[1].split("+"), _native_channels()
    if listed.start() or len(set(names)) < len(names) or not set(names) <= set(native):
        raise _unsupported(address, layout)  # ambisonic, repeated or unknown channels
    return [native.index(name) for name in names]


@functools.cache
def _native_channels() -> list[str]:
    return [channel.name for channel in av.AudioLayout(hex((1 << 63) - 1)).channels]


def _unsupported(address: str, layout: str) -> MediaError:
    return MediaError(
        address,
        f"its channel layout, {layout}, would crash PyAV {av.__version__}; "
        "use PyAV 18.1.1 or later (on Python 3.11 or later), or convert the audio to a standard layout",
    )


def codec_tag(context: VideoCodecContext) -> str:
    """Give a stream's FourCC, or "" if it is not ASCII. PyAV 17 cannot read such a tag, and no decoder heeds one."""
    try:
        return context.codec_tag if context.codec_tag.isascii() else ""
    except UnicodeDecodeError:
        return ""


def forget_transfer(frame: av.VideoFrame) -> av.VideoFrame:
    """Clear the tags that a conversion to RGB ignores. PyAV 17 shows them to swscale, which refuses log gammas."""
    frame.color_trc = frame.color_primaries = _UNSPECIFIED
    return frame


def side_data(frame: av.VideoFrame, *kinds: Type) -> bytes | None:
    """Give the frame's side data of the first of these kinds that it has."""
    try:
        entries = frame.side_data
    except ValueError:  # PyAV 17 gives none if one is of a type that it does not know, such as EXIF in Motion JPEG.
        entries = _without_unknown_side_data(frame).side_data
    return next((bytes(entry) for entry in map(entries.get, kinds) if entry is not None), None)


def _without_unknown_side_data(frame: av.VideoFrame) -> av.VideoFrame:
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1))
    deleters = [graph.add("sidedata", f"mode=delete:type={number}") for number in range(len(Type), _SIDE_DATA_TYPES)]
    graph.link_nodes(source, *deleters, graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()
