"""The other files that a recipe reads for each row: those that a column names, or that share the stem of `path`."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import from_numbers, to_numbers
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.kinds import VIDEO_OR_FRAMES
from avfeed._fill.binding import BoundRecipe, DeclaredRecipe
from avfeed._fill.declaration import Context
from avfeed._fill.media import Media
from avfeed._fill.output import Output
from avfeed._report.check.findings import Findings
from avfeed._report.check.verifying import probed_facts
from avfeed._report.outputs import is_optional
from avfeed._scan.medium_catalogs import scan_medium


class CheckedMedia(Media):
    """A source whose second media are probed in child processes, if there is a `timeout`, and videos thoroughly."""

    def __init__(self, table: ItemTable, timeout: float | None, ray: bool | str) -> None:
        super().__init__(table, ray=ray)
        self._timeout = timeout

    def scan(self, source: str, kind: str) -> ItemTable:
        is_own_probe = self._timeout is not None or kind == VIDEO_OR_FRAMES
        if source not in self.tables and is_own_probe and not self.table.store.packed:
            self.tables[source] = scan_medium(self.table, source, kind, probe_files=partial(self._probe, self._timeout))
        return super().scan(source, kind)

    def _probe(self, timeout: float | None, kind: str, root: str, names: pa.Array) -> pa.Table:
        return pa.table(probed_facts(kind, root, names, timeout, self._ray))


def bind_to(recipe: DeclaredRecipe, media: Media) -> BoundRecipe:
    """Bind a recipe, which scans the second media that are not yet in `media.tables`."""
    return BoundRecipe(recipe, Context([media]))


def with_catalog(media: Media, catalog: ItemTable) -> Media:
    """The same second media, beside another version of their catalog."""
    other = Media(catalog)
    other.tables = media.tables | other.tables
    return other


def second_tables(media: Media) -> dict[str, ItemTable]:
    return {source: table for source, table in media.tables.items() if table is not media.table}


def add_second_errors(table: ItemTable, readers: Sequence[Output], found: Findings) -> None:
    """List the files that could not be probed. A sidecar may be missing if it is optional; an empty cell names none."""
    absent, errors = table.absent(), table.column("error")
    if not all(map(is_optional, readers)):
        is_named = to_numbers(pc.binary_length(table.column("path"))) > len(table.root)
        found.add("missing", absent & is_named, "no such file")
    broken = np.flatnonzero(table.errors() & ~absent)
    found.add_errors(errors.take(from_numbers(broken)), broken)
