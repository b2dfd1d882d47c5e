"""`LipSync`: face clips with their mel spectrogram, for lip-sync models and SyncNets."""

import os
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from numbers import Real
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from avfeed._base.arguments import PIXEL_TYPES, check_choice, check_count, check_flag, check_positive
from avfeed._base.errors import MediaError, warn
from avfeed._fill.binding import DeclaredRecipe
from avfeed._fill.clips import FrameRead
from avfeed._fill.columns import ValueOutput
from avfeed._fill.declaration import Context, Declaration, Reads
from avfeed._fill.frames import FrameOutput
from avfeed._fill.framing import Stretch, warn_of_other_pack
from avfeed._fill.lipsync_mel import LipSyncMelOutput, MelRead, MelTrack, open_mel
from avfeed._fill.media import Media, usable_rows
from avfeed._fill.output import Output
from avfeed._fill.part import Part
from avfeed._fill.protocol import Reasons
from avfeed._fill.soundtrack import lacks_audio
from avfeed._media.image.files import read_image
from avfeed._media.video.files import VideoFile
from avfeed._media.video.reader import FrameSource
from avfeed._ops.face_mask import image_mask, lower_half_mask
from avfeed._ops.frame_sampling import too_short
from avfeed._ops.lipsync_mel import MEL_FRAMES_PER_SECOND, SAMPLE_RATE, num_mel_frames
from avfeed._ops.pixels import Mask
from avfeed.recipes._lipsync_windows import (
    ConstantRateView,
    draw_windows,
    first_frame_with_audio,
    frames_needed,
    matches_fps,
)


@dataclass(frozen=True)
class LipSync(DeclaredRecipe):
    """Loads talking-face clips with their mel spectrogram, for lip-sync models such as LatentSync and SyncNet.

    A sample is a random window of frames, the same window with the mouth masked, a reference window from elsewhere in
    the video, and the mel spectrogram of the first window.

    A batch has `video`, `masked_video` and `reference` `[B, T, 3, size, size]`, `visible` float32 `[B, 1, 1, size,
    size]`, `mel` float32 `[B, 1, 80, ceil(3.2 * T)]` and `start_frame` int64 `[B]`.

    Args:
        size: The height and width of the frames in pixels. Frames of other sizes are stretched with antialiased bicubic
            resizing. Nothing is cropped.
        num_frames: T, the number of frames in a window.
        fps: The frame rate of a window. If a video has another or a variable frame rate, each frame of the window is
            the frame on display at its time.
        mask: The part of the frame to hide: `"lower_half"`, or the path of an image that is white where the frame stays
            visible. With None, the batch has no `masked_video` or `visible`.
        reference: Whether to load `reference`, a window that shares no frame with `video`.
        audio: Whether to load `mel`. If True, videos without an audio stream are skipped.
        mismatched: The probability that `mel` comes from another window of the same video, as SyncNet training needs. A
            value above 0 adds `matched`, bool `[B]`, and `mel_start_frame`, int64 `[B]`, to the batch.
        dtype: `"float32"` for pixel values from -1 to 1, or `"uint8"` for values from 0 to 255.
        samples_per_item: The number of batch rows to draw from each video. The video is decoded once for all of them.
            The loader's `batch_size` counts rows, and must be a multiple of this.

    Examples:
        >>> batch = next(iter(avfeed.Loader("clips/", avfeed.recipes.LipSync(size=64), batch_size=2)))
        >>> batch["masked_video"].shape, batch["mel"].shape
        ((2, 16, 3, 64, 64), (2, 1, 80, 52))
    """

    size: int = 256
    _: KW_ONLY
    num_frames: int = 16
    fps: float = 25
    mask: str | os.PathLike[str] | None = "lower_half"
    reference: bool = True
    audio: bool = True
    mismatched: float = 0.0
    dtype: str = "float32"
    samples_per_item: int = 1

    kind: ClassVar[str] = "video"

    def __post_init__(self) -> None:
        for name in "size", "num_frames", "samples_per_item":
            object.__setattr__(self, name, check_count(name, getattr(self, name)))
        for name in "reference", "audio":
            check_flag(name, getattr(self, name))
        check_positive("fps", self.fps)
        if not isinstance(self.mismatched, Real) or not 0 <= self.mismatched <= 1:
            raise ValueError(f"mismatched must be a probability from 0 to 1, got {self.mismatched!r}")
        if self.mismatched and not self.audio:
            raise ValueError("mismatched pairs need audio, but audio=False")
        check_choice("dtype", self.dtype, PIXEL_TYPES)
        self._mask  # noqa: B018 (a bad image fails now, and not as a bad item)

    def __declare__(self, context: Context) -> "LipSyncDeclaration":
        return LipSyncDeclaration(self, self._mask)

    @cached_property
    def _mask(self) -> Mask | None:
        if self.mask is None:
            return None
        if self.mask == "lower_half":
            return lower_half_mask(self.size)
        wanted = "mask must be 'lower_half', None or the path of an image"
        if not isinstance(self.mask, str | os.PathLike):
            raise TypeError(f"{wanted}, got {self.mask!r}")
        try:
            return image_mask(read_image(self.mask), self.size)
        except MediaError as error:
            raise ValueError(f"{wanted}: {error}") from None


class LipSyncDeclaration(Declaration):
    samples_per_item: int

    def __init__(self, recipe: LipSync, mask: Mask | None) -> None:
        self._recipe, self.samples_per_item = recipe, recipe.samples_per_item
        self._framing, self._mel_width = Stretch((recipe.size, recipe.size)), num_mel_frames(recipe.num_frames)
        self._needed = frames_needed(recipe.num_frames, reference=recipe.reference, mismatched=recipe.mismatched)

        def frames(name: str, mask: Mask | None) -> FrameOutput:
            shape, fps = (recipe.num_frames, 3, recipe.size, recipe.size), float(recipe.fps)
            return FrameOutput(name, framing=self._framing, shape=shape, dtype=recipe.dtype, fps=fps, mask=mask)

        outputs: list[Output] = [frames("video", mask)]
        if recipe.reference:
            outputs.append(frames("reference", None))
        if recipe.audio:
            outputs.append(LipSyncMelOutput("mel", self._mel_width))
        if recipe.mismatched:
            outputs += [ValueOutput("matched", np.bool_), ValueOutput("mel_start_frame", np.int64)]
        self.outputs = [*outputs, ValueOutput("start_frame", np.int64)]

    def unusable(self, media: Media) -> Reasons:
        table, fps, audio = media.table, float(self._recipe.fps), self._recipe.audio
        seconds = table.seconds()
        reasons = {f"shorter than {self._needed} frames at {fps:g} fps": too_short(seconds, fps, self._needed)}
        if audio:
            reasons["no sound (audio=False needs none)"] = lacks_audio(table)
            start = table.numbers("audio_start", 0.0) - table.numbers("offset", 0.0)
            first = first_frame_with_audio(start, fps)
            too_little = (first > 0) & too_short(seconds - first / fps, fps, self._recipe.num_frames)
            if not table.has("source_offset"):  # A packed span's mel reaches beyond its audio.
                end = start + table.numbers("audio_duration", np.nan)
                too_little |= end - first / fps < (self._mel_width - 1) / MEL_FRAMES_PER_SECOND
            reasons["too little sound for a window"] = too_little
        rates = table.numbers("fps", np.nan)
        steady = matches_fps(rates, seconds, fps) & ~table.numbers("variable_rate", False)
        if retimed := np.count_nonzero(usable_rows(table, reasons) & ~np.isnan(rates) & ~steady):
            warn(
                f"{retimed:,} of {len(table):,} videos are not at a steady {fps:g} fps: their frames are chosen by time"
            )
        warn_of_other_pack(table, self._framing, SAMPLE_RATE if audio else None)
        return reasons

    def seconds(self, media: Media) -> NDArray[np.float64]:
        return np.full(len(media.table), self._recipe.num_frames / float(self._recipe.fps) * self.samples_per_item)

    def draw(self, part: Part) -> Reads:
        mel = open_mel(part.video()) if self._recipe.audio else None
        return self.draw_from(ConstantRateView(part.video(), self._recipe.fps), mel, part.rng)

    def draw_from(self, view: ConstantRateView, mel: MelTrack | None, rng: np.random.Generator) -> Reads:
        """Like `draw`, for a video and a mel spectrogram that are already open."""
        recipe, count, address = self._recipe, self._recipe.num_frames, view.video.address
        if view.length < self._needed:
            cause = f"it has {view.length} frames at {float(recipe.fps):g} fps, and {self._needed} are needed"
            raise MediaError(address, cause)
        starts = view.length - count + 1
        audio_stop = starts if mel is None else mel.starts_that_fit(starts, recipe.fps, self._mel_width)
        if not audio_stop:
            raise MediaError(address, f"its audio is too short for a window of {count} frames")
        first = 0 if mel is None else int(first_frame_with_audio(_audio_start(view.video), recipe.fps))
        if first >= audio_stop:
            raise MediaError(address, f"its audio starts at frame {first}, too late for a window of {count} frames")
        draw = partial(draw_windows, reference=recipe.reference, mismatched=recipe.mismatched, audio_first=first)
        rows = [draw(rng, starts, audio_stop, count) for _ in range(self.samples_per_item)]
        return {
            "video": [FrameRead(view.indices(row.video, count)) for row in rows],
            "reference": [FrameRead(view.indices(row.reference, count)) for row in rows if row.reference is not None],
            "mel": mel and MelRead(mel, [mel.mel_frame(row.mel, recipe.fps) for row in rows]),
            "matched": [row.mel == row.video for row in rows],
            "mel_start_frame": [row.mel for row in rows],
            "start_frame": [row.video for row in rows],
        }


def _audio_start(video: FrameSource) -> float:
    """When the audio starts, in seconds after the first frame of the video or span."""
    assert isinstance(video, VideoFile)
    return float(video.info.soundtrack["audio_start"] - video.start)
