"""Configures video decoders, and keeps a few per thread for reuse."""

import threading
from typing import Any

import av
from av.video.codeccontext import VideoCodecContext

from avfeed._base.shortage import raise_if_short
from avfeed._media.limits import MAX_PIXELS
from avfeed._media.video.index import StreamInfo

# Their packets and extradata say all that a decoder needs, so no container has to be open.
DIRECT_CODECS = ("h264", "hevc", "vp8", "vp9", "av1", "mpeg4")

# A keyframe of VP8, VP9 or AV1 replaces all that a flush leaves. An MPEG-4 decoder goes on following the quirks of the
# last encoder that it met, which changes its pixels, and FFmpeg's own AV1 decoder needs hardware.
_REUSABLE = ("h264", "hevc", "vp8", "vp9", "libdav1d")
_KEPT = 4
_KEPT_PIXELS = 1 << 22  # an idle decoder holds on to up to 17 frames


class _Idle(threading.local):
    def __init__(self) -> None:
        self.decoders: dict[tuple[object, ...], tuple[VideoCodecContext, int]] = {}  # oldest first


_idle = _Idle()


def configure(decoder: VideoCodecContext, *, strict: bool = True) -> VideoCodecContext:
    """Make a decoder single-threaded. A `strict` one reports damage, and does not hide it."""
    decoder.thread_count = 1
    decoder.options = {"max_pixels": str(MAX_PIXELS)}
    # H.264 marks damaged frames by itself, and if made to raise it also does so on a valid start in an open GOP.
    if strict and decoder.name != "h264":
        decoder.options["err_detect"] = "explode"
    return decoder


def decode_leading(decoder: VideoCodecContext, packet: "av.Packet[Any]") -> list[av.VideoFrame]:
    """Decode a leading packet, ignoring errors: a cut or a seek may have removed its reference frames."""
    try:
        return decoder.decode(packet)
    except av.FFmpegError as error:
        raise_if_short(error)
        return []


def acquire_decoder(info: StreamInfo) -> VideoCodecContext:
    """Return a decoder for a direct stream. The caller owns it until `release_decoder`."""
    if kept := _idle.decoders.pop(_key(info), None):
        if info.codec == "libdav1d":  # A sequence header that describes no colours would inherit the last one's.
            kept[0].color_range, kept[0].colorspace = info.color_range, info.colorspace
        return kept[0]
    decoder = av.CodecContext.create(info.codec, "r")
    assert isinstance(decoder, VideoCodecContext)
    decoder.extradata = bytes.fromhex(info.extradata) or None
    decoder.height, decoder.width = info.stored
    decoder.color_range, decoder.colorspace = info.color_range, info.colorspace
    decoder.reorder_depth = info.reorder_depth
    if info.codec == "mpeg4" and info.codec_tag:  # the tag names the encoder, whose quirks the decoder follows
        decoder.codec_tag = info.codec_tag
    return configure(decoder)


def release_decoder(info: StreamInfo, decoder: VideoCodecContext) -> None:
    """Keep a decoder for reuse. It must have seen no error, and no in-band parameter sets of H.264 or HEVC."""
    if info.codec not in _REUSABLE:
        return
    decoder.flush_buffers()
    idle = _idle.decoders
    idle[_key(info)] = decoder, info.stored[0] * info.stored[1]
    while len(idle) > _KEPT or (len(idle) > 1 and sum(pixels for _, pixels in idle.values()) > _KEPT_PIXELS):
        del idle[next(iter(idle))]


def _key(info: StreamInfo) -> tuple[object, ...]:
    return info.codec, info.extradata, info.color_range, info.colorspace, info.reorder_depth
