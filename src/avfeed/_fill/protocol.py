"""The `Recipe` protocol, and the types that it uses."""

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
Reasons = dict[str, NDArray[np.bool_]]  # why rows are skipped, each with a mask over the catalog


@runtime_checkable
class Recipe(Protocol):
    """The protocol for a recipe class of your own, which decodes directly into the batch.

    Any object that has these members is a recipe, so it need not inherit from this class. It may also have two optional
    methods:

    - `finish(batch) -> batch` runs on a worker after all rows of a batch are filled.
    - `shape_buckets(catalog) -> labels` returns one label per item. Only items with the same label share a batch.
    """

    @property
    def kind(self) -> str | None:
        """What an item is: `"video"`, `"audio"`, `"image"`, `"frames"` or `"array"`. With None, `scan` guesses it."""

    def select(self, catalog: Catalog) -> Mapping[str, NDArray[np.bool_]]:
        """Choose the items to skip. The loader calls this before the run starts.

        Items whose `error` column is set are always skipped.

        Args:
            catalog: The catalog of one source.

        Returns:
            A mapping from each reason for skipping items to a bool mask with one entry per item, True for those to
            skip.
        """

    def sizes(self, catalog: Catalog) -> NDArray[np.integer] | None:
        """Return the size of each item, which the loader's `max_tokens` counts.

        Args:
            catalog: The catalog of one source.

        Returns:
            An upper bound on the padded size of each item, or None if all items have the same size.
        """

    def layout(self, items: Sequence[Item]) -> Layout:
        """Describe the arrays of one batch, so that the loader can allocate them.

        Args:
            items: The items of the batch.

        Returns:
            A mapping from each key of the batch to `(shape of one row, dtype)`.
        """

    def fill(self, item: Item, rng: np.random.Generator, row: Row) -> None:
        """Load one item into its row of the batch. The loader calls this on many threads at once.

        The memory of a row is reused and holds old values, so write all of it, including any padding.

        Args:
            item: The item to load.
            rng: The sample's random generator. Take all random numbers from it.
            row: The item's row of the batch. `row[name]` is a view of the batch's array, and `row[name] = value` writes
                into it. Values under names that are not in the layout, such as text, are collected into lists.

        Raises:
            MediaError: If the item's file is missing or corrupt. The loader handles it as its `on_error` says.
        """
