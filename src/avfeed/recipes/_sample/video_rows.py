"""Frame counts, durations and sizes of a catalog's videos, frame folders and images, as arrays over all rows."""

import numpy as np
from numpy.typing import NDArray

from avfeed._catalog.frame_rows import SOURCE_FRAMES, frame_rates, listed_frames
from avfeed._catalog.table import Table
from avfeed._ops.frame_sampling import FRAME_TOLERANCE
from avfeed.recipes._sample.draws import FixedWindow, fixed_seconds, frames_spanned


def frame_counts(table: Table) -> NDArray[np.int64]:
    return np.ones(len(table), np.int64) if table.kind == "image" else listed_frames(table)


def file_frames(table: Table) -> NDArray[np.int64]:
    """The frames of each row's whole file."""
    return table.numbers(SOURCE_FRAMES if table.has(SOURCE_FRAMES) else "num_frames", 1)


def video_seconds(table: Table) -> NDArray[np.float64]:
    """Each row's duration. It is NaN for frames without timestamps, and 0 for a single image."""
    if table.kind == "video":
        return table.seconds()
    counts, rates = frame_counts(table), frame_rates(table)
    of_frames = counts / np.where(rates > 0, rates, np.nan)
    seconds = np.where(table.numbers("file_duration", 0.0) > 0, table.seconds(), of_frames)
    return np.where(np.isnan(seconds) & (counts == 1), 0.0, seconds)


def is_span(table: Table) -> NDArray[np.bool_]:
    """Which rows are spans. A span of a video file may have one frame more than its listed length implies."""
    offsets = table.numbers("source_offset" if table.store.packed else "offset", 0.0)
    return np.asarray(~np.isnan(table.numbers("duration", np.nan)) | (offsets > 0))


def too_short(window: FixedWindow, table: Table) -> tuple[str, NDArray[np.bool_]] | None:
    """The reason to report, and a mask of the rows shorter than the window. None if the window has no length."""
    if (spanned := frames_spanned(window)) is not None:
        return f"fewer than {spanned} frames", frame_counts(table) < spanned
    if (seconds := fixed_seconds(window)) is None:
        return None
    rates = frame_rates(table)
    slack = FRAME_TOLERANCE / (window.fps or np.where(rates > 0, rates, np.inf))
    return f"shorter than {seconds:g} s", video_seconds(table) + slack < seconds


def picture_sizes(table: Table, *, square_pixels: bool) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each row's height and width; 0 where they are not known."""
    heights, widths = table.numbers("height", 0), table.numbers("width", 0)
    if not (square_pixels or table.store.packed):
        # A catalog from a release that did not record these has the aspect, which gives them for upright video.
        by_aspect = np.rint(widths / table.numbers("_pixel_aspect", 1.0))
        own_heights, own_widths = table.numbers("_unstretched_height", 0), table.numbers("_unstretched_width", 0)
        heights, widths = np.where(own_heights, own_heights, heights), np.where(own_widths, own_widths, by_aspect)
    return heights.astype(np.int64), widths.astype(np.int64)
