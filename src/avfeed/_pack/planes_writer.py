"""Writes the "compact" and "decoded" video formats: the source's planes, resized to 4:2:0, encoded once or kept raw.

An odd height or width is made even by repeating the last row or column.
"""

from fractions import Fraction

import av
import numpy as np

from avfeed._base.errors import MediaError
from avfeed._media.video.decoded_frame import DecodedFrame, Yuv420, upright
from avfeed._media.video.reader import in_pixels
from avfeed._ops.pixels import Levels, rgb_to_yuv
from avfeed._ops.resize import Box, resize_bicubic
from avfeed._pack.video_index import even
from avfeed._pack.video_writer import DEFAULT_COLOURS, Colours, Job, Writer

GOP = 12  # frames from one keyframe to the next

_MAX_SIDE = 8190  # of MPEG-4 part 2
# This codec decodes in two thirds of the time of H.264's fastest settings. A fixed quantiser bounds the error whatever
# the content, so one pass is enough.
_MPEG4 = {"g": str(GOP), "bf": "0", "qmin": "2", "qmax": "2", "b": "1G", "bt": "1G", "flags": "+bitexact"}


class PlanesWriter(Writer):
    """Keeps the source's colour matrix and range. The PSNR is that of the three planes together."""

    def __init__(self, job: Job, *, raw: bool) -> None:
        super().__init__(job, "yuv420p" if raw else "mpeg4", "yuv420p", even(job.size))
        if not raw and max(job.size) > _MAX_SIDE:
            cause = f'a compact video has at most {_MAX_SIDE} pixels a side; resize it, or pack with video="fine"'
            raise MediaError(job.video.address, cause)

    def _choose_colours(self, first: DecodedFrame) -> Colours:
        yuv = first.planes()
        return DEFAULT_COLOURS if yuv is None else (yuv.matrix, yuv.full_range)

    def _encoder(self) -> tuple[str, dict[str, str], Fraction | None]:
        return "mpeg4", dict(_MPEG4), Fraction(1, 25)  # Its clock is too coarse for the frames' times.

    def _frame(self, picture: DecodedFrame) -> tuple[av.VideoFrame, Levels]:
        yuv = picture.planes()
        if yuv is not None and (yuv.matrix, yuv.full_range) == self._colours:
            planes = self._resized(yuv)
        else:
            matrix, full_range = self._colours
            levels = _extended(self._rgb(picture), self._size)
            planes = rgb_to_yuv(levels, halved=True, matrix=matrix, full_range=full_range)
        stacked = np.concatenate(planes, axis=None).reshape(-1, self._size[1])
        return av.VideoFrame.from_ndarray(stacked, "yuv420p"), stacked

    def _compare(self, decoded: av.VideoFrame, expected: Levels) -> None:
        if not self._is_raw:
            self._measure(decoded.to_ndarray().astype(np.uint8, copy=False), expected)

    def _resized(self, yuv: Yuv420) -> tuple[Levels, ...]:
        y, u, v = (upright(plane[None], self._job.video.info.turn) for plane in (yuv.y, yuv.u, yuv.v))
        rows, columns = size = self._job.size
        top, left, height, width = box = in_pixels(self._job.box, y.shape[1:])
        # Chroma is resized over the whole pairs of pixels, so that it stays in place under an odd number of them.
        pairs = max(rows // 2, 1), max(columns // 2, 1)
        chroma_box = top / 2, left / 2, height * min(pairs[0] / rows, 0.5), width * min(pairs[1] / columns, 0.5)
        half = self._size[0] // 2, self._size[1] // 2
        chroma = (_extended(_fitted(plane, pairs, chroma_box), half) for plane in (u, v))
        return _extended(_fitted(y, size, box), self._size), *chroma


def _fitted(plane: Levels, size: tuple[int, int], box: Box) -> Levels:
    return plane if box == (0, 0, *size) and plane.shape[1:] == size else resize_bicubic(plane, size, box=box)


def _extended(planes: Levels, size: tuple[int, int]) -> Levels:
    """Repeat the last row and column of [C, H, W] up to `size`."""
    rows, columns = size[0] - planes.shape[1], size[1] - planes.shape[2]
    return np.pad(planes, ((0, 0), (0, rows), (0, columns)), "edge") if rows or columns else planes
