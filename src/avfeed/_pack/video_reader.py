"""Reads videos from a pack. Opening one takes at most one read, and needs no demuxer and no cache. Its parts are:

    video   a QuickTime file: H.264 or, in version 4, MPEG-4 part 2, with short GOPs and no B-frames; or raw I420 or
            RGB; before it, any audio as one run of PCM, the mean of the channels
    index   see `video_index.py`
    mel     for lip-sync: a .npy file of float32 [mel frames, 80]
    audioN  in version 2, from N = 1 on: a WAV file for each further sample rate or choice of channels. In version 4,
            if only some runs of the audio are stored, each form is such a part and the QuickTime file has none

Frames keep the times that they had in the source, counted from the start of the item's span.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from numpy.typing import ArrayLike, NDArray

from avfeed._base import timing
from avfeed._base.errors import MediaError
from avfeed._base.lru import LRU
from avfeed._catalog.item import TableItem
from avfeed._catalog.second_media import NON_SQUARE, not_stored, refuse_other_pixels
from avfeed._catalog.table import Table
from avfeed._media.audio.pcm import convert
from avfeed._media.audio.reader import Channels
from avfeed._media.video.codec_headers import FULL_RANGE
from avfeed._media.video.decoded_frame import MATRIX_OF_TAG, DecodedFrame, Yuv420
from avfeed._media.video.decoding import decode_frames, plan_runs
from avfeed._media.video.files import VideoFile
from avfeed._media.video.index import VideoIndex
from avfeed._ops.pixels import Levels, Mask, rgb_to_planes, yuv420_to_planes
from avfeed._pack.audio import channel_setting
from avfeed._pack.format import Pack
from avfeed._pack.video_index import INDEX, VIDEO, Stored, StoredAudio, even, parse_index
from avfeed._storage import prefetch


class PackedVideo(VideoFile):
    """A row of a pack."""

    def __init__(self, pack: Pack, table: Table, row: int) -> None:
        self._pack = pack
        self._item = item = TableItem(table, row)
        indexes = item.catalog.memo("packed videos", lambda: LRU(16 << 20, weigh=lambda pair: pair[1].nbytes))
        self.stored, index = indexes.get(item.index, self._read_index)
        super().__init__(item.path, index=index)
        # A span's `file_duration` is its listed length, which tells it from a whole file that has a stated duration.
        self.is_span = item.get("source_offset") is not None or item.get("file_duration") != self.stored.duration

    @property
    def keyframes(self) -> NDArray[np.int64]:
        """The source's, if the pack records them, so that a recipe draws from it what it would from the source."""
        return super().keyframes if self.stored.keyframes is None else np.array(self.stored.keyframes, np.int64)

    @property
    def stored_frames(self) -> NDArray[np.int64]:
        return self.index.packets["frame"].astype(np.int64)

    def keep_stored_pixels(self) -> None:
        if self._item.get(NON_SQUARE):
            refuse_other_pixels(self._item.catalog, square_pixels=False)

    def soundtrack(self, start: float, stop: float, sample_rate: int, channels: Channels) -> NDArray[np.float32]:
        form = self._audio_form(sample_rate, channels)
        if form is None and self.has_audio and self.stored.sound is None:
            raise not_stored(self._item.catalog, self._item.index, f"this form of the audio, at {sample_rate} Hz,")
        if self._closed or form is None or not -np.inf < start <= stop < np.inf:
            return super().soundtrack(start, stop, sample_rate, channels)
        offset, size, silence = self._byte_range(form, start, stop)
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
                offset, size, _ = self._byte_range(form, start, stop)
                self.prefetch_part(form.part, offset, size)

    def decode(self, indices: ArrayLike, channels: int = 3) -> Iterator[tuple[int, DecodedFrame]]:
        if self.stored.format == "h264":
            yield from super().decode(indices)
            return
        self._check_open()
        numbers = self._distinct(indices)
        if self.stored.is_raw:
            for number in numbers.tolist():
                yield number, _StoredPicture(self, [planes[0] for planes in self._raw_planes(number, 1)])
            return
        shapes = _plane_shapes(self.info.stored)
        for number, frame in decode_frames(self.blob, self.index, numbers):
            if (frame.height, frame.width) != even(self.info.stored) or frame.format.name != "yuv420p":
                raise MediaError(self.address, f"the video is damaged near frame {number} (it has another size)")
            buffers: Any = frame.planes  # Their stubs do not say that they are buffers.
            pairs = zip(shapes, buffers, strict=True)
            planes = [np.ndarray(shape, np.uint8, buffer, 0, (buffer.line_size, 1)) for shape, buffer in pairs]
            yield number, _StoredPicture(self, planes)

    def holds_raw(self, shape: tuple[int, ...]) -> bool:
        return self.stored.is_raw and shape == (3, *self.info.shown)

    def write_raw(self, start: int, out: NDArray[Any], masked: NDArray[Any] | None, mask: Mask | None) -> None:
        if self.stored.held is not None:
            self._distinct(range(start, start + len(out)))
        planes = self._raw_planes(start, len(out))
        with timing.stage("convert"):
            if len(planes) == 1:
                rgb_to_planes(planes[0], out, masked=masked, mask=mask)
            else:
                y, u, v = planes
                matrix, full_range = MATRIX_OF_TAG[self.stored.colorspace], self.stored.color_range == FULL_RANGE
                yuv420_to_planes(y, u, v, out, matrix=matrix, full_range=full_range, masked=masked, mask=mask)

    def read_part(self, part: str, offset: int = 0, length: int | None = None) -> memoryview:
        return self._pack.read(self._item.catalog, self._item.index, part, offset, length)

    def prefetch_part(self, part: str, offset: int, length: int) -> None:
        catalog = self._item.catalog
        prefetch(self._pack.address(catalog, self._item.index, part), offset, length)

    def _distinct(self, indices: ArrayLike) -> NDArray[np.int64]:
        numbers = super()._distinct(indices)
        if self.stored.held is not None and len(lacking := numbers[self.index.sources[numbers, 0] < 0]):
            raise not_stored(self._item.catalog, self._item.index, f"frame {lacking[0]}")
        return numbers

    def _audio_form(self, sample_rate: int, channels: Channels) -> StoredAudio | None:
        wanted = sample_rate, channel_setting(channels)
        return next((form for form in self.stored.audio_forms() if (form.sample_rate, form.channel) == wanted), None)

    def _byte_range(self, form: StoredAudio, start: float, stop: float) -> tuple[int, int, int]:
        """The offset and size of a window's stored samples, and the samples of silence before them."""
        stride = np.dtype(form.dtype).itemsize * form.num_channels
        first, end = sample_range(start, stop, form.sample_rate)
        if form.runs is None or first == end:
            low, high = (min(max(edge, 0), form.num_samples) for edge in (first, end))
            return form.start + low * stride, (high - low) * stride, max(-first, 0)
        earlier = 0
        for run_first, run_end in form.runs:
            if run_first <= first and end <= run_end:
                return form.start + (earlier + first - run_first) * stride, (end - first) * stride, 0
            earlier += run_end - run_first
        raise not_stored(self._item.catalog, self._item.index, f"the audio from {start:g} s to {stop:g} s")

    def _raw_planes(self, first: int, count: int) -> list[Levels]:
        """Views of `count` frames: one of RGB [T, 3, H, W], or three of Y, U and V [T, H, W]."""
        height, width = self.info.stored
        packet = self.index.packets[self.index.sources[first, 0]]
        size = int(packet["size"])
        data = self.read_part(VIDEO, int(packet["start"]), count * size)
        if self.stored.format == "rgb24":
            return [np.ndarray((count, 3, height, width), np.uint8, data, 0, (size, 1, size // height, 3))]
        rows, columns = even((height, width))
        area, half = rows * columns, (count, rows // 2, columns // 2)
        return [
            np.ndarray((count, height, width), np.uint8, data, 0, (size, columns, 1)),
            np.ndarray(half, np.uint8, data, area, (size, columns // 2, 1)),
            np.ndarray(half, np.uint8, data, area + area // 4, (size, columns // 2, 1)),
        ]

    def _read_index(self) -> tuple[Stored, VideoIndex]:
        if cause := self._item.get("error"):
            raise MediaError(self._item.get("source_path"), f"it was left out of the pack: {cause}")
        parsed = parse_index(bytes(self.read_part(INDEX)))
        self._pack.refuse_changed(self._item.catalog, [self._item.index])  # The index outlives this read.
        if parsed is None:
            raise MediaError(self._item.path, "its index in the pack is damaged; `avfeed check` verifies a pack")
        return parsed


def sample_range(start: float, stop: float, sample_rate: int) -> tuple[int, int]:
    """The first sample of a window, and its end."""
    first = round(start * sample_rate)
    return first, first + round((stop - start) * sample_rate)


def _plane_shapes(size: tuple[int, int]) -> list[tuple[int, int]]:
    rows, columns = even(size)
    return [size, (rows // 2, columns // 2), (rows // 2, columns // 2)]


class _StoredPicture(DecodedFrame):
    """One array of RGB, or three planes in the colours that the index states."""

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
        return Yuv420(y, u, v, MATRIX_OF_TAG[self._info.colorspace], self._info.color_range == FULL_RANGE)

    def _rgb(self, yuv: Yuv420 | None) -> Levels:
        return self._planes[0] if yuv is None else super()._rgb(yuv)
