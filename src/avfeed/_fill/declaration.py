"""What a recipe tells the engine: its outputs, the rows that it cannot use, their sizes, and its reads."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from avfeed._fill.media import Media
from avfeed._fill.output import Output
from avfeed._fill.part import Part
from avfeed._fill.protocol import Reasons
from avfeed._plan.widths import PadToByKey

Reads = Mapping[str, Any]  # by the output's name; an output that is left out gets None, and takes its default


@dataclass(frozen=True)
class Context:
    """What a recipe is bound to."""

    sources: Sequence[Media] = ()  # all of a mix, so that every batch has one layout
    pad_to: PadToByKey = None  # the loader's, for a recipe that has no such option itself
    budgeted: bool = False  # the plan relies on `sizes` as a bound
    stacked: bool = False  # a batch may hold several items


class Declaration(ABC):
    """A recipe as it applies to the sources of a `Context`, of which there may be none. It decodes nothing."""

    outputs: Sequence[Output]  # in the order of the batch's keys
    samples_per_item: int | None = None  # rows for each item; if set, `row` has a leading axis in `Recipe.fill`
    scan_kind: str | None = None  # where it is wider than the recipe's `kind`
    takes_pad_to: ClassVar[bool] = False  # whether `Context.pad_to` applies
    judges_absence: ClassVar[bool] = False  # whether `unusable` decides on the rows that have no media

    @property
    def counted(self) -> Output:
        """The output that `sizes` counts."""
        return self.outputs[0]

    @abstractmethod
    def unusable(self, media: Media) -> Reasons:
        """Say which rows are left out, and warn of what will be done to the others that users may not expect."""

    def sizes(self, media: Media) -> NDArray[np.integer] | None:
        """As `Recipe.sizes`."""
        return None

    def draw(self, part: Part) -> Reads:
        """Choose what to read, from the items' metadata and keys alone."""
        return {}
