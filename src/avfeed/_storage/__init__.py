"""Reads bytes from files, archive members, byte ranges and object stores, and manages the cache folder."""

from avfeed._storage.address import Address, absolute, is_remote, join, parent, split_range
from avfeed._storage.blob import Blob
from avfeed._storage.cache import cache_folder, cached_array, cached_bytes, cached_table, stored_array
from avfeed._storage.known_objects import expect, known_addresses, with_known_objects
from avfeed._storage.listing import exists, is_folder, list_files, list_names, locate, refuse_unlistable, versions_in
from avfeed._storage.opening import local_range, open_blob, prefetch, prefetch_all, prefetch_if_small, read_bytes
from avfeed._storage.remote import forget_remote
from avfeed._storage.stores import traffic
from avfeed._storage.writing import delete, refuse_unwritable, upload, write_bytes

__all__ = [
    "Address",
    "Blob",
    "absolute",
    "cache_folder",
    "cached_array",
    "cached_bytes",
    "cached_table",
    "delete",
    "exists",
    "expect",
    "forget_remote",
    "is_folder",
    "is_remote",
    "join",
    "known_addresses",
    "list_files",
    "list_names",
    "local_range",
    "locate",
    "open_blob",
    "parent",
    "prefetch",
    "prefetch_all",
    "prefetch_if_small",
    "read_bytes",
    "refuse_unlistable",
    "refuse_unwritable",
    "split_range",
    "stored_array",
    "traffic",
    "upload",
    "versions_in",
    "with_known_objects",
    "write_bytes",
]
