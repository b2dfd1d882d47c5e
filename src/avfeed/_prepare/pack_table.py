"""Builds a pack's catalog: every row and column of the source, with the columns that packing changed or added."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._catalog.arrays import flat, with_column
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.second_media import SOURCE_SECONDS
from avfeed._catalog.table import ABSENT, WINDOW_START
from avfeed._pack.format import medium_column
from avfeed._prepare.contents import Contents, file_name

LEFT_OUT = "left out of the pack: "  # what the `error` of such a row starts with


def with_media_causes(reasons: dict[int, str], catalog: ItemTable, media: Mapping[str, ItemTable]) -> dict[int, str]:
    """For each row that is skipped because a second file is missing or corrupt, name that file in the reason."""
    causes: dict[int, str] = {}
    for source, medium in media.items():
        for row in np.flatnonzero(medium.errors() & ~catalog.errors()).tolist():
            name = file_name(medium[row], catalog.root)
            # An absent file may be optional. If it is not, the recipe's reason names its source.
            is_at_fault = not medium.absent()[row] or repr(source) in reasons.get(row, "")
            if is_at_fault and name:
                causes.setdefault(row, f"{name}: {medium[row]['error']}")
    return reasons | causes


def pack_table(
    source: ItemTable,
    media: Mapping[str, ItemTable],
    contents: Contents,
    rows: NDArray[np.int64],
    packed: pa.Table,
    reasons: dict[int, str],
) -> pa.Table:
    """`packed` has the columns that the packers and the shards' writer gave for `rows`."""
    positions = np.full(len(source), -1)
    positions[rows] = np.arange(len(rows))
    spread = pa.array(positions, mask=positions < 0)
    names = source.array("source_path" if source.store.packed else "path")
    hidden = [*contents.own.packer.kept_columns, *filter(source.has, (WINDOW_START, SOURCE_SECONDS, ABSENT))]
    table = _listed_columns(source, names, hidden)
    if source.shown("duration") != "duration" and not source.store.packed:
        table = with_column(table, SOURCE_SECONDS, source.column("duration"))
    if source.has("file_num_frames"):
        table = with_column(table, "file_num_frames", source.column("file_num_frames"))
    errors = {row: LEFT_OUT + reason.removeprefix(LEFT_OUT) for row, reason in reasons.items()}
    error_column = pa.array([errors.get(row) for row in range(len(source))], pa.string())
    for number, medium in enumerate(media.values(), 1):
        names = pa.array([file_name(medium[row], source.root) for row in range(len(source))], pa.large_string())
        listed = _listed_columns(medium, names, [ABSENT]).drop_columns("row_id")
        listed = with_column(listed, "error", pc.coalesce(medium.column("error").cast(pa.string()), error_column))
        for name in listed.column_names:
            table = table.append_column(medium_column(number, name), listed[name])
    path_columns = ["path", *(medium_column(number, "path") for number in range(1, len(media) + 1))]
    for name in sorted(set(packed.column_names) - {"error"}):
        values = flat(packed[name]).take(spread)
        if name in path_columns:  # A row without parts keeps its name.
            values = pc.coalesce(values.cast(pa.large_string()), table[name].chunk(0).cast(pa.large_string()))
        table = with_column(table, name, values)
    return with_column(table, "error", error_column)


def _listed_columns(source: ItemTable, names: pa.Array, hidden: Sequence[str]) -> pa.Table:
    """A table's public columns and some hidden ones, and where each item was."""
    kept = (*source.listed_names(), *hidden)
    columns = {name: names if name == "path" else source.listed_column(name) for name in kept}
    table = with_column(pa.table(columns), "source_path", names)
    for name in ("offset", "duration"):
        if source.array(name) is not None and not source.store.packed:
            table = with_column(table, f"source_{name}", source.array(name))
    return table.drop_columns("offset") if source.has("offset") else table  # Only the span is stored.
