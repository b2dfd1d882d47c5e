"""Views: several windows or crops of each item, on an axis after the batch axis.

Outputs do not know about that axis. To fill a view, they get a `Part` whose batch is one index of the axis. To finish a
batch, they get it with the axis merged into the batch axis.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

import numpy as np

from avfeed._fill.output import Output, Slots
from avfeed._fill.part import Part
from avfeed._fill.protocol import Batch
from avfeed._plan.keys import derive_each

_T = TypeVar("_T")

_WINDOW_KEYS = -7  # sets the windows' keys apart from all others that derive from a sample's


class Views(NamedTuple):
    """View `window * crops + crop` is one crop of one window. The read of an output in `names` is a list by view."""

    windows: int
    crops: int
    names: Collection[str]

    @property
    def total(self) -> int:
        return self.windows * self.crops

    def split(self, part: Part, keys: Collection[str] = ()) -> list[Part]:
        """A part for each view, which fills these keys of the batch. The first window keeps the sample's own key."""
        parts = []
        for view in range(self.total):
            window = view // self.crops
            sample_keys = derive_each(derive_each(part.keys, _WINDOW_KEYS), window) if window else part.keys
            batch = {key: part.batch[key][:, view] for key in keys if key in part.batch}
            parts.append(part.view(sample_keys, batch, view % self.crops))
        return parts

    def copy_to_crops(self, part: Part, keys: Collection[str]) -> None:
        """Copy these keys from the first crop of each window to its other crops."""
        for rows in (part.batch[key][part.at] for key in keys if key in part.batch):
            for crop in range(1, self.crops):
                rows[:, crop :: self.crops] = rows[:, :: self.crops]

    def widened(self, slots: Slots) -> Slots:
        """An output's slots with the axis of views. Rows that wait for `finish` are held in an array of objects."""
        return {
            key: ((self.total,), object) if slot is None else ((self.total, *slot[0]), slot[1])
            for key, slot in slots.items()
        }

    def merged(self, batch: Batch, keys: Collection[str], use: Callable[[Batch], _T]) -> _T:
        """Call `use` on these keys of a batch, with each view as a row. What it changes is changed in the batch."""
        rows = {key: _as_rows(batch[key]) for key in keys if key in batch}
        result = use(rows)
        for key in keys:
            if key in rows:
                batch[key] = rows[key].reshape(len(rows[key]) // self.total, self.total, *rows[key].shape[1:])
            else:
                batch.pop(key, None)
        return result


def keys_of(output: Output, compact: bool) -> list[str]:
    """The keys of a batch that an output fills."""
    return list(output.layout((), compact))


def _as_rows(value: Any) -> Any:
    rows = value.reshape(value.shape[0] * value.shape[1], *value.shape[2:])
    return rows.tolist() if isinstance(rows, np.ndarray) and rows.dtype.hasobject else rows
