"""Clips of a few frames, from folders of pictures or from video files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avfeed._base.arguments import check_choice, check_count, check_flag
from avfeed._base.errors import MediaError
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.file_store import frame_files
from avfeed._catalog.frame_rows import frame_rates, frame_spans, is_video_file
from avfeed._catalog.item import TableItem
from avfeed._fill.protocol import Layout, Row
from avfeed._media.image.files import Pixels
from avfeed._ops.frame_sampling import MODES, FrameSampling, draw_window
from avfeed._plan.keys import generator
from avfeed.recipes._pictures import PictureRecipe, Reasons, centre_box, holds_video_files
from avfeed.recipes._video_packs import announce_other_pack


class _Sample(NamedTuple):
    first: int  # where the stretch that stands for the video begins
    length: int
    indices: NDArray[np.int64]  # within that stretch
    flip: bool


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
        if self.max_frames is not None:
            check_count("max_frames", self.max_frames, self._shortest)
        self._shortest  # noqa: B018 (options that leave no room fail now)

    def layout(self, items: Sequence[TableItem]) -> Layout:
        """Give the batch's arrays."""
        numbers = {"frame_indices": ((self.num_frames,), np.int64), "num_frames": ((), np.int64)}
        return {**self._layout(items, "video", self.num_frames), **numbers}

    def fill(self, item: TableItem, rng: np.random.Generator, row: Row) -> None:
        """Draw the item's samples, and decode each frame that they need once."""
        fill = self._fill_from_video if is_video_file(item.catalog, item.index) else self._fill_from_files
        samples = fill(item, rng, row["video"])
        row["frame_indices"] = [sample.indices for sample in samples]
        row["num_frames"] = [sample.length for sample in samples]
        if self.xflip:
            row["flipped"] = [sample.flip for sample in samples]
        self._fill_label(item, row)

    def _fetch(self, item: TableItem, key: int) -> None:
        if is_video_file(item.catalog, item.index):
            with item.open_video() as video:
                video.prefetch(sorted(_places(self._draw(item, len(video), generator(key)))))
        else:
            files = frame_files(item.catalog, item.index)
            files.prefetch(sorted(_places(self._draw(item, len(files), generator(key)))))

    @cached_property
    def _rule(self) -> FrameSampling:
        return FrameSampling(
            self.sampling, self.num_frames, self.stride, self.random_start, self.distances, self.max_distance
        )

    @cached_property
    def _shortest(self) -> int:
        shortest = self._rule.shortest()
        if shortest is None:
            raise ValueError(
                f"distances={self.distances} and max_distance={self.max_distance} leave no room for "
                f"{self.num_frames} frames in {self.sampling} sampling"
            )
        return shortest

    def _unusable(self, catalog: ItemTable) -> Reasons:
        if catalog.kind not in ("frames", "video"):
            raise ValueError(f"Frames needs a catalog of kind 'frames' or 'video', got {catalog.kind!r}")
        if holds_video_files(catalog) and self.channels not in (None, 3):
            raise ValueError(f"video files give RGB, so channels must be 3 or None, got {self.channels}")
        if self.size is not None:
            announce_other_pack(catalog, None, size=self._size())
        timeless = (catalog.numbers("offset", 0.0) > 0) & np.isnan(frame_rates(catalog))
        return {
            "an offset in seconds, but no fps": timeless,
            f"fewer than {self._shortest} frames": (frame_spans(catalog)[1] < self._shortest) & ~timeless,
        }

    def _draw(self, item: TableItem, length: int, rng: np.random.Generator) -> list[_Sample]:
        if length < self._shortest:
            raise MediaError(item.path, f"it has {length} frames, and a sample needs {self._shortest}")
        samples = []
        for _ in range(self.samples_per_item):
            first, count = draw_window(length, self.max_frames, rng)
            indices = self._rule.draw(count, rng)
            samples.append(
                _Sample(first if self.random_start else 0, count, indices, self.xflip and rng.random() < 0.5)
            )
        return samples

    def _fill_from_files(self, item: TableItem, rng: np.random.Generator, out: Pixels) -> list[_Sample]:
        files = frame_files(item.catalog, item.index)
        samples = self._draw(item, len(files), rng)
        places = _places(samples)
        indices = sorted(places)
        firsts = [places[index][0] for index in indices]
        self._write(list(files.read(indices)), [(out[place], samples[place[0]].flip) for place in firsts])
        if len(indices) < len(samples) * self.num_frames:
            for place, *others in places.values():
                _copy(out, place, others, samples)
        return samples

    def _fill_from_video(self, item: TableItem, rng: np.random.Generator, out: Pixels) -> list[_Sample]:
        with item.open_video() as video:
            samples = self._draw(item, len(video), rng)
            places = _places(samples)
            found, wanted = (video.height, video.width), out.shape[-2:]
            if found != wanted:
                self._check_resizable(item.path, found, wanted)
            top, left, height, width = centre_box(found, wanted)
            part = top / found[0], left / found[1], height / found[0], width / found[1]
            for index, picture in video.decode(sorted(places)):
                place, *others = places[index]
                flip = samples[place[0]].flip
                if found != wanted:
                    picture.write_part(out[place], part, flip=flip)
                else:
                    picture.write(out[place])
                    if flip:
                        out[place] = out[place][..., ::-1]
                _copy(out, place, others, samples)
        return samples


def _places(samples: list[_Sample]) -> dict[int, list[tuple[int, int]]]:
    """For each frame that is needed, the samples and positions that it goes to."""
    places = defaultdict(list)
    for number, sample in enumerate(samples):
        for position, index in enumerate(sample.indices.tolist()):
            places[sample.first + index].append((number, position))
    return places


def _copy(out: Pixels, source: tuple[int, int], others: list[tuple[int, int]], samples: list[_Sample]) -> None:
    for place in others:
        out[place] = out[source] if samples[place[0]].flip == samples[source[0]].flip else out[source][..., ::-1]
