"""Reads the frame format of H.264 and HEVC from the parameter sets and the NAL units before the first slice.

As in `codec_headers`, anything that could make the first decoded frame differ raises `Unusual`.
"""

import functools
from collections.abc import Callable, Iterator
from fractions import Fraction

import av
from av.video.codeccontext import VideoCodecContext

from avfeed._base.shortage import raise_if_short
from avfeed._media.containers.unusual import Unusual, require
from avfeed._media.video.codec_headers import PIXEL_ASPECTS, UNSPECIFIED, Bits, ColorTags, PictureFormat, signal_type

Read = Callable[[int, int], bytes]  # up to so many bytes of the first packet, from an offset

_MAX_UNITS = 256
_MAX_METADATA = 1 << 16
_TIMING, _ORIENTATION, _OTHER_TRANSFER = 1, 47, 147  # types of SEI message
_HIGH_PROFILES = (100, 110, 122, 244, 44)


def h264_format(extradata: bytes, stated: ColorTags, read: Read) -> PictureFormat:
    """`extradata` is an `avcC` record, and `stated` are the container's tags."""
    format, timing_bits = _h264_sequence(extradata, stated)
    has_keyframe = False
    for header, unit in _units(read, lambda header: header & 31 in (6, 7, 8)):
        kind = header & 0x9F
        has_keyframe |= kind == 5
        require(kind in (5, 6, 9, 12) or (kind in (7, 8) and unit in extradata))
        for message, body in _messages(unit[1:]) if kind == 6 else ():
            format = _amended(format, message, body)
            if message == _TIMING and timing_bits is not None:
                bits = Bits(body)
                bits.take(timing_bits)
                require(not bits.take(5))  # pic_struct is a whole frame, and no clock timestamp gives a scan type
    require(has_keyframe)
    return format


def hevc_format(extradata: bytes, stated: ColorTags, read: Read) -> PictureFormat:
    """`extradata` is an `hvcC` record, and `stated` are the container's tags."""
    format, has_keyframe = _hevc_sequence(extradata, stated), False
    for header, unit in _units(read, lambda header: header >> 1 in (32, 33, 34, 39)):
        kind = header >> 1
        has_keyframe |= 19 <= kind <= 21
        require(kind in (19, 20, 21, 35, 38, 39, 40) or (32 <= kind <= 34 and unit in extradata))
        for message, body in _messages(unit[2:]) if kind == 39 else ():
            format = _amended(format, message, body)
            require(message != _TIMING or extradata[6] >> 6 == 2)  # The source is progressive.
    require(has_keyframe)
    return format


def _amended(format: PictureFormat, message: int, body: bytes) -> PictureFormat:
    """The format after an SEI message."""
    require(message != _ORIENTATION)
    if message != _OTHER_TRANSFER or body[0] == UNSPECIFIED:
        return format
    return format._replace(colors=format.colors._replace(transfer=body[0]).checked())


def _units(read: Read, is_wanted: Callable[[int], bool]) -> Iterator[tuple[int, bytes]]:
    """The first byte of each unit, and all of its bytes if they are wanted. Each lies behind a 32-bit length."""
    position = 0
    for _ in range(_MAX_UNITS):
        head = read(position, 5)
        if not head:
            require(read(position - 1, 1))
            return
        size = int.from_bytes(head[:4], "big")
        require(size and not (is_wanted(head[4]) and size > _MAX_METADATA))
        yield head[4], read(position + 4, size) if is_wanted(head[4]) else b""
        position += 4 + size
    raise Unusual


def _messages(unit: bytes) -> Iterator[tuple[int, bytes]]:
    """The type and the body of each SEI message. Its type and its size each end at a byte below 255."""
    data, position = _unescaped(unit).rstrip(b"\x00"), 0
    while position < len(data) - 1:
        numbers = [0, 0]
        for which in 0, 1:
            while data[position] == 255:
                numbers[which] += 255
                position += 1
            numbers[which] += data[position]
            position += 1
        kind, size = numbers
        yield kind, data[position : position + size]
        position += size


def _unescaped(unit: bytes) -> bytes:
    return unit.replace(b"\x00\x00\x03", b"\x00\x00")


@functools.lru_cache(1024)  # The clips of a corpus share a few.
def _h264_sequence(extradata: bytes, stated: ColorTags) -> tuple[PictureFormat, int | None]:
    """The format; and the bits before `pic_struct` in a timing message, if those have one."""
    require(extradata[0] == 1 and extradata[4] & 3 == 3 and extradata[5] & 31 == 1 and extradata[8] & 0x9F == 7)
    end = 8 + int.from_bytes(extradata[6:8], "big")
    require(extradata[end])  # There is a PPS.
    bits = Bits(_unescaped(extradata[9:end]))
    profile, chroma = bits.take(24) >> 16, 1
    bits.golomb()
    if profile in _HIGH_PROFILES:
        chroma = bits.golomb()
        require(chroma < 3 or (chroma == 3 and not bits.take()))  # separate_colour_plane_flag
        extra_bits = bits.golomb()
        require(extra_bits == bits.golomb() and extra_bits in (0, 2))
        bits.take()
        for number in range((12 if chroma == 3 else 8) if bits.take() else 0):
            _skip_scaling_list(bits, (16 if number < 6 else 64) if bits.take() else 0)
    else:
        require(profile in (66, 77))
    bits.golomb()
    order_type = bits.golomb()  # With pic_order_cnt_type 2, frames are shown as they are decoded.
    require(order_type in (0, 2))
    if order_type == 0:
        bits.golomb()
    bits.golomb()
    bits.take()
    width, height = 16 * (bits.golomb() + 1), 16 * (bits.golomb() + 1)
    require(bits.take(2) >> 1)  # frame_mbs_only_flag
    if bits.take():
        left, right, top, bottom = (bits.golomb() for _ in range(4))
        require(not left and not top)
        width, height = width - (right << (chroma in (1, 2))), height - (bottom << (chroma == 1))
    format = PictureFormat((height, width), stated, None, 0 if order_type == 2 or profile == 66 else None)
    return _h264_usability(bits, format) if bits.take() else (format, None)


def _skip_scaling_list(bits: Bits, length: int) -> None:
    scale = 8
    for _ in range(length):
        scale = (scale + bits.signed_golomb()) % 256
        if not scale:
            return


def _h264_usability(bits: Bits, format: PictureFormat) -> tuple[PictureFormat, int | None]:
    """Add what `vui_parameters` state."""
    size, colors, aspect, depth = format
    if bits.take():
        code = bits.take(8)
        across, down = divmod(bits.take(32), 1 << 16) if code == 255 else PIXEL_ASPECTS[code]
        aspect = Fraction(across, down) if across and down else None
    bits.take(bits.take())  # overscan
    colors = signal_type(bits, colors)
    for _ in range(2 * bits.take()):  # chroma_sample_loc_type
        bits.golomb()
    bits.take(65 * bits.take())  # timing_info
    delay_bits = 0
    for _ in range(2):
        if bits.take():  # hrd_parameters
            schedules = bits.golomb() + 1
            bits.take(8)
            for _ in range(schedules):
                bits.golomb(), bits.golomb(), bits.take()
            _, removal, output, _ = (bits.take(5) for _ in range(4))
            delay_bits = removal + output + 2
    bits.take(delay_bits > 0)
    has_structure = bits.take()
    if bits.take():  # bitstream_restriction_flag
        bits.take()
        *_, depth, _ = (bits.golomb() for _ in range(6))
        require(depth <= 16)
    return PictureFormat(size, colors, aspect, depth), delay_bits if has_structure else None


@functools.lru_cache(1024)
def _hevc_sequence(extradata: bytes, stated: ColorTags) -> PictureFormat:
    """FFmpeg's decoder reads the parameter sets when it is opened, and needs no packet for that."""
    require(extradata[0] == 1 and extradata[21] & 3 == 3)
    position, counts = 23, [0] * 64
    for _ in range(extradata[22]):
        kind, count = extradata[position] & 63, int.from_bytes(extradata[position + 1 : position + 3], "big")
        counts[kind] += count
        position += 3
        for _ in range(count):
            end = position + 2 + int.from_bytes(extradata[position : position + 2], "big")
            messages = _messages(extradata[position + 4 : end]) if kind == 39 else ()
            require({message for message, _ in messages}.isdisjoint((_TIMING, _ORIENTATION, _OTHER_TRANSFER)))
            position = end
    require(counts[32] == counts[33] == 1 and counts[34])
    decoder = av.CodecContext.create("hevc", "r")
    assert isinstance(decoder, VideoCodecContext)
    decoder.extradata, decoder.thread_count = extradata, 1
    decoder.color_range, decoder.color_trc, decoder.colorspace = stated
    try:
        decoder.open()
    except av.FFmpegError as error:
        raise_if_short(error)
        raise Unusual from None
    colors = ColorTags(decoder.color_range, decoder.color_trc, decoder.colorspace)
    return PictureFormat((decoder.height, decoder.width), colors, decoder.sample_aspect_ratio, decoder.reorder_depth)
