"""Writes videos whose k-th frame shows the number k, in any codec and container that PyAV has."""

from fractions import Fraction

import av
import numpy as np

from tests.support.picture_marks import draw_picture

_QUIET = {"libx265": {"x265-params": "log-level=none:pools=none:frame-threads=1"}}


def write_marked(
    path,
    codec="libx264",
    *,
    frames=40,
    first_mark=0,
    size=(96, 64),
    rate=25,
    gop=12,
    pix_fmt="yuv420p",
    options=None,
    format=None,
    muxer=None,
    stamps=None,
    setup=None,
    draw=draw_picture,
):
    """`size` is (width, height). `stamps` are the frames' times in 1/rate s. `setup(stream)` runs before encoding."""
    options = dict(options or {})
    for name, value in _QUIET.get(codec, {}).items():
        options[name] = ":".join(filter(None, [value, options.get(name)]))
    with open(path, "wb") as file, av.open(file, "w", format=format, container_options=muxer) as container:
        stream = container.add_stream(codec, rate=rate, options=options)
        stream.width, stream.height = size
        stream.pix_fmt, stream.gop_size, stream.thread_count = pix_fmt, gop, 1
        if setup:
            setup(stream)
        for number, stamp in enumerate(range(frames) if stamps is None else stamps):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(draw((first_mark + number) % 4096, *size)), "rgb24")
            frame = frame.reformat(format=pix_fmt, threads=1, dst_color_range="JPEG" if "yuvj" in pix_fmt else None)
            frame.pts, frame.time_base = stamp, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def remux(source, path, change=lambda packets: packets, *, format=None, muxer=None):
    """Copy a file's video packets, after `change(packets)`, into another container."""
    with av.open(str(source)) as reader, av.open(str(path), "w", format=format, container_options=muxer) as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0], opaque=True)
        for packet in change([packet for packet in reader.demux(video=0) if packet.size]):
            packet.stream = stream
            writer.mux(packet)
    return path


def decode_in_order(path):
    """Every frame by PyAV's plain sequential decoding, as uint8 [T, 3, H, W]."""
    with open(path, "rb") as file, av.open(file) as container:
        stream = container.streams.video[0]
        stream.thread_count = 1
        frames = [frame.to_ndarray(format="rgb24", threads=1) for frame in container.decode(stream)]
    return np.stack(frames).transpose(0, 3, 1, 2)
