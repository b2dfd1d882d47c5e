"""Explains that a manifest's files were not found, which usually means that `root=` is needed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from avfeed._base.arrow import is_valid
from avfeed._base.errors import warn
from avfeed._catalog.table import Table
from avfeed._scan.probing import stamp_if_present

LISTED_BY = "manifest"  # the key in a catalog's `meta` for what listed its files
ROOT_ADVICE = "if its relative paths start in another folder, name that with root= or --root"
_SAMPLE_FILES = 16


def source_name(catalog: Table) -> str:
    """What to call a catalog's source in a message."""
    return str(catalog.meta.get(LISTED_BY) or catalog.root)


def sample_rows(catalog: Table, count: int) -> list[int]:
    """Up to `count` evenly spaced rows that name a file, preferring rows with no error."""
    rows: Sequence[int] | NDArray[np.int64] = range(len(catalog))
    if catalog.array("error") is not None or catalog.array("path").null_count:
        named = is_valid(catalog.array("path"))
        good = named & ~catalog.errors()
        rows = np.flatnonzero(good if good.any() else named)
    return [int(rows[place]) for place in np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(np.int64)]


def missing_files(catalog: Table) -> str | None:
    """If none of a sample of a manifest's files exists, say so, and what to do."""
    if LISTED_BY not in catalog.meta or catalog.store.packed:
        return None
    addresses = list(map(catalog.reader("path"), sample_rows(catalog, _SAMPLE_FILES)))
    if not addresses or any(stamp_if_present("frames", address) is not None for address in addresses):
        return None
    source = catalog.meta[LISTED_BY]
    return f"{source}: no usable items, since its files are not found, such as {addresses[0]}; {ROOT_ADVICE}"


def warn_if_missing(catalog: Table) -> None:
    """Warn if every row has an error because the manifest's files are not found."""
    has_no_good_row = catalog.array("error") is not None and (catalog.errors() | catalog.absent()).all()
    if has_no_good_row and (message := missing_files(catalog)):
        warn(message)
