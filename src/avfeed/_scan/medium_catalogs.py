"""Builds the catalog of a second medium: for each row, the file that a column names or that shares its stem."""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import from_numbers, from_strings, from_values, is_valid
from avfeed._base.errors import ManifestError, MediaError
from avfeed._base.parallel import map_chunks
from avfeed._catalog import second_media
from avfeed._catalog.arrays import digest, flat
from avfeed._catalog.catalog import ItemTable, table_of
from avfeed._catalog.file_lists import SEVERAL
from avfeed._catalog.frame_rows import file_seconds, is_picture
from avfeed._catalog.kinds import PICTURE_KINDS, VIDEO_OR_FRAMES
from avfeed._catalog.listing import with_errors
from avfeed._catalog.path_cells import bases_of
from avfeed._catalog.paths import factor
from avfeed._catalog.table import ABSENT, nullable
from avfeed._scan.caching import cached_catalog
from avfeed._scan.metadata import kind_to_probe, video_if_all_are
from avfeed._scan.probe_cache import facts_of
from avfeed._scan.probing import map_files, stamp_if_present
from avfeed._scan.sidecars import read_text
from avfeed._storage import is_remote
from avfeed._storage.cache import do_not_cache
from avfeed._storage.failures import Unavailable
from avfeed._storage.remote import REQUESTS_IN_FLIGHT

_KINDS = ("audio", "image", "array", "text", VIDEO_OR_FRAMES)


def scan_medium(
    table: ItemTable,
    source: str,
    kind: str,
    *,
    ray: bool | str = False,
    probe_files: Callable[[str, str, pa.Array], pa.Table] | None = None,
) -> ItemTable:
    """Probe each row's file in `source`, a column or a suffix. The result has the same rows, with that file as `path`.

    A row with an empty cell or no sidecar is `absent()`. Such rows have an `error`, as unreadable ones do.
    `probe_files(kind, root, names)` gives the files' facts in place of `facts_of`, and then nothing is cached.
    """
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {', '.join(map(repr, _KINDS))}, got {kind!r}")
    if table.store.packed:
        return _packed_medium(table, source, kind)
    addresses, several = _addresses(table, source)
    distinct = pc.unique(addresses.filter(pc.binary_length(addresses).cast(pa.bool_())))
    root, names = factor(distinct)
    probed_kind = kind_to_probe(kind, names)
    parts = map_files(partial(stamp_if_present, probed_kind), root, names, "Looking for changes")
    stamps = _text_column([from_values(part) for part in parts])
    sidecars = second_media.is_suffix(table, source)
    if sidecars:  # A sidecar need not exist, but a file that a cell names must.
        present = stamps.is_valid()
        distinct, names, stamps = distinct.filter(present), names.filter(present), stamps.filter(present)
    stamps = pc.coalesce(stamps, from_strings([""])[0])
    offset, duration = second_media.shared_spans(table)
    rates = second_media.shared_frame_rates(table)

    def compute() -> ItemTable:
        if kind == "text":
            facts = _texts(root, names, stamps)
        elif probe_files is not None:
            facts = probe_files(probed_kind, root, names)
        else:
            facts = facts_of(probed_kind, root, names, stamps, ray)
        file_numbers = pc.index_in(addresses, distinct)
        absent = ~is_valid(file_numbers)
        shared_root, paths = factor(addresses)
        columns = {"row_id": table.array("row_id"), "path": paths}
        columns |= {name: flat(facts[name]).take(file_numbers) for name in facts.column_names}
        columns[ABSENT] = from_numbers(absent.view(np.uint8))
        if probed_kind == "frames":
            columns["stated_fps"] = nullable(rates)
        medium = ItemTable(pa.table(columns), probed_kind, root=shared_root)
        cause = f"there is no {source} file of this stem" if sidecars else f"the row's {source!r} is empty"
        medium = medium.with_stored(with_errors(medium.stored, dict.fromkeys(np.flatnonzero(absent).tolist(), cause)))
        medium = medium.with_stored(with_errors(medium.stored, dict.fromkeys(several, f"the row lists {SEVERAL}")))
        if kind not in ("image", "text") and not np.isnan(offset).all():
            medium = _with_spans(medium, np.where(absent, np.nan, offset), np.where(absent, np.nan, duration))
        return video_if_all_are(medium)

    if probe_files is not None:
        return compute()
    inputs = [addresses, distinct, stamps, table.array("row_id"), *map(from_numbers, (offset, duration, rates))]
    return cached_catalog(json.dumps(["medium 2", source, kind, several, *map(digest, inputs)]), compute)


def _packed_medium(table: ItemTable, source: str, kind: str) -> ItemTable:
    medium = table.store.medium(table, source)
    if medium is None:
        raise second_media.not_held(table, source)
    if medium.kind not in (PICTURE_KINDS if kind == VIDEO_OR_FRAMES else (kind,)):
        raise second_media.not_held(table, source, f" as {kind}, but as {medium.kind}")
    return table_of(medium)


def _addresses(table: ItemTable, source: str) -> tuple[pa.Array, list[int]]:
    """Each row's first address, or ""; and the rows that have several."""
    files_of, several = second_media.lister(table, source), []

    def locate(row: int) -> str:
        files = files_of(row)
        if len(files) > 1:
            several.append(row)
        return files[0] if files else ""

    # Finding an address may take a request, so remote rows are spread over threads.
    remote = table.remote or any(is_remote(base) for bases in bases_of(table) for base in bases)
    workers = REQUESTS_IN_FLIGHT if remote else 1
    step = min(max(len(table) // (8 * workers), 1), 4096)
    chunks = [range(start, min(start + step, len(table))) for start in range(0, len(table), step)]
    parts = list(map_chunks(lambda rows: from_strings(map(locate, rows)), chunks, workers=workers))
    return _text_column(parts), sorted(several)


def _text_column(parts: list[pa.Array]) -> pa.Array:
    return flat(pa.chunked_array([part.cast(pa.large_string()) for part in parts], pa.large_string()))


def _texts(root: str, names: pa.Array, stamps: pa.Array) -> pa.Table:
    """The `text` or the `error` of each file."""
    texts, errors, is_unavailable = [], [], []
    for part in map_files(_read_text, root, names, "Reading text"):
        texts.append(from_values([result.text for result in part]))
        errors.append(from_values([result.error for result in part]))
        is_unavailable += [result.is_unavailable for result in part]
    # The cache key has the stamps, so the error of a file that has no stamp may be cached.
    if any(stamps[row].as_py() for row in np.flatnonzero(is_unavailable).tolist()):
        do_not_cache()
    return pa.table({"text": _text_column(texts), "error": _text_column(errors).cast(pa.string())})


class _TextResult(NamedTuple):
    text: str | None
    error: str | None = None
    is_unavailable: bool = False


def _read_text(address: str) -> _TextResult:
    try:
        return _TextResult(read_text(address))
    except (ManifestError, MediaError) as error:
        cause = str(error).removeprefix(address).lstrip(",: ")
        return _TextResult(None, cause, isinstance(error, Unavailable))


def _with_spans(medium: ItemTable, offset: second_media.Seconds, duration: second_media.Seconds) -> ItemTable:
    """Give each row its span, clipped to the file. An array's rate is not known here, and an image has no time."""
    causes = {}
    if medium.kind != "array":
        if medium.kind == "frames":
            pictures = is_picture(medium)
            offset, duration = np.where(pictures, np.nan, offset), np.where(pictures, np.nan, duration)
        seconds = file_seconds(medium)
        duration = second_media.clipped_duration(offset, duration, seconds)
        for row in np.flatnonzero((offset > 0) & ~(offset < seconds) & ~medium.errors()).tolist():
            causes[row] = second_media.span_fault(offset[row], seconds[row])
    stored = medium.stored.append_column("offset", nullable(offset)).append_column("duration", nullable(duration))
    return medium.with_stored(with_errors(stored, causes))
