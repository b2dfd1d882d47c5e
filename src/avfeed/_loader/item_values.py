"""Resolves the per-item options, which may be a column name, an attribute name, a function or an array."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import is_valid, to_floats, to_numbers
from avfeed._catalog.arrays import is_number, is_text
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.second_media import written_column
from avfeed._plan.population import Buckets

# A whole number of ticks makes a sample at 8, 16, 22.05, 24, 44.1 and 48 kHz, and a frame at 24, 25, 30, 50 and 60 fps.
TICKS_PER_SECOND = 7_056_000
_MAX_SECONDS = 1e9


def values_of(option: str, stated: Any, data: Any) -> Any:
    """The values for a catalog or a dataset. A catalog's column comes as an Arrow array."""
    if not isinstance(stated, str):
        return stated(data) if callable(stated) else stated
    if not isinstance(data, ItemTable):
        if not hasattr(data, stated):
            raise ValueError(f"{type(data).__name__} has no attribute {stated!r} to take {option} from; pass an array")
        return getattr(data, stated)
    return data.listed_column(column_for(option, written_column(data, stated), data))


def column_for(option: str, name: str, catalog: ItemTable) -> str:
    """Validate the name of the column that an option is taken from."""
    if not catalog.has(name):
        raise ValueError(f"no column {name!r} to take {option} from; there are {catalog.column_names()}")
    return name


def numbers_of(option: str, stated: Any, data: Any) -> Any:
    """`values_of`, for numbers. An empty cell gives NaN."""
    values = values_of(option, stated, data)
    if not (isinstance(stated, str) and isinstance(values, pa.Array)):
        return values
    if not (is_number(values) or pa.types.is_boolean(values.type)):
        raise ValueError(f"{option} must be numbers, but the column {stated!r} holds {values.type}")
    return to_floats(values) if values.null_count else to_numbers(values)


def buckets_of(stated: Any, data: Any) -> Buckets:
    """Each row's bucket. Text is numbered by Arrow, which makes no Python string of each cell."""
    values = values_of("buckets", stated, data)
    if not isinstance(values, pa.Array) or len(values) != len(data):
        return Buckets.of(values, len(data))
    if not (is_number(values) or is_text(values) or pa.types.is_dictionary(values.type)):
        return Buckets.of(values.to_pylist(), len(data))
    encoded = pc.dictionary_encode(values)
    labels = [*encoded.dictionary.to_pylist(), None]
    numbers = to_numbers(encoded.indices)
    return Buckets(np.where(is_valid(encoded), numbers, np.int32(len(labels) - 1)), labels)


def durations_of(catalog: ItemTable) -> NDArray[np.float64]:
    """Each item's length in seconds, for a recipe that does not say how long its rows are."""
    if np.isnan(catalog.seconds()).all():
        raise ValueError(f"max_seconds needs items that have a duration, and these {catalog.kind} items have none")
    return catalog.seconds()


def to_ticks(seconds: NDArray[np.float64]) -> NDArray[np.int64]:
    """Durations as sizes, rounded up. NaN gives 0."""
    ticks: NDArray[np.float64] = np.nan_to_num(seconds).clip(0, _MAX_SECONDS)
    ticks *= TICKS_PER_SECOND
    ticks -= 1e-3  # floating-point noise must not round a whole number up
    np.ceil(ticks, out=ticks)
    return ticks.astype(np.int64)
