"""`Output`: how the engine fills one key of the batch. Each medium has a subclass with its own reader."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avfeed._fill.media import Media
from avfeed._fill.part import Part
from avfeed._fill.protocol import Allocate, Batch

# Each key's shape of one row and its type, or None for a list.
Slots = dict[str, tuple[tuple[int, ...], DTypeLike] | None]
# The items of a batch: runs of rows, each from one source.
Groups = Sequence[tuple[Media, NDArray[np.int64]]]


@dataclass(frozen=True, eq=False)
class Output(ABC):
    """One key of a batch and the keys derived from it. It fills its rows from the read that the recipe drew.

    `compact` means that the batch is headed for a device. It then uses small dtypes, which `on_tensors` converts there.
    """

    name: str
    source: str = field(default="path", kw_only=True)  # the column or suffix of the files that it reads

    decodes: ClassVar[bool] = True  # False if it reads the tables alone
    by_item: ClassVar[bool] = False  # a row takes so long that threads should share a batch's items

    @property
    def needs_torch(self) -> bool:
        """Whether the output has a type that NumPy lacks."""
        return False

    @abstractmethod
    def layout(self, groups: Groups, compact: bool) -> Slots:
        """The keys that this output fills in a batch of these items."""

    @abstractmethod
    def fill(self, part: Part, read: Any) -> None:
        """Write the part's rows, or queue clips that will. A bad item among several goes into `part.errors`."""

    def prefetch(self, part: Part, read: Any) -> None:  # noqa: B027 (columns have no bytes to fetch)
        """Prefetch the remote bytes that `fill` will read, for a part of one item."""

    def finish(self, batch: Batch, allocate: Allocate, compact: bool) -> None:  # noqa: B027
        """Complete the batch, once all rows are filled."""

    def on_tensors(self, batch: Batch, compact: bool) -> None:  # noqa: B027
        """Complete the batch in torch operations, on the tensors' own device."""

    def padding(self, batch: Batch) -> tuple[int, int] | None:
        """Return the unpadded and the padded size of a finished batch, or None if nothing is padded."""
        return None
