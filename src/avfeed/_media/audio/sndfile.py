"""The formats in which libsndfile seeks exactly: FLAC, AIFF, CAF, Wave64, AU, NIST SPHERE and compressed WAV."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import soundfile

from avfeed._base.errors import AvfeedError, MediaError
from avfeed._media.audio.pcm import Samples
from avfeed._media.audio.reader import AudioReader
from avfeed._storage import Blob

SIGNATURES = (b"fLaC", b"FORM", b"caff", b"riff", b"RIFX", b".snd", b"dns.", b"NIST_1A")

_BITS = {"PCM_S8": 8, "PCM_U8": 8, "PCM_16": 16, "PCM_24": 24, "PCM_32": 32, "ULAW": 16, "ALAW": 16}
_BITS |= {f"ALAC_{bits}": bits for bits in (16, 20, 24, 32)}
_SUBTYPES = {*_BITS, "FLOAT", "DOUBLE", "IMA_ADPCM", "MS_ADPCM"}
_CODECS = {
    "ULAW": "pcm_mulaw",
    "ALAW": "pcm_alaw",
    "FLOAT": "pcm",
    "DOUBLE": "pcm",
    "IMA_ADPCM": "adpcm_ima",
    "MS_ADPCM": "adpcm_ms",
}
_UNKNOWN_LENGTH = 1 << 62
# libsndfile accepts a truncated file, and reports that only in its log.
_OVERSTATED = re.compile(r"^ *(?:SSND|data|riff|Data Size) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_SPHERE_COUNT = re.compile(rb"^sample_count -i (\d{1,18})", re.MULTILINE)


class _File:
    """A blob from `start` on. An exception cannot pass through libsndfile, so it is kept for afterwards."""

    def __init__(self, blob: Blob, start: int) -> None:
        self._blob, self._start, self._size, self._position = blob, start, blob.size - start, 0
        self.failure: AvfeedError | None = None

    def readinto(self, buffer: Any) -> int:
        count = max(min(len(buffer), self._size - self._position), 0)
        if count and self.failure is None:
            try:
                self._blob.read_into(self._start + self._position, memoryview(buffer)[:count])
            except AvfeedError as error:
                self.failure = error
        if self.failure is not None:
            return 0
        self._position += count
        return count

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = min(max(offset + (0, self._position, self._size)[whence], 0), _UNKNOWN_LENGTH)
        return self._position

    def tell(self) -> int:
        return self._position

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Raise the recorded storage error in place of libsndfile's result or error."""
        try:
            yield
        finally:
            if self.failure is not None:
                raise self.failure


class SndfileReader(AudioReader):
    def __init__(self, blob: Blob, file: _File, sound: soundfile.SoundFile, head: bytes) -> None:
        codec = "flac" if sound.format == "FLAC" else _CODECS.get(sound.subtype, sound.subtype.split("_")[0].lower())
        super().__init__(
            blob,
            sample_rate=sound.samplerate,
            channels=sound.channels,
            num_samples=sound.frames,
            codec=codec,
            bits=_BITS.get(sound.subtype),
        )
        self._file, self._sound = file, sound
        self._flac_block = int.from_bytes(head[10:12], "big") if codec == "flac" else 0
        self._type = {"FLOAT": "f4", "DOUBLE": "f8"}.get(sound.subtype, "i4" if (self.bits or 0) > 16 else "i2")

    def close(self) -> None:
        self._sound.close()
        super().close()

    def _decode(self, start: int, stop: int) -> Samples:
        out = np.empty((stop - start, self.channels), self._type)
        with self._file.reporting():
            try:
                if self._sound.closed:
                    self._sound = _Sound(_rewound(self._file))
                if self._sound.seek(0, os.SEEK_CUR) != start:
                    self._sound.seek(start)
                count = self._sound.buffer_read_into(out, out.dtype.name)
                if self._flac_block and count == len(out):
                    self._verify_silence(out, start)
            except soundfile.LibsndfileError:
                count = 0
        if count != len(out):
            self._sound.close()  # After an error it stays broken, though other parts of the file may be intact.
            raise MediaError(
                self.address, f"cut off or damaged: samples {start} to {stop} of {self.num_samples} cannot be decoded"
            )
        return out.T

    def _verify_silence(self, out: Samples, start: int) -> None:
        """libFLAC fills a missing frame with silence but cannot seek to it, so seek to both ends of each silence."""
        block = self._flac_block
        begins = np.arange(-start % block, len(out), block)
        silent = {at for at in begins[~out[begins].any(axis=1)].tolist() if not out[at : at + block].any()}
        for at in sorted(silent):
            if at - block not in silent or at + block not in silent:
                self._sound.seek(start + at)


class _Sound(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after each read: in FLAC that is a search, which decodes frames outside the range.
        return False


def open_sndfile(blob: Blob, head: bytes, start: int) -> SndfileReader | None:
    """A reader of the file that begins with `head` at byte `start`, or None if libsndfile cannot read it exactly."""
    file = _File(blob, start)
    with file.reporting():
        try:
            sound = _Sound(file)
        except soundfile.LibsndfileError:
            return None
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(sound.close)
        _check_not_truncated(blob.address, sound, head)
        if sound.subtype not in _SUBTYPES or sound.frames >= _UNKNOWN_LENGTH:
            return None
        reader = SndfileReader(blob, file, sound, head)
        cleanup.pop_all()
    return reader


def _rewound(file: _File) -> _File:
    file.seek(0)
    return file


def _check_not_truncated(address: str, sound: soundfile.SoundFile, head: bytes) -> None:
    if sound.format == "NIST":
        sizes = [(int(count), sound.frames) for count in _SPHERE_COUNT.findall(head[:1024])]
    elif sound.format in ("FLAC", "WAV", "WAVEX", "RF64") and not head.startswith(b"RIFX"):
        sizes = []
    else:
        sizes = [(int(stated), int(found)) for stated, found in _OVERSTATED.findall(sound.extra_info)]
    for stated, found in sizes:
        if stated > found:
            raise MediaError(address, f"cut off: it holds {found / stated:.1%} of what its header promises")
