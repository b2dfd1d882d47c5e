"""Reads a video's orientation, HDR transfer function, interlacing and pixel aspect ratio from its first frame."""

from typing import Any

import av
import numpy as np
from av.sidedata.sidedata import Type
from av.video.stream import VideoStream

from avfeed._media.pyav_faults import codec_tag, side_data

HDR_TRANSFERS = {16: "PQ", 18: "HLG"}  # by FFmpeg's number
_DOLBY_VISION_TAGS = ("dvh1", "dvhe", "dva1", "dvav", "dav1")
_FIELD_ORDERS = range(2, 6)  # FFmpeg's numbers for interlaced video


def orientation(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
    """The nearest of the eight right-angled orientations to the display matrix."""
    matrix = side_data(frame, Type.DISPLAYMATRIX)
    if matrix is None:
        return False, False, False
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    return right_angles(a, b, c, d)


def right_angles(a: int, b: int, c: int, d: int) -> tuple[bool, bool, bool]:
    """The `turn` of a matrix by which a stored point (x, y) is shown at (a x + c y, b x + d y)."""
    return (True, b < 0, c < 0) if abs(b) + abs(c) > abs(a) + abs(d) else (False, d < 0, a < 0)


def oddity_columns(stream: VideoStream, frame: av.VideoFrame, transfer: int) -> dict[str, Any]:
    """The catalog's hidden columns for what `check` reports. `transfer` is the container's tag."""
    context = stream.codec_context
    columns: dict[str, Any] = {}
    if codec_tag(context) in _DOLBY_VISION_TAGS or side_data(frame, Type.DOVI_METADATA, Type.DOVI_RPU_BUFFER):
        columns["_hdr"] = "Dolby Vision"
    elif hdr := HDR_TRANSFERS.get(frame.color_trc) or HDR_TRANSFERS.get(transfer):
        columns["_hdr"] = hdr
    # H.264, HEVC and MPEG-2 mark each frame; for many other codecs only the container knows.
    field_order = getattr(context, "field_order", 0) if context.name not in ("h264", "hevc", "mpeg2video") else 0
    if frame.interlaced_frame or field_order in _FIELD_ORDERS:
        columns["_interlaced"] = True
    aspect = stream.sample_aspect_ratio
    if aspect and round(frame.width * aspect) != frame.width:
        columns["_pixel_aspect"] = float(aspect)
    return columns
