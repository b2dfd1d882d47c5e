"""A Kaldi data folder. Every line of every file is an id, white space, and the rest.

- `wav.scp`: a recording's path. A line that ends in `|` is a shell command, and is never run. `flac -c -d -s X |`
  and `sph2pipe -f wav -p -c 1 X |` only decode, so they are read as the file X; any other is refused.
- `segments`, if present: an utterance's `recording start end` in seconds, where an end of -1 is the recording's,
  and perhaps a channel, from 0. Without it, each recording is an utterance.
- `text`, `utt2spk`, `utt2lang`, `utt2dur`, if present: columns, matched by utterance.
"""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError
from avfeed._scan.manifests.format import Format, Manifest
from avfeed._scan.manifests.rows import Rows
from avfeed._scan.manifests.text import filled_lines
from avfeed._scan.number_parsing import numbers
from avfeed._storage import exists

_COLUMNS = {"text": "text", "utt2spk": "speaker", "utt2lang": "language", "utt2dur": "duration"}
_FLAC = r"flac(?:\s+(?:-[cdsf]+|--(?:stdout|decode|silent|totally-silent|force)))+"
_SPH2PIPE = r"sph2pipe(?:\s+(?:-f\s*(?:wav|rif|sph)|-p|-c\s*(?P<channel>[12])))*"
_DECODER = rf"""^(?:\S*/)?(?:{_FLAC}|{_SPH2PIPE})\s+(?P<file>"[^"$`]+"|'[^']+'|[^\s"'$`|;&<>-][^\s"'$`|;&<>]*)\s*\|$"""
_SEGMENT = r"^(?P<recording>\S+)\s+(?P<start>\S+)\s+(?P<end>\S+)(?:\s+(?P<channel>\d+))?$"


class _File(NamedTuple):
    rows: Rows
    ids: pa.Array
    values: pa.Array

    def refuse(self, wrong: pa.Array, cause: str) -> None:
        row = pc.index(wrong, True).as_py()
        if row >= 0:
            line = f"{self.ids[row]} {self.values[row]}"
            raise ManifestError(f"{self.rows.place(row)}: {cause}: {line[:200]!r}")


def _companions(manifest: Manifest) -> list[str]:
    return [manifest.beside(name) for name in ("segments", *_COLUMNS)]


def _read(manifest: Manifest) -> Rows:
    utterances = scp = _read_file(manifest.address)
    paths, channels = _recordings(scp)
    columns = {"path": paths, "id": scp.ids}
    segments, *others = _companions(manifest)
    if exists(segments):
        utterances = _read_file(segments)
        fields = pc.extract_regex(utterances.values, _SEGMENT)
        utterances.refuse(fields.is_null(), 'expected "utterance recording start end", and perhaps a channel')
        recording = pc.index_in(fields.field("recording"), scp.ids)
        utterances.refuse(recording.is_null(), f"its recording is not in {manifest.address}")
        end = pc.replace_substring_regex(fields.field("end"), r"^-1([.,]0*)?$", "")
        columns = {"path": paths.take(recording), "id": utterances.ids, "recording_id": fields.field("recording")}
        columns.update(offset=fields.field("start"), end=end)
        # After sph2pipe has chosen a channel, there is no other.
        channels = pc.coalesce(channels.take(recording), _integers(fields.field("channel")))
    if channels.null_count < len(channels):
        columns["channel"] = channels
    for file, name in zip(others, _COLUMNS.values(), strict=True):
        if exists(file) and not (name == "duration" and "end" in columns):
            labels = _read_file(file)
            values = numbers(labels.values, name, labels.rows, whole=False) if name == "duration" else labels.values
            columns[name] = values.take(pc.index_in(utterances.ids, labels.ids))
    return Rows(utterances.rows.source, pa.table(columns), utterances.rows.lines, kind="audio")


def _recordings(scp: _File) -> tuple[pa.Array, pa.Array]:
    """Each recording's file, and the channel that its command takes, if any."""
    decoded = pc.extract_regex(scp.values, _DECODER)
    commands = pc.and_(pc.match_substring_regex(scp.values, r"^\||\|$"), decoded.is_null())
    scp.refuse(commands, "commands are never run; write their output to files, and list those")
    scp.refuse(pc.match_substring_regex(scp.values, r"\.ark:\d+$"), "Kaldi archives are not read; list audio files")
    scp.refuse(pc.equal(scp.values, ""), 'expected "id path"')
    paths = pc.coalesce(pc.utf8_trim(pc.struct_field(decoded, "file"), "\"'"), scp.values)
    return paths, pc.subtract(_integers(pc.struct_field(decoded, "channel")), 1)


def _integers(digits: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(digits, ""), None, digits).cast(pa.int64())


def _read_file(address: str) -> _File:
    lines, numbered = filled_lines(address)
    fields = pc.extract_regex(lines, r"^(?P<id>\S*)\s*(?P<value>.*)$")
    file = _File(Rows(address, pa.table({}), numbered), fields.field("id"), fields.field("value"))
    first = pc.index_in(file.ids, file.ids)
    file.refuse(pc.not_equal(numbered.take(first), numbered), "this id is also on an earlier line")
    return file


FORMAT = Format("kaldi", _read, companions=_companions)
