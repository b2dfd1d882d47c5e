"""Probing files in parallel, and the probe cache.

The cache holds one table for each root folder and kind, with a row for each file: its name, its stamp (size and
modification time) and its facts. A scan probes only the files whose name and stamp are not in it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed import __version__
from avfeed._base.arrow import from_strings, from_values
from avfeed._base.arrow_files import parse_table, write_table
from avfeed._base.cores import usable_cores
from avfeed._base.errors import MediaError
from avfeed._base.parallel import map_chunks
from avfeed._catalog.arrays import digest, flat
from avfeed._catalog.kinds import FACTS, SUFFIXES
from avfeed._catalog.paths import REQUESTS_IN_FLIGHT, any_remote
from avfeed._media.arrays import probe_array
from avfeed._media.image.files import probe_image
from avfeed._media.video.frame_folder import is_picture, probe_frames, probe_picture
from avfeed._storage import is_folder, list_files, open_blob
from avfeed._storage.cache import entry_path, exclusively, load_entry, store_entry
from avfeed._storage.failures import Missing


def probe(kind: str, address: str, *, thorough: bool = False) -> dict[str, Any]:
    """Read one file's metadata from its headers, or give its `error`. A storage outage is raised.

    A `thorough` probe of a video also decodes its first frame, or all if the container does not give their order.
    """
    from avfeed._media.audio.files import probe_audio
    from avfeed._media.video.files import probe_video

    try:
        if kind == "audio":
            return dict(probe_audio(address))
        if kind == "image":
            return dict(probe_image(address))
        if kind == "array":
            return probe_array(address)
        if kind == "frames" and is_picture(address):
            return dict(probe_picture(address))
        if _is_frame_folder(kind, address):
            return dict(probe_frames(address))
        return probe_video(address, thorough=thorough)
    except MediaError as error:
        if kind in ("video", "audio") and is_picture(address) and "error" not in probe("image", address):
            return {"error": f"it is a picture, and not {'a video' if kind == 'video' else 'audio'}"}
        return {"error": error.cause or "unreadable"}


def map_files(
    function: Callable[[str], Any], root: str, names: pa.Array, description: str, ray: bool | str = False
) -> Any:
    """Yield `function(address)` for the names in order, in lists. Remote files get enough threads to hide latency."""
    if not len(names):
        return
    workers = REQUESTS_IN_FLIGHT if any_remote(root, names) else usable_cores()
    step = min(max(len(names) // (8 * workers), 1), 256)
    slices = [range(start, min(start + step, len(names))) for start in range(0, len(names), step)]
    yield from map_chunks(
        partial(_each, function, root),
        _NameSlices(names, slices),  # type: ignore[arg-type]
        ray=ray,
        workers=None if ray else workers,
        description=description,
        total=len(names),
    )


class _NameSlices:
    """Slices that become Python strings only as they are handed to a worker."""

    def __init__(self, names: pa.Array, slices: list[range]) -> None:
        self._names, self._slices = names, slices

    def __len__(self) -> int:
        return len(self._slices)

    def __getitem__(self, index: int) -> list[str]:
        rows = self._slices[index]
        return list(self._names[rows.start : rows.stop].to_pylist())


def stamps_of(kind: str, root: str, names: pa.Array) -> pa.Array:
    """For each file, text that changes when it does; empty if it cannot be opened."""
    parts = map_files(partial(stamp, kind), root, names, "Looking for changes")
    return flat(pa.chunked_array(list(map(from_strings, parts)), pa.large_string()))


def stamp(kind: str | None, address: str) -> str:
    return stamp_if_present(kind, address) or ""


def stamp_if_present(kind: str | None, address: str) -> str | None:
    """A file's stamp; empty if the file cannot be opened, and None if it does not exist."""
    try:
        if _is_frame_folder(kind, address):
            files = list_files(address)
            return digest(files["name"]) + digest(files["stamp"])
        with open_blob(address) as blob:
            return blob.stamp
    except MediaError as error:
        return None if isinstance(error, Missing) else ""


def facts_of(
    kind: str, root: str, names: pa.Array, stamps: pa.Array, ray: bool | str, *, thorough: bool = False
) -> pa.Table:
    """A row of facts for each of these distinct files. Results are cached even if the scan is interrupted."""
    names = names.cast(pa.large_string())
    keys = pc.binary_join_element_wise(names, stamps.cast(pa.large_string()), from_strings(["\0"])[0])
    way = "thorough " if thorough and kind in ("video", "frames") else ""
    path = entry_path("probes", f"{__version__} {way}{kind} {root}")
    with exclusively(path + ".lock"):
        data = load_entry(path)
        known = pa.table({"_name": names[:0], "_key": keys[:0]}) if data is None else parse_table(data)
        new = pc.invert(pc.is_in(keys, known["_key"]))
        names, new_keys = names.filter(new), keys.filter(new)
        tables, done = [], 0
        try:
            for found in map_files(partial(probe, kind, thorough=thorough), root, names, f"Probing {kind}", ray):
                columns = {name: from_values([facts.get(name) for facts in found]) for name in set().union(*found)}
                rows = slice(done, done + len(found))
                tables.append(pa.table({"_name": names[rows], "_key": new_keys[rows], **columns}))
                done += len(found)
        finally:
            if tables:
                kept = known.filter(pc.invert(pc.is_in(known["_name"], names[:done])))
                known = pa.concat_tables([kept, *tables], promote_options="permissive").combine_chunks()
                store_entry(path, partial(write_table, known))
    table = known.drop_columns(["_name", "_key"]).take(pc.index_in(keys, known["_key"]))
    present = [name for name in table.column_names if table[name].null_count < len(table)]
    return table.select(sorted(present, key=lambda name: (FACTS.index(name) if name in FACTS else np.inf, name)))


def _each(function: Callable[[str], Any], root: str, names: list[str]) -> list[Any]:
    return [function(root + name) for name in names]


def _is_frame_folder(kind: str | None, address: str) -> bool:
    return kind == "frames" and not address.lower().endswith(SUFFIXES["video"]) and is_folder(address)
