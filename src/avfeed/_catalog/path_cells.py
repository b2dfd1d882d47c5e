"""Resolves a column of paths, as the manifest wrote them, to addresses.

A relative path starts from one of the table's base folders. `meta["bases"]` has a list of bases per manifest. If the
rows come from several manifests, the column `_manifest` says which list a row uses.
"""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import from_numbers, from_strings, is_valid, to_numbers
from avfeed._catalog.arrays import cell_reader, is_list, is_text
from avfeed._catalog.file_lists import FILES, files_in_cell
from avfeed._catalog.json_column import is_json
from avfeed._catalog.paths import PLACEHOLDER, SAMPLE_FILES, candidates, choose_base, find_base, folder_address, spread
from avfeed._catalog.table import Table
from avfeed._storage import is_remote, join

MANIFEST_NUMBER = "_manifest"

Lister = Callable[[int], list[str]]

_LIKE_A_PATH = re.compile(r"\.[A-Za-z]\w{0,11}(:\d+:\d+)?$|^\S*[/\\]\S*$")
_PREFIX = re.compile(f"^(file://|{PLACEHOLDER})")


def bases_of(table: Table) -> list[list[str]]:
    """For each manifest of the table, the folders in which relative paths may start, best first."""
    return table.meta.get("bases") or [candidates(table.root)]


def column_lister(table: Table, source: str) -> Lister:
    """A function from a row to the addresses of the files that its cell names."""
    return table.memo(("column lister", source), lambda: _make_lister(table, source))


def _make_lister(table: Table, source: str) -> Lister:
    cells = _path_cells(table, source)
    read_cell, manifests = cell_reader(cells), table.numbers(MANIFEST_NUMBER, 0)

    def names_in(row: int) -> list[str]:
        names = files_in_cell(cell := read_cell(row))
        if names is None:
            raise _no_paths(table, source, f"but values such as {cell!r:.80}")
        return list(map(_tidy, names))

    filled = is_valid(cells) & (to_numbers(pc.binary_length(cells)) > 0 if is_text(cells) else True)
    bases = []
    for number, folders in enumerate(bases_of(table)):
        rows = from_numbers(np.flatnonzero(filled & (manifests == number)))
        names = [name for row in spread(rows, SAMPLE_FILES) for name in names_in(int(row))[:1]]
        if names and not any(map(_LIKE_A_PATH.search, names)) and not any(find_base(n, folders) for n in names[:16]):
            raise _no_paths(table, source, f"but values such as {names[0][:80]!r}")
        bases.append(_narrowed(folders, names))
    return lambda row: [_address(name, bases[manifests.item(row)]) for name in names_in(row)]


def _address(name: str, folders: list[str]) -> str:
    base = find_base(name, folders) if len(folders) > 1 and _is_relative(name) else None
    address = join(base or folders[0], name)
    return folder_address(address)[:-1] if "./" in address or address.endswith("/") else address


def _path_cells(table: Table, source: str) -> pa.Array:
    """A column of text, or of lists. A CSV's column names are lower case in the catalog."""
    public = table.column_names()
    name = source if source in (*public, FILES) else source.lower()
    if name not in (*public, FILES):
        raise ValueError(f"no column {source!r}; there are {public}. A suffix starts with a dot, as in '.npy'")
    cells = table.column(name)
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_struct(cells.type) and cells.type.get_field_index("path") >= 0:
        cells = pc.struct_field(cells, "path")  # as Hugging Face writes its audio and video columns
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), pa.string())
    if not (is_text(cells) or is_list(cells) or is_json(cells)):
        raise _no_paths(table, source, f"but {cells.type}")
    return cells


def _no_paths(table: Table, source: str, instead: str) -> ValueError:
    return ValueError(f"column {source!r} holds no paths, {instead}; the columns are {table.column_names()}")


def _narrowed(bases: list[str], sample: list[str]) -> list[str]:
    """The one base that holds a sample of the names, or all bases if each name must be looked up."""
    relative = list(filter(_is_relative, sample))
    base = choose_base(from_strings(relative), bases) if relative else None
    return bases if base is None else [base]


def _tidy(name: str) -> str:
    """Rewrite a path as `_scan.manifest_catalogs` rewrites the column `path`."""
    if "/" not in name:
        name = name.replace("\\", "/")
    return _PREFIX.sub("", name)


def _is_relative(name: str) -> bool:
    return not name.startswith("/") and not is_remote(name)
