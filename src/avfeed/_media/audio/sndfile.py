"""The formats in which libsndfile seeks exactly: FLAC, AIFF, CAF, Wave64, AU, NIST SPHERE and compressed WAV."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import soundfile

from avfeed._base.errors import MediaError
from avfeed._media.audio.pcm import Samples
from avfeed._media.audio.reader import AudioReader
from avfeed._storage import Blob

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
_MAX_ADPCM_SIZE = 1 << 30  # Beyond 2^31 samples, libsndfile's counts overflow.
_BIG_ENDIAN_FORMATS = ("AIFF", "AU")  # where libsndfile gives the byte order as "FILE"


class _File:
    """A file object over a blob from byte `start`. Exceptions cannot cross libsndfile, so they are stored."""

    def __init__(self, blob: Blob, start: int) -> None:
        self._blob, self._start, self._size, self._position = blob, start, blob.size - start, 0
        self.failure: BaseException | None = None

    def readinto(self, buffer: Any) -> int:
        count = max(min(len(buffer), self._size - self._position), 0)
        if count and self.failure is None:
            try:
                self._blob.read_into(self._start + self._position, memoryview(buffer)[:count])
            except BaseException as error:  # noqa: BLE001 - `reporting` raises it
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
        """Raise a read's recorded error in place of libsndfile's result or error."""
        try:
            yield
        finally:
            if self.failure is not None:
                raise self.failure


class SndfileReader(AudioReader):
    def __init__(self, blob: Blob, file: _File, sound: soundfile.SoundFile, head: bytes, **format: Any) -> None:
        codec = "flac" if sound.format == "FLAC" else _CODECS.get(sound.subtype, sound.subtype.split("_")[0].lower())
        super().__init__(
            blob,
            sample_rate=sound.samplerate,
            channels=sound.channels,
            num_samples=sound.frames,
            codec=codec,
            bits=_BITS.get(sound.subtype),
        )
        self._file, self._sound, self._format = file, sound, format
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
                    self._sound = _Sound(_rewound(self._file), **self._format)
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


def open_sndfile(blob: Blob, head: bytes, start: int, **format: Any) -> SndfileReader | None:
    """Open the file at byte `start`, which begins with `head`. Returns None if libsndfile cannot read it exactly.

    libsndfile treats a truncated file as a shorter one, so the caller must have validated the sizes.
    """
    file = _File(blob, start)
    sound = _open(file, **format)
    if sound is None:
        return None
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(sound.close)
        if sound.subtype not in _SUBTYPES or not 0 <= sound.frames < _UNKNOWN_LENGTH:
            return None
        if sound.subtype.endswith("ADPCM") and blob.size > _MAX_ADPCM_SIZE:
            return None
        reader = SndfileReader(blob, file, sound, head, **format)
        cleanup.pop_all()
    return reader


def open_headerless(example: Blob, samples: Blob) -> SndfileReader:
    """Open headerless `samples` that have the same encoding as the file `example`."""
    reader = None
    if (sound := _open(_File(example, 0))) is not None:
        with sound:
            endian = "BIG" if sound.endian == "FILE" and sound.format in _BIG_ENDIAN_FORMATS else sound.endian
            format = {"samplerate": sound.samplerate, "channels": sound.channels, "subtype": sound.subtype}
            if soundfile.check_format("RAW", sound.subtype):
                reader = open_sndfile(samples, b"", 0, format="RAW", endian=endian, **format)
    if reader is None:
        raise MediaError(samples.address, "its compressed audio is too large for its format; convert it to FLAC")
    return reader


def _open(file: _File, **format: Any) -> soundfile.SoundFile | None:
    with file.reporting():
        try:
            return _Sound(file, **format)
        except soundfile.LibsndfileError:
            return None


def _rewound(file: _File) -> _File:
    file.seek(0)
    return file
