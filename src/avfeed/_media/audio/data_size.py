"""Finds the true size of a file's sample data when its header may be wrong. `wav.c` also handles the common cases."""

import re

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._media.audio.data_chunk import RIFF, DataChunk
from avfeed._media.audio.tags import end_of_audio, tag_size
from avfeed._storage import Blob

_WRAP = 1 << 32
# A writer that cannot seek writes a huge size: one of these, minus its header and rounded to whole samples.
_PLACEHOLDERS = (0x7F000000, 1 << 31, _WRAP)
_PLACEHOLDER_MARGIN = 1 << 16
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
_TRAILING_CHUNK = re.compile(rb"(?:LIST|id3 |ID3 |cue )(?=(....))", re.DOTALL)
_TRAILER_ROOM = 1024  # bytes at the end in which such a chunk is looked for
_COMPARED = 1 << 16  # bytes on each side of the stated end
_TOO_FEW_TO_COMPARE = 512


def measure_samples(blob: Blob, chunk: DataChunk) -> tuple[int, str | None]:
    """Return the size of the sample data in bytes, and the header's flaw, if any. Raises if the file is truncated."""
    stated, left = chunk.size, blob.size - chunk.offset
    if left < 0:
        raise MediaError(blob.address, "cut off: it ends within its header")
    if chunk.may_wrap and left - stated >= _WRAP:
        unwrapped = left - (left - stated) % _WRAP
        if _is_boundary(blob, chunk, unwrapped):
            return unwrapped, "its size of over 4 GiB does not fit in its header"
    # In gigabytes of samples, some bytes look like a chunk by chance. So trust a placeholder only near the file's end.
    is_credible = not _is_placeholder(stated) or left - stated <= _PLACEHOLDER_MARGIN
    if is_credible and _is_boundary(blob, chunk, stated):
        return stated, None
    held = _size_without_trailers(blob, chunk)
    if stated == 0 or _is_placeholder(stated):
        return held, None if chunk.is_streamed else "its header states no size"
    if stated < left and tag_size(blob.read(chunk.offset + stated, min(left - stated, 32))):
        return stated, None
    for excess in _usual_excesses(blob, chunk):
        size = stated - excess
        if size > 0 and size % chunk.stride == 0 and (size == held or _is_boundary(blob, chunk, size)):
            return size, f"its stated size counts {'a pad byte' if excess == 1 else 'its header'}"
    if stated > left:
        raise MediaError(blob.address, f"cut off: its header promises {stated} bytes of samples, and there are {left}")
    if stated >= held:
        return stated, None
    if _samples_go_on(blob, chunk, held):
        return held, f"it holds {held - stated} more bytes of samples than its header states"
    return stated, f"the {held - stated} bytes that follow its samples are not read"


def is_followed_by_chunk(blob: Blob, chunk: DataChunk, size: int) -> bool:
    """Whether another chunk begins after `size` bytes of samples, with or without their padding."""
    style = chunk.style
    if style is None:
        return False
    end = chunk.offset + size
    for offset in {end, end + -size % style.alignment}:
        if offset + style.header.size <= blob.size:
            name, body_size = style.header.unpack(blob.read(offset, style.header.size))
            fits = offset + body_size <= max(blob.size, chunk.file_size or 0)
            if fits and _CHUNK_NAME.fullmatch(name) and name not in (b"RIFF", b"FORM"):
                return True
    return False


def _is_boundary(blob: Blob, chunk: DataChunk, size: int) -> bool:
    """Whether only padding and other chunks follow `size` bytes of samples."""
    rest = blob.size - chunk.offset - size
    padding = -size % chunk.style.alignment if chunk.style else 0
    return rest in (0, padding) or (rest > 0 and is_followed_by_chunk(blob, chunk, size))


def _is_placeholder(size: int) -> bool:
    return size >= 1 << 62 or any(abs(size - each) <= _PLACEHOLDER_MARGIN for each in _PLACEHOLDERS)


def _size_without_trailers(blob: Blob, chunk: DataChunk) -> int:
    """Return the data size, without tags or the corrected header that libsndfile appends when writing to a pipe."""
    end = end_of_audio(blob)
    if chunk.style is RIFF and end > chunk.offset:
        end = _start_of_trailing_chunks(blob, max(chunk.offset, end - _TRAILER_ROOM), end)
    size = max(end - chunk.offset, 0)
    if size >= chunk.offset and blob.read(size, 4) == blob.read(0, 4):
        return size - chunk.offset
    return size


def _start_of_trailing_chunks(blob: Blob, start: int, end: int) -> int:
    """Return the offset of the metadata chunks that start after `start` and end exactly at `end`."""
    for match in reversed(list(_TRAILING_CHUNK.finditer(blob.read(start, end - start)))):
        size = int.from_bytes(match[1], "little")
        if end - (start + match.start() + 8 + size) in (0, size % 2):
            end = start + match.start()
    return end


def _usual_excesses(blob: Blob, chunk: DataChunk) -> list[int]:
    """Return the byte counts that writers often add to the data size by mistake: a pad byte, or part of the header."""
    excesses = [chunk.offset]
    if chunk.style is None:
        return excesses
    if chunk.size % 2 == 0:
        excesses.append(1)
    excesses.append(chunk.offset - chunk.style.header.size)
    if chunk.file_size == blob.size:  # This shows that the file is whole, so a shorter header may be meant too.
        excesses += [chunk.style.header.size, 36, 44]
    return excesses


def _samples_go_on(blob: Blob, chunk: DataChunk, held: int) -> bool:
    """Whether the bytes after the stated size are samples, as when a recorder stops before it updates its header.

    They count as samples, and not as padding or junk, if their values are distributed like the samples before them.
    """
    end = chunk.offset + chunk.size
    after = blob.read(end, min(held - chunk.size, _COMPARED))
    if after.lstrip(b"\0").startswith(blob.read(0, 4)) or tag_size(after.lstrip(b"\0")):
        return False  # Another file follows, or a tag.
    if held - chunk.size > _WRAP // 2:
        return True
    if not after.strip(b"\0"):
        return False
    is_counted = chunk.file_size == blob.size  # by the size of the whole file
    if len(after) < _TOO_FEW_TO_COMPARE:
        is_text = len(after) >= 8 and after.isascii() and _CHUNK_NAME.match(after) is not None
        return (is_counted or chunk.field is None) and held % chunk.stride == 0 and not is_text
    before = blob.read(end - min(chunk.size, _COMPARED), min(chunk.size, _COMPARED))
    shares = _byte_shares(after)
    from_samples = np.abs(shares - _byte_shares(before)).sum() / 2
    from_noise = np.abs(shares - 1 / len(shares)).sum() / 2
    if is_counted or chunk.field is None:
        return bool(from_samples < 0.35 or (from_noise > 0.1 and not after.isascii()))
    return bool(from_samples < min(from_noise, 0.35))


def _byte_shares(data: bytes) -> NDArray[np.float64]:
    """A histogram of 16 bins that sums to 1."""
    return np.bincount(np.frombuffer(data, np.uint8) >> 4, minlength=16) / len(data)
