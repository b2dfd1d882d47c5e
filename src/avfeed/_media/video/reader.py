"""What video files, packed videos, frame folders and pictures have in common.

`VideoReader` is what users see. `FrameSource` adds what avfeed's own code needs, and yields each `Frame`.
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
    """An open video or frame folder, or a span of one. Frames are upright RGB, and time zero is the first frame's.

    Threads may share it. Make one with `avfeed.open_video` or `Item.open_video`.
    """

    @property
    @abstractmethod
    def times(self) -> NDArray[np.float64]:
        """When each frame comes on display, in seconds."""

    @property
    @abstractmethod
    def duration(self) -> float:
        """When the last frame ends, in seconds."""

    @property
    @abstractmethod
    def fps(self) -> float:
        """Frames per second; the mean, where the rate varies. It is NaN for a frame folder that states none."""

    @property
    @abstractmethod
    def height(self) -> int:
        """In pixels, as displayed."""

    @property
    @abstractmethod
    def width(self) -> int:
        """In pixels, as displayed."""

    @property
    @abstractmethod
    def keyframes(self) -> NDArray[np.int64]:
        """The ascending numbers of the frames that decode without any other. A span or a cut video may have none."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def frames(
        self, indices: ArrayLike, size: Size = None, *, crop: Sequence[float] | None = None
    ) -> NDArray[np.uint8]:
        """These frames as uint8 [T, 3, H, W], in any order and with repeats; negative numbers count from the end.

        `crop` is (left, top, right, bottom) in pixels, and is cut first. `size` is (height, width), or one number.
        """

    @abstractmethod
    def frames_at(
        self, seconds: ArrayLike, size: Size = None, *, crop: Sequence[float] | None = None, nearest: bool = False
    ) -> NDArray[np.uint8]:
        """The frame on display at each of these times, as `frames` gives them; or the one whose time is `nearest`.

        A frame's own time selects that frame even if it was rounded to float32 or to milliseconds.
        """

    @abstractmethod
    def audio(self, start: float = 0.0, stop: float | None = None, sample_rate: int = 16000) -> NDArray[np.float32]:
        """Mono float32 [N] from `start` to `stop` seconds on the frames' clock; silence where there is no audio."""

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

    address: str  # of its file, as errors give it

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
    """A video as avfeed's own code sees it. Only the members of `VideoReader` are public."""

    address: str  # as errors give it
    has_audio = False
    is_span = False
    first_frame: int | None = None  # the number that its first frame has in the whole video file
    variable_rate = False
    slack = 1e-6  # the seconds by which rounding may have delayed a frame's time
    after_read: Callable[[], None] | None = None  # `frames` and `audio` call it; it raises if the shard has changed

    @abstractmethod
    def decode(self, indices: ArrayLike, channels: int = 3) -> Iterator[tuple[int, Frame]]:
        """Each distinct frame once, in ascending order. Damage may show only at the last one, so take them all.

        Image files are decoded to so many `channels`, and each is valid only until the next.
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
        """Give all frames at `unstretched_size` from now on."""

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
        """A user's times, in which each that is a frame's time rounded down is that frame's time again."""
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
    """The largest centred part of a picture that has the target's proportions; both are (height, width)."""
    scale = min(source[0] / target[0], source[1] / target[1])
    height, width = min(scale * target[0], source[0]), min(scale * target[1], source[1])
    return (source[0] - height) / 2, (source[1] - width) / 2, height, width


def centre_part(source: Sequence[int], target: Sequence[int]) -> Box:
    """`centre_box`, in fractions of the picture."""
    top, left, height, width = centre_box(source, target)
    return top / source[0], left / source[1], height / source[0], width / source[1]


def in_pixels(part: Box, size: Sequence[int]) -> Box:
    """Turn fractions into pixels. Rounding undoes their error, so that whole pixels come out whole."""
    top, left, height, width = part
    return round(top * size[0], 7), round(left * size[1], 7), round(height * size[0], 7), round(width * size[1], 7)
