"""Still pictures with labels."""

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
    """One picture an item, from a folder, an archive or a manifest.

    A batch has `image`, uint8 [B, C, H, W] and upright; `label`; and with `xflip`, `flipped` [B].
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
