"""A row's second media: the files that its other columns name, or that share its file's stem, and their spans.

`meta["path_names"]` has the manifests' original names for the column that became `path`. `meta["column_names"]` maps
their other original names to the catalog's.
"""

import posixpath
import re
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.arrow import is_valid, to_numbers
from avfeed._base.errors import ManifestError, MediaError
from avfeed._catalog.arrays import is_number
from avfeed._catalog.file_lists import FILES
from avfeed._catalog.frame_rows import file_seconds
from avfeed._catalog.kinds import FACTS, IN_ARCHIVE, MEDIA_SUFFIXES
from avfeed._catalog.path_cells import Lister, column_lister
from avfeed._catalog.paths import folder_address
from avfeed._catalog.table import Table
from avfeed._storage import is_remote, join, open_blob, split_range
from avfeed._storage.failures import Missing

SOURCE_SECONDS = "_source_seconds"  # in a pack: the public `duration` of the source
NON_SQUARE = "_non_square"  # in a pack: 1 for a video whose source has non-square pixels
SOME_AUDIO = "_some_audio"  # in a pack: 1 for a video of which only some runs of audio are stored
LEAD = "_lead"  # in a pack: what `TableItem.lead` was in the source

Seconds = NDArray[np.float64]


def moved_bases(bases: list[str], old_root: str, new_root: str) -> list[str]:
    """The bases after a move from `old_root` to `new_root`, followed by the original bases."""
    moved = []
    for base in bases:
        if _bucket(base) == _bucket(old_root):
            relative = posixpath.relpath(f"/{base}", f"/{old_root}")
            address = folder_address(join(new_root, relative))
            if _bucket(address) == _bucket(new_root):
                moved.append(address)
    return list(dict.fromkeys([*moved, *bases]))


def names_own_file(table: Table, source: str) -> bool:
    """Whether `source` is `path`, or the manifest's name for that column."""
    return source == "path" or (not table.has(source) and source.lower() in table.meta.get("path_names", ()))


def written_column(table: Table, name: str) -> str:
    """The column that holds what the manifest wrote under `name`; or `name` itself, if there is none."""
    if not table.has(name):
        candidate = table.meta.get("column_names", {}).get(name.lower(), name.lower())
        name = candidate if table.has(candidate) or table.has(f"source_{candidate}") else name
    if name == "duration" and table.has(SOURCE_SECONDS):
        return SOURCE_SECONDS
    if name in ("offset", "duration") and table.has(f"source_{name}"):  # A pack holds only the span.
        return f"source_{name}"
    return f"stated_{name}" if name in FACTS and table.has(f"stated_{name}") else table.shown(name)


def is_suffix(table: Table, source: str) -> bool:
    return source.startswith(".") and not table.has(source)


def lister(table: Table, source: str) -> Lister:
    """A function from a row to the addresses of its files in `source`, a column or a suffix. There may be none."""
    return table.memo(("lister", source), lambda: _make_lister(table, source))


def holds_path(table: Table) -> bool:
    """False for a pack that holds only its rows' columns and second media."""
    return bool(table.store.settings.get("held", True))


def require_path_medium(table: Table) -> None:
    if not holds_path(table):
        raise not_held(table, "path")


def not_held(table: Table, source: str, how: str = "") -> ManifestError:
    """The error for a medium that a pack lacks."""
    return ManifestError(
        f"{table.root}: this pack does not hold the medium {source!r}{how}; pack the source for a recipe that reads it"
    )


def holds_some_frames(table: Table) -> bool:
    """Whether this is a pack that holds only the frames, and the audio, that one window takes."""
    return "frames" in table.store.settings


def holds_decoded_pictures(table: Table) -> bool:
    """Whether this is a pack whose frame folders and images are raw pixels, and no longer files."""
    return table.store.settings.get("video") == "decoded"


def holds_resized_pictures(table: Table) -> bool:
    """Whether this is a pack that was made with a resize, or from such a pack."""
    return bool(table.store.settings.get("size") or table.store.settings.get("resized"))


def refuse_other_pixels(table: Table, square_pixels: bool) -> None:
    """A pack holds videos with non-square pixels in one way only."""
    stored = table.store.settings.get("square_pixels", True)
    if stored != square_pixels and table.has(NON_SQUARE):
        raise ValueError(f"{table.root}: this pack was made with square_pixels={stored}; pack the source again")


def not_stored(table: Table, row: int, what: str) -> ManifestError:
    """The error for a part of a video that such a pack lacks. It is no fault of the item, so it ends the loop."""
    return ManifestError(
        f"{table.root}: this pack holds only what {table.store.settings['frames']} takes, and {what} of "
        f"{table.reader('source_path')(row)} is not in it; pack the source again for this recipe, or with "
        'frames="all" (--frames all)'
    )


def shared_spans(table: Table) -> tuple[Seconds, Seconds]:
    """Each row's offset and duration for its second media. Both are NaN if the row is a whole file.

    A duration with no offset makes a span only of a video that is longer. Otherwise it describes the row's own file.
    """

    def compute() -> tuple[Seconds, Seconds]:
        offset, duration = table.numbers("offset", np.nan), table.numbers("duration", np.nan)
        if table.array("duration") is None:
            return offset, duration
        if table.kind in ("video", "frames"):
            offset = np.where(np.isnan(offset) & (duration < file_seconds(table)), 0.0, offset)
        return offset, np.where(np.isnan(offset), np.nan, duration)

    return table.memo("shared spans", compute)


def shared_frame_rates(table: Table) -> Seconds:
    """The rate of a frame folder that is a row's second medium: the manifest's `fps`, or else the row's video's."""

    def compute() -> Seconds:
        stated = table.array("stated_fps")
        if stated is None or not is_number(stated):
            return table.numbers("fps", np.nan)
        return np.where(is_valid(stated), to_numbers(stated), table.numbers("fps", np.nan))

    return table.memo("shared frame rates", compute)


def clipped_duration(offset: Any, duration: Any, seconds: Any) -> Any:
    """Shorten spans that outlast a file of `seconds`. It takes numbers or arrays, and NaN stays NaN."""
    return np.where(offset + duration > seconds, np.maximum(seconds - offset, 0.0), duration)


def span_fault(offset: float, seconds: float) -> str | None:
    """The error message if a span at `offset` lies wholly outside a file or frame folder of `seconds`."""
    if offset > 0 and np.isnan(seconds):
        return f"its frames have no times, but the row's span starts at {offset:g} s; give the row an fps"
    if offset > 0 and offset >= seconds:
        return f"it lasts {seconds:.3f} s, but the row's span starts at {offset:g} s"
    return None


def span_of(table: Table, row: int, address: str, seconds: float) -> tuple[float, float | None]:
    """One row's offset and duration in a second medium that lasts `seconds`. None stands for the rest of the file."""
    offset, duration = (float(column[row]) for column in shared_spans(table))
    if cause := span_fault(offset, seconds):
        raise MediaError(address, cause)
    duration = float(clipped_duration(offset, duration, seconds))
    return offset if offset > 0 else 0.0, None if np.isnan(duration) else duration


def _make_lister(table: Table, source: str) -> Lister:
    if (medium := table.store.medium(table, source)) is not None:
        return partial(_packed_files, medium)
    if names_own_file(table, source):
        require_path_medium(table)
        read_own = table.reader("path")
        several = column_lister(table, FILES) if table.has(FILES) and not table.store.packed else None
        return lambda row: (several and several(row)) or ([path] if (path := read_own(row)) else [])
    if table.store.packed:
        raise not_held(table, source)
    if not is_suffix(table, source):
        return column_lister(table, source)
    if len(source) == 1 or "/" in source:
        raise ValueError(f"source must be a column's name or a suffix such as '.npy', got {source!r}")
    read_path, frames = table.reader("path"), table.kind == "frames"
    return lambda row: [_sidecar(path, source, frames)] if (path := read_path(row)) else []


def _packed_files(medium: Table, row: int) -> list[str]:
    if medium.absent()[row]:
        return []
    if cause := medium.reader("error")(row):
        raise MediaError(medium.reader("source_path")(row), cause)
    return [medium.reader("path")(row)]


def _sidecar(path: str, suffix: str, frames: bool) -> str:
    """The file of the same stem. In an archive, `a.left.wav` goes with `a.npy`, unless there is an `a.left.npy`."""
    if (frames and not path.lower().endswith(MEDIA_SUFFIXES)) or split_range(path):
        return path + suffix  # A folder's whole name is its stem, and a byte range must not take its file's sidecar.
    folder, slash, name = path.rpartition("/")
    long = folder + slash + name.rsplit(".", 1)[0] + suffix
    short = folder + slash + name.partition(".")[0] + suffix
    return short if short != long and re.search(IN_ARCHIVE, path) and _is_missing(long) else long


def _is_missing(address: str) -> bool:
    try:
        open_blob(address).close()
    except MediaError as error:
        return isinstance(error, Missing)
    return False


def _bucket(address: str) -> list[str]:
    return address.split("/")[:3] if is_remote(address) else []
