"""Reads FLAC files: up to 24 bits with the SIMD decoder in `_ops/csrc`, and the rest with libsndfile.

Both rely on the header. If the header is repeated, or its length is missing or too small, the file is indexed instead.
"""

import numpy as np
from numpy.typing import DTypeLike

from avfeed._base.errors import MediaError
from avfeed._media.audio import flac_stream
from avfeed._media.audio.packet_reader import open_packets
from avfeed._media.audio.pcm import Samples
from avfeed._media.audio.reader import AudioReader, native_file
from avfeed._media.audio.sndfile import open_sndfile
from avfeed._media.containers.framing import REPEATED
from avfeed._ops import native
from avfeed._ops.waveform import FULL_SCALE
from avfeed._storage import Blob


class FlacReader(AudioReader):
    """Decodes with the SIMD decoder, and falls back if that fails. If `fallback` is given, only it is used."""

    def __init__(
        self,
        blob: Blob,
        head: bytes,
        start: int,
        fields: tuple[int, int, int | None, int],
        fallback: AudioReader | None,
    ) -> None:
        sample_rate, channels, bits, num_samples = fields
        super().__init__(
            blob, sample_rate=sample_rate, channels=channels, num_samples=num_samples, codec="flac", bits=bits
        )
        self._head, self._start = head, start
        self._fallback, self._is_native = fallback, fallback is None

    def read(
        self,
        start: int,
        stop: int,
        *,
        sample_rate: int | None = None,
        dtype: DTypeLike = np.float32,
        mono: bool = False,
    ) -> Samples:
        is_unchanged = self.bits == 16 and np.dtype(dtype) == np.int16 and sample_rate in (None, self.sample_rate)
        if not (self._is_native and is_unchanged and self.channels > 1 and not mono):
            return super().read(start, stop, sample_rate=sample_rate, dtype=dtype, mono=mono)
        # These floats are whole numbers once scaled. Rounding and clipping them would take ten times the decoding.
        floats = super().read(start, stop)
        floats *= FULL_SCALE
        return floats.astype(np.int16)

    def check_end(self) -> None:
        super().check_end()
        offset = flac_stream.frames_offset(self._blob, self._start)
        if self._blob.read(offset, min(4, self._blob.size - offset)) == flac_stream.SIGNATURE:
            self.flaw = REPEATED

    def close(self) -> None:
        if self._fallback is not None:
            self._fallback.close()
        super().close()

    def _decode(self, start: int, stop: int) -> Samples:
        if self._is_native and (samples := self._decode_natively(start, stop)) is not None:
            return samples
        if self._fallback is None:
            streaminfo = self._blob.read(self._start, flac_stream.STREAMINFO_END)
            self._fallback = open_sndfile(self._blob, streaminfo, self._start) or open_packets(self._blob)
        try:
            return self._decode_with(self._fallback, start, stop)
        except MediaError:
            if next(flac_stream.later_headers(self._blob, self._start), None) is None:
                raise
        samples = self._decode_with(open_packets(self._blob), start, stop)
        self.flaw = REPEATED
        return samples

    def _decode_natively(self, start: int, stop: int) -> Samples | None:
        is_pcm16 = self.channels == 1 and self.bits is not None and self.bits <= 16
        # Floats hold 24 bits exactly, so they convert to any other type as the integers would.
        out = np.empty((self.channels, stop - start), np.int16 if is_pcm16 else np.float32)
        decode = native.lib.flac_decode if is_pcm16 else native.lib.decode_floats
        return out if decode(native_file(self._blob, self._head), start, out) else None

    def _decode_with(self, reader: AudioReader | None, start: int, stop: int) -> Samples:
        if reader is None or (reader.channels, reader.num_samples) != (self.channels, self.num_samples):
            raise MediaError(self.address, f"cut off or damaged: samples {start} to {stop} cannot be decoded")
        return reader._decode(start, stop)


def open_flac(blob: Blob, head: bytes, body: bytes, start: int) -> AudioReader | None:
    """Open the FLAC stream at byte `start`. Returns None if FFmpeg should read it.

    `head` holds the first bytes of the file, and `body` the first bytes of the stream.
    """
    stated, flaw = flac_stream.stated_count(body), None
    if not stated or len(body) < flac_stream.STREAMINFO_END:
        return None
    found = flac_stream.last_frame_stop(blob, body)
    if found is not None and found > stated:
        if flac_stream.is_joined(blob, start):
            flaw = "another FLAC file follows it, and is not read"
        elif (indexed := open_packets(blob)) is not None and indexed.num_samples > stated:
            indexed.flaw = f"its header states {stated} samples, and it has {indexed.num_samples}"
            return indexed
    if fields := native.lib and native.lib.flac_parse(native_file(blob, head)):
        reader = FlacReader(blob, head, start, fields, None)
    elif (plain := open_sndfile(blob, body, start)) is not None:
        fields = (plain.sample_rate, plain.channels, plain.bits, plain.num_samples)
        reader = FlacReader(blob, head, start, fields, plain)
    else:
        return _indexed(blob, stated)
    reader.flaw = flaw
    return reader


def _indexed(blob: Blob, stated: int) -> AudioReader | None:
    """Open a stream through FFmpeg, because libsndfile does not support its bit depth."""
    reader = open_packets(blob)
    if reader is not None and reader.num_samples < stated:
        raise MediaError(
            blob.address, f"cut off: its header promises {stated} samples, and there are {reader.num_samples}"
        )
    return reader
