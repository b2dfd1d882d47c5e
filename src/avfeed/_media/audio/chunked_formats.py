"""Opens the formats that `data_chunk` parses. Libraries are given a view of the file with its sizes corrected."""

import struct

from avfeed._base.errors import MediaError
from avfeed._media.audio.data_chunk import RIFF, DataChunk, find_data_chunk
from avfeed._media.audio.data_size import is_followed_by_chunk, measure_samples
from avfeed._media.audio.edited_blob import EditedBlob, Piece
from avfeed._media.audio.packet_reader import open_packets
from avfeed._media.audio.reader import HEAD_SIZE, AudioReader
from avfeed._media.audio.sndfile import open_headerless, open_sndfile
from avfeed._media.audio.tags import end_of_audio
from avfeed._media.audio.wav import WavReader, format_flaw, is_wav, plain_header
from avfeed._storage import Blob

_MAX_REPEATS = 4
_MAX_SHORT_SIZE = (1 << 31) - (1 << 20)  # Some of libsndfile's parsers take 32-bit sizes as signed.
_WAVE64_GUID = bytes.fromhex("f3acd3118cd100c04f8edb8a")  # follows the name of each chunk but the outermost
_WAVE64_RIFF = b"riff" + bytes.fromhex("2e91cf11a5d628db04c10000")


def open_chunked(blob: Blob, head: bytes) -> AudioReader | None:
    """Open the file that starts with `head`. Returns None if FFmpeg should read it unchanged."""
    chunk, repeated = find_data_chunk(blob, head), None
    for _ in range(_MAX_REPEATS):
        if chunk is None or not _holds_another_header(blob, head, chunk):
            break
        blob = EditedBlob(blob, [range(chunk.offset, blob.size)])
        head = _head(blob)
        chunk, repeated = find_data_chunk(blob, head), "its header is written twice"
    if chunk is None:
        if is_wav(head):
            cause = "a WAV file that is cut short or damaged: its format or its samples are missing"
            raise MediaError(blob.address, cause)
        return open_sndfile(blob, head, 0)
    size, size_flaw = measure_samples(blob, chunk)
    if size != chunk.size:
        size -= size % chunk.stride
    header = plain_header(blob.address, chunk, size) if chunk.style is RIFF else None
    reader = WavReader(blob, header) if header else _open_with_library(blob, chunk, size)
    if reader is not None:
        flaw = repeated or size_flaw or reader.flaw or _file_size_flaw(blob, chunk)
        flaw = flaw or (format_flaw(chunk) if header else None)
        counts_pad_byte = size % chunk.stride == 1 and size % 2 == 0  # as libsndfile's AIFF files do
        if size % chunk.stride and not counts_pad_byte and reader.codec.startswith("pcm"):
            flaw = flaw or "its last sample is incomplete"
        reader.flaw = flaw
    return reader


def _head(blob: Blob) -> bytes:
    return blob.read(0, min(HEAD_SIZE, blob.size))


def _holds_another_header(blob: Blob, head: bytes, chunk: DataChunk) -> bool:
    if chunk.offset + 4 <= len(head):
        return head.startswith(head[:4], chunk.offset)
    return chunk.offset + 4 <= blob.size and blob.read(chunk.offset, 4) == head[:4]


def _file_size_flaw(blob: Blob, chunk: DataChunk) -> str | None:
    stated = chunk.file_size
    if stated is None or chunk.is_streamed or abs(stated - blob.size) <= chunk.size % 2 or stated == end_of_audio(blob):
        return None
    return "its header states a wrong size for the whole file"


def _open_with_library(blob: Blob, chunk: DataChunk, size: int) -> AudioReader | None:
    samples = range(chunk.offset, chunk.offset + size)
    if size <= _MAX_SHORT_SIZE or not chunk.may_wrap:
        edited = _with_size(blob, chunk, size, size)
    elif chunk.description:
        edited = EditedBlob(blob, [_wave64_header(chunk.description, size), samples])
    else:
        # The header is shown with a few of the samples, to learn their format.
        beginning = _with_size(blob, chunk, size, 1024 * chunk.stride)
        return open_headerless(beginning, EditedBlob(blob, [samples]))
    return open_sndfile(edited, _head(edited), 0) or open_packets(edited)


def _with_size(blob: Blob, chunk: DataChunk, size: int, kept: int) -> Blob:
    """Return a view of the file that has only the first `kept` of its `size` sample bytes, and a matching header."""
    end = chunk.offset + size
    if kept == chunk.size and end == blob.size:
        return blob
    pieces: list[Piece] = [range(chunk.offset + kept)]
    if (field := chunk.field) is not None:
        stated = struct.pack(field.format, kept + field.extra)
        pieces = [range(field.offset), stated, range(field.offset + len(stated), chunk.offset + kept)]
    # In AIFF and CAF, the samples' description may follow them.
    if not chunk.description and is_followed_by_chunk(blob, chunk, size):
        pieces.append(range(end + (size - kept) % 2, blob.size))
    return EditedBlob(blob, pieces)


def _wave64_header(description: bytes, size: int) -> bytes:
    """Build a Wave64 header from a WAV file's "fmt " chunk. Unlike WAV's, its size fields can hold any `size`."""

    def chunk_header(name: bytes, body_size: int) -> bytes:
        return name + _WAVE64_GUID + struct.pack("<Q", 24 + body_size)

    description += bytes(-len(description) % 8)
    body = b"wave" + _WAVE64_GUID + chunk_header(b"fmt ", len(description)) + description + chunk_header(b"data", size)
    return _WAVE64_RIFF + struct.pack("<Q", 24 + len(body) + size) + body
