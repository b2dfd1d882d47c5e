"""What the loader asks of a recipe.

`Recipe` is the public part. The built-in recipes may also have these private members, which the loader looks for:

- `samples_per_item = k`: each item fills k consecutive rows of the batch, and every array in `row` has a leading
  axis of length k (also when k is 1).
- `_fetch(item, key)`: read the bytes that `fill` will need, so that they wait in storage's memory. For a remote
  catalog the loader calls it well ahead, on many threads. `key` is the sample's key; `generator(key)` is its `rng`.
- `_for_device()`: returns `(recipe, finish)`. That recipe lays out small types (uint8, int16), and
  `finish(batch) -> batch` turns its tensors, in torch operations on their device, into what this recipe gives.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avfeed._catalog.item import Items, TableItem

if TYPE_CHECKING:
    from avfeed._base.errors import MediaError
    from avfeed._catalog.catalog import ItemTable

Batch = dict[str, Any]
Layout = Mapping[str, tuple[tuple[int, ...], DTypeLike]]
Row = MutableMapping[str, Any]


@runtime_checkable
class Recipe(Protocol):
    """A task: which rows it can use, how large they are, what a batch holds and how to fill it.

    A recipe may also have `finish(batch) -> batch`, which runs on a worker once all rows are filled.
    """

    @property
    def kind(self) -> str | None:
        """What an item is: "video", "audio", "image" or "frames". None lets `scan` guess."""

    def select(self, catalog: ItemTable) -> Mapping[str, NDArray[np.bool_]]:
        """Map each reason for leaving rows out to a mask over the catalog. Rows with an `error` go in any case."""

    def sizes(self, catalog: ItemTable) -> NDArray[np.integer] | None:
        """For each row, an upper bound on its padded size, which `max_tokens` counts. None if all are alike."""

    def layout(self, items: Sequence[TableItem]) -> Layout:
        """Give each array of the batch for these items as `name: (shape of one row, dtype)`."""

    def fill(self, item: TableItem, rng: np.random.Generator, row: Row) -> None:
        """Write all of one row; its memory is reused and holds old values. Runs on many threads at once.

        `row[name]` is a view of the batch, and `row[name] = value` writes into it. Values under names that
        `layout` did not give, such as text, are gathered into lists. Raise `MediaError` for a bad file.
        """


class WholeBatchRecipe(ABC):
    """A recipe that fills all rows in one call, because its rows take microseconds."""

    @abstractmethod
    def _fill_batch(self, items: Items, keys: NDArray[np.uint64], batch: Batch) -> Mapping[int, MediaError]:
        """Fill the arrays of `batch` and add its lists. Return the errors of all bad items, by position."""

    def fill(self, item: TableItem, rng: np.random.Generator, row: Row) -> None:
        """Fill one row, as a batch of one."""
        batch: Batch = {name: view[None] for name, view in row.items() if isinstance(view, np.ndarray)}
        for error in self._fill_batch(
            Items(item.catalog, np.array([item.index])), rng.integers(1 << 64, size=1, dtype=np.uint64), batch
        ).values():
            raise error
        row.update({name: value[0] for name, value in batch.items() if isinstance(value, list)})
