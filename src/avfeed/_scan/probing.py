"""Probes a file for its metadata or its stamp (a version string), and maps a function over many files."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from avfeed._base.arrow import from_strings
from avfeed._base.cores import usable_cores
from avfeed._base.errors import MediaError
from avfeed._base.parallel import map_chunks
from avfeed._base.shortage import AMPLE_BYTES, has_room, names_shortage
from avfeed._catalog.arrays import digest, flat
from avfeed._catalog.kinds import SUFFIXES
from avfeed._catalog.paths import any_remote, expect_sample
from avfeed._media.arrays import probe_array
from avfeed._media.image.files import probe_image
from avfeed._media.video.frame_folder import is_picture, probe_frames, probe_picture
from avfeed._storage import is_folder, list_files, open_blob, with_known_objects
from avfeed._storage.failures import Missing, Unavailable, refuse_shortage
from avfeed._storage.remote import REQUESTS_IN_FLIGHT

TRANSIENT = "transient"
"""A key among a file's facts. It marks an error that another probe may not meet, which must not be cached."""


def probe(kind: str, address: str, *, thorough: bool = False) -> dict[str, Any]:
    """Read one file's metadata from its headers, or give its `error`. An outage or a lack of memory is raised.

    A `thorough` probe of a video also decodes its first frame, or all if the container does not give their order.
    """
    try:
        return _read_facts(kind, address, thorough)
    except MediaError as error:
        refuse_shortage(error)
        if kind in ("video", "audio") and is_picture(address) and "error" not in probe("image", address):
            return {"error": f"it is an image, not {'a video' if kind == 'video' else 'audio'}"}
        facts = {"error": error.cause or "unreadable"}
        is_transient = isinstance(error, Unavailable) or names_shortage(error) or not has_room(AMPLE_BYTES)
        return {**facts, TRANSIENT: True} if is_transient else facts


def _read_facts(kind: str, address: str, thorough: bool) -> dict[str, Any]:
    from avfeed._media.audio.files import probe_audio
    from avfeed._media.video.files import probe_video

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


def map_files(
    function: Callable[[str], Any],
    root: str,
    names: pa.Array,
    description: str,
    ray: bool | str = False,
    *,
    max_files: int = 256,
) -> Any:
    """Yield `function(address)` for the names in order, in lists. Remote files get enough threads to hide latency."""
    if len(names):
        expect_sample(root, names)
        workers = REQUESTS_IN_FLIGHT if any_remote(root, names) else usable_cores()
        yield from map_slices(
            partial(_each, function, root), names, description, ray, workers=workers, max_files=max_files
        )


def map_slices(
    function: Callable[[list[str]], Any],
    names: pa.Array,
    description: str,
    ray: bool | str = False,
    *,
    workers: int,
    max_files: int,
) -> Iterator[Any]:
    """Yield `function(names)` for slices of at most `max_files` names."""
    step = min(max(len(names) // (8 * workers), 1), max_files)
    slices = [range(start, min(start + step, len(names))) for start in range(0, len(names), step)]
    return map_chunks(
        with_known_objects(function),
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


def _each(function: Callable[[str], Any], root: str, names: list[str]) -> list[Any]:
    return [function(root + name) for name in names]


def _is_frame_folder(kind: str | None, address: str) -> bool:
    return kind == "frames" and not address.lower().endswith(SUFFIXES["video"]) and is_folder(address)
