"""Opens the audio of any file, choosing the reader by the file's first bytes and never by its name."""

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
    """Decoded audio."""

    samples: NDArray[np.float32]  # [channels, samples]; full scale is -1 to 1
    sample_rate: int

    def __repr__(self) -> str:
        return f"DecodedAudio(samples={self.samples.dtype}{list(self.samples.shape)}, sample_rate={self.sample_rate})"


def read_audio(
    path: str | os.PathLike[str], start: float = 0.0, stop: float | None = None, sample_rate: int | None = None
) -> DecodedAudio:
    """Read the audio of an audio or video file from `start` to `stop` seconds, resampled if `sample_rate` is given.

    As with a slice, a `stop` beyond the end means the end. A `start` beyond the end is a `MediaError`.
    """
    with open_audio(path) as reader:
        return read_seconds(reader, start, stop, sample_rate)


def read_seconds(reader: AudioReader, start: float, stop: float | None, sample_rate: int | None) -> DecodedAudio:
    """`read_audio` on a file that is open."""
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
    """The catalog's columns for an audio file, with "_flaw" if it has one. A truncated file is a `MediaError`."""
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
        raise MediaError(blob.address, "it has no sound")
    return reader
