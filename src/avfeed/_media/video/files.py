"""Reading videos: any frames by number or by time, and the sound that goes with them."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import av
import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self

from avfeed._base.arguments import height_and_width
from avfeed._base.errors import MediaError
from avfeed._base.lru import LRU
from avfeed._media.audio.soundtrack import read_soundtrack
from avfeed._media.limits import check_decoded_size
from avfeed._media.video.decoding import decode_frames, plan_runs
from avfeed._media.video.index import VERSION, VideoIndex
from avfeed._media.video.indexing import build_index
from avfeed._media.video.packets import prefetch_packets
from avfeed._media.video.picture import Picture
from avfeed._storage import Blob, absolute, cached_array, open_blob

SPAN_OVERRUN = 0.5  # seconds by which a span may outlast the picture, as one measured on the sound does

_indexes = LRU(32 << 20, weigh=lambda index: min(index.nbytes, 4 << 20))  # large ones are mapped, not held


class Video:
    """An open video, or a span of one. Frames are upright RGB, and time zero is the first frame's.

    Threads may share it. Make one with `avfeed.open_video`.
    """

    def __init__(
        self,
        address: str | os.PathLike[str],
        offset: float = 0.0,
        duration: float | None = None,
        *,
        _index: VideoIndex | None = None,
    ) -> None:
        self._address = absolute(os.fspath(address))
        self._blob = open_blob(os.fspath(address))
        self._closed = False
        try:
            self._key = f"{self._address}\0{self._blob.stamp}"
            self._index = _index or _load_index(self._blob, self._key)
            self._info = self._index.info
            self._first, self._count = 0, len(self._index.times)
            self._start, self._duration = 0.0, self._info.duration
            self._is_span = bool(offset) or duration is not None
            if self._is_span:
                self._limit(offset, duration)
        except BaseException:
            self._blob.close()
            raise
        self._origin = self._info.origin + self._start
        self._has_audio = bool(self._info.soundtrack)

    @property
    def times(self) -> NDArray[np.float64]:
        """When each frame comes on display, in seconds."""
        times = self._index.times[self._first : self._first + self._count]
        return np.maximum(times - self._start, 0) if self._start else times

    @property
    def duration(self) -> float:
        """When the last frame ends, in seconds."""
        return self._duration

    @property
    def fps(self) -> float:
        """Frames per second; the mean, where the rate varies by more than a few missing frames."""
        return self._info.fps

    @property
    def height(self) -> int:
        """In pixels, as displayed."""
        return self._info.shown[0]

    @property
    def width(self) -> int:
        """In pixels, as displayed."""
        return self._info.shown[1]

    def __len__(self) -> int:
        return self._count

    def frames(self, indices: ArrayLike, size: int | tuple[int, int] | None = None) -> NDArray[np.uint8]:
        """These frames as uint8 [T, 3, H, W], in any order and with repeats; negative numbers count from the end.

        `size` is (height, width), or one number for both.
        """
        numbers = np.asarray(indices)
        if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
            raise TypeError(f"indices must be a sequence of integers, got {indices!r}")
        numbers = numbers.astype(np.int64)
        self._check_numbers(numbers, -self._count)
        shape = (len(numbers), 3, *(self._info.shown if size is None else height_and_width(size)))
        check_decoded_size(self._blob.address, math.prod(shape))
        out = np.empty(shape, np.uint8)
        self._write(numbers % self._count, out)
        return out

    def frames_at(self, seconds: ArrayLike, size: int | tuple[int, int] | None = None) -> NDArray[np.uint8]:
        """The frame on display at each of these times, as `frames` gives them."""
        times = np.asarray(seconds, np.float64)
        if times.ndim != 1:
            raise TypeError(f"seconds must be a sequence of times, got {seconds!r}")
        if len(outside := times[~((times >= -self._info.slack) & (times <= self._duration + self._info.slack))]):
            raise IndexError(f"{self._blob.address}: no frame at {outside[0]:g} s; it lasts {self._duration:g} s")
        return self.frames(self._indices_at(times), size)

    def audio(self, start: float = 0.0, stop: float | None = None, sample_rate: int = 16000) -> NDArray[np.float32]:
        """Mono float32 [N] from `start` to `stop` seconds on the picture's clock; silence where there is no sound."""
        self._check_open()
        stop = self._duration if stop is None else stop
        if not (math.isfinite(start) and start <= stop < math.inf and sample_rate > 0):
            raise ValueError(f"cannot read sound from {start} s to {stop} s at {sample_rate} Hz")
        samples = read_soundtrack(self._address, self._origin, start, stop, sample_rate)
        if self._is_span:
            samples[: max(0, round(-start * sample_rate))] = 0
            samples[max(0, round((self._duration - start) * sample_rate)) :] = 0
        return samples

    def close(self) -> None:
        """Close the file."""
        self._closed = True
        self._blob.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        picture = f"{self._count} frames of {self.width}x{self.height}, {self.fps:.4g} fps, {self._duration:.2f} s"
        return f"<Video {self._blob.address!r}: {picture}, {'with' if self._has_audio else 'no'} sound>"

    def _pictures(self, indices: ArrayLike) -> Iterator[tuple[int, Picture]]:
        """Each distinct frame once, in ascending order. Damage may show only at the last one, so take them all."""
        self._check_open()
        info, address, frames = self._info, self._blob.address, self._distinct(indices)
        if info.direct and info.codec == "rawvideo":
            table = self._index.packets[self._index.sources[frames, 0]]
            for frame, start, size in zip(
                frames.tolist(), table["start"].tolist(), table["size"].tolist(), strict=True
            ):
                yield frame - self._first, Picture(self._blob.read(start, size), info, address)
        else:
            for frame, decoded in decode_frames(self._blob, self._index, frames):
                yield frame - self._first, Picture(decoded, info, address)

    def _write(self, indices: ArrayLike, outs: Sequence[NDArray[Any]] | NDArray[Any]) -> None:
        """Write frame `indices[i]` into `outs[i]`, [3, H, W]."""
        places = places_of(indices)
        for number, picture in self._pictures(indices):
            first, *repeats = places[number]
            picture.write(outs[first])
            for place in repeats:
                outs[place][...] = outs[first]

    def _indices_at(self, seconds: ArrayLike) -> NDArray[np.int64]:
        """The frame on display at each time; the first or the last for a time outside."""
        times = np.asarray(seconds, np.float64) + (self._start + self._info.slack)
        found = np.searchsorted(self._index.times, times, "right") - (1 + self._first)
        return np.clip(found, 0, self._count - 1).astype(np.int64)

    def _prefetch(self, indices: ArrayLike) -> None:
        """Have storage fetch the bytes that these frames need."""
        if self._blob.remote:
            for run in plan_runs(self._index, self._distinct(indices)):
                prefetch_packets(self._blob, self._index, run.first, run.last)

    def _prefetch_audio(self, start: float, stop: float, sample_rate: int) -> None:
        """Have storage fetch the bytes of this sound. Decoding it costs little beside the wait."""
        if self._blob.remote:
            self.audio(start, stop, sample_rate)

    def _distinct(self, indices: ArrayLike) -> NDArray[np.int64]:
        """The file's own numbers for these frames, ascending."""
        numbers = np.array(sorted(set(np.ravel(indices).tolist())), np.int64)
        if len(numbers) and not 0 <= numbers[0] <= numbers[-1] < self._count:
            self._check_numbers(numbers, 0)
        return numbers + self._first

    def _check_numbers(self, numbers: NDArray[np.int64], lowest: int) -> None:
        if len(outside := numbers[(numbers < lowest) | (numbers >= self._count)]):
            raise IndexError(f"{self._blob.address}: no frame {outside[0]}; it has {self._count}")

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError(f"{self._blob.address}: the video is closed")

    def _limit(self, offset: float, duration: float | None) -> None:
        """Keep the frames that come on display within a span."""
        info, times = self._info, self._index.times
        stop = info.duration if duration is None else offset + duration
        if not (0 <= offset < min(stop, info.duration) and stop <= info.duration + SPAN_OVERRUN):
            cause = f"the span from {offset:g} s to {stop:g} s is not within its {info.duration:g} s"
            raise MediaError(self._blob.address, cause)
        first, end = np.searchsorted(times, [offset - info.slack, stop - info.slack]).tolist()
        if first < end and times[first] - offset < 1.5 / info.fps:
            self._start = float(times[first])
        else:  # the span opens on a frame that has been standing
            first, self._start = max(first - 1, 0), offset
        self._first, self._count = first, max(end - first, 1)
        ends = float(times[end]) if end < len(times) else info.duration
        self._duration = round(min(ends, stop + 1 / info.fps) - self._start, 9)
        self._key += f"\0{self._start!r}+{self._duration!r}"


def open_video(path: str | os.PathLike[str]) -> Video:
    """Open a video at any address: a file, a member of an archive, a byte range or a URL."""
    return Video(path)


def probe_video(address: str) -> dict[str, Any]:
    """The catalog's columns for a video. The index that this builds is cached for reading."""
    with Video(address) as video:
        info = video._info
        return {
            "file_duration": video.duration,
            "num_frames": len(video),
            "fps": video.fps,
            "width": video.width,
            "height": video.height,
            "video_codec": av.Codec(info.codec).canonical_name,
            "variable_rate": info.variable_rate,
            "keyframes": len(video._index.keys),
            **info.soundtrack,
        }


def places_of(indices: ArrayLike) -> dict[int, list[int]]:
    """Where in a flat list of frame numbers each one stands."""
    places: dict[int, list[int]] = {}
    for place, number in enumerate(np.ravel(indices).tolist()):
        places.setdefault(number, []).append(place)
    return places


def _load_index(blob: Blob, key: str) -> VideoIndex:
    def load() -> VideoIndex:
        # Another FFmpeg may split or time packets differently.
        versioned = f"{VERSION}\0{av.library_versions['libavformat']}\0{key}"
        index = VideoIndex.from_bytes(cached_array("video-index", versioned, lambda: build_index(blob).to_bytes()))
        assert index is not None
        return index

    return _indexes.get(key, load)
