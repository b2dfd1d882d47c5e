"""Validates and normalises the arguments of `Loader`."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from avfeed._fill.binding import DeclaredRecipe, bind
from avfeed._fill.protocol import Recipe
from avfeed._loader.collate import Samples
from avfeed._loader.sources import is_dataset
from avfeed._plan.batching import Batching
from avfeed._plan.widths import PadToByKey
from avfeed._scan.options import READING


def check_options(
    output: str, on_error: str, max_failure_share: float, timeout: float | None, transform: object
) -> None:
    """Validate the options that do not depend on the source or the recipe."""
    if output not in ("numpy", "torch"):
        raise ValueError(f'output must be "numpy" or "torch", got {output!r}')
    if on_error not in ("replace", "raise"):
        raise ValueError(f'on_error must be "replace" or "raise", got {on_error!r}')
    if not 0 <= max_failure_share <= 1:
        raise ValueError(f"max_failure_share must be from 0 to 1, got {max_failure_share!r}")
    if timeout is not None and not 0 < timeout < 1e6:
        raise ValueError(f"timeout must be a positive number of seconds, or None, got {timeout!r}")
    if transform is not None and not callable(transform):
        raise TypeError(f"transform must be a function (batch, rng) -> batch, got {transform!r}")


def which_are_datasets(sources: Mapping[str, Any], recipe: Any, scan_options: Mapping[str, Any]) -> list[bool]:
    """Return, for each source, whether it is a map-style dataset.

    A list of dicts is a dataset, unless a `Recipe` or one of `scan`'s options shows that it is a table of rows.
    """
    given = [name for name, value in scan_options.items() if value is not READING[name]]
    records_are_rows = bool(given) or (isinstance(recipe, Recipe) and not callable(recipe))
    datasets = [is_dataset(source, records_are_rows=records_are_rows) for source in sources.values()]
    if given and any(datasets):
        raise ValueError(f"{given[0]}= is for a source to scan, and not for a map-style dataset")
    return datasets


def as_recipe(recipe: Any, datasets: list[bool], sizes: Any, batching: Batching, pad_to: PadToByKey) -> Any:
    """Normalise the `recipe` argument to a `Recipe`, or to `Samples` for a function or a dataset."""
    if isinstance(recipe, type) and hasattr(recipe, "fill"):
        raise TypeError(f"pass a recipe, not its class: {recipe.__name__}()")
    if batching.ragged and pad_to is not None:
        raise ValueError("ragged=True pads nothing, so it cannot go with pad_to")
    if any(datasets):
        if not all(datasets):
            raise ValueError("a mix holds either datasets or sources to scan, not both")
        if recipe is not None and not callable(recipe):
            raise TypeError(f"a map-style dataset goes with its collate function, not with {recipe!r}")
    elif isinstance(recipe, Recipe):
        if sizes is not None:
            raise ValueError(f"sizes= is for functions and datasets; {type(recipe).__name__} gives its own")
        if batching.ragged and not isinstance(recipe, DeclaredRecipe):
            raise ValueError(
                f"{type(recipe).__name__} lays out arrays of one shape, so it cannot go with ragged=True; "
                "use a Sample or a function"
            )
        if pad_to is None or (isinstance(recipe, DeclaredRecipe) and bind(recipe, []).declaration.takes_pad_to):
            return recipe
        if not (dataclasses.is_dataclass(recipe) and hasattr(recipe, "pad_to")):
            raise ValueError(f"{type(recipe).__name__} pads nothing, so pad_to= does not apply")
        if isinstance(pad_to, Mapping):
            raise ValueError(f"{type(recipe).__name__} takes pad_to as a number or a list, not by key; got {pad_to}")
        return dataclasses.replace(recipe, pad_to=pad_to)
    elif not callable(recipe):
        missing = [name for name in ("kind", "select", "sizes", "layout", "fill") if not hasattr(recipe, name)]
        raise TypeError(
            f"recipe must be a Sample, one of avfeed.recipes, a function (item, rng) -> dict, or a Recipe; {recipe!r} "
            f"lacks {', '.join(missing)}"
        )
    return Samples(recipe, any(datasets), sizes, batching.budgeted, pad_to, batching.ragged)


def check_item_values(mixed: bool, **options: Any) -> None:
    """Validate the form of per-item options, such as `weights` and `buckets`."""
    for name, stated in options.items():
        if isinstance(stated, Mapping):
            hint = "; the sources of a mix are weighted in mix(weights=)" if mixed and name == "weights" else ""
            raise ValueError(f"{name} must be a column's name or have one value for each item, got a dict{hint}")
        fits_any_source = stated is None or stated is True or isinstance(stated, str) or callable(stated)
        if mixed and not fits_any_source:
            raise ValueError(
                f"an array of {name} fits only one source; in a mix, name a column that each source has "
                "(Catalog.with_columns adds one), or give a function of the source"
            )


def in_items(batching: Batching, samples: int) -> Batching:
    """Convert batch sizes from the rows that users count to the plan's items, each of which fills `samples` rows."""
    if samples == 1:
        return batching
    multiple = batching.batch_multiple

    def items(size: int) -> int:
        if size % samples or size % multiple:
            raise ValueError(f"batch_size {size} must divide by samples_per_item ({samples}) and by batch_multiple")
        return size // samples

    size = batching.batch_size
    if isinstance(size, Mapping):
        size = {label: items(rows) for label, rows in size.items()}
    elif size is not None or batching.max_seconds is None:
        size = items(size or samples)
    # Only under `max_seconds` does the plan choose the number of items. A `batch_size` was checked above.
    in_plan = 1 if batching.max_seconds is None else multiple // math.gcd(multiple, samples)
    return dataclasses.replace(batching, batch_size=size, batch_multiple=in_plan)
