"""Fills a batch key with a video's lip-sync mel spectrogram, from the cache or from a pack.

The mel is always that of the whole file, also for a span: AAC decodes to slightly different samples after a seek.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._base import timing
from avfeed._base.errors import MediaError
from avfeed._catalog.channel_video import ChannelVideo
from avfeed._fill.output import Groups, Output, Slots
from avfeed._fill.part import Part
from avfeed._media.audio.soundtrack import read_soundtrack
from avfeed._media.video.files import VideoFile
from avfeed._media.video.reader import FrameSource
from avfeed._ops.lipsync_mel import MEL_FRAMES_PER_SECOND, NUM_MELS, SAMPLE_RATE, lipsync_mel
from avfeed._pack.video_index import MEL
from avfeed._pack.video_reader import PackedVideo
from avfeed._storage.cached_rows import CachedRows

_VERSION = 3  # part of the cache key: raise it when the mel of some file would change
_MEL_FRAME_BYTES = 4 * NUM_MELS


class MelTrack(ABC):
    """The mel spectrogram of a video. The video's time 0 falls on the mel frame `zero`, which may be a fraction."""

    length: int
    zero: float

    @abstractmethod
    def read(self, first: int, count: int) -> NDArray[np.float32]:
        """Return `count` mel frames as [count, 80]."""

    def mel_frame(self, frame: int, fps: float) -> int:
        """The mel frame at which a video frame begins."""
        return math.floor(self.zero + MEL_FRAMES_PER_SECOND * frame / fps + 1e-6)

    def starts_that_fit(self, starts: int, fps: float, width: int) -> int:
        """How many of the first `starts` frames have room for `width` mel frames."""
        if self.mel_frame(starts - 1, fps) + width <= self.length:
            return starts
        return bisect_right(range(starts), self.length - width, key=lambda frame: self.mel_frame(frame, fps))

    def prefetch(self, first: int, count: int) -> None:  # noqa: B027 (only a pack can be remote)
        """Prefetch these mel frames, if they are remote."""


class _Whole(MelTrack):
    def __init__(self, video: VideoFile, mel: NDArray[np.float32]) -> None:
        self._mel, self.length, self.zero = mel, len(mel), MEL_FRAMES_PER_SECOND * video.start

    def read(self, first: int, count: int) -> NDArray[np.float32]:
        return self._mel[first : first + count]


class _Cached(MelTrack):
    def __init__(self, video: VideoFile, mel: CachedRows) -> None:
        self._mel, self.length, self.zero = mel, len(mel), MEL_FRAMES_PER_SECOND * video.start

    def read(self, first: int, count: int) -> NDArray[np.float32]:
        return self._mel.read(first, count)


class _Packed(MelTrack):
    def __init__(self, video: PackedVideo, start: int, length: int, zero: float) -> None:
        self._video, self._start, self.length, self.zero = video, start, length, zero

    def read(self, first: int, count: int) -> NDArray[np.float32]:
        data = self._video.read_part(MEL, self._start + first * _MEL_FRAME_BYTES, count * _MEL_FRAME_BYTES)
        return np.ndarray((count, NUM_MELS), "<f4", data)

    def prefetch(self, first: int, count: int) -> None:
        self._video.prefetch_part(MEL, self._start + first * _MEL_FRAME_BYTES, count * _MEL_FRAME_BYTES)


class MelRead(NamedTuple):
    """The first mel frame of each row of an item."""

    track: MelTrack
    firsts: list[int]


@dataclass(frozen=True, eq=False)
class LipSyncMelOutput(Output):
    """float32 [1, 80, `width`]. The read is a `MelRead`."""

    width: int

    by_item: ClassVar[bool] = True

    def layout(self, groups: Groups, compact: bool) -> Slots:
        return {self.name: ((1, NUM_MELS, self.width), np.float32)}

    def fill(self, part: Part, read: MelRead) -> None:
        for row, first in enumerate(read.firsts, part.at.start):
            part.batch[self.name][row, 0] = read.track.read(first, self.width).T

    def prefetch(self, part: Part, read: MelRead) -> None:
        for first in read.firsts:
            read.track.prefetch(first, self.width)


def open_mel(video: FrameSource, folder: str | None = None, *, keep: bool = True) -> MelTrack:
    """The mel of a video. With `keep` it is computed once, and cached in `folder` or else in avfeed's own."""
    if not (isinstance(video, VideoFile) and video.has_audio):
        raise MediaError(video.address, "no audio stream; run `avfeed check` to list such files")
    if isinstance(video, PackedVideo) and video.stored.mel:
        return _Packed(video, *video.stored.mel)
    if not keep:
        return _Whole(video, _compute(video))
    key = f"{_VERSION}\0{video.location}\0{video.blob.stamp}"
    if isinstance(video, ChannelVideo):
        key += f"\0{video.channel()}"
    return _Cached(video, CachedRows("lipsync-mel", key, NUM_MELS, lambda: _compute(video), folder=folder))


def _compute(video: VideoFile) -> NDArray[np.float32]:
    mix: Literal["ffmpeg"] | int = video.channel() if isinstance(video, ChannelVideo) else "ffmpeg"
    samples = read_soundtrack(video.location, video.info.origin, 0.0, None, SAMPLE_RATE, mix=mix, stamp=video.stamp)
    if not np.isfinite(samples).all():
        raise MediaError(video.address, "its audio has NaN or infinite samples")
    with timing.stage("convert"):
        return lipsync_mel(samples)
