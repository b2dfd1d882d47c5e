"""Probes every file, and validates the metadata that the source states."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import from_values, to_numbers
from avfeed._base.errors import MediaError
from avfeed._catalog.arrays import flat, is_number
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.file_lists import FILES, with_listed_frames
from avfeed._catalog.frame_rows import frame_rates
from avfeed._catalog.kinds import FACTS
from avfeed._catalog.listing import TOLERANCE, audio_faults, played_facts
from avfeed._catalog.path_cells import column_lister
from avfeed._catalog.video_spans import with_span_frames
from avfeed._media.npy import probe_codes
from avfeed._pack.store import pack_catalog, pack_of
from avfeed._pack.verify import verify_pack
from avfeed._prepare.losses import are_too_many
from avfeed._report.check.findings import NOT_PACKED, Findings
from avfeed._scan import children
from avfeed._scan.probe_cache import facts_of
from avfeed._scan.probing import map_files, probe, stamps_of
from avfeed._storage import is_folder, is_remote, open_blob, with_known_objects
from avfeed._storage.failures import UNAVAILABLE_CAUSES, retry_seconds

_ROUNDING = 0.1  # seconds; a listed length that is further off is noted, although it loads
_BYTES_A_TIMEOUT = 128 << 20  # Indexing may read a whole file, and gives no sign of life meanwhile.
# By how much a number that a listing gives may be off.
_SLACK = {"file_duration": TOLERANCE, "num_frames": 1, "fps": 0.05, "width": 0, "height": 0, "sample_rate": 0}


def verified(listed: ItemTable, found: Findings, timeout: float | None, ray: bool | str) -> ItemTable:
    """Probe each row's file, and return the rows with that metadata. With a `timeout`, probe in child processes."""
    if (errors := listed.array("error")) is not None:
        found.add_errors(errors)
    facts = probed_facts(listed.kind, listed.root, listed.array("path"), timeout, ray)
    if "error" in facts:
        found.add_errors(facts.pop("error"))
    faults = audio_faults(listed, facts) if listed.kind == "audio" else {}
    facts = played_facts(listed, facts)
    table = listed.stored
    columns = {name: table[name] for name in ("row_id", "path")} | facts
    columns |= {name: table[name] for name in table.column_names if name not in columns and name != "error"}
    catalog = with_listed_frames(listed.with_stored(pa.table(columns)))
    _probe_listed_files(listed, found, timeout, ray)
    catalog.constants = {name: value for name, value in listed.constants.items() if name not in facts}
    if listed.kind == "audio":
        found.add_errors(from_values(list(faults.values())), np.array(list(faults), np.int64))
        _compare_audio(listed, catalog, found)
        _probe_expansions(listed, found, timeout, ray)
    else:
        _compare_counts(listed, catalog, found)
        _compare_spans(catalog, found)
    _compare_listing(listed, catalog, found)
    return with_span_frames(catalog, ~found.unusable)


def verify_shards(catalog: ItemTable, found: Findings, ray: bool | str) -> None:
    """Validate a pack against its checksums. The catalog may be a part of the pack's own."""
    found.add(NOT_PACKED, catalog.errors(), catalog.column("error"))
    if (causes := catalog.array("error")) is not None:
        away = pc.match_substring_regex(causes, UNAVAILABLE_CAUSES).true_count
        if are_too_many(away, len(catalog)):
            cause = f"it lacks {away:,} of {len(catalog):,} items, whose files were missing or forbidden"
            found.add_file("incomplete", pack_of(catalog).folder, cause)
    ids = pack_catalog(pack_of(catalog)).numbers("row_id", 0)
    for fault in verify_pack(pack_of(catalog).folder, ray=ray):
        lost = np.isin(catalog.numbers("row_id", 0), ids[list(fault.rows)])
        if lost.any() or len(catalog) == len(ids):
            found.add_file("pack", fault.address, fault.cause)
            found.add("pack", lost, f"lost in {fault.address.rpartition('/')[2]}")


def probe_isolated(timeout: float, kind: str, address: str) -> dict[str, Any]:
    """Run `probe` in a child process, so that a crash or a hang becomes an error of that file."""
    work = with_known_objects(partial(_probe_in_child, kind))
    (facts,) = children.each(work, [address], timeout_for(timeout, address))
    return {"error": facts.cause} if isinstance(facts, children.Fatal) else facts


def timeout_for(timeout: float, address: str) -> float:
    """Let an object store time out first, so that an outage is an error and not a run of hangs."""
    return timeout + 2 * retry_seconds() * is_remote(address)


def allow_for_size(address: str, pulse: children.Pulse) -> None:
    """Ask for more time before opening a large file."""
    with open_blob(address) as blob:
        pulse(1 + blob.size // _BYTES_A_TIMEOUT)


def _probe_in_child(kind: str, address: str, pulse: children.Pulse) -> dict[str, Any]:
    try:
        if kind != "frames" or not is_folder(address):
            allow_for_size(address, pulse)
    except MediaError as error:
        return {"error": error.cause}
    return probe(kind, address, thorough=True)


def _probe_tokens(address: str) -> dict[str, Any]:
    try:
        return dict(zip(("num_frames", "num_codebooks"), probe_codes(address), strict=True))
    except MediaError as error:
        return {"error": error.cause}


def probed_facts(kind: str, root: str, paths: pa.Array, timeout: float | None, ray: bool | str) -> dict[str, pa.Array]:
    """Columns of what is found at each path. A file is probed once, however many rows name it."""
    if paths.null_count == len(paths):
        return {}
    names = pc.unique(paths.drop_null())
    if kind != "tokens" and timeout is None:
        table = facts_of(kind, root, names, stamps_of(kind, root, names), ray, thorough=True)
    else:  # Not cached, since a time-out may be the fault of storage and not of the file.
        function: Callable[[str], dict[str, Any]] = _probe_tokens
        if kind != "tokens" and timeout is not None:
            function = partial(probe_isolated, timeout, kind)
        parts = [
            pa.table({name: from_values([facts.get(name) for facts in part]) for name in set().union(*part)})
            for part in map_files(function, root, names, f"Probing {kind}", ray)
        ]
        table = pa.concat_tables(parts, promote_options="permissive")
    table = table.take(pc.index_in(paths, names))
    present = [name for name in table.column_names if table[name].null_count < len(table)]
    hidden = sorted(name for name in present if name.startswith("_"))
    return {name: flat(table[name]) for name in (*FACTS, "num_codebooks", *hidden) if name in present}


def _compare_audio(listed: ItemTable, catalog: ItemTable, found: Findings) -> None:
    """Find the rows that are empty, and note those that load although their listed length is well off."""
    seconds, duration = catalog.numbers("file_duration", np.nan), listed.numbers("duration", np.nan)
    found.add("empty", (seconds == 0) | (duration == 0), "it lasts 0 s")
    offset = listed.numbers("offset", np.nan)
    stop = offset + duration
    found.add(
        "listing", stop > seconds + _ROUNDING, "it lasts ", seconds, " s, so its span is clipped from ", stop, " s"
    )
    counted = listed.numbers("num_samples", np.nan) / listed.numbers("sample_rate", np.nan)
    for stated in counted, np.where(np.isnan(offset), duration, np.nan):
        is_off = abs(stated - seconds) > _ROUNDING
        found.add("listing", is_off, "it lasts ", seconds, " s, but is listed with ", stated, " s")


def _probe_expansions(listed: ItemTable, found: Findings, timeout: float | None, ray: bool | str) -> None:
    """Mark a row as bad if any file in its `expand_wav` list is bad."""
    if (lists := listed.array("expand_wav")) is not None:
        _add_errors_of_lists(lists, "audio", found, timeout, ray)


def _probe_listed_files(listed: ItemTable, found: Findings, timeout: float | None, ray: bool | str) -> None:
    """Mark a row with a list of files as bad if any of them is bad. The first is its `path`, already probed."""
    if listed.has(FILES):
        files_of = column_lister(listed, FILES)
        further = pa.array([files_of(row)[1:] for row in range(len(listed))], pa.list_(pa.string()))
        _add_errors_of_lists(further, listed.kind, found, timeout, ray)


def _add_errors_of_lists(lists: pa.Array, kind: str, found: Findings, timeout: float | None, ray: bool | str) -> None:
    paths = lists.flatten().cast(pa.large_string())
    if (errors := probed_facts(kind, "", paths, timeout, ray).get("error")) is not None:
        causes = pc.binary_join_element_wise(paths, errors.cast(paths.type), pa.scalar(": ", paths.type))
        found.add_errors(causes, to_numbers(pc.list_parent_indices(lists)))


def _compare_counts(listed: ItemTable, catalog: ItemTable, found: Findings) -> None:
    """Validate the listed counts of tokens and frame folders, which load only if those counts are exact."""
    exact = np.isnan(catalog.numbers("fps", np.nan))
    for name, unit in ("num_frames", " frames"), ("num_codebooks", " codebooks"):
        stated, real = listed.numbers(name, np.nan), catalog.numbers(name, np.nan)
        found.add("wrong-length", exact & (abs(stated - real) > 0), "it has ", real, unit, ", not ", stated)


def _compare_spans(catalog: ItemTable, found: Findings) -> None:
    """Validate spans by the rule that `Video` uses: without an offset, a duration can only shorten the item."""
    seconds = catalog.numbers("file_duration", np.nan)
    seconds = np.where(np.isnan(seconds), catalog.numbers("num_frames", np.nan) / frame_rates(catalog), seconds)
    offset, duration = catalog.numbers("offset", np.nan), catalog.numbers("duration", np.nan)
    found.add("empty", duration == 0, "its span lasts 0 s")
    stop = offset + np.nan_to_num(duration)
    outside = (offset >= seconds) | (stop > seconds + TOLERANCE)
    found.add("span", outside, "it lasts ", seconds, " s, but its span reaches ", stop, " s")
    other = np.isnan(offset) & (abs(duration - seconds) > TOLERANCE)
    found.add("listing", other, "it lasts ", seconds, " s, but is listed with ", duration, " s")


def _compare_listing(listed: ItemTable, catalog: ItemTable, found: Findings) -> None:
    """Validate the metadata of a manifest or a saved catalog that loading does not rely on."""
    for name, slack in _SLACK.items():
        real = catalog.numbers(name, np.nan)
        for column in name, f"stated_{name}":
            if (array := listed.array(column)) is not None and is_number(array):
                stated = listed.numbers(column, np.nan)
                found.add("listing", abs(stated - real) > slack, f"its {name} is ", real, ", but is listed as ", stated)
    if catalog.kind == "tokens" and not found.unusable.all():
        _compare_token_rate(catalog.numbers("num_frames", np.nan), catalog.numbers("file_duration", np.nan), found)


def _compare_token_rate(frames: NDArray[Any], stated: NDArray[Any], found: Findings) -> None:
    if (known := (stated > 0) & ~found.unusable).any():
        seconds = frames / np.median(frames[known] / stated[known])
        other = abs(seconds - stated) > TOLERANCE + 0.05 * stated
        found.add("listing", other, "its tokens last about ", seconds, " s, but it is listed with ", stated, " s")
