"""Reads video files: any frames by index or by timestamp, and the matching audio."""

import functools
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import av
import numpy as np
from numpy.typing import ArrayLike, NDArray

from avfeed._base.errors import MediaError
from avfeed._media.audio.packet_reader import PacketReader
from avfeed._media.audio.reader import AudioReader, Channels
from avfeed._media.audio.soundtrack import read_soundtrack
from avfeed._media.video.decoded_frame import DecodedFrame
from avfeed._media.video.decoding import decode_frames, plan_runs
from avfeed._media.video.index import StreamInfo, VideoIndex
from avfeed._media.video.index_cache import load_index, scan_index
from avfeed._media.video.indexing import build_index
from avfeed._media.video.packets import prefetch_packets
from avfeed._media.video.reader import FrameSource, VideoReader
from avfeed._media.video.rounded_times import is_rounding_of, span_frames
from avfeed._storage import absolute, open_blob

SPAN_OVERRUN = 0.5  # seconds by which a span may run past the last frame, as one measured on the audio can


class VideoFile(FrameSource):
    """An open video file, or a span of one that begins `start` seconds after the file's first frame."""

    def __init__(
        self,
        address: str | os.PathLike[str],
        offset: float = 0.0,
        duration: float | None = None,
        *,
        index: VideoIndex | None = None,
    ) -> None:
        self.location = absolute(os.fspath(address))
        self.blob = open_blob(os.fspath(address))
        self.address, self.stamp = self.blob.address, self.blob.stamp
        self._closed = False
        try:
            self.index = index or load_index(self.blob)
            self.info = self.index.info
            self._first, self._count = 0, len(self.index.times)
            self.start, self._duration = 0.0, self.info.duration
            self.is_span = bool(offset) or duration is not None
            if self.is_span:
                self._restrict_to_span(offset, duration)
        except BaseException:
            self.blob.close()
            raise
        self.origin, self.first_frame = self.info.origin + self.start, self._first
        self.has_audio = bool(self.info.soundtrack)
        self.variable_rate, self.slack = self.info.variable_rate, self.info.slack

    @property
    def times(self) -> NDArray[np.float64]:
        times = self.index.times[self._first : self._first + self._count]
        return np.maximum(times - self.start, 0) if self.start else times

    @property
    def duration(self) -> float:
        return self._duration

    @property
    def fps(self) -> float:
        return self.info.fps

    @property
    def height(self) -> int:
        return self.info.shown[0]

    @property
    def width(self) -> int:
        return self.info.shown[1]

    @property
    def keyframes(self) -> NDArray[np.int64]:
        numbers = self.index.packets["frame"][self.index.keys].astype(np.int64) - self._first
        return numbers[(numbers >= 0) & (numbers < self._count)]

    @property
    def unstretched_size(self) -> tuple[int, int]:
        return self.info.unstretched

    def keep_stored_pixels(self) -> None:
        self.info = replace(self.info, shown=self.unstretched_size)

    def __len__(self) -> int:
        return self._count

    def soundtrack(self, start: float, stop: float, sample_rate: int, channels: Channels) -> NDArray[np.float32]:
        self._check_open()
        samples = read_soundtrack(self.location, self.origin, start, stop, sample_rate, mix=channels, stamp=self.stamp)
        if self.is_span:
            samples[..., : max(0, round(-start * sample_rate))] = 0
            samples[..., max(0, round((self._duration - start) * sample_rate)) :] = 0
        return samples

    def first_sample(self, reader: AudioReader, sample_rate: int) -> int:
        """The sample of this file's audio that falls on time zero. It is negative if the audio starts later."""
        begins = reader.start - self.origin if isinstance(reader, PacketReader) else -self.start
        return -round(begins * sample_rate)

    def close(self) -> None:
        self._closed = True
        self.blob.close()

    def decode(self, indices: ArrayLike, channels: int = 3) -> Iterator[tuple[int, DecodedFrame]]:
        self._check_open()
        info, address, frames = self.info, self.address, self._distinct(indices)
        if info.direct and info.codec == "rawvideo":
            table = self.index.packets[self.index.sources[frames, 0]]
            for frame, start, size in zip(
                frames.tolist(), table["start"].tolist(), table["size"].tolist(), strict=True
            ):
                yield frame - self._first, DecodedFrame(self.blob.read(start, size), info, address)
        else:
            for frame, decoded in decode_frames(self.blob, self.index, frames):
                if frame == 0 and info.from_headers:
                    _check_first_frame(address, info, decoded)
                yield frame - self._first, DecodedFrame(decoded, info, address)

    def indices_at(self, seconds: ArrayLike) -> NDArray[np.int64]:
        times = np.asarray(seconds, np.float64) + (self.start + self.info.slack)
        later_frames = self.index.times[self._first + 1 : self._first + self._count]
        return later_frames.searchsorted(times, "right")

    def prefetch(self, indices: ArrayLike) -> None:
        if self.blob.remote:
            for run in plan_runs(self.index, self._distinct(indices)):
                prefetch_packets(self.blob, self.index, run.first, run.last)

    def prefetch_audio(self, start: float, stop: float, sample_rate: int) -> None:
        # Prefetch by decoding: only the decoder knows which bytes it needs, and the network wait dominates.
        if self.blob.remote:
            self.audio(start, stop, sample_rate)

    def _distinct(self, indices: ArrayLike) -> NDArray[np.int64]:
        """Sort and deduplicate frame indices, and convert them from the span's numbering to the file's."""
        numbers = np.array(sorted(set(np.asarray(indices).ravel().tolist())), np.int64)
        if len(numbers) and not 0 <= numbers[0] <= numbers[-1] < self._count:
            self._check_numbers(numbers, 0)
        return numbers + self._first

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError(f"{self.address}: the video is closed")

    def _restrict_to_span(self, offset: float, duration: float | None) -> None:
        """Keep the frames that come on display within a span."""
        info, times = self.info, self.index.times
        stop = info.duration if duration is None else offset + duration
        if not (0 <= offset < min(stop, info.duration) and stop <= info.duration + SPAN_OVERRUN):
            cause = f"the span from {offset:g} s to {stop:g} s is not within its {info.duration:g} s"
            raise MediaError(self.address, cause)
        first, end = (edge.item() for edge in span_frames(self.index, offset, np.nan if duration is None else duration))
        self._first, self._count, self.start = first, end - first, float(times[first])
        if self.start < offset - info.slack and not is_rounding_of(np.array([offset]), times[[first]], info.slack)[0]:
            self.start = offset  # the span starts while an earlier frame is still on display
        end_time = float(times[end]) if end < len(times) else info.duration
        self._duration = round(min(end_time, stop + 1 / info.fps) - self.start, 9)


def open_video(path: str | os.PathLike[str], *, square_pixels: bool = True) -> VideoReader:
    """Open a video file to read frames and audio from it.

    Args:
        path: A local path, a member of a zip or tar archive, a byte range or a URL.
        square_pixels: Stretch a video with non-square pixels (anamorphic video) as a player would. If False, frames
            keep their stored size.

    Returns:
        The open video. Use it in a `with` block, or call `close()`.

    Raises:
        MediaError: The file is corrupt or truncated, or has no video stream.

    Examples:
        >>> from pathlib import Path
        >>> with avfeed.open_video(min(Path("clips").glob("*.mp4"))) as video:
        ...     frames = video.frames([0, 10, 20], size=(48, 64))
        ...     audio = video.audio(0.5, 1.0)
        >>> frames.shape, audio.shape
        ((3, 3, 48, 64), (8000,))
    """
    video = VideoFile(path)
    if not square_pixels:
        video.keep_stored_pixels()
    return video


def probe_video(address: str, *, thorough: bool = False) -> dict[str, Any]:
    """Return the catalog's columns for a video. A `thorough` probe uses FFmpeg, and so finds more corruption."""
    with open_blob(address) as blob:
        index = build_index(blob) if thorough else scan_index(blob)
    info = index.info
    height, width = info.unstretched
    unstretched = {"_unstretched_height": height, "_unstretched_width": width}
    return {
        "file_duration": info.duration,
        "num_frames": len(index.times),
        "fps": info.fps,
        "width": info.shown[1],
        "height": info.shown[0],
        "video_codec": _canonical_name(info.codec),
        "variable_rate": info.variable_rate,
        "keyframes": len(index.keys),
        **info.soundtrack,
        **info.oddities,
        **(unstretched if "_pixel_aspect" in info.oddities else {}),
    }


@functools.cache
def _canonical_name(decoder: str) -> str:
    return av.Codec(decoder).canonical_name


def _check_first_frame(address: str, info: StreamInfo, frame: av.VideoFrame) -> None:
    if (frame.height, frame.width) != info.stored:
        stated = f"{info.stored[1]}x{info.stored[0]}"
        raise MediaError(address, f"its first frame is {frame.width}x{frame.height}, but its header states {stated}")
