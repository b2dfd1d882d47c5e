"""Opens a saved catalog and finds its media, which may have moved together with the file."""

import pyarrow.compute as pc

from avfeed._base.errors import ManifestError, MediaError
from avfeed._catalog import catalog_file
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.paths import choose_base, folder_address
from avfeed._catalog.second_media import moved_bases
from avfeed._pack.format import is_pack
from avfeed._pack.store import attach_pack
from avfeed._scan.missing import LISTED_BY
from avfeed._storage import is_folder, join, list_names, parent
from avfeed._storage.address import split_archives


def load(address: str) -> ItemTable:
    table, header, reference = catalog_file.read(address)
    catalog = ItemTable.restored(table, header, reference)
    catalog.meta.pop(LISTED_BY, None)  # `root=` cannot help a saved catalog.
    if header["relative_root"] is not None:
        catalog = _relocated(catalog, folder_address(join(parent(address), header["relative_root"])))
    if catalog.has("_shard") and is_pack(catalog.root):
        attach_pack(catalog, address)
    return catalog


def holds_pack(address: str) -> bool:
    """`is_pack`, but an archive that cannot be opened, in which every name seems to exist, raises its own error."""
    found = is_pack(address)
    if found and split_archives(address) and is_folder(address):
        try:
            list_names(address)
        except MediaError as error:
            raise ManifestError(str(error)) from error
    return found


def _relocated(catalog: ItemTable, moved: str) -> ItemTable:
    old = catalog.root
    bases = list(dict.fromkeys([moved, old]))
    # If files are found in both places, the new one is an unfinished copy.
    catalog.root = choose_base(catalog.array("path"), bases) or old
    if catalog.root != old and "bases" in catalog.meta:
        catalog.meta["bases"] = [moved_bases(folders, old, catalog.root) for folders in catalog.meta["bases"]]
    if catalog.root != old and (more := catalog.array("expand_wav")) is not None:
        inside = pc.starts_with(more.values, old)
        rebased = pc.replace_substring(more.values, old, catalog.root, max_replacements=1)
        digest, catalog = catalog.digest, catalog.with_expansions(pc.if_else(inside, rebased, more.values))
        catalog.digest = digest
    return catalog
