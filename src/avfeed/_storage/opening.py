"""From an address to its bytes."""

import os

from avfeed._errors import MediaError
from avfeed._storage.address import Address, split_range
from avfeed._storage.blob import Blob
from avfeed._storage.local import LocalBlob


def open_blob(address: Address) -> Blob:
    """Open the bytes at an address."""
    text = os.fspath(address)
    path, start, length = local_range(text) or (text, 0, -1)
    return LocalBlob(path, text, start, None if length < 0 else length)


def read_bytes(address: Address) -> bytes:
    """All the bytes at an address."""
    with open_blob(address) as blob:
        return blob.read()


def local_range(address: Address) -> tuple[str, int, int] | None:
    """`(path, start, length or -1)` if the bytes lie as they are in a local file."""
    text = os.fspath(address)
    span = split_range(text)
    return span if span and not os.path.lexists(text) else (text, 0, -1)


def prefetch(address: Address, offset: int = 0, length: int | None = None) -> None:
    """Fetch remote bytes ahead of their use."""


def is_folder(address: Address) -> bool:
    """Whether files can be listed at an address."""
    return os.path.isdir(address)


def exists(address: Address) -> bool:
    """Whether an address names a file or a folder."""
    try:
        open_blob(address).close()
    except MediaError:
        return is_folder(address)
    return True
