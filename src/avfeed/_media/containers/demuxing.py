"""Opens a blob with FFmpeg's demuxers, such that nothing but that blob is ever read.

FFmpeg never sees the address, so a name cannot be taken for a protocol or a pattern. Only self-contained formats are
allowed, which rules out playlists, and no protocol is, which rules out references from within a file.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from avfeed._base.errors import MediaError
from avfeed._media.containers.mp4_framing import check_mp4, mended_mdat
from avfeed._media.limits import MAX_PIXELS
from avfeed._media.pyav_faults import PYAV_MAJOR
from avfeed._storage import Blob

UNKNOWN = -(1 << 63)  # in place of a timestamp or a position

_VIDEO_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,nut,mxf,dv,rm,wtv,ivf,yuv4mpegpipe,gif,apng,"
    "h264,hevc,vvc,m4v,h263,mpegvideo,vc1,obu,av1"
)
_AUDIO_FORMATS = (
    "mp3,aac,loas,flac,wav,w64,aiff,caf,au,ac3,eac3,dts,truehd,amr,wv,ape,tta,tak,shn,mpc,mpc8,"
    "nistsphere,voc,ircam,sox,dsf,xwma"
)
_OPTIONS = {
    "format_whitelist": f"{_VIDEO_FORMATS},{_AUDIO_FORMATS}",
    "protocol_whitelist": "none",
    "max_pixels": str(MAX_PIXELS),
}
# Before 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if PYAV_MAJOR < 19 else {}
_DISCONTINUOUS: Any = av.format.Flags.ts_discont.value
_NOT_MEDIA = {
    b"version https://git-lfs": "a Git LFS pointer, not the media itself; run `git lfs pull`",
    b"<!doctype html": "a web page, not media",
    b"<html": "a web page, not media",
    b"#extm3u": "a playlist, not media; avfeed does not follow playlists",
    b"ffconcat": "a playlist, not media; avfeed does not follow playlists",
    b"<?xml": "an XML document, not media",
    b"<mpd": "a playlist, not media; avfeed does not follow playlists",
}


class _BlobFile:
    """A file object with no name, which tolerates out-of-range seeks and records a read's error to raise later."""

    def __init__(self, blob: Blob, end: int | None) -> None:
        self._file = blob.file()
        self.size = blob.size if end is None else end
        self.mend: tuple[int, bytes] | None = None  # a position, and the bytes to give in place of the file's own there
        self._position = 0
        self.failure: BaseException | None = None

    def read(self, count: int) -> bytes:
        if self.failure is not None or self._position >= self.size:
            return b""
        try:
            self._file.seek(self._position)
            count = min(count, self.size - self._position)
            data = self._file.read(count).ljust(count, b"\x00")
        except BaseException as error:
            self.failure = error
            raise
        if self.mend is not None:
            data = _overlaid(data, self.mend[0] - self._position, self.mend[1])
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position


@contextmanager
def open_container(blob: Blob, end: int | None = None, *, ignore_edits: bool = False) -> Iterator[InputContainer]:
    """Give a PyAV container on `blob`, or on `end` bytes of it. Any beyond its own end are zeros.

    FFmpeg's errors, in the body of the `with` too, become `MediaError`.
    """
    if blob.size == 0:
        raise MediaError(blob.address, "the file is empty")
    source = _BlobFile(blob, end)
    try:
        try:
            container = _open(blob, source, {**_OPTIONS, "ignore_editlist": "1"} if ignore_edits else _OPTIONS)
        except av.FFmpegError as error:
            raise MediaError(blob.address, _why_unreadable(blob)) from error
        with container:
            yield container
    except av.FFmpegError as error:
        raise MediaError(blob.address, f"the file is damaged ({error.strerror})") from error
    finally:
        # FFmpeg may have taken an outage for the end of the file, or for damage.
        if source.failure is not None:
            raise source.failure


def _open(blob: Blob, source: _BlobFile, options: dict[str, str]) -> InputContainer:
    """FFmpeg refuses an MP4 whose `mdat` has a wrong size, or that stops within a fragment's header: mend both."""
    open_source: Callable[[], InputContainer] = partial(av.open, source, "r", options=options, **_ANY_TAGS)
    try:
        return open_source()
    except av.FFmpegError:
        if source.failure or blob.read(0, min(blob.size, 8))[4:] != b"ftyp":
            raise
        source.mend, size = mended_mdat(blob), source.size
        with suppress(MediaError):
            source.size = min(size, check_mp4(blob).end)
        if source.mend is None and source.size == size:
            raise
    source.seek(0)
    return open_source()


def _overlaid(data: bytes, start: int, other: bytes) -> bytes:
    """`data`, with `other` in place of its bytes from `start` on. That may lie outside it, wholly or in part."""
    low, high = max(start, 0), min(start + len(other), len(data))
    return data[:low] + other[low - start : high - start] + data[high:] if low < high else data


def container_name(container: InputContainer) -> str:
    """FFmpeg's first name for the format: "mov" for MP4, "matroska" for WebM."""
    return container.format.name.partition(",")[0]


def first_video_stream(container: InputContainer) -> VideoStream | None:
    """The first video stream that is neither cover art nor thumbnails."""
    stills = Disposition.attached_pic | Disposition.timed_thumbnails
    return next((stream for stream in container.streams.video if not stream.disposition & stills), None)


def frame_seconds(stream: VideoStream) -> float:
    """The frame duration from the stream's declared frame rate, for use where timestamps are missing."""
    return 1 / float(stream.guessed_rate or stream.average_rate or 25)


def clock_may_jump(container: InputContainer) -> bool:
    """Whether the format allows timestamp discontinuities, as broadcast streams such as MPEG-TS do."""
    return bool(container.format.flags & _DISCONTINUOUS)


def _why_unreadable(blob: Blob) -> str:
    head = blob.read(0, min(blob.size, 64))
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for start, cause in _NOT_MEDIA.items():
        if text.startswith(start):
            return cause
    if head[4:8] == b"ftyp":
        return "an MP4 whose index is missing or damaged; the file is probably cut off"
    return "not a known audio or video format, or its header is damaged"
