"""`Sample`: a recipe made of a window and outputs."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from avfeed._base.wording import as_written
from avfeed._catalog.catalog import table_of
from avfeed._catalog.item import Item, table_item
from avfeed._fill.binding import DeclaredRecipe, bind, overrides
from avfeed._fill.declaration import Context, Declaration
from avfeed._fill.part import Part
from avfeed._ops.native import warn_if_missing
from avfeed._windows import At, Spread, Window
from avfeed.outputs import Array, Audio, Column, Image, Text, Video
from avfeed.recipes._sample.declaration import SampleDeclaration
from avfeed.recipes._sample.validation import check_sample, path_kind


class Sample(DeclaredRecipe):
    """A recipe in which each keyword is a key of the batch. All outputs share the `window`, or else the whole item.

    Every batch also has `start_seconds`, [B] or [B, views]. The medium in `path` is the clock, and `max_tokens`
    counts its output.
    """

    def __init__(
        self, window: Window | Spread | At | None = None, /, **outputs: Video | Image | Audio | Text | Array | Column
    ) -> None:
        check_sample(window, outputs)
        warn_if_missing()
        self._sample_window, self._sample_outputs = window, outputs

    @property
    def window(self) -> Window | Spread | At | None:
        return self._sample_window

    @property
    def outputs(self) -> Mapping[str, Video | Image | Audio | Text | Array | Column]:
        return MappingProxyType(self._sample_outputs)

    @property
    def kind(self) -> str | None:
        """That of the output that reads `path`, `Video` first. None if no output does."""
        return path_kind(self._sample_outputs)

    def draw(self, item: Item, rng: np.random.Generator) -> Mapping[str, Any]:
        """Choose what to read of an item. Override it for sampling of your own, and draw from `rng` only.

        Return `{"start": seconds}` for the window from there on; or, for a video, `{"times": seconds}` or
        `{"frames": numbers}`. Beside those two, audio and arrays are the whole item's, unless `start` is given too.
        With `Window(views=n)`, each value is a list of n.
        """
        table = table_of(table_item(item).catalog)
        bound = bind(self, [table])
        assert isinstance(bound.declaration, SampleDeclaration)
        part = Part(bound.media_of(table), np.array([item.index]), None, {}, slice(0, 0), rng)
        try:
            return bound.declaration.cutter.default_draw(part)
        finally:
            part.close()

    def __declare__(self, context: Context) -> Declaration:
        own_draw = self.draw if overrides(self, "draw") else None
        return SampleDeclaration(self._sample_window, self._sample_outputs, own_draw, context)

    def __repr__(self) -> str:
        arguments = [] if self.window is None else [as_written(self.window)]
        arguments += [f"{name}={as_written(output)}" for name, output in self.outputs.items()]
        return f"{type(self).__name__}({', '.join(arguments)})"
