"""How a parser of headers declines a file. It handles only what is ordinary, and leaves the rest to FFmpeg."""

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
    """What `parse` gives, or None if it declines, misses a part that it needs or runs past the end of one."""
    try:
        return parse(*args, **kwargs)
    except (Unusual, LookupError, struct.error):
        return None
