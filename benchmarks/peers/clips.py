"""Clips with torchcodec, SPDL and decord, each by its quickest route to the same batch.

All decode on one thread and write into reused buffers. They resize bicubically with antialiasing, as avfeed does.
"""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.harness import Run, on_threads

SECONDS, FPS, SIZE, SAMPLE_RATE, BATCH_SIZE = 2, 25, 224, 16000, 2
FRAMES, SAMPLES = SECONDS * FPS, SECONDS * SAMPLE_RATE

# Given a file and a draw from 0 to 1: the start in seconds, uint8 [T, 3, H, W] with any strides, and float32 [N].
Reader = Callable[[Path, float], tuple[float, torch.Tensor, torch.Tensor]]


def batches(read: Reader, run: Run) -> Iterator[dict[str, Any]]:
    paths, order = sorted(run.data.glob("*.mp4")), np.load(run.folder / "order.npz")
    buffers = itertools.cycle([torch.zeros(BATCH_SIZE, FRAMES, 3, SIZE, SIZE) for _ in range(run.workers + 2)])

    def make(job: Any) -> dict[str, Any]:
        indices, draws, video = job
        starts, sounds = [], []
        for index, draw, out in zip(indices, draws, video, strict=True):
            start, frames, sound = read(paths[index], draw)
            for frame, into in zip(frames, out, strict=True):  # a frame at a time stays in the cache
                into.copy_(frame).sub_(127.5).mul_(1 / 127.5)
            starts.append(start)
            sounds.append(torch.nn.functional.pad(sound, (0, SAMPLES - len(sound))))
        return {"video": video, "audio": torch.stack(sounds), "start_seconds": starts, "index": indices}

    return on_threads(make, zip(order["index"], order["draw"], buffers, strict=False), run)


def first_frame(num_frames: int, draw: float) -> int:
    return int(draw * (num_frames - FRAMES + 1))


def with_torchcodec(path: Path, draw: float) -> tuple[float, torch.Tensor, torch.Tensor]:
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import CenterCrop

    decoder = VideoDecoder(path, seek_mode="approximate", num_ffmpeg_threads=1, transforms=[CenterCrop((720, 720))])
    first = first_frame(len(decoder), draw)
    # Its own `Resize` is bilinear, and slower than torch's bicubic on uint8 with channels last, as these frames are.
    frames = torch.cat([_resize(decoder[number][None]) for number in range(first, first + FRAMES)])
    return first / FPS, frames, _sound(path, first / FPS)


_lengths: dict[Path, int] = {}  # as a manifest would give them


def with_spdl(path: Path, draw: float) -> tuple[float, torch.Tensor, torch.Tensor]:
    import spdl.io

    if path not in _lengths:
        _lengths[path] = len(spdl.io.demux_video(str(path)))
    start = first_frame(_lengths[path], draw) / FPS
    shown = (max(start - 0.5 / FPS, 0), start + SECONDS - 0.5 / FPS)
    with spdl.io.Demuxer(str(path)) as demuxer:
        pictures, sound = demuxer.demux_video(shown), demuxer.demux_audio((start, start + SECONDS))
    one_thread = spdl.io.decode_config(decoder_options={"threads": "1"})
    chain = f"trim=start={shown[0]}:end={shown[1]},crop=ih:ih,scale={SIZE}:{SIZE}:flags=bicubic,format=rgb24"
    frames = spdl.io.decode_packets(pictures, filter_desc=chain, decode_config=one_thread)
    chain = f"atrim=start={start}:end={start + SECONDS},aresample={SAMPLE_RATE},aformat=sample_fmts=fltp"
    samples = spdl.io.to_torch(spdl.io.convert_frames(spdl.io.decode_packets(sound, filter_desc=chain)))
    return start, spdl.io.to_torch(spdl.io.convert_frames(frames)).permute(0, 3, 1, 2), samples.mean(0)


def with_decord(path: Path, draw: float) -> tuple[float, torch.Tensor, torch.Tensor]:
    import decord

    reader = decord.VideoReader(str(path), width=398, height=SIZE, num_threads=1)  # it cannot crop first
    first = first_frame(len(reader), draw)
    frames = torch.from_numpy(reader.get_batch(range(first, first + FRAMES)).asnumpy())
    # Its own AudioReader decodes the whole file and mixes at another level, so torchcodec gives the sound.
    return first / FPS, frames.permute(0, 3, 1, 2)[..., 87 : 87 + SIZE], _sound(path, first / FPS)


def _resize(frames: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.interpolate(frames, (SIZE, SIZE), mode="bicubic", antialias=True)


def _sound(path: Path, start: float) -> torch.Tensor:
    from torchcodec.decoders import AudioDecoder

    return AudioDecoder(path, sample_rate=SAMPLE_RATE).get_samples_played_in_range(start, start + SECONDS).data.mean(0)
