"""Packs codec tokens as `.npy` files of the narrowest signed type. The phone ids stay in the catalog."""

from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.item import TableItem
from avfeed._media.npy import array_bytes, read_codes
from avfeed._prepare.packers.packer import Packed, Packer


class TokenPacker(Packer):
    """Always lossless, and the same for every recipe."""

    kept_columns = ("_phones",)
    kept_meta = ("symbols",)

    def __init__(self) -> None:
        self.settings = {}

    def estimate(self, catalog: ItemTable) -> int:
        values = catalog.numbers("num_frames", 0) * catalog.numbers("num_codebooks", 0)
        return 2 * int(values.sum()) + 128 * len(catalog)

    def pack(self, item: TableItem) -> Packed:
        codes = read_codes(item.path, (item["num_frames"], item["num_codebooks"]))
        largest = max(int(codes.max()), ~int(codes.min()))
        narrow = "<i2" if largest < 1 << 15 else "<i4" if largest < 1 << 31 else "<i8"
        return {"tokens": (".npy", array_bytes(codes.astype(narrow)))}, {}
