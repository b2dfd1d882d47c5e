"""The tracks of `Text` and `Column`. The window does not apply to them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avfeed._base.arrow import is_valid
from avfeed._catalog.arrays import is_text
from avfeed._catalog.second_media import is_suffix, written_column
from avfeed._catalog.table import Table
from avfeed._fill.columns import ColumnOutput, TextOutput, column_type
from avfeed._fill.media import Media
from avfeed._fill.output import Output
from avfeed._fill.protocol import Reasons
from avfeed._fill.stacker import Stacker
from avfeed.outputs import Column, Text
from avfeed.recipes._sample.draws import FixedWindow
from avfeed.recipes._sample.track import Shaping, Track


class TextTrack(Track):
    """Text from a column, or from the sidecar files with a given suffix."""

    def __init__(self, name: str, output: Text, window: FixedWindow, sources: Sequence[Media]) -> None:
        super().__init__(name, output.source, output.optional, window)
        self._tokenize = output.tokenize
        self._in_files = any(is_suffix(media.table, self.source) for media in sources)
        self._columns = {} if self._in_files else {media: written_column(media.table, self.source) for media in sources}
        if self._in_files:
            self.scan(sources, "text")
        may_lack = self.optional and any(media.table.has(column) for media, column in self._columns.items())
        for media, column in self._columns.items():
            if media.table.has(column) or not may_lack:
                self._check_column(media.table, column)

    def absent(self, media: Media) -> NDArray[np.bool_]:
        if self._in_files:
            return super().absent(media)
        table, column = media.table, self._columns[media]
        return ~is_valid(table.column(column)) if table.has(column) else np.ones(len(table), bool)

    def build(self, shaping: Shaping) -> Output:
        return TextOutput(
            self.name,
            source=self.source if self._in_files else "path",
            column="text" if self._in_files else self.source,
            by_source=self._columns,
            optional=self.optional,
            tokenize=self._tokenize,
            stacker=Stacker(self.name, (0,), np.int64, 0, in_place=False, pad_to=shaping.pad_to, ragged=shaping.ragged),
        )

    def _check_column(self, table: Table, name: str) -> None:
        if not table.has(name):
            raise ValueError(
                f"no column {self.source!r} for the output {self.name!r}; there are {table.column_names()}. "
                "Name another with source=, or a sidecar's suffix, such as '.txt'"
            )
        column = table.column(name).slice(0, 0)
        values = column.dictionary if pa.types.is_dictionary(column.type) else column
        if not (is_text(values) or pa.types.is_null(values.type)):
            raise ValueError(f"the column {self.source!r} holds {column.type}, not text; use Column({self.source!r})")


class ColumnTrack(Track):
    """Any column. An empty cell gives NaN or None."""

    def __init__(self, name: str, output: Column, window: FixedWindow) -> None:
        super().__init__(name, output.name, True, window)

    def unusable(self, media: Media) -> Reasons:
        return {}

    def warn_about(self, media: Media) -> None:
        """A column is taken as it is."""

    def build(self, shaping: Shaping) -> Output:
        columns = {media: written_column(media.table, self.source) for media, _ in shaping.usable}
        sources = [(media.table, columns[media], np.flatnonzero(rows)) for media, rows in shaping.usable]
        return ColumnOutput(self.name, self.source, dtype=column_type(sources) if sources else None, by_source=columns)
