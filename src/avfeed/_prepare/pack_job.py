"""Runs a packing job: starts a new pack, resumes an unfinished one, or repairs one that lacks items."""

import contextlib
import hashlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avfeed._base.arrow_files import table_buffer
from avfeed._base.errors import ManifestError
from avfeed._base.parallel import map_chunks
from avfeed._base.wording import byte_size
from avfeed._catalog.catalog import ItemTable
from avfeed._pack.format import CATALOG, FORMAT, JOURNAL, MANIFEST, Pack, PackFile, is_pack, manifest_bytes, part_names
from avfeed._prepare.chunks import Chunk, commonest, cut
from avfeed._prepare.contents import Contents
from avfeed._prepare.destination import Journal, read_json, refuse_other_job, source_digest
from avfeed._prepare.estimate import Tables
from avfeed._prepare.losses import LossLimit, Mask, counts_if_known, free_rows, loss_record, only
from avfeed._prepare.mending import MENDING, EarlierRows, install_mended
from avfeed._prepare.pack_table import LEFT_OUT, pack_table
from avfeed._prepare.packers.packer import Packed
from avfeed._prepare.shards import ShardWriter
from avfeed._scan.missing import missing_files
from avfeed._storage import exists, join, write_bytes

_CHUNK_BYTES = 4 << 20
_LOSSES_IN_A_ROW = 1000  # Fewer may be the start of a corpus with nothing to pack, which has an error of its own.


@dataclass(frozen=True)
class PackJob:
    catalog: ItemTable
    media: Tables
    contents: Contents
    rows: NDArray[np.int64]  # those to pack
    reasons: dict[int, str]  # why each of the others is left out
    expected_size: int
    shard_size: int
    max_failure_share: float | None
    ray: bool | str

    def run(self, folder: str, sources: Sequence[EarlierRows] = ()) -> int:
        """Write the pack, copying rows from `sources` where possible. Return the number of rows that were reused."""
        self._limit.enforce(self._lost_at_scan)
        journal = Journal(join(folder, JOURNAL))
        is_finished = exists(join(folder, MANIFEST)) and is_pack(folder)
        earlier, is_same = self._finished_rows(folder) if is_finished else self._unfinished_rows(folder, journal)
        mended = join(folder, MENDING)
        if earlier is not None and (not is_same or exists(join(mended, JOURNAL)) or self._can_mend(earlier)):
            install_mended(mended)
            resumed = self.run(mended, [*sources, earlier])
            install_mended(folder)
            return resumed
        if is_finished and earlier is not None:
            self._limit.enforce({**self._lost_at_scan, **_causes(self.rows, earlier.errors(self.rows))})
        resumed = len(self.rows) if is_finished else self._write(folder, journal, sources)
        journal.remove()
        return resumed

    @cached_property
    def _description(self) -> dict[str, Any]:
        return {**self.contents.description(), "source_digest": _digest(self.catalog, self.media, self.rows)}

    @cached_property
    def _journal_job(self) -> dict[str, Any]:
        return {"format": FORMAT, "version": self.contents.version, **self._description, "shard_size": self.shard_size}

    @cached_property
    def _wanted(self) -> Mask:
        return np.isin(np.arange(len(self.catalog)), self.rows)

    @cached_property
    def _unreadable(self) -> Mask:
        """The rows that are left out because the scan could not read, or did not find, one of their files."""
        errors = [table.errors() for table in (self.catalog, *self.media.values())]
        return np.asarray(np.logical_or.reduce(errors) & ~self._wanted)

    @cached_property
    def _lost_at_scan(self) -> dict[int, str]:
        """The rows whose scan error counts as a failure, which excludes rows with no file and rows of a source pack."""
        errors = [table.errors() & ~table.absent() for table in (self.catalog, *self.media.values())]
        lost = np.logical_or.reduce(errors) & ~self._wanted & (not self.catalog.store.packed)
        causes = {row: self.reasons[row] for row in np.flatnonzero(lost).tolist()}
        return {row: cause for row, cause in causes.items() if counts_if_known(cause, self.max_failure_share)}

    @cached_property
    def _limit(self) -> LossLimit:
        return LossLimit("pack", self.catalog, len(self.rows) + len(self._lost_at_scan), self.max_failure_share)

    def _digest_of(self, rows: Mask) -> str:
        media = {source: only(table, rows) for source, table in self.media.items()}
        return _digest(only(self.catalog, rows), media, np.flatnonzero(self._wanted & rows))

    def _free_rows(self, folder: str, stated: dict[str, Any], job: dict[str, Any]) -> Mask | None:
        """Compare the folder's job, `stated`, with this one.

        Return None if they are identical. If the sources differ only in lost rows, return a mask of those rows.
        Otherwise raise.
        """
        free = None
        if stated.get("source_digest") != job["source_digest"]:
            free = free_rows(stated, len(self.catalog), self._digest_of)
        refuse_other_job(folder, stated, job if free is None else {**job, "source_digest": stated["source_digest"]})
        return free

    def _finished_rows(self, folder: str) -> tuple[EarlierRows | None, bool]:
        """Return a finished pack's rows, or None if it needs no repair, and whether the source is unchanged."""
        pack, stated = Pack(folder), read_json(join(folder, MANIFEST))
        is_same = self._free_rows(folder, stated, self._description) is None
        table = pack.read_table()
        if is_same and table["error"].take(self.rows).null_count == len(self.rows):
            return None, True
        columns = stated.get("lost", {}).get("columns", ["error"])
        return EarlierRows(folder, np.arange(len(table)), table.select(columns), len(table)), is_same

    def _unfinished_rows(self, folder: str, journal: Journal) -> tuple[EarlierRows | None, bool]:
        """Return the rows in an unfinished pack's journal, or None, and whether the source is unchanged."""
        tables = [table for table, _ in journal.records() if table.num_rows]
        if not tables:
            return None, True
        free = self._free_rows(folder, journal.job(), self._journal_job)
        table = pa.concat_tables(tables, promote_options="permissive")
        rows = self.rows if free is None else self.rows[~free[self.rows]]
        return EarlierRows(folder, rows[: len(table)], table, len(self.catalog)), free is None

    def _can_mend(self, earlier: EarlierRows) -> bool:
        """Whether any item that was lost can now be packed."""
        lost = np.flatnonzero(self._wanted & earlier.tried & ~earlier.held)
        with contextlib.closing(self._packed(lost, "Trying lost items again")) as packed:
            return any(columns["error"] is None for _, columns in packed)

    def _packed(self, rows: NDArray[np.int64], description: str) -> Generator[Packed]:
        """Yield the parts and columns of each of these rows, from the source."""
        step = min(_CHUNK_BYTES * len(self.rows) // max(self.expected_size, 1), len(self.rows) // 64, 512)
        chunks = cut(self.catalog, rows, 1 if self.contents.is_slow else max(step, 1), self.media)
        work = partial(_pack_chunk, self.contents)
        for packed in map_chunks(work, chunks, ray=self.ray, description=description, total=len(rows)):
            yield from packed

    def _copied_or_packed(self, rows: NDArray[np.int64], sources: Sequence[EarlierRows]) -> Iterator[Packed]:
        held = np.logical_or.reduce([np.zeros(len(self.catalog), bool), *(source.held for source in sources)])
        fresh = self._packed(rows[~held[rows]], f"Packing about {byte_size(self.expected_size)}")
        for row in rows.tolist():
            if not held[row]:
                yield next(fresh)
                continue
            copies = filter(None, (source.read(row) for source in sources if source.held[row]))
            parts, columns = next(copies, None) or next(self._packed(np.array([row]), ""))
            if columns["error"] is not None:
                raise ManifestError(
                    f"{self.catalog[row].path}: {columns['error']}; mending the pack needs this file, since the pack's "
                    "own copy cannot be used. The pack is as it was"
                )
            yield parts, columns

    def _write(self, folder: str, journal: Journal, sources: Sequence[EarlierRows]) -> int:
        notes = loss_record(self._unreadable, self._digest_of)
        with contextlib.closing(ShardWriter(folder, journal, self._journal_job, notes)) as writer:
            lost, done = dict(self._lost_at_scan), 0
            for table in filter(len, writer.tables):
                lost |= _causes(self.rows[done:], table["error"])
                done += len(table)
            # Lost rows are recorded only once a good one follows, so after an outage the run just goes on.
            waiting: list[tuple[int, Packed]] = []
            row_ids, todo = self.catalog.reader("row_id"), self.rows[done:]
            for row, (parts, columns) in zip(todo.tolist(), self._copied_or_packed(todo, sources), strict=True):
                waiting.append((row_ids(row), (parts, columns)))
                if columns["error"] is not None:
                    lost[row] = columns["error"]
                if columns["error"] is None or len(waiting) >= _LOSSES_IN_A_ROW:
                    self._enforce_limit(lost, writer)
                if columns["error"] is None:
                    _add_all(writer, waiting)
            if len(lost) == self._limit.total:
                journal.remove()
                raise nothing_to_pack(self.catalog, self.reasons | lost)
            self._enforce_limit(lost, writer)
            _add_all(writer, waiting)
            writer.seal()
        self._finish(folder, journal, writer, lost)
        return done + sum(any(source.held[row] for source in sources) for row in todo.tolist() if sources)

    def _enforce_limit(self, lost: dict[int, str], writer: ShardWriter) -> None:
        if self._limit.is_passed(lost):
            writer.checkpoint()
            self._limit.enforce(lost)

    def _finish(self, folder: str, journal: Journal, writer: ShardWriter, lost: dict[int, str]) -> None:
        """Write the catalog, and then the manifest, which marks the pack as complete."""
        source, contents, reasons = self.catalog, self.contents, self.reasons | lost
        if not writer.shards:
            journal.remove()
            raise nothing_to_pack(source, reasons)
        packed = pa.concat_tables([table for table in writer.tables if table.num_rows], promote_options="permissive")
        data = table_buffer(pack_table(source, self.media, contents, self.rows, packed, reasons)).to_pybytes()
        write_bytes(join(folder, CATALOG), data)
        catalog = PackFile(CATALOG, len(data), hashlib.sha256(data).hexdigest())
        fields = {"names_digest": source.names_digest(), "parts": part_names(packed), "meta": contents.meta}
        record = loss_record(self._unreadable | np.isin(np.arange(len(source)), list(lost)), self._digest_of)
        if record:
            record["lost"]["columns"] = sorted(packed.column_names)
        manifest = manifest_bytes(contents.version, catalog, writer.shards, **self._description, **fields, **record)
        write_bytes(join(folder, MANIFEST), manifest)


def nothing_to_pack(catalog: ItemTable, reasons: dict[int, str]) -> ManifestError:
    if missing := missing_files(catalog):
        return ManifestError(missing)
    if len(catalog) and catalog.absent().all():
        return ManifestError(f"nothing to pack: none of the {len(catalog)} rows names a media file")
    first = f", the first of which is {catalog[0].path}" if len(catalog) else ""
    return ManifestError(f"nothing to pack among {len(catalog)} items{first}: {commonest(reasons.values())}")


def _digest(catalog: ItemTable, media: Tables, rows: NDArray[np.int64]) -> str:
    """Hash what is packed. Second media's paths are omitted: they follow from the catalog, and vary by location."""
    tables = [catalog, *(medium.with_stored(medium.stored.drop_columns("path")) for medium in media.values())]
    return hashlib.sha256("".join(map(source_digest, tables)).encode() + rows.tobytes()).hexdigest()[:32]


def _causes(rows: NDArray[np.int64], errors: pa.ChunkedArray) -> dict[int, str]:
    failed = np.flatnonzero(errors.is_valid().to_numpy())
    causes = (cause.removeprefix(LEFT_OUT) for cause in errors.take(failed).to_pylist())
    return dict(zip(rows[failed].tolist(), causes, strict=True))


def _add_all(writer: ShardWriter, waiting: list[tuple[int, Packed]]) -> None:
    for row_id, (parts, columns) in waiting:
        writer.add(row_id, parts, columns)
    waiting.clear()


def _pack_chunk(contents: Contents, chunk: Chunk) -> list[Packed]:
    try:
        return [(parts, {"error": None, **columns}) for parts, columns in contents.pack(chunk.catalog, chunk.media)]
    finally:
        chunk.catalog.store.refuse_changed(chunk.catalog, range(len(chunk)))
