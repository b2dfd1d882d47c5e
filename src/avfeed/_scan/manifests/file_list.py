"""A file list: one path a line. Blank lines and lines that begin with `#` are skipped, and so is a title above."""

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._catalog.kinds import MEDIA_SUFFIXES, ending_in
from avfeed._scan.manifests.rows import Rows
from avfeed._scan.manifests.text import filled_lines, unquoted


def read(address: str) -> Rows:
    lines, numbers = filled_lines(address)
    lines = unquoted(lines)
    media = ending_in(lines, MEDIA_SUFFIXES)
    keep = pc.or_(pc.invert(pc.starts_with(lines, "#")), pc.and_(media, pc.invert(pc.starts_with(lines, "# "))))
    lines, numbers, media = lines.filter(keep), numbers.filter(keep), media.filter(keep)
    first = max(pc.index(media, True).as_py(), 0)
    if first > 5 or media[first:].false_count or pc.match_substring_regex(lines[:first], r"^\S*/\S*$").true_count:
        first = 0  # Those may be paths too.
    return Rows(address, pa.table({"path": lines[first:]}), numbers[first:])
