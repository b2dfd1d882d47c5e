"""The message for a manifest whose files are not where its paths lead."""

from avfeed._catalog.paths import spread
from avfeed._catalog.table import Table
from avfeed._scan.probing import stamp_if_present

LISTED_BY = "manifest"  # the key in a catalog's `meta` for what listed its files
_LOOKS = 16


def source_name(catalog: Table) -> str:
    """What to call a catalog's source in a message."""
    return str(catalog.meta.get(LISTED_BY) or catalog.root)


def missing_files(catalog: Table) -> str | None:
    """If none of a sample of a manifest's files exists, say so, and what to do."""
    if LISTED_BY not in catalog.meta or catalog.store.packed:
        return None
    addresses = [catalog.root + name for name in spread(catalog.array("path"), _LOOKS)]
    if not addresses or any(stamp_if_present("frames", address) is not None for address in addresses):
        return None
    return (
        f"{catalog.meta[LISTED_BY]}: no usable items, since its files are not found, such as {addresses[0]}; "
        "if its relative paths start in another folder, name that with root= or --root"
    )
