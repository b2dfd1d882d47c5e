"""Parses the stream headers of MPEG-4 part 2: the visual object, and the video object layer (VOL)."""

import functools
import re
from fractions import Fraction
from typing import NamedTuple

from avfeed._media.containers.unusual import require, unless_unusual
from avfeed._media.video.codec_headers import PIXEL_ASPECTS, Bits, ColorTags, PictureFormat, signal_type

IS_PACKED = re.compile(rb"\x00\x00\x01\xb2DivX\d+(?:b|Build)\d+p")  # some packets of such a stream hold two frames

_START_CODE = b"\x00\x00\x01"
_VISUAL_OBJECT = 0xB5
_LAYER = re.compile(rb"\x00\x00\x01[\x20-\x2f](.{4,20})", re.DOTALL)
_SIMPLE_OBJECTS = (1, 17)  # FFmpeg assumes that these have no B-frames, unless the header says otherwise
_STUDIO_OBJECTS = (14, 15)  # these have another syntax
_EXTENDED_ASPECT = 15


class Layer(NamedTuple):
    format: PictureFormat
    clock_rate: int  # ticks per second


class _LayerStart(NamedTuple):
    """The fields of a VOL up to its clock rate, not yet validated."""

    object_type: int
    aspect_code: int
    extended_aspect: int
    chroma_format: int | None  # this and `low_delay` are None without vol_control_parameters
    low_delay: int | None
    shape: int
    clock_rate: int


@functools.lru_cache(256)
def parse_headers(headers: bytes) -> Layer:
    """Parse the headers that precede the first frame. Call it within `unless_unusual`."""
    colors, layers = ColorTags(), []
    for unit in headers.split(_START_CODE)[1:]:
        bits = Bits(unit[1:40])
        if unit[0] == _VISUAL_OBJECT:
            bits.take(7 * bits.take())
            require(bits.take(4) == 1)
            colors = signal_type(bits, colors)
        elif 0x20 <= unit[0] <= 0x2F:
            layers.append(_parse_layer(bits, colors))
    require(len(layers) == 1)
    return layers[0]


def find_clock_rate(data: bytes) -> int:
    """Return the clock rate of the first VOL in `data`, even an unusual one; or 0 if there is none."""
    layer = _LAYER.search(data)
    start = unless_unusual(_parse_layer_start, Bits(layer[1])) if layer else None
    return start.clock_rate if start else 0


def time_bits(clock_rate: int) -> int:
    """The number of bits in which a frame's header stores its time."""
    return max((clock_rate - 1).bit_length(), 1)


def _parse_layer_start(bits: Bits) -> _LayerStart:
    object_type = bits.take(9) & 255
    bits.take(7 * bits.take())  # the optional version and priority
    aspect_code = bits.take(4)
    extended_aspect = bits.take(16) if aspect_code == _EXTENDED_ASPECT else 0
    chroma_format = low_delay = None
    if bits.take():  # vol_control_parameters
        chroma_format, low_delay = bits.take(2), bits.take()
        bits.take(79 * bits.take())  # vbv_parameters
    shape = bits.take(2)
    require(bits.take())  # a marker bit
    return _LayerStart(object_type, aspect_code, extended_aspect, chroma_format, low_delay, shape, bits.take(16))


def _parse_layer(bits: Bits, colors: ColorTags) -> Layer:
    start = _parse_layer_start(bits)
    require(start.object_type not in _STUDIO_OBJECTS and start.shape == 0 and start.clock_rate)  # 0: rectangular
    if start.aspect_code == _EXTENDED_ASPECT:
        across, down = divmod(start.extended_aspect, 256)
    else:
        across, down = PIXEL_ASPECTS[:6][start.aspect_code]
    if start.low_delay is None:
        require(start.object_type in _SIMPLE_OBJECTS)
        reorder_depth = 0
    else:
        require(start.chroma_format == 1)  # 4:2:0
        reorder_depth = 1 - start.low_delay
    bits.take()  # a marker bit
    bits.take(time_bits(start.clock_rate) * bits.take())  # fixed_vop_time_increment
    width, height = bits.take(14) & 0x1FFF, bits.take(14) & 0x1FFF
    require(bits.take(2) == 2)  # not interlaced
    aspect = Fraction(across, down) if across and down else None
    return Layer(PictureFormat((height, width), colors, aspect, reorder_depth), start.clock_rate)
