"""lhotse Shar.

cuts.N.jsonl.gz    cuts, whose recordings are placeholders
recording.N.tar    each cut's audio as `ID.flac`, or in another format
FIELD.N.tar        the same for a custom recording or array, whose column then names the member

A set that is not sharded has no N: `cuts.jsonl.gz` and `recording.tar`.
"""

import re
from collections.abc import Iterator

from avfeed._base.errors import ManifestError
from avfeed._scan.corpora import lhotse
from avfeed._scan.manifests.format import Format, Manifest
from avfeed._scan.manifests.json_entries import Entry, read_json_lines
from avfeed._scan.manifests.rows import Rows, from_records
from avfeed._storage import exists, list_files

_NAME = r"cuts(\.\d+|)\.jsonl(\.gz)?"
_NOT_DATA = (".json", ".nometa", ".nodata")


def _recognises(manifest: Manifest) -> bool:
    if not re.fullmatch(_NAME, manifest.name):
        return False
    return re.search(r'"type"\s*:\s*"shar"', manifest.head) is not None or exists(_recordings(manifest))


def _shard_name(manifest: Manifest, field: str) -> str:
    match = re.fullmatch(_NAME, manifest.name)
    if match is None:
        raise ManifestError(f"{manifest.address}: a Shar manifest is called cuts.N.jsonl.gz, for recording.N.tar")
    return f"{field}{match[1]}.tar"


def _recordings(manifest: Manifest) -> str:
    return manifest.in_root(_shard_name(manifest, "recording"))


def _read(manifest: Manifest) -> Rows:
    if not exists(_recordings(manifest)):
        raise ManifestError(
            f"{manifest.address}: its audio should be in {_recordings(manifest)}; if that lies elsewhere, give root="
        )
    return Rows(manifest.address, from_records(manifest.address, _cuts(manifest)), kind="audio")


def _cuts(manifest: Manifest) -> Iterator[Entry]:
    members: dict[str, dict[str, str]] = {}

    def member(field: str, cut_id: str) -> str:
        if field not in members:
            members[field] = _members(manifest, field)
        # A member that is missing gets a name all the same, so that its row says so.
        return members[field].get(cut_id) or f"{_shard_name(manifest, field)}/{cut_id}"

    for number, cut in read_json_lines(manifest.address):
        place = f"{manifest.address}, line {number}"
        try:
            # The member holds the cut's final audio: its span and its channels, with its transforms applied.
            source = {"type": "file", "source": member("recording", str(cut["id"]))}
            recording = {**cut["recording"], "sources": [source], "transforms": None}
            custom = {
                field: member(field, str(cut["id"])) if _is_placeholder(value) else value
                for field, value in (cut.get("custom") or {}).items()
            }
            plain_cut = {**cut, "recording": recording, "start": 0.0, "channel": None, "custom": custom}
            row = lhotse.cut_row(place, plain_cut)
            if abs(row["duration"] * row["sample_rate"] - row["num_samples"]) <= 1:
                del row["offset"]  # As a span, it would also cut a custom recording of another length.
            yield row
        except lhotse.MALFORMED as error:
            raise lhotse.malformed(place, error) from None


def _is_placeholder(value: object) -> bool:
    """Whether a custom field is a recording or an array that is stored in a shard of its own."""
    if not isinstance(value, dict):
        return False
    stored = [source["type"] for source in value.get("sources", ())] or [value.get("array", value).get("storage_type")]
    return stored == ["shar"]


def _members(manifest: Manifest, field: str) -> dict[str, str]:
    """The path of each cut's member in a field's shard, by the cut's id."""
    shard = _shard_name(manifest, field)
    names = list_files(manifest.in_root(shard))["name"].to_pylist() if exists(manifest.in_root(shard)) else []
    return {name.rpartition(".")[0]: f"{shard}/{name}" for name in names if not name.endswith(_NOT_DATA)}


FORMAT = Format("shar", _read, _recognises, lambda manifest: [_recordings(manifest)], stands_for_folder=_NAME)
