"""The input to a plan: the validated sizes, weights and buckets of one source's items."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

CHUNK = 1 << 18  # items that are worked on at a time, which keeps temporary arrays small

Rows = NDArray[np.int64] | None  # the rows of a source that a plan uses; None for all
RowName = Callable[[int], str]  # names a row in an error


class Buckets(NamedTuple):
    """Each item's bucket, as an index into `labels`."""

    numbers: NDArray[np.integer]
    labels: Sequence[Any]

    @classmethod
    def of(cls, values: Any, count: int) -> "Buckets":
        """Number `count` labels: numbers, strings, or tuples of them such as the rows of a 2-D array."""
        if not isinstance(values, list | tuple):
            values = np.asarray(values)
            if values.ndim not in (1, 2):
                raise ValueError(f"buckets must be a column's name or one label for each item, got {values!r:.80}")
        if len(values) != count:
            raise ValueError(f"got {len(values):,} buckets for {count:,} items")
        if isinstance(values, list | tuple) or values.dtype.hasobject:
            return _number_objects(values)
        if values.ndim == 1:
            return _number_array(values)
        joined = cls(np.zeros(count, np.uint8), [()])
        for column in values.T:
            joined = joined.split(_number_array(column), lambda outer, inner: (*outer, inner))
        return joined

    def of_rows(self, rows: Rows, name: RowName) -> "Buckets":
        """The buckets of the rows that are used, numbered in the order of their labels. Empty ones are dropped."""
        numbers = self.numbers if rows is None else self.numbers[rows]
        used = np.flatnonzero(Buckets(numbers, self.labels).counts()).tolist()
        for number in used:
            if _is_missing(self.labels[number]):
                row = _row(rows, int((numbers == number).argmax()))
                raise ValueError(f"{name(row)}: its bucket is {self.labels[number]}; give every item a bucket")
        try:
            labels = sorted({self.labels[number] for number in used})
        except TypeError:
            found = {type(self.labels[number]).__name__: self.labels[number] for number in used}
            raise ValueError(
                f"buckets must be labels of one type that can be sorted, got {list(found.values())}"
            ) from None
        places = {label: place for place, label in enumerate(labels)}
        renumbered = np.zeros(len(self.labels), _smallest_type(len(labels)))
        renumbered[used] = [places[self.labels[number]] for number in used]
        return Buckets(renumbered[numbers], labels)

    def split(self, other: "Buckets", label: Callable[[Any, Any], Any]) -> "Buckets":
        """A bucket for each pair of these and `other`'s that occurs, with a `label` made of their two."""
        pairs = _number_array(self.numbers.astype(np.int64) * len(other.labels) + other.numbers)
        parts = (divmod(pair, len(other.labels)) for pair in pairs.labels)
        return Buckets(pairs.numbers, [label(self.labels[outer], other.labels[inner]) for outer, inner in parts])

    def counts(self) -> NDArray[np.int64]:
        """The number of items in each bucket."""
        counts = np.zeros(len(self.labels), np.int64)
        for start in range(0, len(self.numbers), CHUNK):
            counts += np.bincount(self.numbers[start : start + CHUNK], minlength=len(counts))
        return counts


class Population(NamedTuple):
    """The items of one source that a plan draws from. An array has one entry for each."""

    length: int
    sizes: NDArray[np.integer] | None = None  # only under a budget, since the draws are sorted by them
    weights: NDArray[Any] | None = None
    buckets: Buckets | None = None
    stored: NDArray[np.int64] | None = None  # the items in the order in which they are stored, if that is another


def check_sizes(sizes: ArrayLike) -> NDArray[np.integer]:
    """Return sizes as a 1-D integer array, without a copy where they already are one."""
    array: NDArray[Any] = np.asarray(sizes)
    if array.ndim != 1 or (len(array) and array.dtype.kind not in "iu"):
        raise ValueError(f"sizes must be one integer per item, got {array.dtype} of shape {array.shape}")
    if not len(array):
        return array.astype(np.int64)
    if array.min() < 0:
        raise ValueError(f"sizes must not be negative, got {array.min()} for item {array.argmin()}")
    return array


def check_weights(weights: ArrayLike, count: int, rows: Rows, name: RowName) -> NDArray[Any]:
    """Validate the weights of `count` rows, and return those of the rows that are used. The others may hold any."""
    array: NDArray[Any] = np.asarray(weights)
    if array.dtype.hasobject and array.ndim == 1:
        array = np.array([np.nan if value is None else value for value in array.tolist()])
    if array.ndim != 1 or (len(array) and array.dtype.kind not in "biuf"):
        got = f"{array.dtype} of shape {array.shape}" if array.ndim else f"{weights!r:.80}"
        raise ValueError(f"weights must be a column's name or one number for each item, got {got}")
    if len(array) != count:
        raise ValueError(f"got {len(array):,} weights for {count:,} items")
    used = array if rows is None else array[rows]
    if len(used) and not (used.min() >= 0 and np.isfinite(used.max())):
        item = int((np.isfinite(used) & (used >= 0)).argmin())
        got = "NaN or missing" if np.isnan(used[item]) else used[item]
        raise ValueError(f"{name(_row(rows, item))}: its weight is {got}; weights must be finite and not negative")
    if len(used) and not used.any():
        which = "all weights" if rows is None else "all weights of the usable items"
        raise ValueError(f"{which} are 0 (zero means never); at least one must be positive")
    return used


def relative_weights(weights: NDArray[Any], largest: float) -> NDArray[np.float32]:
    """Weights as a plan counts them. Those that differ only in scale or in rounding noise give the same plan."""
    return (weights.astype(np.float64) / largest).astype(np.float32)


def _row(rows: Rows, item: int) -> int:
    return item if rows is None else rows.item(item)


def _is_missing(label: object) -> bool:
    """None, or what does not equal itself: NaN and pandas's NA."""
    return any(map(_is_missing, label)) if isinstance(label, tuple) else label is None or (label == label) is not True


def _smallest_type(count: int) -> np.dtype[Any]:
    """NumPy sorts integers of up to 16 bits by radix, in linear time."""
    return np.min_scalar_type(max(count - 1, 0))


def _number_array(values: NDArray[Any]) -> Buckets:
    chunks = [slice(start, start + CHUNK) for start in range(0, len(values), CHUNK)]
    labels = np.unique(np.concatenate([values[:0], *(np.unique(values[chunk]) for chunk in chunks)]))
    numbers = np.empty(len(values), _smallest_type(len(labels)))
    for chunk in chunks:
        numbers[chunk] = labels.searchsorted(values[chunk])
    return Buckets(numbers, labels.tolist())


def _number_objects(values: Sequence[Any] | NDArray[Any]) -> Buckets:
    found: dict[Hashable, int] = {}
    try:
        numbers = np.fromiter((found.setdefault(_plain(value), len(found)) for value in values), np.int32, len(values))
    except TypeError as error:
        raise ValueError(f"buckets must be numbers, strings or tuples of them: {error}") from None
    return Buckets(numbers, list(found))


def _plain(label: Any) -> Any:
    """A label in Python's own types, with tuples for lists. A tensor would be hashed by its identity."""
    if type(label) is str or type(label) is int:
        return label
    if hasattr(label, "tolist"):
        label = label.tolist()
    return tuple(map(_plain, label)) if isinstance(label, list | tuple) else label
