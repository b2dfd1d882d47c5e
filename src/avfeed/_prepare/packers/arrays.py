"""Packs arrays as `.npy` files in C order, with the values and the type that an output gives."""

import math
from collections.abc import Sequence

import numpy as np

from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.item import TableItem
from avfeed._fill.arrays import ArrayFiles, ArrayOutput
from avfeed._fill.output import Output
from avfeed._media.npy import array_bytes
from avfeed._prepare.packers.packer import Packed, Packer

_HEADER_BYTES = 128


class ArrayPacker(Packer):
    """With a rate it stores a span's part of its array. Otherwise it stores the whole, and the row keeps its offset."""

    version = 2

    def __init__(self, catalog: ItemTable, outputs: Sequence[Output]) -> None:
        rate = next((output.rate for output in outputs if isinstance(output, ArrayOutput)), None)
        self._rate = rate if catalog.has("offset") else catalog.store.settings.get("rate")
        self.settings = {"rate": self._rate} if self._rate else {}

    def estimate(self, catalog: ItemTable) -> int:
        arrays = ArrayFiles(catalog, self._rate)
        row_bytes = np.array([dtype.itemsize * math.prod(shape) for dtype, shape in arrays.types])
        return int((arrays.counts * row_bytes[arrays.type_of_row]).sum()) + _HEADER_BYTES * len(catalog)

    def pack(self, item: TableItem) -> Packed:
        arrays = item.catalog.memo(("arrays", self._rate), lambda: ArrayFiles(item.catalog, self._rate))
        values = arrays.read(item.index, 0, arrays.counts.item(item.index))
        columns = {"num_frames": len(values)}
        if not self._rate and "offset" in item:
            columns["offset"] = item["offset"]
        return {"array": (".npy", array_bytes(values))}, columns
