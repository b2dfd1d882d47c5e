"""Fills a batch with waveforms: one C call for all the rows that it can read, then Python for the rest."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base import timing
from avfeed._base.arrow import is_valid
from avfeed._base.errors import MediaError, warn
from avfeed._catalog.item import TableItem
from avfeed._catalog.listing import channel_column
from avfeed._catalog.table import Table
from avfeed._media.audio.reader import Channels
from avfeed._ops import native
from avfeed._ops.block_masks import Masking, mask_job, write_block_masks
from avfeed._ops.waveform import Moments, as_pcm, scaling, write_scaled
from avfeed._pack.audio import channel_setting, prefetch_packed, read_packed
from avfeed._storage import prefetch
from avfeed._waves.decoding import read_at_speed, read_crop, read_joined_item
from avfeed._waves.fast_path import NO_KERNELS
from avfeed._waves.rows import NORMAL_SPEED, UNLIMITED, Crop, Reads, WaveArrays
from avfeed._waves.sources import WaveSource


@dataclass(frozen=True, kw_only=True)
class WaveReader:
    """Reads the audio files in the column `source` into the rows of a batch."""

    sample_rate: int
    source: str = "path"
    channels: Channels = "mean"
    max_samples: int = UNLIMITED
    min_samples: int = 0  # a shorter clip is filled with zeros that count as audio
    joined: bool = False  # the start of the clip and its `expand_wav` files, in place of a random crop
    normalize: bool = False
    masking: Masking | None = None
    by_fft: bool = False  # resample as `read_at_speed` does; the seven recipes use soxr

    @property
    def settings(self) -> dict[str, Any]:
        """The options that determine the samples of a whole clip, as `pack.json` records them."""
        return {"sample_rate": self.sample_rate, "channel": channel_setting(self.channels)}

    def whole_clips(self) -> WaveReader:
        """A reader of the same audio that neither crops nor normalises it."""
        return replace(self, max_samples=UNLIMITED, normalize=False, masking=None)

    def warn_about(self, table: Table) -> None:
        """Warn about conversions that the user may not expect, such as resampling."""
        rates = table.numbers("sample_rate", self.sample_rate)
        if others := int(np.count_nonzero(rates != self.sample_rate)):
            found = [str(rate) for rate in np.unique(rates if rates.strides[0] else rates[:1]).tolist()]
            listed = ", ".join([rate for rate in found if rate != str(self.sample_rate)][:5])
            warn(f"{others:,} of {len(table):,} clips are at {listed} Hz and are resampled to {self.sample_rate} Hz")
        if (picked := channel_column(table)) is not None and table.store.settings.get("channel", "all") != "all":
            unpicked = np.count_nonzero(is_valid(picked) & (table.numbers("_source_channels", 1) > 1))
            if unpicked:
                warn(f"for {unpicked:,} clips this pack was made without regard to 'channel'; pack the source again")
        stored, wanted = table.store.settings.get("channel", "all"), self.settings["channel"]
        if stored not in ("all", wanted) and (mixed := np.count_nonzero(table.numbers("_source_channels", 1) > 1)):
            warn(
                f"for {mixed:,} clips this pack holds {_meaning(stored)}, where this recipe would take "
                f"{_meaning(wanted)}; pack the source again with this recipe"
            )

    def locations(self, table: Table) -> WaveSource:
        """Return the table's precomputed `WaveSource` for these options."""
        options = self.sample_rate, self.channels, self.joined, self.normalize, self.by_fft
        return table.memo(("waves", options), lambda: WaveSource(table, *options))

    def read(self, item: TableItem, crop: Crop, speed: Fraction = NORMAL_SPEED) -> tuple[NDArray[Any], Moments | None]:
        """Read a crop of one item, and the moments to normalise it with, if any."""
        source = self.locations(item.catalog)
        if source.packed and speed == 1:
            samples, norm = read_packed(item, *crop)
            return samples, norm if self.normalize else None
        if self.joined:
            return read_joined_item(item, self.sample_rate, crop.max_samples), None
        if self.by_fft:
            return read_at_speed(item, self.sample_rate, source.channels, crop, speed), None
        return read_crop(item, self.sample_rate, source.channels, crop, self.normalize)

    def prefetch(self, table: Table, reads: Reads) -> None:
        """Prefetch the remote bytes that `fill` will read for one item."""
        item, source = TableItem(table, reads.rows.item(0)), self.locations(table)
        crop, speed = reads.crop(0, self.max_samples), reads.speed(0)
        if source.absent[item.index]:
            return
        if source.packed and speed == 1:
            prefetch_packed(item, *crop)
        elif source.is_read_whole(item, crop.max_samples):
            prefetch(item.path)
        else:
            self.read(item, crop, speed)  # Only the decoder knows which bytes a window needs.

    def fill(self, table: Table, reads: Reads, out: WaveArrays, *, is_read_soon: bool = False) -> dict[int, MediaError]:
        """Fill all rows, and return the errors of bad items by position. A bad item's row has undefined contents.

        `is_read_soon` keeps the samples in the CPU cache, for transforms that run next.
        """
        source = self.locations(table)
        num_rows = len(reads.rows)
        max_samples = min(self.max_samples, out.width)
        errors: dict[int, MediaError] = {}
        lengths, masked_lengths = [0] * num_rows, None
        if native.lib is None:
            fallbacks = dict.fromkeys(range(num_rows), NO_KERNELS)
        else:
            counts, masks = source.counts[reads.rows].tolist(), None
            if self.masking is not None and out.time_mask is not None:
                masked_lengths = [count if count < max_samples else max_samples for count in counts]
                masks = mask_job(self.masking, masked_lengths, reads.keys, out.time_mask)
            clips, fallbacks = source.clips(reads, counts, max_samples)
            arguments = (
                clips,
                self.sample_rate,
                self.normalize,
                max_samples,
                self.min_samples,
                list(out.audio) if self.channels == "all" else out.audio,
                out.padding_mask,
                out.scaling,
                masks,
                out.pcm,
                source.cuts(reads),
                source.sink_channel,
                self.by_fft,
                is_read_soon,
            )
            totals, lengths, formats = source.load(arguments)
            fallbacks = source.fallbacks(reads.rows, clips, totals, formats, counts) | fallbacks
        for position, reason in fallbacks.items():
            item = TableItem(table, reads.rows.item(position))
            crop = reads.crop(position, min(max_samples, out.audio[position].shape[-1]))
            try:
                lengths[position] = self._fill_row(item, crop, reads, out, position)
            except MediaError as error:
                errors[position], lengths[position] = error, 0
            if lengths[position]:
                timing.add_slow(reason, item.path)
        out.lengths[:] = lengths
        # The kernel drew the masks for the planned lengths, if it ran at all.
        if self.masking is not None and out.time_mask is not None and lengths != masked_lengths:
            write_block_masks(self.masking, lengths, reads.keys, out.time_mask)
            for position, length in enumerate(lengths):
                if not self.masking.frames(length):
                    path = TableItem(table, reads.rows.item(position)).path
                    errors.setdefault(position, MediaError(path, "it is too short for one frame of the encoder"))
        return errors

    def _fill_row(self, item: TableItem, crop: Crop, reads: Reads, out: WaveArrays, row: int) -> int:
        absent = self.locations(item.catalog).absent[item.index]
        channels = out.audio[row].shape[:-1]
        nothing = np.zeros((*channels, 0), np.int16), None
        samples, norm = nothing if absent else self.read(item, crop, reads.speed(row))
        length = max(samples.shape[-1], self.min_samples)
        if not (length or absent or reads.ranges is not None):
            raise MediaError(item.path, "it has no samples")
        if samples.shape[:-1] != channels:
            raise MediaError(item.path, f"it has {len(samples)} channels, and most files have {channels[0]}")
        with timing.stage("convert"):
            pcm = None if out.pcm is None else as_pcm(samples)
            if pcm is not None and out.pcm is not None and out.scaling is not None:
                out.pcm[row, : len(pcm)] = pcm
                out.pcm[row, len(pcm) :] = 0
                out.scaling[row] = scaling(norm, np.int16)
            else:
                write_scaled(samples, *scaling(norm, samples.dtype), out.audio[row])
                if out.scaling is not None:
                    out.scaling[row] = 0
            if out.padding_mask is not None:
                out.padding_mask[row, :length] = False
                out.padding_mask[row, length:] = True
        return length


def _meaning(channel: str | int) -> str:
    meanings = {"first": "the first channel", "mean": "the mean of the channels", "all": "all channels"}
    return meanings.get(str(channel), f"channel {channel}")
