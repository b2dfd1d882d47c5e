"""Clips in a pack.

Each is one mono WAV file with a header of 44 bytes: 16-bit where that holds every sample exactly (`bits` is then 16),
and otherwise float32. The hidden columns `_mean` and `_variance` hold its moments.
"""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from avfeed._ops.waveform import Moments, crop_start
from avfeed._pack.store import pack_of
from avfeed._storage import open_blob, prefetch

if TYPE_CHECKING:
    from avfeed._catalog.item import Items, TableItem

PART = "audio"
_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")
HEADER_BYTES = _HEADER.size
MOST_BYTES = (1 << 31) - (1 << 17)  # Readers take larger sizes for placeholders.


def wav_bytes(samples: NDArray[Any], rate: int) -> bytes:
    """Give the stored form of int16 or float32 samples."""
    width, size = samples.itemsize, samples.nbytes
    layout = (1 if width == 2 else 3, 1, rate, rate * width, width, 8 * width)
    header = _HEADER.pack(b"RIFF", HEADER_BYTES - 8 + size, b"WAVEfmt ", 16, *layout, b"data", size)
    return header + samples.astype(samples.dtype.newbyteorder("<"), copy=False).tobytes()


def packed_clips(items: Items, places: list[int]) -> list[tuple[Any, ...] | None]:
    """Describe the 16-bit clips of a local pack to the C kernel, as bare samples in mapped memory."""
    catalog, rows = items.catalog, items.rows
    names = ("_shard", f"_{PART}_start", "num_samples", "bits", "_mean", "_variance")
    columns = catalog.memo("packed clips", lambda: [catalog.numbers(name, 0) for name in names])
    views = pack_of(catalog).views
    return [
        (views[shard], start + HEADER_BYTES, 2 * count, 0, count, place, mean, variance) if bits == 16 else None
        for place, shard, start, count, bits, mean, variance in zip(
            places, *[column[rows].tolist() for column in columns], strict=True
        )
    ]


def read_packed(item: TableItem, most: int, place: int) -> tuple[NDArray[Any], Moments]:
    """Read a crop of at most `most` samples, and give the whole clip's moments."""
    offset, size, dtype = _crop(item, most, place)
    with open_blob(item.path) as blob:
        return np.frombuffer(blob.read(offset, size), dtype), (item["_mean"], item["_variance"])


def fetch_packed(item: TableItem, most: int, place: int) -> None:
    """Fetch the bytes of that crop, and so of every shorter one."""
    offset, size, _ = _crop(item, most, place)
    prefetch(item.path, offset, size)


def _crop(item: TableItem, most: int, place: int) -> tuple[int, int, np.dtype[Any]]:
    dtype = np.dtype("<i2" if item.get("bits") == 16 else "<f4")
    count = item["num_samples"]
    length = min(count, most)
    return HEADER_BYTES + crop_start(place, count, length) * dtype.itemsize, length * dtype.itemsize, dtype
