"""Rows that list several files, as conversations about several pictures do."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import is_valid, to_numbers
from avfeed._catalog.kinds import SUFFIXES, ending_in
from avfeed._catalog.table import Table

FILES = "_files"  # all of a row's files as they are written, where it has several; `path` is the first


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


def lists_pictures(table: Table) -> NDArray[np.bool_]:
    """Which rows list several files that are all pictures."""
    several, files = lists_several(table), table.array(FILES)
    if several.any():
        is_other = pc.invert(ending_in(pc.list_flatten(files), SUFFIXES["image"]))
        several[to_numbers(pc.list_parent_indices(files).filter(is_other))] = False
    return several
