"""Packs sound as the very samples that the recipe would give, so packing never loses anything."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from avfeed._base.errors import MediaError
from avfeed._fill.binding import DeclaredRecipe, bind
from avfeed._fill.waves.decoding import Crop
from avfeed._fill.waves.outputs import WaveOutput
from avfeed._media.audio.files import open_audio
from avfeed._ops.waveform import as_pcm, moments, sums
from avfeed._pack.audio import HEADER_BYTES, MOST_BYTES, PART, wav_bytes

if TYPE_CHECKING:
    from avfeed._catalog.catalog import ItemTable
    from avfeed._catalog.item import TableItem


class AudioPacker:
    """Stores each clip whole and mono at the recipe's rate: 16-bit where that is exact, and float32 where not."""

    def __init__(self, recipe: object, *, lossless: bool = False) -> None:
        outputs = bind(recipe, []).outputs if isinstance(recipe, DeclaredRecipe) else []
        waves = [output for output in outputs if isinstance(output, WaveOutput)]
        if not waves:
            raise TypeError(f"sound is packed for Waveform or AudioText, got {recipe!r}")
        self._reader = waves[0].reader.whole_clips()
        self.settings = self._reader.settings

    def estimate(self, catalog: ItemTable) -> int:
        """Give the bytes that these rows will take. A file that was not probed is taken to be 16-bit mono."""
        rate = self._reader.sample_rate
        bits = catalog.numbers("bits", 0 if catalog.has("audio_codec") else 16)
        exact = (catalog.numbers("sample_rate", rate) == rate) & (bits > 0) & (bits <= 16)
        if not self._reader.joined:
            exact &= catalog.numbers("channels", 1) == 1
        return int((catalog.spans(rate)[1] * np.where(exact, 2, 4)).sum()) + HEADER_BYTES * len(catalog)

    def pack(self, item: TableItem) -> tuple[dict[str, tuple[str, bytes]], dict[str, Any]]:
        """Give an item's one part, and the columns that describe it."""
        rate = self._reader.sample_rate
        samples, _ = self._reader.read(item, Crop(MOST_BYTES // 4 + 1))
        if len(samples) > MOST_BYTES // 4:
            raise MediaError(item.path, "it is too long to pack as one clip; list spans with offset and duration")
        pcm = as_pcm(samples)
        samples = samples if pcm is None else pcm
        mean, variance = moments(*sums(samples), len(samples))
        columns = {
            "file_duration": len(samples) / rate,
            "num_samples": len(samples),
            "sample_rate": rate,
            "channels": 1,
            "audio_codec": "pcm_f32le" if pcm is None else "pcm_s16le",
            "bits": None if pcm is None else 16,
            "_mean": mean,
            "_variance": variance,
            "_source_channels": item.get("_source_channels") or item.get("channels") or _count_channels(item),
        }
        if item.get("duration") is not None:
            columns["duration"] = columns["file_duration"]
        if self._reader.joined and "expand_wav" in item:
            columns["expand_wav"] = []
        return {PART: (".wav", wav_bytes(samples, rate))}, columns


def _count_channels(item: TableItem) -> int:
    with open_audio(item.path) as reader:
        return reader.channels
