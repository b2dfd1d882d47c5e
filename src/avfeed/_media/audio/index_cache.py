"""Loads the index of a file's audio from the cache folder, or builds it.

The index of a short clip is not cached, because corpora contain millions of them.
"""

from typing import Final

import numpy as np
from numpy.typing import NDArray

from avfeed._media.audio.avi_track import index_avi_track
from avfeed._media.audio.index import AudioIndex
from avfeed._media.audio.indexing import index_container
from avfeed._media.audio.mp3 import index_mp3
from avfeed._media.audio.mp4_track import index_mp4_track
from avfeed._media.audio.native_codecs import drops_mp4_padding, native_support
from avfeed._media.audio.native_packets import index_natively
from avfeed._media.audio.webm_track import index_webm_track
from avfeed._media.containers.avi import is_avi
from avfeed._media.containers.read_ahead import is_quick_to_read
from avfeed._media.containers.unusual import unless_unusual
from avfeed._media.containers.webm import SIGNATURE
from avfeed._storage import Blob, cached_array

_KIND: Final = "sound-index-6"
_SMALL = 1 << 18  # bytes; walking the packets of a smaller file is as quick as the cache
_SHORT_SECONDS = 40
_SHORT_WALK = 1 << 10  # packets of a video that has to be read through
_SHORT_TRACK = 1 << 14  # packets of a video whose header lists them
# The largest files that C indexes. It holds them in memory, and Python reads them again if it declines.
_NATIVE_LOCAL, _NATIVE_REMOTE = 1 << 26, 1 << 20


class _ShortClip(Exception):
    """Returns an index without caching it. The cache stores nothing when the function that it calls raises."""

    def __init__(self, index: AudioIndex) -> None:
        self.index = index


def load_index(blob: Blob, key: str, head: bytes | None, mp3_start: int | None) -> AudioIndex | None:
    """Return the index of the first audio stream, if any. `key` is the cache key; see `open_packets` for the rest."""
    is_small = blob.size < _SMALL
    if is_small and (index := _build_natively(blob, head)) is not None:
        return index
    if is_small and mp3_start is not None:
        return index_mp3(blob, mp3_start)

    def serialise() -> NDArray[np.uint8]:
        index, is_cheap = _from_headers(blob, head) if mp3_start is None else (None, False)
        if index is not None:
            if is_cheap:
                raise _ShortClip(index)
            return index.to_array()
        index = None if is_small else _build_natively(blob, head)
        index = index or (index_container(blob) if mp3_start is None else index_mp3(blob, mp3_start))
        if index is None:
            return np.zeros(0, np.uint8)
        if not index.has_video and index.num_samples <= _SHORT_SECONDS * index.format.sample_rate:
            raise _ShortClip(index)
        return index.to_array()

    try:
        data = cached_array(_KIND, key, serialise)
    except _ShortClip as clip:
        return clip.index
    return AudioIndex.from_array(data) if len(data) else None


def _from_headers(blob: Blob, head: bytes | None) -> tuple[AudioIndex | None, bool]:
    """Index the audio of an ordinary video without FFmpeg, if possible. Also returns whether to skip caching it."""
    drops_padding = drops_mp4_padding()
    if drops_padding is None:  # Our parsers are not tested against this version of FFmpeg.
        return None, False
    head = head or blob.read(0, min(blob.size, 12))
    if head[4:8] == b"ftyp":
        index = unless_unusual(index_mp4_track, blob, drops_padding=drops_padding)
        return index, index is not None and index.table.shape[1] <= _SHORT_TRACK
    # A parser that declines at the end of a large file would have read it all for nothing.
    if not is_quick_to_read(blob) or not (is_avi(head) or head.startswith(SIGNATURE)):
        return None, False
    index = unless_unusual(index_avi_track if is_avi(head) else index_webm_track, blob)
    return index, index is not None and index.table.shape[1] <= _SHORT_WALK


def _build_natively(blob: Blob, head: bytes | None) -> AudioIndex | None:
    if head is None or blob.size > (_NATIVE_REMOTE if blob.remote else _NATIVE_LOCAL):
        return None
    return index_natively(blob, head, native_support())
