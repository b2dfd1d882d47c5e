"""fairseq's rules for bucket widths, and for cutting a sequence of sizes into batches."""

import numpy as np
from numpy.typing import NDArray


def bucket_widths(sizes: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """Return the distinct sizes at `count` evenly spaced percentiles, ascending."""
    if not len(sizes):
        return sizes
    # Integer arithmetic would round some indices differently from fairseq.
    percents = np.append(np.arange(1, count) * (100 / count), 100.0)
    return np.unique(np.sort(sizes)[((len(sizes) - 1) * (percents / 100)).astype(np.int64)])


def batch_bounds(sizes: list[int], max_tokens: float, max_items: float, multiple: int) -> list[int]:
    """Return where each batch starts, and where the last ends. No size may be over `max_tokens`.

    A batch costs its length times its largest size. Items from `start` to `split` are accepted, and those after them
    wait until the length is a multiple again.
    """
    bounds = [0]
    start = split = largest = largest_waiting = 0
    for end, size in enumerate(sizes, 1):
        if size > largest_waiting:
            largest_waiting = size
        if size > largest:
            largest = size
        count = end - start
        if count <= max_items and count * largest <= max_tokens:
            if count < multiple or not count % multiple:
                split, largest_waiting = end, 0
            continue
        bounds.append(split)
        if (end - split) * largest_waiting > max_tokens:
            bounds.append(end - 1)
            largest_waiting = size
        start, split, largest, largest_waiting = bounds[-1], end, largest_waiting, 0
    return list(dict.fromkeys([*bounds, split, len(sizes)]))
