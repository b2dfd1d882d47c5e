"""Packs audio files decoded: the samples that the outputs would give, or the source's own if the outputs differ."""

import math
from collections.abc import Sequence

import numpy as np

from avfeed._base.arrow import to_numbers
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.item import TableItem
from avfeed._catalog.kinds import ending_in
from avfeed._catalog.listing import channel_counts, channel_reader
from avfeed._catalog.table import SPEED
from avfeed._ops.waveform import moments, sums
from avfeed._pack.audio import MAX_BYTES, narrowed
from avfeed._prepare.packers.clip_encoders import Bits, FlacEncoder, PcmEncoder
from avfeed._prepare.packers.packer import Packed, Packer, too_long
from avfeed._waves.decoding import finite
from avfeed._waves.reader import WaveReader
from avfeed._waves.rows import Crop

_MAX_SAMPLES = MAX_BYTES // 4  # of all channels together
_LOSSY_SUFFIXES = (".mp3", ".opus", ".ogg", ".m4a", ".aac", ".mp4", ".webm", ".mkv")
_MARGIN = 256  # samples at the lowest rate, which is more than the resampler reads on each side of a window
# Of the source's samples. Decoding a lossy codec is most of the work, and resampling most of the rest.
_LOSSLESS_SAMPLES_PER_SECOND, _LOSSY_SAMPLES_PER_SECOND = 60e6, 20e6


class AudioPacker(Packer):
    """Stores each clip whole, at the reader's rate and with its choice of channels."""

    def __init__(self, catalog: ItemTable, reader: WaveReader, encoder: PcmEncoder) -> None:
        self._reader, self._encoder, self.settings = reader, encoder, reader.settings
        # Readers of version 1 take a pack of first channels to have the files of `expand_wav` joined already.
        unjoined = reader.channels == 0 and not reader.joined and catalog.has("expand_wav")
        self.version = 1 if reader.channels in ("mean", 0) and not unjoined else 2

    def estimate(self, catalog: ItemTable) -> int:
        rate, channels = self._reader.sample_rate, channel_counts(catalog, 1)
        is_converted = catalog.numbers("sample_rate", rate) != rate
        if self._reader.channels == "mean":
            is_converted |= channels != 1
        counts = catalog.spans(rate)[1] * (channels if self._reader.channels == "all" else 1)
        return self._encoder.estimate(counts, np.where(is_converted, 32, _exact_bits(catalog)))

    def work(self, catalog: ItemTable) -> float:
        return decoding_work(catalog) + super().work(catalog)

    def pack(self, item: TableItem) -> Packed:
        samples, _ = self._reader.read(item, Crop(_MAX_SAMPLES + 1))
        if samples.size > _MAX_SAMPLES:
            raise too_long(item)
        samples, source_channels = narrowed(samples), _source_channels(item)
        is_mixed = self._reader.channels == "mean" and source_channels > 1
        parts, columns = self._encoder.encode(samples, self._reader.sample_rate, is_mixed=is_mixed)
        if samples.ndim == 1 and not isinstance(self._encoder, FlacEncoder):
            columns["_mean"], columns["_variance"] = moments(*sums(samples), len(samples))
        columns["_source_channels"] = source_channels
        if item.stated("duration") is not None:
            columns["duration"] = columns["file_duration"]
        if self._reader.joined and "expand_wav" in item:
            columns["expand_wav"] = []
        return parts, columns


class SourceAudioPacker(Packer):
    """Stores all channels at the file's own rate. A span keeps a margin, so it resamples to `rates` as in its file.

    It does so to `spare_rates` too, as far as one offset can serve them all.
    """

    version = 2

    def __init__(self, rates: Sequence[int], encoder: PcmEncoder, spare_rates: Sequence[int] = ()) -> None:
        self._rates, self._encoder, self._spare_rates = sorted(set(rates)), encoder, spare_rates
        self.settings = {"sample_rate": None, "channel": "all", "read_at": self._rates}

    def estimate(self, catalog: ItemTable) -> int:
        counts = catalog.spans()[1] * channel_counts(catalog, 1)
        return self._encoder.estimate(counts, _exact_bits(catalog))

    def work(self, catalog: ItemTable) -> float:
        return decoding_work(catalog) + super().work(catalog)

    def pack(self, item: TableItem) -> Packed:
        with item.open_audio() as reader:
            rate, (first, count) = reader.sample_rate, item.span_in(reader)
            begin, end, offset = 0, reader.num_samples, item.get("offset")
            if offset is not None:
                rates = [rate, *self._rates, *self._spare_rates]
                margin = math.ceil(_MARGIN * rate / min(rates))
                step = rate // math.gcd(*rates)  # from one sample that lies on all rates' grids to the next
                begin, end = max(first - margin, 0) // step * step, min(first + count + margin + step, end)
                offset = _offset_after_cut(offset, begin, rate, [rate, *self._rates], self._spare_rates)
            if (end - begin) * reader.channels > _MAX_SAMPLES:
                raise too_long(item)
            samples = finite(reader.read(begin, end), reader)
        parts, columns = self._encoder.encode(samples, rate)
        if offset is not None:
            columns["offset"] = offset
        return parts, columns


def decoding_work(catalog: ItemTable) -> float:
    """Roughly the seconds of one core that decoding these rows takes."""
    samples = catalog.spans()[1] * catalog.numbers("channels", 1)
    speeds = np.where(_exact_bits(catalog) < 32, _LOSSLESS_SAMPLES_PER_SECOND, _LOSSY_SAMPLES_PER_SECOND)
    return float((samples / speeds).sum())


def _offset_after_cut(
    offset: float, cut: int, own_rate: int, rates: Sequence[int], spare_rates: Sequence[int]
) -> float:
    """The offset that rounds to the same sample at each rate, once `cut` samples at `own_rate` are gone.

    Subtracting would not do: an offset that lies halfway between two samples may then round the other way.
    """
    firsts = {rate: round(offset * rate) - cut * rate // own_rate for rate in (*rates, *spare_rates)}
    low = max((firsts[rate] - 0.5) / rate for rate in rates)
    high = min((firsts[rate] + 0.5) / rate for rate in rates)
    for rate in spare_rates:
        narrower = max(low, (firsts[rate] - 0.5) / rate), min(high, (firsts[rate] + 0.5) / rate)
        if narrower[1] - narrower[0] > 1e-9:  # Two rates may have rounded a halfway offset in opposite directions.
            low, high = narrower
    return max((low + high) / 2, 0.0)


def _exact_bits(catalog: ItemTable) -> Bits:
    """A file that was not probed is taken to have 16, unless its name is that of a lossy format."""
    if catalog.has("audio_codec"):
        bits = catalog.numbers("bits", 32)
    else:
        is_lossy = to_numbers(ending_in(catalog.array("path"), _LOSSY_SUFFIXES).fill_null(False))
        bits = np.where(is_lossy, 32, 16)
    bits = np.where(catalog.numbers(SPEED, 1.0) == 1, bits, 32)
    return np.select([bits <= 16, bits <= 24], [16, 24], 32)


def _source_channels(item: TableItem) -> int:
    """How many channels the row had to choose from or to mix."""
    if item.get("_source_channels") is None and channel_reader(item.catalog)(item.index) is not None:
        return 1
    if count := item.get("_source_channels") or item.get("channels"):
        return int(count)
    with item.open_audio() as reader:
        return reader.channels
