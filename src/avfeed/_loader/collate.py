"""Loading and collating samples from users' code: a per-item function, or a map-style dataset."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._catalog.catalog import ItemTable
from avfeed._fill.protocol import Allocate, Batch
from avfeed._fill.ragged import copied_rows
from avfeed._loader.item_values import column_for, durations_of, numbers_of, values_of
from avfeed._loader.shape_warnings import BudgetWarning, PaddingWarning, Stacked
from avfeed._loader.sources import Source
from avfeed._plan.keys import derive, generator, sample_key
from avfeed._plan.population import check_sizes
from avfeed._plan.widths import PadTo, PadToByKey, round_up


@dataclass(frozen=True)
class Samples:
    """A function or a map-style dataset, used as a recipe.

    For a catalog, `function` makes a sample from an item. For a dataset, it is the optional collate function.
    """

    function: Callable[..., Any] | None
    of_dataset: bool
    stated_sizes: Any  # a column or attribute's name, a function of the source, an array, or None
    needs_sizes: bool
    pad_to: PadToByKey
    ragged: bool
    _padding_warning: PaddingWarning = field(default_factory=PaddingWarning, init=False, repr=False, compare=False)
    kind = None

    def __post_init__(self) -> None:
        if self.collates and isinstance(self.pad_to, Mapping):
            raise ValueError(f"a collate function does its own padding, so pad_to cannot go by key; got {self.pad_to}")

    def sizes(self, data: Any) -> NDArray[np.integer] | None:
        sizes = self.stated_sizes
        if sizes is None and not self.needs_sizes:
            return None
        if sizes is None and isinstance(data, ItemTable) and data.kind == "audio":
            sizes = data.spans()[1]
        elif sizes is None:
            raise ValueError("max_tokens needs each item's size: pass sizes=, as a column's name or an array")
        elif isinstance(sizes, str) and isinstance(data, ItemTable):
            sizes = data.numbers(column_for("sizes", sizes, data), 0)
        else:
            sizes = values_of("sizes", sizes, data)
        return round_up(check_sizes(sizes), self._counted_pad_to)

    def seconds(self, data: Any) -> NDArray[np.float64]:
        """Each item's padded duration: as `sizes=` states it, or else as the catalog has it."""
        is_catalog = isinstance(data, ItemTable)
        if self.stated_sizes is None and not is_catalog:
            raise ValueError("max_seconds needs each item's duration: pass sizes=, in seconds")
        if self.pad_to is not None:
            if self.stated_sizes is not None or data.kind != "audio":
                raise ValueError(
                    "max_seconds cannot tell how many seconds pad_to adds here; use max_tokens with sizes="
                )
            return np.asarray(round_up(data.spans()[1], self._counted_pad_to) / data.numbers("sample_rate", np.nan))
        if self.stated_sizes is None:
            return durations_of(data)
        seconds = np.asarray(numbers_of("sizes", self.stated_sizes, data))
        if seconds.ndim != 1 or seconds.dtype.kind not in "iuf" or (seconds < 0).any():
            raise ValueError(f"with max_seconds, sizes must be each item's seconds, none negative; got {seconds!r:.80}")
        return seconds.astype(np.float64, copy=False)

    @property
    def _counted_pad_to(self) -> PadTo:
        """The sizes describe one array, and a dict's first key says which."""
        return next(iter(self.pad_to.values())) if isinstance(self.pad_to, Mapping) else self.pad_to

    def load(self, data: Any, row: int, key: int) -> Any:
        if self.of_dataset:
            token = sample_key.set(key)
            try:
                return data[row]
            finally:
                sample_key.reset(token)
        assert self.function is not None
        sample = self.function(data[row], generator(key))
        if not isinstance(sample, Mapping):
            raise TypeError(f"a recipe function must return a dict, got {type(sample).__name__}")
        return sample

    def collate(self, samples: list[Any], allocate: Allocate, key: int) -> tuple[Batch, tuple[int, int] | None]:
        """Return the batch and, if no sizes measure its padding, the used and total bytes of its largest array."""
        padding = None
        if self.collates:
            assert self.function is not None
            token = sample_key.set(derive(key, -4))  # fairseq's collater draws its crops.
            try:
                batch = self.function(samples)
            finally:
                sample_key.reset(token)
        else:
            batch, stacked = self._stack_samples(samples, allocate)
            is_sized = self.needs_sizes or self.stated_sizes is not None  # The sizes then say which array counts.
            if not is_sized and (largest := max(stacked, key=lambda array: array.nbytes, default=None)):
                padding = largest.nbytes - largest.padding_bytes, largest.nbytes
        return dict(batch) if isinstance(batch, Mapping) else {"data": batch}, padding

    @property
    def collates(self) -> bool:
        """Whether the user's own collate function makes the batch."""
        return self.of_dataset and self.function is not None

    def _stack_samples(self, samples: Sequence[Any], allocate: Allocate) -> tuple[Any, list[Stacked]]:
        if isinstance(self.pad_to, Mapping):
            _check_padded_keys(self.pad_to, samples)
        stacker = _Stacker(self.pad_to, allocate, ragged=self.ragged)
        batch = stacker.stack((), samples)
        self._padding_warning.check(stacker.stacked)
        return batch, stacker.stacked


def budget_warning(recipe: object, sources: Sequence[Source], max_tokens: int | None) -> BudgetWarning | None:
    """Return a check that batches fit `max_tokens`, if the user's code could exceed the planned sizes."""
    if max_tokens is None or not isinstance(recipe, Samples) or recipe.collates:
        return None
    return BudgetWarning(sources, max_tokens, stated_sizes=recipe.stated_sizes is not None, ragged=recipe.ragged)


def _is_array(value: object) -> bool:
    tensor = getattr(sys.modules.get("torch"), "Tensor", np.ndarray)
    return isinstance(value, np.ndarray | tensor)


def _check_padded_keys(keys: Iterable[str], samples: Sequence[Any]) -> None:
    for key, sample in product(keys, samples):
        if not isinstance(sample, Mapping):
            raise ValueError(f"pad_to names {key!r}, but a sample is a {type(sample).__name__}, not a dict")
        if key not in sample:
            raise ValueError(f"pad_to names {key!r}, but a sample has the keys {list(sample)}")
        if not _is_array(sample[key]) or not sample[key].ndim:
            raise ValueError(f"pad_to names {key!r}, which must be an array with an axis, got {sample[key]!r:.80}")


class _Stacker:
    """Collates samples into one batch, and records each stacked array in `stacked`."""

    def __init__(self, pad_to: PadToByKey, allocate: Allocate, *, ragged: bool) -> None:
        self._pad_to, self._allocate, self._ragged = pad_to, allocate, ragged
        self.stacked: list[Stacked] = []

    def stack(self, path: tuple[Any, ...], values: Sequence[Any]) -> Any:
        """Stack numbers and zero-padded arrays, recurse into dicts and tuples, and return anything else as a list.

        `path` is the keys that lead from a sample to these values. In a ragged batch, every array with an axis gives a
        list, so that a key's type does not depend on whether one batch's shapes happen to agree.
        """
        first = values[0]
        if isinstance(first, Mapping):
            if other := next((value for value in values if value.keys() != first.keys()), None):
                raise ValueError(f"the samples of a batch must have the same keys, got {list(first)} and {list(other)}")
            return {key: self.stack((*path, key), [value[key] for value in values]) for key in first}
        if isinstance(first, tuple) and not path:
            return tuple(self.stack(("data", at), column) for at, column in enumerate(zip(*values, strict=True)))
        if all(isinstance(value, Number | np.bool_) for value in values):
            return np.array(values)
        if not all(map(_is_array, values)):
            return list(values)
        arrays = [np.asarray(value) for value in values]
        if self._ragged and any(array.ndim for array in arrays):
            return copied_rows(self._allocate, arrays, np.result_type(*{array.dtype for array in arrays}))
        return self._stack_arrays(path, arrays)

    def _stack_arrays(self, path: tuple[Any, ...], arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        name = ".".join(map(str, path)) or "data"
        if len({array.ndim for array in arrays}) > 1:
            raise ValueError(f"cannot stack {name!r}: got shapes {sorted({array.shape for array in arrays})}")
        longest = tuple(max(sides) for sides in zip(*(array.shape for array in arrays), strict=True))
        shape = list(longest)
        if isinstance(self._pad_to, Mapping):
            if path[0] in self._pad_to:
                shape[-1] = round_up(shape[-1], self._pad_to[path[0]])
        elif shape:
            shape[0] = round_up(shape[0], self._pad_to)
        stacked = self._allocate((len(arrays), *shape), np.result_type(*{array.dtype for array in arrays}))
        for at, array in enumerate(arrays):
            if array.shape[1:] != stacked.shape[2:]:
                stacked[at] = 0
            elif shape:
                stacked[at, len(array) :] = 0
            stacked[at, ...][tuple(slice(side) for side in array.shape)] = array
        padding = stacked.size - sum(array.size for array in arrays)
        self.stacked.append(Stacked(name, stacked.shape, longest, stacked.nbytes, padding * stacked.itemsize))
        return stacked
