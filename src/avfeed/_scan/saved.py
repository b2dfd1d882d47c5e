"""Opening a saved catalog, and finding its corpus: where it was, or where it has moved to along with the file."""

import pyarrow.compute as pc

from avfeed._catalog import catalog_file
from avfeed._catalog.catalog import Catalog
from avfeed._catalog.paths import choose_base, folder_address
from avfeed._pack.format import Pack, is_pack
from avfeed._storage import join, parent


def load(address: str) -> Catalog:
    table, header, reference = catalog_file.read(address)
    catalog = Catalog._restored(table, header, reference)
    if header["relative_root"] is not None:
        catalog = _relocated(catalog, folder_address(join(parent(address), header["relative_root"])))
    if catalog._has("_shard") and is_pack(catalog._root):
        catalog._pack = Pack(catalog._root)
    return catalog


def _relocated(catalog: Catalog, moved: str) -> Catalog:
    old = catalog._root
    bases = list(dict.fromkeys([moved, old]))
    # If files are found in both places, the new one is a copy in the making.
    catalog._root = choose_base(catalog._array("path"), bases) or old
    if catalog._root != old and (more := catalog._array("expand_wav")) is not None:
        inside = pc.starts_with(more.values, old)
        rebased = pc.replace_substring(more.values, old, catalog._root, max_replacements=1)
        digest, catalog = catalog._digest, catalog._with_more(pc.if_else(inside, rebased, more.values))
        catalog._digest = digest
    return catalog
