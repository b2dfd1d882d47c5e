"""Clips of picture and sound on one clock, for any audio-visual model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avfeed._base.arguments import PIXEL_TYPES, check_choice, check_count, check_flag, check_positive, height_and_width
from avfeed._base.errors import MediaError
from avfeed._fill.protocol import Batch, Layout, Row
from avfeed._media.video.files import VideoFile
from avfeed._ops.frame_sampling import too_short
from avfeed._ops.pixels import normalise_tensor
from avfeed._ops.resize import Box
from avfeed._plan.keys import generator
from avfeed.recipes._video_packs import announce_other_pack

if TYPE_CHECKING:
    from avfeed._catalog.catalog import ItemTable
    from avfeed._catalog.item import TableItem


class _Clip(NamedTuple):
    start: float  # seconds
    frames: NDArray[np.int64]
    part: Box  # in fractions of the picture
    flip: bool


@dataclass(frozen=True)
class Clips:
    """A stretch of each video at one frame rate and size, with the sound of the same stretch.

    A batch has `video` [B, T, 3, H, W], `audio` float32 [B, N] and `start_seconds` float64 [B], counted from the
    item's start. With `xflip` it has `flipped` bool [B].
    """

    seconds: float = 2.0
    """The length of a clip: T is `round(seconds * fps)` and N is `round(seconds * sample_rate)`."""
    _: KW_ONLY
    fps: float = 25
    """Frame k is the one on display at `start_seconds + k / fps`, whatever the video's own rate."""
    size: int | tuple[int, int] = 224
    """(H, W), or one number for both."""
    sample_rate: int = 16000
    resize: int | None = None
    """The picture's shorter side before cropping. By default the picture is made just large enough to cover `size`."""
    crop: Literal["random", "center"] = "random"
    """Where `size` is cut from the resized picture. All frames of a clip are cut alike."""
    xflip: bool = False
    """Mirror half of the clips left to right."""
    random_start: bool = True
    """False starts at the first frame."""
    audio: bool = True
    """False leaves `audio` out, and needs no sound."""
    dtype: str = "float32"
    """"float32" for pixels from -1 to 1, or "uint8"."""
    samples_per_item: int = 1
    """The rows that each video fills, from one decoding pass."""

    kind: ClassVar[str] = "video"

    def __post_init__(self) -> None:
        for name in "seconds", "fps":
            check_positive(name, getattr(self, name))
        for name in "sample_rate", "samples_per_item":
            check_count(name, getattr(self, name))
        for name in "xflip", "random_start", "audio":
            check_flag(name, getattr(self, name))
        if not self._num_frames:
            raise ValueError(f"{self.seconds} s at {self.fps} fps holds no frame")
        size = height_and_width(self.size)
        if isinstance(self.size, Sequence):
            object.__setattr__(self, "size", size)
        if self.resize is not None:
            check_count("resize", self.resize, min(size))
        check_choice("crop", self.crop, ("random", "center"))
        check_choice("dtype", self.dtype, PIXEL_TYPES)

    def select(self, catalog: ItemTable) -> Mapping[str, NDArray[np.bool_]]:
        """Leave out videos that are too short or lack sound. What was not probed is found out on loading."""
        rate = self.sample_rate if self.audio else None
        announce_other_pack(catalog, rate, recipe="clips", size=height_and_width(self.size), resize=self.resize)
        short = too_short(catalog.seconds(), float(self.fps), self._num_frames)
        reasons = {f"shorter than {float(self.seconds):g} s": short}
        if self.audio:
            probed = catalog.numbers("keyframes", 0) > 0
            reasons["no sound (audio=False needs none)"] = probed & (catalog.numbers("sample_rate", 0) == 0)
        return reasons

    def sizes(self, catalog: ItemTable) -> None:
        """All rows are alike."""

    def layout(self, items: Sequence[TableItem]) -> Layout:
        """Give the arrays that the options call for."""
        layout: dict[str, tuple[tuple[int, ...], DTypeLike]] = {
            "video": ((self._num_frames, 3, *height_and_width(self.size)), self.dtype)
        }
        if self.audio:
            layout["audio"] = (self._num_samples,), np.float32
        if self.xflip:
            layout["flipped"] = (), np.bool_
        return {**layout, "start_seconds": ((), np.float64)}

    def fill(self, item: TableItem, rng: np.random.Generator, row: Row) -> None:
        """Draw `samples_per_item` clips of one video, and write them from one pass over it."""
        with item.open_video() as video:
            clips = self._draw(video, rng)
            for i, clip in enumerate(clips):
                row["start_seconds"][i] = clip.start
                if self.xflip:
                    row["flipped"][i] = clip.flip
                if self.audio:
                    row["audio"][i] = video.audio(*self._sound(clip))
            _write_pictures(video, clips, row["video"])

    @property
    def _num_frames(self) -> int:
        return round(self.seconds * self.fps)

    @property
    def _num_samples(self) -> int:
        return round(self.seconds * self.sample_rate)

    def _draw(self, video: VideoFile, rng: np.random.Generator) -> list[_Clip]:
        # A span holds whole frames, so it may come out up to one of them shorter than it was listed.
        if too_short(np.array(video.duration + video.is_span / video.fps), float(self.fps), self._num_frames):
            raise MediaError(video.address, f"it lasts {video.duration:g} s, and a clip {float(self.seconds):g}")
        if self.audio and not video.has_audio:
            raise MediaError(
                video.address, "no audio stream; pass audio=False, or run `avfeed check` to list such files"
            )
        steps = np.arange(self._num_frames) / float(self.fps)
        clips = []
        for _ in range(self.samples_per_item):
            # Each clip takes the same number of draws, so that no option changes what another one picks.
            when, down, across, flip = rng.random(4).tolist()
            start = self._start(video, when if self.random_start else 0.0)
            part = self._part(video, (down, across) if self.crop == "random" else (0.5, 0.5))
            clips.append(_Clip(start, video.indices_at(start + steps), part, self.xflip and flip < 0.5))
        return clips

    def _start(self, video: VideoFile, where: float) -> float:
        """The start that lies the share `where` (from 0, below 1) through all that leave room for a clip."""
        latest = max(video.duration - float(self.seconds), 0.0)
        if video.info.variable_rate:
            return where * latest
        # Starting on a frame's own time makes picture and sound agree exactly, not just to within a frame.
        return float(video.times[int(where * (video.indices_at(latest) + 1))])

    def _part(self, video: VideoFile, where: tuple[float, float]) -> Box:
        """The crop, at whole pixels of the resized picture."""
        height, width = height_and_width(self.size)
        rows, columns = self._stored_size(video.height, video.width)
        top, left = int(where[0] * (rows - height + 1)), int(where[1] * (columns - width + 1))
        return top / rows, left / columns, height / rows, width / columns

    def _stored_size(self, height: int, width: int) -> tuple[int, int]:
        """The size of a whole picture once resized. A pack stores this, and cropping is left to loading."""
        rows, columns = height_and_width(self.size)
        scale = max(rows / height, columns / width, (self.resize or 0) / min(height, width))
        return round(height * scale), round(width * scale)

    def _sound(self, clip: _Clip) -> tuple[float, float, int]:
        return clip.start, clip.start + self._num_samples / self.sample_rate, self.sample_rate

    def _fetch(self, item: TableItem, key: int) -> None:
        with item.open_video() as video:
            clips = self._draw(video, generator(key))
            video.prefetch([clip.frames for clip in clips])
            if self.audio:
                for clip in clips:
                    video.prefetch_audio(*self._sound(clip))

    def _for_device(self) -> tuple[Clips, Callable[[Batch], Batch]]:
        def finish(batch: Batch) -> Batch:
            return batch if self.dtype == "uint8" else {**batch, "video": normalise_tensor(batch["video"])}

        return replace(self, dtype="uint8"), finish


def _write_pictures(video: VideoFile, clips: list[_Clip], out: NDArray[Any]) -> None:
    places: dict[int, list[int]] = {}
    for place, number in enumerate(np.ravel([clip.frames for clip in clips]).tolist()):
        places.setdefault(number, []).append(place)
    for number, picture in video.decode(list(places)):
        for place in places[number]:
            i, step = divmod(place, out.shape[1])
            if step and clips[i].frames[step - 1] == number:
                out[i, step] = out[i, step - 1]
            else:
                picture.write_part(out[i, step], clips[i].part, flip=clips[i].flip)
