"""Tells the C kernel where a catalog's sound lies, and holds what it found against the catalog."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from avfeed._base.errors import MediaError
from avfeed._catalog.item import Items, TableItem, disagreement
from avfeed._fill.waves.decoding import is_long
from avfeed._pack.audio import packed_clips
from avfeed._storage import local_range, read_bytes

if TYPE_CHECKING:
    from avfeed._catalog.catalog import ItemTable

Clip = tuple[Any, ...] | None  # as `load_clips` takes it; None for a row that is not for the kernel


class WaveSource:
    """What can be settled once for a whole catalog, so that a batch costs little Python."""

    def __init__(self, catalog: ItemTable, rate: int, *, joined: bool, normalize: bool) -> None:
        self.firsts, self.counts = catalog.spans(rate)
        self._rate, self._normalize = rate, normalize
        self._expands = joined and catalog.has("expand_wav")
        settings = {} if not catalog.store.packed else catalog.store.settings
        # Whether this is a pack whose clips need nothing more done to them.
        self.packed = settings.get("sample_rate") == rate and not (self._expands and settings["channel"] == "mean")
        spans = catalog.has("offset") or catalog.has("duration")
        # Whether a file is as listed if it is at `rate` and has the planned number of samples.
        self._whole = self.packed or (not spans and bool((catalog.numbers("sample_rate", rate) == rate).all()))
        # If the first address is a file's name, all are tried as such: one that is not fails to open, and is left over.
        self._path = catalog.reader("path")
        self._plain = not self._expands and local_range(self._path(0)) == (self._path(0), 0, -1)

    def clips(self, items: Items, counts: list[int], most: int, places: list[int]) -> list[Clip]:
        """Describe each row to the kernel."""
        if self.packed:
            if not items.catalog.remote:
                with suppress(MediaError):  # A shard cannot be mapped: each row finds out for itself.
                    return packed_clips(items, places)
            return [None] * len(counts)
        rows = zip(items.rows.tolist(), self.firsts[items.rows].tolist(), counts, places, strict=True)
        if self._plain and not (self._normalize and is_long(max(counts), most)):
            return [(self._path(row), 0, -1, first, count, place) for row, first, count, place in rows]
        return [
            (where := self._locate(TableItem(items.catalog, row), count, most)) and (*where, first, count, place)
            for row, first, count, place in rows
        ]

    def doubtful(self, items: Items, totals: list[int], counts: list[int]) -> list[int]:
        """Give the rows that the kernel left alone, and those whose file is not what the catalog says."""
        if self._whole:
            return [] if totals == counts else [row for row, total in enumerate(totals) if total != counts[row]]
        return [row for row, total in enumerate(totals) if total < 0 or disagreement(items[row], total, self._rate)]

    def is_read_whole(self, item: TableItem, most: int) -> bool:
        """Whether so much of one file is needed that it may as well be read in one go."""
        count = int(self.counts[item.index])
        return item.get("offset") is None and not self._is_expanded(item) and not is_long(count, min(count, most))

    def _is_expanded(self, item: TableItem) -> bool:
        return self._expands and bool(item.get("expand_wav"))

    def _locate(self, item: TableItem, count: int, most: int) -> tuple[str | bytes, int, int] | None:
        if (self._normalize and is_long(count, most)) or self._is_expanded(item):
            return None
        if local := local_range(path := item.path):
            return local
        # A remote or compressed file is read here only if the kernel is likely to take it.
        likely = item.get("sample_rate", self._rate) == self._rate and item.get("channels", 1) == 1
        if likely and path.lower().endswith((".wav", ".flac")) and self.is_read_whole(item, most):
            with suppress(MediaError):
                data = read_bytes(path)
                return data, 0, len(data)
        return None
