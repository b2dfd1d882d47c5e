"""The index of a packed video.

It is a CRC-32 of the rest and the length of a JSON header, as two little-endian 32-bit numbers; the header, which is
`Stored`; and a `FRAME` record for each stored frame.

If the header has `held`, only those frames are stored. The times of all frames then follow the records: the
differences between their float64 bits, as int64, compressed with zlib.
"""

import json
import struct
import zlib
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._media.video.index import PACKET, StreamInfo, VideoIndex
from avfeed._pack.audio import HEADER_BYTES

VIDEO, INDEX, MEL = "video", "index", "mel"  # the parts of a row

# `start` is the place of a frame's bytes in the video part, and `key` the record from which decoding reaches it.
FRAME = np.dtype([("time", "<f8"), ("start", "<i8"), ("size", "<i4"), ("key", "<i4")])

_PREFIX = struct.Struct("<II")


class StoredAudio(NamedTuple):
    """One form of a video's audio: interleaved samples from time 0 on, or those of some `runs` end to end."""

    part: str
    sample_rate: int
    channel: str | int  # as `channel_setting` gives it
    num_channels: int
    num_samples: int
    dtype: str
    start: int = HEADER_BYTES  # the first byte in the part
    runs: list[list[int]] | None = None  # in version 4: the first sample and the end of each


@dataclass(frozen=True)
class Stored:
    """The header of an index. A field that has its default is not written."""

    format: str  # "h264", "mpeg4", "yuv420p" or "rgb24"
    extradata: str  # in hexadecimal
    height: int
    width: int
    colorspace: int  # FFmpeg's numbers
    color_range: int
    duration: float
    slack: float  # how much the rounding of the source's timestamps may have delayed a frame, seconds
    fps: float
    variable_rate: bool
    soundtrack: dict[str, Any]  # the catalog's columns for the audio
    sound: tuple[int, int, str] | None  # the first byte in the video part, the number of samples, NumPy's type
    mel: tuple[int, int, float] | None  # the first byte in the mel part, the number of columns, time zero's column
    more_audio: list[Any] = field(default_factory=list)  # the fields of a `StoredAudio` each
    keyframes: list[int] | None = None  # the source's
    held: list[int] | None = None  # the frames that are stored, unless all are

    @property
    def is_raw(self) -> bool:
        return self.format in ("yuv420p", "rgb24")

    @property
    def codec(self) -> str:
        return "rawvideo" if self.is_raw else self.format

    def audio_forms(self) -> list[StoredAudio]:
        more = [StoredAudio(*fields) for fields in self.more_audio]
        if self.sound is None:
            return more
        start, count, dtype = self.sound
        return [StoredAudio(VIDEO, self.soundtrack["sample_rate"], "mean", 1, count, dtype, start), *more]


def even(size: tuple[int, int]) -> tuple[int, int]:
    """The size at which 4:2:0 frames of this size are stored."""
    return size[0] + size[0] % 2, size[1] + size[1] % 2


def index_bytes(stored: Stored, frames: NDArray[np.void], times: NDArray[np.float64]) -> bytes:
    """The index part of a row. `times` are those of all frames, stored or not."""
    fields = asdict(stored)
    for name, default in ("more_audio", []), ("keyframes", None), ("held", None):
        if fields[name] == default:
            del fields[name]
    header = json.dumps(fields).encode()
    rest = len(header).to_bytes(4, "little") + header + frames.tobytes()
    if stored.held is not None:
        rest += zlib.compress(np.diff(times.astype("<f8").view("<i8"), prepend=0).tobytes())
    return zlib.crc32(rest).to_bytes(4, "little") + rest


def parse_index(data: bytes) -> tuple[Stored, VideoIndex] | None:
    """None if the index is damaged. A frame that is not stored has the packet -1."""
    checksum, length = _PREFIX.unpack_from(data)
    if zlib.crc32(data[4:]) != checksum:
        return None
    start = _PREFIX.size + length
    stored = Stored(**json.loads(data[_PREFIX.size : start]))
    frames = np.frombuffer(data, FRAME, -1 if stored.held is None else len(stored.held), start)
    positions = np.arange(len(frames), dtype=np.int32)
    if stored.held is None:
        numbers, times = positions, frames["time"].copy()
    else:
        numbers = np.array(stored.held, np.int32)
        times = np.frombuffer(zlib.decompress(data[start + frames.nbytes :]), "<i8").cumsum().view(np.float64)
    times.flags.writeable = False
    packets = np.zeros(len(frames), PACKET)
    packets["start"], packets["size"], packets["frame"] = frames["start"], frames["size"], numbers
    sources = np.full((len(times), 2), -1, np.int32)
    sources[numbers, 0], sources[numbers, 1] = positions, frames["key"]
    return stored, VideoIndex(_stream_info(stored), packets, times, sources, positions[frames["key"] == positions])


def _stream_info(stored: Stored) -> StreamInfo:
    return StreamInfo(
        codec=stored.codec,
        codec_tag="",
        extradata=stored.extradata,
        stored=(stored.height, stored.width),
        color_range=stored.color_range,
        colorspace=stored.colorspace,
        reorder_depth=0,
        direct=True,
        seek="time",
        shown=(stored.height, stored.width),
        turn=(False, False, False),
        origin=0.0,
        duration=stored.duration,
        slack=stored.slack,
        fps=stored.fps,
        variable_rate=stored.variable_rate,
        soundtrack=stored.soundtrack,
    )
