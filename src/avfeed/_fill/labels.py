"""The `label` of an image or video: a class number, a list of them, a number, a vector or text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from avfeed._base.errors import MediaError
from avfeed._catalog.arrays import is_list
from avfeed._catalog.table import Table
from avfeed._fill.output import Groups, Output, Slots
from avfeed._fill.part import Part


def write_one_hot(classes: int | Sequence[int] | NDArray[Any], out: NDArray[np.float32]) -> None:
    """Write 1 at one class or several, and 0 elsewhere."""
    out[...] = 0
    out[np.asarray(classes, np.int64)] = 1


@dataclass(frozen=True)
class LabelForm:
    """The shape and dtype of a catalog's labels in a batch, and the rows whose labels cannot be used."""

    array: tuple[tuple[int, ...], DTypeLike] | None  # None: into a list, as they are
    unusable: dict[str, NDArray[np.bool_]]
    one_hot: bool = False


NO_LABELS = LabelForm(((0,), np.float32), {})


def label_form(catalog: Table, usable: NDArray[np.bool_], one_hot: bool | int) -> LabelForm:
    """Choose the form from the `usable` rows."""
    column = catalog.column("label") if catalog.has("label") else None
    if column is None or column.null_count == len(column):
        return NO_LABELS
    missing = column.is_null().to_numpy(zero_copy_only=False)
    unusable = {"no label (labels=False keeps them)": missing}
    usable = usable & ~missing
    listed = is_list(column)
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
        return LabelForm(((width,), np.float32), unusable, one_hot=True)
    lengths = np.unique(counts[usable]).tolist() if listed else []
    if len(lengths) > 1:
        return LabelForm(None, unusable)
    return LabelForm((tuple(lengths), np.int64 if whole else np.float32), unusable)


@dataclass(frozen=True, eq=False)
class LabelOutput(Output):
    """The item's `label` in each of its rows."""

    array: tuple[tuple[int, ...], DTypeLike] | None  # None: into a list
    one_hot: bool = False

    decodes: ClassVar[bool] = False

    def layout(self, groups: Groups, compact: bool) -> Slots:
        return {self.name: self.array}

    def fill(self, part: Part, read: None) -> None:
        if self.array is NO_LABELS.array:
            return
        out, label = part.batch[self.name], part.item().get("label")
        if self.array is None:
            out[part.at] = [label] * (part.at.stop - part.at.start)
        elif label is None:
            raise MediaError(part.item().path, "it has no label, but others in its batch have; pass labels=False")
        elif self.one_hot:
            for row in out[part.at]:
                write_one_hot(label, row)
        else:
            out[part.at] = label


def label_output(forms: Sequence[LabelForm]) -> LabelOutput:
    """One form for the labels of all sources of a mix."""
    labelled = [form for form in forms if form is not NO_LABELS]
    if not labelled:
        return LabelOutput("label", NO_LABELS.array)
    if len(labelled) < len(forms):
        raise ValueError("some sources of this mix have labels and others have none; pass labels=False, or label all")
    arrays = [form.array for form in labelled if form.array is not None]
    if len(arrays) < len(labelled):
        return LabelOutput("label", None)
    if all(form.one_hot for form in labelled):
        return LabelOutput("label", max(arrays, key=lambda array: array[0]), one_hot=True)
    if len({(form.array, form.one_hot) for form in labelled}) > 1:
        found = " and ".join(dict.fromkeys(f"{np.dtype(dtype)}{list(shape)}" for shape, dtype in arrays))
        raise ValueError(f"the sources of this mix have labels of different forms, {found}; pass labels=False")
    return LabelOutput("label", arrays[0])
