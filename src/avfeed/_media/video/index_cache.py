"""Loads a video's index from memory or from the cache folder, or builds it, from the headers if possible.

A short clip that can be indexed from its headers is not cached, because indexing it again is cheaper than storing it.
"""

from dataclasses import replace
from typing import Final

import av
import numpy as np
from numpy.typing import NDArray

from avfeed._base.lru import LRU
from avfeed._media.audio.soundtrack import probe_soundtrack
from avfeed._media.containers.avi import is_avi
from avfeed._media.containers.demuxing import open_container
from avfeed._media.containers.read_ahead import is_quick_to_read
from avfeed._media.containers.unusual import unless_unusual
from avfeed._media.containers.webm import SIGNATURE
from avfeed._media.video.avi_index import index_avi
from avfeed._media.video.from_headers import HeaderIndex
from avfeed._media.video.index import VERSION, VideoIndex
from avfeed._media.video.indexing import build_index
from avfeed._media.video.mp4_index import index_mp4
from avfeed._media.video.webm_index import index_webm
from avfeed._storage import Blob, absolute, cached_array, stored_array

_KIND: Final = "video-index"
_SHORT = 1 << 13  # an index of up to this many packets is not cached, if one header lists them all
_SHORT_WALK = 1 << 9  # the same limit, if indexing reads the whole file

_indexes = LRU(32 << 20, weigh=lambda index: min(index.nbytes, 4 << 20))  # large ones are memory-mapped


def load_index(blob: Blob) -> VideoIndex:
    """The index of the blob's first video stream."""
    key = _key(blob)
    return _indexes.get(key, lambda: _stored(key) or _complete(blob, read_headers(blob)))


def scan_index(blob: Blob) -> VideoIndex:
    """`load_index` for a scan, which sees each file once. An index built from an MP4's header alone is not cached."""
    header_index = read_headers(blob)
    return header_index.index if header_index and not header_index.reads_all else _complete(blob, header_index)


def read_headers(blob: Blob) -> HeaderIndex | None:
    """Index an ordinary file without decoding. Returns None for any other file."""
    head = blob.read(0, min(blob.size, 12))
    if head[4:8] == b"ftyp":
        return unless_unusual(index_mp4, blob)
    if is_avi(head):
        return unless_unusual(index_avi, blob)
    return unless_unusual(index_webm, blob) if head.startswith(SIGNATURE) else None


def with_soundtrack(blob: Blob, header_index: HeaderIndex) -> VideoIndex:
    """Return the index with its audio columns, using FFmpeg to probe them if the headers were not enough."""
    index = header_index.index
    if not header_index.lacks_soundtrack:
        return index
    with open_container(blob) as container:
        return replace(index, info=replace(index.info, soundtrack=probe_soundtrack(container, index.info.origin)))


def _key(blob: Blob) -> str:
    # Another FFmpeg may split or time packets differently.
    return f"{VERSION}\0{av.library_versions['libavformat']}\0{absolute(blob.address)}\0{blob.stamp}"


def _stored(key: str) -> VideoIndex | None:
    data = stored_array(_KIND, key)
    return None if data is None else VideoIndex.from_bytes(data)


def _complete(blob: Blob, header_index: HeaderIndex | None) -> VideoIndex:
    """Finish the index with FFmpeg where needed, and cache it unless it is cheap to rebuild."""
    if header_index is not None and _is_cheap(blob, header_index):
        return header_index.index

    def serialise() -> NDArray[np.uint8]:
        return (build_index(blob) if header_index is None else with_soundtrack(blob, header_index)).to_bytes()

    index = VideoIndex.from_bytes(cached_array(_KIND, _key(blob), serialise))
    assert index is not None
    return index


def _is_cheap(blob: Blob, header_index: HeaderIndex) -> bool:
    packets = len(header_index.index.packets)
    if not header_index.reads_all:
        return packets <= _SHORT
    return packets <= _SHORT_WALK and is_quick_to_read(blob) and not header_index.lacks_soundtrack
