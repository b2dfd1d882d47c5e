"""Finds the display order of MPEG-4 part 2 frames from their headers, without decoding.

A stream begins with a layer header (VOL). Each frame (VOP) begins with a start code, its type and its time. A VOP that
is "not coded" (N-VOP) produces no frame. A packed stream stores a B-frame in the packet of the previous frame. The
decoder holds it until the next packet, so each later B-frame is also one packet late, until an N-VOP fills the gap.
"""

import re

import numpy as np
from numpy.typing import NDArray

from avfeed._media.containers.timeline import Ticks
from avfeed._media.containers.unusual import require
from avfeed._media.video.mpeg4_headers import IS_PACKED, parse_headers, time_bits
from avfeed._media.video.ordering import SHORT_PACKET
from avfeed._media.video.tables import Packets

_VOP, _GOP = b"\x00\x00\x01\xb6", b"\x00\x00\x01\xb3"
_GOP_SIZE = 7
_HEAD = 8  # bytes of a VOP that hold all that is needed
_I, _B = 0, 2
_MAX_PLACEHOLDER = 7  # bytes; the decoder of a packed stream holds back nothing so short
_NO_FRAME = b"\x40\x00\x00\x00\x00\x00\x00\x00"  # reads as a VOP that is not coded
_IS_DIVX_OR_XVID = re.compile(rb"\x00\x00\x01\xb2(?:DivX\d+(?:b|Build)|XviD)\d")
_LEADING_ONES = np.array([8 - (255 - byte).bit_length() for byte in range(256)], np.uint64)

_Piece = tuple[int, int, bytes]  # its position in the file, its size, and the first bytes of its VOP


class Mpeg4Stream:
    """Collects a stream's packets with `add`, and returns their display order from `finish`."""

    def __init__(self, extradata: bytes, first_packet: bytes) -> None:
        """`extradata` is the container's, if it has any."""
        self._headers = _headers_of(first_packet[: max(first_packet.find(_VOP), 0)])
        self.extradata = extradata or self._headers
        self.format, self._clock_rate = parse_headers(self.extradata)
        require(not self._headers or parse_headers(self._headers) == (self.format, self._clock_rate))
        self._is_packed = bool(IS_PACKED.search(extradata + self._headers))
        self._has_delays = bool(_IS_DIVX_OR_XVID.search(extradata + self._headers))  # which are packets of one byte
        self._pieces: list[_Piece] = []  # for each packet, the VOP that the decoder processes at that point
        self._held: _Piece | None = None

    def add(self, data: bytes, start: int, stop: int, position: int) -> None:
        """The next packet is `data[start:stop]`, and lies at `position` in the file."""
        vop, size, held = start, stop - start, self._held
        if data[start : start + 4] != _VOP:
            if size == 1 and self._has_delays:
                self._pieces.append(held or (position, size, _NO_FRAME))
                self._held = None
                return
            vop = data.find(_VOP, start, stop)
            require(vop > 0 and not held and _headers_of(data[start:vop]) in (b"", self._headers, self.extradata))
        head = data[vop + 4 : vop + 4 + _HEAD] if vop + 4 + _HEAD <= stop else data[vop + 4 : stop].ljust(_HEAD, b"\0")
        if held:
            self._pieces.append(held)
            self._held = (position, size, head) if size > _MAX_PLACEHOLDER and head[0] >> 6 == _B else None
            # Unless it is held back in turn, this packet is dropped, so it must be an N-VOP.
            require(self._held or size <= _MAX_PLACEHOLDER or (head[0] & 0x40 and size <= _HEAD + 4))
            return
        if self._is_packed and (second := data.rfind(_VOP, vop + 4, stop)) > 0:
            require(stop - second > _MAX_PLACEHOLDER and data[second + 4] >> 6 == _B)
            size = second - start
            self._held = position + size, stop - second, data[second + 4 : stop][:_HEAD].ljust(_HEAD, b"\0")
        self._pieces.append((position, size, head))

    def finish(self, stamps: Ticks) -> tuple[Packets, Ticks]:
        """The packets, unpacked so that each holds one VOP; and those that give frames, in display order."""
        starts, sizes, heads = zip(*self._pieces, strict=True)
        kind, ticks, is_coded = _parse_vops(b"".join(heads), self._clock_rate)
        size = np.array(sizes, np.int64)
        require(kind[0] == _I and is_coded[0])
        require(size[~is_coded].max(initial=0) <= SHORT_PACKET)  # A longer one is a frame with a damaged header.
        (order,) = is_coded.nonzero()
        is_b = kind[order] == _B
        if self.format.reorder_depth:
            # Any other frame is displayed when the next such one is decoded. The first's B-frames lack a reference.
            anchors = (~is_b).cumsum()
            order = order[(2 * anchors - is_b).argsort(kind="stable")[np.count_nonzero(is_b[anchors == 1]) :]]
            steps = np.diff(ticks[order]) % self._clock_rate
            # A damaged type would move a frame's neighbours, which their times show.
            require(len(steps) and 0 < steps.min() <= steps.max() < self._clock_rate / 2)
        else:
            require(not is_b.any())
            if not is_coded[-1] and sizes[-1] > 1:  # For an N-VOP at the very end, the decoder repeats the last frame.
                order = np.append(order, len(sizes) - 1)
        return Packets(np.array(starts, np.int64), size, stamps, (kind == _I) & is_coded), order


def _headers_of(prefix: bytes) -> bytes:
    """Return the headers that precede a VOP, without any GOP header, which holds only a time."""
    gop = prefix.find(_GOP)
    require(gop < 0 or len(prefix) - gop <= _GOP_SIZE + 1)
    return prefix if gop < 0 else prefix[:gop]


def _parse_vops(heads: bytes, clock_rate: int) -> tuple[Ticks, Ticks, NDArray[np.bool_]]:
    """A VOP has its type (2 bits), a 1 for each second passed, a 0, a 1, the ticks, a 1, and whether it is coded."""
    bits, width = np.frombuffer(heads, ">u8").astype(np.uint64), time_bits(clock_rate)
    seconds = _LEADING_ONES[(bits >> np.uint64(54)).astype(np.uint8)]
    fields = (bits << (seconds + np.uint64(3)) >> np.uint64(61 - width)).astype(np.int64)
    markers = 1 << (width + 2) | 2
    require(((fields & markers == markers) | (fields == 0)).all() and seconds.max() < 8)
    return (bits >> np.uint64(62)).astype(np.int64), fields >> 2 & ((1 << width) - 1), fields & 1 == 1
