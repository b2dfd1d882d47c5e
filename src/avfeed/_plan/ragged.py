"""Templates for ragged batches, which mix items of any size and limit the sum of their sizes.

This is bin packing on size classes instead of items. A scaled-down copy of the corpus is packed, and each of its
batches becomes a template that is used many times. The remainder is packed in the same way. So the work does not grow
with the corpus.
"""

import math
from bisect import bisect_left
from collections import Counter
from itertools import pairwise

import numpy as np

from avfeed._plan.draws import BucketDraws
from avfeed._plan.keys import derive_each
from avfeed._plan.templates import Templates

_CLASS_WIDTH = 1.01  # each draw counts as its class's largest, which wastes half of this width
_WIDEST_CLASS = 1.25
_MIN_CLASS_DRAWS = 16
_PACKED_DRAWS = 4096  # in the scaled-down copies of all buckets together
_MIN_PACKED_DRAWS = 1024
_MIN_TEMPLATES = 8


def cut_ragged(templates: Templates, bucket: BucketDraws, budget: int, cap: int | None, num_buckets: int) -> None:
    """Cut one of `num_buckets` buckets into batches whose sizes add up to at most `budget`, with at most `cap` rows."""
    bounds = _class_bounds(bucket)
    numbers = [templates.add_class(start, stop) for start, stop in pairwise(bounds)]
    sizes, counts = [bucket.size_of(start) for start in bounds[:-1]], np.diff(bounds).tolist()
    left, cap = list(counts), cap or bucket.stop
    packed = max(_PACKED_DRAWS // num_buckets, _MIN_PACKED_DRAWS, 2 * len(counts))
    while total := sum(left):
        least_batches = max(sum(size * count for size, count in zip(sizes, left, strict=True)) // budget, total // cap)
        copies = max(min(total // packed, least_batches // _MIN_TEMPLATES), 1)
        batches = _pack(sizes, [count // copies for count in left], budget, cap)
        if copies > 1 and len(batches) > 1:
            batches.pop()  # It is only partly full.
        for batch in batches:
            shares = [(numbers[at], rows, counts[at] - left[at]) for at, rows in sorted(batch.items())]
            templates.add_template(shares, copies)
            for at, rows in batch.items():
                left[at] -= rows * copies


def _class_bounds(bucket: BucketDraws) -> list[int]:
    """Where sizes are sparse, a class is widened to hold a few draws, or every epoch would have the same batches."""
    few = min(max(math.isqrt(bucket.stop - bucket.start) // 4, 2), _MIN_CLASS_DRAWS)
    smallest = bucket.stop - few  # These share a class in any case, so that a bad one has room for a replacement.
    bounds = [bucket.start]
    while (start := bounds[-1]) < smallest:
        largest = bucket.size_of(start)
        stop = bucket.first_within(int(largest / _CLASS_WIDTH))
        if stop < start + few:
            stop = min(start + few, bucket.first_within(int(largest / _WIDEST_CLASS)))
        if stop == bucket.stop:
            break
        bounds.append(min(stop, smallest))
    return [*bounds, bucket.stop]


def _pack(sizes: list[int], counts: list[int], budget: int, cap: int) -> list[Counter[int]]:
    """Pack `counts` draws of each class, whose `sizes` descend. A batch counts its draws by class.

    It begins with the largest draw left, takes others in random order while they fit, and ends with the best fits.
    """
    left = list(counts)
    queue = np.arange(len(counts)).repeat(counts)
    waiting = queue[derive_each(0, np.arange(len(queue))).argsort(kind="stable")].tolist()
    classes = [at for at, count in enumerate(counts) if count]  # those that have draws left
    negated = [-sizes[at] for at in classes]  # ascending, for `bisect`
    batches: list[Counter[int]] = []
    while classes:
        batch, room, at = [], budget, classes[0]
        while True:
            batch.append(at)
            room -= sizes[at]
            left[at] -= 1
            if not left[at]:
                place = bisect_left(classes, at)
                del classes[place], negated[place]
            if len(batch) == cap or not classes or room < -negated[-1]:
                break
            while not left[waiting[-1]]:
                waiting.pop()
            at = waiting.pop() if sizes[waiting[-1]] <= room else classes[bisect_left(negated, -room)]
        batches.append(Counter(batch))
    return batches
