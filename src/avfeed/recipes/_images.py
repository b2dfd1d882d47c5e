"""Still pictures with labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.item import TableItem
from avfeed._fill.protocol import Layout, Row
from avfeed._storage import prefetch, read_bytes
from avfeed.recipes._pictures import PictureRecipe, Reasons


@dataclass(frozen=True, kw_only=True)
class Images(PictureRecipe):
    """One picture an item, from a folder, an archive or a manifest.

    A batch has `image`, uint8 [B, C, H, W] and upright; `label`; and with `xflip`, `flipped` [B].
    """

    kind: ClassVar[str] = "image"

    def layout(self, items: Sequence[TableItem]) -> Layout:
        """Give the batch's arrays."""
        return self._layout(items, "image")

    def fill(self, item: TableItem, rng: np.random.Generator, row: Row) -> None:
        """Decode one picture."""
        flip = False
        if self.xflip:
            flip = row["flipped"] = rng.random() < 0.5
        address = item.path
        self._write([(read_bytes(address), address)], [(row["image"], flip)])
        self._fill_label(item, row)

    def _fetch(self, item: TableItem, key: int) -> None:
        prefetch(item.path)

    def _unusable(self, catalog: ItemTable) -> Reasons:
        if catalog.kind != "image":
            raise ValueError(f"Images needs a catalog of kind 'image', got {catalog.kind!r}; scan with kind='image'")
        return {}
