"""Packs audio files as PCM: the samples that the outputs would give, or the source's own if the outputs differ."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.item import TableItem
from avfeed._catalog.listing import channel_counts, channel_reader
from avfeed._catalog.table import SPEED
from avfeed._fill.output import Output
from avfeed._fill.waves.decoding import Crop, finite
from avfeed._fill.waves.outputs import WaveOutput
from avfeed._fill.waves.reader import WaveReader
from avfeed._ops.waveform import moments, sums
from avfeed._pack.audio import HEADER_BYTES, MAX_BYTES, PART, codec_name, narrowed, wav_bytes
from avfeed._prepare.packers.packer import Packed, Packer, too_long

_MAX_SAMPLES = MAX_BYTES // 4  # of all channels together
_MARGIN = 256  # samples at the lowest rate, which is more than the resampler reads on each side of a window


def audio_packer(catalog: ItemTable, outputs: Sequence[Output]) -> Packer:
    readers = [output.reader.whole_clips() for output in outputs if isinstance(output, WaveOutput)]
    if len({(reader.sample_rate, reader.channels) for reader in readers}) == 1:
        return AudioPacker(catalog, readers[0])
    return SourceAudioPacker([reader.sample_rate for reader in readers])


class AudioPacker(Packer):
    """Stores each clip whole, at the reader's rate and with its choice of channels."""

    def __init__(self, catalog: ItemTable, reader: WaveReader) -> None:
        self._reader, self.settings = reader, reader.settings
        # Readers of version 1 take a pack of first channels to have the files of `expand_wav` joined already.
        unjoined = reader.channels == 0 and not reader.joined and catalog.has("expand_wav")
        self.version = 1 if reader.channels in ("mean", 0) and not unjoined else 2

    def estimate(self, catalog: ItemTable) -> int:
        rate, channels = self._reader.sample_rate, channel_counts(catalog, 1)
        exact = (catalog.numbers("sample_rate", rate) == rate) & _fits_16_bits(catalog)
        if self._reader.channels == "mean":
            exact &= channels == 1
        counts = catalog.spans(rate)[1] * (channels if self._reader.channels == "all" else 1)
        return int((counts * np.where(exact, 2, 4)).sum()) + HEADER_BYTES * len(catalog)

    def pack(self, item: TableItem) -> Packed:
        rate = self._reader.sample_rate
        samples, _ = self._reader.read(item, Crop(_MAX_SAMPLES + 1))
        if samples.size > _MAX_SAMPLES:
            raise too_long(item)
        samples = narrowed(samples)
        columns = _columns(samples, rate)
        if samples.ndim == 1:
            columns["_mean"], columns["_variance"] = moments(*sums(samples), len(samples))
        columns["_source_channels"] = _source_channels(item)
        if item.stated("duration") is not None:
            columns["duration"] = columns["file_duration"]
        if self._reader.joined and "expand_wav" in item:
            columns["expand_wav"] = []
        return {PART: (".wav", wav_bytes(samples, rate))}, columns


class SourceAudioPacker(Packer):
    """Stores all channels at the file's own rate. A span keeps a margin, so it resamples to `rates` as in its file."""

    version = 2

    def __init__(self, rates: Sequence[int]) -> None:
        self._rates = sorted(set(rates))
        self.settings = {"sample_rate": None, "channel": "all", "read_at": self._rates}

    def estimate(self, catalog: ItemTable) -> int:
        counts = catalog.spans()[1] * channel_counts(catalog, 1)
        return int((counts * np.where(_fits_16_bits(catalog), 2, 4)).sum()) + HEADER_BYTES * len(catalog)

    def pack(self, item: TableItem) -> Packed:
        with item.open_audio() as reader:
            rate, (first, count) = reader.sample_rate, item.span_in(reader)
            begin, end, offset = 0, reader.num_samples, item.get("offset")
            if offset is not None:
                rates = [rate, *self._rates]
                margin = math.ceil(_MARGIN * rate / min(rates))
                step = rate // math.gcd(*rates)  # from one sample that lies on all rates' grids to the next
                begin, end = max(first - margin, 0) // step * step, min(first + count + margin + step, end)
                offset = _offset_after_cut(offset, begin, rate, rates)
            if (end - begin) * reader.channels > _MAX_SAMPLES:
                raise too_long(item)
            samples = narrowed(finite(reader.read(begin, end), reader))
        columns = _columns(samples, rate)
        if offset is not None:
            columns["offset"] = offset
        return {PART: (".wav", wav_bytes(samples, rate))}, columns


def _offset_after_cut(offset: float, cut: int, own_rate: int, rates: Sequence[int]) -> float:
    """The offset that rounds to the same sample at each rate, once `cut` samples at `own_rate` are gone.

    Subtracting would not do: an offset that lies halfway between two samples may then round the other way.
    """
    firsts = {rate: round(offset * rate) - cut * rate // own_rate for rate in rates}
    low = max((first - 0.5) / rate for rate, first in firsts.items())
    high = min((first + 0.5) / rate for rate, first in firsts.items())
    return max((low + high) / 2, 0.0)


def _columns(samples: NDArray[Any], rate: int) -> dict[str, Any]:
    channels, count = np.atleast_2d(samples).shape
    return {
        "file_duration": count / rate,
        "num_samples": count,
        "sample_rate": rate,
        "channels": channels,
        "audio_codec": codec_name(samples),
        "bits": 16 if samples.dtype == np.int16 else None,
    }


def _fits_16_bits(catalog: ItemTable) -> NDArray[np.bool_]:
    """A file that was not probed is taken to."""
    bits = catalog.numbers("bits", 0 if catalog.has("audio_codec") else 16)
    return np.asarray((bits > 0) & (bits <= 16) & (catalog.numbers(SPEED, 1.0) == 1))


def _source_channels(item: TableItem) -> int:
    """How many channels the row had to choose from or to mix."""
    if item.get("_source_channels") is None and channel_reader(item.catalog)(item.index) is not None:
        return 1
    if count := item.get("_source_channels") or item.get("channels"):
        return int(count)
    with item.open_audio() as reader:
        return reader.channels
