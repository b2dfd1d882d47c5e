"""The interface shared by video files, packed videos, frame folders and single images.

`VideoReader` is the public part. `FrameSource` adds what avfeed's own code needs, and yields `Frame` objects.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self

from avfeed._base.arguments import height_and_width
from avfeed._media.audio.reader import Channels
from avfeed._media.limits import check_decoded_size
from avfeed._media.video.rounded_times import is_rounding_of
from avfeed._ops.pixels import Mask
from avfeed._ops.resize import Box

Size = int | tuple[int, int] | None
WHOLE: Box = (0, 0, 1, 1)


class VideoReader(ABC):
    """An open video or frame folder, as returned by `avfeed.open_video` and `Item.open_video`.

    Frames are RGB, with any rotation applied. Time 0 is the timestamp of the first frame. Threads can share a reader,
    and it keeps working after a fork. It is a context manager that closes the file on exit.
    """

    @property
    @abstractmethod
    def times(self) -> NDArray[np.float64]:
        """The timestamp of each frame in seconds, as float64. The first is 0."""

    @property
    @abstractmethod
    def duration(self) -> float:
        """The time at which the last frame ends, in seconds."""

    @property
    @abstractmethod
    def fps(self) -> float:
        """The frame rate.

        It is the mean rate if the rate varies by more than a few missing frames, and NaN for a frame folder with no
        `fps`.
        """

    @property
    @abstractmethod
    def height(self) -> int:
        """The displayed height in pixels."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The displayed width in pixels."""

    @property
    @abstractmethod
    def keyframes(self) -> NDArray[np.int64]:
        """The indices of the keyframes, in ascending order. A span or a trimmed video may have none."""

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of frames that are displayed."""

    @abstractmethod
    def frames(
        self, indices: ArrayLike, size: Size = None, *, crop: Sequence[float] | None = None
    ) -> NDArray[np.uint8]:
        """Decode frames by index.

        Request all the frames that you need in one call, which decodes them in one pass.

        Args:
            indices: The frame indices, in any order. Repeats are allowed, and negative indices count from the end.
            size: The output's `(height, width)`, or one number for a square. Each frame is stretched to this size with
                antialiased bicubic. By default, frames are not resized.
            crop: A box `(left, top, right, bottom)` in displayed pixels, which may be fractional. It is applied before
                `size`.

        Returns:
            A uint8 RGB array of shape `[T, 3, H, W]`, in the order of `indices`.

        Raises:
            IndexError: An index is out of range.
            ValueError: `crop` extends outside the frame.
            MediaError: A requested frame, or one that it depends on, is corrupt.
        """

    @abstractmethod
    def frames_at(
        self, seconds: ArrayLike, size: Size = None, *, crop: Sequence[float] | None = None, nearest: bool = False
    ) -> NDArray[np.uint8]:
        """Decode the frame that is on display at each timestamp.

        A frame's own timestamp selects that frame even if it was rounded to float32 or to milliseconds.

        Args:
            seconds: The timestamps, in any order, from 0 to `duration`.
            size: The output's `(height, width)`, or one number for a square. Each frame is stretched to this size with
                antialiased bicubic. By default, frames are not resized.
            crop: A box `(left, top, right, bottom)` in displayed pixels, which may be fractional. It is applied before
                `size`.
            nearest: Take the frame whose own timestamp is nearest, instead of the frame on display. A tie goes to the
                earlier frame.

        Returns:
            A uint8 RGB array of shape `[T, 3, H, W]`, in the order of `seconds`.

        Raises:
            IndexError: A timestamp is outside the video.
            ValueError: `crop` extends outside the frame, or this is a frame folder with no `fps`.
            MediaError: A requested frame, or one that it depends on, is corrupt.
        """

    @abstractmethod
    def audio(self, start: float = 0.0, stop: float | None = None, sample_rate: int = 16000) -> NDArray[np.float32]:
        """Read the audio track as mono, aligned with the frames' timestamps.

        Args:
            start: The start time in seconds.
            stop: The end time in seconds. By default, it is `duration`.
            sample_rate: The sample rate of the result, in Hz.

        Returns:
            A float32 array of shape `[N]`. It is silent wherever the file has no audio.
        """

    @abstractmethod
    def close(self) -> None:
        """Close the file."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Frame(ABC):
    """One decoded frame. It is converted and resized as it is written into `out` [C, H, W], uint8 or -1 to 1."""

    __slots__ = ()

    address: str  # of its file, for error messages

    @property
    @abstractmethod
    def size(self) -> tuple[int, int]:
        """The upright height and width."""

    @abstractmethod
    def write(self, out: NDArray[Any], *, masked: NDArray[Any] | None = None, mask: Mask | None = None) -> None:
        """Stretch the whole frame over `out`, and write it into `masked` under `mask` too."""

    @abstractmethod
    def write_part(self, out: NDArray[Any], part: Box, *, flip: bool = False) -> None:
        """Fill `out` with a part of the frame, given in fractions of its height and width."""

    def write_centre(self, out: NDArray[Any], *, flip: bool = False) -> None:
        """Fill `out` with the largest centred part that has its proportions."""
        self.write_part(out, centre_part(self.size, out.shape[1:]), flip=flip)


class FrameSource(VideoReader):
    """The internal interface of a video. Only the members of `VideoReader` are public."""

    address: str  # for error messages
    has_audio = False
    is_span = False
    first_frame: int | None = None  # the number that its first frame has in the whole video file
    variable_rate = False
    slack = 1e-6  # the seconds by which rounding may have delayed a frame's time
    after_read: Callable[[], None] | None = None  # `frames` and `audio` call it; it raises if the shard has changed

    @abstractmethod
    def decode(self, indices: ArrayLike, channels: int = 3) -> Iterator[tuple[int, Frame]]:
        """Yield each distinct frame once, in ascending order.

        Corruption may only be detected at the last frame, so exhaust the iterator. Image files are decoded to
        `channels` channels, and each is valid only until the next is yielded.
        """

    def decode_to_shrink(self, indices: ArrayLike, channels: int = 3) -> Iterator[tuple[int, Frame]]:
        """`decode`, for a caller that takes parts with `write_part` and shrinks each to half its size or less."""
        return self.decode(indices, channels)

    @property
    def keyframes(self) -> NDArray[np.int64]:
        return np.arange(len(self), dtype=np.int64)

    @property
    def stored_frames(self) -> NDArray[np.int64]:
        """The frames that can be decoded: all, unless a pack holds only some."""
        return np.arange(len(self), dtype=np.int64)

    @property
    def unstretched_size(self) -> tuple[int, int]:
        """The upright height and width in the file's own pixels, which need not be square."""
        return self.height, self.width

    def keep_stored_pixels(self) -> None:
        """Return all frames at `unstretched_size` from now on."""

    @abstractmethod
    def indices_at(self, seconds: ArrayLike) -> NDArray[np.int64]:
        """The frame on display at each time; the first or the last for a time outside."""

    @abstractmethod
    def prefetch(self, indices: ArrayLike) -> None:
        """Prefetch the bytes of these frames, if they are remote."""

    def holds_raw(self, shape: tuple[int, ...]) -> bool:
        """Whether `write_raw` can fill frames of this [C, H, W]. Only a lossless or a decoded pack's can."""
        return False

    def write_raw(self, start: int, out: NDArray[Any], masked: NDArray[Any] | None, mask: Mask | None) -> None:
        """Fill `out` [T, 3, H, W] with the frames from `start` on, in one call of a kernel."""
        raise ValueError(f"{self.address}: its frames are not stored raw")

    def soundtrack(self, start: float, stop: float, sample_rate: int, channels: Channels) -> NDArray[np.float32]:
        """`audio`, for any choice of channels."""
        count = round((stop - start) * sample_rate)
        return np.zeros((1, count) if channels == "all" else count, np.float32)

    def prefetch_audio(self, start: float, stop: float, sample_rate: int) -> None:
        """Prefetch the bytes of this audio, if they are remote."""

    def frames(
        self, indices: ArrayLike, size: Size = None, *, crop: Sequence[float] | None = None
    ) -> NDArray[np.uint8]:
        numbers = np.asarray(indices)
        if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
            raise TypeError(f"indices must be a sequence of integers, got {indices!r}")
        numbers = numbers.astype(np.int64)
        self._check_numbers(numbers, -len(self))
        part = WHOLE if crop is None else self._part(crop)
        own_size = max(round(part[2] * self.height), 1), max(round(part[3] * self.width), 1)
        shape = (len(numbers), 3, *(own_size if size is None else height_and_width(size)))
        check_decoded_size(self.address, math.prod(shape))
        out = np.empty(shape, np.uint8)
        places: dict[int, list[int]] = {}
        for place, number in enumerate((numbers % len(self)).tolist()):
            places.setdefault(number, []).append(place)
        with self._reading():
            for number, frame in self.decode(list(places)):
                first, *repeats = places[number]
                if crop is None:
                    frame.write(out[first])
                else:
                    frame.write_part(out[first], part)
                for place in repeats:
                    out[place] = out[first]
        return out

    def frames_at(
        self, seconds: ArrayLike, size: Size = None, *, crop: Sequence[float] | None = None, nearest: bool = False
    ) -> NDArray[np.uint8]:
        times = np.asarray(seconds, np.float64)
        if times.ndim != 1:
            raise TypeError(f"seconds must be a sequence of times, got {seconds!r}")
        self._check_timed()
        is_inside = (times >= -self.slack) & (times <= self.duration + self.slack)
        if len(outside := times[~is_inside]):
            raise IndexError(f"{self.address}: no frame at {outside[0]:g} s; it lasts {self.duration:g} s")
        indices = self.indices_near(times) if nearest else self.indices_at(self.unrounded(times))
        return self.frames(indices, size, crop=crop)

    def indices_near(self, seconds: NDArray[np.float64]) -> NDArray[np.int64]:
        """The frame whose time is nearest to each of these; of two that are equally near, the earlier."""
        times, shown = self.times, self.indices_at(seconds)
        following = np.minimum(shown + 1, len(self) - 1)
        return np.where(times[following] - seconds < seconds - times[shown] - 1e-9, following, shown)

    def unrounded(self, seconds: NDArray[np.float64]) -> NDArray[np.float64]:
        """Replace each timestamp that is a frame's time rounded down with that frame's exact time."""
        nearest = self.times[self.indices_near(seconds)]
        return np.where((nearest > seconds) & is_rounding_of(seconds, nearest, self.slack), nearest, seconds)

    def audio(self, start: float = 0.0, stop: float | None = None, sample_rate: int = 16000) -> NDArray[np.float32]:
        if stop is None:
            self._check_timed()
            stop = self.duration
        if not (math.isfinite(start) and start <= stop < math.inf and sample_rate > 0):
            raise ValueError(f"cannot read audio from {start} s to {stop} s at {sample_rate} Hz")
        with self._reading():
            return self.soundtrack(start, stop, sample_rate, "mean")

    def __repr__(self) -> str:
        frames = f"{len(self)} frames of {self.width}x{self.height}, {self.fps:.4g} fps, {self.duration:.2f} s"
        return f"<VideoReader {self.address!r}: {frames}, {'with' if self.has_audio else 'no'} audio>"

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self.after_read is not None:
                self.after_read()

    def _part(self, crop: Sequence[float]) -> Box:
        left, top, right, bottom = map(float, crop if len(crop) == 4 else (0, 0, 0, 0))
        if not (0 <= left < right <= self.width and 0 <= top < bottom <= self.height):
            raise ValueError(
                f"{self.address}: crop must be (left, top, right, bottom) within {self.width}x{self.height}, got {crop}"
            )
        return top / self.height, left / self.width, (bottom - top) / self.height, (right - left) / self.width

    def _check_timed(self) -> None:
        if math.isnan(self.duration):
            raise ValueError(f"{self.address}: its frames have no times; list the folder with an fps column")

    def _check_numbers(self, numbers: NDArray[np.int64], lowest: int) -> None:
        if len(outside := numbers[(numbers < lowest) | (numbers >= len(self))]):
            raise IndexError(f"{self.address}: no frame {outside[0]}; it has {len(self)}")


def centre_box(source: Sequence[int], target: Sequence[int]) -> Box:
    """Return the largest centered box of `source` with the aspect ratio of `target`. Both are (height, width)."""
    scale = min(source[0] / target[0], source[1] / target[1])
    height, width = min(scale * target[0], source[0]), min(scale * target[1], source[1])
    return (source[0] - height) / 2, (source[1] - width) / 2, height, width


def centre_part(source: Sequence[int], target: Sequence[int]) -> Box:
    """Return `centre_box` in fractions of the frame."""
    top, left, height, width = centre_box(source, target)
    return top / source[0], left / source[1], height / source[0], width / source[1]


def in_pixels(part: Box, size: Sequence[int]) -> Box:
    """Turn fractions into pixels. Rounding undoes their error, so that whole pixels come out whole."""
    top, left, height, width = part
    return round(top * size[0], 7), round(left * size[1], 7), round(height * size[0], 7), round(width * size[1], 7)
