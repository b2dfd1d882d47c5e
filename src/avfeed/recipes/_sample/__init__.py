"""`Sample`: a recipe that users compose from a window and outputs.

Terms in this package:

- A *track* is one output, bound to the loader's sources.
- The *clock* is the track on whose timeline the window is placed.
- A *cut* is the window that was drawn for an item. Each track turns it into a read for the engine.
"""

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
    """A recipe that you compose from a window and named outputs.

    Each keyword becomes a key of the batch. All outputs cover the same window of the item, and only that window is
    decoded. An output with a time axis is padded on that axis, and the batch has its unpadded lengths as
    `NAME_lengths`. Every batch also has `start_seconds`, float64 `[B]` or `[B, views]`.

    The file in the `path` column is the clock: the window is placed on its timeline, and an item's other files start at
    its time 0. The loader's `max_tokens` counts the output that reads `path`.

    Args:
        window: The part of each item to load: a `Window`, a `Spread` or an `At`. None loads the whole item.
        **outputs: The keys of the batch, each with an output from `avfeed.outputs`. The names `index`, `valid`,
            `failed`, `source` and `start_seconds` are reserved, and so are `NAME_lengths` and `NAME_times` for every
            other output `NAME`.

    Raises:
        ValueError: If a name is reserved, or if the window and the outputs cannot be combined.

    Examples:
        >>> from avfeed.outputs import Audio, Video
        >>> video = Video(avfeed.transforms.Resize((64, 64)))
        >>> recipe = avfeed.Sample(avfeed.Window(seconds=1, fps=8), video=video, audio=Audio(16000))
        >>> batch = next(iter(avfeed.Loader("clips/", recipe, batch_size=2)))
        >>> batch["video"].shape, batch["audio"].shape
        ((2, 8, 3, 64, 64), (2, 16000))
    """

    def __init__(
        self, window: Window | Spread | At | None = None, /, **outputs: Video | Image | Audio | Text | Array | Column
    ) -> None:
        check_sample(window, outputs)
        warn_if_missing()
        self._sample_window, self._sample_outputs = window, outputs

    @property
    def window(self) -> Window | Spread | At | None:
        """The window that this recipe was created with, or None if it loads whole items."""
        return self._sample_window

    @property
    def outputs(self) -> Mapping[str, Video | Image | Audio | Text | Array | Column]:
        """A read-only mapping from each batch key to its output."""
        return MappingProxyType(self._sample_outputs)

    @property
    def kind(self) -> str | None:
        """The kind of media in the `path` column: `"video"`, `"image"`, `"audio"` or `"array"`.

        It comes from the output that reads `path`, and a `Video` takes precedence. It is None if no output reads
        `path`.
        """
        return path_kind(self._sample_outputs)

    def draw(self, item: Item, rng: np.random.Generator) -> Mapping[str, Any]:
        """Choose which part of an item to load. Override this method for custom sampling.

        The loader may call it more than once for a sample, so take all random numbers from `rng`.

        Args:
            item: The item. Use its metadata, and do not decode its media here.
            rng: The sample's random generator.

        Returns:
            `{"start": seconds}` to load the window from that time on. For a video, it may instead be `{"times":
            seconds}` or `{"frames": numbers}`, a sequence of the frames to load. Audio and arrays then cover the whole
            item, unless the result also has `"start"`. With `Window(views=n)`, each value is a list of n.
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
