"""Rows that are videos or frame folders: which is which, their frame rates and their spans in frames."""

import numpy as np
from numpy.typing import NDArray

from avfeed._catalog.table import Table

SOURCE_FRAMES = "_source_num_frames"  # in a pack of spans: the frames of each span's whole file


def frame_rates(catalog: Table) -> NDArray[np.float64]:
    """Each row's frames a second: a video file's own, or what a manifest says of a folder. NaN where unknown."""
    probed = catalog.numbers("fps", np.nan)
    stated = catalog.numbers("stated_fps", np.nan) if catalog.has("stated_fps") else probed
    return np.where(np.isnan(probed), stated, probed) if stated.dtype.kind in "iuf" else probed


def frame_spans(catalog: Table) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each row's first frame and its number of frames. A span in seconds needs an `fps`; without one it is empty."""

    def compute() -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        total, fps = catalog.numbers("num_frames", 0), frame_rates(catalog)
        offset, duration = catalog.numbers("offset", 0.0), catalog.numbers("duration", np.nan)
        first = np.where(offset > 0, np.ceil(offset * fps - 1e-3), 0)
        stop = np.where(np.isnan(duration), total, np.minimum(np.ceil((offset + duration) * fps - 1e-3), total))
        count = np.where(np.isnan(fps) & ~(offset > 0), total, stop - first)
        return np.nan_to_num(first).astype(np.int64), np.nan_to_num(count).clip(0).astype(np.int64)

    return catalog.memo("frame spans", compute)


def is_video_file(catalog: Table, row: int) -> bool:
    """Whether the row is a video file. A catalog of kind "frames" may hold those beside folders and pictures."""
    return catalog.kind == "video" or (catalog.kind == "frames" and catalog.reader("video_codec")(row) is not None)


def holds_video_files(catalog: Table) -> bool:
    """Whether any row is a video file, which always gives RGB."""
    probed = catalog.has("video_codec") and catalog.column("video_codec").null_count < len(catalog)
    return catalog.kind == "video" or probed
