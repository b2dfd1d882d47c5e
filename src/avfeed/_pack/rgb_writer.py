"""Writes the "fine" and "lossless" video formats, and validates each frame in RGB against the source."""

from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np

from avfeed._media.video.decoded_frame import DecodedFrame, Yuv420
from avfeed._ops.pixels import Levels, rgb_to_yuv
from avfeed._pack.video_writer import DEFAULT_COLOURS, Colours, Encoded, Job, Writer

GOP = 8  # frames from one keyframe to the next
MIN_PSNR = 40.0

_X264 = {
    "preset": "veryfast",
    "tune": "fastdecode",
    # One set of parameters for all files lets a reader keep its decoder; the bytes must not depend on the processor.
    "x264-params": f"keyint={GOP}:scenecut=0:bframes=0:ref=1:threads=1:stitchable=1:cpu-independent=1:aq-mode=0",
}


class _Setting(NamedTuple):
    """A way to store frames: H.264 at a rate factor, or raw."""

    pixels: str
    crf: int | None = None


# Each list goes from the smallest to one that always passes. Sharp colour edges need chroma at full size.
_FINE = (
    *(_Setting("yuv420p", crf) for crf in (18, 15, 12, 8)),
    *(_Setting("yuv444p", crf) for crf in (12, 6)),
    _Setting("rgb24"),
)
_LOSSLESS = _Setting("yuv420p"), _Setting("rgb24")


class _NotGoodEnough(Exception):
    pass


def write_close_in_rgb(job: Job, *, lossless: bool) -> Encoded:
    """Store a video in the first way that keeps every frame exact, or above `MIN_PSNR`."""
    *settings, last = _LOSSLESS if lossless else _FINE
    for setting in settings:
        if setting.pixels != "yuv420p" or not (job.size[0] | job.size[1]) & 1:
            try:
                return _Attempt(job, setting).write()
            except _NotGoodEnough:
                continue
    return _Attempt(job, last).write()


class _Attempt(Writer):
    def __init__(self, job: Job, setting: _Setting) -> None:
        super().__init__(job, "h264" if setting.crf else setting.pixels, setting.pixels, job.size)
        self._crf = setting.crf
        self._info = replace(job.video.info, stored=job.size, shown=job.size, turn=(False, False, False))

    def _choose_colours(self, first: DecodedFrame) -> Colours:
        yuv = self._as_stored(first)
        # QuickTime has no tag for the range of raw frames.
        return (yuv.matrix, yuv.full_range) if yuv and (self._crf or not yuv.full_range) else DEFAULT_COLOURS

    def _encoder(self) -> tuple[str, dict[str, str], Fraction | None]:
        return "libx264", {**_X264, "crf": str(self._crf)}, None

    def _frame(self, picture: DecodedFrame) -> tuple[av.VideoFrame, Levels]:
        levels = self._rgb(picture)
        if self._pixels == "rgb24":
            array = levels.transpose(1, 2, 0).copy()
        elif self._pixels == "yuv444p":
            array = np.stack(rgb_to_yuv(levels, halved=False))
        else:
            yuv = self._as_stored(picture)
            planes = yuv[:3] if yuv and yuv[3:] == self._colours else rgb_to_yuv(levels, halved=True)
            array = np.concatenate(planes, axis=None).reshape(-1, self._size[1])
        return av.VideoFrame.from_ndarray(array, self._pixels), levels

    def _compare(self, decoded: av.VideoFrame, expected: Levels) -> None:
        self._measure(self._rgb(DecodedFrame(decoded, self._info, self._job.video.address)), expected)
        if self._worst <= MIN_PSNR or (self._is_raw and self._worst < np.inf):
            raise _NotGoodEnough

    def _as_stored(self, picture: DecodedFrame) -> Yuv420 | None:
        """The frame's own planes, if they can be kept."""
        yuv = picture.planes() if self._pixels == "yuv420p" and picture.plain else None
        return yuv if yuv is not None and yuv.y.shape == self._size else None
