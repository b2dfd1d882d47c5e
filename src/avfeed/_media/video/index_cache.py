"""Takes a video's index from memory or from the cache folder, or builds it: from the headers, if they suffice.

A short clip whose headers suffice leaves no file in the cache folder. Indexing it again costs less than writing one.
"""

import av

from avfeed._base.lru import LRU
from avfeed._media.containers.unusual import unless_unusual
from avfeed._media.video.index import VERSION, VideoIndex
from avfeed._media.video.indexing import build_index
from avfeed._media.video.mp4_index import index_mp4
from avfeed._storage import Blob, cached_array, stored_array

_KIND = "video-index"
_SHORT = 1 << 13  # packets

_indexes = LRU(32 << 20, weigh=lambda index: min(index.nbytes, 4 << 20))  # large ones are memory-mapped


def load_index(blob: Blob, key: str) -> VideoIndex:
    """`key` names the file's bytes."""
    return _indexes.get(key, lambda: _load(blob, key))


def read_headers(blob: Blob) -> VideoIndex | None:
    """The index of an ordinary file, for which nothing is decoded. None for any other."""
    return unless_unusual(index_mp4, blob)


def _load(blob: Blob, key: str) -> VideoIndex:
    key = f"{VERSION}\0{av.library_versions['libavformat']}\0{key}"  # Another FFmpeg may time packets differently.
    data = stored_array(_KIND, key)
    if data is None:
        quick = read_headers(blob)
        if quick is not None and len(quick.packets) <= _SHORT:
            return quick
        data = cached_array(_KIND, key, lambda: (quick or build_index(blob)).to_bytes())
    index = VideoIndex.from_bytes(data)
    assert index is not None
    return index
