"""`Part`: the rows that are drawn and filled together. That is one video item, or a batch of audio from one source."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avfeed._base.arrow import from_strings
from avfeed._base.errors import MediaError
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.item import TableItem
from avfeed._fill.clips import Clip
from avfeed._fill.media import Media
from avfeed._fill.protocol import Allocate, Batch
from avfeed._media.video.reader import FrameSource
from avfeed._plan.keys import generator, key_of
from avfeed._waves.rows import WaveArrays

ALL_ROWS = slice(0, None)  # as a part's place in its batch; a reader then need not slice


class Wanted(NamedTuple):
    """What a recipe reads of one video."""

    frames: list[int]  # in any order, and with repeats
    audio: list[tuple[float, float]]  # where each window starts and stops, in seconds


class Part:
    """Some items of one source, and their place in a batch. Each item's draws come from its key, or from `rng`."""

    __slots__ = (
        "_keys",
        "_rng",
        "allocate",
        "at",
        "batch",
        "batch_key",
        "clips",
        "compact",
        "crop",
        "errors",
        "media",
        "rows",
        "videos",
        "wanted_audio",
        "wanted_frames",
        "waves",
    )

    def __init__(
        self,
        media: Media,
        rows: NDArray[np.int64],
        keys: NDArray[np.uint64] | None,
        batch: Batch,
        at: slice,
        rng: np.random.Generator | None = None,
        allocate: Allocate = np.empty,
        batch_key: int | None = None,
    ) -> None:
        self.media, self.rows = media, rows
        self.batch, self.at = batch, at  # the whole batch, and the rows of it that these items fill
        self.allocate = allocate  # memory for rows that the layout has no array for
        self.batch_key = batch_key  # for what is drawn once for a whole batch; there is one only under a budget
        self.compact = False  # as `Output` has it
        self.crop = 0  # which of a `ThreeCrop`'s this view is
        self.errors: dict[int, MediaError] = {}  # of bad items, by position in `rows`
        self.videos: dict[str, FrameSource] = {}  # those that are open, by source
        self.clips: dict[str, list[Clip]] = {}  # waiting for the one decoding pass over each video
        self.wanted_frames: dict[str, list[int]] = {}  # to prefetch together, so that neighbours share a request
        self.wanted_audio: dict[str, list[tuple[float, float, int]]] = {}  # likewise: start, stop and sample rate
        self.waves: dict[object, WaveArrays] = {}  # decoded once for all outputs that read the same samples
        self._keys, self._rng = keys, rng

    @classmethod
    def of_video(cls, video: FrameSource, batch: Batch) -> "Part":
        """A part for the first row of a batch, which reads only this open video and has no catalog."""
        part = cls(_no_media(), np.zeros(1, np.int64), None, batch, slice(0, 1))
        part.videos["path"] = video
        return part

    def view(self, keys: NDArray[np.uint64], batch: Batch, crop: int) -> "Part":
        """One view of the same items. It shares their open videos, their one decoding pass and their errors."""
        view = Part(self.media, self.rows, keys, batch, self.at, None, self.allocate, self.batch_key)
        view.compact, view.crop, view.errors = self.compact, crop, self.errors
        view.videos, view.clips, view.wanted_frames = self.videos, self.clips, self.wanted_frames
        view.wanted_audio = self.wanted_audio
        return view

    @property
    def keys(self) -> NDArray[np.uint64]:
        if self._keys is None:
            self._keys = np.array([key_of(self.rng)], np.uint64)
        return self._keys

    @property
    def rng(self) -> np.random.Generator:
        """The generator of a part that is one item."""
        if self._rng is None:
            self._rng = generator(self.keys.item(0))
        return self._rng

    def item(self, position: int = 0, source: str = "path") -> TableItem:
        return TableItem(self.media.tables[source], self.rows.item(position))

    def video(self, source: str = "path") -> FrameSource:
        """The video of a part that is one item. It is opened once, for the draws and for all outputs."""
        video = self.videos.get(source)
        if video is None:
            table = self.media.tables[source]
            video = self.videos[source] = table.store.open_frames(table, self.rows.item(0))
        return video

    def queue(self, source: str, clip: Clip) -> None:
        """Queue a clip, so that one decoding pass serves all clips of the same video."""
        self.clips.setdefault(source, []).append(clip)

    def close(self) -> None:
        for video in self.videos.values():
            video.close()


@cache
def _no_media() -> Media:
    return Media(ItemTable(pa.table({"path": from_strings([])}), "video"))
