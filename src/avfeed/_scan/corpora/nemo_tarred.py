"""NeMo's tarred data sets.

tarred_audio_manifest.json    JSON Lines with `audio_filepath` and `shard_id`; or its parts, in sharded_manifests/
audio_SHARD.tar               whose members have those names. `x-sub1.wav` is a further span of the member `x.wav`
"""

import re
from dataclasses import replace

import pyarrow as pa

from avfeed._base.errors import ManifestError
from avfeed._catalog.arrays import with_column
from avfeed._scan.manifests import json_entries
from avfeed._scan.manifests.format import Format, Manifest
from avfeed._scan.manifests.rows import Rows
from avfeed._storage import exists, parent

_SHARD = re.compile(r'"shard_id"\s*:\s*"?(\d+)')
_FURTHER_SPAN = re.compile(r"-sub\d+(?=(\.\w+)?$)")


def _first_shard(manifest: Manifest) -> list[str]:
    """Where the first row's shard may be: beside the manifest or in `root=`, or else above sharded_manifests/."""
    match = _SHARD.search(manifest.head)
    name = f"audio_{match[1] if match else 0}.tar"
    return [manifest.in_root(name), *([] if manifest.options.root else [f"{parent(parent(manifest.address))}/{name}"])]


def _recognises(manifest: Manifest) -> bool:
    if '"audio_filepath"' not in manifest.head or not _SHARD.search(manifest.head):
        return False
    return any(map(exists, _first_shard(manifest)))  # Without its shards, it lists files that were unpacked.


def _read(manifest: Manifest) -> Rows:
    rows, places = json_entries.read(manifest.address, manifest.head), _first_shard(manifest)
    if not {"audio_filepath", "shard_id"} <= set(rows.table.column_names):
        raise ManifestError(f"{manifest.address}: a tarred manifest has audio_filepath and shard_id in every row")
    folder = parent(next(filter(exists, places), places[0]))
    paths = []
    names, shards = rows.table["audio_filepath"].to_pylist(), rows.table["shard_id"].to_pylist()
    for row, (name, shard) in enumerate(zip(names, shards, strict=True)):
        if name is None or shard is None:
            raise ManifestError(f"{rows.place(row)}: a tarred manifest has audio_filepath and shard_id in every row")
        paths.append(f"audio_{shard}.tar/{name}")
    listed = set(paths)
    members = pa.array([_member(path, listed, folder) for path in paths], pa.large_string())
    above = "" if folder == parent(places[0]) else ".."
    return replace(rows, table=with_column(rows.table, "audio_filepath", members), kind="audio", root=above)


def _member(path: str, listed: set[str], folder: str) -> str:
    whole = _FURTHER_SPAN.sub("", path)
    # A file's own name may end in "-sub1" too.
    return whole if whole == path or whole in listed or not exists(f"{folder}/{path}") else path


FORMAT = Format("nemo_tarred", _read, _recognises, _first_shard, stands_for_folder=r"tarred_audio_manifest\.json")
