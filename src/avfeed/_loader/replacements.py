"""Chooses replacement samples for items that fail. The choice depends only on the sample's key, not on timing."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from avfeed._loader.sources import Source
from avfeed._plan.batching import Batching
from avfeed._plan.keys import derive_each

_CANDIDATES = np.arange(256)
_CHUNK_ITEMS = 1 << 16  # searched at a time, so that finding a replacement takes bounded memory


def pick_replacement(
    source: Source, row: int, key: int, avoid: Collection[int], *, same_bucket: bool = True
) -> int | None:
    """Choose a usable row that is close to `row` in size and no larger. If there is none, choose the smallest.

    Rows with weight 0 are never chosen. The result is in `row`'s bucket, or in any other if `same_bucket` is False.
    """
    sizes, count, avoided = source.selection.sizes, len(source), list(avoid)

    def allowed(items: NDArray[np.int64]) -> NDArray[np.int64]:
        if source.drawable is not None:
            items = items[source.drawable[items]]
        if source.buckets is not None:
            items = items[(source.buckets.numbers[items] == source.bucket_of(row)) == same_bucket]
        rows = source.rows(items)
        return rows[~np.isin(rows, avoided)]

    def best(rows: NDArray[np.int64]) -> NDArray[np.int64]:
        if sizes is None or not len(rows):
            return rows[:1].copy()
        fitting = rows[sizes[rows] <= sizes[row]]
        return fitting[[sizes[fitting].argmax()]] if len(fitting) else rows[[sizes[rows].argmin()]]

    # Try a random sample of the rows first, and search them all only if none of it fits.
    found = best(allowed((derive_each(key, _CANDIDATES) % np.uint64(count)).astype(np.int64)))
    if not len(found) or (sizes is not None and sizes[found[0]] > sizes[row]):
        chunks = (np.arange(start, min(start + _CHUNK_ITEMS, count)) for start in range(0, count, _CHUNK_ITEMS))
        found = best(np.concatenate([best(allowed(chunk)) for chunk in chunks]))
    return int(found[0]) if len(found) else None


def rows_that_fit(source: Source, rows: NDArray[np.int64], replaced: Collection[int], batching: Batching) -> list[int]:
    """Return the positions to keep in a single-source batch, whose `replaced` rows may be larger than planned.

    Replacements are dropped, last first, until the batch fits its budget and its bucket's `batch_size`.
    """
    sizes, budget = source.selection.sizes, batching.budget
    max_rows = batching.max_rows(source.label_of(rows.item(0))) or len(rows)

    def fits(kept: list[int]) -> bool:
        if budget is None or sizes is None:
            return len(kept) <= max_rows
        own = sizes[rows[kept]].tolist()
        return len(kept) <= max_rows and (sum(own) if batching.ragged else max(own) * len(own)) <= budget

    kept, spare = list(range(len(rows))), sorted(replaced)
    while not fits(kept):
        kept.remove(spare.pop())
    surplus = len(kept) % batching.batch_multiple
    if len(kept) < len(rows) and 0 < surplus < len(kept) and surplus <= len(spare):
        kept = [at for at in kept if at not in spare[-surplus:]]
    return kept
