"""Decodes a video in one pass, and writes each frame to every output and row that needs it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._base import timing
from avfeed._fill.framing import Framing
from avfeed._media.video.reader import WHOLE, FrameSource
from avfeed._ops.normalize import Scaler
from avfeed._ops.pixels import Levels, Mask, rgb_to_planes
from avfeed._ops.resize import Box

# Half-size decoding averages pixels, which blurs. Only further shrinking hides that; at 2, sharp ones have 35 dB.
_SHRINK_TO_HALVE = 2.75


class FrameRead(NamedTuple):
    """The frames of one row."""

    indices: Sequence[int]  # in any order, and with repeats
    box: Box = WHOLE  # in fractions of the frame
    flip: bool = False
    boxes: Sequence[Box] | None = None  # one for each of `indices`, in place of `box`

    def box_at(self, step: int) -> Box:
        return self.box if self.boxes is None else self.boxes[step]


@dataclass(slots=True)
class Clip:
    """A read and its destination. `out` is [T, C, H, W]: uint8, scaled by `scaler`, or else float32 from -1 to 1."""

    read: FrameRead
    framing: Framing
    out: NDArray[Any]
    masked: NDArray[Any] | None = None  # gets the same frames under `mask`
    mask: Mask | None = None
    scaler: Scaler | None = None
    then: Callable[[], None] | None = None  # called once `out` is written
    recolor: Callable[[Levels], Levels] | None = None  # runs on each RGB frame before `scaler`

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The shape of a frame as the framing writes it, before any color transform."""
        return self.out.shape[1:] if self.recolor is None else (3, *self.out.shape[2:])

    @property
    def takes_levels(self) -> bool:
        """Whether the resized uint8 frame needs more work, and so cannot be written directly into `out`."""
        return self.scaler is not None or self.recolor is not None


def write_clips(video: FrameSource, clips: Sequence[Clip]) -> None:
    """Decode each frame once, and resize it once for each distinct view of it."""
    targets: dict[int, list[tuple[Clip, int]]] = {}
    for clip in clips:
        if _is_raw_run(video, clip):
            video.write_raw(clip.read.indices[0], clip.out, clip.masked, clip.mask)
            continue
        for step, number in enumerate(clip.read.indices):
            targets.setdefault(number, []).append((clip, step))
    scratch: dict[tuple[int, ...], Levels] = {}
    decode = video.decode_to_shrink if all(_can_decode_at_half_size(video, clip) for clip in clips) else video.decode
    for number, frame in decode(list(targets), clips[0].frame_shape[0]) if targets else ():
        wanted = targets[number]
        clip, step = wanted[0]
        if len(wanted) == 1 and not clip.takes_levels:
            masked = None if clip.masked is None else clip.masked[step]
            clip.framing.write(frame, clip.out[step], clip.read.box_at(step), clip.read.flip, masked, clip.mask)
            continue
        by_view: dict[Hashable, list[tuple[Clip, int]]] = {}
        for clip, step in wanted:
            view = clip.frame_shape, clip.read.box_at(step), clip.read.flip, type(clip.framing)
            by_view.setdefault(view, []).append((clip, step))
        for alike in by_view.values():
            clip, step = alike[0]
            shape = clip.frame_shape
            if shape not in scratch:
                scratch[shape] = np.empty(shape, np.uint8)
            clip.framing.write(frame, scratch[shape], clip.read.box_at(step), clip.read.flip, None, None)
            for clip, step in alike:
                _write_levels(scratch[shape], clip, step)
    for clip in clips:
        if clip.then is not None:
            clip.then()


def _can_decode_at_half_size(video: FrameSource, clip: Clip) -> bool:
    """Whether a clip is shrunk so much that its frames may be decoded at half their size."""
    if not (clip.framing.allows_half_size and video.height and video.width):
        return False
    min_height = _SHRINK_TO_HALVE * clip.out.shape[2] / video.height
    min_width = _SHRINK_TO_HALVE * clip.out.shape[3] / video.width
    boxes = clip.read.boxes or [clip.read.box]
    return all(height >= min_height and width >= min_width for _, _, height, width in boxes)


def _is_raw_run(video: FrameSource, clip: Clip) -> bool:
    """Whether these are consecutive, whole frames that a pack holds raw, so that one call writes them all."""
    indices, box, flip, boxes = clip.read
    if box != WHOLE or flip or boxes is not None or clip.takes_levels or not video.holds_raw(clip.frame_shape):
        return False
    return list(indices) == list(range(indices[0], indices[0] + len(indices)))


def _write_levels(levels: Levels, clip: Clip, step: int) -> None:
    out = clip.out[step]
    with timing.stage("convert"):
        if clip.recolor is not None:
            levels = clip.recolor(levels)
        if clip.scaler is not None:
            clip.scaler.write(levels, out)
        elif clip.masked is None and out.dtype == np.uint8:
            out[...] = levels
        else:
            rgb_to_planes(levels, out, masked=None if clip.masked is None else clip.masked[step], mask=clip.mask)
