"""Validates the end of MPEG program streams, and of NUT, Ogg, IVF, raw AV1, DV, Y4M and GIF files."""

import re
import struct
from contextlib import suppress

from avfeed._base.errors import MediaError
from avfeed._media.containers.demuxing import open_container
from avfeed._media.containers.framing import NO_END_MARKER, ZEROS, Framing, broken, cut_at, padded_from, spare_bytes
from avfeed._storage import Blob

_START_CODE, _PACK = b"\x00\x00\x01", b"\x00\x00\x01\xba"
_PROGRAM_END, _PADDING_STREAM = 0xB9, 0xBE
_TAIL = 1 << 18  # bytes in which the last pack, page or index is looked for
_ZERO_FILL = 1 << 11  # bytes; so many zeros in place of an index are an unfinished download
_NUT_INDEX = bytes.fromhex("4e58dd672f23e64e")
_AV1_DELIMITER, _AV1_TYPES = 2, (*range(1, 9), 15)
_Y4M_FRAME = b"FRAME"


def check_program_stream(blob: Blob) -> Framing:
    """Packs, each a header and some packets of a start code, a stream's id and a 16-bit size. Only the last is read."""
    start = max(blob.size - _TAIL, 0)
    data = blob.read(start)
    position, last_id = data.rfind(_PACK), None
    if position < 0:
        return Framing(blob.size, None, "unknown")
    while any(data[position : position + 3]) and _START_CODE.startswith(data[position : position + 3]):
        head = data[position : position + 14].ljust(14, b"\xff")
        if head[3] == _PACK[3]:
            size = 14 + (head[13] & 7) if head[4] >> 6 == 1 else 12  # MPEG-2 or MPEG-1
        else:
            size = 4 if head[3] == _PROGRAM_END else 6 + int.from_bytes(head[4:6], "big")
        if position + size > len(data):
            return cut_at(blob.size)
        position, last_id = position + size, head[3]
    is_finished = last_id in (_PROGRAM_END, _PADDING_STREAM)
    return Framing(start + position, spare_bytes(len(data) - position), "whole" if is_finished else "unknown")


def check_nut(blob: Blob) -> Framing:
    """A finished file ends with its index, whose last 12 bytes are its size and a checksum."""
    size = int.from_bytes(blob.read(blob.size - 12, 8), "big")
    if len(_NUT_INDEX) <= size <= blob.size and blob.read(blob.size - size, len(_NUT_INDEX)) == _NUT_INDEX:
        return Framing(blob.size)
    start = max(blob.size - _TAIL, 0)
    index = blob.read(start).rfind(_NUT_INDEX)
    if index >= 0:
        return Framing(start + index, "its index is unfinished, or has spare bytes after it")
    if not any(blob.read(max(blob.size - _ZERO_FILL, 0))):
        raise broken(blob, blob.size)
    # The demuxer shortens a packet to what is there. Given one more byte, such a packet reaches beyond the file.
    end = 0
    with suppress(MediaError), open_container(blob, blob.size + 1) as container:
        for packet in container.demux():
            if packet.pos is not None and packet.pos + packet.size <= blob.size:
                end = max(end, packet.pos + packet.size)
    return cut_at(end) if 0 < end < blob.size else Framing(blob.size)


def check_ogg_end(blob: Blob) -> Framing:
    """Pages: "OggS", 22 more bytes, and a table of the body's size after its own length. Only the last is read."""
    start = max(blob.size - _TAIL, 0)
    data = blob.read(start)
    page = data.rfind(b"OggS\x00")
    table = data[page + 27 : page + 27 + sum(data[page + 26 : page + 27])]
    end = len(data) if page < 0 else page + 27 + sum(data[page + 26 : page + 27]) + sum(table)
    return cut_at(blob.size) if end > len(data) else Framing(blob.size, spare_bytes(len(data) - end))


def check_obu(blob: Blob) -> Framing:
    """AV1's units: a type, perhaps one more byte, and a size in groups of 7 bits. A delimiter starts each frame."""
    file, position, frame_start = blob.file(), 0, 0
    while position < blob.size:
        file.seek(position)
        head = file.read(10).ljust(10, b"\x7f")
        if head[0] & 0x83 != 2 or head[0] >> 3 not in _AV1_TYPES:
            return padded_from(blob, position, rb"\x12\x00[\x0a\x32\x1a]")
        frame_start = position if head[0] >> 3 == _AV1_DELIMITER else frame_start
        start = 2 if head[0] & 4 else 1
        length = next((count for count, byte in enumerate(head[start:], 1) if byte < 0x80), 8)
        position += start + length + sum((head[start + i] & 0x7F) << 7 * i for i in range(length))
    return cut_at(frame_start) if position > blob.size or position == frame_start + 2 else Framing(blob.size)


def check_ivf(blob: Blob) -> Framing:
    """A header with the number of frames, unset in a stream; then each frame's 32-bit size, 64-bit time and data."""
    file, count = blob.file(), 0
    position, stated = struct.unpack("<6xH16xI", blob.read(0, 28))
    while position < blob.size:
        file.seek(position)
        head = file.read(12)
        size = int.from_bytes(head[:4], "little")
        if position + 12 + size > blob.size or (count and not any(head)):
            if count < stated < 0xFFFFFFFF:
                raise broken(blob, position)
            is_cut = any(head) and count != stated and size < 1 << 26
            return cut_at(position) if is_cut else padded_from(blob, position, rb"(?!)")
        position, count = position + 12 + size, count + 1
    return Framing(blob.size)


def check_dv(blob: Blob) -> Framing:
    """Frames of 120,000 bytes at 60 Hz and 144,000 at 50 Hz, or of a multiple of that."""
    head = blob.read(0, 4)
    rest = blob.size % (144_000 if head[3] & 0x80 else 120_000) if head.startswith(b"\x1f\x07\x00") else 0
    return cut_at(blob.size - rest) if 0 < rest < blob.size else Framing(blob.size)


def check_y4m(blob: Blob) -> Framing:
    """A line of settings, then for each frame a line that starts with "FRAME", and the planes."""
    file = blob.file()
    settings = file.readline(1024)
    frame_size = _y4m_frame_size(settings)
    position = len(settings)
    while position < blob.size:
        file.seek(position)
        line = file.readline(128)
        if not _Y4M_FRAME.startswith(line[: len(_Y4M_FRAME)]):
            return padded_from(blob, position, _Y4M_FRAME)
        if position + len(line) + frame_size > blob.size:
            return cut_at(position)
        position += len(line) + frame_size
    return Framing(blob.size)


def _y4m_frame_size(settings: bytes) -> int:
    fields = {field[:1]: field[1:] for field in settings.split()[1:]}
    width, height = (int(re.sub(rb"\D.*", b"", fields.get(name, b"")) or 0) for name in (b"W", b"H"))
    colours = fields.get(b"C") or (settings.lower().partition(b"xyscss=")[2].split() or [b"420"])[0]
    across, down = {b"420": (2, 2), b"411": (4, 1), b"422": (2, 1)}.get(colours[:3], (1, 1))
    chroma = 0 if colours.startswith(b"mono") else 2 * -(-width // across) * -(-height // down)
    samples = width * height * (2 if colours.endswith(b"alpha") else 1) + chroma
    return samples * (2 if re.search(rb"(p|mono)(9|1\d)$", colours) else 1)


def check_gif(blob: Blob) -> Framing:
    """Extensions ("!") and images (","), each a header and blocks of a length byte and data; then a semicolon."""
    data = blob.read()
    position = frame_end = 13 + _palette_size(data[10:11])
    while (kind := data[position : position + 1]) in (b"!", b","):
        position += 2 if kind == b"!" else 11 + _palette_size(data[position + 9 : position + 10])
        while position < len(data) and data[position]:
            position += 1 + data[position]
        position += 1
        frame_end = position if kind == b"," and position <= len(data) else frame_end
    if data.endswith(b"\x00;") and not data.startswith(ZEROS, position):  # Decoders pass over stray bytes.
        return Framing(blob.size)
    if position > len(data):
        return cut_at(frame_end)
    if kind == b";":
        return Framing(position + 1, spare_bytes(len(data) - position - 1))
    if not kind:
        return Framing(frame_end, NO_END_MARKER)
    return padded_from(blob, position, rb"\x00!\xf9\x04")


def _palette_size(flags: bytes) -> int:
    return 6 << (flags[0] & 7) if flags and flags[0] & 0x80 else 0
