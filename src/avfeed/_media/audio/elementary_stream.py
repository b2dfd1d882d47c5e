"""Lists the frames of an elementary stream, which has no container: MP3, ADTS, AC-3 or AMR.

The frames follow each other directly, and each starts with a header that determines its size.
"""

import array
import dataclasses
import re
from collections.abc import Callable
from typing import NamedTuple

from avfeed._base.errors import MediaError
from avfeed._media.audio.tags import end_of_audio, tag_size
from avfeed._media.containers.framing import CUT, REPEATED, spare_bytes
from avfeed._storage import Blob

_CHUNK = 1 << 20
_OVERLAP = 1 << 15  # holds a run of the largest frames
_MAX_BREAKS = 64
_AC3_KILOBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 448, 512, 576, 640)
_AMR_SIGNATURES = (b"#!AMR\n", b"#!AMR-WB\n")


class Syntax(NamedTuple):
    """How to find a codec's frames."""

    sync: re.Pattern[bytes]  # matches where one may begin
    header_size: int
    frame_size: Callable[[bytes], int | None]  # from a header; None if that is not valid
    run: int = 4  # frames in a row, which junk does not hold by chance


@dataclasses.dataclass
class Frames:
    """The complete frames of a stream, and any junk between them."""

    offsets: "array.array[int]" = dataclasses.field(default_factory=lambda: array.array("q"))
    sizes: "array.array[int]" = dataclasses.field(default_factory=lambda: array.array("q"))
    headers: set[bytes] = dataclasses.field(default_factory=set)
    breaks: list[tuple[int, range]] = dataclasses.field(default_factory=list)  # junk, and the frames before it
    is_cut: bool = False  # whether it ends within a frame
    flaw: str | None = None

    def restore_broken(self, blob: Blob, *, is_count_known: bool = False) -> list[int]:
        """Treat each run of junk as one frame with a corrupt header, and return their numbers. Raises if in doubt."""
        sizes = set(self.sizes)
        is_constant = max(sizes) - min(sizes) <= 4
        broken: list[int] = []
        for before, junk in self.breaks:
            if not (len(junk) < 2 * max(sizes) if is_count_known else is_constant and len(junk) in sizes):
                raise MediaError(blob.address, f"damaged: the frames break off at byte {junk.start} and go on later")
            broken.append(before + len(broken))
            self.offsets.insert(broken[-1], junk.start)
            self.sizes.insert(broken[-1], len(junk))
        return broken


def walk_frames(blob: Blob, syntax: Syntax, offset: int | None = None) -> Frames:
    """List the frames from byte `offset` on, or by default from the first that is found."""
    frames, end = Frames(), end_of_audio(blob)
    offsets, sizes, headers = frames.offsets, frames.sizes, frames.headers
    header_size, frame_size = syntax.header_size, syntax.frame_size
    is_in_step = offset is not None
    offset = offset or 0
    while offset < end and len(frames.breaks) <= _MAX_BREAKS:
        data, at = blob.read(offset, min(_CHUNK, end - offset)), 0
        is_in_step = is_in_step or _is_run(syntax, data, 0, 1)
        while is_in_step and (size := frame_size(header := data[at : at + header_size])):
            offsets.append(offset + at)
            sizes.append(size)
            headers.add(header)
            at += size
        if at:
            offset += at
        elif size := tag_size(data) or _signature_size(data):
            frames.flaw = REPEATED if offsets else None
            offset, is_in_step = offset + size, is_in_step or data.startswith(_AMR_SIGNATURES)
        else:
            junk = range(offset, _next_run(blob, syntax, offset, end))
            if not offsets:
                frames.flaw = "it begins within a frame"
            elif junk.stop < end:
                frames.breaks.append((len(offsets), junk))
            else:
                frames.flaw = spare_bytes(len(junk))
            offset, is_in_step = junk.stop, True
    if offsets and offsets[-1] + sizes[-1] > end:
        del offsets[-1], sizes[-1]
        frames.is_cut, frames.flaw = True, CUT
    return frames


def _signature_size(data: bytes) -> int:
    return next((len(signature) for signature in _AMR_SIGNATURES if data.startswith(signature)), 0)


def _next_run(blob: Blob, syntax: Syntax, offset: int, end: int) -> int:
    """Where the next run of frames begins, or `end`."""
    for begin in range(offset, end, _CHUNK - _OVERLAP):
        data = blob.read(begin, min(_CHUNK, end - begin))
        for match in syntax.sync.finditer(data):
            if _is_run(syntax, data, match.start(), syntax.run // 2 if begin + len(data) == end else syntax.run):
                return begin + match.start()
    return end


def _is_run(syntax: Syntax, data: bytes, at: int, enough_at_end: int) -> bool:
    """Whether `syntax.run` valid frames start at `at`, or at least `enough_at_end` that end exactly with the data."""
    for count in range(syntax.run):
        size = syntax.frame_size(data[at : at + syntax.header_size])
        if not size:
            return at == len(data) and count >= enough_at_end
        at += size
    return True


def _adts_size(header: bytes) -> int | None:
    if len(header) < 6 or header[0] != 0xFF or header[1] & 0xF6 != 0xF0 or header[2] >> 2 & 15 > 12:
        return None
    size = int.from_bytes(header[3:], "big") >> 5 & 0x1FFF
    return size if size > 7 else None


def _loas_size(header: bytes) -> int | None:
    fields = int.from_bytes(header, "big")
    return 3 + (fields & 0x1FFF) if fields >> 13 == 0x2B7 else None


def _ac3_size(header: bytes) -> int | None:
    if len(header) < 6 or not header.startswith(b"\x0b\x77"):
        return None
    if header[5] >> 3 > 10:  # E-AC-3
        return 2 * (int.from_bytes(header[2:4], "big") & 0x7FF) + 2
    rate_code, size_code = divmod(header[4], 64)
    if rate_code == 3 or size_code >= 2 * len(_AC3_KILOBITS):
        return None
    words = _AC3_KILOBITS[size_code // 2] * 96000 // (48000, 44100, 32000)[rate_code]
    return 2 * (words + (size_code & 1 if rate_code == 1 else 0))


def _amr_syntax(sizes: tuple[int, ...]) -> Syntax:
    """Build the syntax from each mode's frame size. A zero byte is treated as padding, not as a frame marked bad."""
    table = {bytes([mode << 3 | good]): size for mode, size in enumerate(sizes) for good in (0, 4) if mode or good}
    return Syntax(re.compile(b"[" + re.escape(b"".join(table)) + b"]"), 1, table.get, run=16)


_AC3 = Syntax(re.compile(b"\x0b\x77"), 6, _ac3_size)
# By FFmpeg's name of the codec.
SYNTAXES = {
    "aac": Syntax(re.compile(rb"\xff(?=[\xf0\xf1\xf8\xf9])"), 6, _adts_size),
    "aac_latm": Syntax(re.compile(rb"\x56(?=[\xe0-\xff])"), 3, _loas_size),
    "ac3": _AC3,
    "eac3": _AC3,
    "amr_nb": _amr_syntax((13, 14, 16, 18, 20, 21, 27, 32, 6, 0, 0, 0, 0, 0, 0, 1)),
    "amr_wb": _amr_syntax((18, 24, 33, 37, 41, 47, 51, 59, 61, 6, 0, 0, 0, 0, 1, 1)),
}
