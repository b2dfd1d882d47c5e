"""A keyed random permutation with random access, so seeking to any step takes constant time."""

import numpy as np
from numpy.typing import NDArray

from avfeed._plan.keys import derive_each

_ROUNDS = 8


def permute(
    positions: NDArray[np.int64], lengths: NDArray[np.int64] | int, keys: NDArray[np.uint64] | int
) -> NDArray[np.int64]:
    """Send each position to its place in the permutation of `range(length)` that its key selects.

    A Feistel network permutes the smallest near-square grid that holds `length` cells. A position that lands on
    one of the few spare cells goes through the network again (cycle walking).
    """
    limit = np.broadcast_to(np.asarray(lengths, dtype=np.uint64), positions.shape)
    key = np.broadcast_to(np.asarray(keys, dtype=np.uint64), positions.shape)
    rows = np.ceil(np.sqrt(limit)).astype(np.uint64)
    columns = (limit + rows - np.uint64(1)) // rows
    places = _feistel(positions.astype(np.uint64), rows, columns, key)
    outside = np.flatnonzero(places >= limit)
    while len(outside):
        places[outside] = _feistel(places[outside], rows[outside], columns[outside], key[outside])
        outside = outside[places[outside] >= limit[outside]]
    # A grid of a few cells mixes imperfectly; a random rotation makes every place exactly as likely.
    return ((places + derive_each(key, -2) % limit) % limit).astype(np.int64)


def _feistel(
    cells: NDArray[np.uint64], rows: NDArray[np.uint64], columns: NDArray[np.uint64], keys: NDArray[np.uint64]
) -> NDArray[np.uint64]:
    left, right = np.divmod(cells, columns)
    for number in range(_ROUNDS):
        noise = derive_each(keys, right + np.uint64(number << 40)) >> np.uint64(1)
        left, right = right, (left + noise) % rows
        rows, columns = columns, rows
    return left * columns + right
