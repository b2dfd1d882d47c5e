"""Validates spans of videos and frame folders against their files, and counts their frames."""

from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import from_numbers, is_valid, to_numbers
from avfeed._base.errors import MediaError
from avfeed._base.parallel import map_chunks
from avfeed._catalog.arrays import with_column
from avfeed._catalog.frame_rows import file_seconds, has_frame_spans, is_picture
from avfeed._catalog.listing import overshoots, with_errors
from avfeed._catalog.table import SPAN_FRAMES, Table, nullable
from avfeed._media.video.rounded_times import span_frames
from avfeed._storage.remote import REQUESTS_IN_FLIGHT

T = TypeVar("T", bound=Table)


def with_checked_spans(table: T) -> T:
    """Probed rows, with an error for each span that is outside its file, and with the frames of the others counted."""
    if not has_frame_spans(table):
        return table
    seconds, offset = file_seconds(table), table.numbers("offset", np.nan)
    duration = table.numbers("duration", 0.0)
    causes = overshoots(offset, duration, seconds, among=~table.errors() & ~is_picture(table))
    table = table.with_stored(with_errors(table.stored, causes))
    return with_span_frames(table, ~table.errors())


def with_span_frames(table: T, usable: NDArray[np.bool_]) -> T:
    """Count the frames of the `usable` rows that are spans of video files, from the index of each file."""
    codecs = table.array("video_codec")
    if not has_frame_spans(table) or codecs is None:
        return table
    offset, duration = table.numbers("offset", np.nan), table.numbers("duration", np.nan)
    is_whole = np.isnan(offset) & ~(duration < table.numbers("file_duration", np.nan))
    counts = np.where(is_whole, table.numbers("num_frames", np.nan), np.nan)
    rows = np.flatnonzero(usable & is_valid(codecs) & ~is_whole)
    files = to_numbers(pc.dictionary_encode(table.array("path").take(from_numbers(rows))).indices)
    order = np.argsort(files, kind="stable")
    groups = np.split(rows[order], np.flatnonzero(np.diff(files[order])) + 1) if len(rows) else []
    workers = REQUESTS_IN_FLIGHT if table.remote else None
    found = map_chunks(partial(_count_frames, table), groups, workers=workers, description="Counting frames")
    for group, frames in zip(groups, found, strict=True):
        counts[group] = frames
    return table.with_stored(with_column(table.stored, SPAN_FRAMES, nullable(counts).cast(pa.int64())))


def lacks_span_frames(table: Table) -> bool:
    """Whether the frames of a span could not be counted, although its file was probed."""
    counts = table.array(SPAN_FRAMES)
    if counts is None:
        return False
    return bool((~is_valid(counts) & is_valid(table.array("video_codec")) & ~table.errors()).any())


def _count_frames(table: Table, rows: NDArray[np.int64]) -> NDArray[Any]:
    """The frames of some spans of one file. NaN if it has changed since it was probed, which loading will report."""
    from avfeed._media.video.files import VideoFile

    offsets, durations = table.numbers("offset", 0.0)[rows], table.numbers("duration", np.nan)[rows]
    try:
        with VideoFile(table.reader("path")(rows.item(0))) as video:
            first, stop = span_frames(video.index, offsets, durations)
    except MediaError:
        return np.full(len(rows), np.nan)
    return stop - first
