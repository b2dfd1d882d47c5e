"""Lets a header parser decline a file. The parsers handle only ordinary files, and leave the rest to FFmpeg."""

import struct
from collections.abc import Callable
from typing import TypeVar

from typing_extensions import ParamSpec

P = ParamSpec("P")
T = TypeVar("T")


class Unusual(Exception):
    """The file is damaged, or uses something that the parser does not know."""


def require(condition: object) -> None:
    """Decline the file unless this holds."""
    if not condition:
        raise Unusual


def unless_unusual(parse: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
    """Return the result of `parse`, or None if it declines the file, lacks a required field or reads past the end."""
    try:
        return parse(*args, **kwargs)
    except (Unusual, LookupError, struct.error):
        return None
