"""Returns the metadata ("facts") of many files, probing only those that are new or changed.

The cache holds one table per root folder and kind. A file's row has its name, its stamp (size and modification time)
and its facts. The table is saved during the scan, and never holds a transient failure.
"""

import contextlib
import time
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed import __version__
from avfeed._base.arrow import from_strings, from_values, to_numbers
from avfeed._base.arrow_files import parse_table, write_table
from avfeed._base.shortage import WORKING_BYTES, has_room
from avfeed._catalog.kinds import FACTS
from avfeed._scan.probe_workers import probe_all
from avfeed._scan.probing import TRANSIENT
from avfeed._storage.cache import do_not_cache, entry_path, exclusively, load_entry, store_entry

SAVE_SECONDS = 2.0
_SAVING_SHARE = 0.05  # of a scan's time, at most: each save writes the whole table
_BLOCK_ROWS = 4096  # Results are turned into columns this many at a time.


def facts_of(
    kind: str, root: str, names: pa.Array, stamps: pa.Array, ray: bool | str, *, thorough: bool = False
) -> pa.Table:
    """A row of facts for each of these distinct files. Results are cached even if the scan is interrupted."""
    names = names.cast(pa.large_string())
    keys = pc.binary_join_element_wise(names, stamps.cast(pa.large_string()), from_strings(["\0"])[0])
    way = "thorough " if thorough and kind in ("video", "frames") else ""
    path = entry_path("probes", f"2 {__version__} {way}{kind} {root}")
    with exclusively(path + ".lock"):
        results = _Results(path, names, keys)
        try:
            with contextlib.closing(probe_all(kind, root, results.new_names, ray, thorough=thorough)) as parts:
                for found in parts:
                    results.add(found)
        finally:
            results.save()
    known = results.table()
    table = known.drop_columns(["_name", "_key"]).take(pc.index_in(keys, known["_key"]))
    present = [name for name in table.column_names if table[name].null_count < len(table)]
    return table.select(sorted(present, key=lambda name: (FACTS.index(name) if name in FACTS else np.inf, name)))


class _Results:
    """The cached results, and those of probing `new_names` in order."""

    def __init__(self, path: str, names: pa.Array, keys: pa.Array) -> None:
        data = load_entry(path)
        known = pa.table({"_name": names[:0], "_key": keys[:0]}) if data is None else parse_table(data)
        is_new = pc.invert(pc.is_in(keys, known["_key"]))
        self.new_names, self._new_keys = names.filter(is_new), keys.filter(is_new)
        if len(self.new_names):
            known = known.filter(pc.invert(pc.is_in(known["_name"], self.new_names)))
        self._path, self._cacheable, self._uncacheable = path, [known], list[pa.Table]()
        self._pending: list[dict[str, Any]] = []
        self._lacked_memory = False
        self._done, self._is_saved, self._due = 0, True, time.monotonic() + SAVE_SECONDS

    def add(self, found: list[dict[str, Any]]) -> None:
        self._lacked_memory |= not has_room(WORKING_BYTES)
        self._pending += found
        if time.monotonic() >= self._due:
            self.save()
        elif len(self._pending) >= _BLOCK_ROWS:
            self._convert()

    def save(self) -> None:
        began = time.monotonic()
        self._convert()
        if not self._is_saved:
            self._cacheable = [pa.concat_tables(self._cacheable, promote_options="permissive").combine_chunks()]
            store_entry(self._path, partial(write_table, self._cacheable[0]))
            self._is_saved = True
        now = time.monotonic()
        self._due = now + max(SAVE_SECONDS, (now - began) / _SAVING_SHARE)

    def table(self) -> pa.Table:
        return pa.concat_tables([*self._cacheable, *self._uncacheable], promote_options="permissive")

    def _convert(self) -> None:
        # A signal may cut this off anywhere. Rows may then be missed, but none gets another file's facts.
        found, first, self._pending, self._done = self._pending, self._done, [], self._done + len(self._pending)
        if not found:
            return
        rows = slice(first, first + len(found))
        columns = {name: from_values([f.get(name) for f in found]) for name in set().union(*found) - {TRANSIENT}}
        table = pa.table({"_name": self.new_names[rows], "_key": self._new_keys[rows], **columns})
        # Short of memory, FFmpeg may also succeed with less than it would have found.
        is_transient = np.array([TRANSIENT in facts for facts in found]) | self._lacked_memory
        has_no_stamp = to_numbers(pc.ends_with(self._new_keys[rows], "\0"))
        # A catalog's cache key has the stamps, so the error of a file that has no stamp may be cached.
        if np.where(has_no_stamp, ["error" not in facts for facts in found], is_transient).any():
            do_not_cache()
        is_uncacheable = is_transient | has_no_stamp
        if is_uncacheable.any():
            self._uncacheable.append(table.filter(from_values(is_uncacheable.tolist())))
            table = table.filter(from_values((~is_uncacheable).tolist()))
        if len(table):
            self._is_saved = False
            self._cacheable.append(table)
