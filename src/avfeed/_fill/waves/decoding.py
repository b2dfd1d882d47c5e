"""The plain way to one item's mono waveform, for every file that avfeed can read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avfeed._base.errors import MediaError
from avfeed._media.audio.files import AudioReader, open_audio
from avfeed._ops.resample import resampled_length
from avfeed._ops.waveform import Moments, crop_start, moments, sums
from avfeed._storage import cached_array, open_blob

if TYPE_CHECKING:
    from avfeed._catalog.item import TableItem

JOIN_GAP = 1600  # zeros between the files of one item
KEPT_SECONDS = 30
_PIECE = 1 << 21


def is_long(count: int, length: int) -> bool:
    """Whether a clip is so much longer than its crop that its mean and variance are worth keeping."""
    return count > _PIECE and count > 2 * length


def read_crop(
    item: TableItem, rate: int, most: int, place: int, normalize: bool
) -> tuple[NDArray[Any], Moments | None]:
    """Read at most `most` samples of the mean over channels; with `normalize`, also the whole clip's moments."""
    with open_audio(item.path) as reader:

        def read(start: int, stop: int) -> NDArray[Any]:
            exact = (reader.bits, reader.channels, reader.sample_rate) == (16, 1, rate)
            dtype = np.int16 if exact else np.float32
            return finite(reader.read(first + start, first + stop, sample_rate=rate, dtype=dtype, mono=True)[0], reader)

        def measure() -> NDArray[np.float64]:
            pieces = [sums(read(at, min(at + _PIECE, count))) for at in range(0, count, _PIECE)]
            return np.array(moments(sum(piece[0] for piece in pieces), sum(piece[1] for piece in pieces), count))

        first, count = item.span_in(reader, rate)
        length = min(count, most)
        start = crop_start(place, count, length)
        if not normalize:
            return read(start, start + length), None
        if not is_long(count, length):
            whole = read(0, count)
            return whole[start : start + length], moments(*sums(whole), count)
        with open_blob(item.path) as blob:
            key = f"{blob.address} {blob.stamp} {rate} {first} {count}"
        mean, variance = cached_array("moments", key, measure).tolist()
        return read(start, start + length), (mean, variance)


def read_joined_item(item: TableItem, rate: int, most: int) -> NDArray[np.float32]:
    """Read the first `most` samples of an item's first channel and those of its `expand_wav` files, resampled."""
    with open_audio(item.path) as reader:
        first, count = item.span_in(reader, rate)
        head = _first_channel(reader, first, min(count, most), rate, np.float32)
    return _join(head, item.get("expand_wav", ()), rate, most, resample=True)


def read_joined_files(
    path: str, more: Sequence[str] = (), *, sample_rate: int | None = None, keep_pcm: bool = False
) -> tuple[NDArray[Any], int]:
    """Give the joined first channels of some files, filled up to 1 s and cut at 30 s, and their sample rate.

    Nothing is resampled: all must be at `sample_rate`, or without it at the first file's rate. The samples are
    float64, or with `keep_pcm` int16 if they come from one file of 16 bits.
    """
    with open_audio(path) as reader:
        rate = sample_rate or reader.sample_rate
        _check_rate(reader, rate)
        dtype = np.int16 if keep_pcm and reader.bits == 16 and not more else np.float64
        head = _first_channel(reader, 0, min(reader.num_samples, KEPT_SECONDS * rate), rate, dtype)
    wave = _join(head, more, rate, KEPT_SECONDS * rate, resample=False)
    return (wave if len(wave) >= rate else np.pad(wave, (0, rate - len(wave)))), rate


def _join(head: NDArray[Any], more: Sequence[str], rate: int, most: int, *, resample: bool) -> NDArray[Any]:
    parts, room = [head], most - len(head)
    for path in more:
        with open_audio(path) as reader:  # Also when there is no room left, so that a bad file never goes unseen.
            if not resample:
                _check_rate(reader, rate)
            gap = min(JOIN_GAP, room)
            count = min(int(resampled_length(reader.num_samples, reader.sample_rate, rate)), room - gap)
            parts += [np.zeros(gap, head.dtype), _first_channel(reader, 0, count, rate, head.dtype)]
            room -= gap + count
    return np.concatenate(parts) if more else head


def _first_channel(reader: AudioReader, first: int, count: int, rate: int, dtype: DTypeLike) -> NDArray[Any]:
    channels = reader.read(first, first + count, sample_rate=rate, dtype=dtype)
    # A copy, so that the other channels' memory is freed.
    return finite(channels[0] if len(channels) == 1 else channels[0].copy(), reader)


def _check_rate(reader: AudioReader, rate: int) -> None:
    if reader.sample_rate != rate:
        raise MediaError(reader.address, f"its sample rate is {reader.sample_rate} Hz, not {rate} Hz; resample it")


def finite(samples: NDArray[Any], reader: AudioReader) -> NDArray[Any]:
    if reader.bits is None and not np.isfinite(samples).all():
        raise MediaError(reader.address, "it holds samples that are NaN or infinite")
    return samples
