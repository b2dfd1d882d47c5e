"""The `label` of a picture or video: a class number, a list of them, a number, a vector or text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from avfeed._catalog.catalog import ItemTable


def write_one_hot(classes: int | Sequence[int] | NDArray[Any], out: NDArray[np.float32]) -> None:
    """Write 1 at one class or several, and 0 elsewhere."""
    out[...] = 0
    out[np.asarray(classes, np.int64)] = 1


@dataclass(frozen=True)
class LabelForm:
    """How a catalog's labels go into a batch."""

    array: tuple[tuple[int, ...], DTypeLike] | None  # None: into a list, as they are
    unusable: dict[str, NDArray[np.bool_]]


NO_LABELS = LabelForm(((0,), np.float32), {})


def label_form(catalog: ItemTable, usable: NDArray[np.bool_], one_hot: bool | int) -> LabelForm:
    """Choose the form from the `usable` rows."""
    column = catalog.column("label") if catalog.has("label") else None
    if column is None or column.null_count == len(column):
        return NO_LABELS
    missing = column.is_null().to_numpy(zero_copy_only=False)
    unusable = {"no label (labels=False keeps them)": missing}
    usable = usable & ~missing
    listed = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    listed = listed or pa.types.is_fixed_size_list(column.type)
    values = column.flatten() if listed else column
    whole = pa.types.is_integer(values.type) or pa.types.is_boolean(values.type)
    if not (whole or pa.types.is_floating(values.type)):
        if one_hot:
            raise ValueError(f"one_hot needs class numbers, but the 'label' column holds {column.type}")
        return LabelForm(None, unusable)
    counts = pc.list_value_length(column).fill_null(0).to_numpy() if listed else np.ones(len(column), np.int64)
    rows = np.repeat(np.arange(len(column)), counts)

    def rows_with(bad: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.asarray((np.bincount(rows[bad], minlength=len(column)) > 0) & ~missing)

    unusable["a gap in its label"] = rows_with(values.is_null().to_numpy(zero_copy_only=False))
    if one_hot and whole:
        classes = values.cast(pa.int64()).fill_null(0).to_numpy()
        width = int(classes[usable[rows]].max(initial=0)) + 1 if one_hot is True else one_hot
        unusable[f"a label outside 0 to {width - 1}"] = rows_with((classes < 0) | (classes >= width))
        return LabelForm(((width,), np.float32), unusable)
    lengths = np.unique(counts[usable]).tolist() if listed else []
    if len(lengths) > 1:
        return LabelForm(None, unusable)
    return LabelForm((tuple(lengths), np.int64 if whole else np.float32), unusable)
