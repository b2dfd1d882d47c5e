"""Indexes MPEG-4 video (XviD, DivX) in an ordinary AVI from its frame headers, without decoding."""

from struct import unpack_from

import numpy as np

from avfeed._media.audio.avi_track import soundtrack_columns
from avfeed._media.containers.avi import AudioChunk, Avi
from avfeed._media.containers.unusual import Unusual, require, unless_unusual
from avfeed._media.video.codec_headers import ColorTags
from avfeed._media.video.from_headers import HeaderIndex, Stream, frame_times, index_from_headers
from avfeed._media.video.mpeg4 import Mpeg4Stream
from avfeed._storage import Blob

_MPEG4_TAGS = (b"XVID", b"DIVX", b"DX50", b"FMP4", b"MP4V")
_BITMAP_HEADER = 40
_GUESSED_FROM = 20  # packets by which FFmpeg guesses a frame rate


def index_avi(blob: Blob) -> HeaderIndex:
    """Index an AVI file. Call it within `unless_unusual`."""
    file = Avi(blob)
    video = file.video
    length, width, height, tag = unpack_from("<Iii4x4s", video.format)
    require(tag.upper() in _MPEG4_TAGS and not video.start and not video.sample_size)
    is_padded = length % 2 and length == len(video.format) - 1
    extradata = video.format[_BITMAP_HEADER : length if is_padded else None]
    pictures, tick, ticks = None, 0, []
    audio_chunks: list[AudioChunk] = []
    for data, start, stop, position in file.walk(audio_chunks):
        if stop > start:
            pictures = pictures or Mpeg4Stream(extradata, data[start:stop])
            pictures.add(data, start, stop, position)
            ticks.append(tick)
        tick += 1
    if pictures is None:
        raise Unusual
    require(tick == video.length and pictures.format.size == (height, width))

    dts = np.array(ticks, np.int64)
    packets, order = pictures.finish(dts)
    require(len(order) > 1)
    stamps = np.sort(dts[order])  # The k-th chunk's time is the k-th frame's, whichever frame the chunk holds.
    is_dense = np.count_nonzero(np.diff(dts[:_GUESSED_FROM]) == 1)
    timing = frame_times(stamps - stamps[0], video.tick, 1 / video.tick, 1 / video.tick if is_dense else None, 1)
    origin = stamps.item(0) * float(video.tick)
    soundtrack = {} if file.audio is None else unless_unusual(soundtrack_columns, file.audio, audio_chunks, origin)
    format = pictures.format._replace(pixel_aspect=video.pixel_aspect or pictures.format.pixel_aspect)
    stream = Stream("mpeg4", tag.decode(), pictures.extradata, format, ColorTags(), origin, soundtrack or {})
    index = index_from_headers(blob, stream, packets, order, order, timing)
    return HeaderIndex(index, reads_all=True, lacks_soundtrack=soundtrack is None)
