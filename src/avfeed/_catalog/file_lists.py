"""Rows that list several files, such as a conversation about several images."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import from_numbers, is_valid, to_numbers
from avfeed._catalog.arrays import with_column
from avfeed._catalog.kinds import SUFFIXES, ending_in
from avfeed._catalog.table import Table
from avfeed._storage import prefetch_all, read_bytes

FILES = "_files"  # all of a row's files as they are written, where it has several; `path` is the first
SEVERAL = "several files, which only a function can read (see `item.paths_of`)"

T = TypeVar("T", bound=Table)


def files_in_cell(cell: Any) -> list[str] | None:
    """The paths in a cell that holds none, one or a list; None if it holds something else."""
    files = []
    for value in cell if isinstance(cell, list) else [cell]:
        path = value.get("path", value) if isinstance(value, dict) else value  # as Hugging Face writes its media
        if path is not None and not isinstance(path, str):
            return None
        if path and path.strip():
            files.append(path.strip())
    return files


def lists_several(table: Table) -> NDArray[np.bool_]:
    files = table.array(FILES)
    return np.zeros(len(table), bool) if files is None else is_valid(files)


def lacks_one_medium(table: Table) -> NDArray[np.bool_]:
    """Which rows list several files that are not the frames of one video."""
    several = lists_several(table)
    return several & ~lists_pictures(table) if table.kind == "frames" else several


def lists_pictures(table: Table) -> NDArray[np.bool_]:
    """Which rows list several files that are all images."""
    several, files = lists_several(table), table.array(FILES)
    if several.any():
        is_other = pc.invert(ending_in(pc.list_flatten(files), SUFFIXES["image"]))
        several[to_numbers(pc.list_parent_indices(files).filter(is_other))] = False
    return several


def with_listed_frames(table: T) -> T:
    """Count a list of images as a video of those frames. Probing has seen only the first."""
    if table.kind != "frames" or not table.has(FILES) or table.array("num_frames") is None:
        return table
    counts = pc.list_value_length(table.array(FILES)).cast(pa.int64())
    is_frames = from_numbers((lists_pictures(table) & ~table.errors()).view(np.uint8)).cast(pa.bool_())
    counts = pc.if_else(is_frames, counts, table.array("num_frames"))
    return table.with_stored(with_column(table.stored, "num_frames", counts))


class ListedFrames:
    """A list of images at any addresses, as the `FrameFiles` of one video."""

    def __init__(self, addresses: list[str]) -> None:
        self._addresses = addresses

    def __len__(self) -> int:
        return len(self._addresses)

    def read(self, indices: Sequence[int]) -> Iterator[tuple[bytes, str]]:
        return ((read_bytes(self._addresses[index]), self._addresses[index]) for index in indices)

    def prefetch(self, indices: Sequence[int]) -> None:
        prefetch_all(self._addresses[index] for index in indices)
