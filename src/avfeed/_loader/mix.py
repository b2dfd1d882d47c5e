"""`mix`, which combines several sources by weight."""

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
    """Combine several sources into one for `Loader`, and sample from them by weight.

    Each source cycles through its own shuffled epochs, independently of the others. Batches get a `source` key with the
    source name of each row.

    Args:
        sources: A dict from a name to anything that `Loader` accepts as a source, except another mix.
        weights: A dict from each name to its share of the items. With `max_tokens`, `max_seconds`, buckets or
            `shuffle="blocks"`, each batch comes from one source, and the weights are shares of the batches. By default
            all sources have the same weight. A weight of 0 excludes a source.
        batches_per_epoch: The length of an epoch, in batches over all ranks. It must be a multiple of the loader's
            `shape_group`. By default an epoch is as long as all sources together.
        temperature: Use this instead of `weights` to weight each source by `size ** (1 / temperature)`. The size is the
            number of usable items, or of batches where the weights are shares of batches. At 1 the sources keep their
            natural proportions, and higher values even them out.

    Examples:
        >>> books, calls = avfeed.scan("speech/").split(0.8, 0.2)
        >>> both = avfeed.mix({"books": books, "calls": calls}, {"books": 0.7, "calls": 0.3}, batches_per_epoch=20)
        >>> len(avfeed.Loader(both, avfeed.recipes.Waveform(), batch_size=4))
        20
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
