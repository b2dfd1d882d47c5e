"""Fills a batch's waveforms: one C call for all the rows that it can vouch for, then the rest one by one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base import timing
from avfeed._base.errors import MediaError, warn
from avfeed._catalog.item import Items, TableItem
from avfeed._fill.protocol import Batch
from avfeed._fill.waves.decoding import read_crop, read_joined_item
from avfeed._fill.waves.sources import WaveSource
from avfeed._ops import native
from avfeed._ops.block_masks import Masking, mask_job, write_block_masks
from avfeed._ops.waveform import Moments, as_pcm, scaling, write_scaled
from avfeed._pack.audio import fetch_packed, read_packed
from avfeed._storage import prefetch

if TYPE_CHECKING:
    from avfeed._catalog.catalog import ItemTable

UNLIMITED = 1 << 62


def planned(items: Sequence[TableItem], rate: int) -> list[int]:
    """Give each item's number of samples, as the catalog has it."""
    if isinstance(items, Items):
        counts: list[int] = items.catalog.spans(rate)[1][items.rows].tolist()
        return counts
    return [int(item.catalog.spans(rate)[1][item.index]) for item in items]


@dataclass(frozen=True, kw_only=True)
class WaveReader:
    """How an audio recipe turns items into the rows `audio`, `lengths`, `padding_mask` and `time_mask`.

    A batch that is laid out for a device has `pcm` and `scaling` too, which `_wave_device` describes.
    """

    sample_rate: int
    most: int = UNLIMITED  # samples kept of a clip
    least: int = 0  # a shorter clip is filled with zeros that count as sound
    joined: bool = False  # the start of the first channel and its `expand_wav`, in place of a random crop of the mix
    normalize: bool = False
    masking: Masking | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """What decides the samples of a whole clip."""
        return {"sample_rate": self.sample_rate, "channel": "first" if self.joined else "mean"}

    def whole_clips(self) -> WaveReader:
        """Give a reader of the same sound that leaves it as it is."""
        return replace(self, most=UNLIMITED, normalize=False, masking=None)

    def announce(self, catalog: ItemTable) -> None:
        """Say what will be done to these files that the user may not expect."""
        rates = catalog.numbers("sample_rate", self.sample_rate)
        if others := int(np.count_nonzero(rates != self.sample_rate)):
            found = [str(rate) for rate in np.unique(rates if rates.strides[0] else rates[:1]).tolist()]
            listed = ", ".join([rate for rate in found if rate != str(self.sample_rate)][:5])
            warn(f"{others:,} of {len(catalog):,} clips are at {listed} Hz and are resampled to {self.sample_rate} Hz")
        if catalog.store.packed:
            stored, wanted = catalog.store.settings.get("channel"), self.settings["channel"]
            if stored != wanted and (mixed := int(np.count_nonzero(catalog.numbers("_source_channels", 1) > 1))):
                meanings = {"first": "the first channel", "mean": "the mean of the channels"}
                warn(
                    f"for {mixed:,} clips this pack holds {meanings[stored]}, where this recipe would take "
                    f"{meanings[wanted]}; pack the source again with this recipe"
                )

    def read(self, item: TableItem, most: int = UNLIMITED, place: int = 0) -> tuple[NDArray[Any], Moments | None]:
        """Read at most `most` samples of one item, and the moments to normalise them with, if any."""
        if self._source(item.catalog).packed:
            samples, norm = read_packed(item, most, place)
            return samples, norm if self.normalize else None
        if self.joined:
            return read_joined_item(item, self.sample_rate, most), None
        return read_crop(item, self.sample_rate, most, place, self.normalize)

    def fetch(self, item: TableItem, key: int) -> None:
        """Fetch the remote bytes that `fill` will read."""
        place = 0 if self.joined else key
        if self._source(item.catalog).packed:
            fetch_packed(item, self.most, place)
        elif self._source(item.catalog).is_read_whole(item, self.most):
            prefetch(item.path)
        else:
            self.read(item, self.most, place)  # Only the decoder knows which bytes a window needs.

    def fill(self, items: Items, keys: list[int], batch: Batch) -> dict[int, MediaError]:
        """Fill all rows, and give the errors of the bad items by position. Their rows hold anything."""
        most = min(self.most, batch["audio"].shape[1])
        places = [0] * len(keys) if self.joined else keys
        errors: dict[int, MediaError] = {}
        left: Sequence[int] = range(len(keys))
        lengths, drawn = [0] * len(keys), None
        if native.lib is not None:
            source = self._source(items.catalog)
            counts, masks = source.counts[items.rows].tolist(), None
            if self.masking is not None:
                drawn = [count if count < most else most for count in counts]
                masks = mask_job(self.masking, drawn, keys, batch["time_mask"])
            totals, lengths, reading, converting = native.lib.load_clips(
                source.clips(items, counts, most, places),
                self.sample_rate,
                self.normalize,
                most,
                self.least,
                batch.get("pcm", batch["audio"]),
                batch.get("padding_mask"),
                batch.get("scaling"),
                masks,
            )
            timing.add("read", reading)
            timing.add("convert", converting)
            left = source.doubtful(items, totals, counts)
        for row in left:
            try:
                lengths[row] = self._fill_row(items[row], most, places[row], batch, row)
            except MediaError as error:
                errors[row], lengths[row] = error, 0
        batch["lengths"][:] = lengths
        if self.masking is not None and lengths != drawn:  # The masks were drawn for the planned lengths, if at all.
            write_block_masks(self.masking, lengths, keys, batch["time_mask"])
            for row, length in enumerate(lengths):
                if not self.masking.frames(length):
                    errors.setdefault(row, MediaError(items[row].path, "it is too short for one frame of the encoder"))
        return errors

    def _source(self, catalog: ItemTable) -> WaveSource:
        rate, joined, normalize = options = self.sample_rate, self.joined, self.normalize
        return catalog.memo(("waves", options), lambda: WaveSource(catalog, rate, joined=joined, normalize=normalize))

    def _fill_row(self, item: TableItem, most: int, place: int, batch: Batch, row: int) -> int:
        samples, norm = self.read(item, most, place)
        length = max(len(samples), self.least)
        if not length:
            raise MediaError(item.path, "it has no samples")
        with timing.stage("convert"):
            if "pcm" in batch and (pcm := as_pcm(samples)) is not None:
                batch["pcm"][row, : len(pcm)] = pcm
                batch["pcm"][row, len(pcm) :] = 0
                batch["scaling"][row] = scaling(norm, np.int16)
            else:
                write_scaled(samples, *scaling(norm, samples.dtype), batch["audio"][row])
                if "pcm" in batch:
                    batch["scaling"][row] = 0
            if "padding_mask" in batch:
                batch["padding_mask"][row, :length] = False
                batch["padding_mask"][row, length:] = True
        return length
