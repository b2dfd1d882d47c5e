"""Builds the rows of a Parquet file with embedded media, and chooses the column that becomes `path`."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import from_numbers
from avfeed._catalog.arrays import prefixed
from avfeed._catalog.kinds import FACTS, VIDEO_OR_FRAMES
from avfeed._scan.column_names import plain, recognise
from avfeed._scan.manifests.rows import Rows
from avfeed._storage.parquet_file import MediaColumn, is_list

Kinds = Mapping[MediaColumn, str | None]

_PREFERRED = ("video", "audio", "image", "array")
# Each cell is already cut out, so the row's times, which refer to some longer recording, are only labels.
_LABELS = ("offset", "end", "duration", *FACTS)


def embedded_rows(
    address: str,
    columns: dict[str, pa.Array],
    kinds: Kinds,
    kind: str | None,
    rename: Mapping[str, str],
    media_optional: bool,
) -> Rows:
    """`columns` has addresses in place of the media, and `kinds` says what each media column holds."""
    renamed = {plain(old): new for old, new in rename.items()}
    is_named = "path" in renamed.values()
    if is_named:
        own = next((column for column in kinds if renamed.get(plain(column.name)) == "path"), None)
        if own is None:  # The rows are other files, and the cells are second media.
            return Rows(address, pa.table(columns))
    elif "path" in renamed:  # `rename` would move a new `path` too, so the choice is left to `normalise`.
        own = None
    else:
        singles = {column: found for column, found in kinds.items() if not is_list(columns[column.name].type)}
        own = _best(singles or kinds, kind)

    media = {column.name for column in kinds}
    result = {}
    for name, column in columns.items():
        target = recognise([name], {}, kind).get(name)
        if name in media or plain(name) in renamed:
            result[name] = column
        elif target in _LABELS:
            result[f"stated_{name}" if f"stated_{target}" in result else f"stated_{target}"] = column
        elif plain(name) == "path" or (target == "path" and own is None):  # where the files once were
            result[f"stated_{name}"] = column
        else:
            result[name] = column
    if own is None:  # `normalise` takes a column of a usual name, or asks the user to choose.
        return Rows(address, pa.table(result))

    paths = result[own.name if is_named else "path"] = _own_paths(address, own, columns[own.name], media_optional)
    if kinds[own] == "audio" and f"{own.name}_path" in columns:
        result.setdefault("audio_path", columns[f"{own.name}_path"])
    return Rows(address, pa.table(result), kind=kinds[own], paths_checked=media_optional and not is_list(paths.type))


def _best(kinds: Kinds, kind: str | None) -> MediaColumn | None:
    """The one column that suits the wanted kind best. Of several, one that is named for its kind wins."""
    wanted = ("video", "image") if kind in ("frames", VIDEO_OR_FRAMES) else (kind,)
    best = next((found for found in (*wanted, *_PREFERRED) if found and found in kinds.values()), None)
    columns = [column for column, found in kinds.items() if found == best]
    columns = [column for column in columns if plain(column.name) == best] or columns
    return columns[0] if len(columns) == 1 else None


def _own_paths(address: str, column: MediaColumn, addresses: pa.Array, media_optional: bool) -> pa.Array:
    """The paths of the rows' own files. Those of cells are absolute, so that they are not searched for."""
    if is_list(addresses.type):
        return addresses
    folder, _, file_name = address.rpartition("/")
    if not media_optional:  # An empty cell gets the address that it would have, and so a row with an error.
        numbers = from_numbers(np.arange(len(addresses))).cast(pa.large_string())
        addresses = pc.coalesce(addresses, prefixed(f"{file_name}/{column.folder}/", numbers))
    return pc.if_else(pc.starts_with(addresses, f"{file_name}/"), prefixed(f"{folder}/", addresses), addresses)
