"""Opens the audio of any file. The reader is chosen by the file's first bytes, never by its name."""

import dataclasses
import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._media.audio.chunked_formats import open_chunked
from avfeed._media.audio.data_chunk import SIGNATURES
from avfeed._media.audio.edited_blob import EditedBlob
from avfeed._media.audio.flac import open_flac
from avfeed._media.audio.mp3 import first_frame
from avfeed._media.audio.packet_reader import open_packets
from avfeed._media.audio.reader import HEAD_SIZE, AudioReader, checked_rate
from avfeed._media.audio.tags import start_of_audio
from avfeed._media.audio.wav import open_flawless_wav
from avfeed._ops.resample import resampled_length
from avfeed._storage import Blob, open_blob

__all__ = ["AudioReader", "DecodedAudio", "open_audio", "probe_audio", "read_audio"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DecodedAudio:
    """The samples and sample rate that `read_audio` returns.

    Attributes:
        samples: A float32 array `[channels, samples]`. Full scale is -1 to 1.
        sample_rate: The sample rate of `samples`, in Hz.
    """

    samples: NDArray[np.float32]
    sample_rate: int

    def __repr__(self) -> str:
        return f"DecodedAudio(samples={self.samples.dtype}{list(self.samples.shape)}, sample_rate={self.sample_rate})"


def read_audio(
    path: str | os.PathLike[str], start: float = 0.0, stop: float | None = None, sample_rate: int | None = None
) -> DecodedAudio:
    """Decode an audio file, or the first audio stream of a video file.

    The format is detected from the file's contents, not from its name. Integer samples of `b` bits are divided by
    `2 ** (b - 1)`. Float samples are not clipped.

    Args:
        path: A local file, an archive member, a byte range or a URL.
        start: Where to start, in seconds from the first audible sample, which follows any encoder delay.
        stop: Where to stop, in seconds. `None`, or a time past the end, reads to the end.
        sample_rate: The rate to resample to, in Hz, using soxr at high quality. `None` keeps the file's rate, which
            for Opus is always 48 kHz.

    Returns:
        The samples as float32 `[channels, samples]`, with their sample rate.

    Raises:
        MediaError: The file is missing, is corrupt or has no audio, or `start` is past its end.
        ValueError: `start` is negative, `stop` is before `start`, or `sample_rate` is not a positive whole number.

    Examples:
        >>> from pathlib import Path
        >>> path = min(Path("speech").rglob("*.wav"))
        >>> avfeed.read_audio(path, start=0.25, stop=0.75, sample_rate=8000)
        DecodedAudio(samples=float32[1, 4000], sample_rate=8000)
    """
    with open_audio(path) as reader:
        return read_seconds(reader, start, stop, sample_rate)


def read_seconds(reader: AudioReader, start: float, stop: float | None, sample_rate: int | None) -> DecodedAudio:
    """Like `read_audio`, for a file that is already open."""
    if not 0 <= start < math.inf or not (stop is None or stop >= start):
        raise ValueError(f"expected 0 <= start <= stop, in seconds; got start={start!r}, stop={stop!r}")
    rate = reader.sample_rate if sample_rate is None else checked_rate(sample_rate)
    length = resampled_length(reader.num_samples, reader.sample_rate, rate)
    first = round(start * rate)
    if first > length:
        raise MediaError(reader.address, f"it is {length / rate:.3f} s long, so nothing starts at {start:g} s")
    # Rounding the length, not the end, gives windows of equal duration the same number of samples.
    last = length if stop is None else first + round(min((stop - start) * rate, length - first))
    return DecodedAudio(reader.read(first, last, sample_rate=rate), rate)


def open_audio(address: str | os.PathLike[str]) -> AudioReader:
    """Open an audio file, or the first audio stream of a video. Sample 0 is the first audible one."""
    blob = open_blob(os.fspath(address))
    try:
        return _choose_reader(blob)
    except BaseException:
        blob.close()
        raise


def probe_audio(address: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the catalog columns of an audio file, plus "_flaw" if it has one. Raises if it is truncated."""
    with open_audio(address) as reader:
        reader.check_end()
        facts = {
            "file_duration": reader.num_samples / reader.sample_rate,
            "num_samples": reader.num_samples,
            "sample_rate": reader.sample_rate,
            "channels": reader.channels,
            "audio_codec": reader.codec,
            "bits": reader.bits,
        }
        return facts if reader.flaw is None else {**facts, "_flaw": reader.flaw}


def _choose_reader(blob: Blob) -> AudioReader:
    head = blob.read(0, min(HEAD_SIZE, blob.size))
    start, body = start_of_audio(blob, head)
    reader: AudioReader | None = None
    if body.startswith(b"fLaC"):
        reader = open_flac(blob, head, body, start)
    elif body.startswith(SIGNATURES):
        untagged = EditedBlob(blob, [range(start, blob.size)]) if start else blob
        reader = open_flawless_wav(untagged, body) or open_chunked(untagged, body)
    elif (frame := first_frame(body)) is not None:
        reader = open_packets(blob, head=head, mp3_start=start + frame)
    reader = reader or open_packets(blob, head=head)
    if reader is None:
        raise MediaError(blob.address, "it has no audio stream")
    return reader
