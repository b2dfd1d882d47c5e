"""Users' own code as a recipe: a function of an item, or a map-style dataset with its collate function."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._catalog.catalog import ItemTable
from avfeed._fill.protocol import Batch
from avfeed._loader.buffers import Pool
from avfeed._loader.shape_warnings import BudgetWarning, PaddingWarning, Stacked
from avfeed._loader.sources import Source
from avfeed._plan.keys import derive, generator, sample_key
from avfeed._plan.plan import check_sizes
from avfeed._plan.widths import PadToByKey, round_up


@dataclass(frozen=True)
class Samples:
    """For a catalog, `function` makes a sample of an item; for a dataset, it collates the samples, if given."""

    function: Callable[..., Any] | None
    of_dataset: bool
    stated_sizes: Any  # a column or attribute's name, a function of the source, an array, or None
    needs_sizes: bool
    pad_to: PadToByKey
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
            if not data.has(sizes):
                raise ValueError(f"no column {sizes!r} to take sizes from; there are {data.column_names()}")
            sizes = data.numbers(sizes, 0)
        elif isinstance(sizes, str):
            sizes = getattr(data, sizes)
        elif callable(sizes):
            sizes = sizes(data)
        # The sizes describe one array, and a dict's first key says which.
        pad_to = next(iter(self.pad_to.values())) if isinstance(self.pad_to, Mapping) else self.pad_to
        return round_up(check_sizes(sizes), pad_to)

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

    def collate(self, samples: list[Any], pool: Pool, key: int) -> Batch:
        if self.of_dataset and self.function is not None:
            token = sample_key.set(derive(key, -4))  # fairseq's collater draws its crops.
            try:
                batch = self.function(samples)
            finally:
                sample_key.reset(token)
        else:
            batch = self._stack_samples(samples, pool)
        return dict(batch) if isinstance(batch, Mapping) else {"data": batch}

    @property
    def collates(self) -> bool:
        """Whether the user's own collate function makes the batch."""
        return self.of_dataset and self.function is not None

    def _stack_samples(self, samples: Sequence[Any], pool: Pool) -> Any:
        if isinstance(self.pad_to, Mapping):
            _check_padded_keys(self.pad_to, samples)
        stacker = _Stacker(self.pad_to, pool)
        batch = stacker.stack((), samples)
        self._padding_warning.check(stacker.stacked)
        return batch


def budget_warning(recipe: object, sources: Sequence[Source], max_tokens: int | None) -> BudgetWarning | None:
    """Return a check that batches fit `max_tokens`, if the user's code could exceed the planned sizes."""
    if max_tokens is None or not isinstance(recipe, Samples) or recipe.collates:
        return None
    return BudgetWarning(sources, max_tokens, stated_sizes=recipe.stated_sizes is not None)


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

    def __init__(self, pad_to: PadToByKey, pool: Pool) -> None:
        self._pad_to, self._pool = pad_to, pool
        self.stacked: list[Stacked] = []

    def stack(self, path: tuple[Any, ...], values: Sequence[Any]) -> Any:
        """Stack numbers and zero-padded arrays, recurse into dicts and tuples, and return anything else as a list.

        `path` is the keys that lead from a sample to these values.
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
        return self._stack_arrays(path, [np.asarray(value) for value in values])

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
        stacked = self._pool.empty((len(arrays), *shape), np.result_type(*{array.dtype for array in arrays}))
        for at, array in enumerate(arrays):
            if array.shape[1:] != stacked.shape[2:]:
                stacked[at] = 0
            elif shape:
                stacked[at, len(array) :] = 0
            stacked[at, ...][tuple(slice(side) for side in array.shape)] = array
        padding = stacked.size - sum(array.size for array in arrays)
        self.stacked.append(Stacked(name, stacked.shape, longest, stacked.nbytes, padding * stacked.itemsize))
        return stacked
