"""Reads the NAL headers of H.264 and HEVC packets, to find non-reference frames and zeroed-out data.

A packet is a sequence of NAL units, each behind its length (MP4, Matroska) or behind the start code 00 00 01.
Whatever is not understood counts as needed, so that the decoder sees it.
"""

import re

from avfeed._media.containers.framing import ZEROS

_START_CODE = re.compile(b"\x00\x00\x01")
_SEI_HEADER = re.compile(rb"\xff*[^\xff](\xff*[^\xff])")

# A NAL unit's role: needed; a non-reference slice; metadata such as SEI, AUD or filler; a parameter set.
_NEEDED, _NON_REFERENCE, _METADATA, _PARAMETERS = range(4)
_HEVC_SPS = 33
_MAX_LONE_PARAMETERS = 12  # bytes; all but a PPS come in sets


def _h264_role(header: int) -> int:
    kind = header & 0x9F  # with the forbidden bit
    if kind == 1:
        return _NEEDED if header & 0x60 else _NON_REFERENCE
    if kind in (7, 8, 13, 15):
        return _PARAMETERS
    return _METADATA if kind in (6, 9, 12) else _NEEDED


def _hevc_role(header: int) -> int:
    kind = header >> 1  # with the forbidden bit
    if kind in (0, 2, 4, 6, 8):
        return _NEEDED if header & 1 else _NON_REFERENCE
    if kind in (32, 33, 34):
        return _PARAMETERS
    return _METADATA if kind in (35, 38, 39, 40, 62) else _NEEDED


_ROLES = {"h264": bytes(map(_h264_role, range(256))), "hevc": bytes(map(_hevc_role, range(256)))}
NAL_CODECS = frozenset(_ROLES)


def _is_sei(body: bytes) -> bool:
    """Whether these are messages, then one last byte. A message's type and size each end at a byte below 255."""
    body, position = body.replace(b"\x00\x00\x03", b"\x00\x00"), 0
    while header := _SEI_HEADER.match(body, position):
        position = header.end() + sum(header[1])
    return position == len(body) - 1


class NalReader:
    """Parses the packets sent to one decoder, and tracks their parameter sets."""

    def __init__(self, codec: str, extradata: bytes) -> None:
        self._roles = _ROLES[codec]
        self._hevc = codec == "hevc"
        self._length_size = 0
        # In HEVC a "non-reference" picture may still serve higher temporal layers, so only the top one is skipped.
        self._layers = 0
        self.saw_parameters = False  # whether a packet has changed what the extradata told the decoder
        where = 21 if self._hevc else 4
        if len(extradata) > where and extradata[0] == 1:
            self._length_size = (extradata[where] & 3) + 1
            self._layers = extradata[where] >> 3 & 7 if self._hevc else 0

    def is_leaf(self, packet: bytes | memoryview) -> bool:
        """Whether this packet is a non-reference frame, so that skipping it changes no other frame."""
        leaf = needed = False
        for start in self._unit_starts(packet):
            if start + 2 > len(packet):
                return False
            role = self._roles[packet[start]]
            if role == _NON_REFERENCE and (not self._hevc or packet[start + 1] == self._layers > 0):
                leaf = True
            elif role != _METADATA:
                needed = True
                if role == _PARAMETERS:
                    self.saw_parameters = True
                    if self._hevc and packet[start] >> 1 == _HEVC_SPS and start + 2 < len(packet):
                        self._layers = max(self._layers, (packet[start + 2] >> 1 & 7) + 1)
        return leaf and not needed

    def holds_no_picture(self, packet: bytes) -> bool:
        """Whether a packet has only parameter sets, delimiters and well-formed SEI: not even a damaged slice."""
        starts = self._unit_starts(packet)
        ends = self._unit_ends(packet, starts)
        roles = [self._roles[packet[start]] for start in starts if start < len(packet)]
        if roles.count(_PARAMETERS) == 1 and len(packet) > _MAX_LONE_PARAMETERS:  # more likely a damaged slice
            return False
        for start, end in zip(starts, ends, strict=False):
            if start >= end:
                return False
            role, body = self._roles[packet[start]], packet[start + 1 + self._hevc : end].rstrip(b"\x00")
            if not (
                role == _PARAMETERS or (role != _NON_REFERENCE and not body) or (role == _METADATA and _is_sei(body))
            ):
                return False
        return bool(starts)

    def has_hole(self, packet: bytes) -> bool:
        """Whether a NAL unit has a run of zeros inside it. No encoder writes that, but decoders accept it."""
        if ZEROS not in packet:
            return False
        starts = self._unit_starts(packet)
        ends = self._unit_ends(packet, starts)
        return any(ZEROS in packet[start:end].rstrip(b"\x00") for start, end in zip(starts, ends, strict=False))

    def _unit_ends(self, packet: bytes, starts: list[int]) -> list[int]:
        """Each unit ends where the next one's length, or its start code, begins."""
        return [start - (self._length_size or 3) for start in starts[1:]] + [len(packet)]

    def _unit_starts(self, packet: bytes | memoryview) -> list[int]:
        """Where each unit's header lies. If the lengths do not add up, the last entry is the packet's end."""
        step, end = self._length_size, len(packet)
        if not step:
            return [match.end() for match in _START_CODE.finditer(packet)]
        starts, position = [], 0
        while position < end:
            length = int.from_bytes(packet[position : position + step], "big")
            starts.append(position + step)
            position += step + length
            if not length or position > end:
                return [*starts[:-1], end]
        return starts
