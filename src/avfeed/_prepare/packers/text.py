"""Packs text sidecars as their original bytes. Their decoded text stays in the catalog, where outputs read it."""

from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.item import TableItem
from avfeed._prepare.packers.packer import Packed, Packer


class TextPacker(Packer):
    version = 2

    def __init__(self) -> None:
        self.settings = {}

    def estimate(self, catalog: ItemTable) -> int:
        return 2 * int(catalog.column("text").nbytes)

    def pack(self, item: TableItem) -> Packed:
        return {"text": (".txt", item.read_bytes())}, {}
