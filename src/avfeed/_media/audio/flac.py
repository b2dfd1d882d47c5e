"""Mono FLAC of up to 16 bits, through the SIMD decoder in `_ops/csrc`, with libsndfile as the fallback."""

import numpy as np

from avfeed._base.errors import MediaError
from avfeed._media.audio.pcm import Samples
from avfeed._media.audio.reader import AudioReader, native_file
from avfeed._media.audio.sndfile import SndfileReader, open_sndfile
from avfeed._ops import native
from avfeed._storage import Blob


class FlacReader(AudioReader):
    def __init__(self, blob: Blob, head: bytes, start: int, sample_rate: int, bits: int, num_samples: int) -> None:
        super().__init__(blob, sample_rate=sample_rate, channels=1, num_samples=num_samples, codec="flac", bits=bits)
        self._head, self._start = head, start
        self._fallback: SndfileReader | None = None

    def close(self) -> None:
        if self._fallback is not None:
            self._fallback.close()
        super().close()

    def _decode(self, start: int, stop: int) -> Samples:
        out = np.empty((1, stop - start), np.int16)
        if native.lib.flac_decode(native_file(self._blob, self._head), start, out):
            return out
        self._fallback = self._fallback or open_sndfile(self._blob, self._blob.read(self._start, 42), self._start)
        if self._fallback is None or (self._fallback.channels, self._fallback.num_samples) != (1, self.num_samples):
            raise MediaError(self.address, f"cut off or damaged: samples {start} to {stop} cannot be decoded")
        return self._fallback._decode(start, stop)


def open_flac(blob: Blob, head: bytes, start: int) -> FlacReader | None:
    """A reader if the SIMD decoder supports this stream, which begins at byte `start`. `head` begins at byte 0."""
    fields = native.lib and native.lib.flac_parse(native_file(blob, head))
    return FlacReader(blob, head, start, *fields) if fields else None
