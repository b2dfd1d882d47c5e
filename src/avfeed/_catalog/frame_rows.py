"""Frame rates, lengths and spans of rows that are videos or frame folders."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from avfeed._media.video.rounded_times import span_frames_at_rate

if TYPE_CHECKING:
    from avfeed._catalog.table import Table
    from avfeed._media.video.reader import FrameSource

SOURCE_FRAMES = "_source_num_frames"  # in a pack of spans: the frames of each span's whole file
SOURCE_FIRST_FRAME = "_source_first_frame"  # the number of the span's first frame in that file
LISTED_FRAMES = "_listed_num_frames"  # the span's frames as `frame_spans` estimated them in the source


def frame_rates(catalog: Table) -> NDArray[np.float64]:
    """Each row's frame rate: the video file's own, or the manifest's for a frame folder. NaN where unknown."""
    probed = catalog.numbers("fps", np.nan)
    stated = catalog.numbers("stated_fps", np.nan) if catalog.has("stated_fps") else probed
    return np.where(np.isnan(probed), stated, probed) if stated.dtype.kind in "iuf" else probed


def file_seconds(table: Table) -> NDArray[np.float64]:
    """The length of each row's whole file or frame folder; NaN where that is not known."""
    seconds = table.numbers("file_duration", np.nan)
    if table.kind != "frames":
        return seconds
    rates = frame_rates(table)
    return np.where(
        np.isnan(seconds), table.numbers("num_frames", np.nan) / np.where(rates > 0, rates, np.nan), seconds
    )


def is_picture(table: Table) -> NDArray[np.bool_]:
    """Which rows of kind "frames" are a single image. An image has no time axis, so spans do not apply to it."""
    return np.asarray((table.numbers("num_frames", 0) == 1) & np.isnan(table.numbers("file_duration", np.nan)))


def has_frame_spans(table: Table) -> bool:
    """Whether rows may be parts of their videos or frame folders. A pack holds each part as a whole."""
    is_cut = table.array("offset") is not None or table.array("duration") is not None
    return is_cut and table.kind in ("video", "frames") and not table.store.packed


def frame_spans(catalog: Table) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each row's first frame and its number of frames. A span in seconds needs an `fps`; without one it is empty."""

    def compute() -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        total = catalog.numbers("num_frames", 0).astype(np.int64)
        if not catalog.has("offset") and catalog.array("duration") is None:
            return np.zeros(len(catalog), np.int64), total
        offset, duration = catalog.numbers("offset", 0.0), catalog.numbers("duration", np.nan)
        first, stop = span_frames_at_rate(frame_rates(catalog), total, offset, duration)
        return first, stop - first

    return catalog.memo("frame spans", compute)


def listed_frames(table: Table) -> NDArray[np.int64]:
    """Each row's number of frames. A pack gives its source's count, so that both are planned and drawn alike."""

    def compute() -> NDArray[np.int64]:
        listed = table.numbers(LISTED_FRAMES, -1)
        return np.where(listed < 0, frame_spans(table)[1], listed)

    return table.memo("listed frames", compute) if table.has(LISTED_FRAMES) else frame_spans(table)[1]


def first_frame_in_file(table: Table, row: int, video: FrameSource) -> int | None:
    """The number that an open row's first frame has in its whole file. None if a pack did not record it."""
    if table.store.packed:
        first: int | None = table.reader(SOURCE_FIRST_FRAME)(row)
        return first
    return int(frame_spans(table)[0][row] if video.first_frame is None else video.first_frame)


def is_video_file(catalog: Table, row: int) -> bool:
    """Whether the row is a video file. A catalog of kind "frames" may hold those beside folders and images."""
    return catalog.kind == "video" or (catalog.kind == "frames" and catalog.reader("video_codec")(row) is not None)


def holds_video_files(catalog: Table) -> bool:
    """Whether any row is a video file, which always gives RGB."""
    probed = catalog.has("video_codec") and catalog.column("video_codec").null_count < len(catalog)
    return catalog.kind == "video" or probed
