"""A Kaldi data folder. Every line of every file is an id, white space, and the rest.

- `wav.scp`: a recording's path. A line that ends in `|` is a shell command: it is refused, never run.
- `segments`, if present: an utterance's `recording start end` in seconds, where an end of -1 is the recording's.
  Without it, each recording is an utterance.
- `text`, `utt2spk`, `utt2lang`, `utt2dur`, if present: columns, matched by utterance.
"""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError
from avfeed._scan.columns import numbers
from avfeed._scan.manifests.rows import Rows
from avfeed._scan.manifests.text import filled_lines
from avfeed._storage import exists, join, parent

_COLUMNS = {"text": "text", "utt2spk": "speaker", "utt2lang": "language", "utt2dur": "duration"}


class _File(NamedTuple):
    rows: Rows
    ids: pa.Array
    values: pa.Array

    def refuse(self, wrong: pa.Array, cause: str) -> None:
        row = pc.index(wrong, True).as_py()
        if row >= 0:
            line = f"{self.ids[row]} {self.values[row]}"
            raise ManifestError(f"{self.rows.place(row)}: {cause}: {line[:200]!r}")


def companions(address: str) -> list[str]:
    return [join(parent(address), name) for name in ("segments", *_COLUMNS)]


def read(address: str) -> Rows:
    utterances = scp = _read_file(address)
    commands = pc.match_substring_regex(scp.values, r"^\||\|$")
    scp.refuse(commands, "commands are never run; write their output to files, and list those")
    scp.refuse(pc.match_substring_regex(scp.values, r"\.ark:\d+$"), "Kaldi archives are not read; list audio files")
    scp.refuse(pc.equal(scp.values, ""), 'expected "id path"')
    columns = {"path": scp.values, "id": scp.ids}
    segments, *others = companions(address)
    if exists(segments):
        utterances = _read_file(segments)
        fields = pc.extract_regex(utterances.values, r"^(?P<recording>\S+)\s+(?P<start>\S+)\s+(?P<end>\S+)$")
        utterances.refuse(fields.is_null(), 'expected "utterance recording start end"')
        recording = pc.index_in(fields.field("recording"), scp.ids)
        utterances.refuse(recording.is_null(), f"its recording is not in {address}")
        end = pc.replace_substring_regex(fields.field("end"), r"^-1([.,]0*)?$", "")
        columns = {"path": scp.values.take(recording), "id": utterances.ids, "recording_id": fields.field("recording")}
        columns.update(offset=fields.field("start"), end=end)
    for file, name in zip(others, _COLUMNS.values(), strict=True):
        if exists(file) and not (name == "duration" and "end" in columns):
            labels = _read_file(file)
            values = numbers(labels.values, name, labels.rows, whole=False) if name == "duration" else labels.values
            columns[name] = values.take(pc.index_in(utterances.ids, labels.ids))
    return Rows(utterances.rows.source, pa.table(columns), utterances.rows.lines, kind="audio")


def _read_file(address: str) -> _File:
    lines, numbered = filled_lines(address)
    fields = pc.extract_regex(lines, r"^(?P<id>\S*)\s*(?P<value>.*)$")
    file = _File(Rows(address, pa.table({}), numbered), fields.field("id"), fields.field("value"))
    first = pc.index_in(file.ids, file.ids)
    file.refuse(pc.not_equal(numbered.take(first), numbered), "this id stands on an earlier line too")
    return file
