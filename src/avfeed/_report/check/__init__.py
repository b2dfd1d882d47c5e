"""`avfeed.check`: find the bad and the odd items of a corpus before a run does."""

import math
import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from avfeed._base.errors import MediaError, warn
from avfeed._catalog.catalog import ItemTable
from avfeed._pack.format import Pack, is_pack, refuse_other_kind
from avfeed._pack.store import pack_catalog
from avfeed._report.check import children
from avfeed._report.check.decoding import decode_all
from avfeed._report.check.duplicates import find_duplicates
from avfeed._report.check.findings import LEFT_OUT, Findings, oddity_names
from avfeed._report.check.oddities import find_oddities, uses_sound
from avfeed._report.check.report import CheckReport, make_report
from avfeed._report.check.verifying import probe_apart, verified, verify_shards
from avfeed._scan.deferring import Probe, deferring
from avfeed._scan.probing import probe
from avfeed._scan.scan import scan_table
from avfeed._storage import absolute, exists, is_folder


def check(
    source: Any,
    recipe: Any = None,
    *,
    deep: bool = False,
    timeout: float = 60.0,
    drop: Iterable[str] = (),
    kind: str | None = None,
    rename: Mapping[str, str] | None = None,
    ray: bool | str = False,
) -> CheckReport:
    """Probe every item of a source, whatever its manifest states, or hold a pack against its checksums.

    With a `recipe`, the report says what that would leave out. `deep` decodes everything, in child processes; there,
    `timeout` seconds without progress are a hang. `drop` names oddities whose rows are to stay out of the report's
    `catalog`. `source`, `kind`, `rename` and `ray` are as for `scan`.
    """
    dropped = oddity_names(drop, deep)
    if isinstance(recipe, type | str) or not (recipe is None or hasattr(recipe, "select") or callable(recipe)):
        raise TypeError(f"recipe must be a recipe with its options, such as Waveform(); got {recipe!r}")
    if not 0 < timeout < math.inf:
        raise ValueError(f"timeout must be a number of seconds above 0, got {timeout!r}")
    if (needed := getattr(recipe, "kind", None)) and kind and kind != needed and (kind, needed) != ("video", "frames"):
        raise ValueError(f"{type(recipe).__name__} takes items of kind {needed!r}, not {kind!r}; leave the kind out")
    try:
        prober: Probe = partial(probe_apart, timeout) if deep else probe
        listed, unlisted = _listed(source, kind or needed, rename, ray, prober)
        found = Findings(len(listed))
        for error in unlisted:
            found.add_file("archive", error.path, error.cause)
        if not listed.store.packed:
            catalog = verified(listed, found, timeout if deep else None, ray)
        else:
            verify_shards(catalog := listed, found, ray)
        if deep:
            decode_all(catalog, found, uses_sound(recipe), timeout, ray)
    finally:
        children.dismiss()
    find_duplicates(catalog, found, ray)
    catalog = found.marked(catalog)
    find_oddities(catalog, found, recipe)
    if hasattr(recipe, "select") and not found.unusable.all():
        for reason, mask in recipe.select(catalog).items():
            found.add(LEFT_OUT, np.asarray(mask), reason)
    return make_report(catalog, found, dropped, deep)


def _listed(
    source: Any, kind: str | None, rename: Mapping[str, str] | None, ray: bool | str, prober: Probe
) -> tuple[ItemTable, list[MediaError]]:
    """The rows as the source states them, and the archives that gave none."""
    if isinstance(source, str | os.PathLike) and os.fspath(source):
        address = absolute(os.path.expanduser(source))
        if exists(address) and (is_folder(address) or address.endswith("/pack.json")) and is_pack(address):
            refuse_other_kind(pack := Pack(address), kind)
            source = pack_catalog(pack)  # `scan` would stop at the first shard that is missing.
    with deferring(prober) as deferred:
        catalog = scan_table(source, kind=kind, rename=rename, ray=ray)
    if kind is None and (others := [f"{count:,} {name}" for name, count in (+deferred.other_kinds).items()]):
        warn(f"checking {catalog.kind} items only, and not the {' and '.join(others)} files there; --kind chooses")
    return catalog, deferred.unlisted
