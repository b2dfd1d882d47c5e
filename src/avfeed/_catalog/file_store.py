"""The `Store` of a catalog that is not a pack. It opens local files, archive members and remote objects."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from avfeed._base.arrow import from_strings
from avfeed._base.errors import MediaError
from avfeed._base.lru import LRU
from avfeed._catalog.containers import Containers
from avfeed._catalog.file_lists import FILES, ListedFrames
from avfeed._catalog.frame_rows import frame_rates, frame_spans, is_video_file
from avfeed._catalog.kinds import SUFFIXES
from avfeed._catalog.listing import channel_reader
from avfeed._catalog.second_media import lister, shared_frame_rates, span_of
from avfeed._catalog.table import Table
from avfeed._media.video.frame_folder import (
    IMAGE_SUFFIXES,
    frame_names,
    is_picture,
    probe_frames,
    probe_picture,
    warn_of_order,
)
from avfeed._media.video.image_sequence import FolderFiles, FrameFiles, ImageSequence, OneFile
from avfeed._media.video.reader import FrameSource
from avfeed._storage import is_folder
from avfeed._storage.failures import Unavailable

if TYPE_CHECKING:  # It loads FFmpeg, which is slow.
    from avfeed._media.video.files import VideoFile

_REMEMBERED_FRAMES = 1 << 20  # names or offsets kept for each catalog


class FileStore:
    """The `Store` of rows that name their own files."""

    packed = False

    def __init__(self, containers: Containers | None = None) -> None:
        self._containers = containers

    @property
    def settings(self) -> Mapping[str, Any]:
        return {}

    def open_frames(self, table: Table, row: int) -> FrameSource:
        if table.kind == "image":
            address = table.reader("path")(row)
            return ImageSequence(OneFile(address), address, _size(table, row), math.nan)
        if table.kind != "frames" or is_video_file(table, row):
            return open_video_file(table, row)
        return open_frame_folder(table, row, lambda: _list_frames(table, row))

    def medium(self, table: Table, source: str) -> Table | None:
        return None

    def refuse_changed(self, table: Table, rows: Sequence[int]) -> None:
        if self._containers is not None:
            self._containers.refuse_changed(table, rows)


def pin_containers(table: Table) -> None:
    """Note the versions of a newly scanned table's archives. One that has a record of them keeps it."""
    if isinstance(table.store, FileStore) and table.store._containers is None:
        table.store = FileStore(Containers(table))


def open_video_file(table: Table, row: int) -> VideoFile:
    """Open a row's file, or its span of it, with FFmpeg."""
    from avfeed._catalog.channel_video import ChannelVideo
    from avfeed._media.video.files import VideoFile

    offset, duration = table.reader("offset")(row), table.reader("duration")(row)
    if offset is None and duration is not None and duration >= (table.reader("file_duration")(row) or math.inf):
        duration = None  # It is the file's own length, rounded up.
    address, channel = table.reader("path")(row), channel_reader(table)(row)
    if channel is not None:
        return ChannelVideo(address, offset or 0.0, duration, channel)
    return VideoFile(address, offset or 0.0, duration)


def first_frame_time(table: Table, row: int) -> float:
    """When in its file a span's first frame is shown. That is the item's time 0, and may be a little after `offset`."""
    if is_video_file(table, row):
        with open_video_file(table, row) as video:
            return video.start
    fps = _frame_rate(table, row)
    return frame_spans(table)[0].item(row) / fps if fps > 0 else table.reader("offset")(row) or 0.0


def open_frame_folder(
    table: Table, row: int, find: Callable[[], FrameFiles], stills: type[ImageSequence] = ImageSequence
) -> ImageSequence:
    """Open a row of images. The result of `find` is cached."""
    files = table.memo("frame files", lambda: LRU(_REMEMBERED_FRAMES, len)).get(row, find)
    fps = _frame_rate(table, row)
    return stills(files, table.reader("path")(row), _size(table, row), fps if fps > 0 else math.nan)


def open_second_video(table: Table, row: int, address: str) -> FrameSource:
    """Open a row's span of another video, frame folder or image."""
    from avfeed._media.video.files import VideoFile

    picture = is_picture(address)
    if not picture and (address.lower().endswith(SUFFIXES["video"]) or not is_folder(address)):
        with VideoFile(address) as whole:
            offset, duration = span_of(table, row, address, whole.duration)
            span = VideoFile(address, offset, duration, index=whole.index)
        if span.stamp != whole.stamp:
            span.close()
            raise Unavailable(address, "the file changed while it was being read")
        return span
    facts: dict[str, Any] = probe_picture(address) if picture else probe_frames(address)
    fps = facts["fps"] = float(shared_frame_rates(table)[row])
    if facts["num_frames"] > 1:
        offset, duration = span_of(table, row, address, facts["num_frames"] / fps if fps > 0 else math.nan)
        facts |= {"offset": offset, "duration": math.nan if duration is None else duration}
    stills = Table(pa.table({"path": from_strings([address])}), "frames", FileStore(), "", {})
    stills.constants = facts
    return stills.store.open_frames(stills, 0)


def frame_files(table: Table, row: int) -> FrameFiles:
    """The encoded frames of a row that is a frame folder or an image."""
    stills = table.store.open_frames(table, row)
    assert isinstance(stills, ImageSequence)
    return stills.files


def _frame_rate(table: Table, row: int) -> float:
    return float(table.memo("frame rates", lambda: frame_rates(table))[row])


def _size(table: Table, row: int) -> tuple[int, int]:
    return table.reader("height")(row) or 0, table.reader("width")(row) or 0


def _list_frames(table: Table, row: int) -> FrameFiles:
    address, listed = table.reader("path")(row), table.reader("num_frames")(row)
    if table.reader(FILES)(row):
        first, count = (int(column[row]) for column in frame_spans(table))
        return ListedFrames(lister(table, "path")(row)[first : first + count])
    if listed == 1 and address.lower().endswith(IMAGE_SUFFIXES):
        return OneFile(address)
    names = frame_names(address)
    if len(names) != listed:
        raise MediaError(address, f"it has {len(names)} frames, but is listed with {listed}; scan again")
    warned: list[str] = table.memo("warned of order", list)
    if not warned and warn_of_order(address, names):
        warned.append(address)
    first, count = (int(column[row]) for column in frame_spans(table))
    # Most corpora use the same names in every folder.
    return FolderFiles(address, list(map(sys.intern, names[first : first + count])))
