"""The track of a `Video` or an `Image`."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avfeed._base.errors import MediaError
from avfeed._catalog.frame_rows import frame_rates
from avfeed._catalog.item import DURATION_TOLERANCE
from avfeed._catalog.kinds import VIDEO_OR_FRAMES
from avfeed._catalog.second_media import holds_resized_pictures, refuse_other_pixels
from avfeed._fill.clips import FrameRead
from avfeed._fill.frames import SizedRead, SteppedFrameOutput
from avfeed._fill.framing import Size, Steps, warn_of_other_pack
from avfeed._fill.media import Media
from avfeed._fill.output import Groups, Output
from avfeed._fill.part import Part
from avfeed._fill.protocol import Reasons
from avfeed._fill.stacker import Stacker, Stepping
from avfeed._media.video.reader import FrameSource
from avfeed._ops.frame_sampling import FRAME_TOLERANCE
from avfeed._ops.normalize import BFLOAT16_BITS, Scaler
from avfeed._ops.resize import Box
from avfeed._plan.widths import round_up
from avfeed.outputs import Image, Video
from avfeed.recipes._sample.boxes import BoxSource
from avfeed.recipes._sample.draws import (
    Cut,
    duration_of,
    window_frames,
)
from avfeed.recipes._sample.samplers import Sampler
from avfeed.recipes._sample.track import Shaping, Track, learn_form, trial_lengths
from avfeed.recipes._sample.video_rows import file_frames, frame_counts, is_span, picture_sizes, video_seconds
from avfeed.transforms._chain import Chain, Form, TooSmall

_PROBED_FRAMES = 16  # at most, when steps are tried on a video of no fixed length


class PictureTrack(Track):
    """The frames of a `Video`, or the one image of an `Image`."""

    is_clock = False  # whether this track reads the clock's video
    _steps_unify_sizes = False  # the images have several sizes, and the transforms give them one
    _absent_bucket: Size | None = None  # if rows are bucketed by size, the bucket of those that have no image
    _is_cut_short = False  # a video that is shorter than the window is not padded
    _bounds_draws = False  # whether to validate a user's draw against the size that the plan assumes

    def __init__(
        self, name: str, output: Video | Image, source: str, sampler: Sampler, sources: Sequence[Media]
    ) -> None:
        super().__init__(name, source, output.optional, sampler.window)
        self.is_timed, self._sampler = isinstance(output, Video), sampler
        self._count = sampler.count if self.is_timed else None
        self._layout = output.layout if isinstance(output, Video) else "CHW"
        self._dtype, self._chain = output.dtype, Chain(output.steps, output.stream, pixels=True)
        self._framing = Steps(self._chain, not isinstance(output, Video) or output.square_pixels)
        self.crops = self._chain.crops
        self.scan(sources, VIDEO_OR_FRAMES if self.is_timed else "image")
        box_crop = self._chain.box_crop
        self._boxes = None if box_crop is None else BoxSource(box_crop.source, source, sources)
        for table in (media.tables[source] for media in sources):
            refuse_other_pixels(table, self._framing.square_pixels)
            if box_crop is not None and holds_resized_pictures(table):
                raise ValueError(
                    f"{table.root}: this pack's frames were resized, so BoxCrop's boxes no longer match them; "
                    "pack the source for this recipe"
                )

    def unusable(self, media: Media) -> Reasons:
        reasons = super().unusable(media)
        reasons[f"an image smaller than the crop of {self.name!r}"] = self.readable(media) & (self._sizes(media) < 0)
        if self._boxes is not None:
            reasons |= {reason: rows & self.readable(media) for reason, rows in self._boxes.unusable(media).items()}
        return reasons

    def warn_about(self, media: Media) -> None:
        super().warn_about(media)
        warn_of_other_pack(media.tables[self.source], self._framing, None)
        if self._boxes is not None:
            self._boxes.warn_about(media)

    def seconds(self, media: Media) -> NDArray[np.float64]:
        return video_seconds(media.tables[self.source])

    def sizes(self, media: Media, output: Output) -> NDArray[np.integer]:
        assert isinstance(output, SteppedFrameOutput)
        heights, widths = np.divmod(self._sizes(media).clip(0), 1 << 32)
        frames = round_up(self._max_frames(media), output.stacker.pad_to if self.is_timed else None)
        stacker = output.stacker
        if self._chain.rest and (not stacker.any_shape or self._steps_unify_sizes):
            sides = sorted(side for axis, side in enumerate(stacker.shape) if axis != stacker.time_axis)
            pixels = math.prod(sides[-2:])  # the two longest sides are the image's
            if stacker.time_axis is None and self.is_timed:
                frames = np.full(len(frames), stacker.shape[0] if len(sides) == 4 else 1)
            return np.asarray(frames * pixels)
        return np.asarray(frames * heights * widths)

    def padded_seconds(self, media: Media, output: Output) -> NDArray[np.float64] | None:
        assert isinstance(output, SteppedFrameOutput)
        window, pad_to, rates = self.window, output.stacker.pad_to, frame_rates(media.tables[self.source])
        if not self.is_timed:
            return None
        seconds = self.seconds(media)
        if window.seconds is not None:
            seconds = np.fmin(seconds, window.seconds) if self._is_cut_short else np.full(len(seconds), window.seconds)
        if self._sampler.is_scattered or not (pad_to or window.frames or window.fps):
            return np.where(seconds > 0, seconds, np.nan)
        fps = window.fps or np.where(rates > 0, rates, np.nan) / window.stride
        of_frames = round_up(self._max_frames(media), pad_to) / fps
        # A window's frames are rounded to a whole number, and its audio is not.
        return np.asarray(of_frames if window.seconds is None else np.maximum(of_frames, seconds))

    def shapes(self, media: Media) -> NDArray[np.int64] | None:
        if self._absent_bucket is None:
            return None
        sizes = self._sizes(media)[:, None]
        return np.where(sizes > 0, np.concatenate(np.divmod(sizes, 1 << 32), axis=1), self._absent_bucket)

    def build(self, shaping: Shaping) -> Output:
        chain, count = self._chain, self._count
        size = self._common_size(shaping)
        stored = self._stored_type(shaping)
        scaled = np.float32 if chain.rest or stored is None else stored
        scaler = Scaler(chain.normalize.mean, chain.normalize.std, chain.channels, scaled) if chain.normalize else None
        picture, dtype = (chain.channels, *(size or self._any_size(shaping))), np.dtype(scaled if scaler else np.uint8)
        is_constant = count is not None and self.window.short != "pad" and not shaping.free_start and self.is_clock
        form, shortest = Form(picture, dtype, None), 1
        if self.is_timed:
            lengths = [self._usual_counts(media)[rows] for media, rows in shaping.usable]
            length, shortest = trial_lengths(lengths, count, _PROBED_FRAMES)
            form = Form((length, *picture), dtype, 0)
        if shaping.usable:
            form = learn_form(chain, form, shortest, is_constant=is_constant)
        self._bounds_draws = shaping.bounded and shaping.free_start and self.is_timed
        shape = tuple(0 if axis == form.time_axis and count is None else side for axis, side in enumerate(form.shape))
        order = tuple("TCHW".index(axis) for axis in self._layout) if self._layout not in ("TCHW", "CHW") else None
        if order is not None and len(shape) != 4:
            raise ValueError(
                f"layout={self._layout!r} needs four axes, but the steps of {self.name!r} give {form.shape}"
            )
        repeats_last = self.window.short == "pad" and self.is_timed
        lengths_vary = shaping.ragged and self.is_timed and (self.optional or not is_constant)
        sizes_vary = shaping.ragged and size is None and not self._steps_unify_sizes
        ragged = sizes_vary or (lengths_vary and form.time_axis is not None)
        self._is_cut_short = ragged and repeats_last and self.is_clock and not shaping.free_start
        is_counted = not self.is_timed or count is not None or self._sampler.counts_rows
        fixed = (size is not None or self._absent_bucket is not None) and is_counted and not lengths_vary
        stacker = Stacker(
            self.name,
            shape,
            form.dtype if stored is None else stored,
            form.time_axis,
            in_place=fixed and not chain.rest and self._layout.endswith("HW"),
            optional=self.optional,
            pad_to=shaping.pad_to,
            repeats_last=repeats_last,
            order=order,
            steps=Stepping(chain, form.dtype, 0, shaping.bounded),
            any_shape=size is None,
            ragged=ragged,
        )
        times = Stacker(
            f"{self.name}_times",
            (count or 0,),
            np.float64,
            0,
            fixed,
            pad_to=shaping.pad_to,
            repeats_last=repeats_last,
            has_lengths=False,
            ragged=lengths_vary,
        )
        may_be_padded = not is_constant or bool(shaping.pad_to)
        return SteppedFrameOutput(
            self.name,
            framing=self._framing,
            source=self.source,
            fps=self.window.fps,
            still=not self.is_timed,
            stacker=stacker,
            times=times if self.is_timed else None,
            scaler=scaler,
            channels=chain.channels,
            bfloat16=self._dtype == "bfloat16",
            measure=self._measure,
            zero_padded=self.optional or (self.is_timed and not repeats_last and may_be_padded),
        )

    def read(self, part: Part, cut: Cut | None) -> SizedRead | None:
        if self.optional and self.absent(part.media)[part.rows.item(0)]:
            return None
        video = part.video(self.source)
        indices = self._frames(part, video, cut) if self.is_timed else [0]
        if not indices:
            return None
        counts = self._sampler.counts(part.media) if self.is_timed else None
        count = self._count if counts is None else counts.item(part.rows.item(0))
        if count is not None and len(indices) > count:
            raise ValueError(f"{video.address}: draw gave {len(indices)} frames, and the window holds {count}")
        if self._bounds_draws:
            planned = part.media.memo(("frames", self.name), lambda: self._max_frames(part.media))[part.rows.item(0)]
            if len(indices) > planned:
                raise ValueError(
                    f"{video.address}: draw gave {len(indices)} frames, and max_tokens counts on {planned}; "
                    "give the Sample a Window(frames=) with the most that it draws"
                )
        size = self._framing.picture_size(video)
        try:
            view = self._chain.view(*size, part.keys.item(0), part.crop)
        except TooSmall as error:
            raise MediaError(video.address, str(error)) from None
        frames = FrameRead(indices, view.box, view.flip)
        if self._boxes is not None:
            boxes = _within(self._boxes.fractions(part, video, size, indices), view.box)
            frames = frames._replace(box=boxes[0], boxes=boxes if len(boxes) > 1 else None)
        return SizedRead(frames, view.size, self._chain.recoloring(part.keys.item(0)))

    def _stored_type(self, shaping: Shaping) -> DTypeLike | None:
        """The batch's type in NumPy, if the output names one. Users' code gets float32 in place of bfloat16."""
        if self._dtype != "bfloat16":
            return self._dtype
        return BFLOAT16_BITS if shaping.unseen and not self._chain.rest else np.float32

    def _measure(self, groups: Groups) -> tuple[int, Size | None]:
        """As `SteppedFrameOutput.measure`."""
        count = 0
        if self.is_timed and self._sampler.counts_rows:
            count = max((int(self._usual_counts(media)[rows].max()) for media, rows in groups), default=0)
        if self._absent_bucket is None:
            return count, None
        packed = {size for media, rows in groups for size in self._sizes(media)[rows].tolist() if size > 0}
        sizes = sorted(divmod(size, 1 << 32) for size in packed)
        if len(sizes) > 1:
            raise ValueError(f"the images of {self.name!r} in a batch must have one size, got {sizes}")
        return count, sizes[0] if sizes else self._absent_bucket

    def _usual_counts(self, media: Media) -> NDArray[np.int64]:
        """Each row's number of frames where the sampler tells it, and otherwise its video's."""
        counts = self._sampler.counts(media)
        return frame_counts(media.tables[self.source]) if counts is None else counts

    def _frames(self, part: Part, video: FrameSource, cut: Cut | None) -> Sequence[int]:
        if cut is None:
            return range(len(video))
        if self.is_clock and cut.frames is not None:
            return cut.frames
        if cut.window is None and self._sampler.is_scattered:  # The row lacks the clock, so this video replaces it.
            return self._sampler.cut(part, video, self._sampler.draw(part, video, None, 0)).frames or []
        if cut.times is None:
            start, end = cut.starts.item(0), None if cut.ends is None else cut.ends.item(0)
            window = cut.window or self.window
            return window_frames(window, video, start, end) if not start or start < duration_of(video) else []
        if cut.frames is not None and (math.isnan(video.fps) or np.isnan(cut.times).any()):
            # Without times, frames pair by number.
            indices, present = np.minimum(cut.frames, len(video) - 1), np.less(cut.frames, len(video))
        else:
            indices = video.indices_near(cut.times) if cut.nearest else video.indices_at(cut.times)
            present = cut.times < video.duration + DURATION_TOLERANCE
        # Only the last frames may go missing, or those after a gap would move. In a gap, the video's last one shows.
        kept: list[int] = indices[: np.flatnonzero(present).max(initial=-1) + 1].tolist()
        return kept

    def _sizes(self, media: Media) -> NDArray[np.int64]:
        """Each row's `height << 32 | width` after the geometry: 0 if it is unknown, -1 if a crop does not fit."""

        def resized(packed: int) -> int:
            try:
                height, width = self._chain.size_for(*divmod(packed, 1 << 32))
            except TooSmall:
                return -1
            return height << 32 | width

        def compute() -> NDArray[np.int64]:
            heights, widths = picture_sizes(media.tables[self.source], square_pixels=self._framing.square_pixels)
            distinct, which = np.unique((heights << 32 | widths) * (heights * widths > 0), return_inverse=True)
            return np.array([packed and resized(packed) for packed in distinct.tolist()], np.int64)[which]

        return media.memo(("sizes", self.name), compute)

    def _distinct_sizes(self, shaping: Shaping) -> list[Size]:
        found = {size for media, rows in shaping.usable for size in np.unique(self._sizes(media)[rows]).tolist()}
        return [divmod(size, 1 << 32) for size in sorted(found) if size > 0]

    def _common_size(self, shaping: Shaping) -> Size | None:
        """The size that all rows have after the geometric transforms, or None if they differ.

        Different sizes need a batch size of 1, later transforms that give one size, buckets, or ragged batches.
        """
        if self._chain.fixed_size is not None:
            return self._chain.fixed_size
        sizes = self._distinct_sizes(shaping)
        is_mixed = len(sizes) > 1 and shaping.stacked
        self._steps_unify_sizes = is_mixed and self._steps_give_one_shape(sizes[0], sizes[-1])
        needs_one_size = not (self._steps_unify_sizes or shaping.ragged)
        if needs_one_size and (shaping.may_bucket or self._chain.gives_buckets):
            self._absent_bucket = self._any_size(shaping)
        elif needs_one_size and is_mixed:
            found = ", ".join(f"{width}x{height}" for height, width in sizes[:3])
            raise ValueError(
                f"the images of {self.name!r} come in {len(sizes):,} sizes, such as {found}, and a batch needs one; "
                "end its transforms with a crop or Resize((height, width)), "
                "or use buckets=True, ragged=True or batch_size=1"
            )
        return sizes[0] if len(sizes) == 1 else None

    def _steps_give_one_shape(self, *sizes: Size) -> bool:
        """Whether the unfused transforms turn images of these sizes into one shape."""
        frames = (self._count or 2,) if self.is_timed else ()
        dtype = np.dtype(np.float32 if self._chain.normalize else np.uint8)
        forms = (Form((*frames, self._chain.channels, *size), dtype, None) for size in sizes)
        return len({self._chain.probe(form).shape for form in forms}) == 1

    def _any_size(self, shaping: Shaping) -> Size:
        return next(iter(self._distinct_sizes(shaping)), (1, 1))

    def _max_frames(self, media: Media) -> NDArray[np.int64]:
        """A bound on each row's number of frames."""
        if self.is_timed and self._sampler.counts_rows:
            return self._usual_counts(media)
        count = self._count if self.is_timed else 1
        if count is not None and not self._is_cut_short:
            return np.full(len(media.table), count)
        return self._frames_available(media).clip(0, count)

    def _frames_available(self, media: Media) -> NDArray[np.int64]:
        """A bound on each row's number of frames, if the window does not count them."""
        table, window = media.tables[self.source], self.window
        if window.fps is not None:
            seconds = np.nan_to_num(self.seconds(media) + is_span(table) / frame_rates(table))
            return np.ceil(seconds * window.fps - FRAME_TOLERANCE).clip(1).astype(np.int64)
        variable = table.numbers("variable_rate", False)
        total = file_frames(table)
        counts = np.where(variable, total, np.minimum(frame_counts(table) + is_span(table), total))
        if window.seconds is not None:
            steady = np.ceil(np.nan_to_num(window.seconds * frame_rates(table))) + window.stride // 2
            in_window = np.maximum(steady, np.where(variable, counts, 1))
            counts = np.minimum(in_window, counts) if self._is_cut_short else in_window
        return np.asarray(-(-counts // window.stride), np.int64)


def _within(boxes: NDArray[np.float64], inner: Box) -> list[Box]:
    """The same part of each of these boxes. All are top, left, height and width, in fractions."""
    corners, sides = boxes[:, :2], boxes[:, 2:]
    return list(map(tuple, np.concatenate([corners + sides * inner[:2], sides * inner[2:]], axis=1).tolist()))
