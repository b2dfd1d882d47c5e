"""Catalogs in the cache folder: computed by one process of the machine, and shared by all.

An entry is an Arrow IPC file, as `_catalog.catalog_file` describes it.
"""

from collections.abc import Callable, Iterable
from functools import partial

from avfeed import __version__
from avfeed._base.arrow_files import parse_table, write_table
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.catalog_file import VERSION, Reference, header_of, labelled
from avfeed._storage.cache import compute_for_cache, do_not_cache, entry_path, exclusively, load_entry, store_entry
from avfeed._storage.failures import Unavailable


def do_not_cache_if_unavailable(errors: Iterable[object]) -> None:
    """Call `do_not_cache` if any of these errors is transient, as that of a missing or forbidden file is."""
    if any(isinstance(error, Unavailable) for error in errors):
        do_not_cache()


def cached_catalog(key: str, compute: Callable[[], ItemTable]) -> ItemTable:
    """The catalog under `key` in the cache, computed first if need be. `key` must cover all its inputs.

    If the cache cannot be written, or `compute` calls `do_not_cache`, the catalog stays in private memory.
    """
    path = entry_path("catalog", f"2 {__version__} {VERSION} {key}")
    if (data := load_entry(path)) is None:
        with exclusively(path + ".lock"):
            if (data := load_entry(path)) is None:
                catalog, is_cacheable = compute_for_cache(compute)
                if not is_cacheable or not _store(path, catalog):
                    return catalog
                del catalog  # or memory would hold it twice
                if (data := load_entry(path, just_stored=True)) is None:  # The cache was cleared just now.
                    return compute()
    table = parse_table(data)
    return ItemTable.restored(table, header_of(table), Reference(path, None))


def _store(path: str, catalog: ItemTable) -> bool:
    return store_entry(path, partial(write_table, labelled(catalog.stored, catalog.header())), replace=False)
