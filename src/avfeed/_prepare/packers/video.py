"""Packs videos at the size that their outputs need, with their audio and, for lip-sync, their mel."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.frame_rows import is_video_file
from avfeed._catalog.item import TableItem
from avfeed._fill.frames import PictureOutput, SteppedFrameOutput
from avfeed._fill.framing import Framing, Steps
from avfeed._fill.lipsync_mel import LipSyncMelOutput, open_mel
from avfeed._fill.output import Output
from avfeed._fill.soundtrack import SoundtrackOutput
from avfeed._media.audio.reader import Channels
from avfeed._media.video.files import VideoFile
from avfeed._ops.lipsync_mel import COLUMNS_PER_SECOND, NUM_MELS, SAMPLE_RATE
from avfeed._pack.audio import channel_setting, codec_name, narrowed, wav_bytes
from avfeed._pack.format import Parts
from avfeed._pack.video_reader import INDEX, MEL, VIDEO, Stored, StoredAudio, index_bytes
from avfeed._pack.video_writer import encode
from avfeed._prepare.packers.images import PicturePacker
from avfeed._prepare.packers.packer import Packed, Packer, too_long
from avfeed.transforms._chain import Chain

_MAX_BYTES = 2 << 30  # of one row, which is built in memory
_LOSSY_BYTES_PER_PIXEL = 0.035  # typical of faces
_DECODED_PIXELS_PER_SECOND, _ENCODED_PIXELS_PER_SECOND = 250e6, 35e6
_AUDIO_COLUMNS = "sample_rate", "channels", "audio_codec", "audio_start", "audio_duration"


class VideoPacker(Packer):
    """Stores every frame of each item, so that a recipe draws the same windows from the pack as from the source.

    The video file has the mean of the audio's channels at one rate. Each other form that an output reads is a part.
    """

    is_slow = True

    def __init__(self, outputs: Sequence[Output], *, lossless: bool) -> None:
        self._framing, self._lossless = _common_framing(outputs), lossless
        self._mel_width = next((output.width for output in outputs if isinstance(output, LipSyncMelOutput)), 0)
        # A window's audio covers the stride after its last frame too, and so may outlast the picture.
        self._keeps_tail = any(isinstance(output, SteppedFrameOutput) for output in outputs)
        forms = {(output.sample_rate, output.channels) for output in outputs if isinstance(output, SoundtrackOutput)}
        if self._mel_width:
            forms.add((SAMPLE_RATE, "mean"))
        mean_rates = [rate for rate, channels in forms if channels == "mean"]
        self._rate = max(mean_rates or [rate for rate, _ in forms], default=None)
        self._more_audio: list[tuple[int, Channels]] = sorted(forms - {(self._rate, "mean")}, key=str)
        self.settings = {**self._framing.settings, "sample_rate": self._rate, "lossless": lossless}
        if self._more_audio:
            more = [{"sample_rate": rate, "channel": channel_setting(channels)} for rate, channels in self._more_audio]
            self.version, self.settings = 2, {**self.settings, "more_audio": more}

    def estimate(self, catalog: ItemTable) -> int:
        seconds = np.nan_to_num(catalog.seconds(), nan=5.0)
        heights, widths = catalog.numbers("height", 1), catalog.numbers("width", 1)
        sizes, kinds = np.unique(np.stack([heights, widths], 1), axis=0, return_inverse=True)
        frame_bytes = np.array([self._frame_bytes(height, width) for height, width in sizes.tolist()])[kinds.ravel()]
        values = np.full(len(catalog), (self._rate or 0) + bool(self._mel_width) * COLUMNS_PER_SECOND * NUM_MELS)
        for rate, channels in self._more_audio:
            values += rate * (catalog.numbers("channels", 1) if channels == "all" else 1)
        return int((seconds * (catalog.numbers("fps", 25.0) * frame_bytes + 4 * values)).sum())

    def work(self, catalog: ItemTable) -> float:
        frames = np.nan_to_num(catalog.seconds(), nan=5.0) * catalog.numbers("fps", 25.0)
        heights, widths = catalog.numbers("height", 1), catalog.numbers("width", 1)
        stored_pixels = math.prod(self._framing.stored_size(int(np.median(heights)), int(np.median(widths))))
        frame_seconds = heights * widths / _DECODED_PIXELS_PER_SECOND + stored_pixels / _ENCODED_PIXELS_PER_SECOND
        return float((frames * frame_seconds).sum())

    def pack(self, item: TableItem) -> Packed:
        with item.open_video() as video:
            assert isinstance(video, VideoFile)
            if len(video) * self._frame_bytes(video.height, video.width) > _MAX_BYTES:
                raise too_long(item)
            mel, mel_place = self._mel(video) if self._mel_width else (b"", None)
            audio = self._samples(video, self._rate, "mean") if self._rate and video.has_audio else None
            audio_parts, more_audio = self._audio_parts(video)
            size = self._framing.stored_size(video.height, video.width)
            made = encode(video, size, self._framing.write_stored, audio, self._rate or 0, lossless=self._lossless)
        soundtrack = {} if audio is None else self._audio_columns(video, audio, more_audio)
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
            sound=None if audio is None else (made.audio_start, len(audio), audio.dtype.str),
            mel=mel_place,
            more_audio=more_audio,
        )
        parts = {VIDEO: (".mov", made.data), INDEX: (".bin", index_bytes(stored, made.frames)), **audio_parts}
        listed = video.is_span and not np.isnan(item.catalog.seconds()[item.index])
        columns = {
            **dict.fromkeys(_AUDIO_COLUMNS),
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

    def _samples(self, video: VideoFile, rate: int, channels: Channels) -> NDArray[Any]:
        """One form of the item's audio, 16-bit where that is exact."""
        seconds = max(video.duration, _audio_range(video)[1]) if self._keeps_tail else video.duration
        return narrowed(video.soundtrack(0.0, seconds + 1 / rate, rate, channels))

    def _audio_parts(self, video: VideoFile) -> tuple[Parts, list[StoredAudio]]:
        parts, forms = Parts(), []
        for number, (rate, channels) in enumerate(self._more_audio if video.has_audio else (), 1):
            name, samples = f"audio{number}", np.atleast_2d(self._samples(video, rate, channels))
            parts[name] = ".wav", wav_bytes(samples, rate)
            num_channels, count = samples.shape
            forms.append(StoredAudio(name, rate, channel_setting(channels), num_channels, count, samples.dtype.str))
        return parts, forms

    def _audio_columns(self, video: VideoFile, audio: NDArray[Any], more: list[StoredAudio]) -> dict[str, Any]:
        start, end = _audio_range(video)
        return {
            "sample_rate": self._rate,
            "channels": max((form.num_channels for form in more), default=1),
            "audio_codec": codec_name(audio),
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


class MixedPacker(Packer):
    """Packs a catalog that has video files among its frame folders and pictures, each row in its own way."""

    version, is_slow = 2, True

    def __init__(self, videos: VideoPacker) -> None:
        self._videos, self._pictures, self.settings = videos, PicturePacker(), videos.settings

    def estimate(self, catalog: ItemTable) -> int:
        return sum(packer.estimate(rows) for packer, rows in self._shares(catalog))

    def work(self, catalog: ItemTable) -> float:
        return sum(packer.work(rows) for packer, rows in self._shares(catalog))

    def _shares(self, catalog: ItemTable) -> list[tuple[Packer, ItemTable]]:
        is_video = np.array([is_video_file(catalog, row) for row in range(len(catalog))])
        shares = (self._videos, is_video), (self._pictures, ~is_video)
        return [(packer, catalog.filter(rows)) for packer, rows in shares if rows.any()]

    def pack(self, item: TableItem) -> Packed:
        if is_video_file(item.catalog, item.index):
            return self._videos.pack(item)
        parts, columns = self._pictures.pack(item)
        # The videos' rows replace these columns.
        return parts, {**{name: item.get(name) for name in ("height", "width", "channels")}, **columns}


def _common_framing(outputs: Sequence[Output]) -> Framing:
    """The outputs' framing if they agree on what is stored, and otherwise one that keeps the whole picture."""
    framings = [output.framing for output in outputs if isinstance(output, PictureOutput)]
    if framings and all(framing.settings == framings[0].settings for framing in framings):
        return framings[0]
    return Steps(Chain((), pixels=True))


def _audio_range(video: VideoFile) -> tuple[float, float]:
    """Where the item has audio, in seconds on its frames' clock."""
    start = video.info.soundtrack["audio_start"] - video.start
    end = start + video.info.soundtrack["audio_duration"]
    return (max(start, 0.0), min(end, video.duration)) if video.is_span else (start, end)
