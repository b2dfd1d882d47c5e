"""Builds the arguments of the `load_clips` kernel, and validates the lengths that it found against the catalog."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base import timing
from avfeed._base.arrow import is_valid
from avfeed._base.errors import MediaError
from avfeed._catalog.item import TableItem
from avfeed._catalog.listing import AudioFacts, channel_column, disagreement, listings
from avfeed._catalog.table import SPEED, Table
from avfeed._media.audio.reader import MAX_CHANNELS, Channels, sink_channel
from avfeed._ops import native
from avfeed._pack.audio import form_of, packed_clips
from avfeed._storage import local_range, read_bytes
from avfeed._storage.gathering import gathered
from avfeed._waves import fast_path
from avfeed._waves.decoding import is_long
from avfeed._waves.rows import UNLIMITED, Reads

Clip = tuple[Any, ...] | None  # as `load_clips` takes it; None for a row that is left to the Python reader


class WaveSource:
    """Values that are computed once per table, so that each batch needs little Python."""

    def __init__(
        self, table: Table, rate: int, channels: Channels, joined: bool, normalize: bool, by_fft: bool
    ) -> None:
        self.firsts, self.counts = table.spans(rate)
        self.absent = table.absent()
        self._table, self._rate, self._normalize, self._by_fft = table, rate, normalize, by_fft
        self._expands = joined and table.has("expand_wav")
        stored_rate, stored_channel = table.store.settings.get("sample_rate"), table.store.settings.get("channel")
        # A pack for one channel holds it as its only one.
        self.channels: Channels = 0 if isinstance(channels, int) and stored_channel == channels else channels
        self.sink_channel = sink_channel(self.channels)
        # Whether this is a pack whose clips need no conversion.
        needs_joining = table.store.packed and self._expands and len(table.column("expand_wav").flatten()) > 0
        needs_conversion = stored_channel == "all" or self.channels not in ("mean", 0) or needs_joining
        self.packed = stored_rate == rate and not needs_conversion and form_of(table) == "pcm"
        has_spans = table.array("offset") is not None or table.array("duration") is not None
        # Whether a file is valid if it is at `rate` and has the planned number of samples.
        self._whole = self.packed or (not has_spans and bool((table.numbers("sample_rate", rate) == rate).all()))
        # If the first address is a file's name, all are tried as such, until one that is not fails to open.
        path = table.reader("path")
        self._path = (lambda row: path(row) or "") if table.array("path").null_count else path
        first = self._path(int(self.absent.argmin()))
        self._plain = not (self._expands or table.has(SPEED)) and _is_plain(first)
        self._has_codecs = False
        self._picked = None
        if not self.packed and (column := channel_column(table)) is not None:
            numbers = table.numbers("channel", 0)  # The kernel declines one that no file has, and Python reports it.
            numbers = np.where((numbers < 0) | (numbers > MAX_CHANNELS), MAX_CHANNELS, numbers)
            self._picked = np.where(is_valid(column), numbers, -1)

    def clips(self, reads: Reads, counts: list[int], max_samples: int) -> tuple[list[Clip], dict[int, str]]:
        """Describe each row for the kernel, and return the reason for each that it cannot take, by position.

        `counts` are the rows' lengths according to the catalog.
        """
        rows, firsts = reads.rows, self.firsts[reads.rows].tolist()
        if self.packed:
            if self._table.remote:
                found = packed_clips(self._table, rows, firsts, counts, reads.keys)
                return found, {at: fast_path.READ_IN_PIECES for at, clip in enumerate(found) if clip is None}
            return packed_clips(self._table, rows, firsts, counts, reads.keys), {}
        spans = zip(rows.tolist(), firsts, counts, reads.keys, strict=True)
        if self._plain and not (self._normalize and is_long(max(counts), max_samples)):
            return [(self._path(row), 0, -1, first, count, key) for row, first, count, key in spans], {}
        clips: list[Clip] = []
        reasons = {}
        for position, (row, first, count, key) in enumerate(spans):
            where = self._locate(TableItem(self._table, row), count, max_samples)
            if isinstance(where, str):
                reasons[position] = where
            clips.append(None if isinstance(where, str) else (*where, first, count, key))
        return clips, reasons

    def cuts(self, reads: Reads) -> NDArray[np.float64] | None:
        """The kernel's `Cut` for each row. None if all have the default."""
        if reads.ranges is None and self._picked is None:
            return None
        cuts = np.empty((len(reads.rows), 5))
        cuts[:] = 0, UNLIMITED, -1, 1, 1
        if reads.ranges is not None:
            cuts[:, 0], cuts[:, 1] = reads.ranges
        if self._picked is not None:
            cuts[:, 2] = self._picked[reads.rows]
        if reads.speeds is not None:
            cuts[:, 3:] = [speed.as_integer_ratio() for speed in reads.speeds]
        return cuts

    def load(self, arguments: tuple[Any, ...]) -> tuple[list[int], list[int], dict[int, tuple[Any, ...]]]:
        """Call the kernel and record its time. The lossy codecs are loaded only once a file turns out to need them."""
        had_codecs = self._has_codecs
        totals, lengths, formats, reading, converting, resampling = native.lib.load_clips(*arguments)
        timing.add("read", reading)
        timing.add("convert", converting)
        if resampling:
            timing.add_step("resampling", resampling)
        if had_codecs or fast_path.OTHER_FORMAT not in totals:
            return totals, lengths, formats
        fast_path.codec_fault()
        self._has_codecs = True
        return self.load(arguments)

    def fallbacks(
        self,
        rows: NDArray[np.int64],
        clips: list[Clip],
        totals: list[int],
        formats: dict[int, tuple[Any, ...]],
        counts: list[int],
    ) -> dict[int, str]:
        """Return the rows that Python must read, with the reason. Files that contradict the catalog are included."""
        if self._whole and totals == counts and not formats:
            return {}
        listing, reasons = listings(self._table), {}
        for at, (row, total) in enumerate(zip(rows.tolist(), totals, strict=True)):
            if total == fast_path.FAILED and self._was_taken_for_a_file(row, clips[at]):
                self._plain = False
                reasons[at] = fast_path.FIRST_MEMBERS
            elif total < 0:
                reasons[at] = fast_path.declined(total, by_fft=self._by_fft)
            elif self._whole and total == counts[at] and at not in formats:
                continue
            # The kernel reads no further than the file or the plan goes, so a tolerated length is already right.
            elif disagreement(listing(row), AudioFacts(total, *formats.get(at, (self._rate,)))):
                reasons[at] = fast_path.NOT_AS_LISTED
        return reasons

    def is_read_whole(self, item: TableItem, max_samples: int) -> bool:
        """Whether enough of a file is needed that it is best fetched whole, in one request."""
        count = int(self.counts[item.index])
        is_span = item.stated("offset") is not None
        return not (is_span or self._is_expanded(item) or is_long(count, min(count, max_samples)))

    def _was_taken_for_a_file(self, row: int, clip: Clip) -> bool:
        """Whether the kernel was given the address of an archive member or a remote object as a local file's name."""
        address = self._path(row)
        return clip is not None and isinstance(clip[0], str) and clip[0] == address and not _is_plain(address)

    def _is_expanded(self, item: TableItem) -> bool:
        return self._expands and bool(item.get("expand_wav"))

    def _locate(self, item: TableItem, count: int, max_samples: int) -> tuple[str | bytes, int, int] | str:
        """Return the item's (path or bytes, offset, size) for the kernel, or the reason why Python must read it."""
        if self._normalize and is_long(count, max_samples):
            return fast_path.LONG_NORMALIZED
        if self._is_expanded(item):
            return fast_path.JOINED
        if item.stated(SPEED, 1) != 1:
            return fast_path.STATED_SPEED
        if not self.absent[item.index]:
            if held := gathered().get(item.path):
                return held[0], 0, len(held[0])
            if local := local_range(item.path):
                return local
            # A remote or compressed file is read here only if the kernel is likely to take it.
            if not self._by_fft and item.get("sample_rate", self._rate) != self._rate:
                return fast_path.SOXR
            if self.is_read_whole(item, max_samples):
                with suppress(MediaError):
                    data = read_bytes(item.path)
                    return data, 0, len(data)
        return fast_path.READ_IN_PIECES


def _is_plain(address: str) -> bool:
    """Whether an address is the name of a local file."""
    return local_range(address) == (address, 0, -1)
