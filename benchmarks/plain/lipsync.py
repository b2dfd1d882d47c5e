"""A plain loader that takes LatentSync's steps: two decord fetches, a cached mel, and a float64 mask frame by frame."""

from pathlib import Path

import numpy as np
import torch
from decord import VideoReader, cpu

from benchmarks.plain.lipsync_steps import FRAMES, MEL_COLUMNS, decode_mel, draw_starts


def cache_mels(videos: Path, folder: Path) -> None:
    """Fill the mel cache, as a first epoch would: one torch file of float64 [80, T] for each video."""
    folder.mkdir()
    for path in videos.glob("*.mp4"):
        torch.save(torch.from_numpy(decode_mel(path).T.astype(np.float64, order="C")), folder / f"{path.stem}.pt")


class Clips(torch.utils.data.Dataset):
    def __init__(self, videos: Path, mels: Path, size: int) -> None:
        self.paths, self.mels, self.size = sorted(videos.glob("*.mp4")), mels, size
        self.mask = torch.ones(3, size, size, dtype=torch.float64)
        self.mask[:, size // 2 :] = 0

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict:
        path = self.paths[index]
        reader = VideoReader(str(path), ctx=cpu(0), num_threads=1)
        start, other = draw_starts(len(reader))
        target = reader.get_batch(np.arange(start, start + FRAMES)).asnumpy()
        reference = reader.get_batch(np.arange(other, other + FRAMES)).asnumpy()
        column = 80 * start // 25
        mel = torch.load(self.mels / f"{path.stem}.pt", weights_only=True)[:, column : column + MEL_COLUMNS]
        frames = list(self._normalised(target))
        sample = {
            "video": torch.stack(frames),
            "masked_video": torch.stack([frame * self.mask for frame in frames]),
            "visible": torch.stack([self.mask[:1] for _ in frames]),
            "reference": self._normalised(reference),
            "mel": mel[None],
            "start_frame": start,
            "index": index,
        }
        reader.seek(0)
        return sample

    def _normalised(self, window: np.ndarray) -> torch.Tensor:
        levels = torch.from_numpy(window).permute(0, 3, 1, 2)
        if levels.shape[2:] != (self.size, self.size):
            levels = torch.nn.functional.interpolate(levels.float(), self.size, mode="bicubic", antialias=True)
            levels = levels.clamp(0, 255).round()
        return (levels / 255.0).sub_(0.5).div_(0.5)
