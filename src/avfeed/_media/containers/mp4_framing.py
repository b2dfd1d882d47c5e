"""Validates an MP4's top-level boxes, and repairs a wrong size of `mdat`."""

from avfeed._media.containers.framing import (
    MISCOUNTED,
    REPEATED,
    Framing,
    broken,
    cut_at,
    occurs_after,
    padded_from,
    spare_bytes,
)
from avfeed._media.containers.mp4_boxes import box_at
from avfeed._storage import Blob

_FRAGMENT_BOXES = (b"moof", b"mdat", b"styp", b"sidx", b"prft", b"emsg")
_FRAGMENT_MARKER = rb"moof\x00\x00\x00\x10mfhd"
_MAX_HEADER = 1 << 26


def check_mp4(blob: Blob) -> Framing:
    """Whether each sample that the tables list is in the file is checked elsewhere."""
    position, flaw = 0, None
    first_boxes: dict[bytes, int] = {}  # where each type is first found
    while position < blob.size:
        kind, size, header = box_at(blob, position)
        excess = position + size - blob.size
        if not (kind.isalnum() and size >= header and excess <= 0):
            if b"moof" in first_boxes or kind == b"moof":
                return _after_fragments(blob, position, first_boxes.get(b"moof", position))
            if kind == b"moov" and b"moov" not in first_boxes and excess not in (1, header):
                raise broken(blob, position)
            is_miscounted = kind in (b"mdat", b"moov") or b"moov" not in first_boxes
            return Framing(blob.size, MISCOUNTED if is_miscounted else spare_bytes(blob.size - position))
        if kind in (b"ftyp", b"moov") and kind in first_boxes:
            flaw = REPEATED
        if kind == b"moof" and excess == 0:  # its samples are still to come
            return _after_fragments(blob, position, first_boxes.get(b"moof", position))
        first_boxes.setdefault(kind, position)
        position += size
    return Framing(blob.size, flaw if b"moov" in first_boxes else MISCOUNTED)


def mended_mdat(blob: Blob) -> tuple[int, bytes] | None:
    """If a wrong size of `mdat` hides the `moov` after it: where that size is stored, and its right bytes."""
    position = 0
    while position + 16 <= blob.size:
        kind, size, header = box_at(blob, position)
        if kind == b"mdat":
            break
        if size < header or kind == b"moov" or not kind.isalnum():
            return None
        position += size
    else:
        return None
    tail_start = max(position + header, blob.size - _MAX_HEADER)
    found = blob.read(tail_start).rfind(b"mvhd") - 12
    if found < 0 or box_at(blob, tail_start + found)[0] != b"moov":
        return None
    true_size = tail_start + found - position
    is_placeholder = size == header or blob.read(position, 4) in (bytes(4), b"\xff" * 4) or size == 0
    if not (is_placeholder or abs(size - true_size) in (1, header)) or (header == 8 and true_size >> 32):
        return None
    return (position + 8, true_size.to_bytes(8, "big")) if header == 16 else (position, true_size.to_bytes(4, "big"))


def _after_fragments(blob: Blob, position: int, first_fragment: int) -> Framing:
    """A fragmented file whose last whole box ends at `position`."""
    kind, size, header = box_at(blob, position)
    excess = position + size - blob.size
    is_cut = kind in _FRAGMENT_BOXES or (not kind and any(blob.read(position)))
    if not is_cut:
        padded = padded_from(blob, position, _FRAGMENT_MARKER)
        return padded._replace(flaw="it ends within its index") if kind == b"mfra" else padded
    if occurs_after(blob, position + 8, _FRAGMENT_MARKER):  # a wrong size, and not the end
        raise broken(blob, position)
    if _states_length(blob, first_fragment) and not (kind == b"mdat" and excess in (1, header)):
        raise broken(blob, position)
    return cut_at(blob.size if kind == b"mdat" else position)


def _states_length(blob: Blob, first_fragment: int) -> bool:
    """Whether the header gives the duration of all fragments (`mehd`), or an index of several (`sidx`)."""
    head = blob.read(0, min(first_fragment, _MAX_HEADER))
    duration, index = (head.partition(kind)[2] for kind in (b"mehd", b"sidx"))
    if any(duration[4:12] if duration[:1] == b"\x01" else duration[4:8]):
        return True
    return int.from_bytes(index[30:32] if index[:1] == b"\x01" else index[22:24], "big") > 1
