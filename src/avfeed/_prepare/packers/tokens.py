"""Packs codec tokens as `.npy` files of the narrowest signed type. The phone ids stay in the catalog."""

from typing import Any

from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.item import TableItem
from avfeed._media.npy import array_bytes, read_codes


class TokenPacker:
    """Always lossless, and the same for every `CodecTTS`."""

    keeps = ("_phones",)
    keeps_meta = ("symbols",)

    def __init__(self, recipe: object, *, lossless: bool) -> None:
        self.settings: dict[str, Any] = {}

    def estimate(self, catalog: ItemTable) -> int:
        values = catalog.numbers("num_frames", 0) * catalog.numbers("num_codebooks", 0)
        return 2 * int(values.sum()) + 128 * len(catalog)

    def pack(self, item: TableItem) -> tuple[dict[str, tuple[str, bytes]], dict[str, Any]]:
        codes = read_codes(item.path, (item["num_frames"], item["num_codebooks"]))
        reach = max(int(codes.max()), ~int(codes.min()))
        narrow = "<i2" if reach < 1 << 15 else "<i4" if reach < 1 << 31 else "<i8"
        return {"tokens": (".npy", array_bytes(codes.astype(narrow)))}, {}
