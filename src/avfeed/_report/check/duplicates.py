"""Finds items that have the same bytes and the same span as an earlier item.

Files are compared by their metadata, then by a few bytes from the middle. Only those that still match are read in full.
"""

import hashlib
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import from_numbers, to_numbers
from avfeed._base.errors import MediaError
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.file_lists import lists_several
from avfeed._catalog.listing import channel_column
from avfeed._catalog.table import SPEED
from avfeed._media.video.frame_folder import frame_names
from avfeed._report.check.findings import Findings
from avfeed._scan.probing import map_files
from avfeed._storage import is_folder, join, open_blob

_SAMPLE, _CHUNK = 1 << 12, 1 << 22
_FACTS = ("file_duration", "num_frames", "width", "height", "sample_rate")


def find_duplicates(catalog: ItemTable, found: Findings, ray: bool | str) -> None:
    rows = np.flatnonzero(~(found.unusable | catalog.absent() | lists_several(catalog)))
    if len(rows) < 2:
        return
    paths = pc.dictionary_encode(catalog.array("path").take(from_numbers(rows)))
    file_of_row, names = to_numbers(paths.indices), paths.dictionary
    examples = np.empty(len(names), np.int64)
    examples[file_of_row] = rows
    content = _firsts(*(catalog.numbers(name, 0)[examples] for name in _FACTS if catalog.has(name)), size=len(names))
    for whole in False, True:
        alike = np.flatnonzero(np.bincount(content)[content] > 1)
        work, digests, done = partial(_digest, catalog.kind, whole), np.zeros((len(names), 2), np.uint64), 0
        for part in map_files(work, catalog.root, names.take(from_numbers(alike)), "Comparing files", ray):
            digests[alike[done : done + len(part)]] = np.frombuffer(b"".join(part), np.uint64).reshape(-1, 2)
            done += len(part)
        content = _firsts(content, *digests.T, size=len(names))
    spans = [catalog.numbers("offset", 0.0)[rows]] if catalog.has("offset") else []
    spans += [np.nan_to_num(catalog.seconds()[rows])] if catalog.has("duration") else []
    spans += [catalog.numbers("channel", -1)[rows]] if channel_column(catalog) is not None else []
    spans += [catalog.numbers(SPEED, 1.0)[rows]] if catalog.has(SPEED) else []
    if (lists := catalog.array("expand_wav")) is not None:
        joined = pc.binary_join(lists.take(from_numbers(rows)), "\0").fill_null("")
        spans.append(to_numbers(pc.dictionary_encode(joined).indices))
    originals = rows[_firsts(content[file_of_row], *spans, size=len(rows))]
    copies, originals = rows[originals != rows], originals[originals != rows]
    called = catalog.array("path" if not catalog.store.packed else "source_path").take(from_numbers(originals))
    ids = catalog.numbers("row_id", 0)[originals]
    found.add("duplicate", copies, "the same as ", called.cast(pa.large_string()), " (row ", ids, ")")


def _firsts(*columns: NDArray[Any], size: int) -> NDArray[np.int64]:
    """For each position, the first one that has the same values in all columns."""
    order = np.lexsort(columns) if columns else np.arange(size)
    starts = np.arange(size) == 0
    for column in columns:
        ordered = column[order]
        starts[1:] |= ordered[1:] != ordered[:-1]
    firsts = np.empty(size, np.int64)
    firsts[order] = order[starts][starts.cumsum() - 1]
    return firsts


def _digest(kind: str, whole: bool, address: str) -> bytes:
    """Return a 16-byte hash of a file or frame folder: of all of it if `whole`, else of a block from the middle."""
    checksum = hashlib.sha256()
    try:
        files = [address]
        if kind == "frames" and is_folder(address):
            files = [join(address, name) for name in frame_names(address)]
        for file in files if whole else files[len(files) // 2 :][:1]:
            with open_blob(file) as blob:
                checksum.update(blob.size.to_bytes(8, "big"))
                step, starts = (_CHUNK, range(0, blob.size, _CHUNK)) if whole else (_SAMPLE, [blob.size // 2])
                for start in starts:
                    checksum.update(blob.read(start, min(step, blob.size - start)))
    except MediaError:  # It has gone since it was probed, and so is like no other.
        checksum.update(address.encode(errors="surrogateescape"))
    return checksum.digest()[:16]
