"""Indexes an MP3 (or layer 2) file by walking its frames, since no header of it can be trusted for the length.

Each frame begins with 4 bytes that give its size. The first may be a silent "Xing" or "Info" frame that states the
number of frames and, after an encoder's name, how many samples of delay and padding surround the audio.
"""

import bisect
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from avfeed._base.errors import MediaError
from avfeed._media.audio.decoders import preroll_packets
from avfeed._media.audio.elementary_stream import Frames, Syntax, walk_frames
from avfeed._media.audio.index import AudioFormat, AudioIndex, Notes
from avfeed._media.containers.framing import CUT, REPEATED
from avfeed._storage import Blob

_KILOBITS = {
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (False, 3): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_DECODER_DELAY = 529
_PLACEHOLDER = 0x7FFFFFFF  # frames; this many or more stand for an unknown number
_CHUNK = 1 << 20
_FEW_ZEROS = 4  # bytes
COMPARED_FRAMES = 8  # that `is_zero_filled` is given
_HEADER_NAME = re.compile(rb"Xing|Info|VBRI")


class _Frame(NamedTuple):
    layer: int
    sample_rate: int
    samples: int
    size: int


def _frames() -> dict[bytes, _Frame]:
    """Every valid header, by its first three bytes."""
    table = {}
    for version, divisor in ((3, 1), (2, 2), (0, 4)):
        for layer in (2, 3):
            samples = 576 if layer == 3 and version != 3 else 1152
            for i, kilobits in enumerate(_KILOBITS[version == 3, layer], 1):
                for j, rate in enumerate((44100 // divisor, 48000 // divisor, 32000 // divisor)):
                    for flags in range(8):  # checksum, padding, private
                        second = 0xE0 | version << 3 | (4 - layer) << 1 | flags >> 2
                        size = samples * kilobits * 125 // rate + (flags >> 1 & 1)
                        table[bytes([0xFF, second, i << 4 | j << 2 | flags & 3])] = _Frame(layer, rate, samples, size)
    return table


_FRAMES = _frames()
MPEG_AUDIO = Syntax(re.compile(rb"\xff(?=[\xe2-\xfd])"), 3, {key: frame.size for key, frame in _FRAMES.items()}.get)


class _Xing(NamedTuple):
    """The contents of a Xing, Info or VBRI frame. A missing count is 0."""

    frames: int = 0
    size: int = 0  # in bytes
    delay: int = 0  # in samples
    padding: int = 0


def first_frame(head: bytes) -> int | None:
    """Return the offset of the first frame if `head` is MP3, after any leading zeros. Otherwise return None."""
    start = len(head) - len(head.lstrip(b"\0"))
    return start if _has_consecutive_frames(head, start, 2) else None


def index_mp3(blob: Blob, start: int | None) -> AudioIndex | None:
    """Index the frames from byte `start` on, or from the first that is found. None if there are none."""
    frames = walk_frames(blob, MPEG_AUDIO, start)
    if not frames.offsets:
        return None
    kinds = {_FRAMES[header] for header in frames.headers}
    layer, rate, samples, _ = next(iter(kinds))
    if any(kind[:2] != (layer, rate) for kind in kinds):
        raise MediaError(blob.address, "its sample rate changes midway; convert it to one rate")
    first = blob.read(frames.offsets[0], frames.sizes[0])
    xing = _read_xing(first)
    size = frames.offsets[-1] + frames.sizes[-1] - frames.offsets[0]
    if xing is not None:
        _drop_headers(blob, frames, xing)
    stated, stated_size, delay, padding = xing or _Xing()
    broken = []
    if frames.breaks and len(frames.offsets) == stated:  # Junk between frames means lost ones, unless the count fits.
        frames.flaw = "junk lies between its frames"
    elif frames.breaks:
        broken = frames.restore_broken(blob, is_count_known=len(frames.offsets) + len(frames.breaks) == stated)
    if not stated and frames.flaw:
        last_frames = zip(frames.offsets[-COMPARED_FRAMES:], frames.sizes[-COMPARED_FRAMES:], strict=True)
        if is_zero_filled(blob, [blob.read(*frame) for frame in last_frames]):
            del frames.offsets[-1], frames.sizes[-1]
            frames.flaw = CUT
    count = len(frames.offsets)
    _check_count(blob, count, stated, is_cut=frames.is_cut)
    if stated and count != stated:
        frames.flaw = frames.flaw or f"its header counts {stated} frames, and it has {count}"
    if stated and count > stated + 1 and size != stated_size:  # The padding is not that of the last of joined files.
        padding = 0
    channels = 1 if first[3] >> 6 == 3 else 2
    format = AudioFormat(f"mp{layer}", rate, channels, "mono" if channels == 1 else "stereo")
    return AudioIndex.build(
        format,
        offsets=frames.offsets,
        sizes=frames.sizes,
        positions=np.arange(count) * samples - delay,
        counts=np.full(count, samples),
        padding=padding,
        preroll=preroll_packets(format, samples, min(kind.size for kind in kinds)),
        notes=Notes("a frame's header is damaged" if broken else frames.flaw, broken),
    )


def is_zero_filled(blob: Blob, last_frames: Sequence[bytes]) -> bool:
    """Whether zeros overwrite the end of the last frame and continue past it, as in a preallocated file.

    Encoders also pad frames with zeros, so the last frame must end in more zeros than the frames before it.
    """
    zeros = [len(frame) - len(frame.rstrip(b"\0")) for frame in last_frames]
    if len(zeros) < 2 or zeros[-1] <= max(zeros[:-1]) + _FEW_ZEROS:
        return False
    return not any(blob.read(max(blob.size - zeros[-1] - 1, 0)))


def _check_count(blob: Blob, count: int, stated: int, *, is_cut: bool) -> None:
    counts_itself = count == stated - 1 and not is_cut  # Some encoders count the header's own frame.
    if not count or (count < stated and not counts_itself):
        raise MediaError(blob.address, f"cut off: its header promises {stated} frames, and there are {count}")


def _drop_headers(blob: Blob, frames: Frames, xing: _Xing) -> None:
    """Drop the first frame and its repeats. The header of a file that was appended stays, as a frame of silence."""
    dropped = [0]
    if len(frames.offsets) - 1 != xing.frames:
        later = _later_headers(blob, frames)
        doubled = [number for place, number in enumerate(later, 1) if number == place]
        are_repeats = len(frames.offsets) - 1 - len(later) in (xing.frames, xing.frames - 1)
        dropped += later if are_repeats else doubled
        if later:
            frames.flaw = REPEATED
            last = max(later)
            if last not in dropped:
                _check_count(blob, len(frames.offsets) - 1 - last, later[last].frames, is_cut=frames.is_cut)
    for number in reversed(dropped):
        del frames.offsets[number], frames.sizes[number]
    frames.breaks = [(before - bisect.bisect_left(dropped, before), junk) for before, junk in frames.breaks]


def _later_headers(blob: Blob, frames: Frames) -> dict[int, _Xing]:
    """Each header after the first frame, by its frame's number."""
    found = {}
    for begin in range(frames.offsets[0] + frames.sizes[0], blob.size, _CHUNK):
        for match in _HEADER_NAME.finditer(blob.read(begin, min(_CHUNK + 3, blob.size - begin))):
            number = bisect.bisect_right(frames.offsets, begin + match.start()) - 1
            if number and (xing := _read_xing(blob.read(frames.offsets[number], frames.sizes[number]))) is not None:
                found[number] = xing
    return found


def _has_consecutive_frames(data: bytes, at: int, length: int) -> bool:
    for _ in range(length):
        if not (frame := _FRAMES.get(data[at : at + 3])):
            return False
        at += frame.size
    return True


def _read_xing(frame: bytes) -> _Xing | None:
    """Parse a Xing, Info or VBRI frame. Returns None for an audio frame."""
    frame = frame.ljust(192, b"\0")
    if frame[36:40] == b"VBRI":
        size, stated = struct.unpack_from(">II", frame, 46)
        return _Xing(stated, size)
    mono, version_1 = frame[3] >> 6 == 3, frame[1] >> 3 & 3 == 3
    at = 4 + ((17 if mono else 32) if version_1 else (9 if mono else 17))
    name, flags, stated, size = struct.unpack_from(">4sIII", frame, at)
    if name not in (b"Xing", b"Info"):
        return None
    at += 8 + sum(size for bit, size in ((1, 4), (2, 4), (4, 100), (8, 4)) if flags & bit)
    stated = stated if flags & 1 and stated < _PLACEHOLDER else 0
    size = size if flags & 3 == 3 else 0
    if frame[at : at + 4] not in (b"LAME", b"Lavf", b"Lavc"):
        return _Xing(stated, size)
    delay, padding = divmod(int.from_bytes(frame[at + 21 : at + 24], "big"), 4096)
    return _Xing(stated, size, delay + _DECODER_DELAY, max(padding - _DECODER_DELAY, 0))
