"""What `Frames` and `Images` share: the picture's shape, mirroring, subsets and labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avfeed._base.arguments import check_choice, check_count, check_flag
from avfeed._base.errors import MediaError
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.item import TableItem
from avfeed._fill.labels import NO_LABELS, LabelForm, label_form, write_one_hot
from avfeed._fill.protocol import Row
from avfeed._media.image.files import Pixels, decode_each, to_planes
from avfeed._ops.frame_sampling import subset
from avfeed._ops.pixels import interleaved_to_planes
from avfeed._ops.resize import Box, resize_bicubic

Reasons = dict[str, NDArray[np.bool_]]


def holds_video_files(catalog: ItemTable) -> bool:
    """Whether any row is a video file, which always gives RGB."""
    probed = catalog.has("video_codec") and catalog.column("video_codec").null_count < len(catalog)
    return catalog.kind == "video" or probed


def centre_box(source: Sequence[int], target: Sequence[int]) -> Box:
    """The largest centred part of a picture that has the target's proportions; both are (height, width)."""
    scale = min(source[0] / target[0], source[1] / target[1])
    height, width = min(scale * target[0], source[0]), min(scale * target[1], source[1])
    return (source[0] - height) / 2, (source[1] - width) / 2, height, width


@dataclass(frozen=True)
class _Survey:
    """What a recipe makes of one catalog."""

    shape: tuple[int, int, int]
    label: LabelForm
    reasons: Reasons


@dataclass(frozen=True, kw_only=True)
class PictureRecipe:
    """The options and steps that do not depend on whether an item has one picture or many."""

    xflip: bool = False  # mirror half of the samples left to right, and say which in `flipped`
    size: int | tuple[int, int] | None = None  # crop the centre and resize to (height, width); None keeps the corpus's
    channels: int | None = None  # 1 grey, 3 RGB, 2 and 4 with alpha; None keeps the corpus's, or is RGB if they differ
    max_size: int | None = None  # use only a fixed, random subset of this many items
    subset_seed: int = 0
    labels: bool = True  # take `label` from the catalog; without labels it is empty, [B, 0]
    one_hot: bool | int = False  # give class numbers as float32 rows, as wide as the largest needs or as given

    def __post_init__(self) -> None:
        if isinstance(self.size, list):
            object.__setattr__(self, "size", tuple(self.size))
        if isinstance(self.size, tuple) and len(self.size) != 2:
            raise ValueError(f"size must be a number or (height, width), got {self.size!r}")
        for side in self._size() or ():
            check_count("size", side)
        for name in "xflip", "labels":
            check_flag(name, getattr(self, name))
        check_choice("channels", self.channels, (1, 2, 3, 4, None))
        if self.max_size is not None:
            check_count("max_size", self.max_size)
        check_count("subset_seed", self.subset_seed, 0)
        if not isinstance(self.one_hot, bool):
            check_count("one_hot", self.one_hot)

    def select(self, catalog: ItemTable) -> Mapping[str, NDArray[np.bool_]]:
        """Say which rows are left out, and why."""
        return self._survey(catalog).reasons

    def sizes(self, catalog: ItemTable) -> None:
        """All samples are alike in size."""

    def _size(self) -> tuple[int, int] | None:
        return self.size if self.size is None or isinstance(self.size, tuple) else (self.size, self.size)

    def _unusable(self, catalog: ItemTable) -> Reasons:
        """The subclass's own reasons. They come first, so that the rest is judged on what is left."""
        raise NotImplementedError

    def _survey(self, catalog: ItemTable) -> _Survey:
        return catalog.memo(self, lambda: self._make_survey(catalog))

    def _make_survey(self, catalog: ItemTable) -> _Survey:
        reasons = self._unusable(catalog)

        def usable() -> NDArray[np.bool_]:
            return np.asarray(~np.logical_or.reduce([catalog.errors(), *reasons.values()]))

        size = self._size()
        if size is None:
            heights, widths = (catalog.numbers(name, 0).astype(np.int64) for name in ("height", "width"))
            shapes = heights << 32 | widths
            known, counts = np.unique(shapes[usable() & (shapes > 0)], return_counts=True)
            if not len(known) and usable().any():
                raise ValueError("the catalog does not give the pictures' width and height; pass size=")
            usual = int(known[counts.argmax()]) if len(known) else 0
            size = divmod(usual, 1 << 32)
            reason = f"another size than the usual {size[1]}x{size[0]} (size= resizes them)"
            reasons[reason] = usable() & (shapes > 0) & (shapes != usual)
        stored = np.unique(catalog.numbers("channels", 3)[usable()])
        channels = self.channels or (int(stored[0]) if len(stored) == 1 and not holds_video_files(catalog) else 3)
        label = label_form(catalog, usable(), self.one_hot) if self.labels else NO_LABELS
        reasons.update(label.unusable)
        if self.max_size is not None:
            outside = usable()
            rows = np.flatnonzero(outside)
            outside[rows[subset(len(rows), self.max_size, self.subset_seed)]] = False
            reasons[f"outside the subset of {self.max_size}"] = outside
        return _Survey((channels, *size), label, reasons)

    def _layout(
        self, items: Sequence[TableItem], name: str, *leading: int
    ) -> dict[str, tuple[tuple[int, ...], DTypeLike]]:
        survey = self._survey(items[0].catalog)
        layout: dict[str, tuple[tuple[int, ...], DTypeLike]] = {name: ((*leading, *survey.shape), np.uint8)}
        if survey.label.array is not None:
            layout["label"] = survey.label.array
        if self.xflip:
            layout["flipped"] = ((), np.bool_)
        return layout

    def _fill_label(self, item: TableItem, row: Row) -> None:
        out: Any = row.get("label")
        if out is not None and not out.size:
            return
        value = item.get("label")
        first = value[0] if isinstance(value, list) and value else value
        if out is None:
            row["label"] = value
        elif value is None:
            raise MediaError(item.path, "it has no label, but others in its batch have; pass labels=False")
        elif self.one_hot and not isinstance(first, float):
            rows = out.reshape(-1, out.shape[-1])
            if np.max(value, initial=0) >= rows.shape[1]:
                raise ValueError("the sources of a mix differ in their classes; pass their number as one_hot=")
            for each in rows:
                write_one_hot(value, each)
        else:
            out[...] = value

    def _write(self, files: list[tuple[bytes, str]], targets: list[tuple[Pixels, bool]]) -> None:
        """Decode each (data, address) into its (out, flip). All of `out` are [C, H, W] alike."""
        shape = targets[0][0].shape
        size = shape[1:]
        for pixels, (_, address), (out, flip) in zip(decode_each(files, shape), files, targets, strict=True):
            if pixels.shape[:2] == size:
                interleaved_to_planes(pixels, out, flip=flip)
            else:
                self._check_resizable(address, pixels.shape[:2], size)
                resize_bicubic(to_planes(pixels), size, out, box=centre_box(pixels.shape, size), flip=flip)

    def _check_resizable(self, address: str, found: Sequence[int], wanted: Sequence[int]) -> None:
        if self.size is None:
            raise MediaError(
                address, f"its size is {found[1]}x{found[0]}, not {wanted[1]}x{wanted[0]}; pass size= to resize"
            )
