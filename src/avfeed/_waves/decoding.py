"""Decodes one item's waveform in Python. This is the fallback of the C kernel, and handles every format."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avfeed._base.errors import MediaError
from avfeed._catalog.item import TableItem
from avfeed._catalog.table import SPEED
from avfeed._media.audio.reader import AudioReader, Channels
from avfeed._media.limits import check_decoded_size
from avfeed._ops.resample import Count, fft_resample_window, resampled_length
from avfeed._ops.waveform import Moments, crop_range, moments, sums
from avfeed._storage import cached_array, open_blob
from avfeed._waves.rows import UNLIMITED, Crop

JOIN_GAP = 1600  # zeros between the files of one item
KEPT_SECONDS = 30
_CHUNK = 1 << 21  # samples


def is_long(count: int, length: int) -> bool:
    """Whether a clip is so much longer than its crop that its mean and variance are worth caching."""
    return count > _CHUNK and count > 2 * length


def read_crop(
    item: TableItem, rate: int, channels: Channels, crop: Crop, normalize: bool
) -> tuple[NDArray[Any], Moments | None]:
    """Read a crop. With `normalize`, also return the mean and variance of the whole clip."""
    with item.open_audio() as reader:
        first, count = item.span_in(reader, rate)
        exact = (reader.bits, reader.channels, reader.sample_rate) == (16, 1, rate)

        def read(start: int, stop: int) -> NDArray[Any]:
            dtype = np.int16 if exact else np.float32
            return finite(reader.read_channels(first + start, first + stop, rate, channels, dtype), reader)

        def measure() -> NDArray[np.float64]:
            chunks = [sums(read(at, min(at + _CHUNK, count))) for at in range(0, count, _CHUNK)]
            item.catalog.store.refuse_changed(item.catalog, [item.index])  # The result outlives this read.
            return np.array(moments(sum(chunk[0] for chunk in chunks), sum(chunk[1] for chunk in chunks), count))

        start, length = crop_range(count, *crop)
        if not normalize:
            return read(start, start + length), None
        if not is_long(count, length):
            whole = read(0, count)
            return whole[start : start + length], moments(*sums(whole), count)
        with open_blob(item.path) as blob:
            key = f"{blob.address} {blob.stamp} {rate} {first} {count} {item.get('channel')} {item.get(SPEED)}"
        mean, variance = cached_array("moments", key, measure).tolist()
        return read(start, start + length), (mean, variance)


def read_at_speed(item: TableItem, rate: int, channels: Channels, crop: Crop, speed: Fraction) -> NDArray[np.float32]:
    """Read a crop for an `Audio`: decode Opus directly at `rate`, and change the rate and speed in one FFT pass."""
    with item.open_audio() as file:
        first, count = item.span_in(file, rate)
        start, length = crop_range(count, *crop) if speed == 1 else crop_range(count, UNLIMITED, 0, crop.skip)
        start, length = first + start, min(length_at_speed(length, speed), crop.max_samples)
        reader = file.at_rate(rate)

        def read(begin: int, end: int) -> NDArray[np.float32]:
            return finite(reader.read_channels(begin, end, reader.sample_rate, channels), reader)

        from_rate, to_rate = reader.sample_rate * speed.numerator, rate * speed.denominator
        if (from_rate == to_rate and speed == 1) or not length:
            return read(min(start, reader.num_samples), min(start + length, reader.num_samples))
        check_decoded_size(reader.address, 4 * length * reader.channels)
        origin = 0
        if speed != 1:  # The samples then count from the crop's own start, wherever that lies in the file.
            origin, start = resampled_length(start, rate, reader.sample_rate), 0
        return fft_resample_window(read, reader.num_samples, start, start + length, from_rate, to_rate, origin)


def length_at_speed(count: Count, speed: Fraction) -> Count:
    """Return the number of samples that `count` samples become when played `speed` times faster."""
    return resampled_length(count, speed.numerator, speed.denominator)


def read_joined_item(item: TableItem, rate: int, max_samples: int) -> NDArray[np.float32]:
    """Read up to `max_samples` of an item's first channel and of its `expand_wav` files, resampled."""
    with item.open_audio() as reader:
        first, count = item.span_in(reader, rate)
        head = _first_channel(reader, first, min(count, max_samples), rate, np.float32)
    return _join(head, item.get("expand_wav", ()), rate, max_samples, resample=True)


def read_joined_files(
    path: str, more: Sequence[str] = (), *, sample_rate: int | None = None, keep_pcm: bool = False
) -> tuple[NDArray[Any], int]:
    """Join the first channels of some files, padded to 1 s and cut at 30 s. Returns the samples and their rate.

    Nothing is resampled: every file must be at `sample_rate`, which defaults to the first file's rate. The samples are
    float64. With `keep_pcm`, they are int16 if they come from a single 16-bit file.
    """
    with _open(path) as reader:
        rate = sample_rate or reader.sample_rate
        _check_rate(reader, rate)
        dtype = np.int16 if keep_pcm and reader.bits == 16 and not more else np.float64
        head = _first_channel(reader, 0, min(reader.num_samples, KEPT_SECONDS * rate), rate, dtype)
    wave = _join(head, more, rate, KEPT_SECONDS * rate, resample=False)
    return (wave if len(wave) >= rate else np.pad(wave, (0, rate - len(wave)))), rate


def _join(head: NDArray[Any], more: Sequence[str], rate: int, max_samples: int, *, resample: bool) -> NDArray[Any]:
    parts, room = [head], max_samples - len(head)
    for path in more:
        with _open(path) as reader:  # Also when there is no room left, so that a bad file never goes unseen.
            if not resample:
                _check_rate(reader, rate)
            gap = min(JOIN_GAP, room)
            count = min(int(resampled_length(reader.num_samples, reader.sample_rate, rate)), room - gap)
            parts += [np.zeros(gap, head.dtype), _first_channel(reader, 0, count, rate, head.dtype)]
            room -= gap + count
    return np.concatenate(parts) if more else head


def _open(path: str) -> AudioReader:
    from avfeed._media.audio.files import open_audio  # It loads FFmpeg, which batches of WAV and FLAC never need.

    return open_audio(path)


def _first_channel(reader: AudioReader, first: int, count: int, rate: int, dtype: DTypeLike) -> NDArray[Any]:
    return finite(reader.read_channels(first, first + count, rate, 0, dtype), reader)


def _check_rate(reader: AudioReader, rate: int) -> None:
    if reader.sample_rate != rate:
        raise MediaError(reader.address, f"its sample rate is {reader.sample_rate} Hz, not {rate} Hz; resample it")


def finite(samples: NDArray[Any], reader: AudioReader) -> NDArray[Any]:
    if reader.bits is None and not np.isfinite(samples).all():
        raise MediaError(reader.address, "it holds samples that are NaN or infinite")
    return samples
