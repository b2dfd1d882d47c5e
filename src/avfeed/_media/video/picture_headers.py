"""Reads the type and the timestamp from the header of an MPEG-1, MPEG-2 or MPEG-4 frame, to detect corruption.

A decoder orders these frames by their type alone, so a corrupt header silently moves the neighboring frames.
"""

import re
from itertools import pairwise

from avfeed._media.video.mpeg4_headers import find_clock_rate, time_bits

_PICTURE = re.compile(rb"\x00\x00\x01\x00(..)", re.DOTALL)
_PLANE = re.compile(rb"\x00\x00\x01\xb6(.{1,4})", re.DOTALL)
_PLANE_OR_LEADER = re.compile(rb"\x00\x00\x01(?:[\x00-\x2f\xb0-\xb5]|\xb6(?!.\x00\x00))", re.DOTALL)


class HeaderTimes:
    """The times in the headers of one stream's packets."""

    def __init__(self, codec: str, extradata: bytes, fps: float) -> None:
        self._codec, self._fps = codec, fps
        self._clock_rate = find_clock_rate(extradata)
        self._times: dict[int, float] = {}  # by packet, in frames, from the start of a GOP or of a second

    def add(self, number: int, packet: bytes) -> None:
        if self._codec in ("mpeg1video", "mpeg2video") and (header := _PICTURE.search(packet)):
            self._times[number] = int.from_bytes(header[1], "big") >> 6
        elif self._codec == "mpeg4":
            self._clock_rate = find_clock_rate(packet) or self._clock_rate
            header, width = _PLANE.search(packet), time_bits(self._clock_rate)
            if header and self._clock_rate and (ticks := re.match(f"..1*01(.{{{width}}})", _bits(header[1]))):
                self._times[number] = int(ticks[1], 2) * self._fps / self._clock_rate

    def contradicts(self, order: list[int], place: int) -> bool:
        """Whether the frame at this place in the display order states a time that fits neither neighbour's."""
        times = [self._times.get(number) for number in order[max(place - 1, 0) : place + 2]]
        steps = [b - a for a, b in pairwise(times) if a is not None and b is not None]
        period = self._fps if self._codec == "mpeg4" else 1024
        return bool(steps) and not any(abs(step % period - 1) < 0.25 for step in steps)


def is_b_frame(codec: str, packet: bytes) -> bool:
    """Whether the header of a packet's first frame says that it is a B-frame."""
    if codec == "mpeg4":
        return bool((header := _PLANE.search(packet)) and header[1][0] >> 6 == 2)
    return bool((header := _PICTURE.search(packet)) and header[1][1] >> 3 & 7 == 3)


def starts_with_header(packet: bytes) -> bool:
    """Whether a packet of MPEG-4 starts with a header that has not been destroyed."""
    return bool(_PLANE_OR_LEADER.match(packet))


def _bits(data: bytes) -> str:
    return "".join(f"{byte:08b}" for byte in data)
