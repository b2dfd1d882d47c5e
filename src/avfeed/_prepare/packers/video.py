"""Packs videos at the size that their outputs need, with their audio and, for lip-sync, their mel."""

import io
import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.frame_rows import is_video_file
from avfeed._catalog.item import TableItem
from avfeed._catalog.second_media import NON_SQUARE, SOME_AUDIO
from avfeed._fill.frames import FrameOutput, SteppedFrameOutput
from avfeed._fill.lipsync_mel import LipSyncMelOutput, open_mel
from avfeed._fill.output import Output
from avfeed._fill.part import Wanted
from avfeed._fill.soundtrack import SoundtrackOutput
from avfeed._media.audio.reader import Channels
from avfeed._media.video.files import VideoFile
from avfeed._ops.lipsync_mel import MEL_FRAMES_PER_SECOND, NUM_MELS, SAMPLE_RATE
from avfeed._pack.audio import channel_setting, codec_name, narrowed, wav_bytes
from avfeed._pack.format import Parts
from avfeed._pack.planes_writer import PlanesWriter
from avfeed._pack.rgb_writer import write_close_in_rgb
from avfeed._pack.video_index import INDEX, MEL, VIDEO, Stored, StoredAudio, index_bytes
from avfeed._pack.video_reader import sample_range
from avfeed._pack.video_writer import Encoded, Job
from avfeed._prepare.packers.packer import (
    MAX_ROW_BYTES,
    FramePacker,
    Packed,
    Packer,
    common_framing,
    stored_pixels,
    too_long,
)
from avfeed._prepare.selection import Shares

Windows = list[tuple[float, float]]  # where each starts and stops, in seconds
VideoForm = Literal["compact", "fine", "decoded"]

_COMPACT_BYTES_PER_PIXEL = 0.08  # typical of general footage
_FINE_BYTES_PER_PIXEL = 0.035  # typical of faces
_INTRA_BYTES_PER_PIXEL = 0.25  # of a lossy frame that its neighbours do not predict
_DECODED_PIXELS_PER_SECOND = 250e6
_ENCODED_PIXELS_PER_SECOND = {"compact": 60e6, "fine": 35e6, "decoded": 150e6, "lossless": 35e6}
_WHOLE_SLACK = 1e-3  # seconds; a window's length is rounded to whole samples
_AUDIO_COLUMNS = "sample_rate", "channels", "audio_codec", "audio_start", "audio_duration"


class VideoPacker(FramePacker):
    """Keeps every frame's time, so that a recipe draws the same windows from the pack as from the source.

    The video file has the mean of the audio's channels at one rate. Each other form that an output reads is a part.
    """

    is_slow = True

    def __init__(self, outputs: Sequence[Output], form: VideoForm | Literal["lossless"] | None) -> None:
        is_built_in = any(isinstance(output, FrameOutput) for output in outputs)
        self._framing, self._form = common_framing(outputs), form or ("fine" if is_built_in else "compact")
        self._mel_width = next((output.width for output in outputs if isinstance(output, LipSyncMelOutput)), 0)
        # A window's audio covers the stride after its last frame too, and so may outlast the video.
        self._keeps_tail = any(isinstance(output, SteppedFrameOutput) for output in outputs)
        forms = {(output.sample_rate, output.channels) for output in outputs if isinstance(output, SoundtrackOutput)}
        if self._mel_width:
            forms.add((SAMPLE_RATE, "mean"))
        mean_rates = [rate for rate, channels in forms if channels == "mean"]
        self._rate = max(mean_rates or [rate for rate, _ in forms], default=None)
        self._audio_forms: list[tuple[int, Channels]] = sorted(forms, key=str)
        self._more_audio = [form for form in self._audio_forms if form != (self._rate, "mean")]
        self.settings = {**self._framing.settings, "sample_rate": self._rate, "lossless": form == "lossless"}
        if self._more_audio:
            more = [{"sample_rate": rate, "channel": channel_setting(channels)} for rate, channels in self._more_audio]
            self.version, self.settings = 2, {**self.settings, "more_audio": more}
        if self._form in ("compact", "decoded"):
            self.settings = {**self.settings, "video": self._form}
        self._keeps_keyframes = not is_built_in or "video" in self.settings
        if self._keeps_keyframes:
            self.version = 4

    def estimate(self, catalog: ItemTable) -> int:
        seconds = np.nan_to_num(catalog.seconds(), nan=5.0)
        areas = catalog.numbers("height", 1) * catalog.numbers("width", 1)
        pixels = stored_pixels(self._framing, catalog)
        frame_bytes = pixels * np.where(pixels == areas, self._bytes_per_pixel(False), self._bytes_per_pixel(True))
        values = np.full(len(catalog), (self._rate or 0) + bool(self._mel_width) * MEL_FRAMES_PER_SECOND * NUM_MELS)
        for rate, channels in self._more_audio:
            values += rate * (catalog.numbers("channels", 1) if channels == "all" else 1)
        video_bytes = catalog.numbers("fps", 25.0) * frame_bytes * self.shares.frames
        return int((seconds * (video_bytes + 4 * values * self.shares.audio)).sum())

    def work(self, catalog: ItemTable) -> float:
        frames = np.nan_to_num(catalog.seconds(), nan=5.0) * catalog.numbers("fps", 25.0)
        areas = catalog.numbers("height", 1) * catalog.numbers("width", 1)
        decoding = self.shares.decoded * areas / _DECODED_PIXELS_PER_SECOND
        encoding = self.shares.frames * stored_pixels(self._framing, catalog) / _ENCODED_PIXELS_PER_SECOND[self._form]
        return float((frames * (decoding + encoding)).sum())

    def pack_wanted(self, item: TableItem, wanted: Wanted | None) -> Packed:
        with item.open_video() as video:
            assert isinstance(video, VideoFile)
            picture_size = self._framing.picture_size(video)
            if picture_size != (video.height, video.width):
                video.keep_stored_pixels()
            size, numbers = self._framing.stored_size(*picture_size), self.frame_numbers(len(video), wanted)
            if len(numbers) * math.prod(size) * self._bytes_per_pixel(size != picture_size) > MAX_ROW_BYTES:
                raise too_long(item)
            mel, mel_place = self._mel(video) if self._mel_width else (b"", None)
            windows = _audio_windows(video, wanted)
            has_audio = self._rate and video.has_audio
            audio = self._samples(video, self._rate, "mean") if self._rate and has_audio and windows is None else None
            audio_parts, more_audio = self._audio_parts(video, windows) if has_audio else (Parts(), [])
            keyframes: list[int] | None = video.keyframes.tolist() if self._keeps_keyframes else None
            box, render = self._framing.stored_part(*picture_size), self._framing.write_stored
            made = self._encode(
                Job(video, numbers, frozenset(keyframes or ()), size, box, render, audio, self._rate or 0)
            )
        soundtrack = self._audio_columns(video, audio, more_audio) if has_audio else {}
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
            more_audio=[form if form.runs is not None else form[:-1] for form in more_audio],
            keyframes=keyframes,
            held=numbers.tolist() if len(numbers) < len(video) else None,
        )
        index = index_bytes(stored, made.frames, video.times)
        parts: Parts = {VIDEO: (".mov", made.data), INDEX: (".bin", index), **audio_parts}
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
            "video_codec": stored.codec,
            "keyframes": len(np.unique(made.frames["key"])),
            "psnr": made.psnr if math.isfinite(made.psnr) else None,
        }
        if has_audio and audio is None:
            columns[SOME_AUDIO] = 1
        if self.version >= 4 and (item.get("_pixel_aspect") or item.get(NON_SQUARE)):
            columns[NON_SQUARE] = 1
        return ({**parts, MEL: (".npy", mel)} if mel else parts), columns

    def _encode(self, job: Job) -> Encoded:
        if self._form in ("fine", "lossless"):
            return write_close_in_rgb(job, lossless=self._form == "lossless")
        return PlanesWriter(job, raw=self._form == "decoded").write()

    def _bytes_per_pixel(self, is_resized: bool) -> float:
        if self._form in ("decoded", "lossless"):
            return 3 if self._form == "lossless" and is_resized else 1.5
        # The further apart the stored frames are, the less each says of the next.
        usual = _COMPACT_BYTES_PER_PIXEL if self._form == "compact" else _FINE_BYTES_PER_PIXEL
        return min(usual * math.sqrt(self.shares.decoded / max(self.shares.frames, 1e-9)), _INTRA_BYTES_PER_PIXEL)

    def _samples(self, video: VideoFile, rate: int, channels: Channels) -> NDArray[Any]:
        """One form of the item's audio, 16-bit where that is exact."""
        seconds = max(video.duration, _audio_range(video)[1]) if self._keeps_tail else video.duration
        return narrowed(video.soundtrack(0.0, seconds + 1 / rate, rate, channels))

    def _audio_parts(self, video: VideoFile, windows: Windows | None) -> tuple[Parts, list[StoredAudio]]:
        """The further forms; or, if only some `windows` are stored, all that are read."""
        parts, forms = Parts(), []
        for number, (rate, channels) in enumerate(self._more_audio if windows is None else self._audio_forms, 1):
            runs = None if windows is None else _merged(sample_range(*window, rate) for window in windows)
            samples = self._samples(video, rate, channels) if runs is None else _samples_of(video, runs, rate, channels)
            name, samples = f"audio{number}", np.atleast_2d(samples)
            parts[name] = ".wav", wav_bytes(samples, rate)
            num_channels, count = samples.shape
            form = StoredAudio(name, rate, channel_setting(channels), num_channels, count, samples.dtype.str, runs=runs)
            forms.append(form)
        return parts, forms

    def _audio_columns(self, video: VideoFile, audio: NDArray[Any] | None, more: list[StoredAudio]) -> dict[str, Any]:
        start, end = _audio_range(video)
        return {
            "sample_rate": self._rate,
            "channels": max((form.num_channels for form in more), default=1),
            "audio_codec": codec_name(np.empty(0, more[0].dtype) if audio is None else audio),
            "audio_start": start,
            "audio_duration": max(end - start, 0.0),
        }

    def _mel(self, video: VideoFile) -> tuple[bytes, tuple[int, int, float]]:
        """The part of the file's mel that the item's windows can reach, as a .npy file, and its place in that."""
        track = open_mel(video, keep=video.is_span)  # Other spans of the file will want it too.
        first = min(math.floor(track.zero), track.length)
        end = min(math.ceil(track.zero + MEL_FRAMES_PER_SECOND * video.duration) + self._mel_width, track.length)
        columns, file = track.read(first, end - first), io.BytesIO()
        np.save(file, columns.astype("<f4"))
        return file.getvalue(), (file.tell() - columns.nbytes, len(columns), track.zero - first)


class MixedPacker(FramePacker):
    """Packs a catalog that has video files among its frame folders and images, each row in its own way."""

    is_slow = True

    def __init__(self, videos: VideoPacker, pictures: FramePacker) -> None:
        self._videos, self._pictures, self.settings = videos, pictures, videos.settings
        self.version = max(videos.version, 2)

    def keep_only(self, rule: str, shares: Shares) -> None:
        super().keep_only(rule, shares)
        self._videos.shares = self._pictures.shares = shares

    def estimate(self, catalog: ItemTable) -> int:
        return sum(packer.estimate(rows) for packer, rows in self._rows_by_packer(catalog))

    def work(self, catalog: ItemTable) -> float:
        return sum(packer.work(rows) for packer, rows in self._rows_by_packer(catalog))

    def _rows_by_packer(self, catalog: ItemTable) -> list[tuple[Packer, ItemTable]]:
        is_video = np.array([is_video_file(catalog, row) for row in range(len(catalog))])
        masks = (self._videos, is_video), (self._pictures, ~is_video)
        return [(packer, catalog.filter(rows)) for packer, rows in masks if rows.any()]

    def pack_wanted(self, item: TableItem, wanted: Wanted | None) -> Packed:
        if is_video_file(item.catalog, item.index):
            return self._videos.pack_wanted(item, wanted)
        parts, columns = self._pictures.pack_wanted(item, wanted)
        # The videos' rows replace these columns.
        return parts, {**{name: item.get(name) for name in ("height", "width", "channels")}, **columns}


def _audio_windows(video: VideoFile, wanted: Wanted | None) -> Windows | None:
    """The windows of audio to store; None for all of it, which is also what a window of the whole item needs."""
    if wanted is None or any(start <= 0 and stop >= video.duration - _WHOLE_SLACK for start, stop in wanted.audio):
        return None
    return wanted.audio or [(0.0, 0.0)]


def _merged(ranges: Iterable[tuple[int, int]]) -> list[list[int]]:
    """Join the ranges that overlap or touch."""
    runs: list[list[int]] = []
    for first, end in sorted(ranges):
        if runs and first <= runs[-1][1]:
            runs[-1][1] = max(runs[-1][1], end)
        else:
            runs.append([first, end])
    return runs


def _samples_of(video: VideoFile, runs: list[list[int]], rate: int, channels: Channels) -> NDArray[Any]:
    """Runs of samples end to end, 16-bit where that is exact."""
    pieces = [video.soundtrack(first / rate, end / rate, rate, channels) for first, end in runs]
    return narrowed(np.concatenate(pieces, axis=-1))


def _audio_range(video: VideoFile) -> tuple[float, float]:
    """Where the item has audio, in seconds on its frames' clock."""
    start = video.info.soundtrack["audio_start"] - video.start
    end = start + video.info.soundtrack["audio_duration"]
    return (max(start, 0.0), min(end, video.duration)) if video.is_span else (start, end)
