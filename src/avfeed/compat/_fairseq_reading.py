"""Reads whole audio files for the fairseq datasets, which crop only when they collate."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.buffers import empty_array
from avfeed._base.errors import MediaError
from avfeed._media.audio.files import open_audio
from avfeed._media.audio.reader import HEAD_SIZE, AudioReader
from avfeed._media.audio.sndfile import open_sndfile
from avfeed._media.audio.wav import is_wav
from avfeed._media.limits import MAX_DECODED_BYTES
from avfeed._ops import native
from avfeed._storage import local_range, open_blob
from avfeed._waves.decoding import finite


def read_as_listed(path: str, count: int, sample_rate: int, normalize: bool) -> NDArray[np.float32] | None:
    """Read a lossless mono file with the C kernel. None unless it has exactly `count` samples at `sample_rate`."""
    if native.lib is None or not 0 < count <= MAX_DECODED_BYTES // 4:
        return None
    byte_range = local_range(path)
    if not byte_range:
        return None
    out = empty_array((count,), np.float32)
    clip = (*byte_range, 0, count, 0)
    outcome = native.lib.load_clips([clip], int(sample_rate), normalize, count, 0, out[None], None, None, None)
    totals, _, other_formats = outcome[:3]
    return out if totals == [count] and not other_formats else None


def read_any(path: str) -> tuple[NDArray[Any], int]:
    """Return float32 `[n]`, or `[n, channels]` if there are several, and the sample rate."""
    with _open(path) as reader:
        samples = finite(reader.read(0, reader.num_samples), reader)
    return samples[0] if len(samples) == 1 else samples.T, reader.sample_rate


def _open(path: str) -> AudioReader:
    try:
        return open_audio(path)
    except MediaError as error:
        # libsndfile reads what there is of a truncated WAV file. The dataset then warns of its length.
        blob, reader = open_blob(path), None
        try:
            head = blob.read(0, min(HEAD_SIZE, blob.size))
            reader = open_sndfile(blob, head, 0) if is_wav(head) else None
        except MediaError:
            pass
        finally:
            if reader is None:
                blob.close()
        if reader is None:
            raise error from None
        return reader
