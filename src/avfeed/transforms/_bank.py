"""Draws random clips from the files of a `Noise` or a `Reverb`."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import ManifestError, MediaError, warn
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.item import TableItem
from avfeed._plan.keys import derive, uniforms
from avfeed._scan.scan import scan_table
from avfeed._waves.reader import WaveReader
from avfeed._waves.rows import Reads, WaveArrays
from avfeed.transforms._audio import Floats

_RANDOM_TRIES = 8  # After these, files are tried in order, so that even a single good file is found.
_MAX_TRIES = 1024
_MAX_WARNINGS = 10

# Called with (positions in the batch, the clip read for each, the offset at which each clip starts looping). It applies
# the clips, and returns for each whether it was usable, which a silent clip is not.
Use = Callable[[list[int], list[Floats], list[int]], list[bool]]


class ClipBank:
    """A source of clips that is scanned once, on first use. A transform's copies for other sample rates share it."""

    def __init__(self, source: Any, owner: str) -> None:
        self._source, self._owner = source, owner
        self._files: tuple[ItemTable, NDArray[np.int64]] | None = None
        self._reported: set[str] = set()
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def files(self) -> tuple[ItemTable, NDArray[np.int64]]:
        """Return the source's table, and the numbers of its rows that are readable and not empty."""
        if self._files is None:
            with self._lock:
                self._files = self._files or self._scan()
        return self._files

    def draw(self, reader: WaveReader, keys: list[int], lengths: list[int], use: Use, *, from_start: bool) -> None:
        """For each key, read up to its length from a random file and pass it to `use`. Redraw bad or silent files."""
        table, usable = self.files()
        counts, pending = table.spans(reader.sample_rate)[1], list(range(len(keys)))
        for attempt in range(min(2 * _RANDOM_TRIES + len(usable), _MAX_TRIES)):
            # After the random tries, step through the files that follow the last one that was drawn.
            files_after = max(attempt - _RANDOM_TRIES, 0)
            picks = uniforms([derive(keys[at], attempt - files_after) for at in pending], 1)[:, 0]
            rows = usable[((picks * len(usable)).astype(np.int64) + files_after) % len(usable)]
            places = uniforms([derive(keys[at], attempt) for at in pending], 2)[:, 1] * (not from_start)
            wanted = np.minimum(counts[rows], [lengths[at] for at in pending])
            skips = (places * (counts[rows] - wanted + 1)).astype(np.int64)
            clips = list(self._read(reader, table, Reads.of_ranges(rows, (skips, wanted))))
            offsets = [
                int(place * len(clip)) if len(clip) < lengths[at] else 0
                for at, place, clip in zip(pending, places.tolist(), clips, strict=True)
            ]
            pending = [at for at, used in zip(pending, use(pending, clips, offsets), strict=True) if not used]
            if not pending:
                return
        path = TableItem(table, rows.item(0)).path
        raise ManifestError(f"{self._owner}: each file that was tried is silent or cannot be read, such as {path}")

    def _read(self, reader: WaveReader, table: ItemTable, reads: Reads) -> Iterator[Floats]:
        """Return each row's samples. The array of a corrupt file is empty."""
        assert reads.ranges is not None
        out = WaveArrays.separate([(count,) for count in reads.ranges[1].tolist()])
        errors = reader.fill(table, reads, out, is_read_soon=True)
        table.store.refuse_changed(table, reads.rows.tolist())
        for error in errors.values():
            self._report(error)
        return map(out.samples, range(len(reads.rows)))

    def _report(self, error: MediaError) -> None:
        if error.path not in self._reported and len(self._reported) < _MAX_WARNINGS:
            self._reported.add(error.path)
            warn(f"{self._owner} skips {error}")

    def _scan(self) -> tuple[ItemTable, NDArray[np.int64]]:
        try:
            table = scan_table(self._source, kind="audio")
        except ManifestError as error:
            raise ManifestError(f"the source of {self._owner}: {error}") from error
        is_usable = ~(table.errors() | table.absent()) & (table.spans()[1] > 0)
        if not is_usable.all():
            first = TableItem(table, int(is_usable.argmin()))
            example = f"such as {first.path}: {first.get('error', 'it has no samples')}"
            if not is_usable.any():
                raise ManifestError(f"{self._owner}: none of its {len(table):,} files can be read, {example}")
            warn(f"{self._owner} skips {np.count_nonzero(~is_usable):,} of its {len(table):,} files, {example}")
        if not len(table):
            raise ManifestError(f"{self._owner}: its source has no files")
        return table, np.flatnonzero(is_usable)
