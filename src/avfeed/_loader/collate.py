"""Users' own code as a recipe: a function of an item, or a map-style dataset with its collate function."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._catalog.catalog import ItemTable
from avfeed._fill.protocol import Batch
from avfeed._loader.buffers import Pool
from avfeed._plan.keys import derive, generator, sample_key
from avfeed._plan.plan import check_sizes
from avfeed._plan.widths import PadTo, round_up


@dataclass(frozen=True)
class Samples:
    """For a catalog, `function` makes a sample of an item; for a dataset, it collates the samples, if given."""

    function: Callable[..., Any] | None
    of_dataset: bool
    stated_sizes: Any  # a column or attribute's name, a function of the source, an array, or None
    needs_sizes: bool
    pad_to: PadTo
    kind = None

    def select(self, data: Any) -> dict[str, NDArray[np.bool_]]:
        return {}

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
        return round_up(check_sizes(sizes), self.pad_to)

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
            batch = self._stack("sample", samples, pool)
        return dict(batch) if isinstance(batch, Mapping) else {"data": batch}

    def _stack(self, name: str, values: Sequence[Any], pool: Pool) -> Any:
        """Stack numbers, and arrays with zeros after their ends; go into dicts and tuples; list all else."""
        first = values[0]
        if isinstance(first, Mapping):
            if other := next((value for value in values if value.keys() != first.keys()), None):
                raise ValueError(f"the samples of a batch must have the same keys, got {list(first)} and {list(other)}")
            return {key: self._stack(key, [value[key] for value in values], pool) for key in first}
        if isinstance(first, tuple) and name == "sample":
            return tuple(self._stack("field", column, pool) for column in zip(*values, strict=True))
        if all(isinstance(value, Number | np.bool_) for value in values):
            return np.array(values)
        tensor = getattr(sys.modules.get("torch"), "Tensor", np.ndarray)
        if not all(isinstance(value, np.ndarray | tensor) for value in values):
            return list(values)
        arrays = [np.asarray(value) for value in values]
        if len({array.ndim for array in arrays}) > 1:
            raise ValueError(f"cannot stack {name!r}: got shapes {sorted({array.shape for array in arrays})}")
        shape = [max(sides) for sides in zip(*(array.shape for array in arrays), strict=True)]
        if shape and self.pad_to is not None:
            shape[0] = round_up(shape[0], self.pad_to)
        stacked = pool.empty((len(arrays), *shape), np.result_type(*{array.dtype for array in arrays}))
        for at, array in enumerate(arrays):
            if array.shape[1:] != stacked.shape[2:]:
                stacked[at] = 0
            elif shape:
                stacked[at, len(array) :] = 0
            stacked[at, ...][tuple(slice(side) for side in array.shape)] = array
        return stacked
