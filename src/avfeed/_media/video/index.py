"""A video's index: the byte range of each packet and the timestamp of each frame.

It can be used without opening the container. In the cache and in a pack, it is stored as the length of a JSON header,
the header, and then the four tables.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

VERSION = 7  # increase it when the layout changes, or when any file would get a different index

# In decode order. `start` is where the data lies if the stream is `direct`, and otherwise what the demuxer states.
# `stamp` is the time to seek to, `frame` the frame that the packet shows or -1. A `leading` packet follows its
# keyframe but is displayed before it (an open GOP), so it may need the previous GOP.
PACKET = np.dtype([("start", "<i8"), ("stamp", "<i8"), ("size", "<i4"), ("frame", "<i4"), ("leading", "<i8")])


@dataclass(frozen=True)
class StreamInfo:
    """The properties of a whole video stream."""

    codec: str  # the decoder's name
    codec_tag: str
    extradata: str  # in hexadecimal
    stored: tuple[int, int]  # height and width of the first frame as it is decoded
    color_range: int  # the container's tags, which a frame's own override
    colorspace: int
    reorder_depth: int
    direct: bool  # packets can be read by byte range and given to a decoder of our own
    seek: str  # how the container finds a packet: "bytes", "time" or "never"
    shown: tuple[int, int]  # height and width on display
    turn: tuple[bool, bool, bool]  # to set a frame upright: transpose, then flip top to bottom, then left to right
    origin: float  # the container's time at the first frame, seconds
    duration: float
    slack: float  # how much the rounding of timestamps may have delayed a frame, seconds
    fps: float
    variable_rate: bool
    soundtrack: dict[str, Any]  # the probe's columns
    oddities: dict[str, Any] = field(default_factory=dict)  # the probe's hidden columns, for `check`
    end: int | None = None  # the bytes that a demuxer is to see
    headers: tuple[int, ...] = ()  # packets that hold no frame, only such things as parameter sets
    misplaced: tuple[int, ...] = ()  # frames that are refused, since a frame was lost among them
    from_headers: bool = False  # no frame was decoded to make the index, so the first one has yet to confirm it

    @property
    def unstretched(self) -> tuple[int, int]:
        """The upright height and width in the file's own pixels, which need not be square."""
        height, width = self.stored
        return (width, height) if self.turn[0] else (height, width)


@dataclass(frozen=True)
class VideoIndex:
    """The index of one file."""

    info: StreamInfo
    packets: NDArray[np.void]  # of PACKET
    times: NDArray[np.float64]  # of each frame, seconds from the first
    sources: NDArray[np.int32]  # for each frame: its packet, and the keyframe's packet to start decoding at
    keys: NDArray[np.int32]  # the keyframes' packets, at which decoding can start

    @property
    def nbytes(self) -> int:
        """The approximate memory use in bytes."""
        return 2048 + self.packets.nbytes + self.times.nbytes + self.sources.nbytes + self.keys.nbytes

    def to_bytes(self) -> NDArray[np.uint8]:
        """Serialize the index for the cache or a pack."""
        header = json.dumps([VERSION, asdict(self.info), len(self.packets), len(self.times)]).encode()
        header += b" " * (-len(header) % 8)
        tables = (table.tobytes() for table in (self.packets, self.times, self.sources, self.keys))
        return np.frombuffer(b"".join([len(header).to_bytes(8, "little"), header, *tables]), np.uint8)

    @classmethod
    def from_bytes(cls, data: NDArray[np.uint8]) -> Self | None:
        """An index whose tables are views of `data`; None if it is of another version, and must be built again."""
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        version, *header = json.loads(data[8:start].tobytes())
        if version != VERSION:
            return None
        info, num_packets, num_frames = header
        info = {name: tuple(value) if isinstance(value, list) else value for name, value in info.items()}
        times = start + num_packets * PACKET.itemsize
        sources, keys = times + 8 * num_frames, times + 16 * num_frames
        return cls(
            StreamInfo(**info),
            data[start:times].view(PACKET),
            data[times:sources].view(np.float64),
            data[sources:keys].view(np.int32).reshape(-1, 2),
            data[keys:].view(np.int32),
        )
