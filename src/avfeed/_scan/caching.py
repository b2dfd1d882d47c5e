"""Catalogs in the cache folder: computed by one process of the machine, and shared by all.

An entry is an Arrow IPC file, as `_catalog.catalog_file` describes it.
"""

import re
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial

from avfeed import __version__
from avfeed._base.arrow_files import parse_table, write_table
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.catalog_file import VERSION, Reference, header_of, labelled
from avfeed._storage.cache import entry_path, exclusively, load_entry, store_entry
from avfeed._storage.failures import OUT_OF_REACH

_doubts = ContextVar("doubts", default=0)


def doubt() -> None:
    """Keep the catalogs that this thread is computing out of the cache, since they have a failure that may pass."""
    _doubts.set(_doubts.get() + 1)


def doubt_if_out_of_reach(errors: Iterable[object]) -> None:
    """`doubt`, if any of these errors or causes is of a file that is missing or forbidden."""
    if any(re.search(OUT_OF_REACH, str(getattr(error, "cause", error))) for error in errors):
        doubt()


def cached_catalog(key: str, compute: Callable[[], ItemTable]) -> ItemTable:
    """The catalog under `key` in the cache, computed first if need be. `key` must cover all its inputs.

    If the cache cannot be written, or `compute` calls `doubt`, the catalog stays in private memory.
    """
    path = entry_path("catalog", f"2 {__version__} {VERSION} {key}")
    if (data := load_entry(path)) is None:
        with exclusively(path + ".lock"):
            if (data := load_entry(path)) is None:
                doubts, catalog = _doubts.get(), compute()
                if _doubts.get() != doubts or not _store(path, catalog):
                    return catalog
                del catalog  # or memory would hold it twice
                if (data := load_entry(path, just_stored=True)) is None:  # The cache was cleared just now.
                    return compute()
    table = parse_table(data)
    return ItemTable.restored(table, header_of(table), Reference(path, None))


def _store(path: str, catalog: ItemTable) -> bool:
    return store_entry(path, partial(write_table, labelled(catalog.stored, catalog.header())), replace=False)
