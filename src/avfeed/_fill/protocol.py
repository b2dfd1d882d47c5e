"""What the loader asks of any recipe."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avfeed._ops.rows import Allocate as Allocate

if TYPE_CHECKING:
    from avfeed._catalog.catalog import Catalog
    from avfeed._catalog.item import Item

Batch = dict[str, Any]
Layout = Mapping[str, tuple[tuple[int, ...], DTypeLike]]
Row = MutableMapping[str, Any]
Reasons = dict[str, NDArray[np.bool_]]  # why rows are left out, each with a mask over the catalog


@runtime_checkable
class Recipe(Protocol):
    """A task: which rows it can use, how large they are, what a batch holds and how to fill it.

    A recipe may also have `finish(batch) -> batch`, which runs on a worker once all rows are filled; and
    `shape_buckets(catalog) -> labels`, one for each row, if only rows with the same label can share a batch.
    """

    @property
    def kind(self) -> str | None:
        """What an item is: "video", "audio", "image", "frames" or "array". None lets `scan` guess."""

    def select(self, catalog: Catalog) -> Mapping[str, NDArray[np.bool_]]:
        """Map each reason for leaving rows out to a mask over the catalog. Rows with an `error` go in any case."""

    def sizes(self, catalog: Catalog) -> NDArray[np.integer] | None:
        """For each row, an upper bound on its padded size, which `max_tokens` counts. None if all are alike."""

    def layout(self, items: Sequence[Item]) -> Layout:
        """Give each array of the batch for these items as `name: (shape of one row, dtype)`."""

    def fill(self, item: Item, rng: np.random.Generator, row: Row) -> None:
        """Write all of one row; its memory is reused and holds old values. Runs on many threads at once.

        `row[name]` is a view of the batch, and `row[name] = value` writes into it. Values under names that
        `layout` did not give, such as text, are gathered into lists. Raise `MediaError` for a bad file.
        """
