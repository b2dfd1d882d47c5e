"""Fills a batch's waveforms: one C call for all the rows that it can vouch for, then the rest one by one."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from avfeed._catalog.item import Item, Items, disagreement
from avfeed._errors import MediaError, warn
from avfeed._ops import native
from avfeed._ops.block_masks import Masking, mask_job, write_block_masks
from avfeed._ops.waveform import Moments, as_pcm, scaling, write_scaled
from avfeed._storage import local_range, prefetch, read_bytes, timing
from avfeed.recipes._protocol import Batch
from avfeed.recipes._wave_packs import fetch_packed, packed_clips, read_packed
from avfeed.recipes._wave_reading import is_long, read_crop, read_joined_item

if TYPE_CHECKING:
    from avfeed._catalog.catalog import Catalog

UNLIMITED = 1 << 62


def planned(items: Sequence[Item], rate: int) -> list[int]:
    """Give each item's number of samples, as the catalog has it."""
    if isinstance(items, Items):
        counts: list[int] = items.catalog._spans(rate)[1][items.rows].tolist()
        return counts
    return [int(item._catalog._spans(rate)[1][item.index]) for item in items]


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

    def announce(self, catalog: Catalog) -> None:
        """Say what will be done to these files that the user may not expect."""
        rates = catalog._numbers("sample_rate", self.sample_rate)
        if others := int(np.count_nonzero(rates != self.sample_rate)):
            found = [str(rate) for rate in np.unique(rates if rates.strides[0] else rates[:1]).tolist()]
            listed = ", ".join([rate for rate in found if rate != str(self.sample_rate)][:5])
            warn(f"{others:,} of {len(catalog):,} clips are at {listed} Hz and are resampled to {self.sample_rate} Hz")
        if catalog._pack is not None:
            stored, wanted = catalog._pack.settings.get("channel"), self.settings["channel"]
            if stored != wanted and (mixed := int(np.count_nonzero(catalog._numbers("_source_channels", 1) > 1))):
                meanings = {"first": "the first channel", "mean": "the mean of the channels"}
                warn(
                    f"for {mixed:,} clips this pack holds {meanings[stored]}, where this recipe would take "
                    f"{meanings[wanted]}; pack the source again with this recipe"
                )

    def read(self, item: Item, most: int = UNLIMITED, place: int = 0) -> tuple[NDArray[Any], Moments | None]:
        """Read at most `most` samples of one item, and the moments to normalise them with, if any."""
        if self._is_packed(item._catalog):
            samples, norm = read_packed(item, most, place)
            return samples, norm if self.normalize else None
        if self.joined:
            return read_joined_item(item, self.sample_rate, most), None
        return read_crop(item, self.sample_rate, most, place, self.normalize)

    def fetch(self, item: Item, key: int) -> None:
        """Fetch the remote bytes that `fill` will read."""
        place = 0 if self.joined else key
        if self._is_packed(item._catalog):
            fetch_packed(item, self.most, place)
        elif self._is_read_whole(item, planned([item], self.sample_rate)[0]):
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
            counts, masks = planned(items, self.sample_rate), None
            if self.masking is not None:
                drawn = [count if count < most else most for count in counts]
                masks = mask_job(self.masking, drawn, keys, batch["time_mask"])
            totals, lengths, reading, converting = native.lib.load_clips(
                self._clips(items, counts, most, places),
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
            left = self._doubtful(items, totals, counts)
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

    def _is_packed(self, catalog: Catalog) -> bool:
        """Whether the catalog is a pack whose clips need nothing more done to them."""
        settings = {} if catalog._pack is None else catalog._pack.settings
        if settings.get("sample_rate") != self.sample_rate:
            return False
        return not (self.joined and settings["channel"] == "mean" and catalog._has("expand_wav"))

    def _is_read_whole(self, item: Item, count: int) -> bool:
        return item.get("offset") is None and not item.get("expand_wav") and not is_long(count, min(count, self.most))

    def _clips(self, items: Items, counts: list[int], most: int, places: list[int]) -> list[tuple[Any, ...] | None]:
        """Describe each row to the C kernel, or give None for one that is not for it."""
        catalog = items.catalog
        if self._is_packed(catalog):
            if not catalog._remote:
                with suppress(MediaError):  # A shard cannot be mapped: each row finds out for itself.
                    return packed_clips(items, places)
            return [None] * len(counts)
        firsts = catalog._spans(self.sample_rate)[0][items.rows].tolist()
        expands = self.joined and catalog._has("expand_wav")
        clips: list[tuple[Any, ...] | None] = []
        for row, (path, first, count) in enumerate(zip(items.values("path"), firsts, counts, strict=True)):
            if (self.normalize and is_long(count, most)) or (expands and items[row].get("expand_wav")):
                clips.append(None)
                continue
            try:
                source = local_range(path) or self._in_memory(items[row], count)
            except MediaError:
                source = None
            clips.append(source and (*source, first, count, places[row]))
        return clips

    def _in_memory(self, item: Item, count: int) -> tuple[bytes, int, int] | None:
        """Read a remote or compressed file for the C kernel, if that is likely to take it."""
        plain = item.get("sample_rate", self.sample_rate) == self.sample_rate and item.get("channels", 1) == 1
        if not (plain and item.path.lower().endswith((".wav", ".flac")) and self._is_read_whole(item, count)):
            return None
        data = read_bytes(item.path)
        return data, 0, len(data)

    def _doubtful(self, items: Items, totals: list[int], counts: list[int]) -> list[int]:
        """Give the rows that the kernel left alone, and those whose file is not what the catalog says."""
        catalog, rate = items.catalog, self.sample_rate
        if self._is_packed(catalog) or catalog._memo(
            ("whole files at", rate), lambda: _lists_whole_files(catalog, rate)
        ):
            return [] if totals == counts else [row for row, total in enumerate(totals) if total != counts[row]]
        return [row for row, total in enumerate(totals) if total < 0 or disagreement(items[row], total, rate)]

    def _fill_row(self, item: Item, most: int, place: int, batch: Batch, row: int) -> int:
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


def _lists_whole_files(catalog: Catalog, rate: int) -> bool:
    """Whether a file is as the catalog says if it is at `rate` and has the planned number of samples."""
    spans = catalog._has("offset") or catalog._has("duration")
    return not spans and bool((catalog._numbers("sample_rate", rate) == rate).all())
