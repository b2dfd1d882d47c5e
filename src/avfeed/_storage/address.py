"""The grammar of addresses. Nothing here touches storage."""

import os
import re

Address = str | os.PathLike[str]

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]+://")
_RANGE = re.compile(r"(.+):([0-9]{1,18}):([0-9]{1,18})", re.DOTALL)


def is_remote(address: Address) -> bool:
    """Whether the address is a URL."""
    text = os.fspath(address)
    return "://" in text and _URL.match(text) is not None


def absolute(address: Address) -> str:
    """An address of the same bytes that does not depend on the working folder. Links stay as they are."""
    text = os.fspath(address)
    if is_remote(text):
        return text
    if ".." in text and ".." in (parts := text.split("/")):
        # "link/.." is the parent of the link's target, which only the file system knows.
        last = len(parts) - parts[::-1].index("..")
        text = os.path.join(os.path.realpath("/".join(parts[:last])), *parts[last:])
    return os.path.abspath(text)


def join(base: Address, name: str) -> str:
    """The address of `name` inside `base`, or `name` itself if it is absolute or a URL."""
    text = os.fspath(base)
    if not text or name.startswith("/") or is_remote(name):
        return name
    return text + name if text.endswith("/") else f"{text}/{name}"


def parent(address: Address) -> str:
    """The folder, archive or prefix that holds the address."""
    text = os.fspath(address)
    if not is_remote(text):
        return os.path.dirname(text.rstrip("/") or text)
    scheme, _, rest = text.partition("://")
    return f"{scheme}://{rest.rstrip('/').rsplit('/', 1)[0]}"


def split_range(address: str) -> tuple[str, int, int] | None:
    """`(file, offset, length)` if the address has the form `file:offset:length`."""
    if address[-1:].isdigit() and (match := _RANGE.fullmatch(address)):
        return match[1], int(match[2]), int(match[3])
    return None
