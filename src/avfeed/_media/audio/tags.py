"""Measures the tags that taggers put around audio of any format: ID3v1, ID3v2, APE and Lyrics3."""

from avfeed._storage import Blob

_MAX_TAGS = 8
_ID3V1_SIZE, _ID3V1_EXTENSION_SIZE, _APE_HEADER_SIZE = 128, 227, 32
_MAX_LYRICS = 5120  # bytes of a Lyrics3 tag of version 1, which states no size


def id3_size(head: bytes) -> int:
    """The size of the ID3v2 tag at the start of these bytes, or 0."""
    if len(head) < 10 or not head.startswith(b"ID3"):
        return 0
    return _id3_body_size(head) + (20 if head[5] & 0x10 else 10)


def tag_size(head: bytes) -> int:
    """The size of a tag of any kind at the start of these bytes, or 0."""
    if head.startswith(b"APETAGEX") and len(head) >= _APE_HEADER_SIZE:
        return _APE_HEADER_SIZE + int.from_bytes(head[12:16], "little")
    return _ID3V1_SIZE if head.startswith(b"TAG") else id3_size(head)


def start_of_audio(blob: Blob, head: bytes) -> tuple[int, bytes]:
    """Where the ID3v2 tags end in a file that starts with `head`, and as many bytes from there."""
    start, body = 0, head
    for _ in range(_MAX_TAGS):
        size = id3_size(body)
        if not size:
            break
        start = min(start + size, blob.size)
        body = blob.read(start, min(len(head), blob.size - start))
    return start, body


def end_of_audio(blob: Blob) -> int:
    """Where the tags at the end of a file begin, or its size if it has none."""
    end = blob.size
    for _ in range(_MAX_TAGS):
        length = min(end, _ID3V1_SIZE + _ID3V1_EXTENSION_SIZE)
        size = _last_tag_size(blob, end, blob.read(end - length, length))
        if not 0 < size < end:
            break
        end -= size
    return end


def _last_tag_size(blob: Blob, end: int, tail: bytes) -> int:
    footer = tail[-_APE_HEADER_SIZE:]
    if footer.startswith(b"APETAGEX"):
        has_header = footer[23:24] >= b"\x80"
        return int.from_bytes(footer[12:16], "little") + _APE_HEADER_SIZE * has_header
    if tail.endswith(b"LYRICS200") and tail[-15:-9].isdigit():
        return int(tail[-15:-9]) + 15
    if tail.endswith(b"LYRICSEND"):
        lyrics = blob.read(max(end - _MAX_LYRICS, 0), min(end, _MAX_LYRICS))
        return len(lyrics) - lyrics.rindex(b"LYRICSBEGIN") if b"LYRICSBEGIN" in lyrics else 0
    if tail[-10:].startswith(b"3DI\4"):
        return _id3_body_size(tail[-10:]) + 20
    if len(tail) >= _ID3V1_SIZE and tail[-_ID3V1_SIZE:].startswith(b"TAG"):
        return len(tail) if tail.startswith(b"TAG+") else _ID3V1_SIZE
    return 0


def _id3_body_size(header: bytes) -> int:
    return sum((byte & 127) << 7 * (3 - i) for i, byte in enumerate(header[6:10]))
