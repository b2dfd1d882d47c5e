"""Amphion's layout of codec tokens and phones, which `avfeed.tokenize` also writes.

processed/<dataset>/train.json                  a list of entries with `Dataset`, `Uid` and `Duration`
processed/<dataset>/phones/<Uid>.phone          one line of phones
processed/<Dataset>/acoutic_tokens/<Uid>.npy    integers [frames, codebooks]; the folder is spelt so
processed/<Dataset>/symbols.dict                the table of phones
"""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError, MediaError, warn
from avfeed._catalog.arrays import flat
from avfeed._catalog.catalog import ItemTable
from avfeed._scan.manifests.json_entries import read_document
from avfeed._scan.manifests.rows import from_records
from avfeed._scan.phones import PhoneTable
from avfeed._scan.utterances import Utterances, probe_utterances
from avfeed._storage import absolute, exists, is_folder, join, parent

TOKEN_FOLDER, PHONE_FOLDER, SYMBOLS = "acoutic_tokens", "phones", "symbols.dict"

_RENAMED = {"Text": "text", "Duration": "file_duration", "Path": "audio_path"}
_RESERVED = {"row_id", "path", "error", "offset", "duration", "file_duration", "num_frames", "num_codebooks"}


def is_amphion(address: str) -> bool:
    """Whether this is a list of entries, or the folder of a `train.json`, beside a folder of tokens."""
    listed = address if address.lower().endswith(".json") else join(address, "train.json")
    return is_folder(join(parent(listed), TOKEN_FOLDER)) and (exists(listed) or _unfinished(address))


def read_entries(address: str, required: tuple[str, ...] = ("Dataset", "Uid", "Duration")) -> list[dict[str, Any]]:
    """The entries of a list, each of which has the `required` keys."""
    try:
        entries = read_document(address)
    except MediaError as error:
        raise ManifestError(f"{address}: cannot read the list of utterances: {error.cause}") from None
    if not isinstance(entries, list):
        raise ManifestError(f"{address}: expected a JSON list of utterances, got a {type(entries).__name__}")
    for key in required:
        wanted, types = ("a number", (int, float)) if key == "Duration" else ("a string", (str,))
        for number, entry in enumerate(entries, 1):
            if type(entry) is not dict or type(entry.get(key)) not in types:
                raise ManifestError(f"{address}, entry {number}: expected {wanted} under {key!r}, got {entry!r:.200}")
    return entries


def read_amphion(address: str, *, ray: bool | str = False) -> ItemTable:
    """The catalog of a list of entries, or of a folder's `train.json`."""
    address = absolute(address)
    if is_folder(address):
        if not exists(join(address, "train.json")):
            if _unfinished(address):
                raise ManifestError(f"{address}: tokenising has not finished; run the same `avfeed tokenize` to go on")
            raise ManifestError(f"{address}: no train.json here; `avfeed tokenize` turns speech and text into tokens")
        address = join(address, "train.json")
    if not (entries := read_entries(address)):
        raise ManifestError(f"{address}: the list of utterances is empty")
    columns = _own_columns(address, entries)
    datasets = pc.dictionary_encode(flat(columns["Dataset"]))
    root, home, prefixes = _folders(parent(address), datasets.dictionary.to_pylist())
    tables = {prefix: PhoneTable(join(root, prefix + SYMBOLS)) for prefix in dict.fromkeys(prefixes.values())}
    symbols = next(iter(tables.values())).symbols
    if any(table.symbols != symbols for table in tables.values()):
        warn(f"{address}: its datasets have different tables of phones, so one id stands for different phones")
    uids = flat(columns["Uid"]).cast(pa.large_string())
    owners = datasets.indices.to_numpy()
    folders = [prefix + TOKEN_FOLDER for prefix in prefixes.values()]
    codes = _names(pa.array(folders, pa.large_string()).take(owners), uids, ".npy")
    phones = _names(pa.scalar(home + PHONE_FOLDER, pa.large_string()), uids, ".phone")
    seconds, own_tables = columns["file_duration"].to_numpy(), [tables[prefix] for prefix in prefixes.values()]
    probed = probe_utterances(root, Utterances(codes, phones, seconds, owners, own_tables), ray)
    columns.update(zip(probed.column_names, probed.columns, strict=True))
    return ItemTable(pa.table({"path": codes, **columns}), "tokens", root=root, meta={"symbols": symbols})


def _names(folders: pa.Array | pa.Scalar, uids: pa.Array, suffix: str) -> pa.Array:
    slash, end, nothing = (pa.scalar(text, pa.large_string()) for text in ("/", suffix, ""))
    return pc.binary_join_element_wise(folders, slash, uids, end, nothing)


def _unfinished(folder: str) -> bool:
    return exists(join(folder, "unfinished-train/job.json"))


def _folders(home: str, datasets: list[str]) -> tuple[str, str, dict[str, str]]:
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
