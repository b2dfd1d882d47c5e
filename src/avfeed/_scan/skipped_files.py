"""Reports the files of a listing that became neither a row nor a column."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.errors import warn
from avfeed._base.wording import counted
from avfeed._catalog.kinds import ARCHIVE_SUFFIXES, COMPRESSED_TARS, MEDIA_SUFFIXES, ending_in
from avfeed._catalog.paths import stems
from avfeed._catalog.summary import value_counts
from avfeed._media.arrays import ARRAY_SUFFIXES

# What corpora come with, and what nobody would take for an item.
_NOTES = (
    *(".txt", ".text", ".md", ".rst", ".pdf", ".doc", ".docx", ".html", ".htm", ".log", ".bib", ".md5", ".sha256"),
    *(".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".db", ".gz"),
    *(".lst", ".list", ".scp", ".wrd", ".ltr", ".phn", ".km", ".lab", ".cls", ".textgrid", ".ctm", ".rttm", ".stm"),
    *(".srt", ".vtt", ".m3u", ".cue", ".py", ".sh", ".ipynb", ".arrow", ".avfeed", ".idx", ".bin", ".dict"),
)
_SHOWN = 5
UNPACK = "a compressed tar cannot be read in place, and must be unpacked"


def report(root: str, others: pa.Array, items: pa.Array, kind: str, *, guessed: bool) -> dict[str, Any]:
    """Warn of the files among `others` that might have been items, and return counts by suffix for `Catalog.meta`.

    A file that shares an item's stem is its sidecar or second medium, and is not counted. Other kinds of media cause a
    warning only if the kind was guessed.
    """
    if len(others):
        # `a.wav` goes with `a.speaker.txt` and `a.wav.json` too, and in an archive `a.left.wav` with `a.npy`.
        owners, others_stems = stems(items), stems(others)
        owners = pa.concat_arrays([owners, stems(owners.filter(pc.match_substring_regex(owners, r"\.[^/]*$")))])
        others = others.filter(pc.invert(pc.or_(pc.is_in(others_stems, owners), pc.is_in(stems(others_stems), owners))))
    if not len(others):
        return {}
    expected = _NOTES if guessed else (*_NOTES, *MEDIA_SUFFIXES, *ARRAY_SUFFIXES)
    # README, LICENSE and Kaldi's files have no suffix.
    is_unknown = pc.and_not(pc.not_equal(_suffixes(others), ""), ending_in(others, expected))
    candidates = others.filter(pc.or_(is_unknown, ending_in(others, COMPRESSED_TARS)))
    if len(candidates):
        counts = list(value_counts(_suffixes(candidates)).items())
        listed = ", ".join(f"{count:,} {suffix}" for suffix, count in counts[:_SHOWN])
        if len(counts) > _SHOWN:
            listed += ", ..."
        warn(
            f"{root}: its items are {kind}, so the scan skips {counted(len(candidates), 'file')} ({listed}), "
            f"such as {candidates[0]}; {_advice(candidates)}"
        )
    counts = list(value_counts(_suffixes(others)).items())
    return {"passed_over": {suffix or "without a suffix": count for suffix, count in counts[:100]}}


def _advice(names: pa.Array) -> str:
    if ending_in(names, (*MEDIA_SUFFIXES, *ARRAY_SUFFIXES)).true_count:
        return "to scan another kind of media, pass kind= or --kind"
    if ending_in(names, (*ARCHIVE_SUFFIXES, ".parquet")).true_count:
        return "archives are opened only where there is no loose media, or if a list or a glob names them"
    if ending_in(names, COMPRESSED_TARS).true_count:
        return UNPACK
    return "to read files whatever their suffix, list them in a manifest"


def _suffixes(names: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.struct_field(pc.extract_regex(names, r"(?P<suffix>(?:\.[^./]*)?)$"), "suffix"))
