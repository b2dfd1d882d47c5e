"""A video whose frames are image files: a frame folder, a packed frame folder or a single image."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avfeed._media.image.files import Halved, Pixels, decode_each, decode_halved
from avfeed._media.video.reader import Frame, FrameSource, centre_box, in_pixels
from avfeed._ops.pixels import Mask, interleaved_to_planes, rgb_to_planes
from avfeed._ops.resize import Box, resize_bicubic
from avfeed._storage import join, prefetch, prefetch_all, read_bytes
from avfeed._storage.bulk_read import read_siblings

_AT_ONCE = 64  # encoded frames held in memory


class FrameFiles(Protocol):
    """The encoded frames of one video."""

    def __len__(self) -> int: ...

    def read(self, indices: Sequence[int]) -> Iterator[tuple[bytes, str]]:
        """Yield each frame's bytes, and its name for error messages."""

    def prefetch(self, indices: Sequence[int]) -> None:
        """Prefetch these frames, if they are remote."""


class FolderFiles:
    """Image files in one folder."""

    def __init__(self, folder: str, names: list[str]) -> None:
        self._folder, self._names = join(folder, ""), names

    def __len__(self) -> int:
        return len(self._names)

    def read(self, indices: Sequence[int]) -> Iterator[tuple[bytes, str]]:
        names = [self._names[index] for index in indices]
        return zip(read_siblings(self._folder, names), [self._folder + name for name in names], strict=True)

    def prefetch(self, indices: Sequence[int]) -> None:
        prefetch_all(self._folder + self._names[index] for index in indices)


class OneFile:
    """One image, as the only frame of a video."""

    __slots__ = ("_address",)

    def __init__(self, address: str) -> None:
        self._address = address

    def __len__(self) -> int:
        return 1

    def read(self, indices: Sequence[int]) -> Iterator[tuple[bytes, str]]:
        return iter([(read_bytes(self._address), self._address)])

    def prefetch(self, indices: Sequence[int]) -> None:
        prefetch(self._address)


class ImageFrame(Frame):
    """A decoded image file."""

    __slots__ = ("_pixels", "address")

    def __init__(self, pixels: Pixels, address: str) -> None:
        self._pixels, self.address = pixels, address  # [H, W, C]

    @property
    def size(self) -> tuple[int, int]:
        return self._pixels.shape[:2]

    def write(self, out: NDArray[Any], *, masked: NDArray[Any] | None = None, mask: Mask | None = None) -> None:
        if masked is None and out.dtype == np.uint8:
            self._write_box(out, (0, 0, *self.size), False)
            return
        levels = np.empty(out.shape, np.uint8)
        self.write(levels)
        rgb_to_planes(levels, out, masked=masked, mask=mask)

    def write_part(self, out: NDArray[Any], part: Box, *, flip: bool = False) -> None:
        self._write_box(out, in_pixels(part, self.size), flip)

    def write_centre(self, out: NDArray[Any], *, flip: bool = False) -> None:
        if self._pixels.shape[:2] == out.shape[1:]:
            interleaved_to_planes(self._pixels, out, flip=flip)
        else:
            self._write_box(out, centre_box(self.size, out.shape[1:]), flip)

    def _write_box(self, out: NDArray[Any], box: Box, flip: bool) -> None:
        top, left, height, width = box
        if (height, width) == out.shape[1:] and top % 1 == left % 1 == 0:
            cut = self._pixels[int(top) : int(top + height), int(left) : int(left + width)]
            interleaved_to_planes(cut, out, flip=flip)
        else:
            resize_bicubic(self._pixels.transpose(2, 0, 1), out.shape[1:], out, box=box, flip=flip)


class HalfSizeImageFrame(ImageFrame):
    """A JPEG that was decoded at half size. `size` and all boxes still refer to the full-size image."""

    __slots__ = ("_extent",)

    def __init__(self, halved: Halved, address: str) -> None:
        super().__init__(halved.pixels, address)
        self._extent = halved.extent

    @property
    def size(self) -> tuple[int, int]:
        return round(2 * self._extent[2]), round(2 * self._extent[3])

    def write_centre(self, out: NDArray[Any], *, flip: bool = False) -> None:
        self._write_box(out, centre_box(self.size, out.shape[1:]), flip)

    def _write_box(self, out: NDArray[Any], box: Box, flip: bool) -> None:
        top, left, height, width = (edge / 2 for edge in box)
        super()._write_box(out, (self._extent[0] + top, self._extent[1] + left, height, width), flip)


class ImageSequence(FrameSource):
    """Image files displayed at `fps`. If that is NaN, only the first has a timestamp."""

    def __init__(self, files: FrameFiles, address: str, size: tuple[int, int], fps: float) -> None:
        self.files, self.address, self._size, self._fps = files, address, size, fps

    @property
    def times(self) -> NDArray[np.float64]:
        times = np.arange(len(self)) / self._fps
        times[:1] = 0
        return times

    @property
    def duration(self) -> float:
        return len(self) / self._fps

    @property
    def fps(self) -> float:
        return self._fps

    @property
    def height(self) -> int:
        return self._size[0]

    @property
    def width(self) -> int:
        return self._size[1]

    def __len__(self) -> int:
        return len(self.files)

    def close(self) -> None:
        """No file stays open."""

    def decode(self, indices: ArrayLike, channels: int = 3) -> Iterator[tuple[int, ImageFrame]]:
        for wanted, files in self._read(indices):
            decoded = decode_each(files, (channels, *self._size))
            for number, pixels, (_, address) in zip(wanted, decoded, files, strict=True):
                yield number, ImageFrame(pixels, address)

    def decode_to_shrink(self, indices: ArrayLike, channels: int = 3) -> Iterator[tuple[int, Frame]]:
        shape = channels, *self._size
        for wanted, files in self._read(indices):
            for number, (data, address) in zip(wanted, files, strict=True):
                halved = decode_halved(data, address, shape)
                if halved is None:
                    yield number, ImageFrame(next(decode_each([(data, address)], shape)), address)
                else:
                    yield number, HalfSizeImageFrame(halved, address)

    def indices_at(self, seconds: ArrayLike) -> NDArray[np.int64]:
        found = np.nan_to_num((np.asarray(seconds, np.float64) + self.slack) * self._fps)
        return np.clip(found, 0, len(self) - 1).astype(np.int64)

    def prefetch(self, indices: ArrayLike) -> None:
        self.files.prefetch(distinct_numbers(indices))

    def _read(self, indices: ArrayLike) -> Iterator[tuple[list[int], list[tuple[bytes, str]]]]:
        """Yield the distinct frames' indices and encoded bytes, in chunks."""
        numbers = distinct_numbers(indices)
        for start in range(0, len(numbers), _AT_ONCE):
            wanted = numbers[start : start + _AT_ONCE]
            yield wanted, list(self.files.read(wanted))


def distinct_numbers(indices: Any) -> list[int]:
    return sorted(set(indices if isinstance(indices, list) else np.ravel(indices).tolist()))
