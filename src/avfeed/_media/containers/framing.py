"""The result of validating a container's structure (its framing), and the rules that all formats share.

If the writer only stopped early, added padding, repeated a header or miscounted, the file is read and has a flaw. A
file that is shorter than its header says is corrupt, unless the size is a placeholder, or is too large by one pad byte
or one header.
"""

import re
from typing import Literal, NamedTuple

from avfeed._base.errors import MediaError
from avfeed._base.wording import counted
from avfeed._storage import Blob

CUT = "it ends within a packet, and is read up to its last whole one"
REPEATED = "its header is repeated"
NO_END_MARKER = "it lacks its end marker"
MISCOUNTED = "its header miscounts its size"

ZEROS = bytes(8)  # a run that coded data hardly has by chance

_CHUNK = 1 << 20
_OVERLAP = 1024  # longer than any marker


class Framing(NamedTuple):
    """How a readable file ends."""

    end: int  # the bytes to show a demuxer; what follows them is padding, or the start of a packet
    flaw: str | None = None  # one short sentence, for `check`
    # "cut": the writer stopped within a packet. "unknown": only a decoder can tell whether the last packet is whole.
    ending: Literal["whole", "cut", "unknown"] = "whole"


def broken(blob: Blob, position: int) -> MediaError:
    """Return the error for a structure that cannot be parsed beyond `position`."""
    return MediaError(blob.address, f"the file is cut off or damaged at byte {position} of {blob.size}")


def cut_at(end: int) -> Framing:
    """A stream with no stated length, whose unfinished packet starts at `end`."""
    return Framing(end, CUT, "cut")


def spare_bytes(count: int) -> str | None:
    """The flaw of a file that goes on for `count` bytes after its end."""
    return f"it has {counted(count, 'spare byte')} after its end" if count > 0 else None


def padded_from(blob: Blob, end: int, marker: bytes) -> Framing:
    """A stream with no stated length, whose structure stops at `end`. Raises unless what follows is only padding.

    It is damage if the pattern `marker` shows that packets follow, or if zeros have replaced some of the stream.
    """
    if occurs_after(blob, end, marker):
        raise broken(blob, end)
    if blob.read(end, min(len(ZEROS), blob.size - end)) == ZEROS:
        reaches_into_packet = end < len(ZEROS) or blob.read(end - len(ZEROS), len(ZEROS)) == ZEROS
        if reaches_into_packet or occurs_after(blob, end, rb"[^\x00]"):
            raise broken(blob, end)
    return Framing(end, spare_bytes(blob.size - end))


def occurs_after(blob: Blob, start: int, pattern: bytes) -> bool:
    """Whether a regular expression matches anywhere from `start` on."""
    search = re.compile(pattern, re.DOTALL).search
    chunks = (blob.read(at, min(_CHUNK + _OVERLAP, blob.size - at)) for at in range(start, blob.size, _CHUNK))
    return any(map(search, chunks))
