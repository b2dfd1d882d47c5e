"""Lip-sync batches from torchcodec, SPDL and decord, as an expert would make them.

Each decodes both windows in one pass on one thread, into reused buffers, with memory-mapped mels and a mask that
broadcasts. Frames are normalised and masked one at a time, while they are in the cache.
"""

import itertools
import random
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import Run, on_threads
from benchmarks.plain.lipsync_steps import FRAMES, MEL_COLUMNS, decode_mel, draw_starts

# Gives the two windows' starts, and the frames of both in display order: [2 * FRAMES][3, H, W] of uint8.
Reader = Callable[[str], tuple[tuple[int, int], object]]


def cache_mels(videos: Path, folder: Path) -> None:
    folder.mkdir()
    for path in videos.glob("*.mp4"):
        np.save(folder / f"{path.stem}.npy", decode_mel(path))


def frame_numbers(starts: tuple[int, int]) -> list[int]:
    return [start + step for start in sorted(starts) for step in range(FRAMES)]


def read_torchcodec(path: str):
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(path, seek_mode="approximate", num_ffmpeg_threads=1)
    starts = draw_starts(len(decoder))
    return starts, decoder.get_frames_at(frame_numbers(starts)).data


def read_decord(path: str):
    from decord import VideoReader

    reader = VideoReader(path, num_threads=1)
    starts = draw_starts(len(reader))
    return starts, torch.from_dlpack(reader.get_batch(frame_numbers(starts)).to_dlpack()).permute(0, 3, 1, 2)


def read_spdl(path: str):
    import spdl.io

    packets = spdl.io.demux_video(path)
    starts = draw_starts(len(packets))
    chosen = "+".join(f"between(n,{start},{start + FRAMES - 1})" for start in starts)
    config = spdl.io.decode_config(decoder_options={"threads": "1"})
    # Stopping at the last frame wanted spares decoding the rest of the file.
    frames = spdl.io.decode_packets(packets, f"select='{chosen}',format=rgb24", config, num_frames=2 * FRAMES)
    return starts, spdl.io.to_torch(spdl.io.convert_frames(frames)).permute(0, 3, 1, 2)


class Batches:
    def __init__(self, read: Reader, run: Run, size: int, batch_size: int) -> None:
        self.read, self.run, self.batch_size = read, run, batch_size
        self.paths = sorted(run.data.glob("*.mp4"))
        self.mask = torch.ones(1, size, size)
        self.mask[:, size // 2 :] = 0
        shape = 3, batch_size, FRAMES, 3, size, size
        self.buffers = itertools.cycle([torch.empty(shape) for _ in range(run.workers + 2)])

    def __iter__(self) -> Iterator[dict]:
        order = random.sample(range(len(self.paths)), len(self.paths))
        groups = (order[i : i + self.batch_size] for i in range(0, len(order), self.batch_size))
        return on_threads(self.make, zip(groups, self.buffers, strict=False), self.run)

    def make(self, job: tuple[list[int], torch.Tensor]) -> dict:
        indices, buffer = job
        video, masked, reference = buffer[:, : len(indices)]
        mels, firsts = [], []
        for row, index in enumerate(indices):
            (start, other), frames = self.read(str(self.paths[index]))
            target, rest = (0, FRAMES) if start < other else (FRAMES, 0)
            for step in range(FRAMES):
                torch.mul(normalise(frames[target + step], video[row, step]), self.mask, out=masked[row, step])
                normalise(frames[rest + step], reference[row, step])
            mel = np.load(self.run.folder / f"{self.paths[index].stem}.npy", mmap_mode="r")
            mels.append(mel[80 * start // 25 :][:MEL_COLUMNS].T[None])
            firsts.append(start)
        return {
            "video": video,
            "masked_video": masked,
            "reference": reference,
            "visible": self.mask.expand(len(indices), 1, -1, -1, -1),
            "mel": np.stack(mels),
            "start_frame": firsts,
            "index": indices,
        }


def normalise(levels: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    return out.copy_(levels).sub_(127.5).mul_(1 / 127.5)
