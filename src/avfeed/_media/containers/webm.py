"""Reads the tracks and blocks of an ordinary WebM or Matroska file, without FFmpeg. Use it within `unless_unusual`.

A block has its track's number, 16 bits of time from its cluster's, flags, and a packet; or several, if it is laced.
"""

from array import array
from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

import numpy as np

from avfeed._media.containers.ebml import Elements, element_header, number_in, split_elements, walk_elements
from avfeed._media.containers.read_ahead import ReadAhead
from avfeed._media.containers.timeline import Ticks
from avfeed._media.containers.unusual import require
from avfeed._storage import Blob

SIGNATURE = b"\x1a\x45\xdf\xa3"
NANOSECONDS = 10**9
CODEC, EXTRADATA, FRAME_TIME = 0x86, 0x63A2, 0x23E383  # of a track
LACED, INVISIBLE = 0x06, 0x08  # a block's flags
FILLERS = {0xEC, 0xBF}  # void, and a checksum

_SEGMENT, _INFO, _TRACKS, _CLUSTER = 0x18538067, 0x1549A966, 0x1654AE6B, 0x1F43B675
_TIME_SCALE, _TRACK, _NUMBER, _TYPE = 0x2AD7B1, 0xAE, 0xD7, 0x83
_CLUSTER_TIME, _SIMPLE_BLOCK, _GROUP = 0xE7, 0xA3, 0xA0
_BLOCK, _BLOCK_DURATION, _REFERENCE, _PADDING = 0xA1, 0x9B, 0xFB, 0x75A2
# Other elements than these may change what is shown, and are declined. The unnamed ones are indexes, names and flags.
IN_TRACK = {_NUMBER, _TYPE, CODEC, EXTRADATA, FRAME_TIME, *FILLERS}
IN_TRACK |= {0x73C5, 0xB9, 0x88, 0x55AA, 0x9C, 0x536E, 0x22B59C, 0x22B59D, 0x258688, 0x55EE, 0x6DE7}
_IN_SEGMENT = {0x114D9B74, 0x1C53BB6B, 0x1254C367, 0x1043A770, *FILLERS}
_IN_GROUP = {_BLOCK, _BLOCK_DURATION, _REFERENCE, _PADDING, *FILLERS}
_VIDEO_TRACK, _AUDIO_TRACK = 1, 2
_MAX_CLUSTER = 1 << 28
_BLOCK_HEADER = Struct(">xhBH")


class Blocks(NamedTuple):
    """A track's blocks, in the file's order."""

    start: Ticks  # of its packet
    size: Ticks
    time: Ticks
    duration: Ticks  # 0 if it states none
    padding: Ticks  # nanoseconds of audio to drop from its end
    is_key: Ticks
    flags: Ticks
    head: Ticks  # the first two bytes of its packet


class Webm:
    """A whole file with one `video` track. `audio` is the first such track, if any, and a tick is `scale` ns."""

    def __init__(self, blob: Blob) -> None:
        self._parts = _segment(ReadAhead(blob), blob.size)
        (info_id, _, info), (tracks_id, _, tracks) = next(self._parts, (0, 0, b"")), next(self._parts, (0, 0, b""))
        require((info_id, tracks_id) == (_INFO, _TRACKS))
        self.scale = number_in(split_elements(info), _TIME_SCALE, 10**6)
        entries = [split_elements(tracks[start:stop]) for id, start, stop in walk_elements(tracks) if id == _TRACK]
        videos = [entry for entry in entries if number_in(entry, _TYPE) == _VIDEO_TRACK]
        require(self.scale and len(videos) == 1)
        self.video = videos[0]
        self.audio = next((entry for entry in entries if number_in(entry, _TYPE) == _AUDIO_TRACK), None)

    def blocks(self, *tracks: Elements) -> list[Blocks]:
        """The blocks of each of these tracks. It reads the rest of the file, so call it only once."""
        rows = {number_in(track, _NUMBER): array("q") for track in tracks}
        require(len(rows) == len(tracks) and all(0 < number < 127 for number in rows))
        for id, position, cluster in self._parts:
            require(id == _CLUSTER)
            _add_blocks(rows, cluster, position)
        return [Blocks(*np.asarray(row).reshape(-1, len(Blocks._fields)).T) for row in rows.values()]


def _segment(file: ReadAhead, file_size: int) -> Iterator[tuple[int, int, bytes]]:
    """The id, the position and the body of each part that matters. The segment must end where the file does."""
    _, _, position = element_header(file.read(0, 12), 0)
    id, start, stop = element_header(file.read(position, 12), 0)
    require(id == _SEGMENT and position + stop == file_size)
    position += start
    while position < file_size:
        id, start, stop = element_header(file.read(position, 12), 0)
        require(position + stop <= file_size and stop <= _MAX_CLUSTER)
        if id not in _IN_SEGMENT:
            yield id, position + start, file.read(position + start, stop - start)
        position += stop


def _add_blocks(rows: dict[int, "array[int]"], cluster: bytes, position: int) -> None:
    """Add the fields of `Blocks` for a cluster's blocks of these tracks. Its body is at `position` in the file."""
    cluster_time = -1
    for id, start, stop in walk_elements(cluster):
        duration, padding, group = 0, 0, None
        if id == _GROUP:
            group = {id: (low, high) for id, low, high in walk_elements(cluster, start, stop)}
            duration = int.from_bytes(cluster[slice(*group.get(_BLOCK_DURATION, (0, 0)))], "big")
            padding = int.from_bytes(cluster[slice(*group.get(_PADDING, (0, 0)))], "big", signed=True)
            start, stop = group[_BLOCK]
        elif id != _SIMPLE_BLOCK:
            require(id in (_CLUSTER_TIME, 0xA7, 0xAB, *FILLERS))  # with its position, and the previous one's size
            cluster_time = int.from_bytes(cluster[start:stop], "big") if id == _CLUSTER_TIME else cluster_time
            continue
        require(cluster[start] & 0x80)
        if (row := rows.get(cluster[start] & 0x7F)) is not None:
            require(0 <= cluster_time < 1 << 48)
            require(not group or (group.keys() <= _IN_GROUP and max(duration, abs(padding)) < 1 << 31))
            time, flags, head = _BLOCK_HEADER.unpack(cluster[start : start + 6].ljust(6, b"\0"))
            is_key = _REFERENCE not in group if group else flags >> 7
            packet, size = position + start + 4, stop - start - 4
            row.extend((packet, size, cluster_time + time, duration, padding, is_key, flags, head))
