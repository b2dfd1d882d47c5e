"""Fills a batch's waveforms: one native call for all the rows that it can read, then the rest one by one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base import timing
from avfeed._base.arrow import is_valid
from avfeed._base.errors import MediaError, warn
from avfeed._catalog.item import TableItem
from avfeed._catalog.listing import channel_column
from avfeed._catalog.table import Table
from avfeed._fill.part import Part
from avfeed._fill.waves.decoding import UNLIMITED, Crop, read_crop, read_joined_item
from avfeed._fill.waves.device import WaveArrays
from avfeed._fill.waves.sources import Ranges, WaveSource
from avfeed._media.audio.reader import Channels
from avfeed._ops import native
from avfeed._ops.block_masks import Masking, mask_job, write_block_masks
from avfeed._ops.waveform import Moments, as_pcm, scaling, write_scaled
from avfeed._pack.audio import channel_setting, prefetch_packed, read_packed
from avfeed._storage import prefetch


@dataclass(frozen=True, kw_only=True)
class WaveReader:
    """How the audio files of one `source` become rows. Without ranges, each row's key places a random crop."""

    sample_rate: int
    source: str = "path"
    channels: Channels = "mean"
    max_samples: int = UNLIMITED
    min_samples: int = 0  # a shorter clip is filled with zeros that count as audio
    joined: bool = False  # the start of the clip and its `expand_wav` files, in place of a random crop
    normalize: bool = False
    masking: Masking | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """What decides the samples of a whole clip, as `pack.json` records it."""
        return {"sample_rate": self.sample_rate, "channel": channel_setting(self.channels)}

    def whole_clips(self) -> WaveReader:
        """A reader of the same audio that neither crops nor normalises it."""
        return replace(self, max_samples=UNLIMITED, normalize=False, masking=None)

    def warn_about(self, table: Table) -> None:
        """Say what will be done to these files that the user may not expect."""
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
        """What is settled once for a whole table."""
        options = self.sample_rate, self.channels, self.joined, self.normalize
        return table.memo(("waves", options), lambda: WaveSource(table, *options))

    def read(self, item: TableItem, crop: Crop) -> tuple[NDArray[Any], Moments | None]:
        """Read a crop of one item, and the moments to normalise it with, if any."""
        source = self.locations(item.catalog)
        if source.packed:
            samples, norm = read_packed(item, *crop)
            return samples, norm if self.normalize else None
        if self.joined:
            return read_joined_item(item, self.sample_rate, crop.max_samples), None
        return read_crop(item, self.sample_rate, source.channels, crop, self.normalize)

    def prefetch(self, part: Part, ranges: Ranges | None = None) -> None:
        """Prefetch the remote bytes that `fill` will read for a part of one item."""
        item = part.item(0, self.source)
        source = self.locations(item.catalog)
        crop = self._crop(0, self.max_samples, self._crop_keys(part, ranges), ranges)
        if source.absent[item.index]:
            return
        if source.packed:
            prefetch_packed(item, *crop)
        elif source.is_read_whole(item, crop.max_samples):
            prefetch(item.path)
        else:
            self.read(item, crop)  # Only the decoder knows which bytes a window needs.

    def fill(self, part: Part, out: WaveArrays, ranges: Ranges | None = None) -> None:
        """Fill all rows. Those of bad items hold anything, and their errors go into the part's."""
        table, rows = part.media.tables[self.source], part.rows
        source = self.locations(table)
        max_samples, crop_keys = min(self.max_samples, out.width), self._crop_keys(part, ranges)
        fallback_rows: Sequence[int] = range(len(rows))
        lengths, masked_lengths = [0] * len(rows), None
        if native.lib is not None and source.is_mono:
            counts, masks = source.counts[rows].tolist(), None
            if self.masking is not None and out.time_mask is not None:
                masked_lengths = [count if count < max_samples else max_samples for count in counts]
                masks = mask_job(self.masking, masked_lengths, crop_keys, out.time_mask)
            totals, lengths, reading, converting = native.lib.load_clips(
                source.clips(rows, counts, max_samples, crop_keys, ranges),
                self.sample_rate,
                self.normalize,
                max_samples,
                self.min_samples,
                out.audio if out.pcm is None else out.pcm,
                out.padding_mask,
                out.scaling,
                masks,
            )
            timing.add("read", reading)
            timing.add("convert", converting)
            fallback_rows = source.fallback_rows(rows, totals, counts)
        for position in fallback_rows:
            room = min(max_samples, out.audio[position].shape[-1])
            item, crop = part.item(position, self.source), self._crop(position, room, crop_keys, ranges)
            try:
                lengths[position] = self._fill_row(item, crop, out, position, ranges is not None)
            except MediaError as error:
                part.errors[position], lengths[position] = error, 0
        out.lengths[:] = lengths
        # The kernel drew the masks for the planned lengths, if it ran at all.
        if self.masking is not None and out.time_mask is not None and lengths != masked_lengths:
            write_block_masks(self.masking, lengths, crop_keys, out.time_mask)
            for position, length in enumerate(lengths):
                if not self.masking.frames(length):
                    cause = "it is too short for one frame of the encoder"
                    part.errors.setdefault(position, MediaError(part.item(position).path, cause))

    def _crop_keys(self, part: Part, ranges: Ranges | None) -> list[int]:
        keys: list[int] = part.keys.tolist() if ranges is None and not self.joined else [0] * len(part.rows)
        return keys

    def _crop(self, position: int, max_samples: int, crop_keys: list[int], ranges: Ranges | None) -> Crop:
        if ranges is None:
            return Crop(max_samples, crop_keys[position])
        return Crop(min(max_samples, ranges[1].item(position)), 0, ranges[0].item(position))

    def _fill_row(self, item: TableItem, crop: Crop, out: WaveArrays, row: int, may_be_empty: bool) -> int:
        absent = self.locations(item.catalog).absent[item.index]
        channels = out.audio[row].shape[:-1]
        samples, norm = (np.zeros((*channels, 0), np.int16), None) if absent else self.read(item, crop)
        length = max(samples.shape[-1], self.min_samples)
        if not (length or absent or may_be_empty):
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
