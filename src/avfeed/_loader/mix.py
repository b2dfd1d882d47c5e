"""The description of a weighted mix of sources."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from avfeed._base.arguments import check_count, check_positive


@dataclass(frozen=True)
class MixOptions:
    """The validated arguments of `mix`. Names are sorted, so the order in which they were given changes nothing."""

    sources: dict[str, Any]
    weights: dict[str, float]
    batches_per_epoch: int | None
    temperature: float | None = None  # if set, the sources' sizes decide, and not `weights`


@dataclass(frozen=True, repr=False)
class Mix:
    """Several named sources with their sampling weights. `mix` creates one, and `Loader` accepts it as a source."""

    _options: MixOptions

    def __repr__(self) -> str:
        return repr(self._options).replace(MixOptions.__name__, "Mix", 1)


def options_of(source: object) -> MixOptions | None:
    """Return the options of a mix, or None for any other source."""
    return source._options if isinstance(source, Mix) else None


def mix(
    sources: Mapping[str, Any],
    weights: Mapping[str, float] | None = None,
    batches_per_epoch: int | None = None,
    *,
    temperature: float | None = None,
) -> Mix:
    """Combine named sources into one for `Loader`. Each cycles through its own epochs independently.

    Args:
        sources: anything that `Loader` takes, by name. Batches gain a `source` key with each row's name.
        weights: shares of the items or, under a budget or with buckets, of the batches. Equal by default; 0 leaves a
            source out.
        batches_per_epoch: the length of an epoch, over all ranks together. By default, that of all sources summed.
        temperature: in place of `weights`, shares in proportion to each source's size to the power 1 / temperature.
            The size is its number of usable items or, where the shares are of batches, of its batches. At 1 the
            sources keep their proportions; higher values even them out.
    """
    if not isinstance(sources, Mapping) or not sources or not all(isinstance(name, str) for name in sources):
        raise ValueError(
            f'mix takes sources by name, such as {{"books": "books/", "calls": "calls/"}}, got {sources!r}'
        )
    if any(isinstance(source, Mix) for source in sources.values()):
        raise ValueError("a mix cannot hold another mix; list its sources here and multiply the weights")
    if temperature is not None:
        check_positive("temperature", temperature)
        if weights is not None:
            raise ValueError("temperature sets the weights from the sources' sizes, so give only one of the two")
    if weights is None:
        weights = dict.fromkeys(sources, 1.0)
    if not isinstance(weights, Mapping) or set(weights) != set(sources):
        raise ValueError(f"weights must have the names of the sources, {sorted(sources)}, got {weights!r}")
    if not all(isinstance(w, Real) and 0 <= w < math.inf for w in weights.values()) or not any(weights.values()):
        raise ValueError(f"weights must be finite, not negative and not all 0, got {dict(weights)}")
    if batches_per_epoch is not None:
        batches_per_epoch = check_count("batches_per_epoch", batches_per_epoch)
    names = sorted(name for name in sources if weights[name])
    used_sources = {name: sources[name] for name in names}
    used_weights = {name: float(weights[name]) for name in names}
    return Mix(MixOptions(used_sources, used_weights, batches_per_epoch, temperature))
