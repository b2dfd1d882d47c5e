"""The tracks of a `Text` and of a `Column`, which no window cuts."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avfeed._base.arrow import is_valid
from avfeed._catalog.arrays import is_text
from avfeed._catalog.second_media import is_suffix
from avfeed._fill.columns import ColumnOutput, TextOutput, column_type
from avfeed._fill.media import Media
from avfeed._fill.output import Output
from avfeed._fill.protocol import Reasons
from avfeed._fill.stacker import Stacker
from avfeed._windows import Window
from avfeed.outputs import Column, Text
from avfeed.recipes._sample.track import Shaping, Track


class TextTrack(Track):
    """A column of text, or the sidecars of a suffix."""

    def __init__(self, name: str, output: Text, window: Window, sources: Sequence[Media]) -> None:
        super().__init__(name, output.source, output.optional, window)
        self._tokenize = output.tokenize
        self._in_files = any(is_suffix(media.table, self.source) for media in sources)
        for media in sources:
            if self._in_files:
                media.scan(self.source, "text")
            else:
                self._check_column(
                    media, is_needed=not (self.optional and any(m.table.has(self.source) for m in sources))
                )

    def absent(self, media: Media) -> NDArray[np.bool_]:
        if self._in_files:
            return super().absent(media)
        table = media.table
        return ~is_valid(table.column(self.source)) if table.has(self.source) else np.ones(len(table), bool)

    def build(self, shaping: Shaping) -> Output:
        return TextOutput(
            self.name,
            source=self.source if self._in_files else "path",
            column="text" if self._in_files else self.source,
            optional=self.optional,
            tokenize=self._tokenize,
            stacker=Stacker(self.name, (0,), np.int64, 0, in_place=False, pad_to=shaping.pad_to),
        )

    def _check_column(self, media: Media, *, is_needed: bool) -> None:
        table = media.table
        if not table.has(self.source):
            if is_needed:
                raise ValueError(
                    f"no column {self.source!r} for the output {self.name!r}; there are {table.column_names()}. "
                    "Name another with source=, or a sidecar's suffix, such as '.txt'"
                )
            return
        column = table.column(self.source).slice(0, 0)
        values = column.dictionary if pa.types.is_dictionary(column.type) else column
        if not (is_text(values) or pa.types.is_null(values.type)):
            raise ValueError(f"the column {self.source!r} holds {column.type}, not text; use Column({self.source!r})")


class ColumnTrack(Track):
    """Any column. An empty cell gives NaN or None."""

    def __init__(self, name: str, output: Column, window: Window) -> None:
        super().__init__(name, output.name, True, window)

    def unusable(self, media: Media) -> Reasons:
        return {}

    def warn_about(self, media: Media) -> None:
        """A column is taken as it is."""

    def build(self, shaping: Shaping) -> Output:
        sources = [(media.table, np.flatnonzero(rows)) for media, rows in shaping.usable]
        column = self.source
        if column in ("offset", "duration") and sources and all(t.has(f"source_{column}") for t, _ in sources):
            column = f"source_{column}"  # Packs keep the values as written there.
        return ColumnOutput(self.name, column, dtype=column_type(column, sources) if sources else None)
