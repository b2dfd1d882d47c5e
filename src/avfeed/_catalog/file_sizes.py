"""Estimates the bytes that a catalog's audio or video takes in its source. A catalog holds no file sizes."""

import numpy as np

from avfeed._base.errors import MediaError
from avfeed._catalog.item import TableItem
from avfeed._catalog.table import Table
from avfeed._storage import open_blob

_SAMPLED = 16  # rows whose files are looked at


def timed_bytes(table: Table) -> int:
    """Scale the bit rate of a few files to the length of all rows. The result is 0 if none of them can be read."""
    seconds = np.nan_to_num(table.seconds())
    rows = np.flatnonzero((seconds > 0) & ~table.errors())
    sampled_bytes = sampled_seconds = 0.0
    for row in rows[:: len(rows) // _SAMPLED + 1].tolist():
        item = TableItem(table, row)
        try:
            length = _file_seconds(item) or seconds[row]
            with open_blob(item.path) as blob:
                sampled_bytes += blob.size * min(seconds[row] / length, 1.0)
        except MediaError:
            continue
        sampled_seconds += seconds[row]
    return round(seconds[rows].sum() * sampled_bytes / sampled_seconds) if sampled_seconds else 0


def _file_seconds(item: TableItem) -> float:
    """The length of a row's whole file, or 0 if the row's own stands for it."""
    if (probed := item.stated("file_duration")) is not None or item.stated("offset") is None:
        return float(probed or 0.0)
    with item.open_audio() as reader:
        return reader.num_samples / reader.sample_rate
