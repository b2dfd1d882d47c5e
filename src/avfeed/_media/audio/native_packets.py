"""Indexes and decodes MP3, Opus and AAC in C, without the GIL and without per-packet Python.

C handles only ordinary files with no flaw. For any other, each function returns None and Python reads the file.
"""

from typing import NamedTuple

import numpy as np

from avfeed._media.audio.index import COLUMNS, AudioFormat, AudioIndex, Notes
from avfeed._media.audio.pcm import Samples
from avfeed._media.audio.reader import native_file, sink_channel
from avfeed._ops import native
from avfeed._storage import Blob

CODEC_BITS = {"mp3": 1, "opus": 2, "aac": 4}
OPUS_RATES = (8000, 12000, 16000, 24000)  # at which it can be decoded, besides its own

_LOCAL_GAP, _REMOTE_GAP = 1 << 13, 1 << 20


class Support(NamedTuple):
    """The codecs that C may read."""

    codecs: int = 0  # the sum of their `CODEC_BITS`
    drops_padding: bool = False  # whether FFmpeg drops the padding of an MP4's last frame, which C must do too

    def has(self, codec: str) -> bool:
        return bool(self.codecs & CODEC_BITS.get(codec, 0))


def max_gap(blob: Blob) -> int:
    """Return the largest gap between packets, in bytes, that is cheaper to read than to skip."""
    return _REMOTE_GAP if blob.remote else _LOCAL_GAP


def index_natively(blob: Blob, head: bytes, support: Support) -> AudioIndex | None:
    """Index an MP3, Ogg Opus, ADTS or M4A file that starts with `head`. All but M4A are read into memory for it."""
    fields = support.codecs and native.lib.lossy_index(native_file(blob, head), support)
    if not fields:
        return None
    codec, rate, channels, layout, extradata, start, num_samples, preroll, table, spill = fields
    format = AudioFormat(codec, rate, channels, layout, None, extradata.hex())
    columns = np.frombuffer(table, np.int64).reshape(len(COLUMNS), -1)
    return AudioIndex(format, start / rate, num_samples, preroll, columns, np.frombuffer(spill, np.uint8), Notes())


def decode_natively(
    blob: Blob, index: AudioIndex, sample_rate: int, start: int, stop: int, *, mono: bool
) -> Samples | None:
    """Decode `[start, stop)`, counted at `sample_rate`, as float32 `[C, N]`, or their mean as `[1, N]`."""
    codec, own_rate, channels, layout, _, extradata = index.format
    out = np.empty((1 if mono else channels, stop - start), np.float32)
    file = native_file(blob, b""), max_gap(blob)
    format = codec, own_rate, channels, layout, bytes.fromhex(extradata)
    packets = index.num_samples, index.preroll, index.table, index.spill
    window = sample_rate, start, sink_channel("mean" if mono else "all"), out
    return out if native.lib.lossy_decode_packets(*file, *format, *packets, *window) else None
