"""Amphion's layout of codec tokens and phones, which `avfeed.tokenize` also writes.

    processed/<dataset>/train.json                  a list of entries with `Dataset`, `Uid` and `Duration`
    processed/<dataset>/phones/<Uid>.phone          one line of phones
    processed/<Dataset>/acoutic_tokens/<Uid>.npy    integers [frames, codebooks]; the folder is spelt so
    processed/<Dataset>/symbols.dict                the table of phones

A `Duration` gives the number of frames only roughly, and a batch's width must be exact. So a scan reads the header of
each token file, and turns the phones into ids. It keeps nothing of local files between runs: proving that a stored
answer still holds would cost half as much as finding it again.
"""

import hashlib
import json
import os
from array import array
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from avfeed._catalog.arrays import digest
from avfeed._catalog.catalog import Catalog
from avfeed._catalog.manifests.rows import from_records
from avfeed._catalog.phones import PhoneTable, as_utf8, split_phones
from avfeed._catalog.slices import map_slices
from avfeed._errors import ManifestError, MediaError, warn
from avfeed._media.npy import codes_shape, header_size, parse_header
from avfeed._ops import native
from avfeed._storage import (
    absolute,
    cached_table,
    exists,
    is_folder,
    is_remote,
    join,
    list_files,
    open_blob,
    parent,
    read_bytes,
)

TOKEN_FOLDER, PHONE_FOLDER, SYMBOLS = "acoutic_tokens", "phones", "symbols.dict"

_RENAMED = {"Text": "text", "Duration": "file_duration", "Path": "audio_path"}
_RESERVED = {"row_id", "path", "error", "offset", "duration", "file_duration", "num_frames", "num_codebooks"}
_TOKEN_HEAD, _PHONE_HEAD = 128, 4096  # bytes that nearly always hold the header, and the whole phone file


def is_amphion(address: str) -> bool:
    """Whether this is a list of entries, or the folder of a `train.json`, beside a folder of tokens."""
    listed = address if address.lower().endswith(".json") else join(address, "train.json")
    return is_folder(join(parent(listed), TOKEN_FOLDER)) and exists(listed)


def read_entries(address: str, required: tuple[str, ...] = ("Dataset", "Uid", "Duration")) -> list[dict[str, Any]]:
    """The entries of a list, each of which has the `required` keys."""
    try:
        entries = json.loads(as_utf8(read_bytes(address)))
    except MediaError as error:
        raise ManifestError(f"{address}: cannot read the list of utterances: {error.cause}") from None
    except json.JSONDecodeError as error:
        raise ManifestError(f"{address}, line {error.lineno}: not JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise ManifestError(f"{address}: not JSON in UTF-8: {error}") from None
    if not isinstance(entries, list):
        raise ManifestError(f"{address}: expected a JSON list of utterances, got a {type(entries).__name__}")
    for key in required:
        wanted, types = ("a number", (int, float)) if key == "Duration" else ("a string", (str,))
        for number, entry in enumerate(entries, 1):
            if type(entry) is not dict or type(entry.get(key)) not in types:
                raise ManifestError(f"{address}, entry {number}: expected {wanted} under {key!r}, got {entry!r:.200}")
    return entries


def read_amphion(address: str, *, ray: bool | str = False) -> Catalog:
    """The catalog of a list of entries, or of a folder's `train.json`."""
    address = absolute(address)
    if is_folder(address):
        if exists(join(address, "unfinished-train/job.json")) and not exists(join(address, "train.json")):
            raise ManifestError(f"{address}: tokenising has not finished; run the same `avfeed tokenize` to go on")
        if not exists(join(address, "train.json")):
            raise ManifestError(f"{address}: no train.json here; `avfeed tokenize` turns speech and text into tokens")
        address = join(address, "train.json")
    if not (entries := read_entries(address)):
        raise ManifestError(f"{address}: the list of utterances is empty")
    root, home, prefixes = _folders(parent(address), dict.fromkeys(entry["Dataset"] for entry in entries))
    tables = {prefix: PhoneTable(join(root, prefix + SYMBOLS)) for prefix in dict.fromkeys(prefixes.values())}
    symbols = next(iter(tables.values())).symbols
    if any(table.symbols != symbols for table in tables.values()):
        warn(f"{address}: its datasets have different tables of phones, so one id stands for different phones")
    owners = [prefixes[entry["Dataset"]] for entry in entries]
    codes = [f"{owner}{TOKEN_FOLDER}/{entry['Uid']}.npy" for owner, entry in zip(owners, entries, strict=True)]
    phones = [f"{home}{PHONE_FOLDER}/{entry['Uid']}.phone" for entry in entries]
    try:
        columns = {"path": pa.array(codes, pa.large_string()), **_own_columns(address, entries)}
    except UnicodeEncodeError as error:
        raise ManifestError(f"{address}: {error.object!r:.200} is not valid Unicode") from None

    def probe() -> pa.Table:
        step = 32 if is_remote(root) else 1024
        cuts = [slice(start, start + step) for start in range(0, len(codes), step)]
        slices = [_Utterances(root, codes[cut], phones[cut], [tables[owner] for owner in owners[cut]]) for cut in cuts]
        workers = 32 if is_remote(root) else None
        found = map_slices(_probe, slices, ray=ray, workers=workers, description="Scanning", total=len(codes))
        return pa.concat_tables(found).combine_chunks()

    if is_remote(root):
        folders = [home + PHONE_FOLDER, *(prefix + TOKEN_FOLDER for prefix in tables)]
        stamps = [digest(column) for folder in folders for column in list_files(join(root, folder)).columns]
        known = repr([root, digest(columns["path"]), stamps, [table.symbols for table in tables.values()]])
        probed = cached_table("tokens", hashlib.sha256(known.encode()).hexdigest(), probe)
    else:
        probed = probe()
    columns.update(zip(probed.column_names, probed.columns, strict=True))
    return Catalog(pa.table(columns), "tokens", root=root, meta={"symbols": symbols})


def _folders(home: str, datasets: dict[str, None]) -> tuple[str, str, dict[str, str]]:
    """A root, and below it the prefix of the list's own folder and of each dataset's."""
    above, name = parent(home), home.rpartition("/")[2]
    # A folder that was renamed still lists its old name.
    others = {
        dataset for dataset in datasets if dataset != name and is_folder(join(above, f"{dataset}/{TOKEN_FOLDER}"))
    }
    if not others:
        return home, "", dict.fromkeys(datasets, "")
    return above, f"{name}/", {dataset: f"{dataset if dataset in others else name}/" for dataset in datasets}


def _own_columns(address: str, entries: list[dict[str, Any]]) -> dict[str, pa.Array]:
    table = from_records(address, entries)
    kept = [name for name in table.column_names if name not in _RESERVED and not name.startswith("_")]
    columns = {_RENAMED.get(name, name): table[name] for name in kept}
    return {**columns, "file_duration": table["Duration"].cast(pa.float64(), safe=False)}


@dataclass(frozen=True)
class _Utterances:
    root: str
    codes: list[str]
    phones: list[str]
    tables: list[PhoneTable]

    def __len__(self) -> int:
        return len(self.codes)


def _probe(piece: _Utterances) -> pa.Table:
    heads, lines = _heads(piece.root, piece.codes, _TOKEN_HEAD), _heads(piece.root, piece.phones, _PHONE_HEAD)
    root, known = join(piece.root, ""), dict[bytes | None, tuple[int, ...]]()
    shapes, errors, ids, ends = [], list[str | None](), array("i"), [0]
    for codes, head, phones, line, table in zip(piece.codes, heads, piece.phones, lines, piece.tables, strict=True):
        try:
            shape = known.get(head) or _shape(root + codes, head, known)
            address = root + phones
            if line is None or len(line) == _PHONE_HEAD:
                line = read_bytes(address)
            ids.fromlist(table.encode(address, split_phones(address, line)))
            errors.append(None)
        except MediaError as error:
            shape = (0, 0)
            errors.append(error.cause if error.path == root + codes else f"{phones}: {error.cause}")
        shapes.append(shape)
        ends.append(len(ids))
    frames, books = np.array(shapes, np.int64).T
    return pa.table(
        {
            "error": pa.array(errors, pa.string()),
            "num_frames": frames,
            "num_codebooks": books.astype(np.int32),
            "num_phones": np.maximum(np.diff(ends) - 2, 0).astype(np.int32),
            "_phones": pa.LargeListArray.from_arrays(np.array(ends, np.int64), np.frombuffer(ids, np.int32)),
        }
    )


def _shape(address: str, head: bytes | None, known: dict[bytes | None, tuple[int, ...]]) -> tuple[int, ...]:
    whole = head is not None and header_size(head) <= len(head)
    if head is None or not whole:
        with open_blob(address) as blob:
            head = blob.read(0, min(blob.size, 4096))
    header = parse_header(address, head)
    shape = codes_shape(address, header.shape, header.dtype)
    if whole:
        known[head] = shape
    return shape


def _heads(root: str, names: list[str], size: int) -> list[bytes | None]:
    """The first bytes of files of a local folder. None leaves a file to storage, which reads it or says why not."""
    heads: list[bytes | None] = [None] * len(names)
    if native.lib is None or is_remote(root):
        return heads
    try:
        folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return heads
    try:
        encoded = os.fsencode("\0".join(names)).split(b"\0")
        return native.lib.read_heads(folder, tuple(encoded), size) if len(encoded) == len(names) else heads
    finally:
        os.close(folder)
