"""Makes a loader's next batches without moving it, and says where each row came from."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from avfeed._catalog.item import TableItem
from avfeed._fill.protocol import Batch
from avfeed._loader.buffers import Pool, PrivateMemory
from avfeed._loader.device import Tensors
from avfeed._loader.loader import Loader
from avfeed._loader.sources import Source


@dataclass(frozen=True)
class Origin:
    """One row of a source."""

    source: Source
    index: int

    @property
    def item(self) -> TableItem | None:
        return None if self.source.catalog is None else self.source.catalog[self.index]

    @property
    def name(self) -> str:
        """The file, below the corpus's folder. In a pack, the file that was packed."""
        if (item := self.item) is None:
            return self.source.path(self.index)
        return str(item.get("source_path") or item.path.removeprefix(item.catalog.root) or item.path)


@dataclass(frozen=True)
class Row:
    """One row of a batch."""

    number: int
    values: dict[str, Any]
    planned: Origin
    loaded: Origin  # a stand-in, if the planned item was bad
    key: int  # of its random choices
    cause: str | None  # why the planned item was bad
    filler: bool


@dataclass(frozen=True)
class Taken:
    """A batch, with tensors as arrays and nested keys as "outer.inner"."""

    step: int
    values: Batch
    types: dict[str, str]  # of the arrays, as they were before that
    rows: list[Row]


def next_batches(loader: Loader, count: int) -> Iterator[Taken]:
    """The batches from the loader's position on, up to the end of its epoch.

    This runs the loader's own job on this thread, since only the job's draft knows which item stood in for a bad one.
    """
    builder, pool, stream = loader._builder, Pool(PrivateMemory()), loader._schedule.stream(loader._position)
    for step, plan in enumerate(islice(stream, min(count, loader.steps_left)), loader.step):
        pending, result = builder.begin(plan, pool, None)
        builder.fill(pending, result, range(len(plan.rows)))
        batch = builder.finish(plan, pending, result, None).batch
        if finish := loader._resources.finish_on_device:
            batch = finish(Tensors()(batch))
        flat = dict(_flattened("", batch))
        types = {name: str(v.dtype).removeprefix("torch.") for name, v in flat.items() if hasattr(v, "dtype")}
        values = {name: _as_array(value) for name, value in flat.items()}
        causes = {(source, row): error.cause or error.path for source, row, error in result.failures}
        places = _places(plan.rows.tolist(), builder._samples, values.get("index"))
        by_row = {name: value for name, value in values.items() if _length(value) == len(places)}
        rows = []
        for number, at in enumerate(places):
            source, planned, loaded = pending.source_at(at), plan.rows.item(at), pending.rows.item(at)
            rows.append(
                Row(
                    number,
                    {name: _as_array(value[number]) for name, value in by_row.items()},
                    Origin(builder.sources[source], planned),
                    Origin(builder.sources[source], loaded),
                    plan.keys.item(at),
                    causes[source, planned] if loaded != planned else None,
                    not plan.valid[at],
                )
            )
        yield Taken(step, values, types, rows)


def _places(planned: list[int], samples: int, index: Any) -> list[int]:
    """Each row's place among the planned items. A transform that drops or reorders rows says so in `index`."""
    places = np.arange(len(planned)).repeat(samples).tolist()
    given = index.tolist() if isinstance(index, np.ndarray) and index.ndim == 1 else None
    if given is None or given == [planned[at] for at in places] or not set(given) <= set(planned):
        return list(places)
    return [planned.index(row) for row in given]


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    # A collate function gives the fields of tuples as a list.
    fields = isinstance(value, tuple) or (name == "data" and isinstance(value, list))
    if isinstance(value, Mapping) or (fields and any(hasattr(inner, "shape") for inner in value)):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(f"{name}.{key}" if name else str(key), inner)
    else:
        yield name, value


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim) else None


def _as_array(value: Any) -> Any:
    if (torch := sys.modules.get("torch")) is None or not torch.is_tensor(value):
        return value
    tensor = value.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()
