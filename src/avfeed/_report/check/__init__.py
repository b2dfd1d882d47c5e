"""`avfeed.check`: finds the corrupt and unusual items of a dataset before training."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from avfeed._base.errors import MediaError
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.kinds import PICTURE_KINDS, VIDEO_OR_FRAMES
from avfeed._catalog.second_media import holds_path
from avfeed._fill.arrays import ArrayOutput
from avfeed._fill.binding import scan_kind
from avfeed._fill.media import Media
from avfeed._fill.output import Output
from avfeed._pack.format import Pack, refuse_other_kind
from avfeed._pack.store import pack_catalog
from avfeed._report.check.decoding import Decoding, decode_all
from avfeed._report.check.duplicates import find_duplicates
from avfeed._report.check.findings import LEFT_OUT, Findings, oddity_names
from avfeed._report.check.oddities import Needs, find_oddities, find_soundtrack_flaws, needs_of_other, needs_of_outputs
from avfeed._report.check.report import CheckReport, make_report
from avfeed._report.check.second_media import CheckedMedia, add_second_errors, bind_to, second_tables, with_catalog
from avfeed._report.check.verifying import probe_isolated, verified, verify_shards
from avfeed._report.outputs import declared_outputs
from avfeed._scan import children
from avfeed._scan.deferring import Probe, deferring
from avfeed._scan.missing import warn_if_missing
from avfeed._scan.options import Labels
from avfeed._scan.probing import probe
from avfeed._scan.saved import holds_pack
from avfeed._scan.scan import scan_table
from avfeed._storage import Address, absolute, is_folder, locate

_ACCEPTED_KINDS = {"frames": ("frames", "video"), VIDEO_OR_FRAMES: PICTURE_KINDS}  # by what a recipe scans for


def check(
    source: Any,
    recipe: Any = None,
    *,
    deep: bool = False,
    timeout: float = 60.0,
    drop: Iterable[str] = (),
    kind: str | None = None,
    root: Address | None = None,
    format: str | None = None,
    names: Sequence[str] | None = None,
    labels: Labels = None,
    spans: bool = True,
    rename: Mapping[str, str] | None = None,
    ray: bool | str = False,
) -> CheckReport:
    """Find the corrupt and unusual items of a dataset.

    Every file is opened and validated against the metadata in its manifest. A pack is validated against its
    checksums. A *bad* item cannot be loaded. An *oddity*, such as a duplicate, loads but may be unwanted.

    Args:
        source: Anything that [`scan`][avfeed.scan] accepts.
        recipe: With a recipe, the report also lists the items that the recipe would skip. Sample rates and frame rates
            are compared with the recipe's, and the other files that its outputs read are checked too.
        deep: Decode every sample, frame, token and array, in child processes.
        timeout: With `deep`, the seconds without progress after which a decoder counts as hung.
        drop: Names of oddities, such as `"duplicate"` or `"silence"`. Items that have one are excluded from the
            report's `catalog`.
        kind: The type of the items, as in `scan`. By default it follows from the recipe or the files.
        root: The folder or URL that relative paths start from, as in [`scan`][avfeed.scan].
        format: The manifest format or corpus layout, as in `scan`.
        names: The column names of a manifest that has no header, as in `scan`.
        labels: How to derive class labels from folder names, as in `scan`.
        spans: Whether to cut items to their start and end columns, as in `scan`.
        rename: New names for manifest columns, as in `scan`.
        ray: Run on a Ray cluster: `True`, or the cluster's address. The report is the same.

    Returns:
        A report with each problem, and a catalog of the good items.

    Examples:
        >>> report = avfeed.check("speech/train.tsv", drop=["duplicate"])
        >>> report.ok
        True
        >>> loader = avfeed.Loader(report.catalog, avfeed.recipes.Waveform(), batch_size=4)
    """
    dropped = oddity_names(drop, deep)
    if isinstance(recipe, type | str) or not (recipe is None or hasattr(recipe, "select") or callable(recipe)):
        raise TypeError(f"recipe must be a recipe with its options, such as Waveform(); got {recipe!r}")
    if not 0 < timeout < math.inf:
        raise ValueError(f"timeout must be a number of seconds above 0, got {timeout!r}")
    needed = scan_kind(recipe)
    if needed and kind and kind not in _ACCEPTED_KINDS.get(needed, (needed,)):
        name = type(recipe).__name__
        raise ValueError(f"{name} takes items of kind {recipe.kind!r}, not {kind!r}; leave the kind out")
    child_timeout = timeout if deep else None
    try:
        prober: Probe = partial(probe_isolated, timeout) if deep else probe
        reading = {"root": root, "format": format, "names": names, "labels": labels, "spans": spans, "rename": rename}
        listed, unlisted = _listed(source, kind or needed, {**reading, "ray": ray}, prober)
        found = Findings(len(listed))
        for error in unlisted:
            found.add_file("archive", error.path, error.cause)
        if listed.store.packed:
            catalog = listed
            verify_shards(catalog, found, ray)
        else:
            catalog = verified(listed, found, child_timeout, ray)
        media, outputs = CheckedMedia(found.marked(catalog), child_timeout, ray), declared_outputs(recipe)
        if outputs is not None and not found.unusable.all():
            outputs = bind_to(recipe, media).outputs
        checked = _checked_media(catalog, media, recipe, outputs, found)
        for medium in checked if deep else ():
            if medium.table.kind != "text" and holds_path(medium.table):  # Scanning has read all of a text.
                decode_all(medium.table, medium.found, medium.decoding, timeout, ray)
    finally:
        children.dismiss()
    if holds_path(catalog):
        find_duplicates(catalog, found, ray)
    for medium in checked:
        find_oddities(medium.table, medium.found, medium.needs)
        if medium.needs.reads_audio and not deep:  # Decoding has found these.
            find_soundtrack_flaws(medium.table, medium.found, ray)
    catalog = found.marked(catalog)
    warn_if_missing(catalog)
    if hasattr(recipe, "select") and not found.unusable.all():
        with nullcontext() if outputs is None else bind_to(recipe, with_catalog(media, catalog)).active():
            reasons = recipe.select(catalog)
        for reason, mask in reasons.items():
            found.add(LEFT_OUT, np.asarray(mask), reason)
    return make_report(catalog, found, dropped, deep, recipe)


class _Medium(NamedTuple):
    """The files of `path`, or of a second medium, and what the recipe takes from them."""

    table: ItemTable
    found: Findings
    needs: Needs
    decoding: Decoding


def _checked_media(
    catalog: ItemTable, media: Media, recipe: Any, outputs: Sequence[Output] | None, found: Findings
) -> list[_Medium]:
    """Each medium that the recipe reads. The second files that could not be probed are added to `found`."""
    if outputs is None:
        needs = needs_of_other(recipe, scan_kind(recipe))
        return [_Medium(catalog, found, needs, Decoding(needs.reads_audio))]
    checked = []
    for source, table in {"path": catalog, **second_tables(media)}.items():
        readers = [output for output in outputs if output.source == source]
        needs = needs_of_outputs(readers)
        array_rate = next((output.rate for output in readers if isinstance(output, ArrayOutput)), None)
        medium_found = found if source == "path" else found.about(table)
        if source != "path":
            add_second_errors(table, readers, medium_found)
        checked.append(_Medium(table, medium_found, needs, Decoding(needs.reads_audio, array_rate)))
    return checked


def _listed(
    source: Any, kind: str | None, reading: Mapping[str, Any], prober: Probe
) -> tuple[ItemTable, list[MediaError]]:
    """Return the rows as the source lists them, and an error for each archive that could not be listed."""
    if isinstance(source, str | os.PathLike) and os.fspath(source):
        address = absolute(os.path.expanduser(source))
        address = locate(address, ["pack.json"]) or ""
        if address and (is_folder(address) or address.endswith("/pack.json")) and holds_pack(address):
            refuse_other_kind(pack := Pack(address), None if kind == VIDEO_OR_FRAMES else kind)
            source = pack_catalog(pack)  # `scan` would stop at the first shard that is missing.
    with deferring(prober) as deferred:
        catalog = scan_table(source, kind=kind, **reading)
    return catalog, deferred.unlisted
