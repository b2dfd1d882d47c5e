"""`Frames`: a few frames of each video, from folders of images or from video files."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

import numpy as np

from avfeed._base.arguments import check_choice, check_count, check_flag
from avfeed._base.errors import MediaError
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.frame_rows import frame_rates, frame_spans, holds_video_files
from avfeed._fill.clips import FrameRead
from avfeed._fill.columns import ValueOutput
from avfeed._fill.declaration import Context, Declaration, Reads
from avfeed._fill.part import Part
from avfeed._fill.protocol import Reasons
from avfeed._ops.frame_sampling import MODES, FrameSampling, draw_window
from avfeed.recipes._pictures import PictureDeclaration, PictureRecipe


@dataclass(frozen=True)
class Frames(PictureRecipe):
    """Loads a few frames of each video, with StyleGAN-V's sampling rules.

    A video is a video file, or a folder of images in the order of their names. Videos that are too short for the
    sampling rule are skipped.

    A batch has `video` uint8 `[B, T, C, H, W]`, the ascending `frame_indices` `[B, T]`, the length of each video as
    `num_frames` `[B]`, and `label`.

    Args:
        num_frames: T, the number of frames in a sample.
        sampling: How to choose the frames. `"consecutive"` takes every `stride`th frame. `"uniform"` draws a distance
            between neighboring frames and spaces the frames evenly. `"random"` draws the distance from the first frame
            to the last, and places the others at random between them.
        stride: The step between frames, for `"consecutive"` sampling.
        xflip: Whether to flip each sample horizontally with probability 0.5. This adds `flipped`, bool `[B]`, to the
            batch.
        size: The `(height, width)` in pixels, or one number for a square. The center is cropped to that aspect ratio
            and resized with bicubic interpolation. With None, nothing is resized, and items that do not have the
            dataset's most common size are skipped.
        channels: 1 for grayscale, 3 for RGB, and 2 or 4 for those with alpha. None keeps the dataset's number of
            channels, or returns RGB if its items differ. Video files are always RGB.
        max_size: Use only a fixed, random subset of this many of the usable items.
        subset_seed: The seed that chooses the subset for `max_size`.
        labels: Whether to take `label` from the dataset. If False, or if the dataset has no labels, `label` has the
            shape `[B, 0]`.
        one_hot: Whether to return class numbers as one-hot float32 vectors. True makes them as wide as the largest
            class number needs. An integer sets the number of classes.
        distances: The distances to draw from, in frames, for `"uniform"` and `"random"` sampling. A distance that is
            listed twice is twice as likely. None allows any distance that fits the video.
        max_distance: An upper limit on the distance. For `"random"` sampling without `distances`, the limit itself is
            drawn only if no smaller distance is possible.
        random_start: Whether a sample starts at a random frame. If False, it starts at the first frame.
        max_frames: If a video is longer than this, sample within a random window of this many frames. `frame_indices`
            and `num_frames` in the batch then refer to that window.
        samples_per_item: The number of batch rows to draw from each video. The video is decoded once for all of them.
            The loader's `batch_size` counts rows, and must be a multiple of this.

    Examples:
        >>> recipe = avfeed.recipes.Frames(num_frames=4, stride=2, size=32)
        >>> next(iter(avfeed.Loader("frames/", recipe, batch_size=2)))["video"].shape
        (2, 4, 3, 32, 32)
    """

    kind: ClassVar[str] = "frames"

    num_frames: int = 16
    sampling: Literal["consecutive", "random", "uniform"] = "consecutive"
    stride: int = 1
    _: KW_ONLY
    distances: tuple[int, ...] | None = None
    max_distance: int | None = None
    random_start: bool = True
    max_frames: int | None = None
    samples_per_item: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("random_start", self.random_start)
        check_choice("sampling", self.sampling, MODES)
        for name in ("num_frames", "stride", "samples_per_item"):
            check_count(name, getattr(self, name))
        if self.distances is not None:
            object.__setattr__(self, "distances", tuple(np.atleast_1d(self.distances).tolist()))
            for distance in self.distances:
                check_count("each of distances", distance, 0)
        if self.max_distance is not None:
            check_count("max_distance", self.max_distance, 0)
        if self.sampling == "consecutive" and (self.distances, self.max_distance) != (None, None):
            raise ValueError("distances and max_distance need sampling='random' or 'uniform'; or use stride")
        if self.sampling != "consecutive" and self.stride != 1:
            raise ValueError(f"stride needs sampling='consecutive', got {self.sampling!r}; or use distances")
        _, shortest = _sampling(self)
        if self.max_frames is not None:
            check_count("max_frames", self.max_frames, shortest)

    def __declare__(self, context: Context) -> Declaration:
        return _Frames(self, context)


class _Frames(PictureDeclaration):
    samples_per_item: int

    def __init__(self, recipe: Frames, context: Context) -> None:
        self._recipe, self.samples_per_item = recipe, recipe.samples_per_item
        self._rule, self._shortest = _sampling(recipe)
        values = ValueOutput("frame_indices", np.int64, (recipe.num_frames,)), ValueOutput("num_frames", np.int64)
        super().__init__(recipe, context, "video", recipe.num_frames, *values)

    def own_reasons(self, table: ItemTable) -> Reasons:
        if table.kind not in ("frames", "video"):
            raise ValueError(f"Frames needs a catalog of kind 'frames' or 'video', got {table.kind!r}")
        if holds_video_files(table) and self._recipe.channels not in (None, 3):
            raise ValueError(f"video files give RGB, so channels must be 3 or None, got {self._recipe.channels}")
        timeless = (table.numbers("offset", 0.0) > 0) & np.isnan(frame_rates(table))
        return {
            "an offset in seconds, but no fps": timeless,
            f"fewer than {self._shortest} frames": (frame_spans(table)[1] < self._shortest) & ~timeless,
        }

    def draw(self, part: Part) -> Reads:
        recipe, rng, video = self._recipe, part.rng, part.video()
        if len(video) < self._shortest:
            raise MediaError(video.address, f"it has {len(video)} frames, and a sample needs {self._shortest}")
        clips, indices, lengths = [], [], []
        for _ in range(self.samples_per_item):
            first, length = draw_window(len(video), recipe.max_frames, rng)
            within = self._rule.draw(length, rng)
            flip = recipe.xflip and rng.random() < 0.5
            clips.append(FrameRead((within + first if recipe.random_start else within).tolist(), flip=flip))
            indices.append(within)
            lengths.append(length)
        flips = [clip.flip for clip in clips]
        return {"video": clips, "flipped": flips, "frame_indices": indices, "num_frames": lengths}


def _sampling(recipe: Frames) -> tuple[FrameSampling, int]:
    """Return the sampling rule, and the fewest frames that a video needs for it."""
    distances, max_distance = recipe.distances, recipe.max_distance
    rule = FrameSampling(
        recipe.sampling, recipe.num_frames, recipe.stride, recipe.random_start, distances, max_distance
    )
    shortest = rule.shortest()
    if shortest is None:
        raise ValueError(
            f"distances={distances} and max_distance={max_distance} leave no room for {recipe.num_frames} frames in "
            f"{recipe.sampling} sampling"
        )
    return rule, shortest
