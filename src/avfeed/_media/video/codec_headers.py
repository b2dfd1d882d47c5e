"""Reads the frame size and color tags from VP8, VP9 and AV1 headers, without decoding a frame.

Each function raises `Unusual` for anything that could make the first decoded frame differ from its result. Fields are
read in the order of each standard's syntax tables, and the comments use the standard's names.
"""

from fractions import Fraction
from typing import NamedTuple

from avfeed._media.containers.unusual import Unusual, require

LIMITED_RANGE, FULL_RANGE = 1, 2  # FFmpeg's numbers
UNSPECIFIED = 2  # as a transfer function or a matrix
PIXEL_ASPECTS = (  # by H.264's number; MPEG-4 has the first six
    *((0, 1), (1, 1), (12, 11), (10, 11), (16, 11), (40, 33), (24, 11), (20, 11), (32, 11)),
    *((80, 33), (18, 11), (15, 11), (64, 33), (160, 99), (4, 3), (3, 2), (2, 1)),
)


class ColorTags(NamedTuple):
    """Color tags, as FFmpeg's enum values. The defaults mean unspecified."""

    range: int = 0
    transfer: int = UNSPECIFIED
    matrix: int = UNSPECIFIED

    def checked(self) -> "ColorTags":
        """Raise `Unusual` for reserved values, which FFmpeg may or may not replace."""
        require(0 < self.transfer <= 18 and self.matrix <= 14 and 3 not in (self.transfer, self.matrix))
        return self


class PictureFormat(NamedTuple):
    """The format of a stream's decoded frames."""

    size: tuple[int, int]  # height and width
    colors: ColorTags
    pixel_aspect: Fraction | None = None
    reorder_depth: int | None = 0  # None if only decoding shows it


class Bits:
    """Reads bit fields from bytes, most significant bit first."""

    def __init__(self, data: bytes) -> None:
        self._value, self._left = int.from_bytes(data, "big"), 8 * len(data)

    def take(self, count: int = 1) -> int:
        self._left -= count
        if self._left < 0:
            raise Unusual
        return self._value >> self._left & ((1 << count) - 1)

    def golomb(self) -> int:
        """Read an unsigned Exp-Golomb code."""
        zeros = self._left - (self._value & ((1 << self._left) - 1)).bit_length()
        require(zeros < 32)
        return self.take(2 * zeros + 1) - 1

    def signed_golomb(self) -> int:
        number = self.golomb()
        return (number + 1) // 2 if number & 1 else -number // 2


def signal_type(bits: Bits, colors: ColorTags) -> ColorTags:
    """Update the color tags from the optional `video_signal_type` of H.264 or MPEG-4."""
    if bits.take():
        colors = colors._replace(range=FULL_RANGE if bits.take(4) & 1 else LIMITED_RANGE)
        if bits.take():
            colors = ColorTags(colors.range, *divmod(bits.take(24) & 0xFFFF, 256)).checked()
    return colors


def vp8_format(keyframe: bytes, stated: ColorTags) -> PictureFormat:
    """A keyframe has three bytes of flags, a start code, and each side in 14 bits."""
    require(keyframe[0] & 0x11 == 0x10 and keyframe[3:6] == b"\x9d\x01\x2a")  # a keyframe that is shown
    width, height = (int.from_bytes(keyframe[at : at + 2], "little") & 0x3FFF for at in (6, 8))
    return PictureFormat((height, width), stated)


def vp9_format(keyframe: bytes, stated: ColorTags) -> PictureFormat:
    """From the uncompressed header of a keyframe. `stated` are the container's tags."""
    bits = Bits(keyframe[:16])
    require(bits.take(2) == 2)  # frame_marker
    profile = bits.take() + 2 * bits.take()
    bits.take(profile == 3)
    require(bits.take(3) == 0b001)  # not show_existing_frame; a keyframe; show_frame
    bits.take()
    require(bits.take(24) == 0x498342)
    bits.take(profile >= 2)  # ten_or_twelve_bit
    matrix = (2, 5, 1, 6, 7, 9)[bits.take(3)]
    colors = ColorTags(FULL_RANGE if bits.take() else LIMITED_RANGE, stated.transfer, matrix)
    bits.take(3 * (profile & 1))  # subsampling
    width, height = bits.take(16) + 1, bits.take(16) + 1
    return PictureFormat((height, width), colors)


def av1_format(first_packet: bytes, stated: ColorTags) -> PictureFormat:
    """Parse the sequence header and the keyframe header among the OBUs of the first packet."""
    position, sequence = 0, None
    while True:
        kind, flags = divmod(first_packet[position], 8)
        require(flags == 2)  # It has a size, and no layers.
        size = shift = 0
        while not shift or first_packet[position] & 0x80:
            position += 1
            size, shift = size | (first_packet[position] & 0x7F) << shift, shift + 7
        body = first_packet[position + 1 : position + 1 + min(size, 64)]
        position += 1 + size
        if kind == 1:
            sequence = body
        elif kind in (3, 6) and sequence:
            return _av1_keyframe(Bits(sequence), Bits(body[:8]), stated)
        else:
            require(kind == 2 or (kind == 5 and body[0] != 4))  # a delimiter, or metadata that is not Dolby Vision's


def _av1_keyframe(bits: Bits, frame: Bits, stated: ColorTags) -> PictureFormat:
    profile = bits.take(3)
    require(not bits.take(3))  # neither a still picture, nor timing_info
    has_delays = bits.take()
    require(not bits.take(17))  # one operating point, with all layers
    bits.take(bits.take(5) > 7)  # seq_level_idx, seq_tier
    bits.take(4 * (has_delays and bits.take()))
    width_bits, height_bits = bits.take(4) + 1, bits.take(4) + 1
    width, height = bits.take(width_bits) + 1, bits.take(height_bits) + 1
    require(not bits.take())  # frame_id_numbers_present_flag
    bits.take(7)
    has_order_hints = bits.take()
    bits.take(2 * has_order_hints)
    screen_tools = 2 if bits.take() else bits.take()  # 2: each frame chooses
    integer_motion = 2 if not screen_tools or bits.take() else bits.take()
    hint_bits = bits.take(3) + 1 if has_order_hints else 0
    has_superres = bits.take(3) >> 2
    bits.take(bits.take() and profile == 2)  # high_bitdepth, twelve_bit
    bits.take(profile != 1)  # mono_chrome
    transfer, matrix = divmod(bits.take(24) & 0xFFFF, 256) if bits.take() else stated[1:]
    require(matrix)  # RGB states no range.
    colors = ColorTags(FULL_RANGE if bits.take() else LIMITED_RANGE, transfer, matrix)

    require(frame.take(4) == 0b0001)  # not show_existing_frame; a keyframe; show_frame
    frame.take()
    frame.take(bool(frame.take() if screen_tools == 2 else screen_tools) and integer_motion == 2)
    require(not frame.take())  # frame_size_override_flag
    frame.take(hint_bits)
    frame.take(3 * (has_superres and frame.take()))
    require(not frame.take())  # render_and_frame_size_different
    return PictureFormat((height, width), colors.checked())
