"""Writing files and objects atomically."""

import contextlib
import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from avfeed._base.errors import StorageError
from avfeed._storage.address import Address, is_remote
from avfeed._storage.clients import Client
from avfeed._storage.failures import Missing
from avfeed._storage.remote import forget_version
from avfeed._storage.stores import Purpose, request

_PART = 16 << 20  # S3 takes 10,000 parts.
_SMALL = 64 << 10  # This much is sent within the time limit of a read, on any link.


def refuse_unwritable(address: str) -> None:
    """Before long work, make sure that its result can be created at an absolute address. A URL is not tried."""
    if is_remote(address):
        return
    folder = os.path.dirname(address)
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ENOTDIR):
            raise ValueError(f"{address}: cannot write in {folder} ({error.strerror}); choose another place") from None


def write_bytes(address: Address, data: bytes) -> None:
    """Write bytes to an address, replacing any existing file."""
    if is_remote(text := os.fspath(address)):
        _put(text, data, len(data))
    else:
        _replace(text, lambda file: file.write(data))


def upload(path: Address, address: Address) -> None:
    """Copy a local file to an address, in parts if it is large."""
    with open(path, "rb") as source:
        if is_remote(text := os.fspath(address)):
            _put(text, Path(path), os.fstat(source.fileno()).st_size)
        else:
            _replace(text, lambda file: shutil.copyfileobj(source, file))


def delete(address: Address) -> None:
    """Remove a file or object, if it is there."""
    try:
        if is_remote(text := os.fspath(address)):
            _change(text, lambda client, key: client.store.delete(key), "change")
        else:
            os.unlink(text)
    except (Missing, FileNotFoundError):
        pass
    except OSError as error:
        raise StorageError(f"{text}: cannot delete it: {error.strerror}") from error


def _put(url: str, body: bytes | Path, size: int) -> None:
    def put(client: Client, key: str) -> None:
        client.store.put(key, body, chunk_size=_PART, max_concurrency=4)

    _change(url, put, "upload" if size > _SMALL else "change")


def _change(url: str, action: Callable[[Client, str], object], purpose: Purpose) -> None:
    try:
        request(url, action, purpose)
    finally:
        forget_version(url)


def _replace(path: str, write: Callable[[BinaryIO], object]) -> None:
    folder = os.path.dirname(path) or "."
    partial = os.path.join(folder, f".{uuid.uuid4().hex}.partial")
    try:
        os.makedirs(folder, exist_ok=True)
        with open(partial, "xb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise StorageError(f"{path}: cannot write it: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)
