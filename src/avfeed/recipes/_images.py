"""`Images`: still images with labels."""

from dataclasses import dataclass
from typing import ClassVar

from avfeed._catalog.catalog import ItemTable
from avfeed._fill.clips import FrameRead
from avfeed._fill.declaration import Context, Declaration, Reads
from avfeed._fill.part import Part
from avfeed._fill.protocol import Reasons
from avfeed.recipes._pictures import PictureDeclaration, PictureRecipe


@dataclass(frozen=True, kw_only=True)
class Images(PictureRecipe):
    """Loads one image per item, with its label, from a folder, an archive or a manifest.

    A batch has `image` uint8 `[B, C, H, W]` and `label`. Images are rotated upright by their EXIF orientation.

    Args:
        xflip: Whether to flip each sample horizontally with probability 0.5. This adds `flipped`, bool `[B]`, to the
            batch.
        size: The `(height, width)` in pixels, or one number for a square. The center is cropped to that aspect ratio
            and resized with bicubic interpolation. With None, nothing is resized, and items that do not have the
            dataset's most common size are skipped.
        channels: 1 for grayscale, 3 for RGB, and 2 or 4 for those with alpha. None keeps the dataset's number of
            channels, or returns RGB if its items differ.
        max_size: Use only a fixed, random subset of this many of the usable items.
        subset_seed: The seed that chooses the subset for `max_size`.
        labels: Whether to take `label` from the dataset. If False, or if the dataset has no labels, `label` has the
            shape `[B, 0]`.
        one_hot: Whether to return class numbers as one-hot float32 vectors. True makes them as wide as the largest
            class number needs. An integer sets the number of classes.

    Examples:
        >>> next(iter(avfeed.Loader("frames/", avfeed.recipes.Images(size=32), batch_size=8)))["image"].shape
        (8, 3, 32, 32)
    """

    kind: ClassVar[str] = "image"

    def __declare__(self, context: Context) -> Declaration:
        return _Images(self, context)


class _Images(PictureDeclaration):
    def __init__(self, recipe: Images, context: Context) -> None:
        self._xflip = recipe.xflip
        super().__init__(recipe, context, "image", None)

    def own_reasons(self, table: ItemTable) -> Reasons:
        if table.kind != "image":
            raise ValueError(f"Images needs a catalog of kind 'image', got {table.kind!r}; scan with kind='image'")
        return {}

    def draw(self, part: Part) -> Reads:
        flip = self._xflip and part.rng.random() < 0.5
        return {"image": [FrameRead([0], flip=flip)], "flipped": flip}
