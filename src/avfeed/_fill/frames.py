"""The outputs that hold frames, read from video files, frame folders, images or packs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from avfeed._base.errors import MediaError, require
from avfeed._fill.clips import Clip, FrameRead
from avfeed._fill.framing import Framing, Size
from avfeed._fill.output import Groups, Output, Slots
from avfeed._fill.part import Part
from avfeed._fill.protocol import Allocate, Batch
from avfeed._fill.stacker import Stacker
from avfeed._media.limits import check_decoded_size
from avfeed._ops.normalize import BFLOAT16_BITS, Scaler
from avfeed._ops.pixels import Levels, Mask, mask_tensor, normalize_tensor

_OTHER_SIZE = "its size is not the listed one; scan it again"


@dataclass(frozen=True, eq=False)
class PictureOutput(Output):
    """The base of all outputs that hold frames or images."""

    _: KW_ONLY
    framing: Framing
    fps: float | None = None  # the rate of the frames, if the recipe chooses them by time
    still: bool = False  # a row is one image, with no time axis

    by_item: ClassVar[bool] = True


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameOutput(PictureOutput):
    """Rows of one `shape`: [T, C, H, W], or [C, H, W] if `still`. The read is a `FrameRead` for each row of the item.

    With a `mask` the batch also has `masked_NAME`, and the mask itself as `visible`.
    """

    shape: tuple[int, ...]
    dtype: str = "uint8"  # or "float32", from -1 to 1
    mask: Mask | None = None

    def layout(self, groups: Groups, compact: bool) -> Slots:
        if compact:
            return {self.name: (self.shape, "uint8")}
        slots: Slots = {self.name: (self.shape, self.dtype)}
        if self.mask is not None:
            slots[f"masked_{self.name}"] = self.shape, self.dtype
            slots["visible"] = (1, 1, *self.shape[-2:]), np.float32
        return slots

    def fill(self, part: Part, read: Sequence[FrameRead]) -> None:
        rows, masked = part.batch[self.name], None
        if self.mask is not None and "visible" in part.batch:
            masked = part.batch[f"masked_{self.name}"]
            part.batch["visible"][part.at] = self.mask[0]
        for row, frames in enumerate(read, part.at.start):
            out = rows[row : row + 1] if self.still else rows[row]
            part.queue(self.source, Clip(frames, self.framing, out, None if masked is None else masked[row], self.mask))

    def prefetch(self, part: Part, read: Sequence[FrameRead]) -> None:
        for frames in read:
            part.wanted_frames.setdefault(self.source, []).extend(frames.indices)

    def on_tensors(self, batch: Batch, compact: bool) -> None:
        if not compact:
            return
        if self.dtype == "float32":
            batch[self.name] = normalize_tensor(batch[self.name])
        if self.mask is not None:
            frames = batch[self.name]
            if frames.device not in self._masks:
                self._masks[frames.device] = require("torch", "torch").tensor(self.mask, device=frames.device)
            visible = self._masks[frames.device]
            batch[f"masked_{self.name}"] = mask_tensor(frames, visible)
            batch["visible"] = visible[:1].repeat(len(frames), 1, 1, 1, 1)

    @cached_property
    def _masks(self) -> dict[Any, Any]:
        """The mask as a tensor, by device."""
        return {}


class SizedRead(NamedTuple):
    """Frames, and the size that their box is resized to."""

    frames: FrameRead
    size: Size
    recolor: Callable[[Levels], Levels] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class SteppedFrameOutput(PictureOutput):
    """The frames of a `Sample`'s output, after its transforms. The read is a `SizedRead`, or None for a missing file.

    Unless the output is `still`, the batch also has the frames' timestamps as `NAME_times`.
    """

    stacker: Stacker
    times: Stacker | None
    scaler: Scaler | None
    channels: int = 3  # after the folded steps
    bfloat16: bool = False  # NumPy has no such type, so its bits are viewed as that, or float32 is cast, in a tensor
    zero_padded: bool = False  # whether some row may end in zeros
    # Returns a batch's number of frames and frame size. They are 0 and None if they do not differ between batches.
    measure: Callable[[Groups], tuple[int, Size | None]]

    @property
    def needs_torch(self) -> bool:
        return self.bfloat16

    def layout(self, groups: Groups, compact: bool) -> Slots:
        count, size = self.measure(groups)
        slots = self.stacker.layout(count, size)
        if (slot := slots[self.name]) is not None and self._scales_on_device(compact):
            slots[self.name] = slot[0], np.uint8
        return slots | self.times.layout(count) if self.times else slots

    def fill(self, part: Part, read: SizedRead | None) -> None:
        row, stacker = part.at.start, self.stacker
        if self.times is not None:
            self.times.put(part, 0, read and part.video(self.source).times[list(read.frames.indices)])
        if read is None:
            stacker.put(part, 0, None)
            return
        count = len(read.frames.indices)
        scaler = None if self._scales_on_device(part.compact) else self.scaler
        if stacker.in_place:
            view = stacker.view(part.batch, row)
            out = view[None] if self.still else view[:count]
            if stacker.any_shape and out.shape[2:] != read.size:
                raise MediaError(part.video(self.source).address, _OTHER_SIZE)
            then = partial(stacker.mark_written, part.batch, row, count)
        else:
            is_fixed = not (stacker.any_shape or (stacker.steps and stacker.steps.chain.rest))
            if is_fixed and stacker.shape[-2:] != read.size:
                raise MediaError(part.video(self.source).address, _OTHER_SIZE)
            dtype = np.dtype(np.uint8 if scaler is None else scaler.dtype)
            check_decoded_size(
                part.video(self.source).address, count * self.channels * read.size[0] * read.size[1] * dtype.itemsize
            )
            out = np.empty((count, self.channels, *read.size), dtype)
            then = partial(stacker.put, part, 0, out[0] if self.still else out)
        part.queue(self.source, Clip(read.frames, self.framing, out, scaler=scaler, then=then, recolor=read.recolor))

    def prefetch(self, part: Part, read: SizedRead | None) -> None:
        if read is not None:
            part.wanted_frames.setdefault(self.source, []).extend(read.frames.indices)

    def finish(self, batch: Batch, allocate: Allocate, compact: bool) -> None:
        self.stacker.finish(batch, allocate, np.uint8 if self._scales_on_device(compact) else None)
        if self.times is not None:
            self.times.finish(batch, allocate)

    def on_tensors(self, batch: Batch, compact: bool) -> None:
        torch = require("torch", "torch")
        if self.scaler is not None and self._scales_on_device(compact):
            channel_axis = self._batch_axis(0 if self.still else 1)
            frames = self.scaler.on_tensor(batch[self.name], channel_axis, torch.bfloat16 if self.bfloat16 else None)
            batch[self.name] = self._zero_padding(frames, batch) if self.zero_padded else frames
        elif self.bfloat16 and self.name in batch:  # A transform may have dropped it.
            method = torch.Tensor.view if self.stacker.dtype == BFLOAT16_BITS else torch.Tensor.to
            frames, convert = batch[self.name], partial(method, dtype=torch.bfloat16)
            batch[self.name] = list(map(convert, frames)) if isinstance(frames, list) else convert(frames)

    def padding(self, batch: Batch) -> tuple[int, int] | None:
        return self.stacker.padding(batch)

    def _scales_on_device(self, compact: bool) -> bool:
        steps = self.stacker.steps
        return compact and self.scaler is not None and not (self.stacker.ragged or (steps and steps.chain.rest))

    def _batch_axis(self, row_axis: int) -> int:
        order = self.stacker.order
        return 1 + (row_axis if order is None else order.index(row_axis))

    def _zero_padding(self, frames: Any, batch: Batch) -> Any:
        """Reset the padding to zero, since normalizing on the device turned it into the value of black."""
        shape = [1] * frames.ndim
        if not (self.still or self.stacker.repeats_last):  # Otherwise only the row of an absent medium is zeros.
            shape[self._batch_axis(0)] = frames.shape[self._batch_axis(0)]
        positions = require("torch", "torch").arange(math.prod(shape), device=frames.device).view(shape)
        lengths = batch[f"{self.name}_lengths"].view(-1, *[1] * (frames.ndim - 1))
        return frames.masked_fill_(positions >= lengths, 0)
