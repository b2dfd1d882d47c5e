"""The encoded frames of a "frames" item, from its folder or from a pack.

In a pack an item has two parts: `frames`, a zip of the original files, stored; and `index`, a `.npy` file of
int64 [frames, 2] with each file's offset in that zip and its size.
"""

import sys
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._base.lru import LRU
from avfeed._catalog.catalog import Catalog
from avfeed._catalog.item import Item
from avfeed._media.npy import read_array
from avfeed._media.video.frame_folder import frame_names, warn_of_order
from avfeed._storage import join, open_blob, prefetch, prefetch_all
from avfeed._storage.bulk_read import read_siblings

_REMEMBERED_FRAMES = 1 << 20  # names or offsets kept for each catalog


def frame_rates(catalog: Catalog) -> NDArray[np.float64]:
    """Each row's frames a second: a video file's own, or what a manifest says of a folder. NaN where unknown."""
    probed = catalog._numbers("fps", np.nan)
    stated = catalog._numbers("stated_fps", np.nan) if catalog._has("stated_fps") else probed
    return np.where(np.isnan(probed), stated, probed) if stated.dtype.kind in "iuf" else probed


def frame_spans(catalog: Catalog) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each row's first frame and its number of frames. A span in seconds needs an `fps`; without one it is empty."""

    def compute() -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        total, fps = catalog._numbers("num_frames", 0), frame_rates(catalog)
        offset, duration = catalog._numbers("offset", 0.0), catalog._numbers("duration", np.nan)
        first = np.where(offset > 0, np.ceil(offset * fps - 1e-3), 0)
        stop = np.where(np.isnan(duration), total, np.minimum(np.ceil((offset + duration) * fps - 1e-3), total))
        count = np.where(np.isnan(fps) & ~(offset > 0), total, stop - first)
        return np.nan_to_num(first).astype(np.int64), np.nan_to_num(count).clip(0).astype(np.int64)

    return catalog._memo("frame spans", compute)


def is_video_file(item: Item) -> bool:
    """Whether the item is no folder of pictures. A catalog of kind "frames" may hold both."""
    return item._catalog.kind == "video" or item.get("video_codec") is not None


class FolderFrames:
    """The picture files of a folder, or of the item's span of it."""

    def __init__(self, item: Item) -> None:
        self._folder = join(item.path, "")
        self._names = self._list(item)

    def __len__(self) -> int:
        return len(self._names)

    def read(self, indices: Sequence[int]) -> Iterator[tuple[bytes, str]]:
        """Each frame's bytes, and what to call it in an error."""
        names = [self._names[index] for index in indices]
        return zip(read_siblings(self._folder, names), [self._folder + name for name in names], strict=True)

    def fetch(self, indices: Sequence[int]) -> None:
        """Fetch remote frames ahead of their use."""
        prefetch_all(self._folder + self._names[index] for index in indices)

    @staticmethod
    def _list(item: Item) -> list[str]:
        names = frame_names(item.path)
        if len(names) != item.get("num_frames"):
            listed = item.get("num_frames")
            raise MediaError(item.path, f"it has {len(names)} frames, but is listed with {listed}; scan again")
        warned: list[str] = item._catalog._memo("warned of order", list)
        if not warned and warn_of_order(item.path, names):
            warned.append(item.path)
        first, count = (int(column[item.index]) for column in frame_spans(item._catalog))
        return list(map(sys.intern, names[first : first + count]))  # most corpora use the same names in every folder


class PackedFrames:
    """The picture files of a packed item. Neighbours come in one read."""

    def __init__(self, item: Item) -> None:
        self._address = item.path
        self._index = read_array(item._catalog._pack.address(item._catalog, item.index, "index"))

    def __len__(self) -> int:
        return len(self._index)

    def read(self, indices: Sequence[int]) -> Iterator[tuple[bytes, str]]:
        """Each frame's bytes, and what to call it in an error."""
        with open_blob(self._address) as blob:
            for start, size, members in self._runs(indices):
                data = blob.read(start, size)
                for offset, length in members:
                    yield data[offset - start : offset - start + length], self._address

    def fetch(self, indices: Sequence[int]) -> None:
        """Fetch remote frames ahead of their use."""
        for start, size, _ in self._runs(indices):
            prefetch(self._address, start, size)

    def _runs(self, indices: Sequence[int]) -> Iterator[tuple[int, int, list[list[int]]]]:
        """The start, size and members of each run of adjacent frames."""
        members, first = self._index[indices].tolist(), 0
        for stop in range(1, len(indices) + 1):
            if stop == len(indices) or indices[stop] != indices[stop - 1] + 1:
                start = members[first][0]
                yield start, sum(members[stop - 1]) - start, members[first:stop]
                first = stop


def frame_files(item: Item) -> FolderFrames | PackedFrames:
    """Find the frames of an item that is a folder of pictures, or was one before packing."""
    catalog = item._catalog
    recent = catalog._memo("frame files", lambda: LRU(_REMEMBERED_FRAMES, len))
    return recent.get(item.index, lambda: FolderFrames(item) if catalog._pack is None else PackedFrames(item))
