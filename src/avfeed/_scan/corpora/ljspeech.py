"""LJ Speech, and the many corpora that copy it.

metadata.csv    lines of `id|text|normalised text`, or `id|text`, with no header and no quoting
wavs/id.wav
"""

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import ManifestError
from avfeed._catalog.arrays import flat, prefixed
from avfeed._catalog.kinds import SUFFIXES, ending_in
from avfeed._catalog.paths import stems
from avfeed._scan.corpora import transcripts
from avfeed._scan.corpora.transcripts import KEY, Transcripts
from avfeed._scan.manifests.format import Format, Manifest
from avfeed._scan.manifests.rows import Rows
from avfeed._scan.manifests.text import filled_lines, refuse_unmatched
from avfeed._scan.options import ScanOptions

_LINE = r"^(?P<id>[^|\"]+?)\s*\|\s*(?P<text>[^|]*?)\s*(?:\|\s*(?P<normalized_text>[^|]*?)[\s|]*)?$"


def recognises(manifest: Manifest) -> bool:
    if manifest.name != "metadata.csv" or manifest.header:
        return False
    return "|" in manifest.filled_lines[0]


def _read(manifest: Manifest) -> Rows:
    lines, numbers = filled_lines(manifest.address)
    filled = pc.match_substring_regex(lines, r"[^\s|,;]")  # A spreadsheet's empty row is all separators.
    lines, numbers = lines.filter(filled), numbers.filter(filled)
    fields = pc.extract_regex(lines, _LINE)
    advice = "for other columns or quoted fields, give the file with names=['path', ...]"
    refuse_unmatched(manifest.address, lines, numbers, fields, '"id|text|normalised text"', advice)
    ids, normalized = fields.field("id"), fields.field("normalized_text")
    if manifest.options.format is None and _has_speakers(fields.field("text"), normalized):
        raise ManifestError(
            f"{manifest.address}: its second field may be a speaker, and not the text; give this file with "
            "format='ljspeech', and if it is the speaker, with rename={'text': 'speaker', 'normalized_text': 'text'}"
        )
    paths = pc.if_else(ending_in(ids, SUFFIXES["audio"]), ids, pc.replace_substring_regex(ids, r"(.)$", r"\1.wav"))
    columns = {"path": paths, "text": fields.field("text"), "id": ids}
    if pc.not_equal(normalized, "").true_count:
        columns["normalized_text"] = normalized
    return Rows(manifest.address, pa.table(columns), numbers, kind="audio", subfolder="wavs")


def _has_speakers(second: pa.Array, third: pa.Array) -> bool:
    """Whether the lines look like Piper's `id|speaker|text`: a name that many different texts share."""
    speakers, texts = (pc.unique(cells.filter(pc.not_equal(second, ""))) for cells in (second, third))
    return 0 < 2 * len(speakers) <= len(texts)


def _read_folder(root: str, files: pa.Array, audio: pa.Array) -> pa.Table:
    tables = []
    for name in files.to_pylist():
        if recognises(manifest := Manifest(root + name, ScanOptions())):
            table = _read(manifest).table
            in_wavs = pc.replace_substring_regex(stems(flat(table["path"])), r"^(\./)?wavs/", "")
            keys = prefixed(transcripts.folder_of(name) + "wavs/", in_wavs)
            tables.append(table.drop_columns("path").append_column(KEY, keys))
    if not tables:
        return pa.table({})
    return transcripts.matched(pa.concat_tables(tables, promote_options="default"), stems(audio), root)


TRANSCRIPTS = Transcripts("ljspeech", r"/metadata\.csv$", r"/wavs/", _read_folder)
FORMAT = Format("ljspeech", _read, recognises)
