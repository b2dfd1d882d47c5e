"""Kinds of video beyond the awkward corpus. Each maker takes a path and writes frames numbered from 0."""

import functools
from fractions import Fraction

import av
from av.packet import PacketSideData, packet_sidedata_type_from_literal

from tests.support.marked_videos import remux, write_marked

FRAMES = 40


def kind(codec="libx264", **settings):
    return functools.partial(write_marked, codec=codec, frames=FRAMES, **settings)


def x264(params, **settings):
    return kind(options={"x264-params": params}, **settings)


def x265(params, **settings):
    return kind("libx265", options={"preset": "ultrafast", "x265-params": params}, **settings)


def mpeg(codec, flags="", **settings):
    options = {"bf": "2", "qmax": "3", "flags": flags or "-cgop", "sc_threshold": "1000000000"}
    return kind(codec, options=options, **settings)


def tagged(tag):
    return lambda stream: setattr(stream.codec_context, "codec_tag", tag)


def copied(maker, suffix, change=lambda packets: packets):
    return lambda path: remux(maker(path.with_name(f"{path.name}.source{suffix}")), path, change)


def shifted(ticks):
    def change(packets):
        for packet in packets:
            packet.pts, packet.dts = packet.pts + ticks, packet.dts + ticks
        return packets

    return change


def decode_times_only(packets):
    for packet in packets:
        packet.pts = packet.dts = packet.dts - packets[0].dts if packet is not packets[0] else packet.dts
    packets[0].pts = packets[0].dts = 0
    return packets


def all_marked_key(packets):
    for packet in packets:
        packet.is_keyframe = True
    return packets


def joined(second_start, codec="libx264", **settings):
    """Two broadcast streams end to end, the second with a clock of its own."""

    def make(path):
        halves = [
            write_marked(path, codec, first_mark=mark, stamps=range(start, start + 20), **settings).read_bytes()
            for mark, start in [(0, 100), (20, second_start)]
        ]
        path.write_bytes(b"".join(halves))
        return path

    return make


def cut_from_longer(maker, suffix):
    """A stream that begins with the key frame of an open group, whose leading frames have lost their references."""

    def change(packets):
        key = [number for number, packet in enumerate(packets) if packet.is_keyframe][1]
        return packets[key - 2 * (suffix == ".ts") :]  # a broadcast can be joined at any packet

    return copied(functools.partial(maker, frames=FRAMES + 12, first_mark=-12), suffix, change)


def reconfigured(path):
    """From frame 20 on the stream has other parameter sets, which only the container carries."""
    first = write_marked(path.with_name(f"{path.name}.1.mp4"), frames=20, options={"profile": "baseline"})
    second = write_marked(
        path.with_name(f"{path.name}.2.mp4"), first_mark=20, stamps=range(20, 40), options={"bf": "0"}
    )
    with av.open(str(second)) as reader:
        later = [packet for packet in reader.demux() if packet.size]
        extradata = reader.streams.video[0].codec_context.extradata
        setting = PacketSideData(packet_sidedata_type_from_literal("new_extradata"), len(extradata))
        setting.update(extradata)
        later[0].set_sidedata(setting)
        return remux(first, path, lambda packets: packets + later)


PYRAMID = "b-adapt=0:bframes=3:scenecut=0"
OPEN = f"{PYRAMID}:open-gop=1"
FINE = {"qmax": "3"}

KINDS = {
    "h264.flv": x264(PYRAMID),
    "h264.nut": x264(PYRAMID),
    "h264.avi": x264(PYRAMID),
    "h264.3gp": x264(PYRAMID),
    "h264.m2ts": x264(PYRAMID),
    "bare.h264": x264(PYRAMID),
    "open_gop.ts": x264(OPEN),
    "open_gop.mkv": x264(OPEN),
    "open_gop.avi": x264(OPEN),
    "slices.mp4": x264(f"{PYRAMID}:slices=3:aud=1"),
    "many_b.mp4": x264("b-adapt=0:bframes=16:scenecut=0", gop=36),
    "baseline.mp4": kind(options={"profile": "baseline"}),
    "intra_refresh.mp4": x264("intra-refresh=1:bframes=0:scenecut=0", gop=8),
    "interlaced.mp4": x264(f"{PYRAMID}:interlaced=1"),
    "interlaced.ts": x264(f"{PYRAMID}:interlaced=1"),
    "repeated_headers.mp4": x264(f"{PYRAMID}:repeat-headers=1"),
    "negative_offsets.mp4": x264(PYRAMID, muxer={"movflags": "negative_cts_offsets"}),
    "no_edit_list.mp4": x264(PYRAMID, muxer={"use_editlist": "0"}),
    "dash.mp4": x264(PYRAMID, muxer={"movflags": "dash+global_sidx"}),
    "ten_bit_422.mp4": x264(PYRAMID, pix_fmt="yuv422p10le"),
    "rgb.mp4": kind("libx264rgb", pix_fmt="rgb24"),
    "film.mkv": x264(PYRAMID, rate=Fraction(24000, 1001)),
    "slow.mp4": x264(PYRAMID, rate=1),
    "fast.mkv": x264(PYRAMID, rate=240),
    "decode_times_only.mp4": copied(x264(PYRAMID), ".mp4", decode_times_only),
    "decode_times_only.mkv": copied(x264(PYRAMID), ".mp4", decode_times_only),
    "all_marked_key.mp4": copied(x264(PYRAMID), ".mp4", all_marked_key),
    "all_marked_key_hevc.mp4": copied(x265("scenecut=0"), ".mp4", all_marked_key),
    "wrapping_clock.ts": copied(x264(PYRAMID), ".ts", shifted(2**33 - 70_000)),
    "clock_goes_back.ts": joined(0),
    "clock_leaps.ts": joined(90_000),
    "clock_carries_on.ts": joined(120),
    "cut_open_gop.ts": cut_from_longer(x264(OPEN), ".ts"),
    "cut_open_gop.mkv": cut_from_longer(x264(OPEN), ".mkv"),
    "cut_open_gop.mp4": cut_from_longer(x264(OPEN), ".mp4"),
    "cut_open_gop.h264": cut_from_longer(x264(OPEN), ".ts"),
    "cut_hevc.ts": cut_from_longer(x265("scenecut=0:b-adapt=0:bframes=4"), ".ts"),
    "cut_hevc.mp4": cut_from_longer(x265("scenecut=0:b-adapt=0:bframes=4"), ".mp4"),
    "cut_mpeg2.ts": cut_from_longer(mpeg("mpeg2video"), ".ts"),
    "cut_mpeg4.mkv": cut_from_longer(mpeg("mpeg4"), ".mkv"),
    "reconfigured.flv": reconfigured,
    "reconfigured.mp4": reconfigured,
    "hevc.ts": x265("scenecut=0"),
    "hevc.mkv": x265("scenecut=0"),
    "bare.hevc": x265("scenecut=0"),
    "temporal_layers.mp4": x265("temporal-layers=3:scenecut=0"),
    "decodable_leading.mp4": x265("open-gop=0:radl=2:scenecut=0:min-keyint=12"),
    "twelve_bit.mp4": x265("scenecut=0", pix_fmt="yuv420p12le"),
    "vp8.webm": kind("libvpx", options={"b": "500k"}),
    "vp9.ivf": kind("libvpx-vp9", options={"cpu-used": "8"}),
    "vp9.mp4": kind("libvpx-vp9", options={"cpu-used": "8"}),
    "av1.mkv": kind("libsvtav1", options={"preset": "12", "svtav1-params": "lp=1"}),
    "mpeg1.mpg": mpeg("mpeg1video"),
    "mpeg2.vob": mpeg("mpeg2video"),
    "mpeg2.ts": mpeg("mpeg2video"),
    "mpeg2.mxf": mpeg("mpeg2video"),
    "mpeg2_interlaced.mov": mpeg("mpeg2video", "+ildct+ilme"),
    "mpeg2_closed.mkv": mpeg("mpeg2video", "+cgop"),
    "bare.m2v": mpeg("mpeg2video"),
    "mpeg4.mp4": mpeg("mpeg4"),
    "xvid.avi": mpeg("mpeg4", setup=tagged("XVID")),
    "wmv2.wmv": kind("wmv2", options=FINE),
    "sorenson.flv": kind("flv", options=FINE),
    "mjpeg.avi": kind("mjpeg", pix_fmt="yuvj422p", options=FINE),
    "prores.mov": kind("prores", pix_fmt="yuv422p10le"),
    "ffv1.mkv": kind("ffv1"),
    "png.mov": kind("png", pix_fmt="rgba"),
    "animation.mov": kind("qtrle", pix_fmt="rgb24"),
    "animated.gif": kind("gif", pix_fmt="rgb8"),
    "raw.y4m": kind("rawvideo"),
    "raw.mkv": kind("rawvideo"),
    "raw.avi": kind("rawvideo"),
    "raw_swapped_chroma.avi": kind("rawvideo", setup=tagged("YV12")),
    "raw_bgr.avi": kind("rawvideo", pix_fmt="bgr24"),
}
