"""Warns when batches from users' own code exceed the budget or are mostly padding. The plan cannot foresee either."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from avfeed._base.errors import warn
from avfeed._fill.ragged import is_ragged
from avfeed._loader.schedule import BatchPlan
from avfeed._loader.sources import Source

_WAVEFORM_WIDTH = 4096  # an axis as long as this is time, even if it never varies
_MAX_RATIO = 8  # 8 kHz to 48 kHz is 6; an axis further than this from the stated sizes is in another unit
_MOSTLY = 0.75  # of a batch's bytes
_MIN_PADDING_BYTES = 1 << 20
_MIN_BATCHES = 8  # before padding that comes from mixed lengths is more than bad luck


class BudgetWarning:
    """Warns once if a batch exceeds `max_tokens`. It checks batches as the trainer receives them.

    We do not know which axis the sizes describe, so it takes the axis whose length is closest to the planned size. An
    axis that never varies, such as mel bins, counts only if it matches exactly or is as long as a waveform.
    """

    def __init__(self, sources: Sequence[Source], max_tokens: int, *, stated_sizes: bool, ragged: bool) -> None:
        self._sources, self._max_tokens, self._ragged = sources, max_tokens, ragged
        self._max_ratio = _MAX_RATIO if stated_sizes else math.inf
        self._first_widths: dict[tuple[str, int], float] = {}  # by key and axis
        self._warned = False

    def check(self, plan: BatchPlan, batch: Mapping[str, Any]) -> None:
        if self._warned:
            return
        sizes = self._sources[plan.groups[0][0]].selection.sizes
        assert sizes is not None
        own, rows = sizes[plan.rows], len(plan.rows)
        shapes = {key: _shape_of(value) for key, value in batch.items() if self._ragged or not isinstance(value, list)}
        planned = max(int(own.sum()) / rows if self._ragged else int(own.max()), 1)
        widths = {(key, axis): shape[axis] for key, shape in shapes.items() for axis in range(1, len(shape))}
        self._first_widths = widths | self._first_widths
        candidates = [
            place
            for place, width in widths.items()
            if width == planned or width >= _WAVEFORM_WIDTH or width != self._first_widths[place]
        ]
        if not candidates:
            return
        key, axis = min(candidates, key=lambda place: abs(math.log(max(widths[place], 1) / planned)))
        rows, width = len(batch[key]), widths[key, axis]
        if round(rows * width) <= self._max_tokens or width > self._max_ratio * planned:
            return
        self._warned = True
        way_out = "Pass sizes= with the lengths that your code returns (after resampling, say)"
        if self._ragged:
            warn(
                f"the rows of {key!r} hold {round(rows * width):,} positions, over max_tokens={self._max_tokens:,}: "
                f"the plan expected {int(own.sum()):,}. {way_out}"
            )
        else:
            warn(
                f"{key!r} of shape {list(shapes[key])} holds {rows} x {width:,} = {rows * width:,} positions, over "
                f"max_tokens={self._max_tokens:,}: the plan expected rows of at most {planned:,}. {way_out}; in a "
                "pad_to dict, put this key first"
            )


def _shape_of(value: Any) -> tuple[float, ...]:
    """An array's shape. A list of arrays has its length, and then their mean sides."""
    if is_ragged(value):
        return len(value), *(sum(sides) / len(value) for sides in zip(*(row.shape for row in value), strict=False))
    return tuple(getattr(value, "shape", ()))


class Stacked(NamedTuple):
    """One array of a batch, and how much of it is padding."""

    key: str
    shape: tuple[int, ...]  # with the batch's axis
    longest: tuple[int, ...]  # of one row, before `pad_to`
    nbytes: int
    padding_bytes: int

    @property
    def rounds_short_axis(self) -> bool:
        """Whether `pad_to` multiplied an axis other than the longest, such as the channels of `[1, N]`."""
        sides = zip(self.longest, self.shape[1:], strict=True)
        return any(before < max(self.longest) and before < (1 - _MOSTLY) * after for before, after in sides)


class PaddingWarning:
    """Warns once about batches that are mostly padding.

    It warns immediately if `pad_to` pads the wrong axis, and otherwise when most batches are affected. It runs during
    collation, because the shapes of the individual samples are known only there.
    """

    def __init__(self) -> None:
        self._batches = self._padded_batches = 0
        self._unspent = [True]  # `pop` is atomic, and unlike a lock a list pickles

    def check(self, arrays: Sequence[Stacked]) -> None:
        self._batches += 1
        padding = sum(array.padding_bytes for array in arrays)
        if padding < _MIN_PADDING_BYTES or padding <= _MOSTLY * sum(array.nbytes for array in arrays):
            return
        self._padded_batches += 1
        worst = max(arrays, key=lambda array: array.padding_bytes)
        if worst.rounds_short_axis:
            way_out = (
                f"A plain pad_to rounds each array's first axis, and pad_to={{{worst.key!r}: width}} that key's last; "
                "choose the one that is time"
            )
        elif self._padded_batches >= _MIN_BATCHES and 2 * self._padded_batches > self._batches:
            way_out = "Most batches are similar; pass max_tokens= to batch items of similar length, or a smaller pad_to"
        else:
            return
        try:
            self._unspent.pop()
        except IndexError:
            return
        warn(
            f"{worst.key!r} of shape {list(worst.shape)} is {worst.padding_bytes / worst.nbytes:.1%} padding "
            f"({worst.padding_bytes / 1e6:,.1f} MB); its samples are at most {list(worst.longest)}. {way_out}"
        )
