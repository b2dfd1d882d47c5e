"""`scan`: from any source to its catalog."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from avfeed._base.errors import ManifestError, MediaError
from avfeed._catalog.catalog import Catalog, ItemTable
from avfeed._catalog.file_store import pin_containers
from avfeed._scan import classes, formats
from avfeed._scan.missing import warn_if_missing
from avfeed._scan.options import Labels, ScanOptions, checked_kind, checked_names, checked_rename, checked_root
from avfeed._scan.scanner import Scanner
from avfeed._storage import Address


def scan(
    source: Address | Iterable[Address] | Iterable[Mapping[str, Any]] | Catalog | pa.Table,
    *,
    kind: str | None = None,
    root: Address | None = None,
    format: str | None = None,
    names: Sequence[str] | None = None,
    labels: Labels = None,
    spans: bool = True,
    rename: Mapping[str, str] | None = None,
    ray: bool | str = False,
) -> Catalog:
    """List and probe a source. A file that cannot be probed keeps its row, with an `error`.

    Args:
        source: a folder, glob, zip, tar, manifest, saved catalog or pack, here or at a URL; a list of paths; or rows,
            as an Arrow table, a pandas frame or a list of dicts.
        kind: what an item is: "video", "audio", "image", "array", or "frames" for a folder of pictures. It is guessed
            if it is left out.
        root: the folder or URL in which relative paths start.
        format: the name of a manifest's format or a corpus's layout, so that nothing is guessed.
        names: the columns of a manifest that has no header.
        labels: "folders" numbers the classes by their sorted folder names. A list of those names fixes the numbers.
        spans: with False, `start`, `end`, `offset` and `duration` are only labels, and each item is its whole file.
        rename: maps a manifest's column names to avfeed's, as in `{"clip": "path"}`.
        ray: probe on a Ray cluster: True, or its address.
    """
    checked_kind(kind)
    catalog = scan_table(
        source, kind=kind, root=root, format=format, names=names, labels=labels, spans=spans, rename=rename, ray=ray
    )
    warn_if_missing(catalog)
    return catalog


def scan_table(
    source: Any,
    *,
    kind: str | None = None,
    root: Address | None = None,
    format: str | None = None,
    names: Sequence[str] | None = None,
    labels: Labels = None,
    spans: bool = True,
    rename: Mapping[str, str] | None = None,
    ray: bool | str = False,
) -> ItemTable:
    """`scan`, for avfeed's own code. It also takes the kind `VIDEO_OR_FRAMES`."""
    options = ScanOptions(
        kind=checked_kind(kind, internal=True),
        rename=checked_rename(rename),
        root=checked_root(root),
        format=formats.checked_format(format),
        names=checked_names(names),
        spans=bool(spans),
        ray=ray,
    )
    classes.check_labels(labels)
    try:
        catalog = Scanner(options).source(source)
    except MediaError as error:  # This is about a manifest or an archive. Items' errors stay in their rows.
        raise ManifestError(str(error)) from error
    pin_containers(catalog)
    return catalog if labels is None else classes.labelled_by_folder(catalog, labels)
