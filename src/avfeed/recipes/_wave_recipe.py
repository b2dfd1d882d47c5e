"""What the two recipes for sound share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._fill.protocol import Batch, Layout, WholeBatchRecipe
from avfeed._fill.waves.device import compact_layout, finish_on_device, keep_one_form
from avfeed._fill.waves.reader import WaveReader

if TYPE_CHECKING:
    from avfeed._catalog.catalog import ItemTable
    from avfeed._catalog.item import Items, TableItem


class WaveRecipe(WholeBatchRecipe):
    """A recipe whose waveforms come from a `WaveReader`."""

    kind: ClassVar[str] = "audio"

    @property
    @abstractmethod
    def _reader(self) -> WaveReader: ...

    def _fetch(self, item: TableItem, key: int) -> None:
        self._reader.fetch(item, key)

    def _for_device(self) -> tuple[WholeBatchRecipe, Callable[[Batch], Batch]]:
        return _Compact(self), finish_on_device


@dataclass(frozen=True)
class _Compact(WholeBatchRecipe):
    """A `WaveRecipe` that leaves 16-bit sound as int16."""

    kind: ClassVar[str] = "audio"
    recipe: Any

    def select(self, catalog: ItemTable) -> Any:
        return self.recipe.select(catalog)

    def sizes(self, catalog: ItemTable) -> Any:
        return self.recipe.sizes(catalog)

    def layout(self, items: Sequence[TableItem]) -> Layout:
        return compact_layout(self.recipe.layout(items))

    def _fetch(self, item: TableItem, key: int) -> None:
        self.recipe._fetch(item, key)

    def _fill_batch(self, items: Items, keys: NDArray[np.uint64], batch: Batch) -> Mapping[int, MediaError]:
        errors: Mapping[int, MediaError] = self.recipe._fill_batch(items, keys, batch)
        return errors

    def finish(self, batch: Batch) -> Batch:
        batch = keep_one_form(batch)
        return self.recipe.finish(batch) if hasattr(self.recipe, "finish") else batch
