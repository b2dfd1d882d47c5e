"""What all packers have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from avfeed._base.errors import MediaError
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.item import TableItem
from avfeed._pack.format import Parts

WRITTEN_BYTES_PER_SECOND = 300e6  # with their checksums

Packed = tuple[Parts, dict[str, Any]]  # an item's parts, and the columns that describe them


class Packer(ABC):
    """Turns the items of one medium into bytes. A pack drops the column `offset`, unless the packer gives it again."""

    settings: Mapping[str, Any]  # all options that shape the bytes, as JSON values
    version = 1  # the lowest format version that holds what it writes
    is_slow = False  # an item takes seconds, whatever its size
    kept_columns: tuple[str, ...] = ()  # hidden columns of the source that the pack needs
    kept_meta: tuple[str, ...] = ()  # the same for entries of its `meta`

    @abstractmethod
    def estimate(self, catalog: ItemTable) -> int:
        """The bytes that all these rows will take."""

    def work(self, catalog: ItemTable) -> float:
        """Roughly the seconds of one core that these rows will take, if storage keeps up."""
        return self.estimate(catalog) / WRITTEN_BYTES_PER_SECOND

    @abstractmethod
    def pack(self, item: TableItem) -> Packed:
        """Give the same bytes every time, or raise `MediaError`."""


class EmptyPacker(Packer):
    """Stands for a file in `path` that no output reads. Its one empty part gives the row an address."""

    version = 2

    def __init__(self) -> None:
        self.settings = {"held": False}

    def estimate(self, catalog: ItemTable) -> int:
        return 0

    def pack(self, item: TableItem) -> Packed:
        return {"empty": (".bin", b"")}, {}


def too_long(item: TableItem) -> MediaError:
    return MediaError(item.path, "it is too long to pack as one clip; list spans with offset and duration")
