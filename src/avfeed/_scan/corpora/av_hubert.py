"""AV-HuBERT: a root line, then `id<TAB>video<TAB>audio<TAB>frames<TAB>samples`, with fairseq's `.wrd` beside it."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._scan.manifests import delimited, fairseq_tsv
from avfeed._scan.manifests.format import Format, Manifest
from avfeed._scan.manifests.rows import Rows
from avfeed._scan.manifests.text import filled_lines, refuse_unmatched

_FIELDS = {"id": r"[^\t]+?", "video": r"[^\t]+?", "audio": r"[^\t]+?", "num_frames": r"\d+", "num_samples": r"\d+"}
_ROW = "^" + r" *\t *".join(f"(?P<{name}>{pattern})" for name, pattern in _FIELDS.items()) + "$"


def _recognises(manifest: Manifest) -> bool:
    first, *rest = manifest.filled_lines
    row = re.match(_ROW, rest[0]) if rest and "\t" not in first and len(rest[0]) < 4096 else None
    return row is not None and any(delimited.is_media_name(row[name]) for name in ("video", "audio"))


def _read(manifest: Manifest) -> Rows:
    lines, numbers = filled_lines(manifest.address)
    root = lines[0].as_py() if len(lines) and "\t" not in lines[0].as_py() else ""
    lines, numbers = (column[1:] if root else column for column in (lines, numbers))
    fields = pc.extract_regex(lines, _ROW)
    expected = "an id, a video, an audio file, frames and samples between tabs"
    refuse_unmatched(manifest.address, lines, numbers, fields, expected)
    columns = {name: fields.field(name) for name in _FIELDS}
    columns["num_frames"] = columns["num_frames"].cast(pa.int64())
    if manifest.options.kind != "audio":  # Its videos have no audio stream, so the count is that of the second medium.
        columns["path"] = columns["video"]
        columns["audio_samples"] = columns.pop("num_samples").cast(pa.int64())
    table = pa.table({**columns, **fairseq_tsv.read_labels(manifest.address, len(lines))})
    return Rows(manifest.address, table, numbers, root=root)


FORMAT = Format("av_hubert", _read, _recognises, lambda manifest: fairseq_tsv.companions(manifest.address))
