"""Splits a catalog into chunks that are small enough to send to a worker, and reports the rows that are skipped."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import printable
from avfeed._catalog.catalog import ItemTable

_LISTED = 20  # skipped items that a report prints


@dataclass(frozen=True)
class Chunk:
    """Some rows, with a catalog of only those rows. A worker on another machine needs nothing else."""

    rows: NDArray[np.int64]
    catalog: ItemTable
    media: Mapping[str, ItemTable] = field(default_factory=dict, kw_only=True)  # the same rows of second media

    def __len__(self) -> int:
        return len(self.rows)


class Chunks(Sequence[Chunk]):
    """A lazy sequence that builds each chunk on access."""

    def __init__(self, cuts: Sequence[NDArray[np.int64]], make: Callable[[NDArray[np.int64]], Chunk]) -> None:
        self._cuts, self._make = cuts, make

    def __len__(self) -> int:
        return len(self._cuts)

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return Chunks(self._cuts[position], self._make)
        return self._make(self._cuts[position])


def cut(catalog: ItemTable, rows: NDArray[np.int64], step: int, media: Mapping[str, ItemTable] | None = None) -> Chunks:
    """Chunks of `step` rows."""

    def make(rows: NDArray[np.int64]) -> Chunk:
        taken = {source: table.take(rows) for source, table in (media or {}).items()}
        return Chunk(rows, catalog.take(rows), media=taken)

    return Chunks([rows[start : start + step] for start in range(0, len(rows), step)], make)


def unusable(catalog: ItemTable, recipe: Any) -> dict[int, str]:
    """Map each row that is unreadable, or that the recipe would skip, to the reason."""
    error = catalog.reader("error")
    reasons = {row: error(row) for row in np.flatnonzero(catalog.errors()).tolist()}
    for reason, mask in recipe.select(catalog).items():
        for row in np.flatnonzero(mask).tolist():
            reasons.setdefault(row, reason)
    return reasons


def commonest(reasons: Iterable[str]) -> str:
    """The most frequent reasons, with their counts."""
    return "; ".join(f"{reason} ({count:,})" for reason, count in Counter(reasons).most_common(3))


def left_out_lines(left_out: Sequence[tuple[str, str]]) -> list[str]:
    """Return the lines of a report that list the first skipped items."""
    lines = [f"Left out {len(left_out):,}:"] if left_out else []
    lines += [printable(f"  {path}: {reason}") for path, reason in left_out[:_LISTED]]
    if len(left_out) > _LISTED:
        lines.append(f"  and {len(left_out) - _LISTED:,} more, which the report's `left_out` lists")
    return lines
