"""Chosen frames with torchcodec, SPDL and decord, each by its quickest route to the batch that avfeed gives.

All decode on one thread, stop at the last frame wanted, crop before they resize where they can, and write into reused
buffers. They resize bicubically with antialiasing, as avfeed does.
"""

import itertools
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np
import torch

from avfeed._ops.lipsync_mel import lipsync_mel, num_mel_frames
from benchmarks.video.reads import CLIP_SECONDS, SAMPLE_RATE, BatchForm, Read, Row, VideoFacts

MEL_COLUMNS = num_mel_frames(16)
_HOP, _MEL_MARGIN = 200, 8  # The margin, in mel frames, covers the FFT's window and the AAC frame that a seek garbles.


class Torchcodec:
    imports = ("torchcodec.decoders", "torchcodec.transforms")

    def __init__(self, video: VideoFacts, size: int | None) -> None:
        from torchcodec.decoders import VideoDecoder
        from torchcodec.transforms import CenterCrop

        self._video, self._size = video, size
        self._crop = [CenterCrop(video.square)] if size and video.height > size else []
        self._decoder = VideoDecoder(video.path, seek_mode="approximate", num_ffmpeg_threads=1, transforms=self._crop)

    def frames(self, numbers: list[int]) -> Iterable[np.ndarray]:
        """uint8 [3, H, W] for each, with any strides."""
        for number in numbers:
            frame = self._decoder[number]
            if self._crop:
                # Its own `Resize` is bilinear, and slower than torch's bicubic on uint8 with channels last.
                frame = torch.nn.functional.interpolate(frame[None], self._size, mode="bicubic", antialias=True)[0]
            yield _centre(frame.numpy(), self._size)

    def sound(self, start: float, end: float) -> np.ndarray:
        return _torchcodec_sound(self._video, start, end)


class Spdl:
    imports = ("spdl.io",)

    def __init__(self, video: VideoFacts, size: int | None) -> None:
        import spdl.io

        self._video, self._demuxer, self._filters = video, spdl.io.Demuxer(video.path), "format=rgb24"
        self._size, self._whole = size, None
        if size and video.height == size < video.width:
            left = round((video.width - size) / 2)
            odd = left % 2  # Chroma can only be cropped at even columns.
            self._filters = f"crop={size + 2 * odd}:{size}:{left - odd}:0,format=rgb24"
        elif size and video.height > size:
            height, width = video.square
            self._filters = f"crop={width}:{height},scale={size}:{size}:flags=bicubic,format=rgb24"

    def frames(self, numbers: list[int]) -> Iterable[np.ndarray]:
        import spdl.io

        video, margin = self._video, self._video.step / 4
        for packets, run in self._packets(numbers):
            options = {"threads": "1"}
            if video.keyframe_before(run[0]) == run[-1]:
                options["skip_frame"] = "nokey"
            chosen = "+".join(f"between(t,{time - margin},{time + margin})" for time in video.times[run])
            config = spdl.io.decode_config(decoder_options=options)
            frames = spdl.io.decode_packets(packets, f"select='{chosen}',{self._filters}", config, num_frames=len(run))
            yield from _centre(spdl.io.to_numpy(spdl.io.convert_frames(frames)).transpose(0, 3, 1, 2), self._size)

    def sound(self, start: float, end: float) -> np.ndarray:
        import spdl.io

        packets = self._demuxer.demux_audio((_exact(start), _exact(end)))
        filters = f"atrim=start={start}:end={end},aformat=fltp:{SAMPLE_RATE}:mono"
        return spdl.io.to_numpy(spdl.io.convert_frames(spdl.io.decode_packets(packets, filters)))[0]

    def _packets(self, numbers: list[int]) -> Iterator[tuple[Any, list[int]]]:
        """Runs of packets, each with the frames to take from it."""
        from spdl.io.lib import _libspdl

        video = self._video
        if numbers[0] != video.keyframe_before(numbers[0]) and not _short_gops(video):
            for run in _runs(video, numbers):
                first, last = video.times[run[0]] - video.step / 4, video.times[run[-1]] + video.step / 2
                yield self._demuxer.demux_video((_exact(first), _exact(last))), run
            return
        # A window that starts on a keyframe would decode the GOP before it too. So split the file's packets, as
        # `sample_decode_video` does, which itself would resize the frames that it drops.
        if self._whole is None:
            self._whole = self._demuxer.demux_video()
        remaining = iter(numbers)
        for packets, places in _libspdl._extract_packets_at_indices(self._whole.clone(), numbers):
            yield packets, list(itertools.islice(remaining, len(places)))


class Decord:
    # Its own AudioReader decodes the whole file and mixes at another level, so torchcodec gives the sound.
    imports = ("torchcodec.decoders", "decord")

    def __init__(self, video: VideoFacts, size: int | None) -> None:
        import decord

        shape = {"height": size, "width": video.covering_width(size)} if size and video.height > size else {}
        self._video, self._size = video, size
        self._reader = decord.VideoReader(video.path, num_threads=1, **shape)  # it cannot crop first

    def frames(self, numbers: list[int]) -> Iterable[np.ndarray]:
        frames = torch.from_dlpack(self._reader.get_batch(numbers).to_dlpack()).numpy()
        return _centre(frames.transpose(0, 3, 1, 2), self._size)

    def sound(self, start: float, end: float) -> np.ndarray:
        return _torchcodec_sound(self._video, start, end)


READERS = {"torchcodec": Torchcodec, "SPDL": Spdl, "decord": Decord}


class Batcher:
    """Makes a job's batches with one of the readers."""

    def __init__(self, reader: type, form: BatchForm) -> None:
        self._reader, self._form = reader, form
        self._open: dict[str, Any] = {}
        self._buffers: Iterator[dict[str, np.ndarray]] = itertools.cycle([{}, {}])  # The trainer holds one batch.
        self._visible = np.ones((1, 256, 256), np.float32)
        self._visible[:, 128:] = 0

    def batch(self, rows: list[Row]) -> dict[str, Any]:
        form, batch = self._form, next(self._buffers)
        if not batch:
            batch.update(self._allocate(rows[0]["video"].video))
        for place, row in enumerate(rows):
            if form.sound == "mel":
                self._fill_lipsync(row, {key: values[place] for key, values in batch.items()})
                continue
            for key, read in row.items():
                reader = self._opened(read.video)
                for frame, out in zip(reader.frames(read.frames), batch[key][place], strict=True):
                    _write(frame, out)
                if form.sound:
                    _pad_into(reader.sound(read.start, read.start + CLIP_SECONDS), batch["audio"][place])
                    batch["audio"][place] *= read.video.channels**-0.5  # from FFmpeg's downmix to the channels' mean
        return {key: values[: len(rows)] for key, values in batch.items()}

    def _allocate(self, video: VideoFacts) -> dict[str, np.ndarray]:
        form = self._form
        shape = form.batch_size, form.num_frames, 3, form.size or video.height, form.size or video.width
        batch = {key: np.zeros(shape, np.float32 if form.size else np.uint8) for key in form.keys}
        if form.sound == "audio":
            batch["audio"] = np.zeros((form.batch_size, CLIP_SECONDS * SAMPLE_RATE), np.float32)
        if form.sound == "mel":
            batch["masked_video"] = np.zeros(shape, np.float32)
            batch["mel"] = np.zeros((form.batch_size, 1, 80, MEL_COLUMNS), np.float32)
        return batch

    def _opened(self, video: VideoFacts) -> Any:
        if not self._form.episodes:
            return self._reader(video, self._form.size)
        if video.path not in self._open:
            self._open[video.path] = self._reader(video, self._form.size)
        return self._open[video.path]

    def _fill_lipsync(self, row: Row, out: dict[str, np.ndarray]) -> None:
        """Both windows come from one pass."""
        reader = self._opened(row["video"].video)
        places = sorted((number, key, step) for key, read in row.items() for step, number in enumerate(read.frames))
        for frame, (_, key, step) in zip(reader.frames([number for number, _, _ in places]), places, strict=True):
            _write(frame, out[key][step])
            if key == "video":
                np.multiply(out[key][step], self._visible, out=out["masked_video"][step])
        out["mel"][0] = _window_mel(reader, row["video"]).T


def _window_mel(reader: Any, read: Read) -> np.ndarray:
    """Only the window's audio is decoded, where avfeed decodes the whole file's. The mel's code is avfeed's."""
    column = 80 * read.frames[0] // 25
    first = max(column - _MEL_MARGIN, 0)
    samples = np.empty((column - first + MEL_COLUMNS + 2) * _HOP, np.float32)
    start = first * _HOP / SAMPLE_RATE
    _pad_into(reader.sound(start, start + len(samples) / SAMPLE_RATE), samples)
    return lipsync_mel(samples)[column - first :][:MEL_COLUMNS]


def _runs(video: VideoFacts, numbers: list[int]) -> list[list[int]]:
    """Split the frames where a seek to a keyframe saves decoding more than a few."""
    runs = [numbers[:1]]
    for before, number in itertools.pairwise(numbers):
        if video.keyframe_before(number) > before + 8:
            runs.append([])
        runs[-1].append(number)
    return runs


def _short_gops(video: VideoFacts) -> bool:
    return len(video.keyframes) > len(video.times) / 3


def _exact(seconds: float) -> Fraction:
    return Fraction(round(seconds * SAMPLE_RATE), SAMPLE_RATE)


def _centre(frames: np.ndarray, size: int | None) -> np.ndarray:
    return frames[..., round((frames.shape[-1] - size) / 2) :][..., :size] if size else frames


def _write(frame: np.ndarray, out: np.ndarray) -> None:
    """NumPy transposes twice as fast as torch, and a frame at a time stays in the cache."""
    np.copyto(out, frame)
    if out.dtype == np.float32:
        out *= np.float32(1 / 127.5)
        out -= 1


def _pad_into(samples: np.ndarray, out: np.ndarray) -> None:
    out[: len(samples)] = samples[: len(out)]
    out[len(samples) :] = 0


def _torchcodec_sound(video: VideoFacts, start: float, end: float) -> np.ndarray:
    from torchcodec.decoders import AudioDecoder

    decoder = AudioDecoder(video.path, sample_rate=SAMPLE_RATE, num_channels=1)
    return decoder.get_samples_played_in_range(start, end).data[0].numpy()
