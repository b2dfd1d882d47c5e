"""Cuts a source's draws into batches. This is done once, so every epoch has the same number of batches.

A *class* is a run of draws from one bucket. With a budget, its draws are also similar in size. A *template* says how
many draws a batch takes from which classes. An epoch shuffles the draws within each class, and then the batches.
"""

from array import array
from collections.abc import Sequence
from itertools import chain

from avfeed._plan.draws import BucketDraws

_CLASS_WIDTH = 1.02

# What the batches of one template take from one class, as (class, rows, first): batch n takes `rows` of the class's
# draws, from `first + n * rows` on.
Share = tuple[int, int, int]


class Templates:
    """The classes and the templates of one source, as flat tables of int64."""

    def __init__(self, undrawn: int) -> None:
        self.classes = array("q")  # each one's first draw, and its number of draws
        self.templates = array("q")  # each one's number of batches, and of shares
        self.shares = array("q")  # those of all templates
        self.num_classes = self.num_batches = 0
        self.undrawn = undrawn  # as in `SourceDraws`
        self.dropped = 0  # draws that no epoch takes, since their bucket is too small for `remainder="drop"`
        self.filler_batches = 0  # that complete a group

    def add_class(self, start: int, stop: int) -> int:
        """Returns the class's number."""
        self.classes.extend((start, stop - start))
        self.num_classes += 1
        return self.num_classes - 1

    def add_template(self, shares: Sequence[Share], num_batches: int) -> None:
        self.templates.extend((num_batches, len(shares)))
        self.shares.extend(chain.from_iterable(shares))
        self.num_batches += num_batches

    def add_uniform(self, start: int, stop: int, rows: int, num_batches: int) -> None:
        """Add a class, and batches that take from it alone. Those past its end are filler."""
        if num_batches:
            self.add_template([(self.add_class(start, stop), rows, 0)], num_batches)
            self.filler_batches += max(num_batches + (start - stop) // rows, 0)
        else:
            self.dropped += stop - start


def cut_fixed(templates: Templates, bucket: BucketDraws, rows: int, group: int, *, drop: bool) -> None:
    """Cut a bucket into whole groups of batches of `rows` rows."""
    count = bucket.stop - bucket.start
    groups = count // (rows * group) if drop else -(-count // (rows * group))
    templates.add_uniform(bucket.start, bucket.stop, rows, groups * group)


def cut_by_size(
    templates: Templates, bucket: BucketDraws, budget: int, cap: int | None, multiple: int, group: int, *, drop: bool
) -> None:
    """Cut a bucket into classes about 2% wide, each of whole groups of padded batches, and of at least two batches."""
    classes: list[tuple[int, int, int]] = []
    start = bucket.start
    while start < bucket.stop:
        largest = bucket.size_of(start)
        rows = min(budget // largest, cap or (bucket.stop - bucket.start) * multiple)
        if rows > multiple:
            rows -= rows % multiple
        similar = bucket.first_within(int(largest / _CLASS_WIDTH)) - start
        stop = min(start + max(similar // rows // group * group, group, 2) * rows, bucket.stop)
        if drop and classes and -(-(stop - start) // rows) < group:
            # Alone, these would be dropped in every epoch. In the class before, they take their chance with the rest.
            start, _, rows = classes.pop()
        classes.append((start, stop, rows))
        start = stop
    for start, stop, rows in classes:
        batches = -(-(stop - start) // rows)
        templates.add_uniform(start, stop, rows, batches - batches % group if drop else batches + -batches % group)
