"""Concatenating the catalogs of several sources."""

import numpy as np
import pyarrow as pa

from avfeed._base.arrow import from_numbers
from avfeed._base.errors import ManifestError
from avfeed._catalog.arrays import flat, with_column
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.listing import channel_column
from avfeed._catalog.path_cells import MANIFEST_NUMBER, bases_of
from avfeed._catalog.paths import factor
from avfeed._catalog.table import ASSUMED_RATE, SPEED
from avfeed._scan.manifests.rows import concatenated
from avfeed._scan.missing import LISTED_BY


def joined(parts: list[ItemTable], splits: list[str] | None = None) -> ItemTable:
    """Concatenate catalogs, with new row ids. `splits` are the folders of the parts, whose names give `split`."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].kind == "tokens":
        raise ManifestError("several sources of tokens cannot be joined; use avfeed.mix")
    tables = list(map(_standalone, parts))
    for number, name in enumerate(splits or ()):
        if not parts[number].has("split"):
            split = pa.repeat(name.rpartition("/")[2], len(tables[number]))
            tables[number] = tables[number].append_column("split", split)
    kinds = {part.kind for part in parts if not part.absent().all()} or {parts[0].kind}
    kind = kinds.pop() if len(kinds) == 1 else "frames"
    for number, part in enumerate(parts):
        if (part.kind, kind) == ("image", "frames"):
            tables[number] = with_column(tables[number], "num_frames", from_numbers(np.ones(len(part), np.int64)))
    table = concatenated(tables)
    if any(channel_column(part) is not None for part in parts) and not pa.types.is_integer(table["channel"].type):
        raise ManifestError(
            "in some of these sources 'channel' picks a channel, and in others it is a label; use avfeed.mix, or give "
            "it another name with rename={'channel': 'channel_id'}"
        )
    root, names = factor(flat(table["path"]))
    bases, manifest_numbers = _joined_bases(parts)
    if len(bases) > 1:
        table = table.append_column(MANIFEST_NUMBER, manifest_numbers)
    path_names = sorted({name for part in parts for name in part.meta.get("path_names", ())})
    column_names = {old: new for part in parts for old, new in part.meta.get("column_names", {}).items()}
    meta = {"bases": bases, "path_names": path_names, "column_names": column_names}
    if parts[0].classes is not None and all(part.classes == parts[0].classes for part in parts):
        meta["classes"] = parts[0].classes
    if LISTED_BY in parts[0].meta:
        meta[LISTED_BY] = f"{parts[0].meta[LISTED_BY]} and {len(parts) - 1:,} more"
    return ItemTable(with_column(table, "path", names), kind, root=root, meta=meta)


def _standalone(part: ItemTable) -> pa.Table:
    """A catalog's stored columns, with whole addresses and with its constants."""
    names = [name for name in part.stored.column_names if name not in ("row_id", MANIFEST_NUMBER)]
    if part.store.packed:  # Its members open as files, and what places them in a shard means nothing here.
        names = [name for name in names if not name.startswith("_") or name in (SPEED, ASSUMED_RATE)]
    table = with_column(part.stored.select(names), "path", part.column("path"))
    for name, value in part.constants.items():
        table = with_column(table, name, pa.repeat(value, len(part)))
    if "sample_rate" in part.constants:
        table = with_column(table, ASSUMED_RATE, from_numbers(np.ones(len(part), np.uint8)))
    return table


def _joined_bases(parts: list[ItemTable]) -> tuple[list[list[str]], pa.Array]:
    """The distinct lists of bases of these catalogs, and the number of each row's list."""
    distinct: dict[tuple[str, ...], int] = {}
    numbers = []
    for part in parts:
        renumbered = np.array([distinct.setdefault(tuple(bases), len(distinct)) for bases in bases_of(part)], np.int32)
        numbers.append(renumbered[part.numbers(MANIFEST_NUMBER, 0)])
    return list(map(list, distinct)), from_numbers(np.concatenate(numbers))
