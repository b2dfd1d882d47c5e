"""Writes rows into tar shards, with checkpoints from which an interrupted run resumes to identical bytes."""

import contextlib
import hashlib
import os
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterable
from dataclasses import asdict
from typing import IO, Any

import pyarrow as pa

from avfeed._pack.format import PackFile, Parts, path_column, shard_name
from avfeed._prepare import destination
from avfeed._prepare.destination import Journal, files_in
from avfeed._storage import delete, is_remote, join, upload

_BLOCK = tarfile.BLOCKSIZE
_RECORD_ROWS = 1 << 16


def stored_size(size: int) -> int:
    """The bytes that a part takes in a shard, with its header and padding."""
    return _BLOCK + -(-size // _BLOCK) * _BLOCK


def shards_from(names: Iterable[str], first: int) -> list[str]:
    """Those of the names that are shards with this number or a higher one."""
    numbers = {name: name.removeprefix("shard-").removesuffix(".tar") for name in names}
    return [name for name, n in numbers.items() if n.isdecimal() and name == shard_name(int(n)) and int(n) >= first]


class ShardWriter:
    """Takes rows in order. A local shard is written in place, and a remote one is uploaded once it is full."""

    def __init__(self, dest: str, journal: Journal, job: dict[str, Any], notes: dict[str, Any]) -> None:
        self._dest, self._journal, self._limit, self._remote = dest, journal, job["shard_size"], is_remote(dest)
        self._file: IO[bytes] | None = None
        self._size, self._checksum = 0, hashlib.sha256()  # of the open shard
        self._pending: list[dict[str, Any]] = []
        self._recorded = time.monotonic()
        self.shards: list[PackFile] = []
        self.tables: list[pa.Table] = []  # the columns of the rows that are recorded
        self._resume(journal.open(dest, job, notes))

    def add(self, row_id: int, parts: Parts, columns: dict[str, Any]) -> None:
        """Append one row's parts to the open shard, and record their offsets with the row's columns."""
        if self._size and self._size + sum(stored_size(len(data)) for _, data in parts.values()) > self._limit:
            self.seal()
        row, crc = dict(columns), 0
        for name, (suffix, data) in parts.items():
            member = tarfile.TarInfo(f"{row_id:09d}.{name}.{suffix.lstrip('.')}")
            member.size = len(data)
            self._write(member.tobuf(tarfile.GNU_FORMAT))
            row["_shard"] = len(self.shards)
            row.setdefault(path_column(name), f"{shard_name(len(self.shards))}:{self._size}:{len(data)}")
            row[f"_{name}_start"], row[f"_{name}_size"] = self._size, len(data)
            self._write(data)
            self._write(bytes(-len(data) % _BLOCK))
            row["_crc32"] = crc = zlib.crc32(data, crc)
        self._pending.append(row)
        due = len(self._pending) >= _RECORD_ROWS or time.monotonic() - self._recorded > destination.CHECKPOINT_SECONDS
        if due:
            self.checkpoint()

    def checkpoint(self) -> None:
        """Record the rows so far. Those of a remote shard are safe only once it is uploaded."""
        if self._pending and not self._remote:
            self._sync()
            self._record(None)

    def seal(self) -> None:
        """Finish the open shard."""
        sealed = None
        if self._file is not None:
            self._write(bytes(2 * _BLOCK))
            self._sync()
            sealed = PackFile(shard_name(len(self.shards)), self._size, self._checksum.hexdigest())
            if self._remote:
                self._file.seek(0)
                upload(f"/dev/fd/{self._file.fileno()}", join(self._dest, sealed.name))
            self.close()
            self.shards.append(sealed)
            self._size, self._checksum = 0, hashlib.sha256()
        if sealed or self._pending:
            self._record(sealed)

    def close(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):  # What could not be flushed was never recorded.
                self._file.close()
            self._file = None

    def _write(self, data: bytes | bytearray) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile() if self._remote else self._open("xb")  # noqa: SIM115
        self._file.write(data)
        self._checksum.update(data)
        self._size += len(data)

    def _open(self, mode: str) -> IO[bytes]:
        return open(join(self._dest, shard_name(len(self.shards))), mode, buffering=1 << 20)

    def _sync(self) -> None:
        if self._file is not None:
            self._file.flush()
            if not self._remote:
                os.fsync(self._file.fileno())

    def _record(self, sealed: PackFile | None) -> None:
        names = dict.fromkeys(name for row in self._pending for name in row)
        table = pa.table({name: [row.get(name) for row in self._pending] for name in names})
        state = {"sealed": sealed and asdict(sealed), "size": self._size, "sha256": self._checksum.hexdigest()}
        self._journal.append(table, state)
        self.tables.append(table)
        self._pending, self._recorded = [], time.monotonic()

    def _resume(self, records: list[tuple[pa.Table, dict[str, Any]]]) -> None:
        """Roll back to the last checkpoint that matches the shards on disk, and delete what was written after it."""
        sizes, kept = files_in(self._dest), 0
        for count, (_, state) in enumerate(records, 1):
            if sealed := state["sealed"]:
                if sizes.get(sealed["name"]) != sealed["size"]:
                    break
                self.shards.append(PackFile(**sealed))
                kept = count
        else:
            if kept < len(records) and self._reopen(records[-1][1], sizes):
                kept = len(records)
        self._journal.keep(kept)
        self.tables = [table for table, _ in records[:kept]]
        for name in shards_from(sizes, len(self.shards) + (self._file is not None)):
            delete(join(self._dest, name))

    def _reopen(self, state: dict[str, Any], sizes: dict[str, int]) -> bool:
        """Reopen the unfinished shard for appending, if it still starts with the checkpointed bytes."""
        if not state["size"]:
            return True
        if self._remote or sizes.get(shard_name(len(self.shards)), 0) < state["size"]:
            return False
        self._file = self._open("r+b")
        self._file.truncate(state["size"])
        checksum = hashlib.sha256()
        while chunk := self._file.read(1 << 20):
            checksum.update(chunk)
        if checksum.hexdigest() != state["sha256"]:
            self.close()
            return False
        self._size, self._checksum = state["size"], checksum
        return True
