"""Collates rows of different lengths into one padded array or a ragged list, and records `NAME_lengths`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avfeed._fill.output import Slots
from avfeed._fill.part import Part
from avfeed._fill.protocol import Allocate, Batch
from avfeed._fill.ragged import copied_rows
from avfeed._ops.rows import copy_rows
from avfeed._plan.widths import PadTo, round_up

if TYPE_CHECKING:
    from avfeed.transforms._chain import Chain


class Stepping(NamedTuple):
    """The transforms that run on each row, and what trial runs showed about their result."""

    chain: "Chain"  # only its `rest` is left to run
    dtype: np.dtype[Any]  # of their result
    time_axis: int  # of their input
    bounded: bool  # they may not lengthen a row, since the plan counts on its size
    length: int = 0  # the only length that they were tried on; shorter audio is padded to it first
    window: int | None = None  # as in `Chain.apply`
    stretch: float = 1.0  # the factor by which the plan expects them to lengthen a row


@dataclass(frozen=True)
class Stacker:
    """Stores the rows of one output.

    If the batch's width is known beforehand, rows are written `in_place`. Otherwise they wait in a list until `finish`.
    A `ragged` output stays a list, and is `in_place` if its reader makes the finished rows.
    """

    name: str
    shape: tuple[int, ...]  # of a row, with its least width on the time axis
    dtype: DTypeLike
    time_axis: int | None = None
    in_place: bool = True
    optional: bool = False
    pad_to: PadTo = None
    repeats_last: bool = False  # pad with the last frame, not with zeros
    order: tuple[int, ...] | None = None  # the row's axes in the order in which the batch has them
    steps: Stepping | None = None
    any_shape: bool = False  # the sources' images differ in size, so only the rows of one batch need agree
    has_lengths: bool = True
    ragged: bool = False

    @property
    def lengths(self) -> str | None:
        """The key of each row's unpadded length. Without a time axis that is 1, or 0 for an absent medium."""
        varies = self.time_axis is not None or self.optional or (self.steps and self.steps.chain.has_own_lengths)
        return f"{self.name}_lengths" if self.has_lengths and varies else None

    @property
    def padding_value(self) -> float:
        return self.steps.chain.padding_value if self.steps is not None and self.steps.dtype.kind == "f" else 0

    @property
    def is_laid_out(self) -> bool:
        """Whether the layout has an array for the rows, and not a list."""
        return self.in_place and not self.ragged

    def layout(self, width: int = 0, size: tuple[int, int] | None = None) -> Slots:
        """For rows that are written in place, `width` is the longest one's length and `size` their image size."""
        shape = self.shape if size is None else (*self.shape[:-2], *size)
        slots: Slots = {self.name: (self._stored(shape, width), self.dtype) if self.is_laid_out else None}
        if self.lengths:
            slots[self.lengths] = (), np.int64
        return slots

    def view(self, batch: Batch, row: int) -> NDArray[Any]:
        """A row of the batch, padding included, with its axes in the row's own order."""
        view: NDArray[Any] = batch[self.name][row, ...]
        return view if self.order is None else view.transpose(np.argsort(self.order))

    def put(self, part: Part, position: int, array: NDArray[Any] | None) -> None:
        """Run the transforms on a row and store it. None means that the file is missing."""
        self.put_rows(part, {position: array})

    def put_rows(
        self,
        part: Part,
        rows: Mapping[int, NDArray[Any] | None],
        speeds: Sequence[Fraction] | None = None,
        *,
        is_shared: bool = False,
    ) -> None:
        """Like `put`, for several rows by position. `speeds` and `is_shared` are as in `Chain.apply`."""
        finished: dict[int, tuple[NDArray[Any], int]] = {}
        if self.steps is not None and self.steps.chain.rest:
            present = {position: array for position, array in rows.items() if array is not None}
            finished = self._apply_steps(self.steps, present, part, speeds, is_shared) if present else {}
        for position, given in rows.items():
            array, length = finished.get(position) or (given, self._length(given))
            row = part.at.start + position
            if self.in_place:
                self._write(self.view(part.batch, row), array)
            else:
                part.batch[self.name][row] = array
            if lengths := self.lengths:
                part.batch[lengths][row] = length

    def mark_written(self, batch: Batch, row: int, length: int) -> None:
        """Pad a row whose first `length` positions were written straight into its `view`."""
        self._pad(self.view(batch, row), length)
        if lengths := self.lengths:
            batch[lengths][row] = length

    def finish(self, batch: Batch, allocate: Allocate, dtype: DTypeLike | None = None) -> None:
        """Stack the rows that were not written in place. `dtype` overrides the type of the result."""
        if self.in_place:
            return
        rows = batch[self.name]
        if self.ragged:
            batch[self.name] = copied_rows(allocate, list(map(self._unpadded, rows)), self.dtype)
            return
        shape = next((row.shape for row in rows if row is not None), self.shape)
        if self.any_shape and len({self._stored(row.shape, 0) for row in rows if row is not None}) > 1:
            shapes = sorted({row.shape for row in rows if row is not None})
            raise ValueError(
                f"the rows of {self.name!r} may differ only in length, got {shapes}; resize them to one size"
            )
        stored = self._stored(shape, max(map(self._length, rows)))
        batch[self.name] = allocate((len(rows), *stored), dtype or self.dtype)
        if stored and self.time_axis in (0, None) and self.order is None and not self.repeats_last:
            nothing = np.empty((0, *stored[1:]), batch[self.name].dtype)
            copy_rows([nothing if row is None else row for row in rows], list(batch[self.name]), self.padding_value)
            return
        for number, row in enumerate(rows):
            self._write(self.view(batch, number), row)

    def padding(self, batch: Batch) -> tuple[int, int] | None:
        """As `Output.padding`."""
        if self.time_axis is None or self.lengths is None:
            return None
        axis = self.time_axis if self.order is None else self.order.index(self.time_axis)
        lengths = batch[self.lengths].tolist()
        return sum(lengths), len(lengths) * batch[self.name].shape[1 + axis]

    def _unpadded(self, row: NDArray[Any] | None) -> NDArray[Any]:
        """A row with its axes in the batch's order. That of an absent medium is empty."""
        if row is None:
            sides = list(self.shape)
            sides[-1 if self.time_axis is None else self.time_axis] = 0
            row = np.empty(sides, self.dtype)
        return row if self.order is None else row.transpose(self.order)

    def _stored(self, shape: tuple[int, ...], width: int) -> tuple[int, ...]:
        sides = list(shape)
        if self.time_axis is not None:
            sides[self.time_axis] = round_up(max(width, self.shape[self.time_axis]), self.pad_to)
        return tuple(sides if self.order is None else (sides[axis] for axis in self.order))

    def _length(self, array: NDArray[Any] | None) -> int:
        if array is None:
            return 0
        return 1 if self.time_axis is None else int(array.shape[self.time_axis])

    def _write(self, out: NDArray[Any], array: NDArray[Any] | None) -> None:
        length = self._length(array)
        if array is not None and self.time_axis is None:
            out[...] = array
        elif array is not None and self.time_axis is not None:
            out.swapaxes(0, self.time_axis)[:length] = array.swapaxes(0, self.time_axis)
        self._pad(out, length)

    def _pad(self, out: NDArray[Any], length: int) -> None:
        by_time = out[None] if self.time_axis is None else out.swapaxes(0, self.time_axis)
        if length < len(by_time):
            by_time[length:] = by_time[length - 1] if self.repeats_last and length else self.padding_value

    def _apply_steps(
        self,
        steps: Stepping,
        rows: dict[int, NDArray[Any]],
        part: Part,
        speeds: Sequence[Fraction] | None,
        is_shared: bool,
    ) -> dict[int, tuple[NDArray[Any], int]]:
        """Each row's result, and its length."""
        arrays, positions = [], list(rows)
        for array in rows.values():
            missing = steps.length - array.shape[steps.time_axis]  # A manifest may have overstated the length.
            arrays.append(np.pad(array, [*[(0, 0)] * (array.ndim - 1), (0, missing)]) if missing > 0 else array)
        speeds = speeds and [speeds[position] for position in positions]
        keys = part.keys[positions].tolist()
        stepped = steps.chain.apply(arrays, keys, is_shared=is_shared, speeds=speeds, window=steps.window)
        finished = {}
        for number, (position, array, result) in enumerate(zip(positions, arrays, stepped.arrays, strict=True)):
            if steps.chain.has_own_steps and (fault := self._fault(steps, array, result)):
                made = f"the steps of {self.name!r} made {result.dtype} {result.shape} of {array.dtype} {array.shape}"
                raise ValueError(f"{part.item(position).path}: {made}; {fault}")
            length = self._length(result) if stepped.lengths is None else stepped.lengths[number]
            given = rows[position].shape[steps.time_axis]
            if given < steps.length:  # What the steps made of the added silence is padding.
                length = -(-length * given // steps.length)
            finished[position] = result.astype(self.dtype, copy=not stepped.is_copy), length
        return finished

    def _fault(self, steps: Stepping, array: NDArray[Any], result: NDArray[Any]) -> str | None:
        both_floats = result.dtype.kind == steps.dtype.kind == "f"
        if not (both_floats or np.can_cast(result.dtype, steps.dtype)):
            return f"they first gave {steps.dtype}, and must give one type whatever they draw"
        others = [axis for axis in range(len(self.shape)) if axis != self.time_axis and not self.any_shape]
        if result.ndim != len(self.shape) or any(result.shape[axis] != self.shape[axis] for axis in others):
            return f"other rows have {self.shape}, and only the time axis may vary"
        longest = math.ceil(array.shape[steps.time_axis] * steps.stretch)
        if steps.bounded and self.time_axis is not None and self._length(result) > longest:
            return "under max_tokens a step may not lengthen a row, nor under max_seconds"
        return None
