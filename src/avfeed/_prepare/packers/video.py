"""Packs videos at the size that a recipe trains at, with their sound and, for lip-sync, their mel."""

from __future__ import annotations

import io
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._fill.binding import DeclaredRecipe, bind
from avfeed._fill.frames import PictureOutput
from avfeed._fill.lipsync_mel import LipSyncMelOutput, open_mel
from avfeed._fill.soundtrack import SoundtrackOutput
from avfeed._media.video.files import VideoFile
from avfeed._ops.lipsync_mel import COLUMNS_PER_SECOND, NUM_MELS, SAMPLE_RATE
from avfeed._ops.waveform import as_pcm
from avfeed._pack.video_reader import INDEX, MEL, VIDEO, Stored, index_bytes
from avfeed._prepare.packers.video_encoding import encode

if TYPE_CHECKING:
    from avfeed._catalog.catalog import ItemTable
    from avfeed._catalog.item import TableItem

_MOST_BYTES = 2 << 30  # of one row, which is built in memory
_LOSSY_BYTES_PER_PIXEL = 0.035  # typical of faces


class VideoPacker:
    """Stores every frame of each item, so that a recipe draws the same windows from the pack as from the source."""

    def __init__(self, recipe: object, *, lossless: bool = False) -> None:
        outputs = bind(recipe, []).outputs if isinstance(recipe, DeclaredRecipe) else []
        pictures = [output for output in outputs if isinstance(output, PictureOutput)]
        if not pictures:
            raise TypeError(f"videos are packed for LipSync, Clips or Frames, got {recipe!r}")
        self._framing, self._lossless = pictures[0].framing, lossless
        self._mel_width = next((output.width for output in outputs if isinstance(output, LipSyncMelOutput)), 0)
        self._with_mel = bool(self._mel_width)
        rates = [output.sample_rate for output in outputs if isinstance(output, SoundtrackOutput)]
        self._rate = SAMPLE_RATE if self._with_mel else max(rates, default=None)
        self.settings = {**self._framing.settings, "sample_rate": self._rate, "lossless": lossless}

    def estimate(self, catalog: ItemTable) -> int:
        """Give about the bytes that these rows will take."""
        seconds = np.nan_to_num(catalog.seconds(), nan=5.0)
        heights, widths = catalog.numbers("height", 1), catalog.numbers("width", 1)
        sizes, kinds = np.unique(np.stack([heights, widths], 1), axis=0, return_inverse=True)
        frame_bytes = np.array([self._frame_bytes(height, width) for height, width in sizes.tolist()])[kinds.ravel()]
        sound = 4 * ((self._rate or 0) + self._with_mel * COLUMNS_PER_SECOND * NUM_MELS)
        return int((seconds * (catalog.numbers("fps", 25.0) * frame_bytes + sound)).sum())

    def pack(self, item: TableItem) -> tuple[dict[str, tuple[str, bytes]], dict[str, Any]]:
        """Give an item's parts, and the columns that describe them."""
        with item.open_video() as video:
            assert isinstance(video, VideoFile)
            if len(video) * self._frame_bytes(video.height, video.width) > _MOST_BYTES:
                raise MediaError(item.path, "it is too long to pack as one clip; list spans with offset and duration")
            mel, mel_place = self._mel(video) if self._with_mel else (b"", None)
            sound, soundtrack = self._sound(video)
            size = self._framing.stored_size(video.height, video.width)
            made = encode(video, size, self._framing.write_stored, sound, self._rate or 0, lossless=self._lossless)
        stored = Stored(
            format=made.format,
            extradata=made.extradata.hex(),
            height=size[0],
            width=size[1],
            colorspace=made.colorspace,
            color_range=made.color_range,
            duration=video.duration,
            slack=video.info.slack,
            fps=video.fps,
            variable_rate=video.info.variable_rate,
            soundtrack=soundtrack,
            sound=None if sound is None else (made.sound_start, len(sound), sound.dtype.str),
            mel=mel_place,
        )
        parts = {VIDEO: (".mov", made.data), INDEX: (".bin", index_bytes(stored, made.frames))}
        listed = video.is_span and not np.isnan(item.catalog.seconds()[item.index])
        columns = {
            **dict.fromkeys(("sample_rate", "channels", "audio_codec", "audio_start", "audio_duration")),
            **soundtrack,
            # A span keeps its listed length, which is within a frame of the truth, so that the same rows are usable.
            "file_duration": float(item.catalog.seconds()[item.index]) if listed else video.duration,
            "num_frames": len(video),
            "fps": video.fps,
            "variable_rate": stored.variable_rate,
            "height": size[0],
            "width": size[1],
            "video_codec": "h264" if made.format == "h264" else "rawvideo",
            "keyframes": len(np.unique(made.frames["key"])),
            "psnr": made.psnr if math.isfinite(made.psnr) else None,
        }
        return ({**parts, MEL: (".npy", mel)} if mel else parts), columns

    def _frame_bytes(self, height: int, width: int) -> float:
        size = self._framing.stored_size(height, width)
        exact = 1.5 if size == (height, width) else 3
        return size[0] * size[1] * (exact if self._lossless else _LOSSY_BYTES_PER_PIXEL)

    def _sound(self, video: VideoFile) -> tuple[NDArray[Any] | None, dict[str, Any]]:
        """The samples, 16-bit where that is exact, and their columns, which tell where the source had sound."""
        if self._rate is None or not video.has_audio:
            return None, {}
        samples = video.audio(0.0, video.duration + 1 / self._rate, self._rate)
        pcm, source = as_pcm(samples), video.info.soundtrack
        start = source["audio_start"] - video.start
        end = (
            min(start + source["audio_duration"], video.duration) if video.is_span else start + source["audio_duration"]
        )
        start = max(start, 0.0) if video.is_span else start
        return samples if pcm is None else pcm, {
            "sample_rate": self._rate,
            "channels": 1,
            "audio_codec": "pcm_f32le" if pcm is None else "pcm_s16le",
            "audio_start": start,
            "audio_duration": max(end - start, 0.0),
        }

    def _mel(self, video: VideoFile) -> tuple[bytes, tuple[int, int, float]]:
        """The part of the file's mel that the item's windows can reach, as a .npy file, and its place in that."""
        track = open_mel(video, keep=video.is_span)  # Other spans of the file will want it too.
        first = min(math.floor(track.zero), track.columns)
        end = min(math.ceil(track.zero + COLUMNS_PER_SECOND * video.duration) + self._mel_width, track.columns)
        columns, file = track.read(first, end - first), io.BytesIO()
        np.save(file, columns.astype("<f4"))
        return file.getvalue(), (file.tell() - columns.nbytes, len(columns), track.zero - first)
