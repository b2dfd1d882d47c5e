"""Clips of a few frames, from folders of pictures or from video files."""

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
    """`num_frames` frames of each video. A video is a folder of pictures, in the order of their names, or a file.

    A batch has `video`, uint8 [B, T, C, H, W]; `frame_indices` [B, T], ascending; `num_frames` [B], the video's
    length; `label`; and with `xflip`, `flipped` [B].
    """

    kind: ClassVar[str] = "frames"

    num_frames: int = 16
    # "consecutive": every `stride`th frame. "uniform": evenly spaced, at a random distance.
    # "random": a random distance from the first frame to the last, and random frames between them.
    sampling: Literal["consecutive", "random", "uniform"] = "consecutive"
    stride: int = 1
    _: KW_ONLY
    distances: tuple[int, ...] | None = None  # those to draw from; None allows any
    max_distance: int | None = None
    random_start: bool = True  # False starts at the first frame
    max_frames: int | None = None  # a random stretch this long stands for a longer video, in the indices too
    samples_per_item: int = 1  # rows drawn from each video, which is decoded once for all of them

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
    """The rule that draws frames, and the fewest frames that it needs."""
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
