"""Validates a long job's output folder, and keeps the journal from which the job resumes after an interruption."""

import contextlib
import errno
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow_files import parse_table, table_buffer
from avfeed._base.errors import MediaError, StorageError
from avfeed._catalog.catalog import ItemTable
from avfeed._prepare.locking import locked
from avfeed._storage import (
    absolute,
    delete,
    exists,
    is_folder,
    is_remote,
    join,
    list_files,
    read_bytes,
    refuse_unwritable,
    write_bytes,
)

CHECKPOINT_SECONDS = 15.0

Record = tuple[pa.Table, dict[str, Any]]  # some rows that are done, and the writer's state after them


def destination_folder(dest: str | os.PathLike[str]) -> str:
    if not os.fspath(dest):
        raise ValueError("the destination is an empty string, not a path")
    folder = absolute(os.path.expanduser(dest)).rstrip("/") or "/"
    if not os.path.lexists(folder):
        refuse_unwritable(folder)
    return folder


def refuse_inside(dest: str, source: object, catalog: ItemTable | None = None) -> None:
    """Refuse a destination inside the source folder, or inside a folder that holds any of its items."""
    named = [os.path.expanduser(source)] if isinstance(source, str | os.PathLike) else []
    folders = [name for name in named if is_folder(name)]
    if catalog is not None:
        holders = pc.unique(
            pc.replace_substring_regex(catalog.array("path").drop_null(), "(?s)[^/]*$", "", max_replacements=1)
        )
        folders += [catalog.root + holder for holder in holders.to_pylist()]
    inner = _resolved(dest)
    for folder in folders:
        if inner.startswith(_resolved(folder)):
            raise ValueError(f"{dest} is inside {folder or '.'}, which holds the source; choose a folder outside it")


def _resolved(address: str) -> str:
    return join(address if is_remote(address) else os.path.realpath(address), "")


def files_in(folder: str) -> dict[str, int]:
    """The size of each file below a folder, which need not exist."""
    if not is_remote(folder) and not is_folder(folder):  # A bucket that may not be listed must not pass for empty.
        return {}
    listing = list_files(folder)
    return dict(zip(listing["name"].to_pylist(), listing["size"].to_pylist(), strict=True))


def source_digest(catalog: ItemTable) -> str:
    """Hash a catalog's rows and metadata. The result does not depend on where the dataset is stored."""
    checksum = hashlib.sha256(repr([catalog.kind, sorted(catalog.constants.items())]).encode())
    for name in sorted(catalog.stored.column_names):
        if name != "error":  # It may hold a full address. What a failed probe leaves empty is in the other columns.
            checksum.update(name.encode())
            for start in range(0, len(catalog), 1 << 14):
                checksum.update(repr(catalog.stored[name].slice(start, 1 << 14).to_pylist()).encode())
    return checksum.hexdigest()[:32]


@contextlib.contextmanager
def writing_to(dest: str, command: str) -> Iterator[None]:
    """Lock a local folder against other runs, and turn a write failure into an error that says how to resume."""
    advice = f"fix that and run the same `avfeed {command}` again, which resumes where it stopped"
    if not is_remote(dest) and os.path.lexists(dest) and not os.path.isdir(dest):
        raise ValueError(f"{dest} is a file; the destination must be a new or empty folder")
    try:
        with contextlib.ExitStack() as stack:
            if not is_remote(dest):
                os.makedirs(dest, exist_ok=True)
                stack.enter_context(locked(dest))
            yield
    except StorageError as error:
        if getattr(error.__cause__, "errno", None) in (errno.ENOSYS, errno.EOPNOTSUPP):
            raise StorageError(
                f"{error}. This file system cannot rename or sync a file, which `avfeed {command}` needs to survive a "
                "kill; if it is a mounted bucket, give the bucket's own URL, such as s3://bucket/folder"
            ) from error
        raise StorageError(f"{error}; {advice}") from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO):
            raise
        raise StorageError(f"{error.filename or dest}: {error.strerror}; {advice}") from error


def refuse_other_job(dest: str, stated: dict[str, Any], job: dict[str, Any]) -> None:
    """Raise if the folder's job, `stated`, has other options or another source than `job`."""
    job = json.loads(json.dumps(job))
    changes = [
        "another source, or one that has changed since"
        if name == "source_digest"
        else f"{name}={stated.get(name)!r}, not {value!r}"
        for name, value in job.items()
        if stated.get(name) != value
    ]
    if changes:
        raise ValueError(f"{dest} was made with {' and '.join(changes)}; choose another folder, or delete this one")


def read_json(address: str) -> dict[str, Any]:
    """Read a JSON object. Return {} if the file is missing or holds anything else."""
    with contextlib.suppress(MediaError, ValueError, RecursionError):
        if isinstance(stated := json.loads(read_bytes(address)), dict):
            return stated
    return {}


class Journal:
    """A job's checkpoints: a folder with `job.json`, which describes the job, and numbered records of finished rows."""

    def __init__(self, folder: str) -> None:
        self._folder = absolute(folder)
        self._job = join(self._folder, "job.json")
        self._count = 0
        self._deferred: dict[str, Any] | None = None

    def started(self) -> bool:
        return exists(self._job)

    def job(self) -> dict[str, Any]:
        return read_json(self._job)

    def open(self, dest: str, job: dict[str, Any], notes: dict[str, Any] | None = None) -> list[Record]:
        """Start the job, or check that it is the one started, and return its records. `notes` are only stored."""
        # A job that got nowhere, perhaps for a wrong option, does not stand in the way of the corrected one.
        if not self.started() or (self.job().get("format") == job["format"] and not exists(self._record(0))):
            self.defer({**job, **(notes or {})})
            self.start()
        refuse_other_job(dest, self.job(), job)
        records = self.records()
        self.keep(len(records))
        return records

    def defer(self, job: dict[str, Any]) -> None:
        """Set the job description without writing it. `start`, or else the next `append`, writes it."""
        self._deferred = job

    def start(self) -> None:
        if self._deferred is not None:
            write_bytes(self._job, json.dumps(self._deferred, indent=1).encode())
            self._deferred = None

    def records(self) -> list[Record]:
        records: list[Record] = []
        with contextlib.suppress(MediaError, pa.ArrowException):  # Work after a damaged record is done again.
            while True:
                data = read_bytes(self._record(len(records)))
                if hashlib.sha256(data[32:]).digest() != data[:32]:
                    break
                table = parse_table(data[32:])
                records.append((table.replace_schema_metadata(), json.loads(table.schema.metadata[b"state"])))
        return records

    def keep(self, count: int) -> None:
        """Delete all but the first `count` records."""
        self._count = count
        for name in sorted(files_in(self._folder), reverse=True):
            if (stem := name.removesuffix(".record")).isdecimal() and int(stem) >= count:
                delete(join(self._folder, name))

    def append(self, rows: pa.Table, state: dict[str, Any]) -> None:
        """Record work whose results are safely stored."""
        self.start()
        data = table_buffer(rows.replace_schema_metadata({"state": json.dumps(state)})).to_pybytes()
        write_bytes(self._record(self._count), hashlib.sha256(data).digest() + data)
        self._count += 1

    def remove(self) -> None:
        if self.started():
            self.keep(0)
            if not is_remote(self._folder):
                for half in Path(self._folder).parent.rglob(f".{'[0-9a-f]' * 32}.partial"):  # of killed writes
                    half.unlink()
            delete(self._job)
        if not is_remote(self._folder) and not files_in(self._folder):
            shutil.rmtree(self._folder, ignore_errors=True)

    def _record(self, number: int) -> str:
        return join(self._folder, f"{number:08d}.record")
