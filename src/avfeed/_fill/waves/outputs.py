"""The `Output` classes that read audio files."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from avfeed._base import timing
from avfeed._base.errors import MediaError
from avfeed._catalog.item import TableItem
from avfeed._catalog.listing import LONG_SECONDS, is_probed
from avfeed._fill.media import Media
from avfeed._fill.output import Groups, Output, Slots
from avfeed._fill.part import Part
from avfeed._fill.protocol import Allocate, Batch
from avfeed._fill.ragged import copied_rows
from avfeed._fill.spans import Spans
from avfeed._fill.stacker import Stacker
from avfeed._fill.waves.device import WaveKeys, finish_on_device, keep_one_form
from avfeed._media.limits import MAX_DECODED_BYTES
from avfeed._ops.log_mel import NUM_FRAMES, write_log_mels
from avfeed._ops.rows import empty_rows
from avfeed._plan.widths import PadTo, round_up
from avfeed._waves.decoding import JOIN_GAP, length_at_speed
from avfeed._waves.reader import WaveReader
from avfeed._waves.rows import Reads, WaveArrays

MAX_WIDTH = MAX_DECODED_BYTES // 4  # samples of one row
CROP_KEYS = WaveKeys.of("audio", "lengths", "padding_mask", "time_mask")

# Steps run on about so many samples at a time. Fewer would stay in a nearer cache, but each native call must win the
# GIL back, which a busy trainer makes slow.
_RUN_SAMPLES = 1 << 21
_SILENCE = np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class WaveOutput(Output):
    """The base of all outputs that read audio files."""

    reader: WaveReader

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", self.reader.source)

    def planned(self, media: Media, rows: NDArray[np.int64]) -> list[int]:
        """Each item's number of samples, as the catalog has it."""
        counts: list[int] = media.tables[self.source].spans(self.reader.sample_rate)[1][rows].tolist()
        return counts

    def widths(self, media: Media, rows: NDArray[np.int64]) -> list[int]:
        """`planned`, for sizing a batch. A long item that its own file contradicts counts as 1, and fails later."""
        counts, long = self.planned(media, rows), LONG_SECONDS * self.reader.sample_rate
        if self.reader.max_samples <= long or max(counts) <= long or is_probed(media.tables[self.source]):
            return counts
        for position in sorted(range(len(counts)), key=counts.__getitem__, reverse=True):
            if counts[position] <= long or _is_as_listed(TableItem(media.tables[self.source], rows.item(position))):
                break
            counts[position] = 1
        return counts


def _is_as_listed(item: TableItem) -> bool:
    try:
        item.open_audio().close()
    except MediaError:
        return False
    return True


@dataclass(frozen=True, eq=False, kw_only=True)
class CropOutput(WaveOutput):
    """Mono clips under the keys `CROP_KEYS`, cropped as the reader says, so there is no read.

    With `num_mels` the batch also has Whisper's log-mel of each, as `mel`.
    """

    pad: bool = True  # False crops to the batch's shortest clip
    pad_to: PadTo = None
    num_mels: int | None = None
    ragged: bool = False  # `audio` and `time_mask` are lists of unpadded rows, and there is no `padding_mask`

    def layout(self, groups: Groups, compact: bool) -> Slots:
        reader = self.reader
        counts = [count for media, rows in groups for count in self._uncropped(media, rows)]
        width = round_up(self._cropped(max(counts) if self.pad else min(counts)), self.pad_to)
        slots: Slots = {"mel": ((self.num_mels, NUM_FRAMES), np.float32)} if self.num_mels else {}
        slots["audio"], slots["lengths"] = None if self.ragged else ((width,), np.float32), ((), np.int64)
        if not (compact or self.ragged):
            slots["padding_mask"] = (width,), np.bool_
        if reader.masking is not None:
            slots["time_mask"] = (reader.masking.clones, reader.masking.frames(width)), np.bool_
        return slots | CROP_KEYS.compact_slots(width) if self._is_sent_as_pcm(compact) else slots

    def fill(self, part: Part, read: None) -> None:
        out = CROP_KEYS.arrays(part.batch, part.at)
        if self.ragged:
            shapes = [(self._cropped(count),) for count in self._uncropped(part.media, part.rows)]
            out = out._replace(audio=empty_rows(part.allocate, shapes, np.float32))
        part.errors.update(self.reader.fill(part.media.tables[self.source], self._reads(part), out))
        if self.ragged:
            part.batch["audio"][part.at] = map(out.samples, range(len(part.rows)))
        if self.num_mels:
            started = perf_counter()
            waves = [_SILENCE if row in part.errors else out.samples(row) for row in range(len(part.rows))]
            write_log_mels(waves, part.batch["mel"][part.at])
            timing.add_step("mel", perf_counter() - started)

    def prefetch(self, part: Part, read: None) -> None:
        self.reader.prefetch(part.media.tables[self.source], self._reads(part))

    def finish(self, batch: Batch, allocate: Allocate, compact: bool) -> None:
        masking = self.reader.masking
        if self.ragged and masking is not None:
            frames = map(masking.frames, batch["lengths"].tolist())
            masks = [mask[:, :count] for mask, count in zip(batch["time_mask"], frames, strict=True)]
            batch["time_mask"] = copied_rows(allocate, masks, np.bool_)
        if self._is_sent_as_pcm(compact):
            keep_one_form(batch, CROP_KEYS)

    def on_tensors(self, batch: Batch, compact: bool) -> None:
        if self._is_sent_as_pcm(compact):
            finish_on_device(batch, CROP_KEYS)

    def padding(self, batch: Batch) -> tuple[int, int]:
        lengths = batch["lengths"].tolist()
        return sum(lengths), len(lengths) * CROP_KEYS.width(batch)

    def _is_sent_as_pcm(self, compact: bool) -> bool:
        return compact and not self.ragged

    def _reads(self, part: Part) -> Reads:
        return Reads(part.rows, [0] * len(part.rows) if self.reader.joined else part.keys.tolist())

    def _uncropped(self, media: Media, rows: NDArray[np.int64]) -> list[int]:
        """Each item's samples. `expand_wav` files are not probed, so their rows get all the room that there is."""
        counts = self.widths(media, rows)
        if not (self.reader.joined and media.table.has("expand_wav")):
            return counts
        files = map(media.table.reader("expand_wav"), rows.tolist())
        return [self.reader.max_samples if more else count for count, more in zip(counts, files, strict=True)]

    def _cropped(self, count: int) -> int:
        return min(max(count, self.reader.min_samples), self.reader.max_samples)


def trim_joined(batch: Batch, pad_to: PadTo) -> None:
    """Trim the padding that was reserved for `expand_wav` files and not needed."""
    width = round_up(max(batch["lengths"].tolist()), pad_to)
    for name in CROP_KEYS.audio, CROP_KEYS.pcm, CROP_KEYS.padding_mask:
        if name in batch and not isinstance(batch[name], list) and batch[name].shape[1] > width + JOIN_GAP:
            batch[name] = batch[name][:, :width].copy()


@dataclass(frozen=True, eq=False, kw_only=True)
class SpanOutput(WaveOutput):
    """[N] or [C, N], before an output's steps. The read is `Spans`, or None for the whole of each item.

    If the stacker takes rows in place, the reader fills the batch itself.
    """

    stacker: Stacker
    windowed: bool  # the stacker's least width is then that of every row
    num_channels: int = 1  # that each file must have, if the reader takes them all
    plays: bool = False  # whether the reader applies the read's speeds
    shared_as: object = None  # the key in `Part.waves`, if other outputs read the same samples

    def layout(self, groups: Groups, compact: bool) -> Slots:
        counts = (
            () if self.windowed or self.stacker.ragged else (max(self.widths(media, rows)) for media, rows in groups)
        )
        slots = self.stacker.layout(max(counts, default=0))
        if (slot := slots[self.name]) is not None and self._is_sent_as_pcm(compact):
            slots.update(self._keys.compact_slots(slot[0][0]))
        return slots

    def fill(self, part: Part, read: Spans | None) -> None:
        table, reads = part.media.tables[self.source], self._reads(part, read)
        if self.stacker.is_laid_out:
            part.errors.update(self.reader.fill(table, reads, self._keys.arrays(part.batch, part.at)))
            return
        shapes = self._shapes(part, reads)
        if self.stacker.in_place:
            out = WaveArrays.separate(shapes, part.allocate)
            part.errors.update(self.reader.fill(table, reads, out))
            part.batch[self.name][part.at] = map(out.samples, range(len(part.rows)))
            part.batch[self._keys.lengths][part.at] = out.lengths
            return
        for first, stop in self._runs(shapes):
            self._put(part, read, first, self._decode(part, first, reads.part(first, stop), shapes[first:stop]))

    def prefetch(self, part: Part, read: Spans | None) -> None:
        self.reader.prefetch(part.media.tables[self.source], self._reads(part, read))

    def finish(self, batch: Batch, allocate: Allocate, compact: bool) -> None:
        self.stacker.finish(batch, allocate)
        if self._is_sent_as_pcm(compact):
            keep_one_form(batch, self._keys)

    def on_tensors(self, batch: Batch, compact: bool) -> None:
        if self._is_sent_as_pcm(compact):
            finish_on_device(batch, self._keys)

    def padding(self, batch: Batch) -> tuple[int, int] | None:
        return self.stacker.padding(batch if self.name in batch else {**batch, self.name: batch[self._keys.pcm]})

    @cached_property
    def _keys(self) -> WaveKeys:
        return WaveKeys.of(self.name, f"{self.name}_lengths")

    def _is_sent_as_pcm(self, compact: bool) -> bool:
        return compact and self.stacker.is_laid_out and self.reader.channels != "all"

    def _shapes(self, part: Part, reads: Reads) -> list[tuple[int, ...]]:
        """The shapes of rows that need their own arrays because they are not read into the batch's."""
        assert reads.ranges is not None
        channels = (self.num_channels,) if self.reader.channels == "all" else ()
        widths = self.widths(part.media, part.rows)
        if reads.speeds is not None:
            widths = list(map(length_at_speed, widths, reads.speeds))
        return [(*channels, width) for width in np.minimum(reads.ranges[1], widths).tolist()]

    def _runs(self, shapes: list[tuple[int, ...]]) -> Iterator[tuple[int, int]]:
        """Split the rows into ranges that are read and transformed together. Shared samples are read as one range."""
        sizes = np.cumsum([math.prod(shape) for shape in shapes])
        runs = 1 if self.shared_as is not None else -(-sizes.item(-1) // _RUN_SAMPLES)
        firsts = np.searchsorted(sizes, np.arange(1, runs) * sizes[-1] / runs, "right").tolist()
        return pairwise(sorted({0, *firsts, len(shapes)}))

    def _decode(self, part: Part, first: int, reads: Reads, shapes: list[tuple[int, ...]]) -> WaveArrays:
        if self.shared_as in part.waves:
            return part.waves[self.shared_as]
        out = WaveArrays.separate(shapes)
        for position, error in self.reader.fill(part.media.tables[self.source], reads, out, is_read_soon=True).items():
            part.errors[first + position] = error
        if self.shared_as is not None:
            part.waves[self.shared_as] = out
        return out

    def _put(self, part: Part, read: Spans | None, first: int, out: WaveArrays) -> None:
        absent = self.reader.locations(part.media.tables[self.source]).absent[part.rows].tolist()
        rows: dict[int, NDArray[np.float32] | None] = {}
        for position in range(first, first + len(out.lengths)):
            samples = None if absent[position] or position in part.errors else out.samples(position - first)
            if read is not None and samples is not None:
                samples = read.looped(position, self.reader.sample_rate, samples, -1)
            rows[position] = samples
        self.stacker.put_rows(part, rows, read and read.speeds, is_shared=self.shared_as is not None)

    def _reads(self, part: Part, read: Spans | None) -> Reads:
        if read is None:
            whole = np.zeros(len(part.rows), np.int64), np.full(len(part.rows), self.reader.max_samples)
            return Reads.of_ranges(part.rows, whole)
        return Reads.of_ranges(part.rows, read.ranges(self.reader.sample_rate), read.speeds if self.plays else None)
