"""Exception types, notes on errors, warnings, and imports of optional dependencies."""

import contextlib
import importlib
import os
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

_muted: ContextVar[list[str] | None] = ContextVar("muted", default=None)


class AvfeedError(Exception):
    """The base class of the errors that avfeed raises about data, storage or saved state."""


class MediaError(AvfeedError):
    """A media file is missing, corrupt, or does not match its catalog row.

    This is the only error that makes a loader replace an item and carry on. Raise it in your own recipe to reject an
    item.

    Args:
        path: The path or URL of the file. It is kept as the attribute `path`.
        cause: What is wrong with the file. It is kept as the attribute `cause`.
    """

    def __init__(self, path: str | os.PathLike[str], cause: str = "") -> None:
        super().__init__(os.fspath(path), cause)
        self.path = os.fspath(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}" if self.cause else self.path


class ManifestError(AvfeedError):
    """A source cannot be read into a catalog, because it is missing, empty or malformed."""


class StateError(AvfeedError):
    """A saved state does not match this loader, or the ranks were given different data or options."""


class StorageError(AvfeedError):
    """Storage failed for a reason that is not the file's fault, such as an outage, a timeout or a full disk."""


class AvfeedWarning(UserWarning):
    """The category of all warnings that avfeed issues. Pass it to `warnings.filterwarnings` to filter them."""


class Note(Exception):
    """Carries another exception's notes into its traceback on Python 3.10, which does not print `__notes__`."""


def add_note(error: BaseException, note: str) -> None:
    """`BaseException.add_note` for every supported Python. The error keeps its type, arguments and message."""
    error.__dict__.setdefault("__notes__", []).append(note)
    show_notes(error)


def show_notes(error: BaseException) -> None:
    """Have tracebacks print the error's notes. Call it again after unpickling, which drops an exception's chain."""
    if sys.version_info < (3, 11) and (notes := getattr(error, "__notes__", None)):
        if not isinstance(error.__cause__, Note):
            link = Note()
            link.__cause__, link.__context__ = error.__cause__, error.__context__
            link.__suppress_context__ = error.__suppress_context__
            error.__cause__ = link
        error.__cause__.args = ("\n".join(notes),)


def warn(message: str) -> None:
    """Issue an `AvfeedWarning`, with control characters escaped."""
    held = _muted.get()
    if held is None:
        warnings.warn(printable(message), AvfeedWarning, stacklevel=2)
    else:
        held.append(printable(message))


@contextlib.contextmanager
def muted() -> Iterator[list[str]]:
    """Put this thread's warnings into a list. `warnings.catch_warnings` would change the filters of all threads."""
    held: list[str] = []
    token = _muted.set(held)
    try:
        yield held
    finally:
        _muted.reset(token)


class MissingExtraError(AvfeedError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name is None or error.name.partition(".")[0] != module.partition(".")[0]:
            raise
        raise MissingExtraError(
            f"this needs {module.partition('.')[0]}, which comes with avfeed's {extra!r} extra: {_how_to_add(extra)}",
            name=error.name,
        ) from None


def _how_to_add(extra: str) -> str:
    """Name the extra's own packages: that works however avfeed was installed, and asks no index for avfeed."""
    from importlib import metadata, util  # slow to import

    declared: list[str] = []
    with contextlib.suppress(metadata.PackageNotFoundError):
        declared = metadata.requires("avfeed") or []
    packages = [line.partition(";")[0].strip() for line in declared if line.endswith(f'extra == "{extra}"')]
    if not packages:
        return f'run `pip install ".[{extra}]"` in the avfeed checkout'
    if util.find_spec("pip"):
        install = [sys.executable, "-m", "pip", "install"]
    elif (metadata.distribution("avfeed").read_text("INSTALLER") or "").strip() == "uv":
        install = ["uv", "pip", "install", "--python", sys.executable]
    else:
        install = ["pip", "--python", sys.executable, "install"]
    return f"run `{shlex.join(install + packages)}`"


def printable(text: str) -> str:
    """Escape control characters, so that a file name or a label cannot inject terminal codes or extra lines."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
