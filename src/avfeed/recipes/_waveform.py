"""Raw waveforms for self-supervised speech models: wav2vec 2.0, HuBERT, data2vec."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.arguments import check_choice, check_count
from avfeed._base.errors import MediaError, warn
from avfeed._fill.protocol import Batch, Layout
from avfeed._fill.waves.reader import UNLIMITED, WaveReader, planned
from avfeed._media.limits import MAX_DECODED_BYTES
from avfeed._ops.block_masks import Masking
from avfeed._plan.widths import PadTo, check_pad_to, round_up
from avfeed.recipes._wave_recipe import WaveRecipe

if TYPE_CHECKING:
    from avfeed._catalog.catalog import ItemTable
    from avfeed._catalog.item import Items, TableItem

__all__ = ["Masking", "Waveform"]

_WIDEST = MAX_DECODED_BYTES // 4


@dataclass(frozen=True, kw_only=True)
class Waveform(WaveRecipe):
    """Mono sound, cropped at random, with optional layer norm and block masks.

    A batch has `audio` float32 [B, N], `lengths` int64 [B] and `padding_mask` bool [B, N], True on padding; with
    `masking` also `time_mask` bool [B, clones, frames], True where masked.
    """

    sample_rate: int = 16000
    """Files at another rate are resampled."""
    max_samples: int | None = None
    """A longer clip gives a random crop of this length."""
    min_samples: int = 1
    """Shorter clips are left out."""
    pad: bool = True
    """Fill up to the batch's longest clip with zeros. False crops to its shortest."""
    pad_to: PadTo = None
    """Round the width up to a multiple of this, or to the next of these widths."""
    normalize: bool = False
    """Give each whole clip a mean of 0 and a variance of 1, before it is cropped."""
    masking: Masking | Mapping[str, Any] | None = None
    """A `Masking`, or a dict of its options."""

    def __post_init__(self) -> None:
        for name in ("sample_rate", "min_samples", *(() if self.max_samples is None else ("max_samples",))):
            least = 0 if name == "min_samples" else 1
            object.__setattr__(self, name, check_count(name, getattr(self, name), least))
        for name in ("pad", "normalize"):
            check_choice(name, getattr(self, name), (True, False))
        object.__setattr__(self, "pad_to", check_pad_to(self.pad_to))
        if self.pad_to is not None and not self.pad:
            raise ValueError("pad_to needs pad=True; for one width without padding, set min_samples to max_samples")
        object.__setattr__(self, "masking", masking := _as_masking(self.masking))
        if masking is not None and not masking.frames(self.max_samples or UNLIMITED):
            raise ValueError(f"max_samples={self.max_samples} is too short for one frame of the masks' encoder")

    @cached_property
    def _reader(self) -> WaveReader:
        most, masking = self.max_samples or UNLIMITED, _as_masking(self.masking)
        return WaveReader(sample_rate=self.sample_rate, most=most, normalize=self.normalize, masking=masking)

    def select(self, catalog: ItemTable) -> Mapping[str, NDArray[np.bool_]]:
        """Leave out clips that are too short, or too long to load whole."""
        self._reader.announce(catalog)
        masking = self._reader.masking
        if masking is not None and (field := masking._field[0]) > self.min_samples:
            least, reason = field, f"shorter than one frame of the encoder ({field} samples)"
        elif self.min_samples > 1:
            least, reason = self.min_samples, f"shorter than min_samples={self.min_samples}"
        else:
            least, reason = 1, "no samples"
        counts = catalog.spans(self.sample_rate)[1]
        reasons = {reason: counts < least}
        if self._reader.most > _WIDEST:
            reasons[f"longer than {_WIDEST:,} samples; set max_samples to crop them"] = counts > _WIDEST
        return reasons

    def sizes(self, catalog: ItemTable) -> NDArray[np.integer]:
        """Give each clip's width in samples, were it alone in a batch."""
        counts = catalog.spans(self.sample_rate)[1]
        return round_up(counts if self.max_samples is None else np.minimum(counts, self.max_samples), self.pad_to)

    def layout(self, items: Sequence[TableItem]) -> Layout:
        """Give the arrays of a batch of these items."""
        reader, counts = self._reader, planned(items, self.sample_rate)
        width = round_up(min(max(counts) if self.pad else min(counts), reader.most), self.pad_to)
        layout: dict[str, Any] = {
            "audio": ((width,), np.float32),
            "lengths": ((), np.int64),
            "padding_mask": ((width,), np.bool_),
        }
        if reader.masking is not None:
            layout["time_mask"] = ((reader.masking.clones, reader.masking.frames(width)), np.bool_)
        return layout

    def _fill_batch(self, items: Items, keys: NDArray[np.uint64], batch: Batch) -> Mapping[int, MediaError]:
        if not self.pad:
            items.catalog.memo(("cropping", self._reader.most), _Cropping).count(items, self._reader)
        return self._reader.fill(items, keys.tolist(), batch)


def _as_masking(masking: Masking | Mapping[str, Any] | None) -> Masking | None:
    if masking is None or isinstance(masking, Masking):
        return masking
    known = [field.name for field in fields(Masking)]
    if not isinstance(masking, Mapping) or not set(masking) <= set(known):
        raise ValueError(f"masking must be a Masking, or a dict with keys among {', '.join(known)}; got {masking!r}")
    return Masking(**masking)


class _Cropping:
    """Watches the first batches for how much is lost by cropping to the shortest clip, and says so once."""

    _ENOUGH = 64

    def __init__(self) -> None:
        self._batches: list[tuple[int, int, int]] = []
        self._verdict: dict[str, object] = {}

    def count(self, items: Items, reader: WaveReader) -> None:
        if self._verdict:
            return
        counts = [min(count, reader.most) for count in planned(items, reader.sample_rate)]
        self._batches.append((len(counts), sum(counts), min(counts) * len(counts)))
        clips, available, kept = map(sum, zip(*self._batches, strict=True))
        if clips < min(self._ENOUGH, len(items.catalog) // 2):
            return
        mine = object()  # Only one thread's `setdefault` wins.
        if self._verdict.setdefault("by", mine) is mine and kept < 0.8 * available:
            warn(
                f"pad=False crops each batch to its shortest clip, which discards {1 - kept / available:.0%} of the "
                "sound; batch with max_tokens, which puts clips of like length together, or use pad=True"
            )
