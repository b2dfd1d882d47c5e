"""Videos in a pack, which open with no container, no cache and at most one read.

    video   a QuickTime file: H.264 with short GOPs and no B-frames, or raw I420 or RGB; before it, any audio as one
            run of PCM, the mean of the channels
    index   a CRC-32 of the rest and the length of a JSON header, as two little-endian 32-bit numbers; the header, which
            is `Stored`; a `FRAME` record for each frame
    mel     for lip-sync: a .npy file of float32 [columns, 80]
    audioN  in version 2, from N = 1 on: a WAV file for each further sample rate or choice of channels

Frames keep the times that they had in the source, counted from the start of the item's span.
"""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import ArrayLike, NDArray

from avfeed._base import timing
from avfeed._base.errors import MediaError
from avfeed._base.lru import LRU
from avfeed._catalog.item import TableItem
from avfeed._catalog.table import Table
from avfeed._media.audio.pcm import convert
from avfeed._media.audio.reader import Channels
from avfeed._media.video.decoding import plan_runs
from avfeed._media.video.files import VideoFile
from avfeed._media.video.index import PACKET, StreamInfo, VideoIndex
from avfeed._media.video.picture import MATRIX_OF_TAG, Picture, Yuv420
from avfeed._ops.pixels import Levels, Mask, rgb_to_planes, yuv420_to_planes
from avfeed._pack.audio import HEADER_BYTES, channel_setting
from avfeed._pack.format import Pack
from avfeed._storage import open_blob, prefetch

VIDEO, INDEX, MEL = "video", "index", "mel"

# `start` is the place of a frame's bytes in the video part, and `key` the frame from which decoding reaches it.
FRAME = np.dtype([("time", "<f8"), ("start", "<i8"), ("size", "<i4"), ("key", "<i4")])

_PREFIX = struct.Struct("<II")


class StoredAudio(NamedTuple):
    """One form of a video's audio: interleaved samples from time 0 on."""

    part: str
    sample_rate: int
    channel: str | int  # as `channel_setting` gives it
    num_channels: int
    num_samples: int
    dtype: str
    start: int = HEADER_BYTES  # the first byte in the part


@dataclass(frozen=True)
class Stored:
    """The header of an index."""

    format: str  # "h264", "yuv420p" or "rgb24"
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
    more_audio: list[Any] = field(default_factory=list)  # the fields of a `StoredAudio` each; not written if empty

    def audio_forms(self) -> list[StoredAudio]:
        if self.sound is None:
            return []
        start, count, dtype = self.sound
        mean = StoredAudio(VIDEO, self.soundtrack["sample_rate"], "mean", 1, count, dtype, start)
        return [mean, *map(StoredAudio._make, self.more_audio)]


def index_bytes(stored: Stored, frames: NDArray[np.void]) -> bytes:
    """The index part of a row."""
    fields = asdict(stored)
    if not stored.more_audio:
        del fields["more_audio"]
    header = json.dumps(fields).encode()
    rest = len(header).to_bytes(4, "little") + header + frames.tobytes()
    return zlib.crc32(rest).to_bytes(4, "little") + rest


class PackedVideo(VideoFile):
    """A row of a pack. Raw frames of a local pack are converted straight from the mapped shard."""

    def __init__(self, pack: Pack, table: Table, row: int) -> None:
        self._pack = pack
        self._item = item = TableItem(table, row)
        indexes = item.catalog.memo("packed videos", lambda: LRU(16 << 20, weigh=lambda pair: pair[1].nbytes))
        self.stored, index = indexes.get(item.index, self._read_index)
        super().__init__(item.path, index=index)
        # A span's `file_duration` is its listed length, which tells it from a whole file that has a stated duration.
        self.is_span = item.get("source_offset") is not None or item.get("file_duration") != self.stored.duration

    def soundtrack(self, start: float, stop: float, sample_rate: int, channels: Channels) -> NDArray[np.float32]:
        form = self._audio_form(sample_rate, channels)
        if self._closed or form is None or not -np.inf < start <= stop < np.inf:
            return super().soundtrack(start, stop, sample_rate, channels)
        offset, size, silence = _byte_range(form, start, stop)
        stored = np.frombuffer(self.read_part(form.part, offset, size), form.dtype).reshape(-1, form.num_channels)
        samples = np.zeros((form.num_channels, round((stop - start) * sample_rate)), np.float32)
        samples[:, silence : silence + len(stored)] = convert(stored.T, np.float32)
        return samples if channels == "all" else samples[0]

    def prefetch(self, indices: ArrayLike) -> None:
        """Frames lie end to end, so a run of any length is one request."""
        starts, sizes = self.index.packets["start"], self.index.packets["size"]
        for first, last, _ in plan_runs(self.index, self._distinct(indices)):
            self.blob.prefetch(int(starts[first]), int(starts[last] + sizes[last] - starts[first]))

    def prefetch_audio(self, start: float, stop: float, sample_rate: int) -> None:
        for form in self.stored.audio_forms():
            if form.sample_rate == sample_rate and -np.inf < start <= stop < np.inf:
                offset, size, _ = _byte_range(form, start, stop)
                self.prefetch_part(form.part, offset, size)

    def _audio_form(self, sample_rate: int, channels: Channels) -> StoredAudio | None:
        wanted = sample_rate, channel_setting(channels)
        return next((form for form in self.stored.audio_forms() if (form.sample_rate, form.channel) == wanted), None)

    def decode(self, indices: ArrayLike, channels: int = 3) -> Iterator[tuple[int, Picture]]:
        if self.stored.format == "h264":
            yield from super().decode(indices)
            return
        self._check_open()
        for number in self._distinct(indices).tolist():
            yield number, _RawPicture(self, [planes[0] for planes in self._raw_planes(number, 1)])

    def holds_raw(self, size: tuple[int, ...]) -> bool:
        return self.stored.format != "h264" and size == self.info.shown

    def write_raw(self, start: int, out: NDArray[Any], masked: NDArray[Any] | None, mask: Mask | None) -> None:
        planes = self._raw_planes(start, len(out))
        with timing.stage("convert"):
            if len(planes) == 1:
                rgb_to_planes(planes[0], out, masked=masked, mask=mask)
            else:
                y, u, v = planes
                yuv420_to_planes(y, u, v, out, matrix=MATRIX_OF_TAG[self.stored.colorspace], masked=masked, mask=mask)

    def _raw_planes(self, first: int, count: int) -> list[Levels]:
        """Views of `count` frames: one of RGB [T, 3, H, W], or three of Y, U and V [T, H, W]."""
        height, width = self.info.stored
        packet = self.index.packets[first]
        size = int(packet["size"])
        data = self.read_part(VIDEO, int(packet["start"]), count * size)
        if self.stored.format == "rgb24":
            return [np.ndarray((count, 3, height, width), np.uint8, data, 0, (size, 1, size // height, 3))]
        area, half = height * width, (count, height // 2, width // 2)
        return [
            np.ndarray((count, height, width), np.uint8, data, 0, (size, width, 1)),
            np.ndarray(half, np.uint8, data, area, (size, width // 2, 1)),
            np.ndarray(half, np.uint8, data, area + area // 4, (size, width // 2, 1)),
        ]

    def read_part(self, part: str, offset: int = 0, length: int | None = None) -> bytes | memoryview:
        item = self._item
        catalog = item.catalog
        if catalog.remote:
            with open_blob(self._pack.address(catalog, item.index, part)) as blob:
                return blob.read(offset, length)
        start = item.get(f"_{part}_start") + offset
        shard: memoryview = self._pack.views[item.get("_shard")]
        return shard[start : start + (item.get(f"_{part}_size") - offset if length is None else length)]

    def prefetch_part(self, part: str, offset: int, length: int) -> None:
        catalog = self._item.catalog
        prefetch(self._pack.address(catalog, self._item.index, part), offset, length)

    def _read_index(self) -> tuple[Stored, VideoIndex]:
        if cause := self._item.get("error"):
            raise MediaError(self._item.get("source_path"), f"it was left out of the pack: {cause}")
        data = bytes(self.read_part(INDEX))
        checksum, length = _PREFIX.unpack_from(data)
        if zlib.crc32(data[4:]) != checksum:
            raise MediaError(self._item.path, "its index in the pack is damaged; `avfeed check` verifies a pack")
        stored = Stored(**json.loads(data[_PREFIX.size : _PREFIX.size + length]))
        return stored, _video_index(stored, np.frombuffer(data, FRAME, offset=_PREFIX.size + length))


def _byte_range(form: StoredAudio, start: float, stop: float) -> tuple[int, int, int]:
    """The offset and size of a window's stored samples, and the samples of silence before them."""
    stride = np.dtype(form.dtype).itemsize * form.num_channels
    first = round(start * form.sample_rate)
    end = first + round((stop - start) * form.sample_rate)
    low, high = (min(max(edge, 0), form.num_samples) for edge in (first, end))
    return form.start + low * stride, (high - low) * stride, max(-first, 0)


class _RawPicture(Picture):
    __slots__ = ("_planes",)

    def __init__(self, video: PackedVideo, planes: list[Levels]) -> None:
        super().__init__(b"", video.info, video.address)
        self._planes = planes

    @property
    def frame(self) -> av.VideoFrame:
        return av.VideoFrame.from_ndarray(self._rgb(self.planes()).transpose(1, 2, 0), "rgb24")

    def planes(self) -> Yuv420 | None:
        if len(self._planes) == 1:
            return None
        y, u, v = self._planes
        return Yuv420(y, u, v, MATRIX_OF_TAG[self._info.colorspace], False)

    def _rgb(self, yuv: Yuv420 | None) -> Levels:
        return self._planes[0] if yuv is None else super()._rgb(yuv)


def stream_info(stored: Stored) -> StreamInfo:
    """What the video reader needs to know of a packed stream."""
    return StreamInfo(
        codec="h264" if stored.format == "h264" else "rawvideo",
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


def _video_index(stored: Stored, frames: NDArray[np.void]) -> VideoIndex:
    numbers = np.arange(len(frames), dtype=np.int32)
    packets = np.zeros(len(frames), PACKET)
    packets["start"], packets["size"], packets["frame"] = frames["start"], frames["size"], numbers
    times, sources = frames["time"].copy(), np.empty((len(frames), 2), np.int32)
    times.flags.writeable = False
    sources[:, 0], sources[:, 1] = numbers, frames["key"]
    return VideoIndex(stream_info(stored), packets, times, sources, numbers[frames["key"] == numbers])
