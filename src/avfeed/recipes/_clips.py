"""Clips of frames and audio on one clock, for any audio-visual model."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from avfeed._base.arguments import PIXEL_TYPES, check_choice, check_count, check_flag, check_positive, height_and_width
from avfeed._base.errors import MediaError
from avfeed._fill.binding import DeclaredRecipe
from avfeed._fill.clips import FrameRead
from avfeed._fill.columns import ValueOutput
from avfeed._fill.declaration import Context, Declaration, Reads
from avfeed._fill.frames import FrameOutput
from avfeed._fill.framing import Cover, warn_of_other_pack
from avfeed._fill.media import Media
from avfeed._fill.output import Output
from avfeed._fill.part import Part
from avfeed._fill.protocol import Reasons
from avfeed._fill.soundtrack import SoundtrackOutput, channel_reasons, lacks_audio
from avfeed._fill.spans import Spans
from avfeed._fill.stacker import Stacker
from avfeed._media.video.reader import FrameSource
from avfeed._ops.frame_sampling import too_short


@dataclass(frozen=True)
class Clips(DeclaredRecipe):
    """A stretch of each video at one frame rate and size, with the audio of the same stretch.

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
    """False leaves `audio` out, and needs no audio stream."""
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
        if not round(self.seconds * self.fps):
            raise ValueError(f"{self.seconds} s at {self.fps} fps holds no frame")
        size = height_and_width(self.size)
        if isinstance(self.size, Sequence):
            object.__setattr__(self, "size", size)
        if self.resize is not None:
            check_count("resize", self.resize, min(size))
        check_choice("crop", self.crop, ("random", "center"))
        check_choice("dtype", self.dtype, PIXEL_TYPES)

    def __declare__(self, context: Context) -> Declaration:
        return _Clips(self)


class _Clips(Declaration):
    samples_per_item: int

    def __init__(self, recipe: Clips) -> None:
        self._recipe, self.samples_per_item = recipe, recipe.samples_per_item
        self._seconds, self._fps = float(recipe.seconds), float(recipe.fps)
        self._num_frames = round(recipe.seconds * recipe.fps)
        self._num_samples = round(recipe.seconds * recipe.sample_rate)
        self._framing = Cover(height_and_width(recipe.size), recipe.resize)
        shape = self._num_frames, 3, *self._framing.size
        outputs: list[Output] = [
            FrameOutput("video", framing=self._framing, shape=shape, dtype=recipe.dtype, fps=self._fps)
        ]
        if recipe.audio:
            rows = Stacker("audio", (self._num_samples,), np.float32)
            outputs.append(SoundtrackOutput("audio", sample_rate=recipe.sample_rate, stacker=rows))
        if recipe.xflip:
            outputs.append(ValueOutput("flipped", np.bool_))
        self.outputs = [*outputs, ValueOutput("start_seconds", np.float64)]

    def unusable(self, media: Media) -> Reasons:
        recipe, table = self._recipe, media.table
        warn_of_other_pack(table, self._framing, recipe.sample_rate if recipe.audio else None)
        reasons = {f"shorter than {self._seconds:g} s": too_short(table.seconds(), self._fps, self._num_frames)}
        if recipe.audio:
            reasons["no sound (audio=False needs none)"] = lacks_audio(table)
            reasons |= channel_reasons(table)
        return reasons

    def seconds(self, media: Media) -> NDArray[np.float64]:
        return np.full(len(media.table), self._seconds * self.samples_per_item)

    def draw(self, part: Part) -> Reads:
        recipe, video = self._recipe, part.video()
        # A span holds whole frames, so it may come out up to one of them shorter than it was listed.
        if too_short(np.array(video.duration + video.is_span / video.fps), self._fps, self._num_frames):
            raise MediaError(video.address, f"it lasts {video.duration:g} s, and a clip {self._seconds:g}")
        if recipe.audio and not video.has_audio:
            raise MediaError(
                video.address, "no audio stream; pass audio=False, or run `avfeed check` to list such files"
            )
        steps = np.arange(self._num_frames) / self._fps
        starts, clips = [], []
        for _ in range(self.samples_per_item):
            # Each clip takes the same number of draws, so that no option changes what another one picks.
            when, down, across, flip = part.rng.random(4).tolist()
            start = self._start(video, when if recipe.random_start else 0.0)
            box = self._framing.box(
                video.height, video.width, *((down, across) if recipe.crop == "random" else (0.5, 0.5))
            )
            starts.append(start)
            clips.append(FrameRead(video.indices_at(start + steps).tolist(), box, recipe.xflip and flip < 0.5))
        return {
            "video": clips,
            "audio": Spans(np.array(starts), np.full(len(starts), self._num_samples)),
            "flipped": [clip.flip for clip in clips],
            "start_seconds": starts,
        }

    def _start(self, video: FrameSource, u: float) -> float:
        """Map `u` in [0, 1) to a valid start time."""
        latest = max(video.duration - self._seconds, 0.0)
        if video.variable_rate:
            return u * latest
        # Starting on a frame's own time makes frames and audio agree exactly, not just to within a frame.
        return float(video.times[int(u * (video.indices_at(latest) + 1))])
