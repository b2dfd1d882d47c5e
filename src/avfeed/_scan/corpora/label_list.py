"""The lists of video classification (Kinetics, UCF101, Something-Something): lines of `path label`.

A path may hold spaces, and ends in a media suffix. Several labels, as mmaction2 writes them, make a list.
With `format=`, the paths may be folders of frames.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._catalog.kinds import MEDIA_SUFFIXES, SUFFIXES
from avfeed._scan.manifests import delimited
from avfeed._scan.manifests.format import Format, Manifest
from avfeed._scan.manifests.rows import Rows
from avfeed._scan.manifests.text import filled_lines, refuse_unmatched, unquoted

_LABELS = r"-?\d{1,18}(?: +-?\d{1,18})*"
_TITLES = 5  # lines that may stand above the rows


def _line(suffixes: tuple[str, ...], separators: str) -> str:
    ends = "|".join(map(re.escape, suffixes))
    return rf'(?i)^(?P<path>"[^"]*(?:{ends})"|.*(?:{ends}))(?: +| *[{separators}] *)"?(?P<labels>{_LABELS})"?[\s,;]*$'


_NAMES_MEDIA = re.compile(rf"(?i)({'|'.join(map(re.escape, MEDIA_SUFFIXES))})\b")
_ANY_LINE = _line(MEDIA_SUFFIXES, r"\t,; ")
_FOLDER_LINE = r"^(?P<path>.*?\S)[\t,; ]+(?P<labels>-?\d{1,18})[\s,;]*$"  # No suffix shows where the labels start.
# After audio and a tab or a comma, a number may as well be a length.
_SURE_LINE = re.compile(_line(MEDIA_SUFFIXES, " "))
_PICTURES_LINE = re.compile(_line((*SUFFIXES["video"], *SUFFIXES["image"]), r"\t,; "))


def _recognises(manifest: Manifest) -> bool:
    if manifest.header:
        return False
    lines = [line[:4096] for line in manifest.filled_lines if not line.startswith("# ")]
    for number, line in enumerate(lines[: _TITLES + 1]):
        if match := _SURE_LINE.match(line) or _PICTURES_LINE.match(line):
            is_tsv = "\t" in line or (match.re is _PICTURES_LINE and manifest.name.endswith(".tsv"))
            is_fairseq = is_tsv and (number > 0 or manifest.options.kind == "audio" or match.re is _SURE_LINE)
            names_two_files = any(map(delimited.is_media_name, re.split(r"[\t,; ]", match["path"])[:-1]))
            return not is_fairseq and not names_two_files
        if _NAMES_MEDIA.search(line):
            break
    return False


def _read(manifest: Manifest) -> Rows:
    lines, numbers = filled_lines(manifest.address)
    kept = pc.invert(pc.match_substring_regex(lines, r"^(# .*|[\s,;]*)$"))
    lines, numbers = unquoted(lines.filter(kept)), numbers.filter(kept)
    fields = pc.extract_regex(lines, _ANY_LINE)
    if manifest.options.format and not pc.match_substring_regex(lines, _NAMES_MEDIA.pattern).true_count:
        fields = pc.extract_regex(lines, _FOLDER_LINE)
    first = pc.index(fields.is_valid(), True).as_py()
    titles = lines[:first].to_pylist() if 0 < first <= _TITLES else []
    if not any(map(_NAMES_MEDIA.search, titles)):
        lines, numbers, fields = (column[len(titles) :] for column in (lines, numbers, fields))
    advice = "for other columns give names=['path', ...], and for bare paths format='list'"
    refuse_unmatched(manifest.address, lines, numbers, fields, '"path label"', advice)
    labels = pc.ascii_split_whitespace(pc.struct_field(fields, "labels")).cast(pa.list_(pa.int64()))
    single = len(labels.values) == len(labels)
    columns = {"path": unquoted(pc.struct_field(fields, "path")), "label": labels.values if single else labels}
    return Rows(manifest.address, pa.table(columns), numbers)


FORMAT = Format("label_list", _read, _recognises)
