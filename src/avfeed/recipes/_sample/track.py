"""A track is one output of a `Sample`, bound to its sources. It finds unusable rows, and turns a cut into a read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import warn
from avfeed._catalog.kinds import VIDEO_OR_FRAMES
from avfeed._catalog.second_media import is_suffix, names_own_file
from avfeed._catalog.table import Table
from avfeed._fill.arrays import is_list_column
from avfeed._fill.media import Media
from avfeed._fill.output import Output
from avfeed._fill.part import Part
from avfeed._fill.protocol import Reasons
from avfeed._plan.widths import PadTo
from avfeed.recipes._sample.draws import Cut, FixedWindow
from avfeed.transforms._chain import Chain, Form

Usable = Sequence[tuple[Media, NDArray[np.bool_]]]  # each source, with the rows that are used


@dataclass(frozen=True)
class Shaping:
    """The loader's options and other facts that decide the shape of a track's rows."""

    usable: Usable
    pad_to: PadTo
    bounded: bool  # the plan counts this track's size
    stacked: bool  # this and the next three are as in `Context`
    may_bucket: bool
    ragged: bool
    unseen: bool
    has_views: bool
    free_start: bool  # a user's `draw` may leave less than a window
    free_length: bool  # or may list frames, beside which audio and arrays are the whole item's


class Input:
    """The files, or the column, named by `source`, and which catalog rows have a readable one."""

    def __init__(self, source: str, optional: bool) -> None:
        self.source, self.optional = source, optional

    def scan(self, sources: Sequence[Media], kind: str) -> None:
        """Probe the files in each source. An optional column need not be in all sources of a mix."""
        having = [media for media in sources if _has_source(media.table, self.source)]
        for media in sources:
            if self.source in media.tables:
                continue
            if self.optional and having and media not in having:
                media.mark_absent(self.source, "video" if kind == VIDEO_OR_FRAMES else kind)
            elif not (kind == "array" and is_list_column(media.table, self.source)):
                media.scan(self.source, kind)

    @property
    def lacking(self) -> str:
        """The reason that is reported for skipping rows that have no such file."""
        return f"no {self.source!r} (optional=True keeps them)"

    def absent(self, media: Media) -> NDArray[np.bool_]:
        """The rows that lack the medium."""
        return media.tables[self.source].absent()

    def unusable(self, media: Media) -> Reasons:
        """The rows that cannot be read, whatever the window."""
        reasons = {} if self.optional else {self.lacking: self.absent(media)}
        if (broken := self._broken(media)) is not None:
            reasons[f"{self.source!r} could not be read"] = broken
        return reasons

    def warn_about(self, media: Media) -> None:
        """Warn of what users may not expect of this source."""
        if (broken := self._broken(media)) is not None and broken.any():
            table, row = media.tables[self.source], int(broken.argmax())
            first = f"{table.reader('path')(row)}: {table.reader('error')(row)}"
            warn(f"{np.count_nonzero(broken):,} of the files in {self.source!r} could not be read, such as {first}")

    def readable(self, media: Media) -> NDArray[np.bool_]:
        """The rows whose own file and whose medium could be probed."""
        return ~(media.table.errors() | media.tables.get(self.source, media.table).errors() | self.absent(media))

    def _broken(self, media: Media) -> NDArray[np.bool_] | None:
        table: Table | None = media.tables.get(self.source)
        if table is None or table is media.table:
            return None
        return table.errors() & ~table.absent() & ~media.table.errors()


class Track(Input):
    """An input that fills the batch key `name`."""

    is_timed = False  # whether a window cuts it

    def __init__(self, name: str, source: str, optional: bool, window: FixedWindow) -> None:
        super().__init__(source, optional)
        self.name, self.window = name, window

    def seconds(self, media: Media) -> NDArray[np.float64]:
        """Each row's length, for a timed track."""
        return media.tables[self.source].seconds()

    def sizes(self, media: Media, output: Output) -> NDArray[np.integer] | None:
        """What `max_tokens` counts of each row. `output` is what `build` gave."""
        return None

    def padded_seconds(self, media: Media, output: Output) -> NDArray[np.float64] | None:
        """What `max_seconds` counts of each row. None for a track with no time axis."""
        return None

    def shapes(self, media: Media) -> NDArray[np.int64] | None:
        """The dimensions that differ between rows but must agree within a batch, as [rows, n]."""
        return None

    def build(self, shaping: Shaping) -> Output:
        """The engine's output for this track."""
        raise NotImplementedError

    def read(self, part: Part, cut: Cut | None) -> Any:
        """The read for that output. Without a cut it is of whole items."""
        return None


def _has_source(table: Table, source: str) -> bool:
    if table.store.medium(table, source) is not None or names_own_file(table, source):
        return True
    return (is_suffix(table, source) and not table.store.packed) or table.has(source) or table.has(source.lower())


def most_common(values: Sequence[NDArray[Any]], default: Any) -> Any:
    """The most frequent of the values of all sources."""
    distinct, counts = np.unique(np.concatenate(values) if values else [], return_counts=True)
    return distinct[counts.argmax()].item() if len(distinct) else default


def trial_lengths(lengths: Sequence[NDArray[Any]], window: int | None, limit: int) -> tuple[int, int]:
    """Return two lengths for trial runs of the transforms: the window's or else the capped median, and the shortest."""
    joined = np.concatenate([np.zeros(0), *lengths])
    joined = joined[joined > 0] if joined.any() else np.ones(1)
    usual = window or min(int(np.median(joined)), limit)
    return usual, min(usual, int(joined.min()))


def learn_form(chain: Chain, form: Form, shortest: int, *, is_constant: bool) -> Form:
    """Run an output's transforms on dummy rows to find the shape, dtype and time axis of their result.

    If all rows have the same length, the transforms may fail on any other length.
    """
    if form.time_axis is None or not chain.rest:
        return chain.probe(form)
    if is_constant:
        timeless = chain.probe(form._replace(time_axis=None))
        try:
            return chain.probe(form)
        except Exception:  # noqa: BLE001 - users' code, on a length that it will never be given
            return timeless
    learnt = chain.probe(form)
    if learnt.time_axis is not None:
        return learnt
    # A step that truncates gives one length for long rows, and shows its time axis only on a short one.
    short = tuple(shortest if axis == form.time_axis else side for axis, side in enumerate(form.shape))
    result = chain.probe(Form(short, form.dtype, None)).shape
    moved = [axis for axis, sides in enumerate(zip(result, learnt.shape, strict=False)) if sides[0] != sides[1]]
    return learnt._replace(time_axis=moved[0] if moved else None)
