"""Probes utterances of codec tokens, for the shape of each token file and for its phones as ids.

A batch's width must be exact, but a listed duration gives the number of frames only roughly. Opening files is most of
the cost. So files of the same size and about the same duration are assumed to share a shape, which loading validates.
Results for local files are not cached, since validating the cache would cost nearly as much as probing again.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from avfeed._base.arrow import text_buffers
from avfeed._base.errors import MediaError
from avfeed._base.parallel import map_chunks
from avfeed._catalog.arrays import digest, flat, prefixed
from avfeed._media.npy import probe_codes
from avfeed._ops import native
from avfeed._scan.phones import PhoneTable, split_phones
from avfeed._scan.probing import map_files
from avfeed._storage import cached_table, is_folder, is_remote, join, list_files, read_bytes
from avfeed._storage.cache import do_not_cache
from avfeed._storage.failures import Unavailable

_PHONE_BYTES = 4096  # A longer phone file takes the plain path.


@dataclass(frozen=True)
class Utterances:
    """The names of some utterances' files, below one root."""

    codes: pa.Array
    phones: pa.Array
    seconds: NDArray[np.float64]
    owners: NDArray[np.integer]  # positions in `tables`
    tables: list[PhoneTable]

    def __len__(self) -> int:
        return len(self.codes)


def probe_utterances(root: str, utterances: Utterances, ray: bool | str) -> pa.Table:
    """The columns `error`, `num_frames`, `num_codebooks`, `num_phones` and `_phones`."""
    root = join(root, "")
    if os.path.isdir(root):
        return _probe(root, utterances, None, ray)
    listing = _listing(root, pa.concat_arrays([utterances.codes, utterances.phones]))
    if not len(listing):  # Without the right to list, nothing would show that a cached result is out of date.
        return _probe(root, utterances, listing, ray)

    parts = [digest(column) for column in (utterances.codes, utterances.phones, *listing.columns)]
    key = repr([root, parts, [table.symbols for table in utterances.tables]])
    compute = partial(_probe, root, utterances, listing, ray)
    return cached_table("tokens", hashlib.sha256(key.encode()).hexdigest(), compute)


def _listing(root: str, names: pa.Array) -> pa.Table:
    """The files of the folders, in an archive or an object store, that hold these names."""
    tables = [pa.table({"name": names[:0], "size": pa.array([], pa.int64()), "stamp": names[:0]})]
    for folder in pc.unique(pc.replace_substring_regex(names, "[^/]*$", "", max_replacements=1)).to_pylist():
        if is_folder(root + folder[:-1]):
            files = list_files(root + folder[:-1])
            tables.append(files.set_column(0, "name", prefixed(folder, flat(files["name"]))))
    return pa.concat_tables(tables)


def _probe(root: str, given: Utterances, listing: pa.Table | None, ray: bool | str) -> pa.Table:
    step, workers = (16, 32) if is_remote(root) else (2048, None)
    slices = [
        Utterances(
            given.codes.take(rows), given.phones.take(rows), given.seconds[rows], given.owners[rows], given.tables
        )
        for rows in np.split(np.arange(len(given)), range(step, len(given), step))
    ]
    work = partial(_visit, root)
    found = pa.concat_tables(
        map_chunks(work, slices, ray=ray, workers=workers, description="Scanning", total=len(given))
    )
    sizes = found["size"] if listing is None else listing["size"].take(pc.index_in(given.codes, listing["name"]))
    shapes, errors, is_unavailable = _shapes(root, given, sizes.fill_null(-1).to_numpy(), ray)
    is_unavailable |= found["is_unavailable"].to_numpy()
    if listing is not None and is_unavailable.any():
        # The cache key has the listing, so the error of a file that is not listed may be cached.
        is_listed = pc.and_(*(pc.is_in(names, listing["name"]) for names in (given.codes, given.phones)))
        if is_listed.filter(is_unavailable).true_count:
            do_not_cache()
    columns = {
        "error": pc.coalesce(errors, flat(found["error"])),
        "num_frames": shapes[:, 0],
        "num_codebooks": shapes[:, 1].astype(np.int32),
        "num_phones": np.maximum(pc.list_value_length(found["ids"]).to_numpy() - 2, 0).astype(np.int32),
        "_phones": flat(found["ids"]),
    }
    return pa.table(columns)


def _shapes(
    root: str, given: Utterances, sizes: NDArray[np.int64], ray: bool | str
) -> tuple[NDArray[np.int64], pa.Array, NDArray[np.bool_]]:
    """Each token file's shape, its error, and whether that error is `Unavailable`.

    One file of each size and duration is opened, and so is every file whose size is unknown or whose example is bad.
    """
    shapes, errors = np.zeros((len(given), 2), np.int64), np.full(len(given), None)
    is_unavailable = np.zeros(len(given), bool)

    def open_each(rows: NDArray[np.integer]) -> None:
        found = map_files(_shape_or_error, root, given.codes.take(rows), "Reading headers", ray)
        for row, result in zip(rows.tolist(), (each for part in found for each in part), strict=True):
            if isinstance(result, MediaError):
                errors[row], is_unavailable[row] = result.cause, isinstance(result, Unavailable)
            else:
                shapes[row] = result

    quarters = np.clip(np.nan_to_num(4 * given.seconds), 0, 0xFFFF).astype(np.int64)
    keys = np.where(sizes < 0, -1 - np.arange(len(given)), sizes << 16 | quarters)
    _, examples, groups = np.unique(keys, return_index=True, return_inverse=True)
    open_each(examples)
    shapes[:] = shapes[examples[groups]]
    open_each(np.setdiff1d(np.flatnonzero(shapes[:, 0] == 0), examples))
    return shapes, pa.array(errors, pa.string()), is_unavailable


def _shape_or_error(address: str) -> tuple[int, ...] | MediaError:
    try:
        return probe_codes(address)
    except MediaError as error:
        return error


def _visit(root: str, piece: Utterances) -> pa.Table:
    """The size of each local token file (else -1), and each utterance's phone ids or their error."""
    sizes, lengths, data = np.full(len(piece), -1), np.full(len(piece), -1), b""
    with _folder(root) as folder:
        if folder is not None:
            _visit_files(folder, piece.codes, 0, sizes)
            data = _visit_files(folder, piece.phones, _PHONE_BYTES, lengths)
    offsets = pa.py_buffer(np.append(0, np.maximum(lengths, 0).cumsum()))
    lines = pa.Array.from_buffers(pa.large_binary(), len(piece), [None, offsets, pa.py_buffer(data)])
    ids, errors = piece.tables[piece.owners[0]].encode_lines(lines), np.full(len(piece), None)
    is_unavailable = np.zeros(len(piece), bool)
    odd = np.flatnonzero(ids.is_null().to_numpy(zero_copy_only=False) | (piece.owners != piece.owners[0]))
    if len(odd):
        rows: list[Any] = ids.to_pylist()
        for row, name in zip(odd.tolist(), piece.phones.take(odd).to_pylist(), strict=True):
            try:
                line = lines[row].as_py() if lengths[row] >= 0 else read_bytes(root + name)
                rows[row] = piece.tables[piece.owners[row]].encode(name, split_phones(name, line))
            except MediaError as error:
                rows[row], errors[row] = [], f"{name}: {error.cause}"
                is_unavailable[row] = isinstance(error, Unavailable)
        ids = pa.array(rows, ids.type)
    return pa.table(
        {"size": sizes, "ids": ids, "error": pa.array(errors, pa.string()), "is_unavailable": is_unavailable}
    )


@contextlib.contextmanager
def _folder(root: str) -> Iterator[int | None]:
    """An open local folder. None leaves every file to storage, which reads it or says why not."""
    with contextlib.ExitStack() as stack:
        folder = None
        if native.lib is not None and not is_remote(root):
            with contextlib.suppress(OSError):
                stack.callback(os.close, folder := os.open(root, os.O_RDONLY | os.O_DIRECTORY))
        yield folder


def _visit_files(folder: int, names: pa.Array, limit: int, sizes: NDArray[np.int64]) -> bytes:
    offsets, text = text_buffers(names)
    ended = np.insert(np.frombuffer(text, np.uint8)[offsets[0] : offsets[-1]], offsets[1:] - offsets[0], 0).tobytes()
    return bytes(native.lib.visit_files(folder, ended, limit, sizes)) if ended.count(0) == len(names) else b""
