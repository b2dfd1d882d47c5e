"""The base classes of packers, and their shared helpers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.item import TableItem
from avfeed._fill.frames import PictureOutput
from avfeed._fill.framing import Framing, Steps
from avfeed._fill.output import Output
from avfeed._fill.part import Wanted
from avfeed._pack.format import Parts
from avfeed._prepare.selection import Shares
from avfeed.transforms._chain import Chain

MAX_ROW_BYTES = 2 << 30  # A row is built in memory.
WRITTEN_BYTES_PER_SECOND = 300e6  # with their checksums

Packed = tuple[Parts, dict[str, Any]]  # an item's parts, and the columns that describe them


class Packer(ABC):
    """Encodes the items of one medium as bytes. A pack drops the `offset` column unless the packer returns one."""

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
        """Encode an item, or raise `MediaError`. The bytes must be the same on every call."""


class FramePacker(Packer):
    """A packer of videos, frame folders or images, which can omit the frames that a recipe never reads."""

    shares = Shares()

    def keep_only(self, rule: str, shares: Shares) -> None:
        """Record that only the frames that `rule` selects will be stored."""
        self.version, self.settings, self.shares = 4, {**self.settings, "frames": rule}, shares

    def pack(self, item: TableItem) -> Packed:
        return self.pack_wanted(item, None)

    @abstractmethod
    def pack_wanted(self, item: TableItem, wanted: Wanted | None) -> Packed:
        """Encode the `wanted` frames and audio of an item, or all of it if `wanted` is None."""

    @staticmethod
    def frame_numbers(count: int, wanted: Wanted | None) -> NDArray[np.int64]:
        """The frames to store: at least one, since a video cannot be empty."""
        return np.arange(count) if wanted is None else np.unique(wanted.frames or [0]).astype(np.int64)


class EmptyPacker(Packer):
    """Used when no output reads the file in `path`. It stores one empty part, which gives the row an address."""

    version = 2

    def __init__(self) -> None:
        self.settings = {"held": False}

    def estimate(self, catalog: ItemTable) -> int:
        return 0

    def pack(self, item: TableItem) -> Packed:
        return {"empty": (".bin", b"")}, {}


def common_framing(outputs: Sequence[Output]) -> Framing:
    """Return the outputs' resize and crop if they all need the same stored frames, else one that keeps full frames."""
    framings = [output.framing for output in outputs if isinstance(output, PictureOutput)]
    if framings and all(framing.settings == framings[0].settings for framing in framings):
        return framings[0]
    return Steps(Chain((), pixels=True), square_pixels=any(map(has_square_pixels, framings)) or not framings)


def has_square_pixels(framing: Framing) -> bool:
    return bool(framing.settings.get("square_pixels", True))


def stored_pixels(framing: Framing, catalog: ItemTable) -> NDArray[np.int64]:
    """The pixels of a stored frame of each row."""
    sides = np.stack([catalog.numbers("height", 1), catalog.numbers("width", 1)], 1)
    sizes, which = np.unique(sides, axis=0, return_inverse=True)
    pixels = np.array([math.prod(framing.stored_size(height, width)) for height, width in sizes.tolist()], np.int64)
    return pixels[which.ravel()]


def too_long(item: TableItem) -> MediaError:
    return MediaError(item.path, "it is too long to pack as one clip; list spans with offset and duration")
