"""Indexes the video of an ordinary MP4 from its header and the first bytes of its first packet, without decoding.

The result equals the index that `indexing` builds with FFmpeg, which handles every file that is declined here.
"""

from fractions import Fraction
from struct import unpack_from

import numpy as np

from avfeed._media.audio.mp4_track import soundtrack_columns
from avfeed._media.containers.mp4_movie import Boxes, Samples, Track, box_types, esds_extradata, read_movie, split_boxes
from avfeed._media.containers.read_ahead import ReadAhead
from avfeed._media.containers.timeline import Ticks, is_rising
from avfeed._media.containers.unusual import require
from avfeed._media.video.appearance import right_angles
from avfeed._media.video.codec_headers import FULL_RANGE, LIMITED_RANGE, ColorTags, PictureFormat
from avfeed._media.video.from_headers import HeaderIndex, Stream, frame_times, index_from_headers, picture_format
from avfeed._media.video.mpeg4 import Mpeg4Stream
from avfeed._media.video.ordering import MAX_REORDER, reorder_depth
from avfeed._media.video.packet_list import MAX_HEADERS
from avfeed._media.video.tables import Packets
from avfeed._storage import Blob

_CODECS = {  # by tag: the codec, and the box with its extradata
    b"avc1": ("h264", b"avcC"),
    b"hvc1": ("hevc", b"hvcC"),
    b"hev1": ("hevc", b"hvcC"),
    b"av01": ("av1", b"av1C"),
    b"vp09": ("vp9", None),
    b"mp4v": ("mpeg4", b"esds"),
}
_IN_DESCRIPTION = box_types("avcC hvcC av1C vpcC esds pasp colr btrt fiel clap gama chrm mdcv clli uuid")
_DESCRIPTION_SIZE = 78  # before its boxes
_MPEG4_VIDEO = 0x20


def index_mp4(blob: Blob) -> HeaderIndex:
    """Index an MP4 or QuickTime file. Call it within `unless_unusual`."""
    track, audio = read_movie(blob)
    samples = track.samples()
    codec, extradata_box = _CODECS[track.codec_tag]
    boxes = split_boxes(track.description[_DESCRIPTION_SIZE:], _IN_DESCRIPTION)
    extradata = boxes[extradata_box] if extradata_box else b""
    stated = _stated_colors(boxes)
    if codec == "mpeg4":
        extradata = esds_extradata(extradata, _MPEG4_VIDEO)
        format, coded_order = _walk_mpeg4(blob, extradata, samples)
    else:
        format = picture_format(blob, codec, extradata, stated, samples.offset.item(0), samples.size.item(0))
    require(format.size[::-1] == unpack_from(">24xHH", track.description) and boxes.get(b"fiel", b"\x01")[0] == 1)

    offsets, key = track.display_offsets(), track.keyframes()
    pts = samples.dts if offsets is None else samples.dts + offsets
    order = pts.argsort(kind="stable")
    stamps = pts[order]
    require(key[0] and order[0] == 0 and is_rising(stamps))
    depth = 0 if offsets is None else reorder_depth(order)
    require(not depth or np.abs(order - np.arange(len(order))).max() <= MAX_REORDER)
    # A stream that was copied from AVI has B-frames, but only DTS.
    require(depth or format.reorder_depth == 0 or (offsets is not None and offsets[0] > 0))
    _require_pictures(track, samples)
    first, stop, origin = _shown_range(track, stamps, (pts + samples.duration)[key], offsets is not None or key[-1])
    require(codec != "mpeg4" or np.array_equal(order[first:stop], coded_order))

    shown, stamps = order[first:stop], stamps[first:stop]
    timing = frame_times(
        stamps - stamps[0],
        Fraction(1, track.timescale),
        Fraction(track.timescale * track.count, track.duration),
        _base_rate(track),
        samples.duration.item(shown[-1]),
    )
    aspect = _pixel_aspect(track, boxes, format)
    stream = Stream(
        codec=codec,
        codec_tag=track.codec_tag.decode(),
        extradata=extradata,
        format=PictureFormat(format.size, format.colors, aspect, max(format.reorder_depth or 0, depth)),
        stated=stated,
        turn=right_angles(*track.matrix()),
        origin=origin,
        soundtrack={} if audio is None else soundtrack_columns(blob, audio, origin),
    )
    packets = Packets(samples.offset, samples.size, samples.dts, key)
    return HeaderIndex(index_from_headers(blob, stream, packets, order, shown, timing), reads_all=codec == "mpeg4")


def _walk_mpeg4(blob: Blob, extradata: bytes, samples: Samples) -> tuple[PictureFormat, Ticks]:
    """The format and the display order. Only its own header tells whether a packet of MPEG-4 part 2 gives a frame."""
    file = ReadAhead(blob)
    pictures = Mpeg4Stream(extradata, file.read(samples.offset.item(0), samples.size.item(0)))
    require(is_rising(samples.offset))
    for position, size in zip(samples.offset.tolist(), samples.size.tolist(), strict=True):
        data, start, _ = file.move(position, size)
        pictures.add(data, position - start, position - start + size, position)
    packets, order = pictures.finish(samples.dts)
    require(np.array_equal(packets.size, samples.size))
    return pictures.format, order


def _stated_colors(boxes: Boxes) -> ColorTags:
    """Read the container's color tags. If several boxes have them, the last one wins."""
    colors = ColorTags()
    for kind, body in boxes.items():
        if kind == b"vpcC":
            require(body[0] == 1)
            colors = ColorTags(FULL_RANGE if body[6] & 1 else LIMITED_RANGE, body[8], body[9])
        elif kind == b"colr" and body[:4] in (b"nclx", b"nclc"):
            color_range = colors.range
            if body[:4] == b"nclx":
                color_range = FULL_RANGE if body[10] >> 7 else LIMITED_RANGE
            colors = ColorTags(color_range, *unpack_from(">6xHH", body))
    return colors.checked()


def _pixel_aspect(track: Track, boxes: Boxes, format: PictureFormat) -> Fraction | None:
    """Return the pixel aspect ratio. The container's value overrides the codec's."""
    across, down = unpack_from(">ii", boxes.get(b"pasp", bytes(8)))
    if across == down > 0:
        return None
    if across and down:
        return Fraction(across, down)
    height, width = track.stated_size()
    if height and width and (height, width) != format.size:
        return Fraction(width * format.size[0], height * format.size[1])
    return format.pixel_aspect


def _require_pictures(track: Track, samples: Samples) -> None:
    """Decline a track that may have a header-only sample. A very short sample duration is the sign of one."""
    if 4 * track.count * min(duration for _, duration in track.duration_runs) < track.duration:
        brief = np.flatnonzero(4 * track.count * samples.duration < track.duration)
        suspects = np.concatenate([brief, brief + 1]).clip(max=track.count - 1)
        require(samples.size[suspects].min() > MAX_HEADERS)


def _shown_range(track: Track, stamps: Ticks, key_ends: Ticks, passes_last_key: bool) -> tuple[int, int, float]:
    """Which of the frames at these ascending times the edit shows, and the movie's time at the first of them."""
    tick = 1 / track.timescale
    if track.edit is None:
        return 0, len(stamps), stamps.item(0) * tick
    delay, start, duration = track.edit
    first, stop = stamps.searchsorted([start, start + duration]).tolist()
    # FFmpeg lists nothing before the GOP in which the edit starts, and stops at a keyframe that reaches its end;
    # with B-frames, at the second such.
    inner_ends = key_ends[:-1] if passes_last_key else key_ends
    require(stop - first > 1 and (not len(inner_ends) or inner_ends[-1] < start + duration))
    require(not first or len(key_ends) == 1 or key_ends[1] > stamps[first + 1])
    return first, stop, delay * tick + (stamps.item(first) - start if first else 0) * tick


def _base_rate(track: Track) -> Fraction | None:
    """The frame rate, if all frames but the last have one duration."""
    (_, duration), *others = track.duration_runs
    is_steady = not others or (len(others) == 1 and others[0][0] == 1)
    return Fraction(track.timescale, duration) if is_steady else None
