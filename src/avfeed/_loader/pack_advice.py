"""Advice for `Loader.stats`: to pack a source, with the estimated cost, or to read remote data in blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from avfeed._loader.block_prefetch import can_gather
from avfeed._loader.sources import Source
from avfeed._plan.batching import Batching

if TYPE_CHECKING:
    from avfeed._prepare.estimate import Estimate


def block_advice(sources: Sequence[Source], batching: Batching) -> list[str]:
    """A line if blocks would save requests, and can go with the loader's other options."""
    if not batching.shuffle or batching.in_blocks or batching.shape_group > 1 or sources[0].weights is not None:
        return []
    if not any(source.catalog is not None and can_gather(source, [source.catalog]) for source in sources):
        return []
    return ['each item is a request to the object store; shuffle="blocks" fetches dozens of items per request']


class PackAdvice:
    """Estimates the cost of packing, lazily and once: it opens a few files, and `stats` may be read at every step."""

    def __init__(self, sources: Sequence[Source], recipe: object) -> None:
        self._sources, self._recipe = sources, recipe

    def lines(self, read_seconds: float) -> list[str]:
        """A line for each source that can be packed. Packing too must wait `read_seconds` for each item."""
        lines = []
        for source, cost in self._estimates:
            whose = f"a pack of {source.name!r}" if source.name else "the pack"
            cost = replace(cost, work=cost.work + read_seconds * len(source))
            lines.append(f"most of the work is reading and decoding, which `avfeed pack` cuts; {whose} takes {cost}")
        return lines

    @cached_property
    def _estimates(self) -> list[tuple[Source, Estimate]]:
        from avfeed._prepare.estimate import estimate  # It loads FFmpeg, which is slow.

        return [
            (source, cost)
            for source in self._sources
            if source.catalog is not None and not source.catalog.store.packed
            if (cost := estimate(self._recipe, source.catalog))
        ]
