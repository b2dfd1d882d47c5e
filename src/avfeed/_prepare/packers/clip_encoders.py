"""The ways to store a decoded clip: as PCM, as FLAC where that is exact, or as FLAC that may round it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._ops.waveform import FULL_SCALE
from avfeed._pack.audio import CLIPPED, HEADER_BYTES, PART, ROUNDED, codec_name, narrowed, wav_bytes
from avfeed._pack.flac import fits_flac, flac_bytes
from avfeed._prepare.packers.packer import Packed

_FULL_SCALE_24 = 1 << 23
# Decoders and resamplers overshoot by a few dB. A clip with a higher peak has another scale, which clipping would ruin.
_MAX_CLIPPED_PEAK = 2.0
_FLAC_BYTES = {16: 1.1, 24: 2.1}  # for each sample; typical of speech

Bits = NDArray[np.integer]  # for each clip, the bits that hold it exactly: 16, 24, or 32 for floats


class PcmEncoder:
    """A WAV file: 16-bit where that is exact, and otherwise float32."""

    def estimate(self, counts: NDArray[np.int64], bits: Bits) -> int:
        """The bytes that clips of these numbers of samples will take."""
        return int((counts * self._sample_bytes(bits)).sum()) + HEADER_BYTES * len(counts)

    def encode(self, samples: NDArray[Any], rate: int, *, is_mixed: bool = False) -> Packed:
        """Store int16 or float32 samples, [N] or [C, N]. `is_mixed` says that they are a mean of several channels."""
        samples = narrowed(samples)
        columns = _columns(samples, rate, codec_name(samples), 16 if samples.dtype == np.int16 else None)
        return {PART: (".wav", wav_bytes(samples, rate))}, columns

    def _sample_bytes(self, bits: Bits) -> NDArray[Any]:
        return np.where(bits == 16, 2, 4)


class FlacEncoder(PcmEncoder):
    """FLAC where 16 or 24 bits are exact. Other clips are rounded to 16 bits if `rounds`, and otherwise stay PCM."""

    def __init__(self, *, rounds: bool) -> None:
        self._rounds = rounds

    def encode(self, samples: NDArray[Any], rate: int, *, is_mixed: bool = False) -> Packed:
        channels, count = np.atleast_2d(samples).shape
        if not fits_flac(channels, count, rate):
            return super().encode(samples, rate)
        samples = narrowed(samples)
        if samples.dtype == np.int16:
            return _flac(samples, rate)
        # The mean of two 16-bit channels would fit too, but at twice the size.
        if not is_mixed and (wide := _as_24_bits(samples)) is not None:
            return _flac(wide, rate)
        if not self._rounds or np.abs(samples).max() > _MAX_CLIPPED_PEAK:
            return super().encode(samples, rate)
        levels = np.rint(samples * FULL_SCALE)
        clipped = int(np.count_nonzero(np.abs(levels) > FULL_SCALE))  # Exactly 1 loses one level, as in rounding.
        parts, columns = _flac(levels.clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16), rate)
        return parts, {**columns, ROUNDED: 1, CLIPPED: clipped}

    def _sample_bytes(self, bits: Bits) -> NDArray[Any]:
        return np.select([bits == 16, bits == 24], list(_FLAC_BYTES.values()), _FLAC_BYTES[16] if self._rounds else 4)


def _as_24_bits(samples: NDArray[np.float32]) -> NDArray[np.int32] | None:
    """The samples in the upper 24 bits of int32, or None if that would lose precision."""
    levels = samples.clip(-1, 1 - 1 / _FULL_SCALE_24) * _FULL_SCALE_24
    whole = levels.astype(np.int32)
    return whole << 8 if np.array_equal(whole.astype(np.float32) / _FULL_SCALE_24, samples) else None


def _flac(samples: NDArray[Any], rate: int) -> Packed:
    bits = 16 if samples.dtype == np.int16 else 24
    return {PART: (".flac", flac_bytes(samples, rate))}, _columns(samples, rate, "flac", bits)


def _columns(samples: NDArray[Any], rate: int, codec: str, bits: int | None) -> dict[str, Any]:
    channels, count = np.atleast_2d(samples).shape
    return {
        "file_duration": count / rate,
        "num_samples": count,
        "sample_rate": rate,
        "channels": channels,
        "audio_codec": codec,
        "bits": bits,
    }
