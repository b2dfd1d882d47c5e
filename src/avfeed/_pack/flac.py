"""Encodes a clip as FLAC, with the settings that the SIMD decoder in `_ops/csrc` reads fastest."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The decoder works on 16 blocks at once, so short blocks keep it busy on short crops. It has a faster loop for
# predictors of up to 8 samples, and leaves its vectors at each partition. On speech, FLAC's strongest settings save 1%.
_BLOCK = 2048
_OPTIONS = {
    "frame_size": str(_BLOCK),
    "max_prediction_order": "8",
    "min_partition_order": "0",
    "max_partition_order": "4",
}
_LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.0(side)", "5.1(side)", "6.1", "7.1")  # FLAC's own, for 1 to 8 channels
_MAX_RATE = 655_350
_STREAMINFO = b"fLaC\x80\x00\x00\x22"  # the signature, and the header of the only metadata block


def fits_flac(channels: int, count: int, rate: int) -> bool:
    """Whether FLAC can hold such a clip. In its header, a count of 0 means that the length is unknown."""
    return count > 0 and channels <= len(_LAYOUTS) and rate <= _MAX_RATE


def flac_bytes(samples: NDArray[Any], rate: int) -> bytes:
    """Encode int16 samples, or the upper 24 bits of int32 ones, [N] or [C, N]."""
    import av  # It loads FFmpeg, which is slow.

    channels, count = np.atleast_2d(samples).shape
    bits, sample_format = (16, "s16") if samples.dtype == np.int16 else (24, "s32")
    layout = _LAYOUTS[channels - 1]
    encoder = av.CodecContext.create("flac", "w")
    assert isinstance(encoder, av.AudioCodecContext)
    encoder.sample_rate, encoder.layout, encoder.format = rate, layout, sample_format
    encoder.options = dict(_OPTIONS)
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples.T).reshape(1, -1), sample_format, layout)
    frame.sample_rate = rate
    blocks = [bytes(packet) for packet in (*encoder.encode(frame), *encoder.encode(None)) if packet.size]
    block_bytes = b"".join(pick(map(len, blocks)).to_bytes(3, "big") for pick in (min, max))
    fields = rate << 44 | (channels - 1) << 41 | (bits - 1) << 36 | count
    # The MD5 is left unset, as FLAC allows: the pack has checksums of its own.
    return b"".join([_STREAMINFO, struct.pack(">HH6sQ16x", _BLOCK, _BLOCK, block_bytes, fields), *blocks])
