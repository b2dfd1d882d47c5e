"""What `Frames` and `Images` share: the image size and channels, flipping, subsets and labels."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from avfeed._base.arguments import check_choice, check_count, check_flag
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.frame_rows import holds_video_files
from avfeed._fill.binding import DeclaredRecipe
from avfeed._fill.columns import ValueOutput
from avfeed._fill.declaration import Context, Declaration
from avfeed._fill.frames import FrameOutput
from avfeed._fill.framing import Center, Size, warn_of_other_pack
from avfeed._fill.labels import NO_LABELS, LabelForm, label_form, label_output
from avfeed._fill.media import Media, usable_rows
from avfeed._fill.output import Output
from avfeed._fill.protocol import Reasons
from avfeed._ops.frame_sampling import subset


@dataclass(frozen=True, kw_only=True)
class PictureRecipe(DeclaredRecipe):
    """The options that `Frames` and `Images` share. Their docstrings describe them."""

    xflip: bool = False
    size: int | tuple[int, int] | None = None
    channels: int | None = None
    max_size: int | None = None
    subset_seed: int = 0
    labels: bool = True
    one_hot: bool | int = False

    def __post_init__(self) -> None:
        if isinstance(self.size, list):
            object.__setattr__(self, "size", tuple(self.size))
        if isinstance(self.size, tuple) and len(self.size) != 2:
            raise ValueError(f"size must be a number or (height, width), got {self.size!r}")
        for side in _size(self) or ():
            check_count("size", side)
        for name in "xflip", "labels":
            check_flag(name, getattr(self, name))
        check_choice("channels", self.channels, (1, 2, 3, 4, None))
        if self.max_size is not None:
            check_count("max_size", self.max_size)
        check_count("subset_seed", self.subset_seed, 0)
        if not isinstance(self.one_hot, bool):
            check_count("one_hot", self.one_hot)


class _Survey(NamedTuple):
    """The image size, channels, label format and skipped rows that a recipe finds in one source."""

    size: Size
    channels: int
    label: LabelForm
    reasons: Reasons
    any_usable: bool


class PictureDeclaration(Declaration):
    """Inspects all sources of a mix, so that every batch has the same size, channels and label format."""

    def __init__(
        self, recipe: PictureRecipe, context: Context, name: str, num_frames: int | None, *values: ValueOutput
    ) -> None:
        self._options, self._framing = recipe, Center(_size(recipe))
        self._surveys = {media: self._survey(media.table) for media in context.sources}
        surveys = [survey for survey in self._surveys.values() if survey.any_usable]
        sizes, channels = {survey.size for survey in surveys}, {survey.channels for survey in surveys}
        if len(sizes) > 1:
            found = " and ".join(f"{width}x{height}" for height, width in sorted(sizes))
            raise ValueError(f"the sources of this mix have images of {found}; pass size= to resize them")
        self._channels = channels.pop() if len(channels) == 1 else 3
        size = sizes.pop() if sizes else _size(recipe) or (0, 0)
        shape = (self._channels, *size) if num_frames is None else (num_frames, self._channels, *size)
        frames = FrameOutput(name, framing=self._framing, shape=shape, still=num_frames is None)
        others: list[Output] = [ValueOutput("flipped", np.bool_), *values] if recipe.xflip else [*values]
        label = label_output([survey.label for survey in surveys])
        self.outputs = [frames, *others, label] if label.array is None else [frames, label, *others]

    def unusable(self, media: Media) -> Reasons:
        warn_of_other_pack(media.table, self._framing, None, picture_channels=self._channels)
        return self._surveys[media].reasons

    @abstractmethod
    def own_reasons(self, table: ItemTable) -> Reasons:
        """The recipe's own reasons to skip rows. The size and the labels are then chosen from the remaining rows."""

    def _survey(self, table: ItemTable) -> _Survey:
        options, reasons = self._options, self.own_reasons(table)
        size = _size(options) or _usual_size(table, reasons)
        stored = np.unique(table.numbers("channels", 3)[usable_rows(table, reasons)])
        channels = options.channels or (int(stored[0]) if len(stored) == 1 and not holds_video_files(table) else 3)
        label = label_form(table, usable_rows(table, reasons), options.one_hot) if options.labels else NO_LABELS
        reasons.update(label.unusable)
        if options.max_size is not None:
            outside = usable_rows(table, reasons)
            rows = np.flatnonzero(outside)
            outside[rows[subset(len(rows), options.max_size, options.subset_seed)]] = False
            reasons[f"outside the subset of {options.max_size}"] = outside
        return _Survey(size, channels, label, reasons, bool(usable_rows(table, reasons).any()))


def _size(recipe: PictureRecipe) -> Size | None:
    return recipe.size if recipe.size is None or isinstance(recipe.size, tuple) else (recipe.size, recipe.size)


def _usual_size(table: ItemTable, reasons: Reasons) -> Size:
    """Return the most common image size, and add the rows of other sizes to `reasons`."""
    usable = usable_rows(table, reasons)
    heights, widths = (table.numbers(name, 0).astype(np.int64) for name in ("height", "width"))
    sizes = heights << 32 | widths
    known, counts = np.unique(sizes[usable & (sizes > 0)], return_counts=True)
    if not len(known) and usable.any():
        raise ValueError("the catalog does not list the images' width and height; pass size=")
    usual = int(known[counts.argmax()]) if len(known) else 0
    height, width = divmod(usual, 1 << 32)
    reasons[f"another size than the usual {width}x{height} (size= resizes them)"] = (
        usable & (sizes > 0) & (sizes != usual)
    )
    return height, width
