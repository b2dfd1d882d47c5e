"""Outputs that need no file: values that the recipe drew, columns of the catalog, and tokenised text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, DTypeLike, NDArray

from avfeed._base.errors import add_note
from avfeed._catalog.table import Table
from avfeed._fill.media import Media
from avfeed._fill.output import Groups, Output, Slots
from avfeed._fill.part import Part
from avfeed._fill.protocol import Allocate, Batch
from avfeed._fill.stacker import Stacker


@dataclass(frozen=True, eq=False)
class ValueOutput(Output):
    """A number, or a few, that the recipe drew for each row. The read is those values."""

    dtype: DTypeLike
    shape: tuple[int, ...] = ()

    decodes: ClassVar[bool] = False

    def layout(self, groups: Groups, compact: bool) -> Slots:
        return {self.name: (self.shape, self.dtype)}

    def fill(self, part: Part, read: ArrayLike) -> None:
        part.batch[self.name][part.at] = read


@dataclass(frozen=True, eq=False)
class ColumnOutput(Output):
    """A column as it is written: an array of `dtype`, or without one a list."""

    column: str
    _: KW_ONLY
    dtype: np.dtype[Any] | None = None
    default: Any = None  # in a list, for an empty cell
    by_source: Mapping[Media, str] = field(default_factory=dict)  # where a source keeps it under another name

    decodes: ClassVar[bool] = False

    def layout(self, groups: Groups, compact: bool) -> Slots:
        return {self.name: None if self.dtype is None else ((), self.dtype)}

    def fill(self, part: Part, read: None) -> None:
        table, column = part.media.table, self.by_source.get(part.media, self.column)
        if self.dtype is not None:
            numbers = table.numbers(column, np.nan if self.dtype.kind == "f" else 0)
            part.batch[self.name][part.at] = numbers[part.rows]
            return
        values = map(table.reader(column), part.rows.tolist())
        part.batch[self.name][part.at] = [self.default if value is None else value for value in values]


@dataclass(frozen=True, eq=False, kw_only=True)
class TextOutput(Output):
    """The `column` of the table of `source`: as strings, or with `tokenize` as the ids that `stacker` pads."""

    column: str
    by_source: Mapping[Media, str]  # as for `ColumnOutput`
    optional: bool
    tokenize: Callable[[str], Any] | None
    stacker: Stacker

    decodes: ClassVar[bool] = False

    def layout(self, groups: Groups, compact: bool) -> Slots:
        return self.stacker.layout() if self.tokenize or self.optional else {self.name: None}

    def fill(self, part: Part, read: None) -> None:
        read_text = part.media.tables[self.source].reader(self.by_source.get(part.media, self.column))
        texts = list(map(read_text, part.rows.tolist()))
        if self.tokenize is not None:
            for position, text in enumerate(texts):
                self.stacker.put(
                    part, position, None if text is None else self._ids(self.tokenize, text, part, position)
                )
            return
        part.batch[self.name][part.at] = [text or "" for text in texts]
        if self.optional:
            part.batch[f"{self.name}_lengths"][part.at] = [len(text or "") for text in texts]

    def finish(self, batch: Batch, allocate: Allocate, compact: bool) -> None:
        if self.tokenize is not None:
            self.stacker.finish(batch, allocate)

    def _ids(self, tokenize: Callable[[str], Any], text: str, part: Part, position: int) -> NDArray[Any]:
        try:
            result = tokenize(text)
        except Exception as error:
            add_note(error, f"while tokenizing the text of {part.item(position).path}")
            raise
        ids = np.asarray(list(result) if isinstance(result, bytes) else result)
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise TypeError(
                f"the tokenize of {self.name!r} must return a sequence of integers, as tokenizer.encode does; "
                f"got {type(result).__name__} for {text[:40]!r}"
            )
        return ids


def column_type(sources: Sequence[tuple[Table, str, NDArray[Any] | None]]) -> np.dtype[Any] | None:
    """The array type for a numeric column (float, with NaN, if it has gaps), or None for a list.

    Each source comes with its name for the column, and the numbers of the rows that are used, or None for all.
    """
    if not any(table.has(name) for table, name, _ in sources):
        table, name, _ = sources[0]
        hint = '. For one folder per class, pass labels="folders" or --labels folders' if name == "label" else ""
        raise ValueError(f"no column {name!r}; there are {table.column_names()}{hint}")
    types: list[Any] = []
    for table, name, rows in sources:
        if not table.has(name):
            types.append(np.float64)
            continue
        if name == "path":
            return None
        column = table.column(name)
        if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or column.type == pa.bool_()):
            return None
        gaps = column.null_count and (rows is None or column.take(rows).null_count)
        types.append(np.float64 if gaps else column.slice(0, 0).to_numpy(zero_copy_only=False).dtype)
    return np.result_type(*types)
