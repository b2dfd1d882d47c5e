"""What a recipe tells the engine: its outputs, the rows that it cannot use, their sizes, and its reads."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avfeed._fill.media import Media
from avfeed._fill.output import Output
from avfeed._fill.part import Part
from avfeed._fill.protocol import Reasons
from avfeed._fill.views import Views
from avfeed._plan.widths import PadToByKey

Reads = Mapping[str, Any]  # by the output's name; an output with no entry gets None and uses its default


@dataclass(frozen=True)
class Context:
    """The sources and the loader's options that a recipe is bound to."""

    sources: Sequence[Media] = ()  # all of a mix, so that every batch has one layout
    pad_to: PadToByKey = None  # the loader's, for a recipe that has no such option itself
    budgeted: bool = False  # the plan relies on `sizes` as a bound
    stacked: bool = False  # a batch may hold several items
    may_bucket: bool = False  # the user asks for buckets, so rows of different shapes can be kept apart
    ragged: bool = False  # outputs of varying shape are lists of unpadded arrays
    unseen: bool = False  # no user code sees a batch before it is converted to tensors

    def refuse_if_ragged(self, **paddings: object) -> None:
        """Raise if the batches are ragged and any of these padding options is set."""
        for name, value in paddings.items():
            if self.ragged and value is not None:
                raise ValueError(f"ragged=True pads nothing, so it cannot go with {name}")


class Declaration(ABC):
    """A recipe applied to the sources of a `Context`, which may be empty. It never decodes."""

    outputs: Sequence[Output]  # in the order of the batch's keys
    samples_per_item: int | None = None  # rows for each item; if set, `row` has a leading axis in `Recipe.fill`
    views: Views | None = None  # if some outputs have an axis of views
    scan_kind: str | None = None  # set if the recipe accepts more kinds than its `kind`
    size_rate: float | None = None  # the size of one second, if `sizes` is in proportion to time
    # The window as a user would write it, if `draw` takes the same subset of frames in every epoch.
    frame_rule: str | None = None
    takes_pad_to: ClassVar[bool] = False  # whether `Context.pad_to` applies
    judges_absence: ClassVar[bool] = False  # whether `unusable` decides on the rows that have no media

    @property
    def counted(self) -> Output:
        """The output that `sizes` counts."""
        return self.outputs[0]

    @abstractmethod
    def unusable(self, media: Media) -> Reasons:
        """Return the rows to skip by reason, and warn about conversions that users may not expect."""

    def sizes(self, media: Media) -> NDArray[np.integer] | None:
        """As `Recipe.sizes`."""
        return None

    def seconds(self, media: Media) -> NDArray[np.float64] | None:
        """Each item's padded duration, or NaN, for a recipe without a `size_rate`. None if it has no duration."""
        return None

    def shape_buckets(self, media: Media) -> ArrayLike | None:
        """A label for each row, such that rows with the same label can share a batch. None if all can."""
        return None

    def draw(self, part: Part) -> Reads:
        """Choose what to read, from the items' metadata and keys alone."""
        return {}
