"""Padding codec tokens and phone ids into a batch."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avfeed._ops import native

_Numbers = NDArray[np.int64]

CodeSource = memoryview | bytes | tuple[str, int, int]
"""A `.npy` file: its bytes, or the `(path, start, length or -1)` of a local file."""

PackedCodes = tuple[Mapping[int, tuple[memoryview | str, int]], _Numbers, _Numbers, _Numbers, _Numbers]
"""Files in a pack: each shard's (map or path, start); all rows' shards, starts and sizes; the wanted rows."""


def fill_codes(sources: list[CodeSource] | PackedCodes, frames: NDArray[np.int64], out: NDArray[np.int64]) -> list[int]:
    """Zero the padding of `out` [B, T, Q], and copy in the files whose simple header matches `frames`.

    Returns the positions of the other rows, which the caller reads with NumPy: all rows, without the C extension.
    """
    if native.lib is not None:
        fallback_rows: list[int] = native.lib.fill_codes(sources, frames, out)
        return fallback_rows
    for row, count in zip(out, frames.tolist(), strict=True):
        row[count:] = 0
    return list(range(len(frames)))


def with_blanks(ids: ArrayLike) -> NDArray[np.int64]:
    """Put a 0 before, between and after the ids."""
    ids = np.asarray(ids, np.int64)
    spaced = np.zeros(2 * len(ids) + 1, np.int64)
    spaced[1::2] = ids
    return spaced


def fill_phones(
    ids: NDArray[np.int32],
    offsets: NDArray[np.int64],
    rows: NDArray[np.int64],
    blanks: bool,
    out: NDArray[np.int64],
    lengths: NDArray[np.int64],
) -> None:
    """Write `ids[offsets[row]:offsets[row + 1]]` of each row into `out` [B, P], padded with 0, and their lengths."""
    if native.lib is not None:
        native.lib.fill_phones(ids, offsets, rows, blanks, out, lengths)
        return
    out[:] = 0
    for position, row in enumerate(rows.tolist()):
        plain = ids[offsets[row] : offsets[row + 1]]
        phones = with_blanks(plain) if blanks else plain
        out[position, : len(phones)] = phones
        lengths[position] = len(phones)
