"""One row of a catalog, with its media; and the rows of one batch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._ops.resample import resampled_length
from avfeed._storage import read_bytes

if TYPE_CHECKING:
    from avfeed._catalog.catalog import Catalog
    from avfeed._media.audio.files import Audio, AudioReader
    from avfeed._media.video.files import Video

# Manifests round their durations, and decoders of lossy formats disagree by a frame or two.
DURATION_TOLERANCE = 0.1


def disagreement(row: Mapping[str, Any], num_samples: int, sample_rate: int) -> str | None:
    """Say how a row's length, rate or span does not fit a recording of `num_samples` at `sample_rate`."""
    if (stated := row.get("sample_rate")) not in (None, sample_rate):
        return f"its sample rate is {sample_rate} Hz, but it is listed at {stated} Hz; give a sample_rate for each row"
    if (stated := row.get("num_samples")) not in (None, num_samples):
        return f"it has {num_samples} samples, but is listed with {stated}; correct the manifest, or scan again"
    seconds, offset, duration = num_samples / sample_rate, row.get("offset"), row.get("duration")
    if offset is None:
        if duration is not None and abs(duration - seconds) > DURATION_TOLERANCE:
            return f"it lasts {seconds:.3f} s, but is listed with {duration:g} s; for a part of a file, give an offset"
    elif (offset and offset >= seconds) or offset + (duration or 0) > seconds + DURATION_TOLERANCE:
        return f"it lasts {seconds:.3f} s, but its span reaches {offset + (duration or 0):g} s"
    return None


class Item(Mapping[str, Any]):
    """A row of a catalog: a mapping of its columns, and its media, wherever that is stored."""

    __slots__ = ("_catalog", "_index")

    def __init__(self, catalog: Catalog, index: int) -> None:
        self._catalog = catalog
        self._index = index

    @property
    def index(self) -> int:
        """The row's position in its catalog."""
        return self._index

    @property
    def path(self) -> str:
        """The address of the item's file."""
        path: str = self._catalog._reader("path")(self._index)
        return path

    def __getitem__(self, name: str) -> Any:
        if not self._catalog._has(name):
            raise KeyError(f"no column {name!r}; there are {self._catalog._columns()}")
        return self._catalog._reader(name)(self._index)

    def get(self, name: str, default: Any = None) -> Any:
        """The row's value, or `default` if it has none: the column is absent, or empty in this row."""
        value = self._catalog._reader(name)(self._index)
        return default if value is None else value

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._catalog._has(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._catalog._columns())

    def __len__(self) -> int:
        return len(self._catalog._columns())

    def __repr__(self) -> str:
        cells = ", ".join(f"{name}={value!r}" for name, value in self.items() if value is not None)
        return f"Item({cells})"

    def open_video(self) -> Video:
        """Open the item's video. For a span, frames and times count from the span's first frame."""
        from avfeed._media.video.files import Video
        from avfeed._pack.video_reader import PackedVideo

        if self._catalog._pack is not None and self._catalog.kind == "video":
            return PackedVideo(self)
        offset, duration = self.get("offset"), self.get("duration")
        if offset is None and duration is not None and duration >= self.get("file_duration", math.inf):
            duration = None  # It is the file's own length, rounded up.
        return Video(self.path, offset or 0.0, duration)

    def read_audio(self, start: float = 0.0, stop: float | None = None, sample_rate: int | None = None) -> Audio:
        """Read the item's sound, or the part from `start` to `stop` seconds after its beginning."""
        from avfeed._media.audio.files import Audio, open_audio

        if not (0 <= start < math.inf and (stop is None or stop >= start) and (sample_rate is None or sample_rate > 0)):
            raise ValueError(f"cannot read sound from {start} s to {stop} s at {sample_rate} Hz")
        with open_audio(self.path) as reader:
            rate = sample_rate or reader.sample_rate
            first, count = self._span_in(reader, rate)
            if (skip := round(start * rate)) > count:
                raise MediaError(self.path, f"the item is {count / rate:.3f} s long, so nothing starts at {start:g} s")
            count = count - skip if stop is None else round(min((stop - start) * rate, count - skip))
            return Audio(reader.read(first + skip, first + skip + count, sample_rate=rate), rate)

    def read_image(self) -> NDArray[np.uint8]:
        """Read the item's picture: uint8 [3, H, W], upright RGB."""
        from avfeed._media.image.files import read_image

        return read_image(self.path)

    def read_bytes(self) -> bytes:
        """Read the item's whole file, undecoded."""
        return read_bytes(self.path)

    def _span_in(self, reader: AudioReader, sample_rate: int | None = None) -> tuple[int, int]:
        """Verify the row against its opened file, and give its first sample and its count at `sample_rate`.

        The count is that of `Catalog._spans`, or a little less where the manifest rounded a duration up.
        """
        if self._catalog.kind == "audio":
            # A duration holds at any rate, so a rate that was only taken from other files need not.
            assumed = "sample_rate" in self._catalog._constants and self.get("num_samples") is None
            row = {name: self.get(name) for name in ("offset", "duration")} if assumed else self
            if cause := disagreement(row, reader.num_samples, reader.sample_rate):
                raise MediaError(self.path, cause)
        rate = sample_rate or reader.sample_rate
        total = int(resampled_length(reader.num_samples, reader.sample_rate, rate))
        first, duration = min(round(self.get("offset", 0.0) * rate), total), self.get("duration")
        return first, total - first if duration is None else min(round(duration * rate), total - first)

    def _alone(self) -> Items:
        return Items(self._catalog, np.array([self._index], np.int64))


class Items(Sequence[Item]):
    """The rows of one batch. An `Item` is made only when asked for: fast recipes read whole columns instead."""

    __slots__ = ("catalog", "rows")

    def __init__(self, catalog: Catalog, rows: NDArray[np.int64]) -> None:
        self.catalog = catalog
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, position: int) -> Item: ...
    @overload
    def __getitem__(self, position: slice) -> Items: ...
    def __getitem__(self, position: int | slice) -> Item | Items:
        if isinstance(position, slice):
            return Items(self.catalog, self.rows[position])
        return Item(self.catalog, self.rows.item(position))

    def __iter__(self) -> Iterator[Item]:
        return (Item(self.catalog, row) for row in self.rows.tolist())

    def numbers(self, name: str, default: float = 0) -> NDArray[Any]:
        """A numeric column for these rows, as a new array, with `default` where it is null or absent."""
        return self.catalog._numbers(name, default)[self.rows]

    def values(self, name: str, default: Any = None) -> list[Any]:
        """Any column for these rows, as Python values, with `default` where it is null or absent."""
        values = list(map(self.catalog._reader(name), self.rows.tolist()))
        return values if default is None else [default if value is None else value for value in values]
