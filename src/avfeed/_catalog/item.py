"""`Item`, one row of a catalog with its media; `TableItem`, which implements it; and the rows of one batch."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._catalog import second_media
from avfeed._catalog.file_lists import FILES, SEVERAL, lacks_one_medium, lists_several
from avfeed._catalog.file_store import first_frame_time, open_second_video, open_video_file
from avfeed._catalog.frame_rows import is_video_file
from avfeed._catalog.listing import channel_reader, listings
from avfeed._catalog.table import Table
from avfeed._media.image.files import read_image
from avfeed._media.video.reader import FrameSource, VideoReader
from avfeed._ops.resample import resampled_length
from avfeed._storage import read_bytes

if TYPE_CHECKING:  # It loads FFmpeg, which is slow.
    from avfeed._media.audio.files import AudioReader, DecodedAudio

Method = TypeVar("Method", bound=Callable[..., Any])

DURATION_TOLERANCE = 0.1  # seconds by which one of a row's files may end before another


class Item(Mapping[str, Any]):
    """One row of a catalog: a read-only mapping of its columns, with methods that read its media.

    You get one from `catalog[i]`, and your own recipe function is called with one. The methods work the same for local
    files, archives, object stores and packs. They raise `MediaError` if a file is missing or corrupt.

    If the row is a span, `open_video` and `read_audio` return only that part of the file. This also holds for the row's
    other files, where the span is clipped to the end of the file.

    Examples:
        >>> item = avfeed.scan("clips/")[0]
        >>> with item.open_video() as video:
        ...     len(video) == item["num_frames"]
        True
    """

    __slots__ = ()

    @property
    @abstractmethod
    def index(self) -> int:
        """The row's position in its catalog."""

    @property
    @abstractmethod
    def path(self) -> str:
        """The path or URL of the item's file. It is the first if the row lists several, and `""` if it has none."""

    @abstractmethod
    def __getitem__(self, name: str) -> Any: ...

    @abstractmethod
    def __iter__(self) -> Iterator[str]: ...

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def get(self, name: str, default: Any = None) -> Any:
        """Return the row's value in a column.

        Args:
            name: The name of the column.
            default: What to return if the column does not exist, or is null in this row.
        """

    @abstractmethod
    def path_of(self, source: str) -> str:
        """Return the path or URL of another file of this row.

        Args:
            source: The name of a column of paths, or a suffix. The suffix `".npy"` selects `a.npy` beside `a.wav`.

        Raises:
            MediaError: The row has no file in that column, or lists several.
        """

    @abstractmethod
    def paths_of(self, source: str = "path") -> list[str]:
        """Return the paths or URLs of all files that the row lists in a column. The list may be empty.

        Args:
            source: The name of a column of paths, or a suffix. See `path_of`.
        """

    @abstractmethod
    def open_video(self, *, source: str = "path", square_pixels: bool = True) -> VideoReader:
        """Open the item's video or frame folder.

        If the row is a span, frame numbers and timestamps count from the span's first frame.

        Args:
            source: Which of the row's files to read: a column of paths, or a suffix. See `path_of`.
            square_pixels: Whether to stretch a video with non-square pixels to its display size, as a player does.

        Returns:
            A reader. Close it after use, or open it in a `with` statement.
        """

    @abstractmethod
    def read_audio(
        self, start: float = 0.0, stop: float | None = None, sample_rate: int | None = None, *, source: str = "path"
    ) -> DecodedAudio:
        """Decode the item's audio, or a part of it.

        Times count from the start of the item. In a video, time 0 is the item's first frame.

        Args:
            start: Where to start, in seconds.
            stop: Where to stop, in seconds. By default the audio is read to the end of the item.
            sample_rate: The sample rate to resample to, in Hz. By default the audio keeps its own.
            source: Which of the row's files to read: a column of paths, or a suffix. See `path_of`.

        Returns:
            The float32 samples, of shape `[channels, samples]`, and their sample rate.
        """

    @abstractmethod
    def read_image(self, *, source: str = "path") -> NDArray[np.uint8]:
        """Decode the item's image.

        Args:
            source: Which of the row's files to read: a column of paths, or a suffix. See `path_of`.

        Returns:
            An upright RGB image, as a uint8 array of shape `[3, H, W]`.
        """

    @abstractmethod
    def read_bytes(self, *, source: str = "path") -> bytes:
        """Return the bytes of the item's whole file, without decoding them.

        Args:
            source: Which of the row's files to read: a column of paths, or a suffix. See `path_of`.
        """


def _of_scanned_version(read: Method) -> Method:
    """Have a method that reads media raise if the row's shard or archive has changed."""

    @functools.wraps(read)
    def checked(item: TableItem, *arguments: Any, **options: Any) -> Any:
        try:
            return read(item, *arguments, **options)
        finally:
            item.catalog.store.refuse_changed(item.catalog, [item.index])

    return cast(Method, checked)


class TableItem(Item):
    """An item as avfeed's own code sees it. Only the members of `Item` are public."""

    __slots__ = ("_index", "catalog")

    def __init__(self, catalog: Table, index: int) -> None:
        self.catalog = catalog
        self._index = index

    @property
    def index(self) -> int:
        return self._index

    @property
    def path(self) -> str:
        path: str = self.catalog.reader("path")(self._index) or ""
        return path

    def __getitem__(self, name: str) -> Any:
        if not self.catalog.has(name):
            raise KeyError(f"no column {name!r}; there are {self.catalog.column_names()}")
        return self.catalog.reader(self.catalog.shown(name))(self._index)

    def get(self, name: str, default: Any = None) -> Any:
        return self.stated(self.catalog.shown(name), default)

    def stated(self, name: str, default: Any = None) -> Any:
        """`get`, for the stored value: a whole file has no `duration`, unless its manifest gave one."""
        value = self.catalog.reader(name)(self._index)
        return default if value is None else value

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.catalog.has(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.catalog.column_names())

    def __len__(self) -> int:
        return len(self.catalog.column_names())

    def __repr__(self) -> str:
        cells = ", ".join(f"{name}={value!r}" for name, value in self.items() if value is not None)
        return f"Item({cells})"

    def path_of(self, source: str) -> str:
        addresses = self.paths_of(source)
        if not addresses:
            raise MediaError(self.path or f"row {self._index}", f"the row's {source!r} is empty")
        if len(addresses) > 1:
            raise MediaError(self.path, f"the row's {source!r} lists {SEVERAL}")
        return addresses[0]

    def paths_of(self, source: str = "path") -> list[str]:
        return second_media.lister(self.catalog, source)(self._index)

    @_of_scanned_version
    def open_video(self, *, source: str = "path", square_pixels: bool = True) -> FrameSource:
        video = self._open_video(source)
        video.after_read = functools.partial(self.catalog.store.refuse_changed, self.catalog, [self._index])
        if not square_pixels:
            video.keep_stored_pixels()
        return video

    def _open_video(self, source: str) -> FrameSource:
        if source == "path" and self.catalog.has(FILES) and self._lists_frames():
            return self.catalog.store.open_frames(self.catalog, self._index)
        address = self.path_of(source)
        if (medium := self.catalog.store.medium(self.catalog, source)) is not None:
            return medium.store.open_frames(medium, self._index)
        if not second_media.names_own_file(self.catalog, source):
            return open_second_video(self.catalog, self._index, address)
        if self.catalog.kind == "image" and not second_media.holds_decoded_pictures(self.catalog):
            # This keeps all frames of an animated image.
            return open_video_file(self.catalog, self._index)
        return self.catalog.store.open_frames(self.catalog, self._index)

    @_of_scanned_version
    def read_audio(
        self, start: float = 0.0, stop: float | None = None, sample_rate: int | None = None, *, source: str = "path"
    ) -> DecodedAudio:
        from avfeed._media.audio.files import DecodedAudio, open_audio

        if not (0 <= start < math.inf and (stop is None or stop >= start) and (sample_rate is None or sample_rate > 0)):
            raise ValueError(f"cannot read audio from {start} s to {stop} s at {sample_rate} Hz")
        address = self.path_of(source)
        medium = self.catalog.store.medium(self.catalog, source)
        is_own = medium is None and second_media.names_own_file(self.catalog, source)
        item = self if medium is None else TableItem(medium, self._index)
        with item.open_audio() if is_own or medium is not None else open_audio(address) as reader:
            rate = sample_rate or (item.listed_rate() if is_own else None) or reader.sample_rate
            if medium is not None:
                first, count = self._packed_span_in(medium, reader, rate)
            elif is_own:
                first, count = self.span_in(reader, rate)
            else:
                first, count = self._shared_span_in(reader, rate)
            if (skip := round(start * rate)) > count:
                raise MediaError(address, f"the item is {count / rate:.3f} s long, so nothing starts at {start:g} s")
            count = count - skip if stop is None else round(min((stop - start) * rate, count - skip))
            first += skip
            silence = min(max(-first, 0), count)  # before the audio stream begins
            begin = max(first, 0)
            samples = reader.read(begin, begin + count - silence, sample_rate=rate)
            return DecodedAudio(np.pad(samples, ((0, 0), (silence, 0))) if silence else samples, rate)

    @_of_scanned_version
    def read_image(self, *, source: str = "path") -> NDArray[np.uint8]:
        address, medium = self.path_of(source), self.catalog.store.medium(self.catalog, source)
        table = self.catalog if medium is None else medium
        if table.kind == "image" and second_media.holds_decoded_pictures(table):
            picture: NDArray[np.uint8] = table.store.open_frames(table, self._index).frames([0])[0]
            return picture
        return read_image(address)

    @_of_scanned_version
    def read_bytes(self, *, source: str = "path") -> bytes:
        return read_bytes(self.path_of(source))

    def open_audio(self) -> AudioReader:
        """Open the audio of the row's own file, with the row's channel and speed, and validate the row against it."""
        from avfeed._catalog import row_audio

        if self.catalog.store.packed and self.stated(second_media.SOME_AUDIO):
            raise second_media.not_stored(self.catalog, self._index, "the rest of the audio")
        if self.catalog.kind == "audio":
            return row_audio.open_listed(self.path, listings(self.catalog)(self._index))
        return row_audio.open_channel(self.path, channel_reader(self.catalog)(self._index))

    def listed_rate(self) -> int | None:
        """The rate that a row of audio states. For Opus it need not be the decoder's."""
        return listings(self.catalog)(self._index).sample_rate if self.catalog.kind == "audio" else None

    def span_in(self, reader: AudioReader, sample_rate: int | None = None) -> tuple[int, int]:
        """The row's first sample and its count at `sample_rate`, in what `open_audio` gave.

        The count is that of `Table.spans`, or a little less where the manifest overstated a length. In a video
        the first sample is the one at the item's first frame, which is negative if the audio starts later.
        """
        rate = sample_rate or reader.sample_rate
        total = int(resampled_length(reader.num_samples, reader.sample_rate, rate))
        first = round(self.get("offset", 0.0) * rate)
        if is_video_file(self.catalog, self._index) and not self.catalog.store.packed:
            from avfeed._catalog.row_audio import file_of

            with open_video_file(self.catalog, self._index) as video:
                first = video.first_sample(file_of(reader), rate)
        first, duration = min(first, total), self.stated("duration")
        return first, total - first if duration is None else min(round(duration * rate), total - first)

    def lead(self) -> float:
        """The seconds by which a video span's first frame, the item's time 0, follows the offset of its other media."""
        if self.catalog.store.packed:
            return float(self.get(second_media.LEAD, 0.0))
        offset = self.get("offset")
        return max(first_frame_time(self.catalog, self._index) - offset, 0.0) if offset else 0.0

    def _lists_frames(self) -> bool:
        rows = self.catalog.memo("lists frames", lambda: lists_several(self.catalog) & ~lacks_one_medium(self.catalog))
        return bool(rows[self._index])

    def _packed_span_in(self, medium: Table, reader: AudioReader, sample_rate: int) -> tuple[int, int]:
        """`_shared_span_in`, for a medium of a pack. That holds the listed span, so the result is short by the lead."""
        first, count = TableItem(medium, self._index).span_in(reader, sample_rate)
        if medium.kind != "audio":
            return first, count
        offset = self.get("source_offset", 0.0)
        skip = min(round((offset + self.lead()) * sample_rate) - round(offset * sample_rate), count)
        return first + skip, count - skip

    def _shared_span_in(self, reader: AudioReader, sample_rate: int) -> tuple[int, int]:
        """The first sample and the count of the row's span in a second medium, at `sample_rate`."""
        seconds = reader.num_samples / reader.sample_rate
        offset, duration = second_media.span_of(self.catalog, self._index, reader.address, seconds)
        if offset and self.catalog.kind in ("video", "frames"):
            offset = first_frame_time(self.catalog, self._index)
        total = int(resampled_length(reader.num_samples, reader.sample_rate, sample_rate))
        first = min(round(offset * sample_rate), total)
        return first, total - first if duration is None else min(round(duration * sample_rate), total - first)


def table_item(item: Item) -> TableItem:
    """The row behind an item that a user hands back."""
    if not isinstance(item, TableItem):
        raise TypeError(f"expected an item of a catalog, got {type(item).__name__}")
    return item


class Items(Sequence[TableItem]):
    """The rows of one batch. An `Item` is made only when asked for: fast recipes read whole columns instead."""

    __slots__ = ("catalog", "rows")

    def __init__(self, catalog: Table, rows: NDArray[np.int64]) -> None:
        self.catalog = catalog
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, position: int) -> TableItem: ...
    @overload
    def __getitem__(self, position: slice) -> Items: ...
    def __getitem__(self, position: int | slice) -> TableItem | Items:
        if isinstance(position, slice):
            return Items(self.catalog, self.rows[position])
        return TableItem(self.catalog, self.rows.item(position))

    def __iter__(self) -> Iterator[TableItem]:
        return (TableItem(self.catalog, row) for row in self.rows.tolist())

    def numbers(self, name: str, default: float = 0) -> NDArray[Any]:
        """A numeric column for these rows, as a new array, with `default` where it is null or absent."""
        return self.catalog.numbers(self.catalog.shown(name), default)[self.rows]

    def values(self, name: str, default: Any = None) -> list[Any]:
        """Any column for these rows, as Python values, with `default` where it is null or absent."""
        values = list(map(self.catalog.reader(self.catalog.shown(name)), self.rows.tolist()))
        return values if default is None else [default if value is None else value for value in values]
