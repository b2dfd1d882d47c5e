"""Whisper's log-mel, the waveform and its text, for Whisper and the models built on its encoder, such as SALMONN."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base import timing
from avfeed._base.arrow import is_valid, to_numbers
from avfeed._base.errors import MediaError, warn
from avfeed._catalog.item import Items, TableItem
from avfeed._fill.protocol import Batch, Layout
from avfeed._fill.waves.decoding import JOIN_GAP
from avfeed._fill.waves.device import row_samples
from avfeed._fill.waves.reader import WaveReader, planned
from avfeed._ops.log_mel import MOST_MELS, NUM_FRAMES, NUM_SAMPLES, SAMPLE_RATE, write_log_mels
from avfeed._plan.widths import PadTo, check_pad_to, round_up
from avfeed.recipes._wave_recipe import WaveRecipe

if TYPE_CHECKING:
    from avfeed._catalog.catalog import ItemTable

_TEXTS = {"text": "", "task": "asr", "Q": ""}
_SILENCE = np.zeros(0, np.float32)


@dataclass(frozen=True, kw_only=True)
class AudioText(WaveRecipe):
    """The first 30 s of the first channel at 16 kHz, followed by the files in the row's `expand_wav`.

    A batch has `mel` float32 [B, num_mels, 3000], `audio` float32 [B, N], `lengths` int64 [B] (at least a second),
    `padding_mask` bool [B, N], True on padding, and the lists `text`, `task` and `Q`.
    """

    num_mels: int = 80
    """80, or 128 for Whisper large-v3."""
    pad_to: PadTo = None
    """Round the width of `audio` up to a multiple of this, or to the next of these widths."""

    def __post_init__(self) -> None:
        if not isinstance(self.num_mels, Integral) or not 1 <= int(self.num_mels) <= MOST_MELS:
            raise ValueError(f"num_mels must be an integer from 1 to {MOST_MELS}, as a rule 80; got {self.num_mels!r}")
        object.__setattr__(self, "pad_to", check_pad_to(self.pad_to))

    @cached_property
    def _reader(self) -> WaveReader:
        return WaveReader(sample_rate=SAMPLE_RATE, most=NUM_SAMPLES, least=SAMPLE_RATE, joined=True)

    def select(self, catalog: ItemTable) -> Mapping[str, NDArray[np.bool_]]:
        """Leave out rows that lack a text, where others have one."""
        self._reader.announce(catalog)
        if long := int(np.count_nonzero(catalog.spans(SAMPLE_RATE)[1] > NUM_SAMPLES)):
            warn(
                f"{long:,} of {len(catalog):,} clips last over 30 s, and only their first 30 s are loaded, with all "
                "of their text; filter them out, or list shorter spans with offset and duration"
            )
        if not catalog.has("text"):
            warn("this source has no 'text' column, so every text is empty; scan(rename=) or --rename maps another")
            return {}
        return {"no text": ~is_valid(catalog.column("text"))}

    def sizes(self, catalog: ItemTable) -> NDArray[np.integer]:
        """Give each row's width in samples. One with `expand_wav` counts as 30 s, since those files are not probed."""
        counts = catalog.spans(SAMPLE_RATE)[1].clip(SAMPLE_RATE, NUM_SAMPLES)
        if catalog.has("expand_wav"):
            files = pc.list_value_length(catalog.column("expand_wav"))
            counts[is_valid(files) & (to_numbers(files) > 0)] = NUM_SAMPLES
        return round_up(counts, self.pad_to)

    def layout(self, items: Sequence[TableItem]) -> Layout:
        """Give the arrays of a batch of these items."""
        may_expand = not isinstance(items, Items) or items.catalog.has("expand_wav")
        expanded = may_expand and any(item.get("expand_wav") for item in items)
        longest = NUM_SAMPLES if expanded else min(max(SAMPLE_RATE, *planned(items, SAMPLE_RATE)), NUM_SAMPLES)
        width = round_up(longest, self.pad_to)
        return {
            "mel": ((int(self.num_mels), NUM_FRAMES), np.float32),
            "audio": ((width,), np.float32),
            "lengths": ((), np.int64),
            "padding_mask": ((width,), np.bool_),
        }

    def _fill_batch(self, items: Items, keys: NDArray[np.uint64], batch: Batch) -> Mapping[int, MediaError]:
        errors = self._reader.fill(items, keys.tolist(), batch)
        started = perf_counter()
        write_log_mels(
            [_SILENCE if row in errors else row_samples(batch, row) for row in range(len(keys))], batch["mel"]
        )
        timing.add("convert", perf_counter() - started)
        batch.update({name: items.values(name, default) for name, default in _TEXTS.items()})
        return errors

    def finish(self, batch: Batch) -> Batch:
        """Give back the room that was kept for `expand_wav` files and not needed."""
        width = round_up(max(batch["lengths"].tolist()), self.pad_to)
        for name in ("audio", "pcm", "padding_mask"):
            if name in batch and batch[name].shape[1] > width + JOIN_GAP:
                batch[name] = batch[name][:, :width].copy()
        return batch
