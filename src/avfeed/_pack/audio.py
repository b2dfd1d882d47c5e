"""The format of audio clips in a pack.

Each is one WAV file with a header of 44 bytes: 16-bit where that holds every sample exactly (`bits` is then 16), and
otherwise float32. The settings `sample_rate` and `channel` say what it holds. If it is mono, the hidden columns `_mean`
and `_variance` hold its mean and variance.

Version 1 has the channels "mean" and "first". Version 2 adds a channel's number, and "all". With a `sample_rate` of
null, clips keep their own rates, and a span has a margin for resampling and an `offset` into its clip.

Version 3 adds the setting `audio`. Its clips are ordinary files, which are opened as such, without those columns:

- "flac": the same samples as a FLAC file of 16 or 24 bits. `_rounded` is 1 where they were rounded to 16 bits, and
  `_clipped` counts those that lay beyond full scale. A clip that FLAC cannot hold is a WAV file as above.
- "original": the source's file, and the row keeps what it said of that file, with `_speed` and `_assumed_rate`.
  `_decoded` is 1 where the row holds samples instead: as FLAC where that is exact, else as WAV. Its speed and channel
  are then applied, and a span has a margin. With the setting `joined`, the `expand_wav` files are a part of the clip.
"""

from __future__ import annotations

import struct
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from avfeed._catalog.item import TableItem
from avfeed._catalog.table import Table
from avfeed._media.audio.reader import Channels
from avfeed._ops.waveform import Moments, as_pcm, crop_range
from avfeed._pack.store import pack_of
from avfeed._storage import open_blob, prefetch
from avfeed._storage.gathering import gathered

PART = "audio"
ROUNDED, CLIPPED, DECODED = "_rounded", "_clipped", "_decoded"
_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")
HEADER_BYTES = _HEADER.size
MAX_BYTES = (1 << 31) - (1 << 17)  # Readers take larger sizes for placeholders.

AudioForm = Literal["pcm", "flac", "original"]


def form_of(table: Table) -> str:
    """How a pack stores its clips. Only those of the form "pcm" are bare samples; the others open as files do."""
    return str(table.store.settings.get("audio", "pcm"))


def keeps_all_channels(table: Table) -> bool:
    """Whether rows have the channels of their source, and not a choice that packing made."""
    return not table.store.packed or table.store.settings.get("channel") == "all"


def channel_setting(channels: Channels) -> str | int:
    """A choice of channels as a pack records it."""
    return "first" if channels == 0 else channels


def narrowed(samples: NDArray[Any]) -> NDArray[Any]:
    """The samples as they are stored: int16 if that is exact, and otherwise as they are."""
    pcm = as_pcm(samples)
    return samples if pcm is None else pcm


def codec_name(samples: NDArray[Any]) -> str:
    """FFmpeg's name for the encoding of stored samples."""
    return "pcm_s16le" if samples.dtype == np.int16 else "pcm_f32le"


def wav_bytes(samples: NDArray[Any], rate: int) -> bytes:
    """Give the stored form of int16 or float32 samples, [N] or [C, N]."""
    width, size, channels = samples.itemsize, samples.nbytes, len(np.atleast_2d(samples))
    layout = (1 if width == 2 else 3, channels, rate, rate * width * channels, width * channels, 8 * width)
    header = _HEADER.pack(b"RIFF", HEADER_BYTES - 8 + size, b"WAVEfmt ", 16, *layout, b"data", size)
    return header + samples.T.astype(samples.dtype.newbyteorder("<"), copy=False).tobytes()


def packed_clips(
    table: Table, rows: NDArray[np.int64], firsts: list[int], counts: list[int], crop_keys: list[int]
) -> list[tuple[Any, ...] | None]:
    """Describe a pack's mono clips to the `load_clips` kernel, as bare samples in memory.

    Those of a local pack are mapped. A remote one is None unless it was fetched with its block.
    """
    names = ("_shard", f"_{PART}_start", "num_samples", "_mean", "_variance")

    def read_columns() -> list[NDArray[Any]]:
        widths = np.where(table.numbers("bits", 0) == 16, np.uint8(2), np.uint8(4))
        return [*(table.numbers(name, 0) for name in names), widths]

    columns = table.memo("packed clips", read_columns)
    if table.remote:
        held, path = gathered(), table.reader("path")
        return [
            (clip[0], HEADER_BYTES, width * total, first, count, key, mean, variance, width) if clip else None
            for clip, first, count, key, total, mean, variance, width in zip(
                [held.get(path(row)) for row in rows.tolist()],
                *(firsts, counts, crop_keys, *[column[rows].tolist() for column in columns[2:]]),
                strict=True,
            )
        ]
    maps = pack_of(table).maps
    return [
        (file, base + start + HEADER_BYTES, width * total, first, count, key, mean, variance, width)
        for first, count, key, shard, start, total, mean, variance, width in zip(
            firsts, counts, crop_keys, *[column[rows].tolist() for column in columns], strict=True
        )
        for file, base in [maps[shard]]
    ]


def read_packed(item: TableItem, max_samples: int, key: int, skip: int) -> tuple[NDArray[Any], Moments]:
    """Read the crop that `crop_range` gives, and the whole clip's moments."""
    offset, size, dtype = _byte_range(item, max_samples, key, skip)
    with open_blob(item.path) as blob:
        return np.frombuffer(blob.read(offset, size), dtype), (item["_mean"], item["_variance"])


def prefetch_packed(item: TableItem, max_samples: int, key: int, skip: int) -> None:
    """Prefetch the bytes of that crop, and so of every shorter one."""
    offset, size, _ = _byte_range(item, max_samples, key, skip)
    prefetch(item.path, offset, size)


def _byte_range(item: TableItem, max_samples: int, key: int, skip: int) -> tuple[int, int, np.dtype[Any]]:
    dtype = np.dtype("<i2" if item.get("bits") == 16 else "<f4")
    start, length = crop_range(item["num_samples"], max_samples, key, skip)
    return HEADER_BYTES + start * dtype.itemsize, length * dtype.itemsize, dtype
