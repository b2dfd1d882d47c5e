"""Face clips with their mel spectrogram, for lip-sync models and for the SyncNets that judge them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, cached_property
from numbers import Real
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avfeed._base.arguments import PIXEL_TYPES, check_choice, check_count, check_flag, check_positive
from avfeed._base.errors import MediaError, require, warn
from avfeed._fill.lipsync_mel import MelTrack, open_mel
from avfeed._fill.protocol import Batch, Layout, Row
from avfeed._media.image.files import read_image
from avfeed._media.video.files import VideoFile
from avfeed._ops.face_mask import lower_half_mask, picture_mask
from avfeed._ops.frame_sampling import too_short
from avfeed._ops.lipsync_mel import COLUMNS_PER_SECOND, NUM_MELS, SAMPLE_RATE, window_columns
from avfeed._ops.pixels import Mask, mask_tensor, normalise_tensor
from avfeed._plan.keys import generator
from avfeed.recipes._lipsync_footage import Footage, Target, on_the_beat
from avfeed.recipes._lipsync_windows import Windows, draw_windows, frames_needed
from avfeed.recipes._video_packs import announce_other_pack

if TYPE_CHECKING:
    from avfeed._catalog.catalog import ItemTable
    from avfeed._catalog.item import TableItem


@dataclass(frozen=True)
class LipSync:
    """A random window of frames, the same with the mouth hidden, another window as a reference, and the mel.

    A batch has `video`, `masked_video` and `reference` [B, T, 3, size, size], `visible` float32 [B, 1, 1, size, size],
    `mel` float32 [B, 1, 80, ceil(3.2 T)] and `start_frame` int64 [B], which counts at `fps` from the item's start.
    """

    size: int = 256
    """The side of a frame. Other sizes are stretched to it."""
    _: KW_ONLY
    num_frames: int = 16
    """T, the frames in a window."""
    fps: float = 25
    """The rate of those frames. From a video at another rate, each is the one on display at its time."""
    mask: str | os.PathLike[str] | None = "lower_half"
    """What to hide: "lower_half", a picture that is white where visible, or None for no `masked_video` or `visible`."""
    reference: bool = True
    """False leaves `reference` out."""
    audio: bool = True
    """False leaves `mel` out, and needs no sound."""
    mismatched: float = 0.0
    """The chance that `mel` is another window's. Above 0, adds `matched` bool [B] and `mel_start_frame` int64 [B]."""
    dtype: str = "float32"
    """"float32" for pixels from -1 to 1, or "uint8"."""
    samples_per_item: int = 1
    """The rows that each video fills, from one decoding pass."""

    kind: ClassVar[str] = "video"

    def __post_init__(self) -> None:
        for name in "size", "num_frames", "samples_per_item":
            object.__setattr__(self, name, check_count(name, getattr(self, name)))
        for name in "reference", "audio":
            check_flag(name, getattr(self, name))
        check_positive("fps", self.fps)
        if not isinstance(self.mismatched, Real) or not 0 <= self.mismatched <= 1:
            raise ValueError(f"mismatched must be a chance from 0 to 1, got {self.mismatched!r}")
        if self.mismatched and not self.audio:
            raise ValueError("mismatched pairs need sound, but audio=False")
        check_choice("dtype", self.dtype, PIXEL_TYPES)
        self._mask  # noqa: B018 (a bad picture fails now, and not as a bad item)

    def select(self, catalog: ItemTable) -> Mapping[str, NDArray[np.bool_]]:
        """Leave out videos that are too short or lack sound. What was not probed is found out on loading."""
        seconds, needed = catalog.seconds(), self._frames_needed
        reasons = {f"shorter than {needed} frames at {float(self.fps):g} fps": too_short(seconds, self.fps, needed)}
        if self.audio:
            probed = catalog.numbers("keyframes", 0) > 0
            reasons["no sound (audio=False needs none)"] = probed & (catalog.numbers("sample_rate", 0) == 0)
        if self.audio and not catalog.has("source_offset"):  # A packed span's mel reaches beyond its sound.
            start = catalog.numbers("audio_start", 0.0) - catalog.numbers("offset", 0.0)
            end, window = start + catalog.numbers("audio_duration", np.nan), (self._mel_width - 1) / COLUMNS_PER_SECOND
            reasons["too little sound for a window"] = (end < window) | (start >= seconds)
        used = ~np.logical_or.reduce([catalog.errors(), *reasons.values()])
        self._announce(catalog, used)
        return reasons

    def sizes(self, catalog: ItemTable) -> None:
        """All rows are alike."""

    def layout(self, items: Sequence[TableItem]) -> Layout:
        """Give the arrays that the options call for."""
        frames = (self.num_frames, 3, self.size, self.size), self.dtype
        layout: dict[str, tuple[tuple[int, ...], DTypeLike]] = {"video": frames}
        if self.mask is not None:
            layout.update(masked_video=frames, visible=((1, 1, self.size, self.size), np.float32))
        if self.reference:
            layout["reference"] = frames
        if self.audio:
            layout["mel"] = (1, NUM_MELS, self._mel_width), np.float32
        if self.mismatched:
            layout.update(matched=((), np.bool_), mel_start_frame=((), np.int64))
        return {**layout, "start_frame": ((), np.int64)}

    def fill(self, item: TableItem, rng: np.random.Generator, row: Row) -> None:
        """Draw `samples_per_item` samples of one video, and write them from one pass over it."""
        with item.open_video() as video:
            self._sample(video, Footage(video, self.fps), open_mel(video) if self.audio else None, rng, row)

    @cached_property
    def _mask(self) -> Mask | None:
        if self.mask is None:
            return None
        if self.mask == "lower_half":
            return lower_half_mask(self.size)
        wanted = "mask must be 'lower_half', None or the path of a picture"
        if not isinstance(self.mask, str | os.PathLike):
            raise TypeError(f"{wanted}, got {self.mask!r}")
        try:
            return picture_mask(read_image(self.mask), self.size)
        except MediaError as error:
            raise ValueError(f"{wanted}: {error}") from None

    @property
    def _mel_width(self) -> int:
        return window_columns(self.num_frames)

    @property
    def _frames_needed(self) -> int:
        return frames_needed(self.num_frames, reference=self.reference, mismatched=self.mismatched)

    def _announce(self, catalog: ItemTable, used: NDArray[np.bool_]) -> None:
        rates = catalog.numbers("fps", np.nan)
        steady = on_the_beat(rates, catalog.seconds(), self.fps) & ~catalog.numbers("variable_rate", False)
        if retimed := np.count_nonzero(used & ~np.isnan(rates) & ~steady):
            warn(
                f"{retimed:,} of {len(catalog):,} videos are not at a steady {float(self.fps):g} fps: "
                "their frames are chosen by time"
            )
        announce_other_pack(catalog, SAMPLE_RATE if self.audio else None, size=[self.size, self.size])

    def _draw(
        self, video: VideoFile, footage: Footage, mel: MelTrack | None, rng: np.random.Generator
    ) -> list[Windows]:
        if footage.length < self._frames_needed:
            cause = f"it has {footage.length} frames at {float(self.fps):g} fps, and {self._frames_needed} are needed"
            raise MediaError(video.address, cause)
        starts = footage.length - self.num_frames + 1
        heard = starts if mel is None else mel.starts_that_fit(starts, self.fps, self._mel_width)
        if not heard:
            raise MediaError(video.address, f"its sound ends before its first {self.num_frames} frames do")
        return [
            draw_windows(rng, starts, heard, self.num_frames, reference=self.reference, mismatched=self.mismatched)
            for _ in range(self.samples_per_item)
        ]

    def _sample(
        self, video: VideoFile, footage: Footage, mel: MelTrack | None, rng: np.random.Generator, row: Row
    ) -> None:
        mask, targets = self._mask, []
        for i, (heard, shown, reference) in enumerate(self._draw(video, footage, mel, rng)):
            targets.append(Target(shown, row["video"][i], None if mask is None else row["masked_video"][i]))
            if reference is not None:
                targets.append(Target(reference, row["reference"][i]))
            if mel is not None:
                row["mel"][i, 0] = mel.read(mel.column(heard, self.fps), self._mel_width).T
            if self.mismatched:
                row["matched"][i], row["mel_start_frame"][i] = heard == shown, heard
            row["start_frame"][i] = shown
        if mask is not None:
            row["visible"][...] = mask[0]
        footage.write(targets, mask)

    def _fetch(self, item: TableItem, key: int) -> None:
        with item.open_video() as video:
            footage, mel = Footage(video, self.fps), open_mel(video) if self.audio else None
            numbers: list[int] = []
            for heard, *seen in self._draw(video, footage, mel, generator(key)):
                numbers += [n for start in seen if start is not None for n in footage.numbers(start, self.num_frames)]
                if mel is not None:
                    mel.prefetch(mel.column(heard, self.fps), self._mel_width)
            video.prefetch(numbers)

    def _for_device(self) -> tuple[LipSync, Callable[[Batch], Batch]]:
        torch, mask = require("torch", "torch"), self._mask
        mask_on = cache(lambda device: torch.tensor(mask, device=device))

        def finish(batch: Batch) -> Batch:
            batch = dict(batch)
            if self.dtype == "float32":
                batch.update({name: normalise_tensor(batch[name]) for name in ("video", "reference") if name in batch})
            if mask is not None:
                visible = mask_on(batch["video"].device)
                batch["masked_video"] = mask_tensor(batch["video"], visible)
                batch["visible"] = visible[:1].repeat(len(batch["video"]), 1, 1, 1, 1)
            return batch

        return replace(self, dtype="uint8", mask=None), finish
