"""Builds the arguments of the `load_clips` kernel, and validates the lengths that it found against the catalog."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._catalog.item import TableItem
from avfeed._catalog.listing import AudioFacts, disagreement, listings
from avfeed._catalog.table import SPEED, Table
from avfeed._fill.waves.decoding import is_long
from avfeed._media.audio.reader import Channels
from avfeed._pack.audio import form_of, packed_clips
from avfeed._storage import local_range, read_bytes

Clip = tuple[Any, ...] | None  # as `load_clips` takes it; None for a row that is left to the Python reader
Ranges = tuple[NDArray[np.int64], NDArray[np.int64]]  # for each row: the samples to skip, and the most to read


class WaveSource:
    """What can be settled once for a whole table, so that a batch costs little Python."""

    def __init__(self, table: Table, rate: int, channels: Channels, joined: bool, normalize: bool) -> None:
        self.firsts, self.counts = table.spans(rate)
        self.absent = table.absent()
        self._table, self._rate, self._normalize = table, rate, normalize
        self._expands = joined and table.has("expand_wav")
        stored_rate, stored_channel = table.store.settings.get("sample_rate"), table.store.settings.get("channel")
        # A pack for one channel holds it as its only one.
        self.channels: Channels = 0 if isinstance(channels, int) and stored_channel == channels else channels
        self.is_mono = self.channels in ("mean", 0)  # The kernel reads mono files, whose mean is their first channel.
        # Whether this is a pack whose clips need no conversion.
        unjoined = table.store.packed and self._expands and len(table.column("expand_wav").flatten()) > 0
        convertible = stored_channel == "all" or not self.is_mono or unjoined
        self.packed = stored_rate == rate and not convertible and form_of(table) == "pcm"
        has_spans = table.array("offset") is not None or table.array("duration") is not None
        # Whether a file is valid if it is at `rate` and has the planned number of samples.
        self._whole = self.packed or (not has_spans and bool((table.numbers("sample_rate", rate) == rate).all()))
        # If the first address is a file's name, all are tried as such: one that is not fails to open, and falls back.
        path = table.reader("path")
        self._path = (lambda row: path(row) or "") if table.array("path").null_count else path
        first = self._path(int(self.absent.argmin()))
        self._plain = not (self._expands or table.has(SPEED)) and local_range(first) == (first, 0, -1)

    def clips(
        self, rows: NDArray[np.int64], counts: list[int], max_samples: int, crop_keys: list[int], ranges: Ranges | None
    ) -> list[Clip]:
        """Describe each row to the kernel. `counts` are the rows' planned lengths."""
        firsts = self.firsts[rows]
        if ranges is not None:
            firsts = firsts + ranges[0]
            counts = np.minimum(self.counts[rows] - ranges[0], ranges[1]).clip(0).tolist()
        if self.packed:
            if not self._table.remote:
                with suppress(MediaError):  # A shard cannot be mapped: each row then reports that for itself.
                    return packed_clips(self._table, rows, firsts.tolist(), counts, crop_keys)
            return [None] * len(counts)
        spans = zip(rows.tolist(), firsts.tolist(), counts, crop_keys, strict=True)
        if self._plain and not (self._normalize and is_long(max(counts), max_samples)):
            return [(self._path(row), 0, -1, first, count, key) for row, first, count, key in spans]
        clips: list[Clip] = []
        for row, first, count, key in spans:
            where = self._locate(TableItem(self._table, row), count, max_samples)
            clips.append(where and (*where, first, count, key))
        return clips

    def fallback_rows(self, rows: NDArray[np.int64], totals: list[int], counts: list[int]) -> list[int]:
        """The positions of the rows that the kernel left alone, or whose file is not what the catalog says."""
        if self._whole and totals == counts:
            return []
        listing, fallback = listings(self._table), []
        for at, (row, total) in enumerate(zip(rows.tolist(), totals, strict=True)):
            if self._whole and total == counts[at]:
                continue
            # The kernel reads no further than the file or the plan goes, so a tolerated length is already right.
            if total < 0 or disagreement(listing(row), AudioFacts(total, self._rate)):
                fallback.append(at)
        return fallback

    def is_read_whole(self, item: TableItem, max_samples: int) -> bool:
        """Whether so much of one file is needed that it may as well be read in one request."""
        count = int(self.counts[item.index])
        is_span = item.stated("offset") is not None
        return not (is_span or self._is_expanded(item) or is_long(count, min(count, max_samples)))

    def _is_expanded(self, item: TableItem) -> bool:
        return self._expands and bool(item.get("expand_wav"))

    def _locate(self, item: TableItem, count: int, max_samples: int) -> tuple[str | bytes, int, int] | None:
        if (self._normalize and is_long(count, max_samples)) or self._is_expanded(item) or self.absent[item.index]:
            return None
        if item.stated(SPEED, 1) != 1:
            return None
        path = item.path
        if local := local_range(path):
            return local
        # A remote or compressed file is read here only if the kernel is likely to take it.
        likely = item.get("sample_rate", self._rate) == self._rate and item.get("channels", 1) == 1
        is_flac_member = self._table.store.packed and item.get("audio_codec") == "flac"  # Its address has no suffix.
        if (
            likely
            and (is_flac_member or path.lower().endswith((".wav", ".flac")))
            and self.is_read_whole(item, max_samples)
        ):
            with suppress(MediaError):
                data = read_bytes(path)
                return data, 0, len(data)
        return None
