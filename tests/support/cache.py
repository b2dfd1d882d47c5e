"""Looking inside a cache folder."""

import os

from avfeed._storage import segments


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def bytes_in(folder):
    return sum(map(os.path.getsize, files_in(folder)))


def count_records(folder, kind="*"):
    """How many small entries have been stored, in the kinds that match a glob."""
    return sum(path.read_bytes().count(segments._MAGIC) for path in folder.glob(f"{kind}/*.segment"))
