"""Finds the frames to store for a recipe that reads the same frames every epoch, and estimates their fraction."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from avfeed._base.errors import MediaError, muted
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.frame_rows import frame_spans
from avfeed._fill.binding import BoundRecipe, DeclaredRecipe
from avfeed._fill.declaration import Context
from avfeed._fill.media import Media, usable_rows
from avfeed._fill.part import Wanted

_SAMPLED = 8  # rows that are drawn for an estimate


class Shares(NamedTuple):
    """The fractions of a medium that a pack needs, each from 0 to 1."""

    frames: float = 1.0  # that are stored
    decoded: float = 1.0  # frames that are decoded to reach those
    audio: float = 1.0


@dataclass(frozen=True)
class Selection:
    """Draws frames as a loader would. It holds no table, so it is cheap to send to a worker."""

    recipe: DeclaredRecipe

    def bind(self, catalog: ItemTable, tables: Mapping[str, ItemTable]) -> BoundRecipe:
        """Bind the recipe to some rows, whose second media have been scanned."""
        media = Media(catalog)
        media.tables.update(tables)
        with muted():  # Binding it to all rows has given its warnings already.
            return BoundRecipe(self.recipe, Context([media]))


def sampled_shares(bound: BoundRecipe, media: Media) -> dict[str, Shares]:
    """Estimate the shares of each video medium from the draws of a few rows."""
    with muted():
        rows = np.flatnonzero(usable_rows(media.table, bound.declaration.unusable(media)))
    sampled: dict[str, dict[int, tuple[float, float, float]]] = {}
    for row in rows[:: len(rows) // _SAMPLED + 1].tolist():
        with contextlib.suppress(MediaError):  # Packing will list it.
            for source, wanted in bound.wanted(media, row).items():
                sampled.setdefault(source, {})[row] = _amounts(media.tables[source], row, wanted)
    shares = {}
    for source, amounts in sampled.items():
        table = media.tables[source]
        counts = frame_spans(table)[1]
        wholes = counts, counts, np.nan_to_num(table.seconds())
        found = np.array(list(amounts.values()))
        is_fixed = len(set(found[:, 0])) == 1  # Otherwise the amounts grow with an item's length.
        totals = [whole[rows if is_fixed else list(amounts)].mean() for whole in wholes]
        shares[source] = Shares(*np.minimum(found.mean(axis=0) / np.maximum(totals, 1e-9), 1.0).tolist())
    return shares


def _amounts(table: ItemTable, row: int, wanted: Wanted) -> tuple[float, float, float]:
    """The frames that a row stores, those that it decodes, and its seconds of audio."""
    numbers = np.unique(wanted.frames)
    with table.store.open_frames(table, row) as video:
        keyframes = np.append(0, video.keyframes)
    entries = keyframes[np.searchsorted(keyframes, numbers, "right") - 1]
    decoded = numbers + 1 - np.maximum(entries, np.append(0, numbers[:-1] + 1))
    return len(numbers), int(decoded.sum()), sum(stop - start for start, stop in set(wanted.audio))
