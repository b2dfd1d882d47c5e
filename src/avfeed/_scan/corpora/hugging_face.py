"""A Hugging Face media folder: `metadata.csv`, `.jsonl` or `.parquet`, whose `file_name` column has relative paths.

The column may be any `*_file_name`, or with lists `*_file_names`. The file is in the top folder, or else each split's
folder has its own.
"""

import re
from collections.abc import Mapping

from avfeed._scan.column_names import plain, recognise
from avfeed._scan.manifests.delimited import find_header, is_media_name
from avfeed._scan.manifests.text import read_head

NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_COUNTS = ("videos", "images", "audios")  # lists of paths, or else how many there are


def lists_files(address: str, rename: Mapping[str, str]) -> bool:
    """Whether a file of one of these names is such a manifest. LJ Speech's `metadata.csv`, for one, is not."""
    if address.endswith(".parquet"):
        return True
    head = read_head(address)
    if address.endswith(".csv"):
        header = find_header(head.split("\n", 100), rename)
        names = header.names if header else []
    else:
        names = re.findall(r'"([^"]+)"\s*:', head.strip().partition("\n")[0])
    if not any(map(is_media_name, re.split(r"[\s,;|\"']+", head[:100_000]))):
        names = [name for name in names if plain(name) not in _COUNTS]
    return "path" in recognise(names, rename, None).values()
