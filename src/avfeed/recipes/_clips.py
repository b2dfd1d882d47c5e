"""`Clips`: aligned clips of video and audio, for any audio-visual model."""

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
    """Loads a clip of each video at a fixed frame rate and size, together with the audio of the same clip.

    A batch has `video` `[B, T, 3, H, W]`, `audio` float32 `[B, N]` and `start_seconds` float64 `[B]`. Videos that are
    shorter than `seconds` are skipped.

    Args:
        seconds: The length of a clip. T is `round(seconds * fps)`, and N is `round(seconds * sample_rate)`.
        fps: The frame rate of a clip. Frame k is the frame on display at `start_seconds + k / fps`, whatever the
            video's own frame rate. Frames are dropped or repeated, never blended.
        size: The `(height, width)` of the frames in pixels, or one number for a square.
        sample_rate: The sample rate of `audio` in Hz. Audio at other rates is resampled.
        resize: The length in pixels to which the shorter side of a frame is resized before cropping. By default the
            frame is made just large enough to cover `size`.
        crop: Where to crop `size` from the resized frame: `"random"` or `"center"`. All frames of a clip get the same
            crop.
        xflip: Whether to flip each clip horizontally with probability 0.5. This adds `flipped`, bool `[B]`, to the
            batch.
        random_start: Whether a clip starts at a random frame. If False, it starts at the first frame.
        audio: Whether to load `audio`. If True, videos without an audio stream are skipped.
        dtype: `"float32"` for pixel values from -1 to 1, or `"uint8"` for values from 0 to 255.
        samples_per_item: The number of batch rows to draw from each video. The video is decoded once for all of them.
            The loader's `batch_size` counts rows, and must be a multiple of this.

    Examples:
        >>> recipe = avfeed.recipes.Clips(seconds=1.0, fps=8, size=96)
        >>> batch = next(iter(avfeed.Loader("clips/", recipe, batch_size=2)))
        >>> batch["video"].shape, batch["audio"].shape
        ((2, 8, 3, 96, 96), (2, 16000))
    """

    seconds: float = 2.0
    _: KW_ONLY
    fps: float = 25
    size: int | tuple[int, int] = 224
    sample_rate: int = 16000
    resize: int | None = None
    crop: Literal["random", "center"] = "random"
    xflip: bool = False
    random_start: bool = True
    audio: bool = True
    dtype: str = "float32"
    samples_per_item: int = 1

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
