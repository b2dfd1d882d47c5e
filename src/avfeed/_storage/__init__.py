"""Bytes at an address: file, archive member, byte range, object store; the cache folder."""

from avfeed._storage.address import Address, absolute, is_remote, join, parent, split_range
from avfeed._storage.blob import Blob
from avfeed._storage.cache import cache_folder, cached_array, cached_bytes, cached_table
from avfeed._storage.cores import usable_cores
from avfeed._storage.listing import list_files, list_names
from avfeed._storage.mapping import map_file
from avfeed._storage.opening import exists, is_folder, local_range, open_blob, prefetch, read_bytes
from avfeed._storage.recent import Recent

__all__ = [
    "Address",
    "Blob",
    "Recent",
    "absolute",
    "cache_folder",
    "cached_array",
    "cached_bytes",
    "cached_table",
    "exists",
    "is_folder",
    "is_remote",
    "join",
    "list_files",
    "list_names",
    "local_range",
    "map_file",
    "open_blob",
    "parent",
    "prefetch",
    "read_bytes",
    "split_range",
    "usable_cores",
]
